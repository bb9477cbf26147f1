"""Label Studio's JSON and JSON-MIN exports: timeline labels on video, and labelled regions of its sound."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from ..finding import spellings
from .events import Event, Import

_FRAME_RATE = re.compile(r"<Video[^>]*\sframerate=.([\d.]+)", re.IGNORECASE)
_UPLOADED = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")
"""What Label Studio puts before the name of a file."""


def _video(data: dict[str, Any], where: str, found: Import) -> str:
    urls = [re.sub(r"\?(?!d=).*", "", value).replace("?d=", "") for value in data.values() if isinstance(value, str)]
    videos = {url for url in urls if len(spellings(url)) > 1}
    if len(videos) != 1:
        raise InputError(f"{where}: has {len(videos)} video files in its data. Export tasks of one video each.")
    return found.video(_UPLOADED.sub("", videos.pop()), where, is_url=True)


def _regions(task: dict[str, Any], found: Import) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the name of its control. Of several annotations, that is the ground truth, or else the latest."""
    if "data" not in task:  # JSON-MIN
        lists = ((name, value) for name, value in task.items() if isinstance(value, list))
        yield from ((name, region) for name, regions in lists for region in regions if isinstance(region, dict))
        return
    done = [annotation for annotation in task.get("annotations", ()) if not annotation.get("was_cancelled")]
    done.sort(key=lambda annotation: (bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""))
    found.leave_out("further annotations of a task, beside its ground truth or its latest", count=len(done[:-1]))
    found.leave_out("tasks with no annotation", count=not done)
    for annotation in done[-1:]:
        yield from ((region["from_name"], region["value"]) for region in annotation["result"] if "value" in region)


def read_label_studio(path: Path, found: Import) -> None:
    """Its frames count from 1, include the end, and go by the project's frame rate and not the video's."""
    stored = read_json(path)
    fps = found.fps
    if isinstance(stored, dict) and "annotation" in stored:  # What it sends when an annotation is saved.
        stated = _FRAME_RATE.search(stored.get("project", {}).get("label_config", ""))
        fps = fps or (float(stated[1]) if stated else None)
        stored = stored["task"] | {"annotations": [stored["annotation"]]}
    seen = set()
    for number, task in enumerate(stored if isinstance(stored, list) else [stored], 1):
        video = _video(task.get("data", task), f"{path}, task {task.get('id', number)}", found)
        if (task.get("id"), video) in seen:
            found.leave_out("further annotations of a task, beside its first")
            continue
        seen.add((task.get("id"), video))
        for tier, region in _regions(task, found):
            if "ranges" in region:
                for label in region.get("timelinelabels") or [""]:
                    for span in region["ranges"]:
                        found.add_frames(Event(video, label, None, (span["start"] - 1, span["end"]), tier), fps)
            elif "start" in region and "labels" in region and "text" not in region:
                for label in region["labels"]:
                    found.add(Event(video, label, (region["start"], region["end"]), tier=tier))
            else:
                found.leave_out("results that are no stretch of time, such as boxes and choices")
    if not fps and any(event.frames for event in found.events):
        found.notes.append(
            "the frames count at the frameRate of the project's Video tag, which is 24 unless it is set, whatever "
            "the videos' own is. If those differ, import again with --fps"
        )
