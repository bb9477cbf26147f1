"""`ce4l extract`: one feature file for each video."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from ...errors import InputError, raise_problems, require_range
from ...files import write_json
from ...messages import log
from ..audit.features import survey
from ..finding import footage_not_found
from ..layout import Layout
from ..records import Video
from .encoders import FindClass, load_encoder, weights_digest
from .pipeline import Pipeline, Window
from .provenance import EXTRACTION_FILE, EXTRACTION_FORMAT, FeatureFolder
from .writing import write_features


@dataclass
class Request:
    """The options of `ce4l extract`. A window, precision or size that is left out is the folder's."""

    encoder: str
    weights: Path | None = None
    fps: float = 5.0
    window: int | None = None
    step_seconds: float | None = None
    causal: bool = False
    batch_size: int = 32
    shard: str | None = None
    redo: bool = False
    precision: str | None = None
    size: int | None = None


@dataclass
class Outcome:
    extracted: int
    up_to_date: int
    failed: int
    problems: list[str]


def _share(videos: Sequence[Video], shard: str | None) -> list[Video]:
    """Every N-th video. I may count from 0 or from 1: N/N is the same shard as 0/N."""
    if shard is None:
        return list(videos)
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard.strip())
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--shard is {shard!r}. Write I/N, such as 0/4, with I at most N.")
    index, count = map(int, match.groups())
    return sorted(videos, key=lambda video: video.name)[index % count :: count]


def _require_same_settings(
    folder: FeatureFolder, request: Request, digest: str | None, videos: Sequence[Video]
) -> None:
    if folder.extraction is None:
        if any(video.features.path.exists() for video in videos):
            raise InputError(f"{folder.path}: already holds features from elsewhere. Choose another with --features.")
        return
    asked: dict[str, Any] = {"encoder": request.encoder, "weights_sha256": digest, "fps": request.fps}
    of_window = {"frames": request.window, "step": request.step_seconds, "causal": request.causal}
    asked |= {name: value for name, value in of_window.items() if value}
    asked |= {"precision": request.precision} if request.precision else {}
    asked |= {"size": [request.size] * 2} if request.size else {}
    earlier = folder.extraction | (folder.extraction.get("window") or {}) | folder.extraction.get("preprocessing", {})
    for name, value in asked.items():
        if earlier.get(name) != value:
            raise InputError(
                f"{folder.path}: was extracted with {name} {earlier.get(name)!r}, not {value!r}. "
                "Repeat the options that made it, or choose another folder with --features."
            )


def _is_current(video: Video, folder: FeatureFolder, redo: bool) -> bool:
    record = folder.record(video.features) if folder.extraction else None
    if folder.extraction is None or record is None or survey([video.features])[1] or record.change(video):
        return False
    if record.folder_format != (EXTRACTION_FORMAT if redo else folder.extraction["format"]):
        return False
    try:
        folder.frame_times(video.features)
    except InputError:
        return False
    return True


def _open_pipeline(
    layout: Layout, request: Request, digest: str | None, device: torch.device, find_class: FindClass | None
) -> tuple[FeatureFolder, Pipeline]:
    """Load the encoder, and only then claim the folder for it. Of several shards, the first to get here does that."""
    encoder = load_encoder(request.encoder, request.weights, find_class)
    if encoder.assumption:
        log.warning("Assuming that %s.", encoder.assumption)
    window = Window.choose(encoder, request.window, request.step_seconds, request.causal)
    precision = request.precision or "float32"
    preprocessing = encoder.preprocessing
    if request.size:
        preprocessing = replace(preprocessing, size=request.size, resize=request.size)
    fresh = Pipeline(encoder, preprocessing, window, request.fps, device, request.batch_size, precision)
    fresh.try_once()

    layout.features_folder.mkdir(parents=True, exist_ok=True)
    with FileLock(layout.features_folder / ".lock"):
        folder = FeatureFolder(layout.features_folder)
        _require_same_settings(folder, request, digest, layout.videos())
        weights = request.weights and str(request.weights.absolute())
        extraction = folder.extraction
        if extraction is None or (request.redo and extraction["format"] < EXTRACTION_FORMAT):
            extraction = {"format": EXTRACTION_FORMAT, "encoder": request.encoder, "weights_sha256": digest}
            extraction |= fresh.settings()
        folder.extraction = extraction | {"weights": weights}  # The file may have moved.
        write_json(folder.path / EXTRACTION_FILE, folder.extraction)
    return folder, Pipeline.recorded(encoder, folder.extraction, device, batch_size=request.batch_size)


def extract(layout: Layout, request: Request, device: torch.device, find_class: FindClass | None = None) -> Outcome:
    """Extract the videos that are new, changed or damaged. One that fails does not stop the others."""
    require_range(0.01, 240, fps=request.fps)
    require_range(1, batch_size=request.batch_size)
    require_range(8, 4096, size=request.size)
    layout.require_extractable(request.fps)
    every_video = layout.videos()
    raise_problems(layout.problems)
    videos = _share(every_video, request.shard)
    digest = weights_digest(request.weights)
    folder = FeatureFolder(layout.features_folder)
    _require_same_settings(folder, request, digest, every_video)

    problems = [layout.ambiguous_footage[video.name] for video in videos if video.name in layout.ambiguous_footage]
    videos = [video for video in videos if video.name not in layout.ambiguous_footage]
    todo = [video for video in videos if not _is_current(video, folder, request.redo)]
    up_to_date = len(videos) - len(todo)
    if not todo:
        return Outcome(0, up_to_date, len(problems), problems)
    if request.redo:  # Half a redo would leave a folder that cannot be used, so it must be able to finish.
        gone = [video for video in every_video if video.features.path.exists() and not video.footage.exists()]
        raise_problems([f"Features cannot be redone. {text}" for text in footage_not_found(v.footage for v in gone)])
    there = [video for video in todo if video.footage.exists()]
    failed = len(problems) + len(todo) - len(there)
    problems += footage_not_found(video.footage for video in todo)
    if not there:
        return Outcome(0, up_to_date, failed, problems)

    folder, pipeline = _open_pipeline(layout, request, digest, device, find_class)
    if pipeline.window:
        first, last = pipeline.window.offsets[0], pipeline.window.offsets[-1]
        log.info("Each row sees %d frames, from %+g s to %+g s.", pipeline.window.frames, first, last)
    failures = write_features(there, folder, pipeline)
    return Outcome(len(there) - len(failures), up_to_date, failed + len(failures), problems + failures)
