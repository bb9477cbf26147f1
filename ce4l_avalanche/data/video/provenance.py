"""What `ce4l extract` records beside the features that it writes."""

from pathlib import Path
from typing import Any

from ..files import read_versioned

EXTRACTION_FILE = "extraction.json"
EXTRACTION_FORMAT = 1


def read_extraction(folder: Path) -> dict[str, Any] | None:
    """The encoder and rate of the features in a folder, or None if they came from elsewhere."""
    path = folder / EXTRACTION_FILE
    return read_versioned(path, EXTRACTION_FORMAT) if path.exists() else None


def source_fps(folder: Path, video: str) -> float | None:
    """The average frame rate of the video that some features were extracted from."""
    path = folder / f"{video}.json"
    return read_versioned(path, EXTRACTION_FORMAT)["video_fps"] if path.exists() else None
