"""Plain torch modules: the seam (encoder -> slot -> head), the models that take any head, and our heads."""

from .base import AdaptedModel, Features, Slot
from .clips import ClipClassifier, ClipRegressor
from .heads import MSTCN, RelationNetwork
from .segmenter import Segmenter

__all__ = [
    "MSTCN",
    "AdaptedModel",
    "ClipClassifier",
    "ClipRegressor",
    "Features",
    "RelationNetwork",
    "Segmenter",
    "Slot",
]
