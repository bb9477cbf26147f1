"""`ce4l compare`: a whole study, from a data folder to a report, with no gin file to write."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ...errors import InputError, RunError, require_range
from ...files import read_versioned, write_json, write_text
from ...messages import log, progress
from ...reporting.document import Section
from ...reporting.render import as_frame, as_text
from ...reporting.report import write_report
from ..store.folder import RunFolder, read_runs
from ..store.identity import differing
from . import grid
from .grid_plan import MAX_RUNS, GridPlan
from .launcher import launching
from .lineup import Entry, Lineup
from .tuning import import_optuna

FORMAT = 1
MOST_JOBS = 8


class _Counted:
    """A `Launcher` that moves a progress bar on as each run ends."""

    def __init__(self, launcher: Any, bar: Any) -> None:
        self._launcher = launcher
        self._bar = bar
        self.jobs = launcher.jobs
        self.stop = launcher.stop

    def __call__(self, arguments: Sequence[str], output: Path) -> int:
        code = self._launcher(arguments, output)
        self._bar.update()
        return code


@contextmanager
def _without_lines_of_progress() -> Iterator[None]:
    """The bar takes the place of a line for each trial and run."""
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


@dataclass
class Comparison(Lineup):
    """Runs a `Lineup`, and reports on it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._benchmarks: dict[str, Any] = {}
        """For all its grids, so that the data is not read anew for each."""

    def _require_same_study(self) -> None:
        """Methods, seeds and budgets may be added to a study. All else would change the runs that it has."""
        names = ("scenario", "by", "label", "split_column", "split", "epochs", "tune")
        options = {name: getattr(self, name) for name in names} | {"binds": list(self.binds)}
        path = self.out / "compare.json"
        if not path.exists() and any((self.out / name).exists() for name in ("gin", "runs", "tuning", "run.json")):
            raise InputError(f"{self.out}: holds files that this study would overwrite. Choose another --out.")
        if path.exists() and (changes := differing(read_versioned(path, FORMAT), options)):
            raise InputError("\n".join([f"{self.out}: holds a different study.", *changes, "Choose another --out."]))
        write_json(path, {"format": FORMAT, **options})

    def _cells(self, entry: Entry, tuned: Sequence[str]) -> list[grid.Cell]:
        """Its runs. Their settings go into one complete gin file, unless earlier runs were made of another."""
        file = self.out / "gin" / entry.budget / f"{entry.name}.gin"
        new = file.parent / ".new" / file.name
        write_text(new, self.settings(entry.files, [*entry.binds, *tuned]).gin())
        try:
            if stale := next((cell for cell in self._plan(entry, new) if cell.stale), None):
                raise InputError(f"{stale.out}: is a run of other settings or data. Choose another --out.")
            new.replace(file)
        finally:
            new.unlink(missing_ok=True)
            new.parent.rmdir()
        return self._plan(entry, file)

    def _plan(self, entry: Entry, file: Path) -> list[grid.Cell]:
        folder = self.out / "runs" / entry.budget
        return GridPlan(
            folder, {None: [None]}, [str(file)], self.seeds, [], [], self.imports, {}, self._benchmarks
        ).cells()

    def _runs_left(self, entry: Entry) -> int:
        folder = self.out / "runs" / entry.budget / entry.name / "all"
        return sum(not RunFolder(folder / f"seed{seed}").results.exists() for seed in self.seeds)

    def _train(self, entries: Sequence[Entry]) -> list[grid.Cell]:
        tunings = {id(entry.tuning): entry.tuning for entry in entries if entry.tuning}.values()
        trials_left = [max(0, self.tune - tuning.trials_done()) for tuning in tunings]
        total = sum(trials_left) + sum(map(self._runs_left, entries))
        shape = "{desc}: {n_fmt} of {total_fmt} runs |{bar}| {elapsed}, {remaining} left"
        cores = min(MOST_JOBS, torch.get_num_threads())
        with (
            _without_lines_of_progress(),
            launching(self.jobs, max(total, 1), self.device != "cpu", cores) as launcher,
            progress(total=total, desc="Comparing", bar_format=shape, smoothing=0, delay=0, leave=True) as bar,
        ):
            launch = _Counted(launcher, bar)
            for tuning, left in zip(tunings, trials_left, strict=True):
                before = bar.n
                tuning.run(self.tune, self.jobs, launch)
                bar.total -= left - (bar.n - before)  # A small space has fewer trials.
            cells = [
                cell for entry in entries for cell in self._cells(entry, entry.tuning.best if entry.tuning else ())
            ]
            grid.remember(self.out / "runs", cells)
            todo = [cell for cell in cells if cell.status() != "finished"]
            # Seed by seed, so that the first runs are a fair sample of the time that all will take.
            grid.run_all(sorted(todo, key=lambda cell: cell.out.name), launch)
        return cells

    def run(self) -> list[Section]:
        """Returns the report's sections. Bad input is refused before anything but features is written."""
        require_range(0, MAX_RUNS, tune=self.tune)
        require_range(1, jobs=self.jobs)
        require_range(0, 2**32 - 1, **{f"The seed {seed}": seed for seed in self.seeds})
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"The seeds are {list(self.seeds)}. Give at least one, each once.")
        if self.tune:
            import_optuna()
        entries = self.entries()
        with RunFolder(self.out).locked():
            self._require_same_study()
            cells = self._train(entries)
            runs, problems = read_runs(self.out / "runs")
            failed = [cell for cell in cells if cell.status() != "finished"]
            sections = write_report(runs, problems, self.out) if len(failed) < len(cells) else []
        if failed:
            listed = grid.status_view(failed).rpartition("\n")[0]
            tables = (
                [*map(as_text, sections), f"The report in {self.out / 'report'} has those alone."] if sections else []
            )
            raise RunError(
                "\n".join([f"{len(failed)} of {len(cells)} runs did not finish.", listed, "", *tables]).strip()
            )
        return sections


def compare(
    data: str | Path,
    out: str | Path,
    *,
    encoder: str | None = None,
    fps: float | None = None,
    scenario: str = "recognition",
    by: str | None = None,
    methods: Sequence[str] | None = None,
    memory: Sequence[str | int] | str | int | None = "8MB",
    tune: int = 0,
    seeds: Sequence[int] = (0, 1, 2),
    label: str | None = None,
    split_column: str | None = None,
    binds: Sequence[str] = (),
    features: str | Path | None = None,
    split: str | int | None = None,
    epochs: int | None = None,
    device: str | None = None,
    jobs: int | None = None,
    imports: Sequence[str | Path] = (),
) -> pd.DataFrame:
    """Run a whole study as `ce4l compare` does, or resume that, and return the first table of its report.

    The table has a row for each method and `Budget`, with the means over the seeds. `low` and `high` are the interval
    of the gap to the best method.

    :param data: the data folder.
    :param out: the folder for the gin files, the runs and the report.
    :param encoder: first turn the videos into features with this one, as `ce4l extract` does.
    :param fps: its rows a second. The default is 5.
    :param scenario: a bundled name, or a gin file.
    :param by: a column of videos.csv whose values are the tasks, or "class". The default is the data's own tasks.
    :param methods: bundled names, or gin files. The default is those of ten that suit the scenario and the budget.
    :param memory: one or more budgets, as for `Run.memory`. None sets no limit.
    :param tune: trials on val for each method.
    :param seeds: each method runs once with each.
    :param label: the column that has the labels.
    :param split_column: the column that says what is train, val and test.
    :param binds: gin bindings. Each applies to the methods that use what it names.
    :param features: where the features are, if not inside `data`.
    :param split: which of the data set's splits, where it has several.
    :param epochs: for each task.
    :param device: "auto", "cpu" or "cuda".
    :param jobs: runs at a time. The default is one for each GPU, or else for each core, up to 8.
    :param imports: modules with parts of your own, by name or path.
    """
    sections = Comparison(**locals()).run()
    return pd.concat([as_frame(section).assign(Budget=section.memory) for section in sections])
