"""Which runs a grid has."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import benchmarks
from ...benchmarks import Benchmark
from ...errors import InputError, require_range
from ...roles import Role
from ..config.loading import load_settings, read_statements, refuse_unused
from ..config.names import Names
from ..config.settings import Settings
from ..config.statements import Binding, Import, find_gin, parse_text
from ..config.writing import literal
from ..description import differences
from ..execution import prepare
from ..store.folder import RunFolder
from ..store.identity import Identity
from .grid import Cell

MAX_RUNS = 10_000
BENCHMARKS_KEPT = 4
PAPER_METHODS = ["joint", "finetune", "er", "derpp", "ewc", "lwf", "l2p", "sprompt", "vista"]


def paper_views() -> dict[str, Sequence[str]]:
    """The paper's scenarios by name, each with the training views of its runs."""
    in_paper = [scenario for scenario in benchmarks.BUILT_IN.values() if scenario.paper_views]
    return {name: scenario.paper_views for scenario in in_paper for name in scenario.variants or [scenario.name]}


def swept_bindings(text: str) -> list[str]:
    """Name.parameter=[a, b] as one binding for each value."""
    try:
        (binding,) = parse_text(text, "--sweep")
    except ValueError:
        binding = None
    if not isinstance(binding, Binding) or not isinstance(binding.value, list | tuple) or not binding.value:
        raise InputError(f"--sweep {text!r}: write a name and a list, as in 'VISTAPlugin.rank=[8, 16, 32]'.")
    return [f"{text.partition('=')[0].strip()}={literal(value)}" for value in binding.value]


def named_gin(kind: str, name: str) -> Path:
    return find_gin(name if name.endswith(".gin") else f"gin/{kind}/{name}.gin").absolute()


def gin_name(file: Path) -> str:
    """The file that `tune` writes goes by its folder's name."""
    return file.parent.name if file.name == "best.gin" else file.stem


def _folder_name(method: Path, swept: Sequence[str]) -> str:
    return ",".join(
        [gin_name(method), *(re.sub(r"[^\w.=+-]+", "_", text.replace("@", "")).strip("_") for text in swept)]
    )


def _require_one_scenario(files: Sequence[Path], binds: Sequence[str]) -> None:
    """A complete file, such as best.gin, names its own scenario, and would silently replace the grid's."""
    named = []
    for file in files:
        bindings = [statement for statement in read_statements([file]) if isinstance(statement, Binding)]
        chosen = [b.value for b in bindings if (b.owner, b.parameter) == ("Run", "scenario")]
        named += [getattr(value, "name", "").rpartition(".")[2] for value in chosen[-1:]]
    if not named and len(files) == 1 and not any("Run.scenario" in text for text in binds):
        raise InputError(f"{files[0].name} names no scenario. Give the grid --scenarios and --data.")
    if len(set(named)) > 1:
        raise InputError(f"{files[-1]}: is for {named[-1]}, and not {named[0]}. Leave out --scenarios.")


def refuse_overruled(settings: Settings) -> None:
    if settings.overruled:
        raise InputError(f"{settings.overruled[0]}, which would then have no effect. Give only one of the two.")


@dataclass
class GridPlan:
    """The arguments of `ce4l grid`. A binding applies to the runs that use what it names."""

    out: Path
    views: Mapping[str | None, Sequence[str | None]]
    """The training views of each scenario. None leaves the scenario, or the views, to the files and bindings."""
    methods: Sequence[str]
    seeds: Sequence[int | None]
    sweeps: Sequence[str]
    binds: Sequence[str]
    imports: Sequence[str]
    flags: dict[str, Any]
    _benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    """The last few ways to read the data, so that each is read only once."""
    _startable: set[str] = field(default_factory=set)

    def cells(self) -> list[Cell]:
        axes = [swept_bindings(text) for text in self.sweeps]
        count = sum(map(len, self.views.values())) * len(self.methods) * len(self.seeds) * math.prod(map(len, axes))
        if count > MAX_RUNS:
            raise InputError(f"The grid has {count:,} runs, more than the limit of {MAX_RUNS:,}. Split it.")
        every_module = [*self.imports, *self._modules_of_all_files()]
        cells: dict[Path, Cell] = {}
        unused: dict[str, Binding] = {}
        used = set()
        for scenario, swept, method in itertools.product(self.views, itertools.product(*axes), self.methods):
            files = [*([named_gin("scenarios", scenario)] if scenario else []), named_gin("methods", method)]
            binds = {f"--bind {text!r}": text for text in (*self.binds, *swept)}
            _require_one_scenario(files, self.binds)
            trial = load_settings(files, list(binds.values()), every_module, **self.flags)
            idle = {binding.where: binding for binding in trial.unused}
            kept = [text for where, text in binds.items() if where not in idle]
            unused |= idle
            used |= set(binds) - set(idle)
            folder = self.out.absolute() / (gin_name(files[0]) if scenario else "")
            folder /= _folder_name(files[-1], [text for text in swept if text in kept])
            for view, seed in itertools.product(self.views[scenario], self.seeds):
                cell = self._cell(folder, files, kept, view, seed)
                if cells.setdefault(cell.out, cell) != cell:
                    raise InputError(
                        f"Two runs would share {cell.out}. Give their gin files or swept values distinct names."
                    )
        refuse_unused([binding for where, binding in unused.items() if where not in used])
        return list(cells.values())

    def _modules_of_all_files(self) -> list[str]:
        """A binding may name a class that only one of the methods' files imports."""
        files = [named_gin("scenarios", name) for name in self.views if name]
        files += [named_gin("methods", name) for name in self.methods]
        imports = [statement for statement in read_statements(files) if isinstance(statement, Import)]
        return [module.__name__ for module in Names(imports).modules]

    def _cell(self, folder: Path, files: list[Path], binds: list[str], view: str | None, seed: int | None) -> Cell:
        settings = load_settings(files, binds, self.imports, **self.flags, views=view, seed=seed)
        refuse_overruled(settings)
        run = settings.run
        options = self.flags | {"data": run.data, "features": run.features, "views": view, "seed": run.seed}
        arguments = [f"--gin={file}" for file in files]
        arguments += [f"--import={name}" for name in self.imports]
        arguments += [f"--bind={text}" for text in binds]
        arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
        tuned_on = run.views if files[-1].name == "best.gin" else None
        out = RunFolder(folder / (view or tuned_on or "all") / f"seed{run.seed}")
        if out.holds_progress():
            settings.adopt(out.read_description()["lacked"])
        cell = Cell(out.path, arguments, False, run.device != "cpu", run.checkpoint_minutes)
        try:
            with settings.bindings.active():
                if out.results.exists():
                    cell.stale = bool(differences(Identity.of(out.read_results()), settings, self._benchmark(settings)))
                else:
                    self._require_startable(settings, str([files, binds, view]))
        except InputError as error:
            raise InputError(f"{out.path.relative_to(self.out.absolute())} could not start. {error}") from None
        return cell

    def _benchmark(self, settings: Settings) -> Benchmark:
        """One serves all seeds, unless it matters which task comes first."""
        run = settings.run
        roles = settings.roles()
        shared = {name: value for name, value in settings.flat().items() if Role.METHOD not in roles[name]}
        if not run.later_views:
            del shared["Run.seed"], shared["Run.order_seed"]
        key = str([shared, run.data, run.features, literal(run.layout), literal(settings.scenario.keywords)])
        if key not in self._benchmarks:
            self._benchmarks = dict(list(self._benchmarks.items())[-BENCHMARKS_KEPT:])
            self._benchmarks[key] = settings.make_benchmark()
        return self._benchmarks[key]

    def _require_startable(self, settings: Settings, key: str) -> None:
        """The machine that plans a grid may lack the GPU that runs it."""
        require_range(0, 2**32 - 1, seed=settings.run.seed, order_seed=settings.run.order_seed)
        if settings.run.continues:
            raise InputError("A grid cannot continue a run. Use ce4l run --from.")
        benchmark = self._benchmark(settings)
        if key not in self._startable:
            settings.run.device = "cpu"
            prepare(settings, benchmark=benchmark)
            self._startable.add(key)
