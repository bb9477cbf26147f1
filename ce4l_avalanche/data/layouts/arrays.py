"""The plainest data: train.npz and test.npz, each with a row of features and a label for every sample."""

import hashlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import InputError, some
from ..derived import numbered_segments
from ..features.containers import USUAL_ARRAY, open_features, read_entries, reading
from ..features.formats import Entries
from ..finding import listing
from ..records import SPLITS, FeatureFile, Records, Segment, Span, Video
from ..text.fields import SPLIT_NAMES, UNNAMED, view_name
from ..text.tables import MAX_ROWS, column_name
from .bases.published import ClipsOnly


def _files(root: Path) -> dict[Path, str]:
    named = {path: SPLIT_NAMES.get(path.stem.lower(), path.stem.lower()) for path in listing(root, "*.[nN][pP][zZ]")}
    return {path: split for path, split in named.items() if split in SPLITS}


def _as_text(path: Path, name: str, entries: Entries) -> list[str]:
    """3, 3.0 and b"3" are all "3"."""
    with reading(path):
        try:
            values = entries[name].read().ravel()
        except ValueError:
            raise InputError(f"{path}: {name} holds Python objects. Save it with .astype(str).") from None
        if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
            raise InputError(f"{path}: {name} has fractions or NaN. Give each row a whole number or a name.")
        return values.astype(int if values.dtype.kind == "f" else values.dtype).astype(str).tolist()


class Arrays(ClipsOnly):
    """`train.npz`, `test.npz` and any `val.npz`, each with `features` [N, C] and `labels` [N].

    Any other array of N names or whole numbers is a column, as in videos.csv. A sample is named by a digest of its
    row, so a continued run knows it wherever it stands.
    """

    name = "arrays"
    manual = "docs/own-data.md"
    scenarios = "recognition"
    _label = "labels"

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return "train" in _files(root).values() and not (root / "videos.csv").exists()

    @property
    def by_class(self) -> bool:  # type: ignore[override]
        return all(segment.task == UNNAMED for _, segment in self._rows)

    def use_label(self, column: str) -> None:
        """The `column` is another array."""
        self._label = column

    def require_extractable(self, fps: float) -> None:
        raise InputError(f"{self.root}: holds features, and no videos to extract.")

    def _columns(self, path: Path, entries: Entries, count: int) -> dict[str, list[str]]:
        names = {column_name(name): name for name in entries}
        if self._label not in names:
            raise InputError(f"{path}: has no array named {self._label}. It holds {some(list(entries))}.")
        if (shape := entries[names[self._label]].shape) not in ((count,), (count, 1)):
            raise InputError(f"{path}: {self._label} is {list(shape or ())}. Give one for each of the {count:,} rows.")
        columns = {self._label: _as_text(path, names[self._label], entries)}
        for column, name in names.items():
            if column not in (*columns, USUAL_ARRAY) and entries[name].shape == (count,):
                with suppress(InputError):  # It may be anything, such as a weight.
                    columns[column] = _as_text(path, name, entries)
        return columns

    @cached_property
    def _rows(self) -> list[tuple[str, Segment]]:
        rows = []
        for path, split in _files(self.root).items():
            entries = read_entries(path)
            if max((entry.shape or (0,))[0] for entry in entries.values()) > MAX_ROWS:
                raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows. Split the data set.")
            file = FeatureFile(path, reading=self.reading)
            columns = self._columns(path, entries, len(features := open_features(file)))
            for row, cells in enumerate(zip(*columns.values(), strict=True)):
                others = dict(zip(columns, cells, strict=True))
                label, where = others.pop(self._label), f"{path}, row {row}"
                place = others.pop("task", UNNAMED), view_name(others.pop("view", UNNAMED), where), split
                name = hashlib.sha256(np.asarray(features[row : row + 1], np.float32).tobytes()).hexdigest()[:12]
                video = Video(*place, name, file, columns=others)
                rows.append((label, Segment(*place, video, Span(file, row, row + 1, where=where), None, 0, label)))
        return rows

    def videos(self) -> list[Video]:
        return [segment.video for _, segment in self._rows]

    def segments(self) -> Records[Segment]:
        self.sorts_classes = True
        return numbered_segments(self._rows, len({video.name for video in self.videos()}))
