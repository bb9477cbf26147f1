"""`ce4l grid`: many runs, and their states."""

import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...files import read_text, read_versioned, write_json, write_text
from ...messages import log
from ..store.folder import RunFolder
from .launcher import KILLED, launching, was_stopped

FORMAT = 1


@dataclass
class Cell:
    """One run: its folder, and the arguments of `ce4l run`."""

    out: Path
    arguments: list[str]
    stale: bool = False
    """The folder holds a finished run of other settings or data. The run itself decides whether that matters."""
    wants_gpu: bool = False
    checkpoint_minutes: float = 0.0

    def status(self) -> str:
        folder = RunFolder(self.out)
        if folder.results.exists() and not self.stale:
            return "finished"
        if folder.is_busy():
            return "running"
        if (self.out / "failed.txt").exists():
            return "failed"
        if self.stale:
            return "different"
        return "interrupted" if folder.checkpoint.exists() or (self.out / "log.txt").exists() else "pending"

    def words(self) -> list[str]:
        """After `ce4l`."""
        return ["run", *self.arguments, "--out", str(self.out)]

    def __call__(self, launch: Callable[[Sequence[str], Path], int]) -> int:
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "failed.txt").unlink(missing_ok=True)
        output = self.out / "log.txt"
        output.touch()
        code = launch(self.words(), output)
        if not code:
            self.stale = False
        elif not was_stopped(code) and self.status() not in ("running", "finished"):  # Or another process has it.
            last = output.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = "killed, perhaps for lack of memory" if code == KILLED else last
            write_text(self.out / "failed.txt", f"exit {code}: {cause}\n")
        return code


def stored_cells(out: Path) -> list[Cell]:
    """Every run that a grid has launched into this folder."""
    path = out / "grid.json"
    return [Cell(out.absolute() / name, []) for name in read_versioned(path, FORMAT)["runs"]] if path.exists() else []


def remember(out: Path, cells: Sequence[Cell]) -> None:
    names = (cell.out.relative_to(out.absolute()).as_posix() for cell in (*stored_cells(out), *cells))
    write_json(out / "grid.json", {"format": FORMAT, "runs": list(dict.fromkeys(names))})


def status_view(cells: Sequence[Cell], commands: bool = False) -> str:
    lines = []
    states = [cell.status() for cell in cells]
    for cell, state in zip(cells, states, strict=True):
        cause = f"  ({read_text(cell.out / 'failed.txt').strip()})" if state == "failed" else ""
        lines.append(f"{state:<12}{shlex.join(['ce4l', *cell.words()]) if commands else cell.out}{cause}")
    return "\n".join(
        [*lines, f"{len(cells)} runs: " + ", ".join(f"{n} {state}" for state, n in Counter(states).items())]
    )


def run_all(cells: Sequence[Cell], launch: Any) -> int:
    """With a `Launcher`, which this stops. Returns how many runs did not finish."""
    ended = itertools.count(1)

    def work(cell: Cell) -> bool:
        code = cell(launch)
        log.info("[%d/%d] %-12s%s", next(ended), len(cells), cell.status(), cell.out)
        return code != 0

    pool = ThreadPoolExecutor(max(1, launch.jobs))
    try:
        return sum(pool.map(work, cells))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        launch.stop()
        pool.shutdown()


def run_locally(cells: Sequence[Cell], jobs: int | None) -> int:
    with launching(jobs, len(cells), any(cell.wants_gpu for cell in cells)) as launch:
        return run_all(cells, launch)
