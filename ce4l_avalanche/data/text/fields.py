"""Checks on the fields that describe a video in any layout. `where` is the place that a message names."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ..records import SPLITS
from .tables import Row

UNNAMED = "all"
"""The one task, or view, of data that names none."""
SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def safe_id(name: str, where: str) -> str:
    path = PureWindowsPath(name)  # Knows both separators, and drives.
    if path.anchor or ".." in path.parts or "\0" in name:
        raise InputError(f"{where}: video {name!r} leads outside the data folder. Use a name inside it.")
    return name


def view_name(text: str, where: str) -> str:
    view = text.strip().lower()
    if set(view) & set("+/\\") or not view.strip("."):
        raise InputError(f"{where}: {view!r} cannot name a view. Leave out '+' and slashes.")
    return view


def split_name(text: str, where: str) -> str:
    split = text.strip().lower()
    split = SPLIT_NAMES.get(split, split)
    if split not in SPLITS:
        raise InputError(f"{where}: split is {split!r}. Write train, val or test.")
    return split


def frame_rate(row: Row) -> float | None:
    fps = row.number("fps") if row.get("fps") else None
    if fps is not None and fps <= 0:
        raise InputError(f"{row.where}: fps is {fps}. It must be positive.")
    return fps


def repeated_video(name: str, first_split: str, split: str, where: str) -> InputError:
    fault = "listed twice" if first_split == split else f"in both {first_split} and {split}"
    return InputError(f"{where}: video {name!r} is {fault}. Keep one row for it.")


def chosen_split(split: str | int | None, known: Sequence[str], folder: Path) -> str:
    """Which of a data set's `known` splits. It may be left open only if there is just one."""
    choice = str(split).removeprefix("split") if split is not None or len(known) != 1 else known[0]
    if choice not in known:
        raise InputError(
            f"{folder}: holds the splits {', '.join(known)}. "
            f"Choose one, as in --split {''.join(known[:1])} (in gin, Run.split; in Python, split=...)."
        )
    return choice
