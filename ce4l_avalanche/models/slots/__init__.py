"""What methods put between the encoder and the head."""

from ..base import Slot
from .adapters import AdapterPool, RoutedAdapters
from .ridge import RidgeReadout

BUILT_IN: dict[str, type[Slot]] = {
    "Slot": Slot,
    "RoutedAdapters": RoutedAdapters,
    "AdapterPool": AdapterPool,
    "RidgeReadout": RidgeReadout,
}
"""By the names that checkpoints use."""
