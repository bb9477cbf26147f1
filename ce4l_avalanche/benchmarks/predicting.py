"""The part of a scenario that applies a finished run to new files. It needs no data, and so no benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..data.features.cache import resample
from ..errors import InputError
from ..models.base import AdaptedModel

Info = dict[str, Any]
"""What a run stores for prediction: the result of `Benchmark.prediction_info`."""


@dataclass
class NewInput:
    """A file to predict on.

    :param path: the file.
    :param rows: its features [T, C]. They are empty if the model reads video.
    :param rate: their rows a second, where that is known.
    """

    path: Path
    rows: np.ndarray
    rate: float | None

    def clip(self, steps: int = 5) -> Tensor:
        """The whole file as one clip [steps, C], like those of `ClipSamples`."""
        return torch.from_numpy(resample(self.rows, steps, "average"))


class Predicting:
    """A base of `Benchmark`. A scenario may write any of these."""

    model_class: ClassVar[Callable[..., AdaptedModel]]
    """Makes the model of `model_arguments`."""

    @classmethod
    def model_from(cls, arguments: dict[str, Any]) -> AdaptedModel:
        """An untrained model, from the `arguments` that `model_arguments` gave. Write it if there are several kinds."""
        return cls.model_class(**arguments)

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        """The answer of `ce4l predict` for one file, as JSON values. `info` is what `prediction_info` gave."""
        raise InputError(f"{cls.__name__} has no predict_one(), so its runs cannot predict. Write it.")

    @classmethod
    def predict(
        cls, model: AdaptedModel, inputs: Sequence[NewInput], info: Info, question: str | None
    ) -> list[dict[str, Any]]:
        """Write this in place of `predict_one` if an answer needs several files, or the user's `question`.

        It calls the model once for each answer.
        """
        return [cls.predict_one(model, new, info) for new in inputs]

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """What `ce4l export` saves: one file's features [T, C], for any T, to its scores. It uses torch alone."""
        raise InputError(f"{cls.__name__} has no exported(), so its runs cannot be exported. Use load_run(RUN).model.")

    @classmethod
    def policy_from(cls, model: AdaptedModel, info: Info, pipeline: Callable[[], Any]) -> Any:
        """What `load_run(RUN).policy()` gives. `pipeline()` loads the encoder of the training features."""
        raise InputError(f"The runs of {cls.__name__} are no policies. Use predict() or live().")
