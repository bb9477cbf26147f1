"""Times steps against two plain PyTorch loops at the paper's shapes, and whole runs.

A reads one feature file for each sample through a DataLoader. B has all the data on the device already.
The contenders of a row take turns, so a busy machine slows them alike.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from avalanche.training import Naive
from prompt_step import prompts

from ce4l_avalanche.benchmarks import Acceleration, ContinualAssociation
from ce4l_avalanche.models.base import Features
from ce4l_avalanche.models.slots.adapters import RoutedAdapters
from ce4l_avalanche.models.slots.routers import fit_moments, fit_subspace
from ce4l_avalanche.training import VISTA

import studies
import workloads
from extraction import extraction
from timing import count_flops, race

SKILL_PAIRS = {"skill, tasks 1 and 2": 1246 + 1162, "skill, tasks 3 and 4": 2932 + 8382}


def training(root: Path, options: argparse.Namespace) -> None:
    square = torch.randn(2048, 2048, device=options.device)
    rate = 2 * 2048**3 / race({"": lambda: square @ square}, 9)[""]
    print(f"Matrix products run at {rate / 1e6:.0f} GFLOP/s. Times are ms a step.\n")
    print("| Work | A | B | ce4l | x A | x B | Share of that rate: B, ce4l | VISTA after task 1 |\n|---|" + "---:|" * 7)
    # These numbers of clips put as many distinct ones in a batch as the real pairs do: about 53 and 215.
    makers: dict[str, Callable[[Path], workloads.Workload]] = {
        "segmentation": lambda folder: workloads.segmentation(folder, options.device),
        "skill, tasks 1 and 2": lambda folder: workloads.skill(folder, options.device, clips=53),
        "skill, tasks 3 and 4": lambda folder: workloads.skill(folder, options.device, clips=700),
        "anticipation": lambda folder: workloads.forecasting(folder, options.device, planning=False, videos=8),
        "planning": lambda folder: workloads.forecasting(folder, options.device, planning=True, videos=4),
    }
    rows = {}
    for name, make in makers.items():
        work = make(root / name)
        ours, vista = (
            workloads.second_task_epoch(kind, work.benchmark, options.device, options.accelerate)
            for kind in (Naive, VISTA)
        )
        times = race({"A": work.baseline_a, "B": work.baseline_b, "ce4l": ours, "VISTA": vista}, options.rounds)
        shares = []
        for contender, epoch in (("B", work.baseline_b), ("ce4l", ours)):
            shares.append(f"{count_flops(epoch) / times[contender] / rate:.0%}")
        rows[name] = {contender: ms / work.steps for contender, ms in times.items()}
        _print_row(name, rows[name], ", ".join(shares))
    total = sum(SKILL_PAIRS.values())
    whole = {c: sum(rows[name][c] * pairs for name, pairs in SKILL_PAIRS.items()) / total for c in rows["planning"]}
    _print_row("skill, whole stream", whole, "")


def _print_row(name: str, ms: dict[str, float], shares: str) -> None:
    ratios = f"{ms['A'] / ms['ce4l']:.2f} | {ms['B'] / ms['ce4l']:.2f}"
    print(f"| {name} | {ms['A']:.1f} | {ms['B']:.1f} | {ms['ce4l']:.1f} | {ratios} | {shares} | {ms['VISTA']:.1f} |")


def association(root: Path, options: argparse.Namespace) -> None:
    """Evaluation before and after each of VISTA's five tasks, with the demo's videos and small encoder."""
    benchmark = ContinualAssociation()
    trainer, stream = workloads.strategy(VISTA, benchmark, options.device, options.accelerate), benchmark.val_ego_stream
    ours = naive = 0.0
    for experience in [None, *benchmark.train_stream]:
        if experience is not None:
            trainer.train(experience)
        start = time.perf_counter()
        trainer.eval(stream)
        middle = time.perf_counter()
        with torch.no_grad():
            for x, *_ in (tested.dataset[i] for tested in stream for i in range(len(tested.dataset))):
                trainer.model.encoder(x.load(x.ids[0].tolist()).to(options.device)).cpu()
        ours, naive = ours + middle - start, naive + time.perf_counter() - middle
    print(f"Association: {ours:.1f} s, against {naive:.1f} s for all 21 clips of each question: {naive / ours:.1f}x.")


def routing(root: Path, options: argparse.Namespace) -> None:
    vectors = torch.randn(88, 2048, dtype=torch.float64)

    def eigendecomposition() -> None:
        moments = fit_moments(vectors)
        whitened = (vectors - moments["mean"]) * moments["weights"]
        torch.linalg.eigh((whitened.T @ whitened / 87).float())

    fit = race({"ours": lambda: fit_subspace(vectors, 32), "full": eigendecomposition}, options.rounds)
    print(
        f"Router fit, 88 x 2048: {fit['ours']:.1f} ms, against {fit['full']:.0f} ms: {fit['full'] / fit['ours']:.0f}x."
    )
    batch = Features(torch.randn(128, 5, 768, device=options.device))
    slot = RoutedAdapters(
        width=768, bottleneck=64, router="subspace", size=32, gamma=10, top_k=2, weighted=True, chunks=1
    )
    for count in range(1, 41):
        slot.add_task(str(count))
        slot.fit_next(torch.randn(100, 768))
        if count in (4, 40):
            slot.to(options.device).eval()
            with torch.no_grad():
                ms = race({"": lambda: slot(batch)}, 25)[""]
            print(f"Routing and mixing 128 x 5 x 768 over {count} tasks: {ms:.1f} ms.")


def growth(root: Path, options: argparse.Namespace) -> None:
    """Whole runs in processes of their own, with a cold cache. Memory is sampled from /proc, so on Linux only."""
    for scenario, videos in (
        ("anticipation_verb", 8),
        ("anticipation_verb", 80),
        ("segmentation", 2),
        ("segmentation", 20),
    ):
        folder = root / f"{scenario}{videos}"
        shape, fps = ((20_000, 1024), 25) if scenario == "segmentation" else ((3000, 768), 5)
        workloads.write_segments(folder, workloads.write_videos(folder, videos, shape, fps), 128, 4, 19)
        command = [
            "run",
            f"--gin=scenarios/{scenario}.gin",
            "--gin=methods/derpp.gin",
            "--epochs=1",
            f"--data={folder}",
        ]
        start, peak = time.perf_counter(), 0
        arguments = [
            sys.executable,
            "-m",
            "ce4l_avalanche",
            *command,
            f"--out={folder}/run",
            f"--device={options.device}",
        ]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            status = Path(f"/proc/{process.pid}/status")
            while process.poll() is None and status.exists():
                peak = max(
                    [peak, *(int(row.split()[1]) for row in status.read_text().splitlines() if "RssAnon" in row)]
                )
                time.sleep(0.05)
        cost = json.loads((folder / "run" / "results.json").read_text())["cost"]
        print(
            f"DER++ on {scenario}, {2 * videos} videos: {time.perf_counter() - start:.1f} s in all, "
            f"{cost['train_seconds']:.2f} s training, {peak / 2**20:.2f} GB not backed by files."
        )
    help_command = [sys.executable, "-m", "ce4l_avalanche", "--help"]
    print(f"ce4l --help: {race({'': lambda: subprocess.run(help_command, capture_output=True)}, 5)['']:.0f} ms.")


PARTS = {part.__name__: part for part in (training, association, routing, prompts, growth, extraction)}
PARTS |= {part.__name__: part for part in (studies.planning, studies.tasks, studies.grid, studies.whole_runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--accelerate", nargs="+", choices=list(vars(Acceleration())), default=[])
    parser.add_argument("--clips", type=Path, metavar="DIR", help="a data folder of short videos, such as UCF9")
    parser.add_argument("--small-data", type=Path, metavar="DIR", help="a data folder for the grid, such as N-UCLA")
    parser.add_argument("--annotations", type=Path, metavar="DIR", help="EgoExoLearn's labels, for whole runs")
    parser.add_argument("--released", metavar="COMMIT", help="a version to time the whole runs of as well")
    options = parser.parse_args()
    machine = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    print(f"{machine}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for part in options.only:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CE4L_CACHE"] = str(Path(folder, "cache"))
            print(flush=True)
            PARTS[part](Path(folder), options)


if __name__ == "__main__":
    main()
