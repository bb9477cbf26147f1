"""A run's folder: its files, its lock, and the check that it belongs to this run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..data.files import read_versioned
from ..errors import InputError

FORMAT = 1
"""Of run.json and results.json."""


def differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    names = (name for name in now if name in then and then[name] != now[name])
    return [f"  {name.strip('_')}: was {then[name]!r}, now {now[name]!r}" for name in names]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.description = self.path / "config.gin", self.path / "run.json"
        self.checkpoint, self.results = self.path / "checkpoint.safetensors", self.path / "results.json"
        self._lock = self.path / ".lock"

    def read_description(self) -> dict[str, Any]:
        return read_versioned(self.description, FORMAT)

    def read_results(self) -> dict[str, Any]:
        if not self.results.exists():
            raise InputError(f"{self.path}: has no results.json, so it is not a finished run. Finish the run first.")
        return read_versioned(self.results, FORMAT)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self._lock).acquire(timeout=1)
        except Timeout:
            raise InputError(f"{self.path}: another process is running here. Wait, or choose another --out.") from None
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"{self.path}: cannot be written ({error.strerror}). Choose another --out.") from None
        with held:
            yield

    def is_busy(self) -> bool:
        try:
            if self._lock.exists():
                with FileLock(self._lock, timeout=0):
                    pass
        except Timeout:
            return True
        return False

    def require_same_run(self, description: dict[str, Any], defaults: Mapping[str, Any]) -> None:
        """A setting that the stored run does not know was added by a later version, and had its default."""
        if not self.description.exists():
            if any(file.exists() for file in (self.config, self.checkpoint, self.results)) or self.events():
                raise InputError(f"{self.path}: holds files that this run would overwrite. Choose another --out.")
            return
        stored = self.read_description()
        then = {**defaults, **stored["settings"], "the data's fingerprint": stored["data"]["fingerprint"]}
        now = {**description["settings"], "the data's fingerprint": description["data"]["fingerprint"]}
        changes = differing(then, now)
        if changes and (self.checkpoint.exists() or self.results.exists()):
            raise InputError("\n".join([f"{self.path}: holds a different run.", *changes, "Choose another --out."]))

    def events(self) -> dict[str, int]:
        """The size of each TensorBoard file."""
        return {file.name: file.stat().st_size for file in self.path.glob("events.out.tfevents.*")}

    def rewind_events(self, files: Mapping[str, int], keep: Mapping[str, int]) -> None:
        """Cut `files` back to their size at the checkpoint, since what came after it will be logged again."""
        for name, size in files.items():
            if name not in keep:
                (self.path / name).unlink()
            elif size > keep[name]:
                with (self.path / name).open("rb+") as file:
                    file.truncate(keep[name])
