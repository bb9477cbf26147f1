"""What makes two runs the same run. Resuming, grids and searches all ask here."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from ...results import Values


def differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A line for each name that both have, with other values."""
    names = (name for name in now if name in then and then[name] != now[name])
    return [f"  {name.strip('_')}: was {then[name]!r}, now {now[name]!r}" for name in names]


class Identity(NamedTuple):
    """All that decides a result."""

    settings: Values
    users_parts: dict[str, str]
    fingerprint: str
    parent: str | None = None
    """The digest of the checkpoint that it goes on from."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Identity":
        """From a run's description, or from a search."""
        parent = (stored.get("continues") or {}).get("checkpoint")
        return cls(stored["settings"], stored["users_parts"], stored["data"]["fingerprint"], parent)

    def flat(self) -> Values:
        others = {"the data's fingerprint": self.fingerprint, "the run that it continues": self.parent}
        return self.settings | self.users_parts | others

    def differences(self, stored: "Identity", defaults: Values, ignored: Container[str] = ()) -> list[str]:
        """A setting that only this one has, and at its default, was added to its part after the other was stored."""
        then = {name: value for name, value in defaults.items() if name in self.settings} | stored.flat()
        unset = {name: "not set" for name in (*self.settings, *stored.settings) if name not in ignored}
        return differing(unset | then, unset | self.flat())
