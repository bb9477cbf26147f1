"""CUB-200-2011 (Wah et al., 2011), as its archive unpacks."""

from pathlib import Path

from .bases.stills import SplitByPermutation


class CUB200(SplitByPermutation):
    """`images/<class>/*.jpg`. The split is that of FlyGCL and MISA, which ignore the official one.

    From Wah et al., 2011. That split is drawn with seed 42. For the official one, write a `videos.csv`.
    """

    name = "CUB-200"
    seed = 42

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return (root / "images").is_dir() and (root / "image_class_labels.txt").is_file()

    def images_folder(self) -> Path:
        return self.root / "images"
