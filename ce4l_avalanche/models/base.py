"""The seam between scenarios and methods: encoder -> adapter slot -> head."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..errors import InputError

UNTRAINED = -1e4
"""The logit of a class that has no weights."""


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """A tensor, or nested dicts, lists and tuples of the same form, with `function` applied to each tensor."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: map_tensors(function, member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        members = [map_tensors(function, member) for member in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    return value


def float_tensors(output: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, output)
    return [tensor for tensor in found if tensor.is_floating_point()]


def moved(batch: Any, *args: Any, **kwargs: Any) -> Any:
    """`.to` for the named tuples that stand in for a tensor in a batch."""
    return map_tensors(lambda tensor: tensor.to(*args, **kwargs), batch)


def padded(sequences: list[Tensor]) -> Tensor:
    """[T, ...] each -> [B, longest T, ...], with zeros at the ends."""
    return sequences[0][None] if len(sequences) == 1 else pad_sequence(sequences, batch_first=True)


def range_means(values: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    """[..., L, C] -> [..., N, C], for N ranges of steps. An empty range takes the mean of all."""
    steps = torch.arange(values.shape[-2], device=values.device)
    inside = ((starts[:, None] <= steps) & (steps < stops[:, None])) | (starts == stops)[:, None]
    return (inside / inside.sum(1, keepdim=True)).to(values.dtype) @ values


def chunk_means(values: Tensor, chunks: int) -> Tensor:
    """Eq. 3: [..., L, C] -> [..., chunks * C]. A chunk with no step takes the mean of the whole sequence."""
    steps = values.shape[-2]
    if torch.compiler.is_compiling():  # Slices would fix the length.
        edges = torch.arange(chunks + 1, device=values.device) * steps // chunks
        return range_means(values, edges[:-1], edges[1:]).flatten(-2)
    parts = (values[..., m * steps // chunks : (m + 1) * steps // chunks, :] for m in range(chunks))
    return torch.cat([(part if part.shape[-2] else values).mean(-2) for part in parts], -1)


@dataclass(frozen=True)
class Features:
    """What passes through the slot.

    :param values: sequences [U, L, C].
    :param members: [B, S], the sequences of each sample. Without it, sample b is sequence b.
    :param routed: how many of a sample's first sequences decide its route.
    :param lengths: each sequence's steps before the padding, where there is any.
    :param past: [U, C]. In a live model each step is a sequence of its own, and this mean of all the steps up to it
        decides its route.
    """

    values: Tensor
    members: Tensor | None = None
    routed: int = 1
    lengths: tuple[int, ...] | None = None
    past: Tensor | None = None

    def routing_vectors(self, chunks: int) -> Tensor:
        """The means of `chunks` equal parts of each routed sequence, joined: [B, routed, chunks * C]."""
        if self.past is not None:
            return self.past.repeat(1, chunks)[:, None]
        values = self.values.detach().float()
        if self.lengths is None:
            vectors = chunk_means(values, chunks)
        else:
            vectors = torch.stack([chunk_means(v[:n], chunks) for v, n in zip(values, self.lengths, strict=True)])
        return vectors[:, None] if self.members is None else vectors[self.members[:, : self.routed]]


class Slot(nn.Module):
    """Where a method acts on the features. This one is empty; a method sets `model.slot` to a subclass.

    :param arguments: the subclass's own keyword arguments, as JSON values. A checkpoint rebuilds the slot from
        them before it loads the weights, so keep `self.arguments` up to date if the slot grows.
    """

    replaces_head: ClassVar[bool] = False
    """Whether it gives scores [U, 1 or L, outputs], which then take the place of the head's."""
    gives_logits: ClassVar[bool] = False
    """Whether those scores are logits. Otherwise they are a regression's estimates of the targets."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.arguments = arguments

    def forward(self, features: Features) -> Features:
        """`values` [U, L, C] -> the same shape."""
        return features

    def after_head(self, output: Any, features: Features) -> Any:
        """The head's `output` on the `features` that this slot gave it -> the model's output."""
        return output

    def unknown(self, confidence: Any, top_logit: Any) -> Any:
        """From 0 to 1: how unlike any learned class an input is, given its best class's probability and logit."""
        return 1 - confidence

    def keep_routes(self, samples: Tensor) -> None:
        """Of what it has noted on the last batch's routes, keep these `samples`."""


class AdaptedModel(nn.Module):
    """encoder -> slot -> head: a model that VISTA, L2P+, S-Prompt+ and Horizon can work on.

    Methods that freeze after task 1 freeze both the encoder and the head.

    :param encoder: gives [B, width] or [B, L, width]. Pass `nn.Identity()` if the inputs already are features.
    :param head: takes what the encoder gives.
    :param width: the number of channels between the two.
    """

    chunks: int = 1
    """M, the number of time chunks in a routing vector."""
    dense: ClassVar[bool] = False
    """Whether there is a prediction for every time step."""
    solvable: ClassVar[bool] = True
    """Whether `least_squares` and `from_scores` apply."""
    classifies: ClassVar[bool] = True
    """Whether the output is one tensor, with a logit for each class on its last axis."""
    bf16 = False
    untrained_classes = 0
    """How many classes follow those that the head scores. They have no weights, and are never predicted."""
    one_class = False
    """Whether each input has exactly one class."""
    one_row = False
    """Whether all the rows of an input are copies of one, which then describes it whatever the `chunks` are."""
    counts_labels = False
    """Whether `count_labels` must see the training targets."""

    def __init__(self, encoder: nn.Module, head: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.width = width
        self.slot = Slot()
        self._sequential = True

    def encode(self, x: Any) -> Features:
        """A batch of inputs -> what the slot takes."""
        values = self.encoder(x)
        if values.ndim not in (2, 3) or values.shape[-1] != self.width:
            raise InputError(
                f"The encoder gives shape {list(values.shape)}. It must be [B, {self.width}] or [B, L, {self.width}]."
            )
        self._sequential = values.ndim == 3
        return Features(values if self._sequential else values[:, None])

    def decode(self, features: Features, x: Any) -> Any:
        """What the slot gave, and the inputs -> the model's output."""
        return self.head(features.values if self._sequential else features.values[:, 0])

    def forward(self, x: Any) -> Any:
        """A batch of inputs -> the head's output."""
        if not self.bf16:
            return self._with_untrained(self._predict(x))
        with torch.autocast(next(self.parameters()).device.type, torch.bfloat16):
            output = self._predict(x)
        return self._with_untrained(map_tensors(Tensor.float, output))

    def _with_untrained(self, output: Any) -> Any:
        return F.pad(output, (0, self.untrained_classes), value=UNTRAINED) if self.untrained_classes else output

    def trained_part(self, scores: Tensor) -> Tensor:
        """[..., classes] without the `untrained_classes`."""
        return scores[..., : -self.untrained_classes or None]

    def count_labels(self, y: Tensor) -> None:
        """Take in a batch of training targets, once for each task."""

    def _predict(self, x: Any) -> Any:
        features = self.slot(self.encode(x))
        if self.slot.replaces_head:
            return self.from_scores(features, x)
        return self.slot.after_head(self.decode(features, x), features)

    def shared_parameters(self) -> list[nn.Parameter]:
        """What freezes after task 1: all that no `Slot` owns, at any depth."""
        slots = (module for module in self.modules() if isinstance(module, Slot))
        adapting = {parameter for slot in slots for parameter in slot.parameters()}
        return [parameter for parameter in self.parameters() if parameter not in adapting]

    def shared_out_parts(self) -> list[nn.Module]:
        """The modules that each of a run's processes applies to only some of a batch. By default, none."""
        return []

    def undecoded(self, output: Any) -> Any:
        """An `output` of evaluation, without whatever decoding has added to that of training."""
        return output

    def distilled(self, output: Any) -> tuple[Tensor, ...]:
        """The outputs that DER++ and LwF match, each [B, ...] and zero on padding. Their squared errors add."""
        return tuple(map(self.trained_part, float_tensors(output)))

    def remembered(self, output: Any) -> tuple[Tensor, ...]:
        """What DER++ stores and matches, if that is not `distilled`."""
        return self.distilled(output)

    def least_squares(self, design: Features, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The task as a regression on `design` [U, 1 or L, D]: rows [N, D] and targets [N, K]."""
        if y.is_floating_point():
            raise InputError("This model's targets are read as class indices. For numbers, use ClipRegressor.")
        rows = design.values[:, 0]
        return rows, F.one_hot(y).to(rows)

    def targets_for(self, classes: int) -> int:
        """The K of `least_squares`, if there were so many `classes`."""
        return classes

    def from_scores(self, scores: Features, x: Any) -> Any:
        """The model's usual output, from that regression's predictions [U, 1 or L, K]."""
        return self._as_logits(scores.values[:, 0])

    def _as_logits(self, scores: Tensor) -> Tensor:
        return scores if self.slot.gives_logits else log_probabilities(scores)


def log_probabilities(shares: Tensor) -> Tensor:
    """Regression on one-hot targets estimates probabilities, but may dip below zero. This keeps their order."""
    return F.softplus(shares, beta=100).clamp_min(1e-30).log()


def only_classes(logits: Tensor, classes: Tensor) -> Tensor:
    """[B, all classes], in which any but these `classes` [N] has no chance."""
    return logits.masked_fill(~torch.isin(torch.arange(logits.shape[1], device=logits.device), classes), UNTRAINED)


def distilled(model: nn.Module, output: Any) -> tuple[Tensor, ...]:
    return model.distilled(output) if isinstance(model, AdaptedModel) else tuple(float_tensors(output))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
