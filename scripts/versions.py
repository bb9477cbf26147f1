"""Timings that this version and an earlier one can both run, each in a process of its own.

`Version.time` starts this file with one version's package on the path, so it uses only names of the first release.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Version:
    name: str
    folder: Path

    @classmethod
    def of_commit(cls, commit: str, folder: Path) -> "Version":
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        return cls(commit, folder)

    def python(self, *arguments: Any) -> tuple[float, str]:
        """The seconds from the process's start to its end, and what it printed."""
        environment = os.environ | {"PYTHONPATH": str(self.folder)}
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{self.name} failed on {arguments}:\n{done.stderr[-2000:]}")
        return time.perf_counter() - start, done.stdout

    def time(self, what: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
        """Likewise for one of the functions below, with what it returned."""
        seconds, printed = self.python(Path(__file__).resolve(), what.__name__, *arguments)
        return seconds, json.loads(printed.splitlines()[-1])


def _ce4l(*arguments: str) -> float:
    from ce4l_avalanche.cli import main

    start = time.perf_counter()
    if main(arguments):
        raise SystemExit(1)
    return time.perf_counter() - start


def runs_without_imports(out: str, device: str, rounds: str, *folders: str) -> dict[str, list[float]]:
    """The seconds of one-epoch recognition runs on each of the data `folders`, by "method folder"."""
    seconds = defaultdict(list)
    turns = [(folders[0], "warming"), *((folder, number) for number in range(int(rounds)) for folder in folders)]
    for folder, number in turns:
        for method in ("finetune", "vista"):
            files = ["--gin=scenarios/recognition.gin", f"--gin=methods/{method}.gin"]
            place = Path(out, method, Path(folder).name, str(number))
            taken = _ce4l("run", *files, f"--data={folder}", f"--out={place}", "--epochs=1", f"--device={device}")
            if number != "warming":
                seconds[f"{method} {folder}"].append(taken)
    return seconds


def planning_steps(folder: str, device: str, rounds: str) -> dict[str, float]:
    """Milliseconds a step under fine-tuning and EWC, and fine-tuning's share of the rate of large matrix products."""
    import torch
    from avalanche.training import Naive

    from ce4l_avalanche.training import EWC

    import workloads
    from timing import count_flops, race

    work = workloads.forecasting(Path(folder), device, planning=True, videos=4)
    epochs = {kind.__name__: workloads.second_task_epoch(kind, work.benchmark, device) for kind in (Naive, EWC)}
    square = torch.randn(2048, 2048, device=device)
    ms = race(epochs | {"product": lambda: square @ square}, int(rounds))
    share = count_flops(epochs["Naive"]) / ms["Naive"] / (2 * 2048**3 / ms["product"])
    return {name: ms[name] / work.steps for name in epochs} | {"share": share}


def profiled_run(*arguments: str) -> dict[str, float]:
    """The seconds of a run by account. Each moment counts once, for the innermost of the calls listed here."""
    from avalanche.logging import TensorboardLogger
    from avalanche.training import Naive

    from ce4l_avalanche.evaluation import figures
    from ce4l_avalanche.experiment import CheckpointPlugin

    seconds: dict[str, float] = defaultdict(float)
    open_accounts, since = ["set-up"], [time.perf_counter()]

    def book() -> None:
        now = time.perf_counter()
        seconds[open_accounts[-1]] += now - since[0]
        since[0] = now

    def charge(account: str, owner: Any, name: str) -> None:
        original = getattr(owner, name)

        def charged(*passed: Any, **named: Any) -> Any:
            book()
            open_accounts.append(account)
            try:
                return original(*passed, **named)
            finally:
                book()
                open_accounts.pop()

        setattr(owner, name, charged)

    charge("training", Naive, "train")
    charge("scoring", Naive, "eval")
    charge("checkpoints", CheckpointPlugin, "_save")
    charge("logging", TensorboardLogger, "log_metrics")
    for drawing in {"heat_map", "heat_maps", "residual_plot", "timelines"} & set(vars(figures)):
        charge("logging", figures, drawing)
    _ce4l("run", *arguments)
    book()
    return seconds


if __name__ == "__main__":
    timings: list[Any] = [runs_without_imports, planning_steps, profiled_run]
    print(json.dumps({timing.__name__: timing for timing in timings}[sys.argv[1]](*sys.argv[2:])))
