"""`ce4l grid`: many runs, on this machine or as one Slurm job array."""

import os
import queue
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..data.files import read_text, read_versioned, write_json, write_text
from ..errors import InputError, require_range
from .folder import RunFolder

FORMAT = 1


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
        return "interrupted" if folder.checkpoint.exists() else "pending"

    def command(self) -> list[str]:
        return [sys.executable, "-m", "ce4l_avalanche", "run", *self.arguments, "--out", str(self.out)]

    def __call__(self, environment: dict[str, str] | None = None) -> int:
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "failed.txt").unlink(missing_ok=True)
        with (self.out / "log.txt").open("ab") as log:
            code = subprocess.run(
                self.command(), stdout=log, stderr=log, env=os.environ | (environment or {})
            ).returncode
        if code:
            last = (self.out / "log.txt").read_text(errors="replace").strip().rpartition("\n")[2]
            write_text(self.out / "failed.txt", f"exit {code}: {last}\n")
        else:
            self.stale = False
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
        lines.append(f"{state:<12}{shlex.join(['ce4l', *cell.command()[3:]]) if commands else cell.out}{cause}")
    return "\n".join(
        [*lines, f"{len(cells)} runs: " + ", ".join(f"{n} {state}" for state, n in Counter(states).items())]
    )


def run_locally(cells: Sequence[Cell], jobs: int | None, use_gpus: bool) -> int:
    """One process for each GPU unless `jobs` says otherwise. Returns how many runs failed."""
    require_range(1, jobs=jobs)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [visible[i] if visible[0] else str(i) for i in range(torch.cuda.device_count() if use_gpus else 0)]
    jobs = jobs or max(1, len(gpus))
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // jobs)))
    free: queue.Queue[dict[str, str]] = queue.Queue()
    for job in range(jobs):
        free.put({"OMP_NUM_THREADS": threads} | ({"CUDA_VISIBLE_DEVICES": gpus[job % len(gpus)]} if gpus else {}))

    def work(cell: Cell) -> bool:
        environment = free.get()
        try:
            failed = cell(environment) != 0
        finally:
            free.put(environment)
        print(f"{'failed' if failed else 'finished':<12}{cell.out}", file=sys.stderr)
        return failed

    pool = ThreadPoolExecutor(jobs)
    try:
        return sum(pool.map(work, cells))
    finally:
        pool.shutdown(cancel_futures=True)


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
