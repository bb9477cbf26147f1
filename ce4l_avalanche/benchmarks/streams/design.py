"""The settings that shape a stream, and the checks that need no data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import InputError, require_range
from .base import Stream
from .by_column import ByColumn, ByView


@dataclass
class Design:
    """`Benchmark` describes each."""

    stream: Stream = field(default_factory=ByColumn)
    views: str | None = None
    later_views: str | None = None
    tasks: Sequence[str | int] | None = None
    seed: int = 0
    order_seed: int = 0
    shots: int | None = None
    blur: float | None = None
    online: int | None = None
    holdout: float | None = None
    classes_as_read: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.stream, Stream):
            raise InputError(f"stream is {self.stream!r}. Give a Stream, such as ByClass(), with the brackets.")
        require_range(0, 2**32 - 1, seed=self.seed, order_seed=self.order_seed)
        require_range(1, shots=self.shots, online=self.online)
        for name, share in (("blur", self.blur), ("holdout", self.holdout)):
            if share is not None and not 0 <= share < 1:
                raise InputError(f"{name} is {share!r}. It must be a share from 0 up to 1, such as 0.2.")
        for name, count in (("shots", self.shots), ("online", self.online)):
            if count is not None and count != int(count):
                raise InputError(f"{name} is {count!r}. It must be a whole number.")
        if self.later_views is not None and self.by_view:
            raise InputError("later_views has no meaning where each task is one view. Use ByView.order instead.")

    @property
    def by_view(self) -> bool:
        return self.stream.by == "view"

    @property
    def named_views(self) -> list[str]:
        ordered = self.stream.order or [] if isinstance(self.stream, ByView) else []
        joined = "+".join(filter(None, [self.views, self.later_views, *ordered]))
        return [view.strip().lower() for view in joined.split("+") if view]

    @property
    def has_own_tasks(self) -> bool:
        """Whether the tasks are those that the data names."""
        return type(self.stream) is ByColumn and self.stream.name == "task"

    def _changes(self) -> list[str]:
        phrases = [
            (self.later_views, f"later only {self.later_views}"),
            (self.shots, f"{self.shots}-shot"),
            (self.blur, f"blur {self.blur}"),
            (self.online, f"online in pieces of {self.online}"),
            (self.holdout, f"holdout {self.holdout}"),
        ]
        return [phrase for setting, phrase in phrases if setting]

    @property
    def is_usual(self) -> bool:
        return self.has_own_tasks and not self._changes()

    @property
    def title(self) -> str:
        return ", ".join([self.stream.title, *self._changes()])
