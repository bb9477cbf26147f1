"""Pictures of scores, timelines and routing. Names from the data are drawn as text, never as mathematics."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .segmentation import runs

MAX_ANNOTATED = 12
MAX_BOXED = 8
MAX_TICKS = 20
_plain_text = matplotlib.rc_context({"text.parse_math": False, "font.size": 9})


def _ticks(names: Sequence[str]) -> tuple[range, Sequence[str]]:
    step = max(1, -(-len(names) // MAX_TICKS))
    return range(0, len(names), step), names[::step]


@_plain_text
def heat_map(
    values: Sequence[Sequence[float | None]],
    rows: Sequence[str],
    columns: Sequence[str],
    title: str,
    axes: tuple[str, str],
) -> Figure:
    grid = np.array(values, dtype=float)
    size = np.minimum([2.6 + 0.55 * len(columns), 1.9 + 0.4 * len(rows)], 12)
    figure = Figure((size[0], size[1]), layout="constrained")
    plot = figure.subplots()
    image = plot.imshow(grid, cmap="viridis", aspect="auto")
    plot.set_xticks(*_ticks(columns), rotation=40, ha="right")
    plot.set_yticks(*_ticks(rows))
    plot.set(xlabel=axes[0], ylabel=axes[1])
    figure.suptitle(title)
    figure.colorbar(image)
    if len(columns) <= MAX_ANNOTATED:
        digits = 2 if np.nanmax(np.abs(grid), initial=0) < 10 else 0
        for (row, column), value in np.ndenumerate(grid):
            if np.isfinite(value):
                colour = "black" if np.greater(image.norm(value), 0.6) else "white"
                plot.text(column, row, f"{value:.{digits}f}", ha="center", va="center", color=colour)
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
    plot.set_yticks(range(len(strips)), list(strips))
    plot.set(xlabel="seconds" if rate else "frames", ylim=(len(strips) - 0.5, -0.5), xmargin=0)
    patches = [Patch(color=palette[label % len(palette)]) for label in shown]
    figure.legend(
        patches, [f" {classes[label]}" for label in shown], loc="outside lower center", ncols=6, frameon=False
    )
    return figure


@_plain_text
def residual_plot(distances: Mapping[str, np.ndarray], adapters: Sequence[str], title: str) -> Figure:
    """For each true task, how far its samples [N, adapters] lie from each task's statistics (the paper's Fig. 5).

    With many tasks the boxes could not be read, and their medians are drawn as one map.
    """
    if len(adapters) > MAX_BOXED:
        medians = [np.median(values, axis=0).tolist() for values in distances.values()]
        return heat_map(medians, list(distances), adapters, f"{title}: medians", ("adapter", "samples of"))
    columns = min(4, len(distances))
    rows = -(-len(distances) // columns)
    figure = Figure((max(4.5, 2.8 * columns), 2.4 * rows + 0.4), layout="constrained")
    figure.suptitle(title)
    for index, (task, values) in enumerate(distances.items(), 1):
        plot = figure.add_subplot(rows, columns, index, title=f"samples of {task}")
        plot.boxplot(values, showfliers=False)
        plot.set_xticks(range(1, len(adapters) + 1), adapters, rotation=40, ha="right")
    return figure


@_plain_text
def curves(lines: Mapping[str, Sequence[float | None]], levels: Mapping[str, float], title: str, label: str) -> Figure:
    """Scores after each task, with level lines for what does not learn task by task."""
    figure = Figure((6.4, 3.6), layout="constrained")
    plot = figure.subplots()
    drawn = [plot.plot(range(1, len(line) + 1), np.array(line, dtype=float), marker="o")[0] for line in lines.values()]
    for style, level in zip(("--", ":", "-.") * len(levels), levels.values(), strict=False):
        drawn.append(plot.axhline(level, color="black", linestyle=style, linewidth=1))
    plot.set(xlabel="tasks trained", ylabel=label, title=title)
    plot.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    figure.legend(drawn, [*lines, *levels], loc="outside right center", frameon=False)
    return figure
