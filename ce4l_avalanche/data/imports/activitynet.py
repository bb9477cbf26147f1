"""The JSON of ActivityNet, in which THUMOS and many later data sets are also given."""

from pathlib import Path

from ...files import read_json
from ..records import SPLITS
from ..text.fields import SPLIT_NAMES, safe_id
from .events import Event, Import


def read_activitynet(path: Path, found: Import) -> None:
    stored = read_json(path)
    for name, entry in stored.get("database", stored).items():
        video, subset = safe_id(name, str(path)), entry.get("subset", "").lower()
        if (split := SPLIT_NAMES.get(subset, subset)) in SPLITS:
            found.splits[video] = split
        found.leave_out("videos with no annotation", count=not entry["annotations"])
        for annotation in entry["annotations"]:
            start, end = map(float, annotation["segment"])
            found.add(Event(video, str(annotation["label"]), (start, end)))
