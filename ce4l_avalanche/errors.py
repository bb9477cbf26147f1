"""Errors that a user can cure, and that the command line prints without a traceback."""

import difflib
import math
from collections.abc import Iterable, Sequence

SHOWN_PROBLEMS = 10


class InputError(ValueError):
    """Data or settings that cannot be used. The message gives the place, the cause and the cure."""


class UnavailableError(InputError):
    """The data is sound, but lacks what a scenario needs."""


class UnsuitableError(InputError):
    """The method cannot work on this scenario, or within this budget."""


class RunError(RuntimeError):
    """Work that began with sound input and did not end well."""


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    lines = list(dict.fromkeys(problems))
    if len(lines) > SHOWN_PROBLEMS:
        lines[SHOWN_PROBLEMS:] = [f"... and {len(lines) - SHOWN_PROBLEMS} more. `ce4l check` lists them all."]
    if lines:
        raise InputError("\n".join(lines))


def first_line(error: BaseException) -> str:
    """Of another library's message, to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def some(names: Sequence[str], shown: int = SHOWN_PROBLEMS) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, or nothing."""
    by_lower = {word.lower(): word for word in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")


def require_range(low: float, high: float = math.inf, /, **values: float | None) -> None:
    """Refuse any named setting outside [low, high]. None stands for a default and passes."""
    for name, value in values.items():
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise InputError(f"{name} is {value!r}. It must be {bounds}.")
