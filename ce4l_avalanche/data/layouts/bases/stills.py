"""Data sets in which each sample is one image."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import torch

from ....errors import InputError
from ...derived import numbered_segments
from ...finding import listing
from ...records import FeatureFile, Records, Segment, Span, Video
from ...text.fields import UNNAMED
from ...video.image_folder import images_in
from .whole_clips import WholeClips

TRAINING_SHARE = 0.8


def no_features_of(folder: Path) -> InputError:
    return InputError(f"{folder}: holds images, which have no features. Set ContinualRecognition.backbone instead.")


def still(layout: WholeClips, name: str, split: str, file: Path) -> Video:
    """An image as a video. It has no features."""
    return Video(UNNAMED, UNNAMED, split, name, FeatureFile(layout.features_folder, key=name), footage=file)


class Stills(WholeClips):
    """The `clips` are images. They keep the order in which they are listed, since Si-Blurry depends on it."""

    def require_extractable(self, fps: float) -> None:
        raise no_features_of(self.root)

    def segments(self) -> Records[Segment]:
        self.sorts_classes = True
        named = [(label, Segment(*v.place, v, Span(v.features), None, 0, label)) for v, label in self._listed]
        records = numbered_segments(named, len(named))
        records.published_order = self.published_order()
        self.note_table(records, len(self._clips) - len(self._listed))
        return records


class SplitByPermutation(Stills):
    """Folders of images, one for each class. The first 80% of a seeded permutation of all the images train."""

    seed: int

    def images_folder(self) -> Path:
        return self.root

    def training_order(self, permutation: list[int]) -> Iterable[int]:
        return permutation

    @cached_property
    def _images(self) -> list[Path]:
        """In the order of torchvision's ImageFolder."""
        folders = (folder for folder in listing(self.images_folder()) if folder.is_dir())
        return [image for folder in folders for image in sorted(images_in(folder))]

    def clips(self) -> list[tuple[Video, str]]:
        shuffled = torch.randperm(len(self._images), generator=torch.Generator().manual_seed(self.seed)).tolist()
        cut = int(TRAINING_SHARE * len(shuffled))
        places = {"train": self.training_order(shuffled[:cut]), "test": sorted(shuffled[cut:])}
        images = ((split, self._images[place]) for split, chosen in places.items() for place in chosen)
        return [(still(self, f"{f.parent.name}/{f.name}", split, f), f.parent.name) for split, f in images]

    def segments(self) -> Records[Segment]:
        records = super().segments()
        records.notes.append(f"the split is that of the Si-Blurry papers: 80% to train, drawn with seed {self.seed}")
        return records
