"""Stand-in features and videos. They prove that the mechanics work, and say nothing about any method."""

import shutil
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from ..errors import InputError, UnavailableError, raise_problems, require_choice, require_range
from . import egoexolearn as names
from .demo_labels import write_demo_labels
from .detect import open_layout
from .egoexolearn import EgoExoLearn
from .egoexolearn_language import MOMENTS, QUESTIONS
from .files import cache_folder, read_json, write_json
from .layout import SIMULATED_MARKER
from .records import Video

FORMAT = 1
DEFAULT_DIM = 64
FRAME_SIZE, FRAME_RATE = 32, 5
_ANNOTATIONS = [names.META, names.SEGMENTATION, names.ANTICIPATION, names.PLANNING, names.SKILL, names.ASSOCIATION]
_ANNOTATIONS += [QUESTIONS, MOMENTS, *(f"annotations/narration_{word}_taxonomy.csv" for word in ("verb", "noun"))]


def _rng(*key: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def _observe(name: str, task: str, view: str, signal: np.ndarray) -> np.ndarray:
    """What a camera makes of a [T, C] signal: its view's distortion, the task's scenery, and noise."""
    dim = signal.shape[1]
    mixing = np.eye(dim) + 0.7 * _rng(view).normal(size=(dim, dim)) / np.sqrt(dim)
    scenery = 0.5 * _rng(task).normal(size=dim) + 0.2 * _rng(name, "light").normal(size=dim)
    noise = 2 * _rng(name).standard_normal(signal.shape, dtype=np.float32)
    return (signal.astype(np.float32) @ mixing.astype(np.float32) + scenery + noise).astype(np.float16)


def _save(folder: Path, video: Video, signal: np.ndarray) -> None:
    folder.mkdir(exist_ok=True)
    torch.save(torch.from_numpy(_observe(video.name, video.task, video.view, signal)), folder / f"{video.name}.pt")


def _step_features(layout: EgoExoLearn, dim: int) -> Path:
    records = layout.timelines()
    looks = _rng("steps").normal(size=(len(records.classes), dim)).astype(np.float32)
    for timeline in records.items:
        padding = max(0, (timeline.frames or 0) - len(timeline.labels))
        _save(layout.root / names.I3D, timeline.video, looks[np.pad(timeline.labels, (0, padding))])
    return layout.root / names.I3D


def _action_features(layout: EgoExoLearn, dim: int) -> Path:
    """A row shows the verbs and nouns in progress."""
    rows = {video.name: frames * names.CLIP_RATE / names.I3D_RATE for video, frames in layout._meta.values()}
    actions = defaultdict(list)
    for row, _ in layout._action_rows():
        start, stop = (int(row.number(column) * names.CLIP_RATE) for column in ("start_sec", "end_sec"))
        actions[row.text("video_id")].append((start, stop, row.text("verb"), row.text("noun")))
    # The stated lengths of the exo lab videos are wrong, so the annotations decide where they run further.
    spans = [span for item in layout.association().items for span in item.spans()] if _has_narrations(layout) else []
    for span in spans:
        rows[span.file.path.stem] = max(rows[span.file.path.stem], span.stop or 0)
    looks: dict[tuple[str, str], np.ndarray] = {}
    for video in layout.videos():
        length = max([int(rows[video.name]), *(stop for _, stop, *_ in actions[video.name])]) + 1
        signal = np.zeros((length, dim), dtype=np.float32)
        for start, stop, *labels in actions[video.name]:
            for kind, ids in zip(("verb", "noun"), labels, strict=True):
                for word in ids.strip("[]").replace(",", " ").split():
                    if (kind, word) not in looks:
                        looks[kind, word] = 0.7 * _rng(kind, word).normal(size=dim)
                    signal[start:stop] += looks[kind, word]
        _save(layout.root / names.CLIP, video, signal)
    return layout.root / names.CLIP


def _has_narrations(layout: EgoExoLearn) -> bool:
    return (layout.root / names.ASSOCIATION).exists()


def _skill_features(layout: EgoExoLearn, dim: int) -> Path:
    """Each task shows skill, taken as a clip's share of wins, along a direction of its own."""
    pairs = layout.pairs().items
    wins, tasks = Counter(pair.better for pair in pairs), {span: p.task for p in pairs for span in p.spans()}
    clips = {
        (layout.root / names.SKILL_EGO / span.file.path.name, tasks[span], "ego"): wins[span] / count
        for span, count in Counter(span for pair in pairs for span in pair.spans()).items()
    }
    for task, group in set(names.SKILL_ACTIONS.values()):
        clips |= {(layout.root / names.SKILL_EXO / group / f"{take}.npz", task, "exo"): 1.0 for take in range(4)}
    for (path, task, view), skill in clips.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        signal = np.tile((2 * skill - 1) * _rng(task, "skill").normal(size=dim), (10, 1))
        np.savez(path, _observe(path.name, task, view, signal)[None])
    return layout.root / names.SKILL_EGO


def _videos(layout: EgoExoLearn, dim: int) -> Path:
    """Each step is a coloured pattern, which fills the ego view and is small in the exo view."""
    import av

    folder = layout.root / "videos"
    folder.mkdir(exist_ok=True)
    for timeline in layout.timelines().items:
        video, rng = timeline.video, _rng(timeline.video.name)
        with av.open(str(folder / f"{video.name}.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", rate=FRAME_RATE)
            stream.width = stream.height = FRAME_SIZE
            for label in timeline.labels[:: int(names.I3D_RATE) // FRAME_RATE]:
                image = np.tile(_rng(video.task).uniform(60, 190, 3), (FRAME_SIZE, FRAME_SIZE, 1))
                cell = 14 if video.view == "ego" else 11
                top, left = rng.integers(FRAME_SIZE - 2 * cell + 1, size=2)
                pattern = _rng("pattern", int(label)).uniform(0, 255, (2, 2, 3)).repeat(cell, 0).repeat(cell, 1)
                image[top : top + 2 * cell, left : left + 2 * cell] = pattern
                pixels = (image + rng.normal(0, 12, image.shape)).clip(0, 255).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    return folder


_PARTS: dict[str, Sequence[Callable[[EgoExoLearn, int], Path]]] = {
    **dict.fromkeys(("segmentation", "recognition"), (_step_features,)),
    **dict.fromkeys(("skill", "skill_rn", "skill_tl"), (_skill_features,)),
    **dict.fromkeys(("anticipation", "anticipation_verb", "anticipation_noun", "planning"), (_action_features,)),
    **dict.fromkeys(("qa", "grounding"), (_action_features,)),
    "steps": (_step_features,),
    "association": (_action_features, _videos),
}


def simulate(out: Path, annotations: Path | None = None, scenario: str | None = None, dim: int = DEFAULT_DIM) -> None:
    """Write a whole data folder: EgoExoLearn's annotations or invented ones, and features to match."""
    require_range(2, 4096, dim=dim)
    if scenario is not None:
        require_choice("--scenario", scenario, _PARTS)
    if annotations is not None and not isinstance(open_layout(annotations), EgoExoLearn):
        raise InputError(f"{annotations}: is not EgoExoLearn. Give the folder that holds {names.META}.")
    marker = {"format": FORMAT, "simulated": True, "labels": "invented" if annotations is None else "EgoExoLearn"}
    ours = (out / SIMULATED_MARKER).exists() and read_json(out / SIMULATED_MARKER) == marker
    if out.exists() and any(out.iterdir()) and not ours:
        raise InputError(f"{out}: already holds other files. Give a new or empty folder.")
    write_json(out / SIMULATED_MARKER, marker)
    if annotations is None:
        write_demo_labels(out)
    elif annotations.resolve() != out.resolve():
        for name in _ANNOTATIONS:
            for source in [annotations / name, *(annotations / name).rglob("*")]:
                if source.is_file():
                    target = out / source.relative_to(annotations)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, target)
    layout = EgoExoLearn(out, None)
    for part in dict.fromkeys(p for name, parts in _PARTS.items() if scenario in (None, name) for p in parts):
        if part is _videos and annotations is not None:
            continue  # 120 hours of stand-in video would prove nothing that the demo's does not.
        try:
            write_json(part(layout, dim) / SIMULATED_MARKER, marker)
        except UnavailableError:
            if scenario is not None:
                raise
        raise_problems(layout.problems)


def demo_folder() -> Path:
    """The built-in demo, written into the cache on first use."""
    folder = cache_folder() / f"demo-{FORMAT}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            simulate(partial)
            partial.rename(folder)
    return folder
