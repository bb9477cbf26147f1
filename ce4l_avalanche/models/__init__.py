"""Plain torch modules. `AdaptedModel` wraps your own encoder and head; the benchmarks build the rest."""

from .base import AdaptedModel

__all__ = ["AdaptedModel"]
