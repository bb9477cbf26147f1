"""EgoExoLearn (Huang et al., CVPR 2024) as cloned and downloaded."""

from .benchmarks import META
from .language import EgoExoLearn

__all__ = ["META", "EgoExoLearn"]
