"""Speed-ups for a GPU."""

from dataclasses import dataclass

from ..models.base import AdaptedModel
from ..roles import Incidental
from .loading import Samples
from .strategy import Strategy, model_of


@dataclass
class Acceleration:
    """Opt-in speed-ups for a GPU. Set them on `benchmark.criterion.acceleration`.

    :param resident: keep the features on the GPU when they fit.
    :param fused: fused optimiser steps. On the CPU they are always on.
    :param bf16: run the model under bfloat16 autocast.
    :param compile: `torch.compile` the head.
    """

    resident: Incidental[bool] = False
    fused: bool = False
    bf16: bool = False
    compile: bool = False


def accelerate(strategy: Strategy, samples: Samples, how: Acceleration) -> None:
    model = model_of(strategy)
    samples.fixed_shapes = strategy.device.type != "cpu"
    if isinstance(model, AdaptedModel):
        model.bf16 = how.bf16
        if how.compile and model.head._compiled_call_impl is None:
            model.head.compile(dynamic=True)
    if not how.resident or strategy.device.type != "cuda":
        samples.resident = None
    elif samples.resident is None:
        samples.move(strategy.device)
