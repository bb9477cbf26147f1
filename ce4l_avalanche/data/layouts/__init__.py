"""One module for each data layout, and the choice among them."""

from collections.abc import Callable
from pathlib import Path

from ...errors import InputError
from ...parts import class_of
from ..layout import Layout
from .egoexolearn import META, EgoExoLearn
from .mstcn import MSTCNData
from .own import OwnData

BUILT_IN: dict[str, type[Layout]] = {"MSTCNData": MSTCNData, "EgoExoLearn": EgoExoLearn, "OwnData": OwnData}
"""By gin name. Of those that recognise a folder, the first reads it: an MS-TCN folder has a videos.csv too."""


def _users_layouts() -> list[type[Layout]]:
    """The imported subclasses that have a `recognises` of their own. A class that was defined again counts once."""
    found: dict[tuple[str, str], type[Layout]] = {}
    family = Layout.__subclasses__()
    for layout in family:
        family += layout.__subclasses__()
        if "recognises" in vars(layout) and not layout.__module__.startswith(f"{__name__}."):
            found[layout.__module__, layout.__qualname__] = layout
    return list(found.values())


def _recognise(root: Path) -> type[Layout]:
    ours = [layout for layout in BUILT_IN.values() if layout.recognises(root)]
    candidates = [layout for layout in _users_layouts() if layout.recognises(root)] + ours[:1]
    if not candidates:
        raise InputError(
            f"{root}: not a known data layout. Give the folder that holds {META} (EgoExoLearn), "
            "groundTruth/ and mapping.txt (MS-TCN), or videos.csv (your own data). "
            "For a layout of your own, add --import MODULE."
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
) -> Layout:
    """Open a data folder with `layout`, or else with the layout that recognises it."""
    for given in (data, features):
        if given is not None and not (given and Path(given).expanduser().is_dir()):
            raise InputError(f"{str(given)!r} is not a folder. Check the path.")
    root = Path(data).expanduser()
    layout = layout or _recognise(root)
    kind = class_of(layout)
    if not (isinstance(kind, type) and issubclass(kind, Layout)):
        raise InputError(f"The layout is {layout!r}. It must be a subclass of ce4l_avalanche.data.Layout.")
    if split is not None and not kind.numbered_splits:
        raise InputError(f"{root}: only the MS-TCN layout has numbered splits. Leave out the split setting.")
    return layout(root, None if features is None else Path(features).expanduser(), split)
