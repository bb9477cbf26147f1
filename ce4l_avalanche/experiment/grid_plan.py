"""Which runs a grid has."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import benchmarks
from ..data.layouts import open_layout
from ..errors import InputError
from .config import load_settings, read_statements, refuse_unused
from .description import Choices, identify
from .folder import RunFolder, run_differences
from .gin_files import Binding, Import, find_gin, parse_text
from .gin_names import Names
from .gin_text import literal
from .grid import Cell
from .settings import Settings

MAX_RUNS = 10_000
PAPER_METHODS = ["joint", "finetune", "er", "derpp", "ewc", "lwf", "l2p", "sprompt", "vista"]


def paper_views() -> dict[str, Sequence[str]]:
    """The paper's scenarios by name, each with the training views of its runs."""
    in_paper = [scenario for scenario in benchmarks.BUILT_IN.values() if scenario.paper_views]
    return {name: scenario.paper_views for scenario in in_paper for name in scenario.variants or [scenario.name]}


def _sweep(text: str) -> list[str]:
    """Name.parameter=[a, b] as one binding for each value."""
    try:
        (binding,) = parse_text(text, "--sweep")
    except ValueError:
        binding = None
    if not isinstance(binding, Binding) or not isinstance(binding.value, list | tuple) or not binding.value:
        raise InputError(f"--sweep {text!r}: write a name and a list, as in 'VISTAPlugin.rank=[8, 16, 32]'.")
    return [f"{text.partition('=')[0].strip()}={literal(value)}" for value in binding.value]


def _gin(kind: str, name: str) -> Path:
    return find_gin(name if name.endswith(".gin") else f"gin/{kind}/{name}.gin").absolute()


def _folder_name(method: Path, swept: Sequence[str]) -> str:
    return ",".join([method.stem, *(re.sub(r"[^\w.=+-]+", "_", text.replace("@", "")).strip("_") for text in swept)])


@dataclass
class GridPlan:
    """The arguments of `ce4l grid`. A binding applies to the runs that use what it names."""

    out: Path
    views: dict[str, Sequence[str | None]]
    """The training views of each scenario."""
    methods: Sequence[str]
    seeds: Sequence[int]
    sweeps: Sequence[str]
    binds: Sequence[str]
    imports: Sequence[str]
    flags: dict[str, Any]
    _choices: dict[str, Choices] = field(default_factory=dict)
    """For each way to read the data, so that it is read only once."""

    def cells(self) -> list[Cell]:
        axes = [_sweep(text) for text in self.sweeps]
        count = sum(map(len, self.views.values())) * len(self.methods) * len(self.seeds) * math.prod(map(len, axes))
        if count > MAX_RUNS:
            raise InputError(f"The grid has {count:,} runs, more than the limit of {MAX_RUNS:,}. Split it.")
        every_module = [*self.imports, *self._modules_of_all_files()]
        cells: dict[Path, Cell] = {}
        unused: dict[str, Binding] = {}
        used = set()
        for scenario, method, swept in itertools.product(self.views, self.methods, itertools.product(*axes)):
            files = [_gin("scenarios", scenario), _gin("methods", method)]
            binds = {f"--bind {text!r}": text for text in (*self.binds, *swept)}
            trial = load_settings(files, list(binds.values()), every_module, **self.flags)
            idle = {binding.where: binding for binding in trial.unused}
            kept = [text for where, text in binds.items() if where not in idle]
            unused |= idle
            used |= set(binds) - set(idle)
            folder = self.out.absolute() / files[0].stem / _folder_name(files[1], [t for t in swept if t in kept])
            for view, seed in itertools.product(self.views[scenario], self.seeds):
                cell = self._cell(folder / (view or "all") / f"seed{seed}", files, kept, view, seed)
                if cells.setdefault(cell.out, cell) != cell:
                    raise InputError(
                        f"Two runs would share {cell.out}. Give their gin files or swept values distinct names."
                    )
        refuse_unused([binding for where, binding in unused.items() if where not in used])
        if trial.run.data is not None:
            open_layout(trial.run.data, trial.run.features, trial.run.split, trial.run.layout)
        return list(cells.values())

    def _modules_of_all_files(self) -> list[str]:
        """A binding may name a class that only one of the methods' files imports."""
        files = [_gin("scenarios", name) for name in self.views] + [_gin("methods", name) for name in self.methods]
        imports = [statement for statement in read_statements(files) if isinstance(statement, Import)]
        return [module.__name__ for module in Names(imports).modules]

    def _cell(self, path: Path, files: list[Path], binds: list[str], view: str | None, seed: int) -> Cell:
        settings = load_settings(files, binds, self.imports, **self.flags, views=view, seed=seed)
        settings.make_plugins()  # They check their own settings.
        run = settings.run
        options = self.flags | {"data": run.data, "features": run.features, "views": view, "seed": seed}
        arguments = [f"--gin={file}" for file in files]
        arguments += [f"--import={name}" for name in self.imports]
        arguments += [f"--bind={text}" for text in binds]
        arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
        return Cell(path, arguments, self._is_stale(RunFolder(path), settings))

    def _is_stale(self, folder: RunFolder, settings: Settings) -> bool:
        """Whether the folder holds a finished run that `ce4l run` would call a different one."""
        if not folder.results.exists():
            return False
        settings.keep_released(folder.read_results())
        run = settings.run
        of_scenario = literal(settings.scenario), literal(settings.scenario.keywords)
        of_layout = literal(run.layout), literal(getattr(run.layout, "keywords", None))
        of_stream = [literal(run.stream), literal(getattr(run.stream, "keywords", None)), run.holdout, run.online]
        key = str([*of_scenario, *of_stream, run.data, run.features, of_layout, run.split, run.tasks, run.views])
        if key not in self._choices:
            with settings.bindings.active():
                self._choices[key] = Choices.of(settings.make_benchmark())
        wanted = identify(settings, self._choices[key])
        return bool(run_differences(folder.read_results(), wanted, settings.defaults()))
