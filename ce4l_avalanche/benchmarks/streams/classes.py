"""How classes are numbered, so that held-out labels have no say in the model."""

import re
from collections.abc import Container, Sequence


def is_number(name: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", name, re.ASCII))


def numbers_first(names: Sequence[str]) -> list[str]:
    """Those that are numbers from the smallest up, and then the others as they were."""
    return sorted(filter(is_number, names), key=float) + [name for name in names if not is_number(name)]


def trained_first(classes: Sequence[str], trained: Container[str], fixed: int) -> tuple[list[str], int]:
    """The classes with those that are not `trained` last, and how many come before those.

    :param fixed: so many keep their places, since an earlier run has outputs for them.
    """
    with_outputs = [*classes[:fixed], *numbers_first([name for name in classes[fixed:] if name in trained])]
    return with_outputs + [name for name in classes[fixed:] if name not in trained], len(with_outputs)
