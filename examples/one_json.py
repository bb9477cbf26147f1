"""A layout: all the labels in dataset.json, and the features in features/<video>.npy. Use it with --import.

{"fps": 5, "videos": [
    {"id": "tea1", "task": "tea", "view": "ego", "split": "train", "segments": [[0, 4.2, "boil"], [4.2, 9, "pour"]]}
]}
"""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from ce4l_avalanche.data import Layout, Records, Segment, Video


class OneJson(Layout):
    name = "one JSON file"

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "dataset.json").is_file()

    @cached_property
    def content(self) -> dict[str, Any]:
        return json.loads((self.root / "dataset.json").read_text(encoding="utf-8-sig"))

    def videos(self) -> list[Video]:
        return [
            self.make_video(entry["id"], entry["task"], entry["view"], entry["split"], self.content["fps"])
            for entry in self.content["videos"]
        ]

    def segments(self) -> Records[Segment]:
        rows = []
        for video, entry in zip(self.videos(), self.content["videos"], strict=True):
            rows += [(video, start, end, label) for start, end, label in entry["segments"]]
        return self.make_segments(rows)
