"""ViLCo-Bench (Tang et al., NeurIPS 2024): Ego4D's queries in words and its moments, as streams."""

from .layout import ViLCo

__all__ = ["ViLCo"]
