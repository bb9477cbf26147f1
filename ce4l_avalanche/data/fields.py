"""Checks on the fields that describe a video in any layout. `where` is the place that a message names."""

from pathlib import PureWindowsPath

from ..errors import InputError
from .records import SPLITS
from .tables import Row

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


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
    split = _SPLIT_NAMES.get(split, split)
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
