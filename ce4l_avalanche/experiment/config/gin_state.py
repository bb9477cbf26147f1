"""The user's own gin state: what they decorated, and the table that it reads. gin has no public names for these."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gin import config
from torchvision.transforms import v2


def registration(target: Any) -> config.Configurable | None:
    """gin's entry for a class or function, if it was decorated or registered."""
    return config._inverse_lookup(target)


def as_defined(target: Any) -> Any:
    """A registered class or function has two forms, with and without gin's wrapper. This is its module's one."""
    entry = registration(target)
    if entry is None:
        return target
    module = sys.modules.get(getattr(entry.wrapped, "__module__", ""))
    exposed = getattr(module, getattr(entry.wrapped, "__name__", ""), None)
    return entry.wrapper if exposed is entry.wrapper else entry.wrapped


def registered(name: str) -> list[Any]:
    """All that the user registered under a name that ends like this."""
    return [as_defined(entry.wrapped) for entry in config._REGISTRY.get_all_matches(name)]


def constants(name: str) -> dict[str, Any]:
    """The values from `gin.constant` whose names end like this, or else one that torchvision's transforms take."""
    users = {full: config._CONSTANTS[full] for full in config._CONSTANTS.matching_selectors(name)}
    ours = {str(member): member for choices in (v2.AutoAugmentPolicy, v2.InterpolationMode) for member in choices}
    return users or ({name: ours[name]} if name in ours else {})


@contextmanager
def in_place_of_the_users(table: dict[tuple[str, str], dict[str, Any]], singletons: dict[str, Any]) -> Iterator[None]:
    """While this lasts, decorated code reads `table`. Afterwards the user's own bindings are back."""
    users = config._CONFIG, config._SINGLETONS
    config._CONFIG, config._SINGLETONS = table, singletons
    try:
        yield
    finally:
        config._CONFIG, config._SINGLETONS = users
