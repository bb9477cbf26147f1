"""The report's kinds of figure. A method has one colour in all of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..evaluation.figures import shortened
from .names import METHODS
from .study import LABEL_ONLY, Row

STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "ce4l",
}
"""Figures must be made and saved under this."""

_STRONG_FIRST = ("horizon", "vista", "er", "derpp", "ewc", "lwf", "sprompt", "finetune", "l2p", "slda")
_MARKERS = "os^Dv<>PX"
_DASHES = ("-", "--", "-.", ":")


def method_colours(methods: Iterable[str]) -> dict[str, Any]:
    """Our own methods have the same colours in every report."""
    paired = matplotlib.colormaps["tab20"](np.arange(20))
    palette = [*paired[::2], *paired[1::2], *matplotlib.colormaps["tab20b"](np.arange(20))]
    fixed = {"joint": "black", LABEL_ONLY: "0.55"}
    others = [method for method in dict.fromkeys([*_STRONG_FIRST, *METHODS, *sorted(methods)]) if method not in fixed]
    return fixed | {method: tuple(palette[place % len(palette)]) for place, method in enumerate(others)}


class Series(NamedTuple):
    """A row of the table as it is drawn. Variants of one method differ in marker and dashes."""

    row: Row
    colour: Any
    variant: int

    @property
    def marker(self) -> str:
        return _MARKERS[self.variant % len(_MARKERS)]

    @property
    def dashes(self) -> str:
        return _DASHES[self.variant % len(_DASHES)]


def _spread(by_run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation over the first axis, of the values that exist."""
    known = np.ma.masked_invalid(by_run)
    return np.ma.filled(known.mean(0), np.nan), np.ma.filled(known.std(0), np.nan)


def _with_legend(figure: Figure, drawn: Sequence[tuple[Any, Series]]) -> Figure:
    """A label begins with a space, since matplotlib leaves out one that begins with "_"."""
    labels = [f" {shortened(series.row.label, 44)}" for _, series in drawn]
    figure.legend([artist for artist, _ in drawn], labels, loc="outside right center", fontsize=8)
    return figure


def _new_plot(entries: int, **labels: str) -> tuple[Figure, Any]:
    figure = Figure((5.6, max(3.2, 0.2 * entries + 0.4)), layout="constrained")
    plot = figure.subplots()
    plot.set(**labels)
    plot.grid(alpha=0.25)
    return figure, plot


def curves(lines: Sequence[tuple[Series, np.ndarray]], score: str) -> Figure:
    """Each series has scores [runs, tasks]. One with a single task is drawn as a level."""
    figure, plot = _new_plot(len(lines), xlabel="Tasks trained", ylabel=score)
    tasks = max(by_run.shape[1] for _, by_run in lines)
    drawn = []
    for series, by_run in lines:
        mean, std = _spread(by_run)
        if len(mean) == 1:
            steps, mean, std = np.array([1, tasks]), mean.repeat(2), std.repeat(2)
            style = {"linestyle": ":" if series.variant == 0 else series.dashes}
        else:
            steps = np.arange(1, len(mean) + 1)
            style = {"linestyle": series.dashes, "marker": series.marker}
        drawn.append((plot.plot(steps, mean, color=series.colour, markersize=4, **style)[0], series))
        plot.fill_between(steps, mean - std, mean + std, color=series.colour, alpha=0.15, linewidth=0)
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure, drawn)


def score_against_cost(points: Sequence[tuple[Series, np.ndarray]], cost: str, score: str) -> Figure:
    """Each series has [runs, 2]: cost and score. The cost's axis is logarithmic, with a place for zero."""
    figure, plot = _new_plot(len(points), xlabel=cost, ylabel=score)
    drawn = []
    for series, by_run in points:
        (x, y), (_, error) = _spread(by_run)
        bar = plot.errorbar(x, y, error, color=series.colour, marker=series.marker, linestyle="none", capsize=2)
        drawn.append((bar, series))
    costs = np.array([by_run[:, 0].mean() for _, by_run in points])
    if costs.max() > 0:
        decade = 10 ** np.floor(np.log10(costs[costs > 0].min()))
        plot.set_xscale("symlog", linthresh=decade, linscale=0.6)
        plot.set_xlim(-0.3 * decade if costs.min() == 0 else 0.9 * decade, 10 ** np.ceil(np.log10(1.2 * costs.max())))
        plot.xaxis.set_major_formatter("{x:g}")
    return _with_legend(figure, drawn)


def score_against_budget(lines: Sequence[tuple[Series, Mapping[float, Sequence[float]]]], score: str) -> Figure:
    """Each series has its runs' scores for each budget, in MB."""
    figure, plot = _new_plot(len(lines), xlabel="Budget (MB)", ylabel=score, xscale="log")
    drawn = []
    for series, by_budget in lines:
        means, errors = ([summary(scores) for scores in by_budget.values()] for summary in (np.mean, np.std))
        look = {"color": series.colour, "marker": series.marker, "linestyle": series.dashes}
        drawn.append((plot.errorbar(list(by_budget), means, errors, markersize=4, capsize=2, **look), series))
    budgets = sorted({budget for _, by_budget in lines for budget in by_budget})
    plot.set_xticks(budgets, [f"{budget:.3g}" for budget in budgets])
    plot.minorticks_off()
    return _with_legend(figure, drawn)


def by_class(bars: Sequence[tuple[Series, np.ndarray]], classes: Sequence[str]) -> Figure:
    """Each series has recalls [runs, classes]."""
    figure = Figure((min(13, max(5.6, 3 + 0.12 * len(classes) * (len(bars) + 1))), 3.6), layout="constrained")
    plot = figure.subplots()
    width = 0.8 / len(bars)
    drawn = []
    for place, (series, by_run) in enumerate(bars):
        mean, std = _spread(by_run)
        centres = np.arange(len(classes)) + (place + 0.5) * width - 0.4
        look = {"color": series.colour, "hatch": "/" * 3 * series.variant, "error_kw": {"linewidth": 0.6}}
        drawn.append((plot.bar(centres, mean, width, yerr=std, **look), series))
    plot.set_xticks(range(len(classes)), [*map(shortened, classes)], rotation=40, ha="right")
    plot.set(ylabel="Recall (%)", ylim=(0, 100), xmargin=0.01)
    return _with_legend(figure, drawn)
