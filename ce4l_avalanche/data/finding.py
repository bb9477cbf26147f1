"""Finding a video's files by its id, whatever their suffix, letter case or Unicode form."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from ..errors import InputError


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

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """Each entry under its folded name, both with and without its suffix."""
        if folder not in self._listings:
            listing: dict[str, list[Path]] = defaultdict(list)
            self._listings[folder] = listing
            for path in sorted(folder.iterdir()) if folder.is_dir() else ():
                for key in {_folded(path.name), _folded(path.stem)}:
                    listing[key].append(path)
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
        """The one file of a video, or None. An id may name subfolders, and may include the file's suffix."""
        *parents, name = PurePosixPath(video.replace("\\", "/")).parts or ("",)
        folders = [self._root]
        for parent in parents:
            folders = [inner for folder in folders for inner in self._matches(folder, parent, Path.is_dir)]
        found = [path for folder in folders for path in self._matches(folder, name, self._accept)]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} both fit the video {video!r}. Remove or rename one.")
        if found and (owner := self._owners.setdefault(found[0], video)) != video:
            raise InputError(f"{found[0]}: fits both the videos {owner!r} and {video!r}. Give each a file of its own.")
        return found[0] if found else None
