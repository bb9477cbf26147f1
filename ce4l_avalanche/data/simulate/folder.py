"""Writing a simulated data folder, and the built-in demo."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...errors import InputError, UnavailableError, raise_problems, require_range
from ...files import cache_folder, is_intact, read_json, seal, write_json
from ..finding import listing
from ..layout import SIMULATED_MARKER, Layout
from ..layouts import open_layout
from ..layouts.egoexolearn import EgoExoLearn
from ..layouts.egoexolearn import benchmarks as names
from ..layouts.egoexolearn.language import MOMENTS, QUESTIONS
from ..records import Records
from . import signals
from .demo_labels import write_demo_labels
from .stand_ins import copy_labels, write_stand_ins

FORMAT = 1
DEFAULT_DIM = 64
_ANNOTATIONS = [names.META, names.SEGMENTATION, names.ANTICIPATION, names.PLANNING, names.SKILL, names.ASSOCIATION]
_ANNOTATIONS += [QUESTIONS, MOMENTS, *(f"annotations/narration_{word}_taxonomy.csv" for word in ("verb", "noun"))]
Reader = Callable[[Layout], Records[Any]]
_WRITERS = {
    names.I3D: signals.write_step_features,
    names.SKILL_EGO: signals.write_skill_features,
    names.CLIP: signals.write_action_features,
}
"""By the folder that each fills."""


def _copy_annotations(source: Path, out: Path) -> None:
    for name in _ANNOTATIONS:
        for file in [source / name, *listing(source / name, "**/*")]:
            if file.is_file():
                target = out / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)


def _folders_needed(out: Path, read: Reader) -> list[str]:
    """Those that hold the features of a scenario's records."""
    records = read(EgoExoLearn(out))
    used = {span.file.path.parent for item in records.items for span in item.spans()}
    return [name for name in _WRITERS if out / name in used]


def _simulate_any(source: Layout, out: Path, dim: int, marker: dict[str, Any]) -> None:
    if source.root.resolve() != out.resolve():
        copy_labels(source.root, out)
    if not type(source).recognises(out):
        raise InputError(f"{source.root}: has no files of labels to copy, so there is nothing to simulate.")
    layout = open_layout(out, split=source.split, layout=type(source))
    for folder in write_stand_ins(layout, dim):
        write_json(folder / SIMULATED_MARKER, marker)
    raise_problems(layout.problems)


def simulate(
    out: Path,
    annotations: Path | None = None,
    read: Reader | None = None,
    footage: bool = True,
    dim: int = DEFAULT_DIM,
    split: str | None = None,
) -> None:
    """Write a whole data folder: a data set's annotations or invented ones, and features to match.

    :param read: how a scenario reads its records. Of EgoExoLearn's kinds of features, only theirs are written.
    :param footage: whether to render the videos too.
    :param dim: the features' width.
    :param split: which of the data set's splits.
    """
    require_range(2, 4096, dim=dim)
    source = None if annotations is None else open_layout(annotations, split=split)
    marker = {"format": FORMAT, "simulated": True, "labels": source.name if source else "invented"}
    ours = (out / SIMULATED_MARKER).exists() and read_json(out / SIMULATED_MARKER) == marker
    if listing(out) and not ours:
        raise InputError(f"{out}: already holds other files. Give a new or empty folder.")
    write_json(out / SIMULATED_MARKER, marker)
    if source is None:
        write_demo_labels(out)
    elif not isinstance(source, EgoExoLearn):
        _simulate_any(source, out, dim, marker)
        return
    elif source.root.resolve() != out.resolve():
        _copy_annotations(source.root, out)

    writers = [_WRITERS[name] for name in (_WRITERS if read is None else _folders_needed(out, read))]
    if footage and annotations is None:  # 120 hours of stand-in video would prove nothing that the demo's does not.
        writers.append(signals.write_footage)
    layout = EgoExoLearn(out)
    for write in writers:
        try:
            write_json(write(layout, dim) / SIMULATED_MARKER, marker)
        except UnavailableError:
            if read is not None:
                raise
        raise_problems(layout.problems)


def demo_folder() -> Path:
    """The built-in demo, written into the cache on first use."""
    folder = cache_folder() / f"demo-{FORMAT}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not is_intact(folder):
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            simulate(partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
            seal(folder)
    return folder
