"""Any tree <split>/<class>/<clip> of videos or feature files."""

import unicodedata
from dataclasses import replace
from pathlib import Path

from ..features.containers import SUFFIXES
from ..finding import listing
from ..records import SPLITS, FeatureFile, Video
from ..text.fields import SPLIT_NAMES, UNNAMED
from ..video.decoding import is_footage
from ..video.image_folder import images_in
from .bases.stills import no_features_of, still
from .bases.whole_clips import WholeClips


def _split_folders(root: Path) -> dict[Path, str]:
    named = {path: SPLIT_NAMES.get(path.name.lower(), path.name.lower()) for path in listing(root)}
    return {path: split for path, split in named.items() if split in SPLITS and path.is_dir()}


class ClassFolders(WholeClips):
    """A tree `<split>/<class>/<clip>`. A clip is a video file, a folder of numbered images, or a feature file [T, C].

    In a tree with none of those, each image is a sample, for a backbone.

    :param fps: the frame rate of folders of images.
    """

    name = "class folders"

    def __init__(
        self, root: Path, features: Path | None = None, split: str | int | None = None, fps: float | None = None
    ) -> None:
        super().__init__(root, features, split)
        self.fps = fps

    @classmethod
    def is_here(cls, root: Path) -> bool:
        training = [path for path, split in _split_folders(root).items() if split == "train"]
        return any(path.is_dir() for folder in training for path in listing(folder))

    @property
    def footage_folder(self) -> Path:
        return self.root

    def clips(self) -> list[tuple[Video, str]]:
        clips = {}
        for folder, split in _split_folders(self.root).items():
            for path in (path for group in listing(folder) if group.is_dir() for path in listing(group)):
                has_features = path.suffix.lower() in SUFFIXES and path.is_file()
                if has_features or is_footage(path):
                    name = f"{folder.name}/{path.parent.name}/{path.name if path.is_dir() else path.stem}"
                    video = self.make_video(name, UNNAMED, UNNAMED, split, self.fps)
                    if has_features and not video.features.path.exists():
                        video = replace(video, features=FeatureFile(path, reading=self.reading))
                    if has_features or name not in clips:  # A clip may be there in both forms.
                        clips[name] = video, unicodedata.normalize("NFC", path.parent.name)
        return list(clips.values()) or self._images()

    def _images(self) -> list[tuple[Video, str]]:
        return [
            (still(self, path.relative_to(self.root).as_posix(), split, path), unicodedata.normalize("NFC", group.name))
            for folder, split in _split_folders(self.root).items()
            for group in listing(folder)
            for path in sorted(images_in(group))
        ]

    def require_extractable(self, fps: float) -> None:
        if any(self.image(video) is not None for video, _ in self._clips):
            raise no_features_of(self.root)
