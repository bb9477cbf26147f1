"""A run's folder: its files, its lock, and the check that it belongs to this run."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...errors import InputError
from ...files import read_versioned
from ...paths import user_path
from ...results import Description, Results
from . import upgrades
from .ledger import Ledger, from_json
from .upgrades import FORMAT, upgrade_run


class RunFolder:
    """`prefix` begins the names of its files. With one, they are another run's, kept in this folder."""

    def __init__(self, path: str | Path, prefix: str = "") -> None:
        self.path = user_path(path)
        self.config = self.path / f"{prefix}config.gin"
        self.description = self.path / f"{prefix}run.json"
        self.ledger = self.path / f"{prefix}ledger.json"
        self.checkpoint = self.path / f"{prefix}checkpoint.safetensors"
        self.results = self.path / f"{prefix}results.json"
        self.files = [self.config, self.description, self.ledger, self.checkpoint, self.results]
        self.predictions = self.path / "test_predictions.json"
        self._lock = self.path / ".lock"

    @property
    def parent_copy(self) -> "RunFolder":
        """Of the run that this one goes on from. Its checkpoint stays only until this one is finished."""
        return RunFolder(self.path, "parent.")

    def _read(self, path: Path) -> Any:
        try:
            return upgrade_run(read_versioned(path, FORMAT), self._recipe)
        except (KeyError, TypeError, AttributeError, StopIteration):
            raise InputError(f"{path.parent} is not a run of ce4l.") from None

    def _recipe(self) -> dict[str, Any] | None:
        with suppress(InputError):
            return self.read_description()["recipe"]
        return None

    def read_description(self) -> Description:
        return self._read(self.description)

    def read_results(self) -> Results:
        if not self.results.exists():
            if (self.path / "grid.json").exists():
                raise InputError(f"{self.path}: is a grid. Name one of its runs: a folder such as .../seed0 inside it.")
            raise InputError(f"{self.path}: has no results.json, so it is not a finished run. Finish the run first.")
        return self._read(self.results)

    def read_ledger(self) -> Ledger:
        if self.read_description()["format"] < FORMAT:
            return upgrades.ledger_from(self._read(self.description), self._read(self.results))
        return from_json(read_versioned(self.ledger, FORMAT))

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
            self._remove_leftovers()
            yield

    def _remove_leftovers(self) -> None:
        """Of a run that was killed as it wrote."""
        for file in (*self.files, *self.parent_copy.files, self.predictions):
            file.with_name(f"{file.name}.partial").unlink(missing_ok=True)
        shutil.rmtree(f"{self.checkpoint}.saving", ignore_errors=True)
        for file in self.path.glob(upgrades.LEFTOVERS) if self.description.exists() else ():
            file.unlink()

    def holds_progress(self) -> bool:
        return self.description.exists() and (self.checkpoint.exists() or self.results.exists())

    def is_busy(self) -> bool:
        try:
            if self._lock.exists():
                with FileLock(self._lock, timeout=0):
                    pass
        except Timeout:
            return True
        return False

    def require_no_others_files(self) -> None:
        if not self.description.exists() and (any(file.exists() for file in self.files) or self.events()):
            raise InputError(f"{self.path}: holds files that this run would overwrite. Choose another --out.")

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


def read_runs(root: Path) -> tuple[list[Description], list[str]]:
    """Every run below a folder, and notes on those that are unreadable or unfinished. The others are `Results`."""
    runs, notes = [], []
    for path in sorted({file.parent for name in ("run.json", "results.json") for file in root.rglob(name)}):
        folder = RunFolder(path)
        try:
            run = folder.read_results() if folder.results.exists() else folder.read_description()
        except InputError as error:
            notes.append(f"Left out: {error}")
            continue
        if run.get("edits"):
            notes.append(f"Left out: {path.relative_to(root)} has not been scored since it {run['edits'][-1]}.")
            continue
        run["folder"] = path
        runs.append(run)
        if "scores" not in run:
            notes.append(f"Not finished: {path.relative_to(root)}")
    return runs, notes
