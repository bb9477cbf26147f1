"""Reading text, and writing files so that a crash never leaves half of one."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import InputError
from .paths import user_path

MAX_TEXT_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB. Split the data set.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8 (in Excel, 'CSV UTF-8').") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path, or restore the file.") from None


def read_lines(path: Path) -> list[tuple[str, str]]:
    """(place, stripped text) for each line that is not blank."""
    if not (text := read_text(path)).strip():
        raise InputError(f"{path}: is empty. Restore the file.")
    lines = enumerate(text.split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: damaged JSON ({error.msg}). Restore the file.") from None


def require_format(path: Path, stored: Any, supported: int) -> None:
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: has no format number, so ce4l did not write it. Move it away.")
    if version > supported:
        raise InputError(f"{path}: has format {version}, and this version reads {supported}. Upgrade ce4l_avalanche.")


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    stored = read_json(path)
    require_format(path, stored, supported)
    return stored


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has ended well. For one writer at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, compact: bool = False) -> None:
    form: dict[str, Any] = {"separators": (",", ":")} if compact else {"indent": 1}
    write_text(path, json.dumps(value, ensure_ascii=False, allow_nan=False, **form) + "\n")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ce4l"
    return user_path(os.environ.get("CE4L_CACHE") or default)


def crc_of(*files: Path) -> int:
    total = 0
    for path in files:
        with path.open("rb") as file:
            while block := file.read(2**22):
                total = zlib.crc32(block, total)
    return total


def _crc_below(path: Path) -> bytes:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return str(crc_of(*files)).encode()


def seal(path: Path) -> None:
    """Note the checksum of a cached file or folder beside it."""
    path.with_name(f"{path.name}.crc").write_bytes(_crc_below(path))


def is_intact(path: Path) -> bool:
    """Whether a cached file or folder is byte for byte what was sealed."""
    note = path.with_name(f"{path.name}.crc")
    return path.exists() and note.exists() and note.read_bytes() == _crc_below(path)


def remove_abandoned(folder: Path) -> None:
    """Delete the half-written files that killed processes left in a cache. A live writer holds <key>.lock."""
    for partial in folder.glob("*.partial"):
        with suppress(Timeout, PermissionError), FileLock(folder / f"{partial.name.partition('.')[0]}.lock", timeout=0):
            partial.unlink(missing_ok=True)
