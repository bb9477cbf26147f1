"""One run, from settings to results.json."""

import random
import sys
import textwrap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from avalanche.logging import TensorboardLogger
from avalanche.training import JointTraining
from torch.utils.tensorboard.summary import hparams

from .. import __version__
from ..benchmarks.base import Benchmark
from ..benchmarks.criterion import Acceleration
from ..data.files import write_json, write_text
from ..errors import InputError
from ..evaluation import ce4l_evaluator
from ..evaluation.plugins import marked
from .checkpoint import CheckpointPlugin
from .config import Settings
from .folder import FORMAT, RunFolder
from .monitor import Monitor

SIMULATED = "SIMULATED data: these scores show that the mechanics work, and say nothing about the method."


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no CUDA device. Use --device cpu, or install a CUDA build.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def make_benchmark(settings: Settings) -> Benchmark:
    run = settings.run
    assert run.scenario is not None
    options = {name: getattr(run, name) for name in ("features", "views", "seed", "tasks", "split")}
    benchmark = run.scenario(run.data, **options, **settings.arguments[run.scenario])
    benchmark.criterion.acceleration = Acceleration(**settings.arguments[Acceleration])
    return benchmark


def make_strategy(settings: Settings, benchmark: Benchmark, plugins: Sequence[Any], loggers: Sequence[Any] = ()) -> Any:
    run, model = settings.run, benchmark.make_model()
    return run.strategy(
        model=model,
        optimizer=benchmark.make_optimizer(model),
        criterion=benchmark.criterion,
        train_mb_size=run.batch_size or benchmark.batch_size,
        train_epochs=run.epochs or benchmark.epochs,
        eval_mb_size=run.eval_batch_size or benchmark.eval_batch_size,
        device=choose_device(run.device),
        plugins=plugins,
        evaluator=ce4l_evaluator(benchmark, loggers),
    )


def evaluate(strategy: Any, benchmark: Benchmark, excluded: bool) -> None:
    """Loaders draw random numbers even in order; forking keeps evaluation from changing the training."""
    with torch.random.fork_rng(devices=[]):
        for name in benchmark.stream_tasks:
            if excluded or not name.startswith("excluded_"):
                strategy.eval(benchmark.streams[name])


def _describe(settings: Settings, benchmark: Benchmark) -> dict[str, Any]:
    """The settings with the scenario's choices filled in, so that two ways to ask for one run compare equal."""
    run, views = settings.run, "+".join(benchmark.views)
    run = replace(
        run, views=views, epochs=run.epochs or benchmark.epochs, batch_size=run.batch_size or benchmark.batch_size
    )
    flat = replace(settings, run=run).flat()
    usual = {name: value for name, value in settings.defaults().items() if not name.startswith("Run.")}
    usual |= {"Run.epochs": benchmark.epochs, "Run.batch_size": benchmark.batch_size}
    # These choose among the paper's scenarios, and show in the scenario's name.
    naming = ("ContinualSkill.variant", "ContinualAnticipation.target", "ContinualVideoLanguage.answers")
    return {
        "format": FORMAT,
        "scenario": benchmark.name,
        "method": run.method,
        "views": views,
        "seed": run.seed,
        "simulated": benchmark.simulated,
        "tasks": benchmark.tasks,
        "data": {
            "name": Path(run.data).name if run.data else "demo",
            "layout": benchmark._layout.name,
            "fingerprint": benchmark._fingerprint,
            "official": benchmark._official,
            "samples": {name: [len(e.dataset) for e in stream] for name, stream in benchmark.streams.items()},
            "notes": benchmark.notes,
        },
        "settings": flat,
        "changed": {name: v for name, v in flat.items() if v != usual.get(name, v) and name not in naming},
    }


def _cost(strategy: Any, plugins: Sequence[Any], seconds: dict[str, float]) -> dict[str, Any]:
    model, steps = strategy.model, strategy.clock.train_iterations
    stored = sum(buffer.numel() for buffer in model.slot.buffers())
    return {
        "parameters": sum(p.numel() for p in model.parameters()),
        "trainable_parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "storage_floats": stored + sum(plugin.storage() for plugin in plugins if hasattr(plugin, "storage")),
        "train_seconds": seconds["train"],
        "eval_seconds": seconds["eval"],
        "ms_per_batch": 1000 * seconds["steps"] / steps if steps else None,
        "device": torch.cuda.get_device_name() if strategy.device.type == "cuda" else "cpu",
    }


def _log_settings(writer: Any, results: dict[str, Any], config: str) -> None:
    writer.add_text(marked("config", results["simulated"]), textwrap.indent(config, "    "))
    values = {name: v if type(v) in (int, float) else str(v) for name, v in results["settings"].items()}
    # The first summary would fix the table's columns for every run. Without it, TensorBoard joins those of all runs.
    for summary in hparams(values | {"simulated": str(results["simulated"])}, {})[1:]:
        writer.file_writer.add_summary(summary)


def closing_table(results: dict[str, Any]) -> str:
    columns = ["final", "pooled", "forgetting", "forward_transfer", "future", "label_only"]
    streams = results["scores"] | {f"excluded_{name}": entry["scores"] for name, entry in results["excluded"].items()}
    rows = {
        (s, metric): [entry[c] for c in columns] for s, scores in streams.items() for metric, entry in scores.items()
    }
    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows)), columns, dtype=float)
    lines = [f"{results['method']} on {results['scenario']}, trained on {results['views']}, seed {results['seed']}"]
    if results["changed"]:
        lines.append("with " + ", ".join(f"{name}={value}" for name, value in results["changed"].items()))
    lines.append(table.to_string(float_format="{:.2f}".format, na_rep="-"))
    if results["router"]:
        lines.append("Router accuracy: " + ", ".join(f"{s} {r['accuracy']:.1f}" for s, r in results["router"].items()))
    return "\n".join([*lines, SIMULATED] if results["simulated"] else lines)


def _train(
    settings: Settings, benchmark: Benchmark, folder: RunFolder, strategy: Any, description: dict[str, Any]
) -> None:
    run, stream, methods = settings.run, benchmark.train_stream, strategy.plugins[: len(settings.run.plugins)]
    stages = [list(stream)] if isinstance(strategy, JointTraining) else [[experience] for experience in stream]
    earlier_events, logger = folder.events(), TensorboardLogger(folder.path)
    strategy.evaluator.loggers = [logger]
    label = f"{run.method}{' (simulated)' if benchmark.simulated else ''}"
    monitor = Monitor(folder, logger.writer, [sum(len(e.dataset) for e in stage) for stage in stages], label)
    strategy.plugins.insert(len(methods), monitor)
    with closing(logger.writer), closing(monitor):
        random.seed(run.seed)
        np.random.seed(run.seed)
        torch.manual_seed(run.seed)
        checkpoint = CheckpointPlugin(folder.checkpoint, run.checkpoint_minutes)
        done = checkpoint.restore(strategy, stream)
        folder.rewind_events(earlier_events, monitor.events)
        if folder.checkpoint.exists():
            epoch = strategy.clock.train_exp_epochs if checkpoint.mid_task else 0
            print(f"Resuming after {done} tasks and {epoch} epochs.", file=sys.stderr)
        if not checkpoint.mid_task:
            evaluate(strategy, benchmark, excluded=done == len(stages))
        for number, stage in enumerate(stages[done:], done + 1):
            strategy.train(stage, num_workers=run.workers)
            evaluate(strategy, benchmark, excluded=number == len(stages))
        versions = {"ce4l_avalanche": __version__} | {
            name: version(name) for name in ("avalanche-lib", "torch", "numpy")
        }
        results = description | strategy.evaluator.results()
        results |= {"cost": _cost(strategy, methods, monitor.seconds), "versions": versions}
        _log_settings(logger.writer, results, settings.gin())
    write_json(folder.results, results)


def execute(settings: Settings, out: str | Path | None = None) -> dict[str, Any]:
    """Train, resume, or find the run finished. Bad input is refused before anything is written."""
    choose_device(settings.run.device)
    plugins = [cls(**settings.arguments[cls]) for cls in settings.run.plugins]
    benchmark = make_benchmark(settings)
    description, strategy = _describe(settings, benchmark), make_strategy(settings, benchmark, plugins)
    for plugin in plugins:
        if hasattr(plugin, "require_model"):
            plugin.require_model(strategy.model)
    ignored = [f"{b.where} has no effect, since this run does not use {b.owner}" for b in settings.ignored]
    for note in [SIMULATED] * benchmark.simulated + [f"Note: {note}." for note in benchmark.notes + ignored]:
        print(note, file=sys.stderr)
    default = Path("runs", benchmark.name, description["method"], description["views"], f"seed{benchmark.seed}")
    folder = RunFolder(out or default)
    with folder.locked():
        folder.require_same_run(description, settings.defaults())
        if folder.results.exists():
            print("This run is already finished.", file=sys.stderr)
        else:
            write_json(folder.description, description | {"recipe": benchmark._recipe()})
            write_text(folder.config, settings.gin())
            _train(settings, benchmark, folder, strategy, description)
    results = folder.read_results()
    print(f"{closing_table(results)}\nResults are in {folder.path}")
    return results
