"""Finding a video's features: in a file of its own, or in a store of many videos."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...errors import InputError, some
from ..finding import SHOWN_FILES, FileFinder, listing, not_found, spellings, what_lies_in
from ..records import FeatureFile, Reading
from .containers import SUFFIXES, USUAL_ARRAY, choose_array, entries_of_store, has_part
from .lmdb_rows import first_lmdb_key, is_lmdb, lmdb_prefix

MAX_ALIKE = 16
"""After so many files that bring no new name, the smaller ones too are taken to be of one video each."""


def features_folder(root: Path, features: Path | None) -> Path:
    """The folder of feature files. `--features` may name that folder, the one that holds features/, or a store."""
    if features is None:
        return root / "features"
    return features / "features" if (features / "features").is_dir() else features


def _may_be_store(path: Path) -> bool:
    return is_lmdb(path) or (path.is_file() and path.suffix.lower() in SUFFIXES[1:])


def _stores_of(folder: Path) -> list[Path]:
    """The folder itself, a store of its name such as features.h5, and then the files in it, the largest first."""
    named = [folder, *(folder.parent / f"{folder.name}{suffix}" for suffix in (*SUFFIXES, ".lmdb"))]
    inside = sorted(filter(_may_be_store, listing(folder)), key=lambda path: -path.stat().st_size)
    return [*filter(_may_be_store, named), *inside]


def _videos_meant_by(key: str) -> set[str]:
    """An entry is a video's array, or lies in a video's group. Either may lie in further groups, such as train/."""
    parts = key.split("/")
    names = {"/".join(parts[start:stop]) for stop in (len(parts), len(parts) - 1) for start in range(stop)}
    stems = {name.rpartition(".")[0] for name in names if name.lower().endswith(SUFFIXES)}
    return {spelling for name in names | stems for spelling in spellings(name)}


def _with_its_stores(folder: Path) -> str:
    for store in _stores_of(folder)[:1]:
        with suppress(InputError):
            names = [first_lmdb_key(store)] if is_lmdb(store) else list(entries_of_store(store))
            if any(names):
                return "".join(
                    [
                        f"{what_lies_in(folder)} " * (store != folder),
                        f"In {store.name} are entries such as {some(names, SHOWN_FILES)}.",
                    ]
                )
    return what_lies_in(folder)


def features_not_found(files: Iterable[FeatureFile], cure: str = "") -> list[str]:
    """One message for these `files`, which do not exist."""
    cure = cure or "Download or extract them, or point --features at their folder."
    return not_found((file.path for file in files), "features", _with_its_stores, cure)


class FeatureFinder:
    """The features in a folder. A video that has none gets the first of the `suffixes`, and is missing.

    :param suffixes: where a video has files with both one of these and another suffix, these win.
    """

    def __init__(
        self, folder: Path, reading: Reading, suffixes: tuple[str, ...] = (".npy", ".pt"), channels_first: bool = False
    ) -> None:
        self._folder = folder
        self._reading = reading
        self._suffixes = suffixes
        self._channels_first = channels_first
        self._files = [
            FileFinder(folder, lambda path: path.suffix.lower() in suffixes and not path.is_dir()),
            FileFinder(folder, lambda path: path.suffix.lower() in SUFFIXES and not path.is_dir()),
        ]
        self._damage: InputError | None = None
        self._with_wanted: set[Path] = set()
        self._owners: dict[FeatureFile, str] = {}

    @cached_property
    def _stores(self) -> list[Path]:
        return _stores_of(self._folder)

    @cached_property
    def _lmdbs(self) -> list[Path]:
        return list(filter(is_lmdb, self._stores))

    @cached_property
    def _keys(self) -> dict[str, dict[Path, dict[object, str]]]:
        """video -> store -> one name for each array that may be the video's. Each store is read once."""
        keys: dict[str, dict[Path, dict[object, str]]] = defaultdict(lambda: defaultdict(dict))
        alike = 0
        for store in (store for store in self._stores if not is_lmdb(store) and alike < MAX_ALIKE):
            known = len(keys)
            try:
                entries = entries_of_store(store)
            except InputError as error:
                self._damage = self._damage or error
                continue
            if any(has_part(key, self._reading.array or USUAL_ARRAY) for key in entries):
                self._with_wanted.add(store)
            for key, entry in sorted(entries.items(), key=lambda pair: len(pair[0])):
                for video in _videos_meant_by(key):
                    keys[video][store].setdefault(entry.target or key, key)
            alike += len(keys) == known
        return keys

    def _choose(self, store: Path, video: str, keys: list[str]) -> str:
        """Where any video of a store has an array of the wanted name, or the user names one, all must have it."""
        asked = self._reading.array
        if store in self._with_wanted:
            asked = asked or USUAL_ARRAY
        if not any(has_part(key, asked or USUAL_ARRAY) for key in keys):
            unnamed = [key for key in keys if key.count("/") == video.count("/")]
            if video in keys or len(unnamed) == 1:
                return video if video in keys else unnamed[0]
            keys = [key for key in keys if key.startswith(f"{video}/")] or keys
        if len(keys) > 1 and all(key.endswith(f"/{video}") for key in keys) and not asked:
            raise InputError(
                f"{store}: holds the video {video!r} several times: {some(keys)}. If those are kinds of features, name "
                f"one with Run.feature_key. If they are other videos, use ids such as {keys[0]!r}."
            )
        return choose_array(keys, asked, f"{store}, video {video!r}")

    def _in_a_store(self, video: str) -> FeatureFile | None:
        found = [
            FeatureFile(
                store, self._channels_first, key=self._choose(store, video, [*keys.values()]), reading=self._reading
            )
            for store, keys in self._keys.get(video, {}).items()
        ]
        prefixes = ((store, lmdb_prefix(store, video)) for store in self._lmdbs)
        found += [FeatureFile(store, key=prefix, reading=self._reading) for store, prefix in prefixes if prefix]
        if len(found) > 1:
            raise InputError(
                f"{min(found)} and {max(found)} both hold the video {video!r}. Keep one, or point --features at one."
            )
        return found[0] if found else None

    def find(self, video: str, exactly: bool = False) -> FeatureFile:
        """`exactly` is for an id that another id equals in all but its letter case."""
        suffixes = (*self._suffixes, *SUFFIXES)
        named = (self._folder / (name + suffix) for name in spellings(video) for suffix in suffixes)
        candidates = filter(Path.is_file, named) if exactly else (files.find(video) for files in self._files)
        if own := next(filter(None, candidates), None):
            found = FeatureFile(own, self._channels_first, reading=self._reading)
        elif stored := next(filter(None, map(self._in_a_store, spellings(video))), None):
            found = stored
        elif self._damage and len(self._stores) <= MAX_ALIKE:
            raise self._damage
        else:
            return FeatureFile(self._folder / (video + suffixes[0]), self._channels_first, reading=self._reading)
        if (owner := self._owners.setdefault(found, video)) != video:
            raise InputError(f"{found}: fits both the videos {owner!r} and {video!r}. Give each features of its own.")
        return found
