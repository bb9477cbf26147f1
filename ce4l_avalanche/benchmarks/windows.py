"""What anticipation, planning and recognition share: five rows of features into the relation network."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..data.layout import CONTEXT_SECONDS
from ..data.loading import Samples
from ..data.records import Item
from ..data.store import Resampling, resample, store_spans
from ..errors import InputError, require_range
from ..models.base import AdaptedModel
from ..models.relation import FRAMES
from .base import Benchmark, Folder, NewInput
from .streams import Plan


class WindowSamples(Samples):
    """x is [5, C]."""

    def __init__(self, items: Sequence[Item], targets: Tensor, how: Resampling) -> None:
        spans = [item.spans()[0] for item in items]
        stored, places = store_spans(spans, FRAMES, how)
        self.values, self.checksum, self.targets = stored.values, stored.checksum, targets
        self.places = torch.tensor([places[span] for span in spans])

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.values[self.places[row]], self.targets[row]

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rows = rows.to(self.device, non_blocking=True)
        return self.values.index_select(0, self.places[rows]), self.targets[rows]


class WindowBenchmark(Benchmark):
    epochs = 40
    resampling: ClassVar[Resampling] = "interpolate"
    _samples: WindowSamples

    def __init__(self, data: Folder, lr: float, hidden: int, relation: int, steps: int | None, **options: Any) -> None:
        require_range(0, lr=lr)
        require_range(1, hidden=hidden, relation=relation)
        self._lr = lr
        self.model = {"kind": "WindowClassifier", "steps": steps, "hidden": hidden, "relation": relation}
        super().__init__(data, **options)

    def _targets(self) -> Tensor:
        raise NotImplementedError

    def _target(self, row: int) -> int:
        return self._items[row].labels[0]

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        samples = WindowSamples(self._items, self._targets(), self.resampling)
        self.model |= {"width": samples.values.shape[2], "classes": len(self.classes)}
        return samples, samples.checksum

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        group = {"params": model.parameters(), "protocol": {"anneal": True, "clip": 20}}
        return torch.optim.SGD([group], lr=self._lr, momentum=0.9, nesterov=True, weight_decay=1e-4)

    @classmethod
    def _probabilities(cls, model: AdaptedModel, new: NewInput) -> Tensor:
        """Anticipation and planning look at the file's last two seconds."""
        rows = new.rows
        if cls.resampling == "interpolate":
            if new.rate is None:
                raise InputError(f"{new.path}: its rows per second are not known. Give them with --fps.")
            if len(rows) <= (needed := int(new.rate * CONTEXT_SECONDS)):
                raise InputError(f"{new.path}: is too short. Give more than {CONTEXT_SECONDS} seconds.")
            rows = rows[-needed - 1 :]
        return model(torch.from_numpy(resample(rows, FRAMES, cls.resampling))[None])[0].softmax(-1)

    @classmethod
    def _predict_one(cls, model: AdaptedModel, recipe: dict[str, Any], new: NewInput) -> dict[str, Any]:
        shares, labels = cls._probabilities(model, new).sort(descending=True)
        names = [recipe["classes"][label] for label in labels[:5]]
        return {"label": names[0], "top5": dict(zip(names, shares.tolist(), strict=False))}
