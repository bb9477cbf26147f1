"""Finding a video's features: in a file of its own, or in a store of many videos."""

from collections import defaultdict
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

from ...errors import InputError
from ..finding import FileFinder
from ..records import FeatureFile
from .containers import SUFFIXES, entries_of_store
from .lazy import is_lmdb, lmdb_prefix

MAX_STORES = 16
"""A folder with more entries than this has a file for each video, and is not searched for stores."""
_OF_A_VIDEO = (*SUFFIXES, ".mp4", ".avi", ".mkv", ".mov", ".webm")


def features_folder(root: Path, features: Path | None) -> Path:
    """The folder of feature files. `--features` may name that folder, the one that holds features/, or a store."""
    if features is None:
        return root / "features"
    return features / "features" if (features / "features").is_dir() else features


def _may_be_store(path: Path) -> bool:
    return is_lmdb(path) or (path.is_file() and path.suffix.lower() in SUFFIXES[1:])


def _names_in(store: Path) -> dict[str, list[str]]:
    """The entries that each video's name may mean: by itself, with a file's suffix, or as the group that holds it."""
    keys = defaultdict(list)
    for key in entries_of_store(store):
        path = PurePosixPath(key or ".")
        plain = str(path.with_suffix("")) if path.suffix.lower() in _OF_A_VIDEO else key
        for name in {key, plain, str(path.parent)}:
            keys[name].append(key)
    return keys


class FeatureFinder:
    """The features in a folder. A video that has none gets the first of the `suffixes`, and is missing.

    :param suffixes: where a video has files with both one of these and another suffix, these win.
    """

    def __init__(self, folder: Path, suffixes: tuple[str, ...] = (".npy", ".pt"), channels_first: bool = False) -> None:
        self._folder = folder
        self._suffixes = suffixes
        self._channels_first = channels_first
        self._files = [
            FileFinder(folder, lambda path: path.suffix.lower() in suffixes and not path.is_dir()),
            FileFinder(folder, lambda path: path.suffix.lower() in SUFFIXES and not path.is_dir()),
        ]
        self._contents: dict[Path, dict[str, list[str]]] = {}

    @cached_property
    def _stores(self) -> list[Path]:
        """The folder itself, a store of its name such as features.h5, or the few that it holds."""
        folder = self._folder
        named = [folder, *(folder.parent / f"{folder.name}{suffix}" for suffix in (*SUFFIXES, ".lmdb"))]
        inside = sorted(islice(folder.iterdir(), MAX_STORES + 1)) if folder.is_dir() else []
        return list(filter(_may_be_store, named + (inside if len(inside) <= MAX_STORES else [])))

    def _keys(self, store: Path, video: str) -> list[str]:
        if is_lmdb(store):
            return list(filter(None, [lmdb_prefix(store, video)]))
        if store not in self._contents:
            self._contents[store] = _names_in(store)
        keys = self._contents[store].get(video, [])
        return [video] if video in keys else keys

    def _in_a_store(self, video: str) -> FeatureFile | None:
        found = [
            FeatureFile(store, self._channels_first and not store.is_dir(), key=key)
            for store in self._stores
            for key in self._keys(store, video)
        ]
        if len(found) > 1:
            raise InputError(
                f"{found[0]} and {found[1]} both hold the video {video!r}. Keep one, or point --features at one."
            )
        return found[0] if found else None

    def find(self, video: str, exactly: bool = False) -> FeatureFile:
        """`exactly` is for an id that another id equals in all but its letter case."""
        named = [self._folder / (video + suffix) for suffix in (*self._suffixes, *SUFFIXES)]
        candidates = filter(Path.is_file, named) if exactly else (files.find(video) for files in self._files)
        if own := next(filter(None, candidates), None):
            return FeatureFile(own, self._channels_first)
        return self._in_a_store(video) or FeatureFile(named[0], self._channels_first)
