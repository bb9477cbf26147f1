"""`ce4l tune`: a search for settings with Optuna, on val alone."""

import math
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from random import Random
from types import ModuleType
from typing import Any

from ...errors import InputError, RunError, require_choice, require_range
from ...files import read_text, read_versioned, write_json, write_text
from ...messages import log, note
from ...results import Results, keys_of, mean_over, view_streams
from ...roles import Role
from ..config.loading import load_settings, refuse_unused
from ..config.settings import Settings
from ..description import differences, identify
from ..execution import choose_device, prepare
from ..store.folder import RunFolder
from ..store.identity import Identity, differing
from ..store.upgrades import FORMAT, upgrade_search
from .grid import Cell
from .grid_plan import MAX_RUNS, refuse_overruled
from .launcher import launching, was_stopped
from .space import Axis, parse_axis

RANDOM_TRIALS = 8
NO_TEST = "This data has no test split, so runs report the samples that judge the trials, which flatters their scores."
Trial = dict[str, Any]
"""Its `params`, its `state` ("running", "finished" or "failed"), and its `score` on val."""


def import_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise InputError('Tuning needs Optuna. Install it with: pip install ".[tune]"') from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def val_score(results: Results, search: dict[str, Any]) -> float | None:
    """A trial's headline, in the search's metric. It is the figure that a report of the trial shows."""
    assert results["headline"] is not None
    streams = results["headline"]["streams"]
    if not search["joins_views"]:
        streams = view_streams(keys_of(results), "val", results["views"].split("+"))
    return mean_over(results["scores"], streams, search["metric"], search["summary"])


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
    first: dict[str, Any] | None = None
    """The first trial's value on each axis. By default it is drawn, as the next ones are."""

    def __post_init__(self) -> None:
        self._axes: list[Axis] = [parse_axis(text) for text in self.space]
        self._file = self.out / "tune.json"
        self.best: list[str] = []
        """The bindings of the best trial, once it has run."""

    def _stored(self) -> dict[str, Any] | None:
        return upgrade_search(read_versioned(self._file, FORMAT), self.out) if self._file.exists() else None

    def _bindings(self, params: dict[str, Any]) -> list[str]:
        return [axis.binding(params[axis.name]) for axis in self._axes]

    def _settings(self, tried: Sequence[str]) -> Settings:
        settings = load_settings(self.files, [*self.binds, *tried, "Run.val_only=True"], self.imports, **self.flags)
        refuse_unused(settings.unused)
        refuse_overruled(settings)
        return settings

    def _require_choices(self, tried: Sequence[Settings], texts: Sequence[str]) -> None:
        """An axis may set a setting by any of its names, or through a macro. So this goes by what comes of it."""
        places = {f"--bind {text!r}" for text in texts}
        every = [settings.every() for settings in tried]
        for settings, values in zip(tried, every, strict=True):
            bound = [settings.name(*setting) for setting, where in settings.given.items() if where in places]
            varied = [name for name in values if any(other.get(name, values[name]) != values[name] for other in every)]
            for name, role in settings.roles().items():
                if name in bound + varied and Role.CHOICE not in role:
                    why = "is a seed, an order or a view" if Role.REPEAT in role else "changes no score"
                    why = "decides what the trials learn from or are scored on" if Role.PROBLEM in role else why
                    raise InputError(
                        f"--space: {name} {why}, so it cannot be tuned. If it is an argument of your own part and a "
                        "choice of model or training, declare it as Annotated[..., Role.CHOICE]."
                    )

    def _check(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        """Try each bound and choice before any training. Returns what a resumed search must agree on."""
        if len({axis.name for axis in self._axes}) < len(self._axes):
            raise InputError("--space names one setting twice. Give each once.")
        space = [vars(axis) for axis in self._axes]
        places = reversed(range(max(len(axis.values) for axis in self._axes)))
        texts = [[axis.binding(axis.values[place % len(axis.values)]) for axis in self._axes] for place in places]
        tried = [self._settings(bindings) for bindings in texts]
        if not stored or stored["space"] != space:
            self._require_choices(tried, [text for bindings in texts for text in bindings])
        self._wants_gpu = tried[0].run.device != "cpu"
        for settings in tried:
            choose_device(settings.run.device)
            settings.run.device = "cpu"
            with settings.bindings.active():
                benchmark, _, _ = prepare(settings)
        by_name = {metric.name: metric for metric in benchmark.metrics}
        metric, summary = benchmark.headline
        metric = self.metric or (stored["metric"] if stored else metric)
        require_choice("--metric", metric, by_name)
        self._has_test = any(key.split == "test" and key.kind is None for key in benchmark.stream_keys.values())
        self._caution = "" if self._has_test else _caution(settings.run.holdout, benchmark.layout.holdout)
        self._seed = settings.run.seed
        if stored:
            changes = differing(stored, {"space": space, "metric": metric})
            if changes := changes or differences(Identity.of(stored), settings, benchmark):
                raise InputError(
                    "\n".join([f"{self.out}: holds a different search.", *changes, "Choose another --out."])
                )
        identity = identify(settings, benchmark)
        return {
            "format": FORMAT,
            "space": space,
            "metric": metric,
            "better": by_name[metric].better,
            "summary": summary,
            "joins_views": True,
            "settings": identity.settings,
            "lacked": {},
            "users_parts": identity.users_parts,
            "data": {"fingerprint": identity.fingerprint},
            "simulated": benchmark.simulated,
            "trials": [],
        }

    def _suggest(self, search: dict[str, Any]) -> dict[str, Any]:
        """From a study made anew of the trials so far, so that a resumed search goes on as an unbroken one does."""
        optuna = import_optuna()
        trials = search["trials"]
        if self.first and not trials:
            return self.first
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
        params = {axis.name: axis.suggest(new) for axis in self._axes}
        rng, tried = Random(len(trials)), [trial["params"] for trial in trials]
        while params in tried:  # All trials have one seed, so a repeat would tell nothing.
            params = {axis.name: axis.draw(rng) for axis in self._axes}
        return params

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
        cause = folder / "failed.txt"
        if code < 0 or (code and not cause.exists()):
            outcome = "was killed, or another process has it"
        elif code:
            trial["state"] = "failed"
            outcome = f"failed ({read_text(cause).strip()})"
        elif (score := val_score(RunFolder(folder).read_results(), search)) is None:
            trial["state"] = "failed"
            outcome = "failed (it has no score on val)"
        else:
            trial |= {"state": "finished", "score": score}
            outcome = f"{search['metric']} {score:.2f} on val"
        write_json(self._file, search)
        log.info("Trial %d: %s, with %s", number, outcome, ", ".join(self._bindings(trial["params"])))

    def _search(self, search: dict[str, Any], count: int, jobs: int | None, launcher: Any) -> None:
        trials = search["trials"]
        todo = [number for number, trial in enumerate(trials) if trial["state"] == "running"]
        untried = math.prod(axis.size for axis in self._axes) - len({str(trial["params"]) for trial in trials})
        if untried < count - len(trials):
            count = len(trials) + int(untried)
            note(f"the space has no more than {count} trials that differ")
        todo += range(len(trials), count)
        with nullcontext(launcher) if launcher else launching(jobs, len(todo), self._wants_gpu) as launch:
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
        best = (max if search["better"] == "higher" else min)(finished, key=lambda trial: trial["score"])
        self.best = tried = self._bindings(best["params"])
        data = "SIMULATED val" if search["simulated"] else "val"
        summary = f"The best of {len(finished)} trials has {search['metric']} {best['score']:.2f} on {data}"
        config = self._settings(tried).gin(without={"Run.holdout", "Run.val_only"})
        caution = f" {self._caution}".rstrip()
        write_text(self.out / "best.gin", f"# {' '.join(summary.split())}.{caution}\n{config}")
        command = f"Score it on {'test' if self._has_test else 'val'} with: ce4l run --gin {self.out / 'best.gin'}"
        return f"{summary}, with {', '.join(tried)}.{caution}\n{command}"

    def trials_done(self) -> int:
        return sum(trial["state"] != "running" for trial in (self._stored() or {}).get("trials", ()))

    def run(self, trials: int, jobs: int | None, launcher: Any = None) -> str:
        """Go on until there are so many `trials` in all, write best.gin, and return a summary.

        A `launcher` that is running already spares the start of new processes.
        """
        require_range(1, MAX_RUNS, trials=trials)
        require_range(1, jobs=jobs)
        import_optuna()
        stored = self._stored()
        self.binds = [
            *(f"{name}={value!r}" for name, value in (stored["lacked"] if stored else {}).items()),
            *self.binds,
        ]
        fresh = self._check(stored)
        if self._caution:
            log.warning("Warning: %s", self._caution)
        with RunFolder(self.out).locked():
            if not stored and any(
                (self.out / name).exists() for name in ("best.gin", "trials", "run.json", "tune.json")
            ):
                raise InputError(f"{self.out}: holds files that this search would overwrite. Choose another --out.")
            search = self._stored() or fresh
            self._search(search, trials, jobs, launcher)
            states = [trial["state"] for trial in search["trials"]]
            summary = self._write_best(search) if "finished" in states else "No trial has finished."
        if "running" in states:
            raise RunError(
                f"{summary}\n{states.count('running')} trials were killed. The same command runs them again."
            )
        if "finished" not in states:
            raise RunError(f"Every trial failed. See failed.txt and log.txt in {self.out / 'trials'}.")
        return summary
