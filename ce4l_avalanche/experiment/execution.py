"""One run, from settings to results.json."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from avalanche.training import JointTraining

from ..benchmarks import Benchmark
from ..engine.processes import from_each, is_first, require_agreement, require_shareable
from ..engine.randomness import repeatable, seed_everything
from ..engine.stock import require_usable_parts
from ..engine.strategy import Strategy, model_of
from ..errors import InputError, UnsuitableError, require_range
from ..evaluation import ce4l_evaluator
from ..files import write_json, write_text
from ..messages import log, note
from ..results import FILMS, Description, Results
from ..training import MethodStrategy
from .budget import apply_budget, methods_of, require_within_budget
from .config.catalogue import in_catalogue
from .config.settings import Settings, made, with_model
from .continuing.handover import Handover
from .continuing.parent import Parent
from .description import describe, differences
from .ending import log_settings, results_of, say
from .loggers import users_loggers
from .loop import evaluate, new_experiences, scoring_is_due, stages, train_and_score, watch_validation
from .monitor import Monitor
from .store.checkpoint import RunCheckpointPlugin, save_model_alone, unsaved_parts
from .store.events import RunLogger
from .store.films import kept_films, log_films
from .store.folder import RunFolder
from .store.identity import Identity
from .store.ledger import Ledger, joined, ledger_of, samples_of
from .store.model_arguments import store_model
from .store.outcomes import kept_predictions
from .store.upgrades import FORMAT, fingerprint_like
from .summary import SIMULATED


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
            try:
                plugin.require_model(model_of(strategy))
            except InputError as error:
                raise UnsuitableError(str(error)) from None


def _announce_resume(strategy: Strategy, checkpoint: RunCheckpointPlugin) -> None:
    tasks = len(strategy.evaluator.scores.record.stages)
    epochs = strategy.clock.train_exp_epochs if checkpoint.mid_task else 0
    steps = f", and {strategy.clock.train_epoch_iterations} steps of the next" if checkpoint.mid_epoch else ""
    log.info("Resuming after %d tasks and %d epochs%s.", tasks, epochs, steps)
    for kind in map(type, methods_of(strategy)):
        if not in_catalogue(kind) and "state_dict" not in vars(kind):
            note(
                f"{kind.__name__} has no state_dict of its own, so anything that it has learned or counted by itself "
                "starts anew. testing.check_method tells whether that changes the result"
            )


def _watch(strategy: Strategy, folder: RunFolder, writer: Any, sizes: list[int], label: str) -> Monitor:
    """The monitor comes right after the methods, so that its clock covers their work."""
    monitor = Monitor(folder, writer, [sum(sizes)] if isinstance(strategy, JointTraining) else sizes, label)
    strategy.plugins.insert(len(methods_of(strategy)), monitor)
    return monitor


def _restore(
    settings: Settings,
    benchmark: Benchmark,
    folder: RunFolder,
    strategy: Strategy,
    run: Identity,
    handover: Handover | None,
) -> bool:
    """Load the run's own checkpoint, or else that of the run that it continues. Returns whether a task is half done."""
    if unsaved := unsaved_parts(strategy):
        names = " and ".join(kind.__name__ for kind in unsaved)
        note(f"the state of {names} cannot be saved, so an interrupted run begins again")
        return False
    checkpoint = RunCheckpointPlugin(folder.checkpoint, settings.run.checkpoint_minutes, run)
    checkpoint.restore(strategy, benchmark.train_stream)
    if folder.checkpoint.exists():
        _announce_resume(strategy, checkpoint)
    elif handover:
        handover(checkpoint, strategy)
    return checkpoint.mid_task


def _train(
    settings: Settings,
    benchmark: Benchmark,
    folder: RunFolder,
    strategy: Strategy,
    description: Description,
    handover: Handover | None,
    watched: str | None,
) -> None:
    run = settings.run
    experiences = new_experiences(benchmark)
    done_before = description["continues"]["experiences"] if description["continues"] else 0
    earlier_events = folder.events()
    logger = RunLogger(folder.path) if is_first() else None
    label = f"{run.method} (simulated)" if benchmark.simulated else f"{run.method}"
    sizes = [0] * done_before + [len(experience.dataset) for experience in experiences]
    monitor = _watch(strategy, folder, logger and logger.writer, sizes, label)
    with closing(monitor), ExitStack() as writing:
        if logger:
            writing.callback(logger.writer.close)
            others = writing.enter_context(users_loggers(run.loggers, folder.path, description))
            strategy.evaluator.loggers = [logger, *others]
        seed_everything(run.seed)
        mid_task = _restore(settings, benchmark, folder, strategy, Identity.of(description), handover)
        require_agreement(vars(strategy.clock), "the checkpoint that they find")
        if logger:
            folder.rewind_events(earlier_events, monitor.events)
        todo = stages(strategy, experiences, strategy.clock.train_exp_counter - done_before, benchmark.test_points)
        if not mid_task and (not todo or scoring_is_due(strategy, run.score_every)):
            evaluate(strategy, benchmark, excluded=not todo)
        within_budget = partial(require_within_budget, run, strategy)
        within_budget()  # It may have been stopped for that before.
        train_and_score(strategy, benchmark, todo, watched, run.workers, run.score_every, within_budget)
        monitor.close()
        results = results_of(description, benchmark, strategy, monitor.seconds)
        if not logger:
            return
        if unsaved_parts(strategy):
            save_model_alone(model_of(strategy), folder.checkpoint)
        log_settings(logger.writer, results, settings.gin())
        if films := kept_films(benchmark, strategy.evaluator.scores.outcomes):
            log_films(logger.writer, films["films"])
            write_json(folder.path / FILMS, films)
    if predictions := kept_predictions(benchmark, strategy.evaluator.scores.outcomes):
        write_json(folder.predictions, predictions, compact=True)
    write_json(folder.results, results)
    folder.parent_copy.checkpoint.unlink(missing_ok=True)


def prepare(
    settings: Settings, parent: Parent | None = None, benchmark: Benchmark | None = None
) -> tuple[Benchmark, Strategy, str | None]:
    """Make a run's parts, and refuse any that cannot work together. The last is the stream that steers training.

    The bindings must be active. Nothing is written but the feature cache.
    """
    require_range(0, 2**32 - 1, seed=settings.run.seed, order_seed=settings.run.order_seed)
    require_range(1, score_every=settings.run.score_every)
    seed_everything(settings.run.seed)  # The user's parts may draw random numbers as they are made.
    plugins = settings.make_plugins()
    benchmark = benchmark or settings.make_benchmark(parent.earlier if parent else None)
    if benchmark.design.online and settings.run.score_every > 1:
        raise InputError("An online stream is scored as it goes. Remove Run.score_every, or Run.online.")
    if benchmark.design.stream.one_pass and settings.run.epochs not in (None, benchmark.epochs):
        settings.notes.append(
            f"this stream is one pass with {benchmark.epochs} updates a batch, whatever Run.epochs is"
        )
        settings.run.epochs = benchmark.epochs
    strategy = make_strategy(settings, benchmark, plugins)
    watched = watch_validation(strategy, benchmark)
    _require_usable_methods(strategy, benchmark)
    require_shareable(strategy)
    apply_budget(settings, strategy, benchmark)
    return benchmark, strategy, watched


def _go_on(
    parent: Parent, settings: Settings, benchmark: Benchmark, description: Description, folder: RunFolder
) -> tuple[Ledger, Handover | None]:
    """Check the new data against the parent's ledger, and add what follows to the `description`."""
    samples = samples_of(benchmark)
    own = ledger_of(benchmark, samples)
    parent.require_fit(settings, description["settings"], benchmark, own, folder.path)
    description["continues"] = parent.continues
    description["data"]["history"] = parent.history(benchmark, samples)
    description["data"]["notes"] += parent.notes(benchmark, own)
    description["caveats"] += parent.caveats(benchmark, own)
    return joined(parent.ledger, own), None if folder.holds_progress() else Handover(parent, benchmark, own)


def _tell(description: Description, settings: Settings) -> None:
    if description["simulated"]:
        log.warning(SIMULATED)
    say(description["data"]["notes"] + settings.notes + settings.overruled, description["caveats"])


def _require_same_run(folder: RunFolder, settings: Settings, benchmark: Benchmark, run: Identity) -> None:
    folder.require_no_others_files()
    if folder.description.exists():
        changes = differences(Identity.of(folder.read_description()), settings, benchmark, run.parent)
        if changes and folder.holds_progress():
            raise InputError("\n".join([f"{folder.path}: holds a different run.", *changes, "Choose another --out."]))


def _write_start(folder: RunFolder, stored: Any, settings: Settings, ledger: Ledger, parent: Parent | None) -> None:
    write_json(folder.description, stored)
    write_text(folder.config, settings.gin())
    write_json(folder.ledger, {"format": FORMAT, **ledger}, compact=True)
    if parent:
        parent.copy_into(folder)


def execute(settings: Settings, out: str | Path | None = None) -> tuple[Results, Path]:
    """Train, resume, or find the run finished. Bad input is refused before anything is written."""
    if out and RunFolder(out).holds_progress():
        settings.adopt(RunFolder(out).read_description()["lacked"])
    with settings.bindings.active(), repeatable() if settings.run.deterministic else nullcontext():
        choose_device(settings.run.device)
        parent = Parent(settings, out) if settings.run.continues else None
        benchmark, strategy, watched = prepare(settings, parent)

        default = Path("runs", benchmark.name, f"{settings.run.method}", "+".join(benchmark.chosen_views))
        folder = RunFolder(out or default / f"seed{benchmark.seed}")
        if folder.holds_progress():
            if settings.adopt(folder.read_description()["lacked"]):
                return execute(settings, out)
            benchmark.fingerprint = fingerprint_like(folder.read_description()["data"]["fingerprint"], benchmark)

        description = describe(settings, benchmark, strategy)
        benchmark.criterion.told = description["caveats"]
        info = benchmark.prediction_info()
        recipe = info | store_model(info["model"], settings)
        ledger, handover = _go_on(parent, settings, benchmark, description, folder) if parent else (None, None)
        _tell(description, settings)

        with folder.locked() if is_first() else nullcontext():
            _require_same_run(folder, settings, benchmark, Identity.of(description))
            is_finished = folder.results.exists()
            require_agreement([description["settings"], benchmark.fingerprint, is_finished], "their run")
            if is_finished:
                log.info("This run is already finished.")
            else:
                if is_first():
                    ledger = ledger or ledger_of(benchmark, samples_of(benchmark))
                    _write_start(folder, {**description, "recipe": recipe}, settings, ledger, parent)
                _train(settings, benchmark, folder, strategy, description, handover, watched)
    results, *_ = from_each(folder.read_results() if is_first() else None)
    return results, folder.path
