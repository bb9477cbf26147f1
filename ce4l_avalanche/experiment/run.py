"""One run, from settings to results.json."""

import random
import sys
import textwrap
from collections.abc import Sequence
from contextlib import closing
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
from ..benchmarks import Benchmark
from ..data.files import write_json, write_text
from ..engine.criterion import Criterion
from ..engine.strategy import Strategy, added_plugins
from ..errors import InputError, require_range
from ..evaluation import ce4l_evaluator
from ..evaluation.plugins import marked
from ..evaluation.scoring import EXCLUDED
from ..training import MethodStrategy
from ..training.state import storage_of
from .catalogue import in_catalogue
from .checkpoint import RunCheckpointPlugin
from .description import describe
from .folder import RunFolder
from .monitor import Monitor
from .settings import Settings
from .stored_parts import store_model

SIMULATED = "SIMULATED data: these scores show that the mechanics work, and say nothing about the method."
_LIBRARIES = ("avalanche-lib", "torch", "numpy")


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no CUDA device. Use --device cpu, or install a CUDA build.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def make_strategy(settings: Settings, benchmark: Benchmark, plugins: Sequence[Any]) -> Strategy:
    run = settings.run
    model = benchmark.make_model()
    return run.strategy(
        model=model,
        optimizer=benchmark.make_optimizer(model),
        criterion=benchmark.criterion,
        train_mb_size=run.batch_size or benchmark.batch_size,
        train_epochs=run.epochs or benchmark.epochs,
        eval_mb_size=run.eval_batch_size or benchmark.eval_batch_size,
        device=choose_device(run.device),
        plugins=plugins,
        evaluator=ce4l_evaluator(benchmark),
    )


def evaluate(strategy: Strategy, benchmark: Benchmark, excluded: bool) -> None:
    """Loaders draw random numbers even in order; forking keeps evaluation from changing the training."""
    with torch.random.fork_rng(devices=[]):
        for name in benchmark.stream_tasks:
            if excluded or not name.startswith(EXCLUDED):
                strategy.eval(benchmark.streams[name])


def methods_of(strategy: Strategy) -> list[Any]:
    return [
        plugin
        for plugin in added_plugins(strategy)
        if not isinstance(plugin, Criterion | Monitor | RunCheckpointPlugin)
    ]


def _require_usable_methods(strategy: Strategy) -> None:
    own = strategy.method if isinstance(strategy, MethodStrategy) else None
    for plugin in methods_of(strategy):
        if own is not None and plugin is not own and (isinstance(plugin, type(own)) or isinstance(own, type(plugin))):
            name = type(strategy).__name__
            raise InputError(
                f"{name} brings its own {type(own).__name__}, and Run.plugins adds a second. "
                f"Set Run.plugins = [], and bind the method's settings on {name}."
            )
        if hasattr(plugin, "require_model"):
            plugin.require_model(strategy.model)


def _announce_resume(strategy: Strategy, tasks: int, epochs: int) -> None:
    print(f"Resuming after {tasks} tasks and {epochs} epochs.", file=sys.stderr)
    for kind in map(type, methods_of(strategy)):
        if not in_catalogue(kind) and "state_dict" not in vars(kind):
            print(
                f"Note: {kind.__name__} has no state_dict of its own, so anything that it has learned or counted by "
                "itself starts anew. testing.check_method tells whether that changes the result.",
                file=sys.stderr,
            )


def _cost(strategy: Strategy, seconds: dict[str, float]) -> dict[str, Any]:
    model = strategy.model
    steps = strategy.clock.train_iterations
    in_slot = sum(buffer.numel() for buffer in model.slot.buffers()) if hasattr(model, "slot") else 0
    return {
        "parameters": sum(p.numel() for p in model.parameters()),
        "trainable_parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "storage_floats": in_slot + sum(map(storage_of, [strategy, *methods_of(strategy)])),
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


def _watch(strategy: Strategy, folder: RunFolder, writer: Any, stages: list[list[Any]], label: str) -> Monitor:
    """The monitor comes right after the methods, so that its clock covers their work."""
    sizes = [sum(len(experience.dataset) for experience in stage) for stage in stages]
    monitor = Monitor(folder, writer, sizes, label)
    strategy.plugins.insert(len(methods_of(strategy)), monitor)
    return monitor


def _train(
    settings: Settings, benchmark: Benchmark, folder: RunFolder, strategy: Strategy, description: dict[str, Any]
) -> None:
    run = settings.run
    stream = benchmark.train_stream
    stages = [list(stream)] if isinstance(strategy, JointTraining) else [[experience] for experience in stream]
    earlier_events = folder.events()
    logger = TensorboardLogger(folder.path)
    strategy.evaluator.loggers = [logger]
    label = f"{run.method} (simulated)" if benchmark.simulated else f"{run.method}"
    monitor = _watch(strategy, folder, logger.writer, stages, label)
    with closing(logger.writer), closing(monitor):
        seed_everything(run.seed)
        checkpoint = RunCheckpointPlugin(folder.checkpoint, run.checkpoint_minutes)
        done = checkpoint.restore(strategy, stream)
        folder.rewind_events(earlier_events, monitor.events)
        if folder.checkpoint.exists():
            _announce_resume(strategy, done, strategy.clock.train_exp_epochs if checkpoint.mid_task else 0)
        if not checkpoint.mid_task:
            evaluate(strategy, benchmark, excluded=done == len(stages))
        for number, stage in enumerate(stages[done:], done + 1):
            strategy.train(stage, num_workers=run.workers)
            evaluate(strategy, benchmark, excluded=number == len(stages))

        results = description | strategy.evaluator.results()
        results["cost"] = _cost(strategy, monitor.seconds)
        results["versions"] = {"ce4l_avalanche": __version__, **{name: version(name) for name in _LIBRARIES}}
        _log_settings(logger.writer, results, settings.gin())
    write_json(folder.results, results)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def execute(settings: Settings, out: str | Path | None = None) -> dict[str, Any]:
    """Train, resume, or find the run finished. Bad input is refused before anything is written."""
    with settings.bindings.active():
        choose_device(settings.run.device)
        require_range(0, 2**32 - 1, seed=settings.run.seed)
        seed_everything(settings.run.seed)  # The user's parts may draw random numbers as they are made.
        plugins = settings.make_plugins()
        benchmark = settings.make_benchmark()
        strategy = make_strategy(settings, benchmark, plugins)
        _require_usable_methods(strategy)
        description = describe(settings, benchmark)
        info = benchmark.prediction_info()
        info |= store_model(info["model"], settings)

        if benchmark.simulated:
            print(SIMULATED, file=sys.stderr)
        for note in benchmark.notes + settings.notes:
            print(f"Note: {note}.", file=sys.stderr)
        default = Path("runs", benchmark.name, description["method"], description["views"], f"seed{benchmark.seed}")
        folder = RunFolder(out or default)
        with folder.locked():
            folder.require_same_run(description, settings.defaults())
            if folder.results.exists():
                print("This run is already finished.", file=sys.stderr)
            else:
                write_json(folder.description, description | {"recipe": info})
                write_text(folder.config, settings.gin())
                _train(settings, benchmark, folder, strategy, description)
    results = folder.read_results()
    print(f"{closing_table(results)}\nResults are in {folder.path}")
    return results
