"""CIFAR-100 (Krizhevsky, 2009), in its binary form."""

from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...files import read_text
from ..records import Video
from .bases.stills import Stills, still

RECORD = np.dtype([("coarse", np.uint8), ("fine", np.uint8), ("pixels", np.uint8, (3, 32, 32))])
NAMES = "fine_label_names.txt"


class CIFAR100(Stills):
    """train.bin, test.bin and fine_label_names.txt, from cifar-100-binary.tar.gz.

    From Krizhevsky, 2009. The pickled form is refused.
    """

    name = "CIFAR-100"

    @classmethod
    def is_here(cls, root: Path) -> bool:
        """The Python form is recognised too, so that it gets a message of its own."""
        is_pickled = all((root / name).is_file() for name in ("train", "test", "meta"))
        return is_pickled or ((root / "train.bin").is_file() and (root / "test.bin").is_file())

    @cached_property
    def _records(self) -> dict[str, np.ndarray]:
        """By file. They stay on the disk."""
        records: dict[str, np.ndarray] = {}
        for path in (self.root / "train.bin", self.root / "test.bin"):
            if not path.is_file():
                raise InputError(f"{self.root}: holds pickles, which can run code. Download cifar-100-binary.tar.gz.")
            if not path.stat().st_size or path.stat().st_size % RECORD.itemsize:
                raise InputError(f"{path}: is not whole records of {RECORD.itemsize:,} bytes. Download it again.")
            records[path.name] = np.memmap(path, RECORD, "r")
        return records

    def published_order(self) -> list[str]:
        if not (self.root / NAMES).is_file():
            raise InputError(f"{self.root / NAMES}: is missing. It comes with train.bin.")
        return [line.strip() for line in read_text(self.root / NAMES).splitlines() if line.strip()]

    def clips(self) -> list[tuple[Video, str]]:
        clips = []
        for file, records in self._records.items():
            names, path = self.published_order(), self.root / file
            if records["fine"].max() >= len(names):
                raise InputError(f"{path}: has the label {records['fine'].max()}, and {NAMES} has {len(names)} names.")
            for number, label in enumerate(records["fine"].tolist()):
                clips.append((still(self, f"{path.stem}/{number:05}", path.stem, path), names[label]))
        return clips

    def image(self, video: Video) -> np.ndarray:
        number = int(video.name.rpartition("/")[2])
        return np.ascontiguousarray(self._records[video.footage.name][number]["pixels"].transpose(1, 2, 0))
