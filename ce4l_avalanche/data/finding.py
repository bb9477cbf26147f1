"""Listing a data folder, and finding a video's files by its id, whatever their suffix, letter case or Unicode form."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from ..errors import InputError, some

SHOWN_FILES = 4
VIDEO_SUFFIXES = "mp4 m4v mov avi mkv webm mpg mpeg wmv flv ogv mts m2ts ts 3gp gif mxf".split()  # noqa: SIM905
_LEFTOVER = re.compile(
    r"\._.*|\.DS_Store|__MACOSX|Icon\r|(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information|~\$.*"
    r"|.*Zone\.Identifier|__pycache__",
    re.IGNORECASE,
)
"""What macOS, Windows, Office and Python leave in a folder."""


def is_data(name: str) -> bool:
    return not name.startswith(".") and not _LEFTOVER.fullmatch(name)


def matching(folder: Path, pattern: str = "*") -> Iterator[Path]:
    """`folder.glob(pattern)`, without what is hidden or left over, and what lies in such a folder."""
    return (path for path in folder.glob(pattern) if all(map(is_data, path.relative_to(folder).parts)))


def listing(folder: Path, pattern: str = "*") -> list[Path]:
    """Likewise, in the order of their names."""
    return sorted(matching(folder, pattern))


def spellings(video: str) -> list[str]:
    """An id, and then the same without a video's suffix, if it ends in one."""
    stem, _, suffix = video.rpartition(".")
    return [video, stem] if stem and suffix.lower() in VIDEO_SUFFIXES else [video]


def what_lies_in(folder: Path) -> str:
    """A sentence for a message about a lookup that failed."""
    if folder.is_file():
        return f"{folder.name} is a file, and no folder. An LMDB too must be a folder, with its data.mdb."
    if not folder.is_dir():
        above = next((parent for parent in folder.absolute().parents if parent.is_dir()), None)
        return "There is no such folder." + (f" {what_lies_in(above)}" if above else "")
    names = [path.name + "/" * path.is_dir() for path in listing(folder)]
    return f"{folder.absolute().name}/ holds {some(names, SHOWN_FILES) or 'nothing'}."


def not_found(paths: Iterable[Path], what: str, describe: Callable[[Path], str], cure: str) -> list[str]:
    """One message for all the `paths` that were looked for in vain. `describe` says what their folder holds."""
    lacking: Sequence[Path] = list(dict.fromkeys(paths))
    if not lacking:
        return []
    folder = lacking[0].parent
    names = some([path.stem for path in lacking])
    return [
        f"{folder}: found no {what} for {len(lacking):,} video{'s' * (len(lacking) > 1)}: {names}. "
        f"Looked for {lacking[0].name}, in any format that can be read. {describe(folder)} {cure}"
    ]


def footage_not_found(paths: Iterable[Path]) -> list[str]:
    """A message on those of the videos' `paths` that do not exist."""
    cure = "Add the videos, or remove their rows from the annotations."
    return not_found((path for path in paths if not path.exists()), "video file", what_lies_in, cure)


def _same_form(name: str) -> str:
    """macOS stores an accented letter as two characters, and most other systems as one."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _same_form(name).casefold()


class FileFinder:
    """Looks below `root`, and lists each folder once.

    :param accept: whether a file or folder is of the kind that is looked for.
    """

    def __init__(self, root: Path, accept: Callable[[Path], bool]) -> None:
        self._root = root
        self._accept = accept
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._owners: dict[Path, str] = {}

    @staticmethod
    def _hidden(folder: Path) -> list[Path]:
        """An id may name one."""
        return [path for path in sorted(folder.glob(".*")) if not _LEFTOVER.fullmatch(path.name)]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """Each entry under its folded name, both with and without its suffix."""
        if folder not in self._listings:
            by_name: dict[str, list[Path]] = defaultdict(list)
            self._listings[folder] = by_name
            for path in listing(folder) + self._hidden(folder):
                for key in {_folded(path.name), *map(_folded, spellings(path.stem))}:
                    by_name[key].append(path)
        return self._listings[folder]

    def _matches(self, folder: Path, name: str, accept: Callable[[Path], bool]) -> list[Path]:
        """A name in the same letter case wins, since two ids may differ in that alone."""
        found = [path for path in self._listing(folder).get(_folded(name), ()) if accept(path)]
        found = [path for path in found if not path.is_dir() or _folded(path.name) == _folded(name)]
        exact = [path for path in found if _same_form(name) in (_same_form(path.name), _same_form(path.stem))]
        by_stem = [path for path in exact if path.is_dir() or _same_form(path.stem) == _same_form(name)]
        return by_stem or exact or found

    def has_namesake(self, path: Path) -> bool:
        """Whether another file of this kind has its name, but for the letter case or the suffix."""
        return sum(map(self._accept, self._listing(path.parent).get(_folded(path.stem), ()))) > 1

    def find(self, video: str) -> Path | None:
        """The one file of a video, or None. An id may name subfolders, and may end in any video's suffix."""
        *parents, name = PurePosixPath(video.replace("\\", "/")).parts or ("",)
        folders = [self._root]
        for parent in parents:
            folders = [inner for folder in folders for inner in self._matches(folder, parent, Path.is_dir)]
        found: list[Path] = []
        for spelling in spellings(name):
            found = found or [path for folder in folders for path in self._matches(folder, spelling, self._accept)]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} both fit the video {video!r}. Remove or rename one.")
        if found and (owner := self._owners.setdefault(found[0], video)) != video:
            raise InputError(f"{found[0]}: fits both the videos {owner!r} and {video!r}. Give each a file of its own.")
        return found[0] if found else None
