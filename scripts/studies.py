"""The parts of the benchmark that time whole runs, also of the version that --released names."""

import argparse
import os
import shutil
import statistics
from pathlib import Path

import numpy as np

from versions import ROOT, Version, planning_steps, profiled_run, runs_without_imports

TASK_COUNTS = (5, 20, 50)
REAL_SIZES = {
    "segmentation": (1024, 150, 2),
    "skill": (1024, 2000, 2),
    "anticipation_verb": (768, 40, 2),
    "planning": (768, 40, 40),
}
"""By scenario: the features' channels, the paper's epochs, and those that are run here."""


def versions_of(root: Path, options: argparse.Namespace) -> list[Version]:
    earlier = [Version.of_commit(options.released, root / "released")] if options.released else []
    return [*earlier, Version("this version", ROOT)]


def grid(root: Path, options: argparse.Namespace) -> None:
    if options.small_data is None:
        print("The grid needs --small-data, such as N-UCLA.")
        return
    methods = ["finetune", "er", "derpp", "ewc", "lwf", "l2p", "sprompt", "vista"]
    command = ["-m", "ce4l_avalanche", "grid", "--scenarios=recognition", "--methods", *methods, "--seeds", 0, 1, 2]
    command += ["--epochs=1", f"--data={options.small_data.resolve()}", f"--device={options.device}"]
    for version in versions_of(root, options):
        seconds, _ = version.python(*command, f"--out={root / version.name}")
        print(f"A grid of 24 one-epoch runs, {version.name}: {seconds:.0f} s.")


def write_small_tasks(folder: Path, tasks: int) -> Path:
    """Each task has two classes, with 24 clips for training and 24 for testing."""
    rng = np.random.default_rng(0)
    (folder / "features").mkdir(parents=True)
    videos, segments = ["video,task,view,split,fps"], ["video,start,end,label"]
    for task in range(tasks):
        for split in ("train", "test"):
            np.save(folder / "features" / f"{split}{task}.npy", rng.normal(task, size=(120, 64)).astype(np.float32))
            videos.append(f"{split}{task},task{task:02},ego,{split},5")
            segments += [f"{split}{task},{second},{second + 1},c{2 * task + second % 2}" for second in range(24)]
    (folder / "videos.csv").write_text("\n".join(videos))
    (folder / "segments.csv").write_text("\n".join(segments))
    return folder


def tasks(root: Path, options: argparse.Namespace) -> None:
    folders = [write_small_tasks(root / f"tasks{count}", count) for count in TASK_COUNTS]
    print("| Version | Tasks | Fine-tuning (s) | VISTA (s) | Ratio |\n|---|---:|---:|---:|---:|")
    for version in versions_of(root, options):
        arguments = [root / version.name, options.device, min(options.rounds, 3), *folders]
        _, seconds = version.time(runs_without_imports, *arguments)
        for count, folder in zip(TASK_COUNTS, folders, strict=True):
            plain, vista = (statistics.median(seconds[f"{method} {folder}"]) for method in ("finetune", "vista"))
            print(f"| {version.name} | {count} | {plain:.1f} | {vista:.1f} | {vista / plain:.2f} |", flush=True)


def planning(root: Path, options: argparse.Namespace) -> None:
    print("| Version | Fine-tuning (ms) | Share of the matrix rate | EWC (ms) | Ratio |\n|---|---:|---:|---:|---:|")
    for version in versions_of(root, options):
        _, ms = version.time(planning_steps, root / version.name, options.device, 2 * options.rounds)
        ratio = ms["EWC"] / ms["Naive"]
        print(f"| {version.name} | {ms['Naive']:.1f} | {ms['share']:.0%} | {ms['EWC']:.1f} | {ratio:.2f} |", flush=True)


def whole_runs(root: Path, options: argparse.Namespace) -> None:
    """VISTA on EgoExoLearn's labels with simulated features, from an empty cache. It needs 40 GB of disk."""
    if options.annotations is None:
        print("Whole runs need --annotations, EgoExoLearn's repository.")
        return
    versions = versions_of(root, options)
    accounts = ["imports", "set-up", "checkpoints", "logging", "training", "scoring"]
    columns = ["Scenario", "Version", "Epochs", *map(str.capitalize, accounts), "Share", "At the paper's epochs"]
    print(f"| {' | '.join(columns)} |\n|---|---|" + "---:|" * (len(columns) - 2))
    for scenario, (width, papers_epochs, epochs) in REAL_SIZES.items():
        data = root / scenario
        simulate = ["simulate", data, f"--annotations={options.annotations.resolve()}", f"--dim={width}"]
        versions[-1].python("-m", "ce4l_avalanche", *simulate, f"--scenario={scenario}")
        for version in versions:
            files = [f"--gin=scenarios/{scenario}.gin", "--gin=methods/vista.gin"]
            where = [f"--data={data}", f"--out={root / version.name / scenario}", f"--device={options.device}"]
            total, seconds = version.time(profiled_run, *files, *where, f"--epochs={epochs}")
            shutil.rmtree(os.environ["CE4L_CACHE"])
            seconds["imports"] = total - sum(seconds.values())
            useful = seconds["training"] + seconds["scoring"]
            more = seconds["training"] * (papers_epochs / epochs - 1)
            cells = [scenario, version.name, epochs, *(f"{seconds[account]:.1f}" for account in accounts)]
            cells += [f"{useful / total:.0%}", f"{(useful + more) / (total + more):.1%}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
        shutil.rmtree(data)
