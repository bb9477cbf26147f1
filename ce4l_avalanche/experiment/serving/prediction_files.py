"""What `ce4l predict` writes."""

import html
import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...data.text.tables import to_csv
from ...errors import InputError
from ...evaluation import figures
from ...files import atomic, read_json, write_json, write_text
from ...messages import note
from .predict import TrainedRun

FORMAT = 1
_OUTPUTS = (".prediction.json", ".segments.csv", ".timeline.png", ".vtt")


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def subtitles(segments: Sequence[dict[str, Any]], simulated: bool) -> str:
    """WebVTT. Its cues read <, > and & as HTML does, and end at an empty line."""
    blocks = ["WEBVTT", *(["NOTE From a model trained on SIMULATED data."] if simulated else [])]
    for segment in segments:
        label = html.escape(" ".join(segment["label"].split()), quote=False)
        blocks.append(f"{_clock(segment['start'])} --> {_clock(segment['end'])}\n{label}")
    return "\n\n".join(blocks) + "\n"


def _is_free(out: Path, stem: str, request: dict[str, Any]) -> bool:
    """Whether no file has this name, but for an earlier answer to the same request."""
    with suppress(InputError, AttributeError):
        return read_json(out / f"{stem}.prediction.json").get("request") == request
    return not any((out / f"{stem}{suffix}").exists() for suffix in _OUTPUTS)


def _save_segments(answer: dict[str, Any], classes: Sequence[str], out: Path, stem: str) -> list[Path]:
    segments = answer["segments"]
    table, picture, cues = (out / f"{stem}{suffix}" for suffix in _OUTPUTS[1:])
    write_text(table, to_csv(pd.DataFrame(segments)))
    lengths = [segment["end_row"] - segment["start_row"] for segment in segments]
    labels = np.repeat([classes.index(segment["label"]) for segment in segments], lengths)
    rate = len(labels) / segments[-1]["end"] if "end" in segments[-1] else None
    title = f"{stem} (simulated)" if answer["simulated"] else stem
    with atomic(picture) as partial:
        figures.timelines({title: labels}, classes, rate).savefig(partial, format="png")
    if rate is None:
        note(f"subtitles for {answer['file']} need its rows a second. Give them with --fps")
        cues.unlink(missing_ok=True)
        return [table, picture]
    write_text(cues, subtitles(segments, answer["simulated"]))
    return [table, picture, cues]


def save_predictions(
    run: TrainedRun, answers: Sequence[dict[str, Any]], out: Path, files: Sequence[Path], question: str | None
) -> list[Path]:
    """A JSON file for each answer, and for segments a table, a timeline and subtitles too.

    An answer takes its input's name, with a number if another input, run or question has that name already.
    """
    written: list[Path] = []
    for answer in answers:
        source = Path(answer["file"])
        inputs = [source] if len(answers) == len(files) else [source, *files]
        request = {"run": str(run.folder.resolve()), "files": [str(f.absolute()) for f in inputs], "question": question}
        stems = itertools.chain([source.stem], (f"{source.stem}-{number}" for number in itertools.count(2)))
        stem = next(s for s in stems if out / f"{s}.prediction.json" not in written and _is_free(out, s, request))
        written.append(out / f"{stem}.prediction.json")
        write_json(written[-1], {"format": FORMAT, **answer, "request": request})
        if answer.get("segments"):
            written += _save_segments(answer, run.classes, out, stem)
    return written
