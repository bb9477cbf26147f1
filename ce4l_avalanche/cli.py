"""The `ce4l` command. Each command imports what it needs, so that --help does not wait for torch."""

import argparse
import dataclasses
import io
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .errors import InputError, suggest


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _split(text: str) -> int | str:
    """A number, as in gin, so that both ways to ask make the same run."""
    return int(text) if text.isdecimal() and text == str(int(text)) else text


def _open_layout(arguments: argparse.Namespace) -> Any:
    from .data.layouts import open_layout
    from .experiment.gin_names import Names
    from .experiment.modules import import_asked

    names = Names([], import_asked(arguments.imports))
    layout = names.find(arguments.layout.removeprefix("@"), "--layout") if arguments.layout else None
    return open_layout(arguments.folder, arguments.features, arguments.split, layout)


def _run(arguments: argparse.Namespace) -> int:
    from .experiment.api import continued_settings
    from .experiment.config import load_settings, refuse_unused
    from .experiment.execution import execute

    flags = _given(arguments, "data", "features", "split", "views", "seed", "epochs", "device")
    if arguments.earlier:
        settings = continued_settings(arguments.earlier, arguments.gin, arguments.bind, arguments.imports, **flags)
    elif arguments.gin:
        settings = load_settings(arguments.gin, arguments.bind, arguments.imports, **flags)
    else:
        raise InputError("Give --gin FILE, or --from RUN to go on from a finished run.")
    refuse_unused(settings.unused)
    execute(settings, arguments.out)
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from .experiment.check import check
    from .experiment.modules import import_asked
    from .experiment.scenarios import known_scenarios

    report, damaged = check(_open_layout(arguments), known_scenarios(import_asked(arguments.imports)))
    print(report)
    return 2 if damaged else 0


def _simulate(arguments: argparse.Namespace) -> int:
    from .data.simulate.folder import simulate
    from .experiment.modules import import_asked
    from .experiment.scenarios import named_scenario

    if arguments.scenario is None:
        simulate(arguments.out, arguments.annotations, dim=arguments.dim, split=arguments.split)
    else:
        scenario = named_scenario(arguments.scenario, import_asked(arguments.imports))
        simulate(
            arguments.out,
            arguments.annotations,
            scenario.read,
            scenario.can_read_footage,
            arguments.dim,
            arguments.split,
        )
    print(f"Wrote SIMULATED data. Use it with --data {arguments.out}")
    return 0


def _extract(arguments: argparse.Namespace) -> int:
    from .data.video.extract import Request, extract
    from .experiment.execution import choose_device
    from .experiment.modules import import_asked

    def find_class(module: str, name: str) -> object:
        (imported,) = import_asked([module], "--encoder")
        if not hasattr(imported, name):
            raise InputError(f"--encoder {module}:{name}: that module has no {name}.{suggest(name, vars(imported))}")
        return getattr(imported, name)

    if arguments.features:
        arguments.features.mkdir(parents=True, exist_ok=True)
    layout = _open_layout(arguments)
    request = Request(**_given(arguments, *(field.name for field in dataclasses.fields(Request))))
    if ".py:" in request.encoder:  # It is recorded by its module's name, which holds on any machine.
        file, _, name = request.encoder.rpartition(":")
        request.encoder = f"{import_asked([file], '--encoder')[0].__name__}:{name}"
    done = extract(layout, request, choose_device(arguments.device), find_class)
    print(
        f"{done.extracted} videos extracted, {done.up_to_date} up to date, {len(done.problems)} failed. "
        f"See {layout.features_folder}"
    )
    notes = [] if arguments.shard else _open_layout(arguments).review_features()
    for line in [*(f"Note: {note}." for note in notes), *done.problems]:
        print(line, file=sys.stderr)
    return 2 if done.problems else 0


def _predict(arguments: argparse.Namespace) -> int:
    from .experiment.predict import load_run, save_predictions

    run = load_run(arguments.run, arguments.imports)
    answers = run.predict(arguments.files, arguments.fps, arguments.question)
    for answer in answers:
        brief = {key: len(value) if key == "segments" else value for key, value in answer.items()}
        print(json.dumps(brief, ensure_ascii=False))
    for path in save_predictions(run, answers, arguments.out):
        print(f"Wrote {path}", file=sys.stderr)
    return 0


def _routers(arguments: argparse.Namespace) -> int:
    from .experiment.routers import compare_routers

    flags = _given(arguments, "data", "features", "device")
    print(compare_routers(arguments.run, arguments.bind, arguments.imports, **flags))
    return 0


def _plan_grid(arguments: argparse.Namespace) -> list[Any]:
    from .experiment.grid_plan import PAPER_METHODS, GridPlan, paper_views

    preset = paper_views() if arguments.preset else {}
    return GridPlan(
        out=arguments.out,
        views={name: arguments.views or preset.get(name, [None]) for name in arguments.scenarios or preset},
        methods=arguments.methods or PAPER_METHODS,
        seeds=arguments.seeds or ([0, 1, 2] if preset else [0]),
        sweeps=arguments.sweep,
        binds=arguments.bind,
        imports=arguments.imports,
        flags=_given(arguments, "data", "features", "split", "epochs", "device"),
    ).cells()


def _grid(arguments: argparse.Namespace) -> int:
    from .experiment import grid

    out = arguments.out
    use_gpus = arguments.device != "cpu"
    if arguments.scenarios or arguments.preset:
        cells = _plan_grid(arguments)
    elif not arguments.status or not (cells := grid.stored_cells(out)):
        raise InputError("Give --scenarios or --preset, or --status with the --out of an earlier grid.")
    if arguments.status or arguments.dry_run:
        print(grid.status_view(cells, commands=arguments.dry_run))
        return 0
    grid.remember(out, cells)
    todo = [cell for cell in cells if cell.status() not in ("finished", "running")]
    if arguments.slurm and todo:
        job = grid.submit(todo, out, arguments.minutes, arguments.jobs, use_gpus, arguments.sbatch)
        print(f"Submitted {len(todo)} runs as Slurm job {job}. Follow them with: ce4l grid --status --out {out}")
        return 0
    failures = grid.run_locally(todo, arguments.jobs, use_gpus)
    print(grid.status_view(cells))
    return 1 if failures else 0


def _report(arguments: argparse.Namespace) -> int:
    from .experiment.folder import read_runs
    from .reporting.report import write_report

    runs, problems = read_runs(arguments.folder)
    out = write_report(runs, problems, arguments.folder)
    print(f"Open {out / 'index.html'}. The tables are beside it as Markdown, CSV and LaTeX.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ce4l", description="Continual learning on first- and third-person video.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(handler: Any, text: str) -> Any:
        sub = commands.add_parser(handler.__name__.strip("_"), help=text, description=text, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        sub.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module with parts of your own, by name or as a .py file; may repeat",
        )
        return sub.add_argument

    def data_options(add: Any) -> None:
        add("--bind", action="append", default=[], metavar="Name.param=value", help="a gin binding; may repeat")
        add("--data", metavar="DIR", help="the data folder (default: $CE4L_DATA, or else the simulated demo)")
        add("--features", metavar="DIR", help="the features' folder or file, if not in the data folder")
        add("--device", choices=["auto", "cpu", "cuda"], help="default: auto, which takes CUDA if there is one")

    def split_option(add: Any) -> None:
        add("--split", type=_split, metavar="N", help="which split, where the data set has several")

    def layout_option(add: Any) -> None:
        split_option(add)
        add("--layout", metavar="CLASS", help="the layout that reads the folder, if more than one recognises it")

    add = command(_run, "train and score one method on one scenario, or resume that")
    add("--gin", action="append", default=[], metavar="FILE", help="a gin file of yours or a bundled one; may repeat")
    add("--from", dest="earlier", metavar="RUN", help="go on from a finished run, with the tasks that are new to it")
    data_options(add)
    split_option(add)
    add("--out", type=Path, metavar="DIR", help="default: runs/<scenario>/<method>/<views>/seed<N>")
    add("--views", help="the views to train on, such as ego, exo or ego+exo (default: all)")
    add("--seed", type=int, metavar="N")
    add("--epochs", type=int, metavar="N", help="for each task")

    add = command(_check, "say what a data folder holds, what is wrong, and which scenarios can run")
    add("folder", type=Path, metavar="DIR")
    add("--features", type=Path, metavar="DIR", help="the features' folder or file, if not in the data folder")
    layout_option(add)

    add = command(_simulate, "write a data folder with stand-in features")
    add("out", type=Path, metavar="OUT")
    add("--annotations", type=Path, metavar="DIR", help="a data set, for its real labels (default: invented ones)")
    split_option(add)
    add("--scenario", metavar="NAME", help="only what this scenario needs (default: all)")
    add("--dim", type=int, default=64, metavar="N", help="the features' width (default: 64)")

    add = command(_extract, "turn videos into features")
    add("folder", type=Path, metavar="DIR")
    add(
        "--encoder",
        default="ViT-B-16:openai",
        metavar="NAME",
        help="open_clip's MODEL:TAG, timm/NAME, hf/NAME, torchvision/NAME or MODULE:CLASS (default: %(default)s)",
    )
    add("--weights", type=Path, metavar="FILE", help="a local state dict, in place of the download")
    add("--fps", type=float, default=5.0, help="feature rows a second (default: 5)")
    add("--features", type=Path, metavar="DIR", help="where to write (default: inside the data folder)")
    add("--window", type=int, metavar="N", help="frames that a video model sees for a row (default: as it was trained)")
    add("--step-seconds", type=float, metavar="S", help="the time between those frames (default: 2 / window)")
    add("--causal", action="store_true", help="end the window at its row, as anticipation and planning need")
    add("--shard", metavar="I/N", help="extract only every N-th video, so that N processes can share the folder")
    add("--redo", action="store_true", help="extract again what the first release extracted")
    layout_option(add)
    add("--batch-size", type=int, default=32, metavar="N", help="frames at once (default: 32)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")

    add = command(_predict, "apply a finished run to new features or videos")
    add("run", type=Path, metavar="RUN")
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--out", type=Path, default=Path("predictions"), metavar="DIR", help="default: predictions")
    add(
        "--fps",
        type=float,
        help="rows a second of feature files, or the rate of a folder of images (default: as in training)",
    )
    add("--question", help="for a video-language run")

    add = command(_routers, "compare routers and mixtures on a finished VISTA run, without training")
    add("run", type=Path, metavar="RUN")
    data_options(add)

    add = command(_grid, "run scenarios x methods x views x seeds, here or on Slurm")
    add("--preset", choices=["paper"], help="the paper's 486 runs; the next four options narrow it")
    add("--scenarios", nargs="+", metavar="NAME", help="bundled names, or gin files")
    add("--methods", nargs="+", metavar="NAME", help="bundled names, or gin files (default: the paper's nine)")
    add("--views", nargs="+", metavar="VIEWS", help="such as: ego exo ego+exo (default: all together)")
    add("--seeds", nargs="+", type=int, metavar="N", help="default: 0")
    add("--sweep", action="append", default=[], metavar="Name.param=[a,b]", help="one more axis; may repeat")
    data_options(add)
    split_option(add)
    add("--epochs", type=int, metavar="N")
    add("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    add("--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU; on Slurm, 256)")
    add("--slurm", action="store_true", help="submit one job array")
    add("--minutes", type=int, default=1440, metavar="N", help="Slurm's time limit, after which a run is requeued")
    add("--sbatch", action="append", default=[], metavar="NAME=VALUE", help="such as partition=gpu; may repeat")
    add("--dry-run", action="store_true", help="print the commands and stop")
    add("--status", action="store_true", help="print each run's state and stop")

    command(_report, "make tables and plots of the finished runs below DIR")("folder", type=Path, metavar="DIR")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 2 for a mistake in the input, and 1 for a run that failed."""
    arguments = _parser().parse_args(argv)
    warnings.filterwarnings("ignore", "no QP solver found")  # Avalanche's import, about a strategy we do not use.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.handler(arguments)
    except InputError as error:
        message, code = str(error), 2
    except FloatingPointError as error:
        message, code = str(error), 1
    except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        message, code = f"{error.filename}: {error.strerror}. Give a folder that you can write to.", 2
    except OSError as error:
        message, code = f"{error}. Check the path and the free space; the last checkpoint, if any, is whole.", 1
    except KeyboardInterrupt:
        message, code = "interrupted. The same command carries on from where it last saved.", 130
    print(f"ce4l: {message}", file=sys.stderr)
    return code
