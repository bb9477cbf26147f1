"""The project files and both CSV exports of the VGG Image Annotator's video tool, version 3."""

import json
import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json, read_text
from ..text.tables import read_table
from .events import POINT, Event, Import

_ATTRIBUTES = re.compile(r"^# ATTRIBUTES? = (\{.*\})", re.MULTILINE)
CHECKBOX = 2


def _add(
    videos: list[str], times: list[float], values: dict[str, Any], attributes: dict[str, Any], found: Import
) -> None:
    """`values` are by the ids of the `attributes`, and may be the ids of their options."""
    if len(times) != 2:
        found.leave_out(POINT if len(times) == 1 else "labels of a whole file, or of several stretches at once")
        return
    for key, value in (values or {"": ""}).items():
        attribute = attributes.get(key, key)
        attribute = attribute if isinstance(attribute, dict) else {"aname": attribute}
        for option in str(value).split(",") if attribute.get("type") == CHECKBOX else [str(value)]:
            label = attribute.get("options", {}).get(option, option)
            for video in videos:
                found.add(Event(video, label, (float(times[0]), float(times[1])), tier=attribute["aname"]))


def _read_project(path: Path, found: Import) -> None:
    project = read_json(path)
    for entry in project["metadata"].values():
        files = [project["file"][str(file)] for file in project["view"][str(entry["vid"])]["fid_list"]]
        videos = [found.video(file["fname"] or file["src"], str(path)) for file in files]
        _add(videos, entry["z"], entry["av"], project["attribute"], found)


def read_via(path: Path, found: Import) -> None:
    text = read_text(path)
    if text.lstrip().startswith("{"):
        _read_project(path, found)
        return
    listed = _ATTRIBUTES.search(text)
    attributes = json.loads(listed[1]) if listed else {}
    for row in read_table(path, ["file_list", "metadata"]):
        if "temporal_coordinates" in row.cells:
            if not listed:
                raise InputError(f"{path}: has lost its line # ATTRIBUTE, which names the labels. Export it again.")
            times = json.loads(row.text("temporal_coordinates"))
        else:
            times = [row.number(f"temporal_segment_{end}") for end in ("start", "end")]
        videos = [found.video(name, row.where) for name in json.loads(row.text("file_list"))]
        _add(videos, times, json.loads(row.text("metadata")), attributes, found)
