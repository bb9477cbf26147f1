"""One run, from settings to results.json."""

import json
import sys
import textwrap
from collections.abc import Sequence
from contextlib import closing, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from avalanche.training import JointTraining
from torch import nn
from torch.utils.tensorboard.summary import hparams

from .. import __version__
from ..benchmarks import Benchmark
from ..engine.criterion import Criterion
from ..engine.randomness import repeatable, seed_everything
from ..engine.stock import require_usable_parts
from ..engine.strategy import Strategy, added_plugins, caveats_of
from ..errors import InputError, require_range
from ..evaluation import ce4l_evaluator
from ..evaluation.plugins import marked
from ..files import write_json, write_text
from ..training import MethodStrategy, ReplayBuffer
from ..training.state import storage_of
from .config.catalogue import in_catalogue
from .config.settings import Settings, made, with_model
from .continuing.parent import Origin, task_record, training_record
from .description import describe
from .loop import evaluate, new_experiences, scoring_is_due, stages, train_and_score, watch_validation
from .monitor import Monitor
from .store.checkpoint import RunCheckpointPlugin, save_model_alone, unsaved_parts
from .store.events import RunLogger
from .store.folder import RunFolder
from .store.model_arguments import store_model
from .store.outcomes import kept_predictions

SIMULATED = "SIMULATED data: these scores show that the mechanics work, and say nothing about the method."
_LIBRARIES = ("avalanche-lib", "torch", "numpy")


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no CUDA device. Use --device cpu, or install a CUDA build.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def make_strategy(settings: Settings, benchmark: Benchmark, plugins: Sequence[Any]) -> Strategy:
    run = settings.run
    model = benchmark.make_model()
    optimizer = benchmark.make_optimizer(model)
    return made(
        run.strategy,
        model=model,
        optimizer=optimizer,
        criterion=benchmark.criterion,
        train_mb_size=run.batch_size or benchmark.batch_size,
        train_epochs=run.epochs or benchmark.epochs,
        eval_mb_size=run.eval_batch_size or benchmark.eval_batch_size,
        device=choose_device(run.device),
        plugins=[with_model(plugin, model, optimizer) for plugin in plugins],
        evaluator=ce4l_evaluator(benchmark),
    )


def methods_of(strategy: Strategy) -> list[Any]:
    return [
        plugin
        for plugin in added_plugins(strategy)
        if not isinstance(plugin, Criterion | Monitor | RunCheckpointPlugin)
    ]


def _require_usable_methods(strategy: Strategy, benchmark: Benchmark) -> None:
    require_usable_parts(strategy, benchmark.samples, benchmark.train_stream[0])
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


def _announce_resume(strategy: Strategy, checkpoint: RunCheckpointPlugin) -> None:
    tasks = len(strategy.evaluator.scores.record.stages)
    epochs = strategy.clock.train_exp_epochs if checkpoint.mid_task else 0
    steps = f", and {strategy.clock.train_epoch_iterations} steps of the next" if checkpoint.mid_epoch else ""
    print(f"Resuming after {tasks} tasks and {epochs} epochs{steps}.", file=sys.stderr)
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
    slot = getattr(model, "slot", nn.Module())
    saved = slot.state_dict()
    in_slot = sum(buffer.numel() for name, buffer in slot.named_buffers() if name in saved)
    stored = in_slot + sum(map(storage_of, [strategy, *methods_of(strategy)]))
    return {
        "parameters": sum(p.numel() for p in model.parameters()),
        "trainable_parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "storage_floats": None if unsaved_parts(strategy) else stored,
        "train_seconds": seconds["train"],
        "eval_seconds": seconds["eval"],
        "ms_per_batch": 1000 * seconds["steps"] / steps if steps else None,
        "device": torch.cuda.get_device_name() if strategy.device.type == "cuda" else "cpu",
    }


def _log_settings(writer: Any, results: dict[str, Any], config: str) -> None:
    writer.add_text(marked("config", results["simulated"]), textwrap.indent(config, "    "))
    stream = results["stream"]
    tasks = [": ".join(filter(None, [task, ", ".join(stream["classes"].get(task, ()))])) for task in stream["tasks"]]
    writer.add_text(
        marked("stream", results["simulated"]), textwrap.indent("\n".join([stream["name"], *tasks]), "    ")
    )
    values = {name: v if type(v) in (int, float) else str(v) for name, v in results["settings"].items()}
    # The first summary would fix the table's columns for every run. Without it, TensorBoard joins those of all runs.
    for summary in hparams(values | {"stream": stream["name"], "simulated": str(results["simulated"])}, {})[1:]:
        writer.file_writer.add_summary(summary)


def closing_table(results: dict[str, Any]) -> str:
    streams = results["scores"] | {f"excluded_{name}": entry["scores"] for name, entry in results["excluded"].items()}
    entries = {(stream, metric): entry for stream, scores in streams.items() for metric, entry in scores.items()}
    names = ["final", "pooled", "average_incremental", "anytime_auc", "forgetting", "forward_transfer", "future"]
    columns = [name for name in (*names, "label_only") if any(name in entry for entry in entries.values())]
    rows = {row: [entry.get(name) for name in columns] for row, entry in entries.items()}
    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows)), columns, dtype=float)
    lines = [f"{results['method']} on {results['scenario']}, trained on {results['views']}, seed {results['seed']}"]
    lines.append(f"Stream {results['stream']['name']}: {', '.join(results['tasks'])}")
    if conventions := results["conventions"]:
        lines.append("Scored with " + ", ".join(f"{name}={value}" for name, value in conventions.items()))
    if results["changed"]:
        lines.append("with " + ", ".join(f"{name}={value}" for name, value in results["changed"].items()))
    lines.append(table.to_string(float_format="{:.2f}".format, na_rep="-"))
    if results["router"]:
        lines.append("Router accuracy: " + ", ".join(f"{s} {r['accuracy']:.1f}" for s, r in results["router"].items()))
    return "\n".join([*lines, SIMULATED] if results["simulated"] else lines)


def _watch(strategy: Strategy, folder: RunFolder, writer: Any, sizes: list[int], label: str) -> Monitor:
    """The monitor comes right after the methods, so that its clock covers their work."""
    monitor = Monitor(folder, writer, [sum(sizes)] if isinstance(strategy, JointTraining) else sizes, label)
    strategy.plugins.insert(len(methods_of(strategy)), monitor)
    return monitor


def _restore(
    settings: Settings, benchmark: Benchmark, folder: RunFolder, strategy: Strategy, origin: Origin | None
) -> bool:
    """Load the run's own checkpoint, or else that of the run that it continues. Returns whether a task is half done."""
    if unsaved := unsaved_parts(strategy):
        names = " and ".join(kind.__name__ for kind in unsaved)
        print(f"Note: the state of {names} cannot be saved, so an interrupted run begins again.", file=sys.stderr)
        return False
    checkpoint = RunCheckpointPlugin(folder.checkpoint, settings.run.checkpoint_minutes)
    checkpoint.restore(strategy, benchmark.train_stream)
    if folder.checkpoint.exists():
        _announce_resume(strategy, checkpoint)
    elif origin:
        origin.hand_over(checkpoint, strategy, benchmark)
    return checkpoint.mid_task


def _train(
    settings: Settings,
    benchmark: Benchmark,
    folder: RunFolder,
    strategy: Strategy,
    description: dict[str, Any],
    origin: Origin | None,
    watched: str | None,
) -> None:
    run = settings.run
    experiences = new_experiences(benchmark)
    done_before = origin.experiences_done if origin else 0
    earlier_events = folder.events()
    logger = RunLogger(folder.path)
    strategy.evaluator.loggers = [logger]
    label = f"{run.method} (simulated)" if benchmark.simulated else f"{run.method}"
    sizes = [0] * done_before + [len(experience.dataset) for experience in experiences]
    monitor = _watch(strategy, folder, logger.writer, sizes, label)
    with closing(logger.writer), closing(monitor):
        seed_everything(run.seed)
        mid_task = _restore(settings, benchmark, folder, strategy, origin)
        folder.rewind_events(earlier_events, monitor.events)
        todo = stages(strategy, experiences, strategy.clock.train_exp_counter - done_before)
        if not mid_task and (not todo or scoring_is_due(strategy, run.score_every)):
            evaluate(strategy, benchmark, excluded=not todo)
        train_and_score(strategy, benchmark, todo, watched, run.workers, run.score_every)
        if unsaved_parts(strategy):
            save_model_alone(strategy.model, folder.checkpoint)

        results = description | strategy.evaluator.results()
        results["cost"] = _cost(strategy, monitor.seconds)
        results["versions"] = {"ce4l_avalanche": __version__, **{name: version(name) for name in _LIBRARIES}}
        _log_settings(logger.writer, results, settings.gin())
    if predictions := kept_predictions(benchmark, strategy.evaluator.scores.outcomes):
        write_text(folder.predictions, json.dumps(predictions, ensure_ascii=False, separators=(",", ":")))
    write_json(folder.results, results)


def prepare(
    settings: Settings, origin: Origin | None = None, benchmark: Benchmark | None = None
) -> tuple[Benchmark, Strategy, str | None]:
    """Make a run's parts, and refuse any that cannot work together. The last is the stream that steers training.

    The bindings must be active. Nothing is written but the feature cache.
    """
    require_range(0, 2**32 - 1, seed=settings.run.seed, order_seed=settings.run.order_seed)
    require_range(1, score_every=settings.run.score_every)
    if settings.run.online and settings.run.score_every > 1:
        raise InputError("An online stream is scored as it goes. Remove Run.score_every, or Run.online.")
    seed_everything(settings.run.seed)  # The user's parts may draw random numbers as they are made.
    plugins = settings.make_plugins()
    benchmark = benchmark or settings.make_benchmark(origin.earlier if origin else None)
    strategy = make_strategy(settings, benchmark, plugins)
    watched = watch_validation(strategy, benchmark)
    _require_usable_methods(strategy, benchmark)
    return benchmark, strategy, watched


def execute(settings: Settings, out: str | Path | None = None) -> dict[str, Any]:
    """Train, resume, or find the run finished. Bad input is refused before anything is written."""
    with settings.bindings.active(), repeatable() if settings.run.deterministic else nullcontext():
        choose_device(settings.run.device)
        origin = Origin(settings) if settings.run.continues else None
        benchmark, strategy, watched = prepare(settings, origin)
        default = Path("runs", benchmark.name, f"{settings.run.method}", "+".join(benchmark.views))
        folder = RunFolder(out or default / f"seed{benchmark.seed}")
        if folder.holds_progress():
            if settings.keep_released(folder.read_description()):
                return execute(settings, out)
            benchmark.recognise(folder.read_description()["data"]["fingerprint"])
        benchmark.notes += origin.notes(benchmark) if origin else []
        description = describe(settings, benchmark)
        description["caveats"] = benchmark.criterion.told = caveats_of(strategy, benchmark)
        info = benchmark.prediction_info()
        stored = {"recipe": info | store_model(info["model"], settings), **task_record(benchmark, origin)}
        if any(isinstance(value, ReplayBuffer) for plugin in methods_of(strategy) for value in vars(plugin).values()):
            stored["training"] = training_record(benchmark)
        if origin:
            origin.require_fit(benchmark, info, folder.path)
            description["continues"] = origin.identity()

        if benchmark.simulated:
            print(SIMULATED, file=sys.stderr)
        for note in benchmark.notes + settings.notes + settings.overruled:
            print(f"Note: {note}.", file=sys.stderr)
        for caveat in description["caveats"]:
            print(f"Warning: {caveat}.", file=sys.stderr)
        with folder.locked():
            folder.require_same_run(description, settings.defaults())
            if folder.results.exists():
                print("This run is already finished.", file=sys.stderr)
            else:
                write_json(folder.description, description | stored)
                write_text(folder.config, settings.gin())
                _train(settings, benchmark, folder, strategy, description, origin, watched)
    results = folder.read_results()
    print(f"{closing_table(results)}\nResults are in {folder.path}")
    return results
