"""What `ce4l compare` will run: the problem, and each method under each budget."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...benchmarks import Benchmark
from ...data.layouts import open_layout
from ...data.video.extract import Request
from ...engine.strategy import Strategy, takes_steps
from ...errors import InputError, UnsuitableError, raise_problems
from ...messages import log, note
from ...paths import user_path
from ...sizes import byte_count, exact_size
from ..config.baselines import frames_for_baselines
from ..config.loading import load_settings, refuse_unused
from ..config.settings import Settings
from ..config.statements import BUNDLED, find_gin
from ..execution import choose_device, prepare
from ..extraction import extract_features
from ..summary import SIMULATED
from .entrants import ENTRANTS, USUAL, Entrant
from .grid_plan import gin_name, named_gin, refuse_overruled
from .tuning import Tuning

NO_BUDGET = "none"
HOLDOUT = 0.2


class Entry(NamedTuple):
    """One method under one budget."""

    name: str
    budget: str
    files: list[Path]
    binds: list[str]
    tuning: Tuning | None


def _as_list(one_or_more: Any) -> list[Any]:
    return list(one_or_more) if isinstance(one_or_more, list | tuple | range) else [one_or_more]


def _setting(text: str) -> str:
    return text.partition("=")[0].strip()


def _entrant(file: Path) -> Entrant:
    return ENTRANTS.get(file.stem, Entrant()) if file.is_relative_to(BUNDLED) else Entrant()


def _scenario_file(name: str) -> Path:
    """Some bundled scenarios have settings for comparisons."""
    with suppress(InputError):
        return find_gin(f"gin/compare/{name}.gin").absolute()
    return named_gin("scenarios", name)


@dataclass
class Lineup:
    """The arguments of `compare`."""

    data: str | Path
    out: Path
    encoder: str | None = None
    fps: float | None = None
    scenario: str = "recognition"
    by: str | None = None
    methods: Sequence[str] | None = None
    memory: Any = "8MB"
    tune: int = 0
    seeds: Sequence[int] = (0, 1, 2)
    label: str | None = None
    split_column: str | None = None
    binds: Sequence[str] = ()
    features: str | Path | None = None
    split: str | int | None = None
    epochs: int | None = None
    device: str | None = None
    jobs: int | None = None
    imports: Sequence[Any] = ()

    def __post_init__(self) -> None:
        self.out = user_path(self.out)
        self.scenario = str(self.scenario)
        self.binds, self.seeds = _as_list(self.binds), _as_list(self.seeds)
        self.imports = [str(module) for module in _as_list(self.imports)]
        sizes = (NO_BUDGET if str(size).lower() == NO_BUDGET else size for size in _as_list(self.memory))
        self._budgets = list(dict.fromkeys(s if s == NO_BUDGET else exact_size(byte_count(s)) for s in sizes))
        self._flags: dict[str, Any] = {"data": str(self.data), "features": self.features and str(self.features)}
        self._flags |= {name: getattr(self, name) for name in ("split", "epochs", "device")}
        self._files = [_scenario_file(self.scenario)]
        columns = {"Run.label": self.label, "Run.split_column": self.split_column}
        self._of_problem = [f"{name}={column!r}" for name, column in columns.items() if column is not None]
        self._tunings: dict[str, Tuning] = {}

    def settings(self, files: Sequence[Path], binds: Sequence[str]) -> Settings:
        settings = load_settings(files, binds, self.imports, **self._flags)
        refuse_overruled(settings)
        return settings

    def _of_the_problem(self) -> Settings:
        return self.settings([*self._files, named_gin("methods", "finetune")], [*self._of_problem, *self.binds])

    def _extract(self) -> None:
        run = self._of_the_problem().run
        if run.features:
            Path(run.features).mkdir(parents=True, exist_ok=True)
        layout = open_layout(
            self.data, run.features, run.split, run.layout, run.label, run.split_column, run.feature_key
        )
        request = Request(f"{self.encoder}") if self.fps is None else Request(f"{self.encoder}", fps=self.fps)
        done = extract_features(layout, request, run.device)
        raise_problems(done.problems)
        log.info("%d videos extracted, %d up to date.", done.extracted, done.up_to_date)

    def _benchmark(self) -> Benchmark:
        settings = self._of_the_problem()
        with settings.bindings.active():
            return settings.make_benchmark()

    def _read_problem(self) -> Benchmark:
        """This checks the data, and settles the stream and the headline."""
        if self.by is not None and self.by.strip().lower() == "class":
            self._of_problem += ["Run.stream=@ByClass()"]
        elif self.by is not None:
            self._of_problem += ["Run.stream=@ByColumn()", f"ByColumn.name={self.by!r}"]
        benchmark = self._benchmark()
        if len(benchmark.tasks) < 2:
            raise InputError(
                f"{self.data}: has one task, so there is nothing to forget. "
                "Give --by class, or --by COLUMN with a column of videos.csv."
            )
        if any(metric.name == "auc" for metric in benchmark.metrics) and self._files[0].is_relative_to(BUNDLED):
            self._files.append(find_gin("gin/compare/two_classes.gin").absolute())
            benchmark = self._benchmark()
        if benchmark.simulated:
            log.warning(SIMULATED)
        for text in benchmark.notes:
            note(text)
        return benchmark

    def _not_bound(self, texts: Sequence[str]) -> list[str]:
        """The user's bindings come before ours."""
        return [text for text in texts if _setting(text) not in map(_setting, self.binds)]

    def _start(self, files: list[Path], binds: list[str], benchmark: Benchmark) -> tuple[Settings, Strategy]:
        """A run's parts, made here only to see that they can be."""
        settings = self.settings(files, binds)
        settings.run.device = "cpu"
        is_bundled = files[-1].is_relative_to(BUNDLED)  # A file of the user's may change the head, or more.
        with settings.bindings.active():
            return settings, prepare(settings, benchmark=benchmark if is_bundled else None)[1]

    def _with_tuning(self, entry: Entry, settings: Settings, strategy: Strategy, benchmark: Benchmark) -> Entry:
        """The first trial changes nothing. A method that the budget does not size is tuned once for all budgets."""
        values = settings.flat()
        space = _entrant(entry.files[-1]).space(values)
        if takes_steps(strategy) and (rate := values.get(name := settings.of_scenario("lr"))):
            space.append(f"{name}=loguniform({rate / 10:g}, {rate * 10:g})")
        if not (space := self._not_bound(space)):
            note(f"{entry.name} has no setting that is left to tune")
            return entry
        untuned = {name: values[name] for name in map(_setting, space)}
        binds = [text for text in entry.binds if _setting(text) not in untuned]
        has_both = {"val", "test"} <= {key.split for key in benchmark.stream_keys.values()}
        holdout = [] if has_both or benchmark.design.holdout else [f"Run.holdout={HOLDOUT}"]
        folder, files = self.out / "tuning" / entry.budget / entry.name, [*map(str, entry.files)]
        tuning = Tuning(folder, files, binds + holdout, self.imports, self._flags, space, None, untuned)
        apart = [text for text in entry.binds if settings.from_budget or _setting(text) != "Run.memory"]
        return entry._replace(binds=binds, tuning=self._tunings.setdefault(str([entry.name, apart]), tuning))

    def _entry(self, file: Path, budget: str, benchmark: Benchmark) -> Entry:
        files, entrant = [*self._files, file], _entrant(file)
        given = self.settings(files, self.binds)
        idle = {binding.where for binding in given.unused}
        binds = [*self._of_problem, *(text for text in self.binds if f"--bind {text!r}" not in idle)]
        binds += frames_for_baselines(given)
        binds += [] if budget == NO_BUDGET else [f"Run.memory={budget!r}"]
        refusals = []
        for attempt in entrant.tries:
            entry = Entry(gin_name(file), budget, files, binds + self._not_bound(entrant.named(attempt)), None)
            try:
                settings, strategy = self._start(files, entry.binds, benchmark)
            except UnsuitableError as error:
                refusals.append(error)
            else:
                return self._with_tuning(entry, settings, strategy, benchmark) if self.tune else entry
        raise refusals[-1]

    def entries(self) -> list[Entry]:
        """A usual method that does not suit is left out with a note, and one that the user named is refused."""
        for setting, option in (("Run.seed", "--seeds"), ("Run.memory", "--memory")):
            if setting in map(_setting, self.binds):
                raise InputError(f"compare sets {setting} for each run. Give it as {option}, and not with --bind.")
        files = [named_gin("methods", str(name)) for name in _as_list(self.methods or USUAL)]
        if len(set(map(gin_name, files))) < len(files):
            raise InputError("Two of the methods have the same name. Give each once, under a name of its own.")
        unused = [self.settings([*self._files, file], self.binds).unused for file in files]
        refuse_unused([binding for binding in unused[0] if all(binding in others for others in unused)])
        choose_device(self.device or "auto")
        if self.encoder:
            self._extract()
        elif self.fps is not None:
            raise InputError("--fps is for the features that --encoder makes. Give that too, or leave it out.")
        benchmark = self._read_problem()
        entries = []
        for budget in self._budgets:
            for file in files:
                try:
                    entries.append(self._entry(file, budget, benchmark))
                except UnsuitableError as error:
                    if self.methods:
                        raise
                    note(f"{gin_name(file)} is left out{f' under {budget}' * (budget != NO_BUDGET)}. {str(error)[:-1]}")
        return entries
