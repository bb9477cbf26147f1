"""`ce4l import`: from the files of annotation tools to segments.csv and videos.csv."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import InputError, first_line, require_range, some, suggest
from ...files import write_text
from ..finding import is_data
from ..text.tables import to_csv
from .activitynet import read_activitynet
from .boris import read_boris
from .elan import read_elan
from .events import Event, Import
from .frames import read_frames
from .label_studio import read_label_studio
from .via import read_via

READERS: dict[str, Callable[[Path, Import], None]] = {
    "elan": read_elan,
    "boris": read_boris,
    "label-studio": read_label_studio,
    "via": read_via,
    "activitynet": read_activitynet,
    "frames": read_frames,
}


def _read(form: str, files: Sequence[Path], found: Import) -> None:
    for path in dict.fromkeys(file for file in files if is_data(file.name)):
        if not path.is_file():
            raise InputError(f"{path}: is not a file. Name the exported files themselves, as in exports/*.")
        try:
            READERS[form](path, found)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"{path}: is not in the form of {form} ({cause}). Check the FORMAT.") from None


def _chosen_tiers(found: Import, asked: Sequence[str]) -> set[str]:
    counts = Counter(event.tier for event in found.events)
    listed = ", ".join(f"{tier!r} ({count:,})" for tier, count in counts.items() if tier)
    if not counts:
        raise InputError(" ".join(["The files have no labelled segment.", *_left_out(found, None)]))
    for tier in asked:
        if tier not in counts:
            raise InputError(
                f"No segment is of the tier {tier!r}. The files have {listed or 'no tiers'}.{suggest(tier, counts)}"
            )
    if len(counts) > 1 and not asked:
        raise InputError(f"The files have several tiers: {listed}. Choose one or more with --tier.")
    return set(asked or counts)


def _left_out(found: Import, tiers: set[str] | None) -> list[str]:
    causes = Counter[str]()
    for (tier, cause), count in found.left_out.items():
        causes[cause if tiers is None or tier in {"", *tiers} else "annotations of other tiers"] += count
    return [f"Left out: {count:,} {cause}." for cause, count in causes.items() if count]


def _row(event: Event, with_tier: bool) -> dict[str, Any]:
    row: dict[str, Any] = {"video": event.video}
    if event.seconds:
        row |= {"start": f"{round(event.seconds[0], 6):.12g}", "end": f"{round(event.seconds[1], 6):.12g}"}
    if event.frames:
        row |= {"start_frame": str(event.frames[0]), "end_frame": str(event.frames[1])}
    others = {"tier": event.tier if with_tier else "", "subject": event.subject}
    return row | {"label": event.label} | {name: value for name, value in others.items() if value}


def import_annotations(form: str, files: Sequence[Path], tiers: Sequence[str], found: Import) -> list[str]:
    """Write the two tables into `found.out`, but overwrite nothing. Returns what to tell the user."""
    require_range(0.01, fps=found.fps)
    segments, videos = found.out / "segments.csv", found.out / "videos.csv"
    if segments.exists():
        raise InputError(f"{segments}: is there already. Move it away, or give another --out.")
    _read(form, files, found)
    chosen = _chosen_tiers(found, tiers)
    found.left_out.update((event.tier, "") for event in found.events if event.tier not in chosen)
    events = [event for event in found.events if event.tier in chosen]
    events.sort(key=lambda event: (event.video, event.seconds or event.frames, event.label))
    names = list(dict.fromkeys(event.video for event in events))
    labels = sorted({event.label for event in events})

    write_text(segments, to_csv(pd.DataFrame([_row(event, len(chosen) > 1) for event in events])))
    lines = [f"Wrote {segments}: {len(events):,} segments in {len(names):,} videos, with the labels {some(labels)}."]
    if videos.exists():
        lines.append(f"{videos} is as it was. It must list {some(names)}.")
    else:
        splits = [found.splits.get(name, "") for name in names]
        write_text(videos, to_csv(pd.DataFrame({"video": names, "split": splits, "fps": ""})))
        task = "Fill in its split column" if "" in splits else "Check its split column"
        task += "" if "train" in splits or "" in splits else ", since no video is for training"
        lines.append(
            f"Wrote {videos}. {task}, and fps if you bring your own features. Then run: ce4l check {found.out}"
        )
    return [*lines, *_left_out(found, chosen), *(f"Note: {note}." for note in dict.fromkeys(found.notes))]
