"""`ce4l grid`: many runs, on this machine or as one Slurm job array."""

import itertools
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError, require_range
from ...files import read_text, read_versioned, write_json, write_text
from ..store.folder import RunFolder
from .launcher import command, launching, was_stopped

FORMAT = 1


def _in_a_new_process(arguments: Sequence[str], log: Path) -> int:
    with log.open("ab") as file:
        return subprocess.run(command(arguments), stdout=file, stderr=file).returncode


@dataclass
class Cell:
    """One run: its folder, and the arguments of `ce4l run`."""

    out: Path
    arguments: list[str]
    stale: bool = False
    """The folder holds a finished run of other settings or data. The run itself decides whether that matters."""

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

    def __call__(self, launch: Callable[[Sequence[str], Path], int] = _in_a_new_process) -> int:
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "failed.txt").unlink(missing_ok=True)
        log = self.out / "log.txt"
        log.touch()
        code = launch(self.words(), log)
        if not code:
            self.stale = False
        elif not was_stopped(code):
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = "killed, perhaps for lack of memory" if code == -9 else last
            write_text(self.out / "failed.txt", f"exit {code}: {cause}\n")
        return code

    def checkpoint(self) -> Any:
        """submitit calls this on a time-out, and requeues what it returns. The run resumes by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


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


def run_locally(cells: Sequence[Cell], jobs: int | None, use_gpus: bool) -> int:
    """Returns how many runs did not finish."""
    ended = itertools.count(1)
    with launching(jobs, len(cells), use_gpus) as launch:

        def work(cell: Cell) -> bool:
            code = cell(launch)
            print(f"[{next(ended)}/{len(cells)}] {cell.status():<12}{cell.out}", file=sys.stderr)
            return code != 0

        pool = ThreadPoolExecutor(max(1, launch.jobs))
        try:
            return sum(pool.map(work, cells))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            launch.stop()
            pool.shutdown()


def submit(
    cells: Sequence[Cell], out: Path, minutes: int, jobs: int | None, use_gpus: bool, options: Sequence[str]
) -> str:
    """Returns the job array's id. `options` are sbatch's, as name=value."""
    try:
        import submitit
    except ImportError:
        raise InputError('--slurm needs submitit. Install it with: pip install ".[slurm]"') from None
    if shutil.which("sbatch") is None:
        raise InputError("--slurm: sbatch is not on the PATH. Run this on a login node, or leave out --slurm.")
    require_range(3, minutes=minutes)
    extra = {name.lstrip("-"): value or True for name, _, value in (option.partition("=") for option in options)}
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=100)
    executor.update_parameters(
        job_name="ce4l", time=minutes, array_parallelism=jobs or 256, additional_parameters=extra
    )
    if use_gpus and not {"gres", "gpus", "gpus-per-node"} & set(extra):
        executor.update_parameters(gpus_per_node=1)
    try:
        with executor.batch():
            submitted = [executor.submit(cell) for cell in cells]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {str(error).strip()} Correct it with --sbatch NAME=VALUE.") from None
    return str(submitted[0].job_id).partition("_")[0]
