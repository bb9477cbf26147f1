"""`ce4l extract`: one feature file for each video."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from ...errors import InputError, raise_problems, require_range
from ..features.audit import survey
from ..features.containers import require_finite
from ..files import atomic, read_versioned, write_json
from ..layout import Layout
from ..records import FeatureFile, Video
from .decoding import VideoFile
from .encoders import FrameEncoder, weights_digest
from .provenance import EXTRACTION_FILE, EXTRACTION_FORMAT, read_extraction


def _source(video: Video) -> list[int]:
    status = video.footage.stat()
    return [status.st_size, status.st_mtime_ns]


def _is_current(video: Video, folder: Path) -> bool:
    note = folder / f"{video.name}.json"
    if not note.exists() or survey([FeatureFile(folder / f"{video.name}.npy")])[1]:
        return False
    return not video.footage.exists() or read_versioned(note, EXTRACTION_FORMAT)["source"] == _source(video)


def extract(
    layout: Layout, encoder: str, weights: Path | None, fps: float, device: torch.device, batch_size: int
) -> tuple[int, int, list[str]]:
    """Returns how many videos were extracted, how many were up to date, and why the others failed."""
    require_range(0.01, 240, fps=fps)
    require_range(1, batch_size=batch_size)
    layout.require_extractable(fps)
    videos, folder = layout.videos(), layout.features_folder
    raise_problems(layout.problems)
    settings = {"encoder": encoder, "weights_sha256": weights_digest(weights), "fps": fps}
    earlier = read_extraction(folder)
    if earlier is None and any(video.features.path.exists() for video in videos):
        raise InputError(f"{folder}: already holds features from elsewhere. Choose another folder with --features.")
    if earlier is not None and (changed := [key for key in settings if earlier[key] != settings[key]]):
        raise InputError(
            f"{folder}: was extracted with {changed[0]} {earlier[changed[0]]!r}, not {settings[changed[0]]!r}. "
            "Choose another folder with --features."
        )
    todo = [video for video in videos if not _is_current(video, folder)]
    if not todo:
        return 0, len(videos), []
    model, problems = FrameEncoder(encoder, weights, device, batch_size), []
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            recorded = {"format": EXTRACTION_FORMAT, "weights": weights and str(weights.absolute())}
            write_json(folder / EXTRACTION_FILE, recorded | settings)
            for video in tqdm(todo, "Extracting", unit="video"):
                target = folder / f"{video.name}.npy"
                try:
                    # Features of a video that has since changed must not outlive a failure to replace them.
                    target.unlink(missing_ok=True)
                    opened = VideoFile(video.footage)
                    rows = model.encode(opened, fps)
                    require_finite(FeatureFile(video.footage), rows)
                except InputError as error:
                    problems.append(str(error))
                    continue
                with atomic(target) as partial, partial.open("wb") as file:
                    np.save(file, rows)
                note = {"format": EXTRACTION_FORMAT, "source": _source(video), "video_fps": opened.fps}
                write_json(folder / f"{video.name}.json", note)
    except Timeout:
        raise InputError(f"{folder}: another process is extracting into it. Wait for it to end.") from None
    return len(todo) - len(problems), len(videos) - len(todo), problems
