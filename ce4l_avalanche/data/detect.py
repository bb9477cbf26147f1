"""Recognising a data folder by its contents."""

from pathlib import Path

from ..errors import InputError
from .egoexolearn import META
from .egoexolearn_language import EgoExoLearnWithLanguage
from .layout import Layout
from .mstcn import MSTCNData
from .own import OwnData


def open_layout(data: str | Path, features: str | Path | None = None, split: str | int | None = None) -> Layout:
    root, elsewhere = Path(data).expanduser(), None if features is None else Path(features).expanduser()
    for given, folder in ((data, root), (features, elsewhere)):
        if folder is not None and not (given and folder.is_dir()):
            raise InputError(f"{str(given)!r} is not a folder. Check the path.")
    if (root / "groundTruth").is_dir() or (root / "mapping.txt").exists():
        return MSTCNData(root, elsewhere, split)
    if split is not None:
        raise InputError(f"{root}: only the MS-TCN layout has numbered splits. Leave out the split setting.")
    if (root / META).exists():
        return EgoExoLearnWithLanguage(root, elsewhere)
    if (root / "videos.csv").exists():
        return OwnData(root, elsewhere)
    raise InputError(
        f"{root}: not a known data layout. Give the folder that holds {META} (EgoExoLearn), "
        "groundTruth/ and mapping.txt (MS-TCN), or videos.csv (your own data)."
    )
