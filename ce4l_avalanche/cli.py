"""The `ce4l` command. Each command imports what it needs, so that --help does not wait for torch."""

import argparse
import dataclasses
import gc
import importlib
import io
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from .arguments import make_parser
from .errors import InputError, RunError
from .messages import shown_on_the_terminal
from .paths import user_path

_RUN_FLAGS = ("data", "features", "split", "views", "seed", "epochs", "device")


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _open_layout(arguments: argparse.Namespace) -> Any:
    from .data.layouts import open_layout
    from .experiment.config.modules import import_asked
    from .experiment.config.names import Names

    names = Names([], import_asked(arguments.imports))
    layout = names.find(arguments.layout.removeprefix("@"), "--layout") if arguments.layout else None
    options = {name: getattr(arguments, name, None) for name in ("label", "split_column", "feature_key", "lmdb_dtype")}
    return open_layout(arguments.folder, arguments.features, arguments.split, layout, **options)


def _run(arguments: argparse.Namespace) -> int:
    from .engine.processes import is_first, joined
    from .experiment.api import continued_settings
    from .experiment.config.loading import load_settings, refuse_unused
    from .experiment.execution import choose_device, execute
    from .experiment.summary import answer, every_score

    flags = _given(arguments, *_RUN_FLAGS)
    if arguments.earlier:
        settings = continued_settings(
            arguments.earlier, arguments.out, arguments.gin, arguments.bind, arguments.imports, **flags
        )
    elif arguments.gin:
        settings = load_settings(arguments.gin, arguments.bind, arguments.imports, **flags)
    else:
        raise InputError("Give --gin FILE, or --from RUN to go on from a finished run.")
    refuse_unused(settings.unused)
    with joined(choose_device(settings.run.device)):
        with redirect_stdout(sys.stderr):  # Some of Avalanche's parts print.
            results, folder = execute(settings, arguments.out)
        if is_first():
            print((every_score if arguments.verbose else answer)(results, folder))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from .experiment.config.modules import import_asked
    from .experiment.diagnosis.check import check
    from .experiment.diagnosis.scenarios import known_scenarios

    report, damaged = check(_open_layout(arguments), known_scenarios(import_asked(arguments.imports)))
    print(report)
    return 2 if damaged else 0


def _simulate(arguments: argparse.Namespace) -> int:
    from .data.simulate.folder import simulate
    from .experiment.config.modules import import_asked
    from .experiment.diagnosis.scenarios import named_scenario

    if arguments.scenario is None:
        simulate(arguments.out, arguments.annotations, dim=arguments.dim, split=arguments.split)
    else:
        needs = named_scenario(arguments.scenario, import_asked(arguments.imports))
        simulate(arguments.out, arguments.annotations, needs.read, needs.footage, arguments.dim, arguments.split)
    print(f"Wrote SIMULATED data. Use it with --data {arguments.out}")
    return 0


def _record(arguments: argparse.Namespace) -> int:
    from .benchmarks.robots.recording import record

    record(**_given(arguments, "out", "tasks", "episodes", "size", "seed"))
    print(f"The demonstrations are in {arguments.out}. `ce4l extract` makes their features.")
    return 0


def _extract(arguments: argparse.Namespace) -> int:
    from .data.audit.folder import audit_extraction
    from .data.video.extract import Request
    from .experiment.extraction import extract_features

    if arguments.features:
        arguments.features.mkdir(parents=True, exist_ok=True)
    layout = _open_layout(arguments)
    request = Request(**_given(arguments, *(field.name for field in dataclasses.fields(Request))))
    done = extract_features(layout, request, arguments.device)
    print(
        f"{done.extracted} videos extracted, {done.up_to_date} up to date, {done.failed} failed. "
        f"See {layout.features_folder}"
    )
    notes = [] if arguments.shard else audit_extraction(_open_layout(arguments))
    for line in [*(f"Note: {note}." for note in notes), *done.problems]:
        print(line, file=sys.stderr)
    return 2 if done.problems else 0


def _import(arguments: argparse.Namespace) -> int:
    from .data.imports import Import, import_annotations

    found = Import(arguments.out, arguments.fps, arguments.first_frame)
    print(*import_annotations(arguments.format, list(map(user_path, arguments.files)), arguments.tier, found), sep="\n")
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    from .experiment.serving.predict import load_run
    from .experiment.serving.prediction_files import save_predictions

    run = load_run(arguments.run, arguments.imports, arguments.device)
    answers = run.predict(arguments.files, arguments.fps, arguments.question)
    for answer in answers:
        brief = {key: len(value) if key == "segments" else value for key, value in answer.items()}
        print(json.dumps(brief, ensure_ascii=False))
    for path in save_predictions(run, answers, arguments.out, arguments.files, arguments.question):
        print(f"Wrote {path}", file=sys.stderr)
    return 0


def _edit(arguments: argparse.Namespace) -> int:
    from .experiment.serving.learner import new_folder
    from .experiment.serving.predict import load_run

    new_folder(arguments.out)
    run = load_run(arguments.run, arguments.imports, arguments.device)
    if arguments.command == "teach":
        run.teach(**_given(arguments, "label", "files", "segments", "fps", "skip_gaps"))
    elif arguments.command == "forget":
        run.forget(arguments.data, arguments.where, arguments.features)
    else:
        run.merge(arguments.others)
    run.save(arguments.out)
    print(f"The model {run.results['edits'][-1]}. It is in {arguments.out}")
    return 0


def _live(arguments: argparse.Namespace) -> int:
    from .experiment.serving.live import watch
    from .experiment.serving.predict import load_run

    run = load_run(arguments.run, arguments.imports, arguments.device)
    form = arguments.format or ("v4l2" if Path(arguments.source).is_char_device() else None)
    with suppress(KeyboardInterrupt):  # That is how a camera is stopped.
        for event in watch(run, arguments.source, form, arguments.fps):
            print(json.dumps(event, ensure_ascii=False), flush=True)
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from .experiment.serving.export import export
    from .experiment.serving.predict import load_run

    for path in export(load_run(arguments.run, arguments.imports), arguments.out):
        print(f"Wrote {path}")
    return 0


def _tune(arguments: argparse.Namespace) -> int:
    from .experiment.studies.tuning import Tuning

    flags = _given(arguments, *_RUN_FLAGS)
    files, binds = arguments.gin, arguments.bind
    tuning = Tuning(arguments.out, files, binds, arguments.imports, flags, arguments.space, arguments.metric)
    print(tuning.run(arguments.trials, arguments.jobs))
    return 0


def _routers(arguments: argparse.Namespace) -> int:
    from .experiment.studies.routers import compare_routers

    flags = _given(arguments, "data", "features", "device")
    print(compare_routers(arguments.run, arguments.bind, arguments.imports, **flags))
    return 0


def _plan_grid(arguments: argparse.Namespace) -> list[Any]:
    from .experiment.studies.grid_plan import PAPER_METHODS, GridPlan, paper_views

    preset: dict[Any, Any] = paper_views() if arguments.preset else {}
    return GridPlan(
        out=arguments.out,
        views={name: arguments.views or preset.get(name, [None]) for name in arguments.scenarios or preset or [None]},
        methods=arguments.methods or PAPER_METHODS,
        seeds=arguments.seeds or ([0, 1, 2] if preset else [None]),
        sweeps=arguments.sweep,
        binds=arguments.bind,
        imports=arguments.imports,
        flags=_given(arguments, "data", "features", "split", "epochs", "device"),
    ).cells()


def _grid(arguments: argparse.Namespace) -> int:
    from .experiment.studies import grid, slurm

    out = arguments.out
    if arguments.processes != 1 and not arguments.slurm:
        raise InputError("--processes needs --slurm. On this machine, start each run with torchrun.")
    if arguments.scenarios or arguments.preset or arguments.methods:
        cells = _plan_grid(arguments)
    elif not arguments.status:
        raise InputError("Give --scenarios or --preset, or --status with the --out of an earlier grid.")
    elif not (cells := grid.stored_cells(out)):
        raise InputError(f"{out}: holds no grid. Give --status the --out of an earlier grid.")
    if arguments.status or arguments.dry_run:
        print(grid.status_view(cells, commands=arguments.dry_run))
        return 0
    grid.remember(out, cells)
    todo = [cell for cell in cells if cell.status() not in ("finished", "running")]
    if arguments.slurm and todo:
        job = ", ".join(
            slurm.submit(todo, out, arguments.minutes, arguments.jobs, arguments.sbatch, arguments.processes)
        )
        print(f"Submitted {len(todo)} runs as Slurm job {job}. Follow them with: ce4l grid --status --out {out}")
        return 0
    failures = grid.run_locally(todo, arguments.jobs)
    print(grid.status_view(cells))
    return 1 if failures else 0


def _report(arguments: argparse.Namespace) -> int:
    from .experiment.store.folder import read_runs
    from .reporting.report import write_report

    runs, problems = read_runs(arguments.folder)
    write_report(runs, problems, arguments.folder)
    print(_way_to_the_report(arguments.folder))
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    from .experiment.studies.compare import Comparison
    from .reporting.render import as_text

    options = _given(arguments, *(field.name for field in dataclasses.fields(Comparison)))
    with redirect_stdout(sys.stderr):
        sections = Comparison(**{name: value for name, value in options.items() if value is not None}).run()
    print(*map(as_text, sections), _way_to_the_report(arguments.out), sep="\n\n")
    return 0


def _way_to_the_report(folder: Path) -> str:
    return f"Open {folder / 'report' / 'index.html'}. The tables are beside it as Markdown, CSV and LaTeX."


def _doctor(arguments: argparse.Namespace) -> int:
    from .experiment.diagnosis.doctor import doctor
    from .experiment.execution import choose_device

    return 0 if doctor(choose_device(arguments.device), arguments.scenarios, arguments.speed_ups) else 1


_COMMANDS = {
    "compare": _compare,
    "run": _run,
    "tune": _tune,
    "check": _check,
    "simulate": _simulate,
    "record": _record,
    "extract": _extract,
    "import": _import,
    "predict": _predict,
    "live": _live,
    "teach": _edit,
    "forget": _edit,
    "merge": _edit,
    "export": _export,
    "routers": _routers,
    "grid": _grid,
    "report": _report,
    "doctor": _doctor,
}
_OUT_OF_MEMORY = (
    "out of memory. Lower Run.batch_size, Run.eval_batch_size or --jobs, or for segmentation raise "
    "ContinualSegmentation.stride. The last checkpoint, if any, is whole."
)


def _is_out_of_memory(error: Exception) -> bool:
    """On the CPU, torch raises a plain RuntimeError."""
    signs = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc", "alloc_failed")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def _import_avalanche() -> None:
    """Searching what it imports for garbage would take seconds, both now and when the process ends."""
    warnings.filterwarnings("ignore", "no QP solver found")  # About a strategy that we do not use.
    if "avalanche" not in sys.modules:
        gc.disable()
        importlib.import_module("avalanche")
        gc.freeze()
        gc.enable()


def serve() -> None:
    """The process from which `grid` and `tune` start their runs."""
    _import_avalanche()
    from .experiment.studies import launcher

    launcher.serve(main)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 2 for a mistake in the input, and 1 for a run that failed."""
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        vars(arguments).update({name: user_path(v) for name, v in vars(arguments).items() if isinstance(v, Path)})
        _import_avalanche()
        with shown_on_the_terminal():
            return _COMMANDS[arguments.command](arguments)
    except InputError as error:
        message, code = str(error), 2
    except (FloatingPointError, RunError) as error:
        message, code = str(error), 1
    except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        message, code = f"{error.filename}: {error.strerror}. Give a folder that you can write to.", 2
    except OSError as error:
        message, code = f"{error}. Check the path and the free space; the last checkpoint, if any, is whole.", 1
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        message, code = _OUT_OF_MEMORY, 1
    except KeyboardInterrupt:
        message, code = "interrupted. The same command carries on from where it last saved.", 130
    print(f"ce4l: {message}", file=sys.stderr)
    return code
