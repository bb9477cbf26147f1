"""ELAN's .eaf files."""

from collections import Counter
from pathlib import Path
from typing import Any

from ...errors import InputError, first_line
from .events import Event, Import


def _videos(eaf: Any, path: Path, found: Import) -> dict[str, int]:
    """Each linked video, with the milliseconds that it has before the annotations' zero."""
    linked = [media for media in eaf.media_descriptors if not media.get("MIME_TYPE", "").startswith("audio")]
    videos = {found.video(m["MEDIA_URL"], str(path), is_url=True): int(m.get("TIME_ORIGIN", 0)) for m in linked}
    return videos or {found.video(str(path.absolute().with_suffix("")), str(path)): 0}


def _time_slots(eaf: Any, annotation: str, shared: set[tuple[str, str]]) -> tuple[int | None, int | None]:
    """An annotation that refers to another has its times, unless it is one of several parts of that."""
    while annotation not in (tier := eaf.tiers[eaf.annotations[annotation]])[0]:
        if (eaf.annotations[annotation], parent := tier[1][annotation][0]) in shared:
            return None, None
        annotation = parent
    start, end, *_ = tier[0][annotation]
    return eaf.timeslots[start], eaf.timeslots[end]


def read_elan(path: Path, found: Import) -> None:
    import pympi

    try:
        eaf = pympi.Elan.Eaf(str(path), suppress_version_warning=True)
    except Exception as error:  # pympi raises plain ones.
        raise InputError(f"{path}: is not an ELAN file ({first_line(error)}). Give the .eaf file.") from None
    videos = _videos(eaf, path, found)
    parts = Counter((name, parent) for name, tier in eaf.tiers.items() for parent, *_ in tier[1].values())
    shared = {place for place, count in parts.items() if count > 1}
    for name, (aligned, referring, *_) in eaf.tiers.items():
        labels = {key: value[2] for key, value in aligned.items()} | {key: value[1] for key, value in referring.items()}
        for annotation, label in labels.items():
            start, end = _time_slots(eaf, annotation, shared)
            if start is None or end is None:
                found.leave_out("annotations that have no times of their own", name)
                continue
            for video, origin in videos.items():
                found.add(Event(video, label, ((start + origin) / 1000, (end + origin) / 1000), tier=name))
