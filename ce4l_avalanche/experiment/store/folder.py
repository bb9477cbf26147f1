"""A run's folder: its files, its lock, and the check that it belongs to this run."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data.layouts.egoexolearn import EgoExoLearn
from ...errors import InputError
from ...files import read_versioned
from ...paths import user_path
from .upgrades import upgrade_run

FORMAT = 1
"""Of run.json and results.json."""


def differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    names = (name for name in now if name in then and then[name] != now[name])
    return [f"  {name.strip('_')}: was {then[name]!r}, now {now[name]!r}" for name in names]


def run_differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """How a stored run differs from the one described by `wanted`, in all that decides a result.

    A setting that only `wanted` has, and at its default, was added to its part after the run was stored.
    """
    then = {**defaults, **stored["settings"]}
    now = wanted["settings"]
    unset = dict.fromkeys([*now, *then], "not set")
    settings = differing(unset | then, unset | now)
    parts = differing(stored["users_parts"], wanted["users_parts"])
    data = differing(*({"the data's fingerprint": run["data"]["fingerprint"]} for run in (stored, wanted)))
    origin = differing(*({"the run that it continues": run.get("continues")} for run in (stored, wanted)))
    return settings + parts + data + origin


def _read(path: Path) -> dict[str, Any]:
    try:
        return upgrade_run(read_versioned(path, FORMAT))
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path.parent} is not a run of ce4l.") from None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.config = self.path / "config.gin"
        self.description = self.path / "run.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.results = self.path / "results.json"
        self.predictions = self.path / "test_predictions.json"
        self._lock = self.path / ".lock"

    def read_description(self) -> dict[str, Any]:
        return _read(self.description)

    def read_results(self) -> dict[str, Any]:
        if not self.results.exists():
            if (self.path / "grid.json").exists():
                raise InputError(f"{self.path}: is a grid. Name one of its runs: a folder such as .../seed0 inside it.")
            raise InputError(f"{self.path}: has no results.json, so it is not a finished run. Finish the run first.")
        return _read(self.results)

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
        for file in (self.config, self.description, self.checkpoint, self.results, self.predictions):
            file.with_name(f"{file.name}.partial").unlink(missing_ok=True)
        shutil.rmtree(f"{self.checkpoint}.saving", ignore_errors=True)
        for file in self.path.glob(".tmp??????") if self.description.exists() else ():  # The first release's.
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

    def require_same_run(self, description: dict[str, Any], defaults: Mapping[str, Any]) -> None:
        if not self.description.exists():
            if any(file.exists() for file in (self.config, self.checkpoint, self.results)) or self.events():
                raise InputError(f"{self.path}: holds files that this run would overwrite. Choose another --out.")
            return
        changes = run_differences(self.read_description(), description, defaults)
        if changes and self.holds_progress():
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


def _had_published_features(folder: RunFolder) -> bool:
    """The first release called a run official on any features. What it recorded of them decides now."""
    try:
        recipe = folder.read_description()["recipe"]
    except InputError:
        return False
    return not recipe["extraction"] and recipe["model"].get("width") in EgoExoLearn.published_widths.values()


def read_runs(root: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """Every run below a folder, and notes on those that are unreadable or unfinished. The latter have no "scores"."""
    runs, notes = [], []
    for path in sorted({file.parent for name in ("run.json", "results.json") for file in root.rglob(name)}):
        folder = RunFolder(path)
        try:
            runs.append(folder.read_results() if folder.results.exists() else folder.read_description())
        except InputError as error:
            notes.append(f"Left out: {error}")
            continue
        runs[-1]["folder"] = path
        if runs[-1]["data"]["official"] and "Run.val_only" in runs[-1]["lacked"]:
            runs[-1]["data"]["official"] = _had_published_features(folder)
        if "scores" not in runs[-1]:
            notes.append(f"Not finished: {path.relative_to(root)}")
    return runs, notes
