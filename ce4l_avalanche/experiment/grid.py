"""`ce4l grid`: many runs, on this machine or as one Slurm job array."""

import ast
import itertools
import os
import queue
import re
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

from ..data.detect import open_layout
from ..data.files import read_text, read_versioned, write_json, write_text
from ..errors import InputError, require_range
from .config import Settings, load_settings, refuse_unused
from .folder import RunFolder
from .gin_files import Binding, find_gin
from .run import make_benchmark

FORMAT = 1
MAX_RUNS = 10_000
PAPER_METHODS = ["joint", "finetune", "er", "derpp", "ewc", "lwf", "l2p", "sprompt", "vista"]
PAPER_VIEWS = dict.fromkeys(["skill", "skill_rn", "skill_tl"], ("ego",)) | dict.fromkeys(
    ["segmentation", "association", "anticipation_verb", "anticipation_noun", "planning"], ("ego", "exo", "ego+exo")
)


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
        self.stale &= code != 0
        return code

    def checkpoint(self) -> Any:
        """submitit calls this on a time-out, and requeues what it returns. The run resumes by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _sweep(text: str) -> list[str]:
    name, _, listed = text.partition("=")
    try:
        values = ast.literal_eval(listed.strip())
    except (ValueError, SyntaxError):
        values = None
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"--sweep {text!r}: write a name and a list, as in 'VISTAPlugin.rank=[8, 16, 32]'.")
    return [f"{name.strip()}={value!r}" for value in values]


def _gin(kind: str, name: str) -> Path:
    return find_gin(name if name.endswith(".gin") else f"gin/{kind}/{name}.gin").absolute()


def _is_stale(folder: RunFolder, settings: Settings, fingerprints: dict[str, str]) -> bool:
    """`fingerprints` remembers each scenario's data, so that it is read only once."""
    if not folder.results.exists():
        return False
    if not folder.config.exists() or read_text(folder.config) != settings.gin():
        return True
    run = settings.run
    key = repr([run.scenario, run.data, run.features, run.split, run.tasks, next(iter(settings.arguments.values()))])
    if key not in fingerprints:
        fingerprints[key] = make_benchmark(settings)._fingerprint
    return folder.read_results()["data"]["fingerprint"] != fingerprints[key]


def plan_grid(
    out: Path,
    views: dict[str, Sequence[str | None]],
    methods: Sequence[str],
    seeds: Sequence[int],
    sweeps: Sequence[str],
    binds: Sequence[str],
    flags: dict[str, Any],
) -> list[Cell]:
    """`views` lists the training views of each scenario. A binding applies to the runs that use what it names."""
    axes = [_sweep(text) for text in sweeps]
    count = sum(map(len, views.values())) * len(methods) * len(seeds)
    for axis in axes:
        count *= len(axis)
    if count > MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs, more than the limit of {MAX_RUNS:,}. Split it.")
    cells: dict[Path, Cell] = {}
    fingerprints: dict[str, str] = {}
    unused, used = dict[str, Binding](), set()
    for scenario, method, swept in itertools.product(views, methods, itertools.product(*axes)):
        files = [_gin("scenarios", scenario), _gin("methods", method)]
        idle = {binding.where: binding for binding in load_settings(files, [*binds, *swept], **flags).unused}
        kept = [text for text in (*binds, *swept) if f"--bind {text!r}" not in idle]
        unused |= idle
        used |= {f"--bind {text!r}" for text in kept}
        variant = "".join("," + re.sub(r"[^\w.=+-]+", "_", text).strip("_") for text in swept if text in kept)
        for view, seed in itertools.product(views[scenario], seeds):
            settings = load_settings(files, kept, **flags, views=view, seed=seed)
            for cls in settings.run.plugins:
                cls(**settings.arguments[cls])
            options = flags | {
                "data": settings.run.data,
                "features": settings.run.features,
                "views": view,
                "seed": seed,
            }
            arguments = [f"--gin={file}" for file in files] + [f"--bind={text}" for text in kept]
            arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
            path = out.absolute() / files[0].stem / (files[1].stem + variant) / (view or "all") / f"seed{seed}"
            cell = Cell(path, arguments, _is_stale(RunFolder(path), settings, fingerprints))
            if cells.setdefault(path, cell) != cell:
                raise InputError(f"Two runs would share {path}. Give their gin files or swept values distinct names.")
    refuse_unused([binding for where, binding in unused.items() if where not in used])
    if settings.run.data is not None:
        open_layout(settings.run.data, settings.run.features, settings.run.split)
    return list(cells.values())


def stored_cells(out: Path) -> list[Cell]:
    """Every run that a grid has launched into this folder."""
    path = out / "grid.json"
    return [Cell(out.absolute() / name, []) for name in read_versioned(path, FORMAT)["runs"]] if path.exists() else []


def remember(out: Path, cells: Sequence[Cell]) -> None:
    names = (cell.out.relative_to(out.absolute()).as_posix() for cell in (*stored_cells(out), *cells))
    write_json(out / "grid.json", {"format": FORMAT, "runs": list(dict.fromkeys(names))})


def status_view(cells: Sequence[Cell], commands: bool = False) -> str:
    lines, states = [], [cell.status() for cell in cells]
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
