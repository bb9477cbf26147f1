"""A grid's runs as Slurm job arrays, through submitit."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import InputError, require_range
from .grid import Cell
from .launcher import command

WARNING_MINUTES = 1.5
"""So long before its time limit, submitit requeues a job."""
USUAL_ARRAY_SIZE = 1001


def command_for(arguments: Sequence[str], processes: int) -> list[str]:
    python, *module = command(arguments)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
    ]
    return [python, *(torchrun if processes > 1 else ()), *module]


@dataclass
class Job:
    cell: Cell
    processes: int = 1

    def _launch(self, arguments: Sequence[str], log: Path) -> int:
        with log.open("ab") as file:
            return subprocess.run(command_for(arguments, self.processes), stdout=file, stderr=file).returncode

    def __call__(self) -> None:
        """Only an exception makes Slurm show it as FAILED."""
        if code := self.cell(self._launch):
            raise RuntimeError(f"The run ended with exit code {code}. See {self.cell.out / 'log.txt'}")

    def checkpoint(self) -> Any:
        """submitit calls this on a time-out, and requeues what it returns. The run resumes by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def saving_in_time(cell: Cell, minutes: int) -> Cell:
    """It saves at least four times before it is requeued. With none, it would begin at the same place for ever."""
    every = (minutes - WARNING_MINUTES) / 5
    if cell.checkpoint_minutes <= every:
        return cell
    return replace(cell, arguments=[*cell.arguments, f"--bind=Run.checkpoint_minutes={every}"])


def _array_size() -> int:
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = map(int, re.findall(r"(?:MaxArraySize *= *|max_array_tasks=)(\d+)", config))
    return max(1, min(limits, default=USUAL_ARRAY_SIZE))


def submit(
    cells: Sequence[Cell], out: Path, minutes: int, jobs: int | None, options: Sequence[str], processes: int = 1
) -> list[str]:
    """Returns the ids of the job arrays, which share the `jobs` at a time. `options` are sbatch's, as name=value."""
    try:
        import submitit
    except ImportError:
        raise InputError('--slurm needs submitit. Install it with: pip install ".[slurm]"') from None
    if shutil.which("sbatch") is None:
        raise InputError("--slurm: sbatch is not on the PATH. Run this on a login node, or leave out --slurm.")
    require_range(3, minutes=minutes)
    require_range(1, processes=processes)
    extra = {name.lstrip("-"): value or True for name, _, value in (option.partition("=") for option in options)}
    size = _array_size() if shutil.which("scontrol") else USUAL_ARRAY_SIZE
    by_device = [[cell for cell in cells if cell.wants_gpu == wanted] for wanted in (True, False)]
    arrays = [group[start : start + size] for group in by_device for start in range(0, len(group), size)]
    ids: list[str] = []
    for array in arrays:
        executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=100)
        at_once = max(1, (jobs or 256) // len(arrays))
        executor.update_parameters(
            job_name="ce4l", time=minutes, array_parallelism=at_once, additional_parameters=extra
        )
        if array[0].wants_gpu and not {"gres", "gpus", "gpus-per-node"} & set(extra):
            executor.update_parameters(gpus_per_node=processes)
        if processes > 1 and "cpus-per-task" not in extra:
            executor.update_parameters(cpus_per_task=processes)
        try:
            with executor.batch():
                submitted = [executor.submit(Job(saving_in_time(cell, minutes), processes)) for cell in array]
        except submitit.core.utils.FailedJobError as error:
            queued = f" It has taken those of job {', '.join(ids)}." if ids else ""
            cause = str(error).strip()
            raise InputError(f"Slurm refused the jobs: {cause}{queued} Correct it with --sbatch NAME=VALUE.") from None
        ids.append(str(submitted[0].job_id).partition("_")[0])
    return ids
