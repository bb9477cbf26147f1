"""Which figures a study gets, and the numbers in them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..errors import InputError
from ..evaluation import figures
from ..evaluation.figures import Grid
from . import plots
from .columns import Column, values
from .headline import SPLITS, headline_column, ranked_rows, storage_column, time_column
from .names import metric_name
from .plots import Series
from .predictions import Predictions, read_predictions
from .study import Repeat, Study, problem_key

MAX_LINES = 20
MAX_PANELS = 12
MAX_COMPARED = 6
MAX_CLASSES = 30
MAX_RUNS_READ = 10
TIMELINES = 3


class Drawing(NamedTuple):
    name: str
    """For its file."""
    caption: str
    draw: Callable[[], Figure]
    leading: bool = False


class Pictures:
    """Of the runs that trained on `views`. `problems` gains a line for each file that cannot be read."""

    def __init__(self, study: Study, views: str, colours: Mapping[str, Any], problems: list[str]) -> None:
        self.study = study
        self.views = views
        self.problems = problems
        self.metric = study.metrics[0]
        self.score = headline_column(study, views, self.metric)
        self.streams = study.main_streams(views)
        self.score_title = f"{SPLITS.get(study.split, study.split)} {self.score.title}"
        self.label_only = Series(study.label_only, colours[study.label_only.method], 0)
        self.series = []
        variants: Counter[str] = Counter()
        for row in ranked_rows(study, views)[:MAX_LINES]:
            self.series.append(Series(row, colours[row.method], variants[row.method]))
            variants[row.method] += 1

    def leading(self) -> Iterator[Drawing]:
        yield from self._curves()
        yield from self._against(
            storage_column(self.study, self.views), "storage", [s for s in self.series if s.row.upper_bound != "joint"]
        )
        yield from self._against(time_column(self.views), "time", self.series)

    def detailed(self) -> Iterator[Drawing]:
        kept = [(series, by_repeat) for series in self.series[:MAX_COMPARED] if (by_repeat := self._read(series))]
        if kept:
            yield from self._classes(kept)
            yield from self._timelines(kept)
        yield from self._matrices()

    def _curves(self) -> Iterator[Drawing]:
        lines = []
        for series in self.series:
            runs = [run for run in series.row.on(self.views).values() if self.score.read(run) is not None]
            by_stream = [[run["scores"][stream][self.metric]["incremental"] for stream in self.streams] for run in runs]
            if by_stream:
                lines.append((series, np.array(by_stream, dtype=float).mean(1)))
        if any(by_run.shape[1] > 1 for _, by_run in lines):
            if level := values(self.study, self.label_only.row, self.score):
                lines.append((self.label_only, np.array(list(level.values()))[:, None]))
            caption = f"Learning curves over the tasks so far, trained on {self.views}. Bands are ± one deviation."
            yield Drawing("curves", caption, partial(plots.curves, lines, self.score_title))

    def _against(self, cost: Column, name: str, shown: Sequence[Series]) -> Iterator[Drawing]:
        points = []
        for series in shown:
            costs, scores = (values(self.study, series.row, column) for column in (cost, self.score))
            if pairs := [(costs[repeat], score) for repeat, score in scores.items() if repeat in costs]:
                points.append((series, np.array(pairs)))
        if len(points) > 1:
            caption = f"{metric_name(self.metric)} against {name}, trained on {self.views}."
            yield Drawing(name, caption, partial(plots.score_against_cost, points, cost.title, self.score_title))

    def _read(self, series: Series) -> dict[Repeat, Predictions]:
        found = {}
        runs = series.row.on(self.views)
        for repeat in sorted(runs)[:MAX_RUNS_READ]:
            try:
                if kept := read_predictions(runs[repeat]["folder"], self.study.view_streams(self.views)):
                    found[repeat] = kept
            except InputError as error:
                self.problems.append(f"Left out of the figures: {error}")
        return found

    def _classes(self, kept: Sequence[tuple[Series, dict[Repeat, Predictions]]]) -> Iterator[Drawing]:
        first = next(iter(kept[0][1].values()))
        counts = np.bincount(first.frames()[1])
        shown = sorted(int(label) for label in np.argsort(-counts, kind="stable")[:MAX_CLASSES] if counts[label])
        names = [first.classes[label] for label in shown]
        which = f" of the {MAX_CLASSES} commonest" if np.count_nonzero(counts) > MAX_CLASSES else ""
        recalls, grids = [], {}
        for series, by_repeat in kept:
            matrices = np.array([run.confusion(shown) for run in by_repeat.values() if run.classes == first.classes])
            if len(matrices):
                recalls.append((series, matrices.diagonal(axis1=1, axis2=2)))
                averaged = np.ma.filled(np.ma.masked_invalid(matrices).mean(0), np.nan)
                columns = names if len(names) == len(first.classes) else [*names, "(others)"]
                grids[series.row.label] = Grid(averaged[:, : len(columns)], names, columns)
        yield Drawing("classes", f"Recall of each class{which}.", partial(plots.by_class, recalls, names))
        confusion = partial(figures.heat_maps, grids, ("Predicted", "True"), "% of the true class", top=100)
        yield Drawing("confusion", f"Confusion between the classes{which}, as the mean over runs.", confusion)

    def _timelines(self, kept: Sequence[tuple[Series, dict[Repeat, Predictions]]]) -> Iterator[Drawing]:
        """The videos are evenly spaced in the order of their names, so that no score has a say in the choice."""
        repeat, first = next(iter(kept[0][1].items()))
        videos = sorted((s.video, place) for place, s in enumerate(first.samples) if len(s.true) > 1)
        chosen = islice(videos, 0, None, max(1, len(videos) // TIMELINES))
        for number, (video, place) in enumerate(islice(chosen, TIMELINES), 1):
            strips = {"True": first.samples[place].true}
            for series, by_repeat in kept:
                same = [s for s in by_repeat[repeat].samples if s.video == video] if repeat in by_repeat else []
                if same:
                    strips[series.row.label] = same[0].predicted
            caption = f"True and predicted steps of {video}, seed {self.study.repeat_name(repeat)}."
            yield Drawing(f"timeline {number}", caption, partial(figures.timelines, strips, first.classes))

    def _matrices(self) -> Iterator[Drawing]:
        """Of each method's first run, since task orders differ between runs."""
        stream = self.streams[0]
        scores, routing, distances = {}, {}, {}
        for series in self.series[:MAX_PANELS]:
            repeat = min(series.row.on(self.views))
            run = series.row.on(self.views)[repeat]
            title = f"{series.row.label}, seed {repeat.seed}"
            tasks = run["tasks"]
            matrix = np.array(run["scores"].get(stream, {}).get(self.metric, {}).get("matrix", []), dtype=float)
            if len(matrix) > 1 and np.isfinite(matrix).any():
                scores[title] = Grid(matrix, tasks, run["stream_tasks"][stream])
            if counts := (run["router"] or {}).get(stream, {}).get("counts"):
                shares = [100 * np.array(found) / sum(found) for found in counts.values()]
                routing[title] = Grid(np.array(shares), list(counts), tasks[: len(shares[0])])
            if run["subspace_distances"]:
                distances[title] = Grid(np.array(run["subspace_distances"], dtype=float), tasks, tasks)
        name = metric_name(self.metric)
        if scores:
            draw = partial(figures.heat_maps, scores, ("Scored", "Trained"), name)
            yield Drawing("matrices", f"{name} on each task of {stream}, after each task.", draw)
        if routing:
            draw = partial(figures.heat_maps, routing, ("Adapter", "True task"), "% of samples", top=100)
            yield Drawing("routing", f"Routing on {stream}.", draw)
        if distances:
            draw = partial(figures.heat_maps, distances, ("Task", "Task"), "Distance")
            yield Drawing("subspaces", "Distances between the tasks' subspaces.", draw)


def _against_the_budget(studies: Sequence[Study], views: str, colours: Mapping[str, Any]) -> Iterator[Drawing]:
    """The `studies` differ only in their budgets. A method is known by its label, since its size follows the budget."""
    lines: dict[str, tuple[Series, dict[float, list[float]]]] = {}
    for study in (study for study in studies if views in study.views):
        pictures = Pictures(study, views, colours, [])
        for series in pictures.series:
            if scores := values(study, series.row, pictures.score):
                lines.setdefault(series.row.label, (series, {}))[1][(study.memory or 0) / 1e6] = list(scores.values())
    if any(len(by_budget) > 1 for _, by_budget in lines.values()):
        caption = f"{metric_name(pictures.metric)} against the budget, trained on {views}."
        yield Drawing("budget", caption, partial(plots.score_against_budget, [*lines.values()], pictures.score_title))


def drawings_of(
    study: Study, studies: Sequence[Study], colours: Mapping[str, Any], problems: list[str]
) -> Iterator[tuple[str, Drawing]]:
    """Each with its training views. Only the runs on the most views get the detailed ones.

    Of the `studies` that differ only in their budgets, the first gets the figure that compares them.
    """
    key = problem_key(study.first, but=["Run.memory"])
    budgeted = [other for other in studies if other.memory and problem_key(other.first, but=["Run.memory"]) == key]
    for views in reversed(study.views):
        pictures = Pictures(study, views, colours, problems)
        widest = views == study.views[-1]
        by_budget = _against_the_budget(budgeted, views, colours) if study in budgeted[:1] else ()
        yield from ((views, drawing._replace(leading=widest)) for drawing in (*by_budget, *pictures.leading()))
        if widest:
            yield from ((views, drawing) for drawing in pictures.detailed())
