"""`ce4l run` for Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..messages import log
from ..results import Results
from .config.loading import load_settings, refuse_unused
from .config.settings import Settings
from .continuing.parent import find_parent
from .execution import execute
from .summary import answer


def run(
    gin: Sequence[str | Path] | str | Path,
    binds: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    features: str | Path | None = None,
    split: str | int | None = None,
    views: str | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    device: str | None = None,
    imports: Sequence[str | Path] = (),
) -> Results:
    """Train and score as `ce4l run` does, or resume that, and return what results.json holds.

    :param gin: one or more gin files, yours or bundled ones. Later ones win.
    :param binds: gin bindings, such as "VISTAPlugin.rank = 8".
    :param out: the run's folder. The default is `runs/<scenario>/<method>/<views>/seed<N>`.
    :param data: the data folder. The default is $CE4L_DATA, or else the simulated demo.
    :param features: where the features are, if not inside `data`.
    :param split: which of the data set's splits, where it has several.
    :param views: the views to train on, such as "ego+exo". The default is all.
    :param seed: the default is the gin files', or else 0.
    :param epochs: for each task.
    :param device: "auto", "cpu" or "cuda".
    :param imports: modules with parts of your own, by name or path.
    """
    folders = {"data": data and str(data), "features": features and str(features)}
    flags: dict[str, Any] = folders | {"split": split, "views": views, "seed": seed, "epochs": epochs, "device": device}
    settings = load_settings(_listed(gin), _listed(binds), _listed(imports), **flags)
    return _execute(settings, out)


def _execute(settings: Settings, out: str | Path | None) -> Results:
    refuse_unused(settings.unused)
    results, folder = execute(settings, out)
    log.info("%s", answer(results, folder))
    return results


def _listed(one_or_more: Any) -> list[Any]:
    return [one_or_more] if isinstance(one_or_more, str | Path) else list(one_or_more)


def continued_settings(
    run: str | Path,
    out: str | Path | None,
    files: Sequence[str],
    binds: Sequence[str],
    imports: Sequence[str | Path],
    **flags: Any,
) -> Settings:
    """Those of the finished `run`, or of gin `files` that repeat them, less its tasks and its loggers."""
    folder = find_parent(run, out)
    forgotten = [] if files else ["Run.tasks = None", "Run.loggers = []"]
    if not files and flags.get("data"):
        forgotten.append("Run.features = None")
    return load_settings(
        files or [folder.config], [*forgotten, *binds], imports, stored=not files, continues=str(run), **flags
    )


def continue_run(
    run: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    features: str | Path | None = None,
    binds: Sequence[str] = (),
    imports: Sequence[str | Path] = (),
    device: str | None = None,
) -> Results:
    """Learn the tasks in `data` that are new to a finished run, as `ce4l run --from` does. Returns the results.

    :param run: the finished run's folder. It is left as it is.
    :param data: the data folder, with or without the old tasks.
    :param out: the new run's folder.
    :param features: where the features are, if not inside `data`.
    :param binds: gin bindings, such as "Run.epochs = 5".
    :param imports: the modules of any parts of your own that the run was made with.
    :param device: "auto", "cpu" or "cuda". The default is the old run's setting.
    """
    flags = {"data": str(data), "features": features and str(features), "device": device}
    settings = continued_settings(run, out, [], binds, imports, **flags)
    return _execute(settings, out)
