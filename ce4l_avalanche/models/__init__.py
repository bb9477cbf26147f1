"""Plain torch modules: the seam (encoder -> slot -> head), the models that take any head, and our heads."""

from .backbones.base import Backbone
from .base import AdaptedModel, Features, Slot
from .clips import ClipClassifier, ClipRegressor
from .heads import EDTCN, MSTCN, ASFormer, AttentiveProbe, LinearProbe, MSTCNPlus, RelationNetwork
from .segmenter import Segmenter

__all__ = [
    "EDTCN",
    "MSTCN",
    "ASFormer",
    "AdaptedModel",
    "AttentiveProbe",
    "Backbone",
    "ClipClassifier",
    "ClipRegressor",
    "Features",
    "LinearProbe",
    "MSTCNPlus",
    "RelationNetwork",
    "Segmenter",
    "Slot",
]
