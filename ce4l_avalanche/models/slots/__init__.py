"""What methods put between the encoder and the head."""

from ..base import Slot
from .adapters import AdapterPool, RoutedAdapters
from .prototypes import LinearReadout, MahalanobisReadout
from .ridge import CosineReadout, ReluReadout, RidgeReadout

BUILT_IN: dict[str, type[Slot]] = {
    "Slot": Slot,
    "RoutedAdapters": RoutedAdapters,
    "AdapterPool": AdapterPool,
    "RidgeReadout": RidgeReadout,
    "CosineReadout": CosineReadout,
    "ReluReadout": ReluReadout,
    "LinearReadout": LinearReadout,
    "MahalanobisReadout": MahalanobisReadout,
}
"""By the names that checkpoints use."""
