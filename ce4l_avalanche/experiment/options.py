"""The `Run.*` bindings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from avalanche.training import Naive

Part = Callable[..., Any]


@dataclass
class Run:
    """docs/configuration.md describes each. Where a value is None, the scenario or the data chooses."""

    scenario: Part | None = None
    method: str | None = None
    strategy: Part = Naive
    plugins: Sequence[Part] = ()
    data: str | None = None
    features: str | None = None
    layout: Part | None = None
    split: str | int | None = None
    views: str | None = None
    tasks: Sequence[str | int] | None = None
    stream: Part | None = None
    later_views: str | None = None
    shots: int | None = None
    blur: float | None = None
    online: int | bool | None = None
    holdout: float | None = None
    val_only: bool = False
    continues: str | None = None
    seed: int = 0
    order_seed: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    eval_batch_size: int | None = None
    score_every: int = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    deterministic: bool = False
    workers: int = 0
    checkpoint_minutes: float = 5.0
    import_paths: Sequence[str] = ()


PART_FIELDS = ("scenario", "strategy", "plugins", "layout", "stream")
"""The run makes these itself, so `@Thing` and `@Thing()` mean the same there."""

STREAM_FIELDS = ("later_views", "shots", "blur", "online", "holdout", "order_seed")
"""With `stream`, these reach the scenario only where they are set, so that a user's scenario need not know them."""

INCIDENTAL = {
    "Run.continues",
    "Run.data",
    "Run.features",
    "Run.layout",
    "Run.eval_batch_size",
    "Run.device",
    "Run.deterministic",
    "Run.workers",
    "Run.checkpoint_minutes",
    "Run.import_paths",
    "Acceleration.resident",
    "ContinualAssociation.checkpoint",
}
"""These may change between the start of a run and its resumption; data and an earlier run are compared by contents.

Every other setting of a part that the run uses decides its result.
"""
