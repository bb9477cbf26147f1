"""Stand-in features and videos for annotations in EgoExoLearn's layout. Each writer returns the folder it filled."""

import zlib
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch

from ..layouts.egoexolearn import EgoExoLearn
from ..layouts.egoexolearn import benchmarks as names
from ..records import Video

FRAME_SIZE, FRAME_RATE = 32, 5


def seeded(*key: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def observe(name: str, task: str, view: str, signal: np.ndarray) -> np.ndarray:
    """What a camera makes of a [T, C] signal: its view's distortion, the task's scenery, and noise."""
    dim = signal.shape[1]
    mixing = np.eye(dim) + 0.7 * seeded(view).normal(size=(dim, dim)) / np.sqrt(dim)
    scenery = 0.5 * seeded(task).normal(size=dim) + 0.2 * seeded(name, "light").normal(size=dim)
    noise = 2 * seeded(name).standard_normal(signal.shape, dtype=np.float32)
    return (signal.astype(np.float32) @ mixing.astype(np.float32) + scenery + noise).astype(np.float16)


def _save(folder: Path, video: Video, signal: np.ndarray) -> None:
    folder.mkdir(exist_ok=True)
    torch.save(torch.from_numpy(observe(video.name, video.task, video.view, signal)), folder / f"{video.name}.pt")


def write_step_features(layout: EgoExoLearn, dim: int) -> Path:
    records = layout.timelines()
    looks = seeded("steps").normal(size=(len(records.classes), dim)).astype(np.float32)
    for timeline in records.items:
        padding = max(0, (timeline.frames or 0) - len(timeline.labels))
        _save(layout.root / names.I3D, timeline.video, looks[np.pad(timeline.labels, (0, padding))])
    return layout.root / names.I3D


def write_action_features(layout: EgoExoLearn, dim: int) -> Path:
    """A row shows the verbs and nouns in progress."""
    rows = {video.name: layout.stated_frames(video) * names.CLIP_RATE / names.I3D_RATE for video in layout.videos()}
    actions = defaultdict(list)
    for row, _ in layout.action_rows():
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
                        looks[kind, word] = 0.7 * seeded(kind, word).normal(size=dim)
                    signal[start:stop] += looks[kind, word]
        _save(layout.root / names.CLIP, video, signal)
    return layout.root / names.CLIP


def _has_narrations(layout: EgoExoLearn) -> bool:
    return (layout.root / names.ASSOCIATION).exists()


def write_skill_features(layout: EgoExoLearn, dim: int) -> Path:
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
        signal = np.tile((2 * skill - 1) * seeded(task, "skill").normal(size=dim), (10, 1))
        np.savez(path, observe(path.name, task, view, signal)[None])
    return layout.root / names.SKILL_EGO


def write_footage(layout: EgoExoLearn, dim: int) -> Path:
    """Each step is a coloured pattern, which fills the ego view and is small in the exo view."""
    import av

    folder = layout.root / "videos"
    folder.mkdir(exist_ok=True)
    for timeline in layout.timelines().items:
        video, rng = timeline.video, seeded(timeline.video.name)
        with av.open(str(folder / f"{video.name}.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", rate=FRAME_RATE)
            stream.width = stream.height = FRAME_SIZE
            for label in timeline.labels[:: int(names.I3D_RATE) // FRAME_RATE]:
                image = np.tile(seeded(video.task).uniform(60, 190, 3), (FRAME_SIZE, FRAME_SIZE, 1))
                cell = 14 if video.view == "ego" else 11
                top, left = rng.integers(FRAME_SIZE - 2 * cell + 1, size=2)
                pattern = seeded("pattern", int(label)).uniform(0, 255, (2, 2, 3)).repeat(cell, 0).repeat(cell, 1)
                image[top : top + 2 * cell, left : left + 2 * cell] = pattern
                pixels = (image + rng.normal(0, 12, image.shape)).clip(0, 255).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    return folder
