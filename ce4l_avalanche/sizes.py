"""Amounts of memory, as people write them."""

import re
from decimal import ROUND_CEILING, Context, Decimal

from .errors import InputError

_UNITS = {"GiB": 2**30, "GB": 10**9, "MiB": 2**20, "MB": 10**6, "KiB": 2**10, "kB": 10**3, "B": 1}
_BY_LETTERS = {name.lower(): size for name, size in _UNITS.items()}


def byte_count(size: str | int) -> int:
    """Of a text such as "8MB" or "1.5 GiB". A number is bytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", f"{size}B".lower() if isinstance(size, int) else size.lower())
    if not found or found[2] not in _BY_LETTERS:
        raise InputError(f"The memory is {size!r}. Write a number and a unit, such as '8MB': {', '.join(_UNITS)}.")
    return int(Decimal(found[1]) * _BY_LETTERS[found[2]])


def exact_size(count: int) -> str:
    """The one way in which a run writes down a number of bytes, such as "8MB" or "1500kB"."""
    spellings = (f"{count // size}{name}" for name, size in _UNITS.items() if count % size == 0)
    return min(spellings, key=len) if count else "0B"


def rough_size(count: int) -> str:
    """For a message, such as "7.99 MB". It is rounded up, so a budget of that size holds the bytes."""
    name = next(name for name in ("GB", "MB", "kB", "B") if count >= _UNITS[name] or name == "B")
    return f"{Context(prec=4, rounding=ROUND_CEILING).divide(int(count), _UNITS[name]):f} {name}"
