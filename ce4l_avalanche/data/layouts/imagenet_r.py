"""ImageNet-R (Hendrycks et al., ICCV 2021), as its archive unpacks."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..finding import listing
from .bases.stills import SplitByPermutation


class ImageNetR(SplitByPermutation):
    """A folder of images for each WordNet id, such as n01443537. It has no split of its own, so it gets MISA's.

    From Hendrycks et al., ICCV 2021. The first 80% of a permutation with seed 0 are for training.
    """

    name = "ImageNet-R"
    seed = 0

    @classmethod
    def is_here(cls, root: Path) -> bool:
        is_a_split = root.name.lower() in ("train", "val", "test")
        return not is_a_split and sum(bool(re.fullmatch(r"n\d{8}", path.name)) for path in listing(root)) > 1

    def training_order(self, permutation: list[int]) -> Iterable[int]:
        return sorted(permutation)
