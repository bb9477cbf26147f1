"""One module for each data layout, and the choice among them."""

import os
from collections.abc import Callable
from pathlib import Path

from ...errors import InputError, require_choice
from ...parts import class_of
from ...paths import user_path
from ..features.lmdb_rows import DTYPES
from ..finding import listing, what_lies_in
from ..layout import Layout
from ..records import Reading
from ..text.tables import column_name
from .arrays import Arrays
from .assembly101 import Assembly101
from .bases.published import OWN_TABLES, Published
from .best import BEST
from .captaincook import CaptainCook4D
from .cifar100 import CIFAR100
from .class_folders import ClassFolders
from .cub200 import CUB200
from .egoexolearn import EgoExoLearn
from .egtea import EGTEA
from .epic_kitchens import EpicKitchens
from .hmdb51 import HMDB51
from .imagenet_r import ImageNetR
from .libero import LIBERO
from .mstcn import MSTCNData
from .own import OwnData
from .something import SomethingSomething
from .ucf101 import UCF101
from .videoqa import VideoQA
from .vilco import ViLCo

BUILT_IN: dict[str, type[Layout]] = {
    "MSTCNData": MSTCNData,
    "EgoExoLearn": EgoExoLearn,
    "Assembly101": Assembly101,
    "EpicKitchens": EpicKitchens,
    "EGTEA": EGTEA,
    "BEST": BEST,
    "UCF101": UCF101,
    "HMDB51": HMDB51,
    "SomethingSomething": SomethingSomething,
    "CaptainCook4D": CaptainCook4D,
    "VideoQA": VideoQA,
    "ViLCo": ViLCo,
    "ClassFolders": ClassFolders,
    "Arrays": Arrays,
    "CIFAR100": CIFAR100,
    "ImageNetR": ImageNetR,
    "CUB200": CUB200,
    "LIBERO": LIBERO,
    "OwnData": OwnData,
}
"""By gin name. Of those that recognise a folder, the first reads it: an MS-TCN folder has a videos.csv too."""
_DATA_PACKAGE = __name__.rpartition(".")[0]


def _users_layouts() -> list[type[Layout]]:
    """The imported subclasses that have a `recognises` of their own. A class that was defined again counts once."""
    found: dict[tuple[str, str], type[Layout]] = {}
    family = Layout.__subclasses__()
    for layout in family:
        family += layout.__subclasses__()
        if "recognises" in vars(layout) and not layout.__module__.startswith(f"{_DATA_PACKAGE}."):
            found[layout.__module__, layout.__qualname__] = layout
    return list(found.values())


def _candidates(root: Path) -> list[type[Layout]]:
    ours = [layout for layout in BUILT_IN.values() if layout.recognises(root)]
    return [layout for layout in _users_layouts() if layout.recognises(root)] + ours[:1]


def _data_folder(given: Path, kind: type[Layout] | None) -> Path:
    """The folder itself, or else the only one below it that is recognised."""

    def holds_data(folder: Path) -> bool:
        return os.access(folder, os.R_OK | os.X_OK) and bool(kind.recognises(folder) if kind else _candidates(folder))

    def below_it() -> list[Path]:
        folders = (path for path in listing(given) if path.is_dir() and path.name not in ("videos", "features"))
        return list(filter(holds_data, folders))

    # A videos.csv with no labels beside it may describe a data set that lies one folder down.
    only_a_list = (
        not kind and _candidates(given) == [OwnData] and not any((given / name).exists() for name in OWN_TABLES)
    )
    if holds_data(given) and not (only_a_list and len(below_it()) == 1):
        return given
    below = below_it()
    if len(below) > 1:
        raise InputError(f"{given}: holds several data sets: {', '.join(f.name for f in below)}. Give one of those.")
    return below[0] if below else given


def _recognise(root: Path) -> type[Layout]:
    candidates = _candidates(root)
    if not candidates:
        raise InputError(
            f"{root}: not a known data layout. Give the folder of a data set that docs/datasets.md lists, or one with "
            f"videos.csv (your own data). For a layout of your own, add --import MODULE. {what_lies_in(root)}"
        )
    if len(candidates) > 1:
        names = [layout.__name__ for layout in candidates]
        raise InputError(
            f"{root}: fits the layouts {' and '.join(names)}. "
            f"Choose one with --bind 'Run.layout=@{names[0]}' (for check and extract, --layout; in Python, layout=)."
        )
    return candidates[0]


def open_layout(
    data: str | Path,
    features: str | Path | None = None,
    split: str | int | None = None,
    layout: Callable[..., Layout] | None = None,
    label: str | None = None,
    split_column: str | None = None,
    feature_key: str | None = None,
    lmdb_dtype: str | None = None,
) -> Layout:
    """Open a data folder with `layout`, or else with the layout that recognises it."""
    if not (data and user_path(data).is_dir()):
        raise InputError(f"{str(data)!r} is not a folder. Check the path.")
    if features is not None and not (features and user_path(features).exists()):
        raise InputError(f"{str(features)!r} is not a folder or a file of features. Check the path.")
    if layout is not None and not (isinstance(class_of(layout), type) and issubclass(class_of(layout), Layout)):
        raise InputError(f"The layout is {layout!r}. It must be a subclass of ce4l_avalanche.data.Layout.")
    given = user_path(data)
    root = _data_folder(given, layout and class_of(layout))
    layout = layout or _recognise(root)
    kind = class_of(layout)
    if issubclass(kind, Published) and not kind.is_here(root):
        raise InputError(f"{root}: does not hold the files of {kind.name}. Give them as --data, as {kind.manual} says.")
    if split is not None and not kind.numbered_splits:
        raise InputError(f"{root}: this data has no numbered splits. Leave out the split setting.")
    if features is None and not listing(root, "features*") and listing(given, "features*"):
        features = given
    opened = layout(root, None if features is None else user_path(features), split)
    opened.download = given
    opened.reading = Reading(feature_key, lmdb_dtype or "float32")
    require_choice("lmdb_dtype", opened.reading.dtype, DTYPES)
    if label is not None:
        opened.use_label(column_name(label))
    if split_column is not None:
        opened.use_split_column(column_name(split_column))
    return opened
