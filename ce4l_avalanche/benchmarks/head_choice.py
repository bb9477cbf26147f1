"""A scenario's `head=`, beside its older settings for the sizes of the default head."""

from dataclasses import dataclass
from typing import Any

from ..errors import require_range
from ..models.heads.contract import Head
from ..parts import class_of, name_of, parameters


@dataclass
class HeadChoice:
    """Which head a scenario builds, and with which sizes.

    :param head: the user's, or None for `default`.
    :param sizes: the scenario's settings for the default head.
    :param scenario: the class whose signature has their defaults.
    """

    head: Head | None
    default: Head
    sizes: dict[str, int]
    scenario: type

    def __post_init__(self) -> None:
        require_range(1, **self.sizes)

    def _changed(self) -> dict[str, int]:
        usual = parameters(self.scenario)
        return {name: size for name, size in self.sizes.items() if size != usual[name].default}

    def arguments(self) -> dict[str, Any]:
        """For the model."""
        if self.head is None:
            return dict(self.sizes)
        return {"head": self.head, **self._changed()}

    def notes(self) -> list[str]:
        if self.head is None or class_of(self.head) is self.default:
            return []
        return [f"{name} sizes the default head, and has no effect on {name_of(self.head)}" for name in self._changed()]
