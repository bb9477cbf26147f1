"""`ce4l tune`: a search for settings with Optuna, on val alone."""

import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

from ...errors import InputError, require_choice, require_range
from ...files import read_text, read_versioned, write_json, write_text
from ..config.loading import load_settings, refuse_unused
from ..config.settings import Settings
from ..description import Choices, identify
from ..execution import choose_device, prepare
from ..store.folder import RunFolder, differing, run_differences
from .grid import Cell
from .grid_plan import MAX_RUNS, refuse_overruled
from .launcher import launching, was_stopped
from .space import Axis, parse_axis

FORMAT = 1
RANDOM_TRIALS = 8
NO_TEST = "This data has no test split, so runs report the samples that judge the trials, which flatters their scores."
Trial = dict[str, Any]
"""Its `params`, its `state` ("running", "finished" or "failed"), and its `score` on val."""


def _optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise InputError('ce4l tune needs Optuna. Install it with: pip install ".[tune]"') from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def val_score(results: dict[str, Any], metric: str) -> float:
    """The final score, averaged over the val streams of the views that were trained on."""
    streams = results["scores"]
    trained = [name for view in results["views"].split("+") if (name := f"val_{view}") in streams]
    scores = [streams[name][metric]["final"] for name in trained or streams]
    return fmean(score for score in scores if score is not None)


def _caution(holdout: float | None, layouts_holdout: float | None) -> str:
    """For data without a test split. If the layout holds val out of training, `Run.holdout` takes those videos."""
    if layouts_holdout:
        return NO_TEST
    return "" if holdout else f"{NO_TEST} To keep them unseen, tune with --bind Run.holdout=0.2."


@dataclass
class Tuning:
    """The arguments of `ce4l tune`. The search's whole state is `out`/tune.json, so it can stop at any time."""

    out: Path
    files: Sequence[str]
    binds: Sequence[str]
    imports: Sequence[str]
    flags: dict[str, Any]
    space: Sequence[str]
    metric: str | None

    def __post_init__(self) -> None:
        self._axes: list[Axis] = [parse_axis(text) for text in self.space]
        self._file = self.out / "tune.json"

    def _bindings(self, params: dict[str, Any]) -> list[str]:
        return [axis.binding(params[axis.name]) for axis in self._axes]

    def _settings(self, tried: Sequence[str]) -> Settings:
        settings = load_settings(self.files, [*self.binds, *tried, "Run.val_only=True"], self.imports, **self.flags)
        refuse_unused(settings.unused)
        refuse_overruled(settings)
        return settings

    def _check(self) -> dict[str, Any]:
        """Try each bound and choice before any training. Returns what a resumed search must agree on."""
        if len({axis.name for axis in self._axes}) < len(self._axes):
            raise InputError("--space names one setting twice. Give each once.")
        for place in reversed(range(max(len(axis.values) for axis in self._axes))):
            settings = self._settings([axis.binding(axis.values[place % len(axis.values)]) for axis in self._axes])
            choose_device(settings.run.device)
            settings.run.device = "cpu"
            with settings.bindings.active():
                benchmark, _, _ = prepare(settings)
        by_name = {metric.name: metric for metric in benchmark.metrics}
        metric = self.metric or benchmark.metrics[0].name
        require_choice("--metric", metric, by_name)
        self._has_test = any(
            stream.startswith("test") and any(rows.values()) for stream, rows in benchmark.rows.items()
        )
        self._caution = "" if self._has_test else _caution(settings.run.holdout, benchmark.layout.holdout)
        self._seed = settings.run.seed
        self._defaults = settings.defaults()
        search = {"space": [vars(axis) for axis in self._axes], "metric": metric, "better": by_name[metric].better}
        return search | identify(settings, Choices.of(benchmark)) | {"simulated": benchmark.simulated}

    def _open(self, search: dict[str, Any]) -> dict[str, Any]:
        if not self._file.exists():
            if any((self.out / name).exists() for name in ("best.gin", "trials", "run.json")):
                raise InputError(f"{self.out}: holds files that this search would overwrite. Choose another --out.")
            return {"format": FORMAT, **search, "trials": []}
        stored = read_versioned(self._file, FORMAT)
        changes = differing(stored, {name: search[name] for name in ("space", "metric")})
        if changes := changes or run_differences(stored, search, self._defaults):
            raise InputError("\n".join([f"{self.out}: holds a different search.", *changes, "Choose another --out."]))
        return stored

    def _suggest(self, search: dict[str, Any]) -> dict[str, Any]:
        """From a study made anew of the trials so far, so that a resumed search goes on as an unbroken one does."""
        optuna = _optuna()
        trials = search["trials"]
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=hash((self._seed, len(trials))) % 2**32
        )
        study = optuna.create_study(
            sampler=sampler, direction="maximize" if search["better"] == "higher" else "minimize"
        )
        scores = [trial["score"] for trial in trials if trial["state"] == "finished"]
        worst = (min if search["better"] == "higher" else max)(scores, default=0.0)
        for trial in trials:  # One that failed or is still running counts as bad, which steers the search elsewhere.
            study.enqueue_trial(trial["params"])
            replayed = study.ask()
            for axis in self._axes:
                axis.suggest(replayed)
            study.tell(replayed, worst if trial["score"] is None else trial["score"])
        new = study.ask()
        return {axis.name: axis.suggest(new) for axis in self._axes}

    def _cell(self, number: int, trial: Trial) -> Cell:
        arguments = [f"--gin={file}" for file in self.files] + [f"--import={name}" for name in self.imports]
        arguments += [f"--bind={text}" for text in (*self.binds, *self._bindings(trial["params"]), "Run.val_only=True")]
        arguments += [f"--{name}={value}" for name, value in self.flags.items() if value is not None]
        return Cell(self.out / "trials" / str(number), arguments)

    def _record(self, search: dict[str, Any], number: int, code: int) -> None:
        if was_stopped(code):
            raise KeyboardInterrupt
        trial = search["trials"][number]
        folder = self._cell(number, trial).out
        if code:
            trial["state"] = "failed"
            outcome = f"failed ({read_text(folder / 'failed.txt').strip()})"
        else:
            trial |= {"state": "finished", "score": val_score(RunFolder(folder).read_results(), search["metric"])}
            outcome = f"{search['metric']} {trial['score']:.2f} on val"
        write_json(self._file, search)
        print(f"Trial {number}: {outcome}, with {', '.join(self._bindings(trial['params']))}", file=sys.stderr)

    def _search(self, search: dict[str, Any], count: int, jobs: int | None) -> None:
        trials = search["trials"]
        todo = [number for number, trial in enumerate(trials) if trial["state"] == "running"]
        todo += range(len(trials), count)
        with launching(jobs, len(todo), self.flags["device"] != "cpu") as launch:
            pool = ThreadPoolExecutor(max(1, launch.jobs))
            running: dict[Future[int], int] = {}
            while todo or running:
                while todo and len(running) < launch.jobs:
                    number = todo.pop(0)
                    if number == len(trials):
                        trials.append({"params": self._suggest(search), "state": "running", "score": None})
                        write_json(self._file, search)
                    running[pool.submit(self._cell(number, trials[number]), launch)] = number
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    self._record(search, running.pop(done), done.result())

    def _write_best(self, search: dict[str, Any]) -> str:
        finished = [trial for trial in search["trials"] if trial["state"] == "finished"]
        if not finished:
            raise FloatingPointError(f"Every trial failed. See failed.txt and log.txt in {self.out / 'trials'}.")
        best = (max if search["better"] == "higher" else min)(finished, key=lambda trial: trial["score"])
        tried = self._bindings(best["params"])
        data = "SIMULATED val" if search["simulated"] else "val"
        summary = f"The best of {len(finished)} trials has {search['metric']} {best['score']:.2f} on {data}"
        config = self._settings(tried).gin(without={"Run.holdout", "Run.val_only"})
        caution = f" {self._caution}".rstrip()
        write_text(self.out / "best.gin", f"# {' '.join(summary.split())}.{caution}\n{config}")
        command = f"Score it on {'test' if self._has_test else 'val'} with: ce4l run --gin {self.out / 'best.gin'}"
        return f"{summary}, with {', '.join(tried)}.{caution}\n{command}"

    def run(self, trials: int, jobs: int | None) -> str:
        """Go on until there are so many `trials` in all, write best.gin, and return a summary."""
        require_range(1, MAX_RUNS, trials=trials)
        require_range(1, jobs=jobs)
        _optuna()
        wanted = self._check()
        if self._caution:
            print(f"Warning: {self._caution}", file=sys.stderr)
        with RunFolder(self.out).locked():
            search = self._open(wanted)
            self._search(search, trials, jobs)
            return self._write_best(search)
