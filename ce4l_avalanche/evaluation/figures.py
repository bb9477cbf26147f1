"""Pictures of scores, timelines and routing. Names from the data are drawn as text, never as mathematics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from .segmentation import runs

MAX_ANNOTATED = 12
MAX_BOXED = 8
MAX_TICKS = 20
_plain_text = matplotlib.rc_context({"text.parse_math": False, "font.size": 9})


def shortened(name: str, most: int = 24) -> str:
    """A long name would leave no room for its plot. Names often differ only at their ends, so both ends stay."""
    return name if len(name) <= most else f"{name[: most - 9]}…{name[-8:]}"


def _ticks(names: Sequence[str]) -> tuple[range, Sequence[str]]:
    step = max(1, -(-len(names) // MAX_TICKS))
    return range(0, len(names), step), [*map(shortened, names[::step])]


class Grid(NamedTuple):
    values: ArrayLike
    rows: Sequence[str]
    columns: Sequence[str]


@_plain_text
def heat_maps(grids: Mapping[str, Grid], axes: tuple[str, str], scale: str, top: float | None = None) -> Figure:
    """Side by side under their titles, on one colour scale: from 0 to `top`, or else over all their values."""
    arrays = {title: np.array(grid.values, dtype=float) for title, grid in grids.items()}
    known = np.ma.masked_invalid(np.concatenate([array.ravel() for array in arrays.values()]))
    low, high = (0, top or 1) if top or not known.count() else (known.min(), known.max())
    longest = max(len(grid.columns) for grid in grids.values())
    side = min(6.0, 2.3 + 0.17 * longest)
    across = min(len(grids), int(13 // side))
    down = -(-len(grids) // across)
    figure = Figure((side * across + 1.2, (side - 0.3) * down + 0.3), layout="constrained")
    for place, (title, grid) in enumerate(grids.items(), 1):
        plot = figure.add_subplot(down, across, place, title=shortened(title, 44))
        image = plot.imshow(arrays[title], cmap="viridis", aspect="auto", vmin=low, vmax=high, interpolation="none")
        plot.set_xticks(*_ticks(grid.columns), rotation=40, ha="right", fontsize=7)
        plot.set_yticks(*_ticks(grid.rows), fontsize=7)
        for (row, column), value in np.ndenumerate(arrays[title]) if longest <= MAX_ANNOTATED else ():
            if np.isfinite(value) and (value or not top):
                colour = "black" if value > low + 0.6 * (high - low) else "white"
                text = f"{value:.{2 if high < 10 else 0}f}"
                plot.text(column, row, text, ha="center", va="center", color=colour, fontsize=7, in_layout=False)
    figure.supxlabel(axes[0], fontsize=9)
    figure.supylabel(axes[1], fontsize=9)
    figure.colorbar(image, ax=figure.axes, label=scale, shrink=min(1, 1.5 / down))
    return figure


@_plain_text
def timelines(strips: Mapping[str, np.ndarray], classes: Sequence[str], rate: float | None = None) -> Figure:
    """One coloured strip for each array of frame labels. With `rate`, the axis is in seconds."""
    shown = np.unique(np.concatenate(list(strips.values())))
    figure = Figure((10, 1.1 + 0.3 * len(strips) + 0.2 * (len(shown) // 6)), layout="constrained")
    plot = figure.subplots()
    palette = np.vstack([matplotlib.colormaps[name](np.arange(20)) for name in ("tab20", "tab20b")])
    for row, labels in enumerate(strips.values()):
        names, starts, ends = runs(labels)
        bars = np.stack([starts, ends - starts], 1) / (rate or 1)
        plot.broken_barh(bars.tolist(), (row - 0.42, 0.84), facecolors=palette[names % len(palette)])
    plot.set_yticks(range(len(strips)), [shortened(name, 36) for name in strips])
    plot.set(xlabel="seconds" if rate else "frames", ylim=(len(strips) - 0.5, -0.5), xmargin=0)
    patches = [Patch(color=palette[label % len(palette)]) for label in shown]
    figure.legend(
        patches,
        [f" {shortened(classes[label], 20)}" for label in shown],
        loc="outside lower center",
        ncols=6,
        frameon=False,
    )
    return figure


@_plain_text
def residual_plot(distances: Mapping[str, np.ndarray], adapters: Sequence[str], title: str) -> Figure:
    """For each true task, how far its samples [N, adapters] lie from each task's statistics (the paper's Fig. 5).

    With many tasks the boxes could not be read, and their medians are drawn as one map.
    """
    if len(adapters) > MAX_BOXED:
        medians = [np.median(values, axis=0).tolist() for values in distances.values()]
        return heat_maps(
            {title: Grid(medians, list(distances), adapters)}, ("Adapter", "Samples of"), "Median distance"
        )
    columns = min(4, len(distances))
    rows = -(-len(distances) // columns)
    figure = Figure((max(4.5, 2.8 * columns), 2.4 * rows + 0.4), layout="constrained")
    figure.suptitle(title)
    for index, (task, values) in enumerate(distances.items(), 1):
        plot = figure.add_subplot(rows, columns, index, title=f"samples of {shortened(task)}")
        plot.boxplot(values, showfliers=False)
        plot.set_xticks(range(1, len(adapters) + 1), [*map(shortened, adapters)], rotation=40, ha="right")
    return figure
