"""The recipe, batch loading and the training step. No other package touches Avalanche's private names."""

from .acceleration import Acceleration
from .loading import Samples
from .recipe import Annealing, Recipe

__all__ = ["Acceleration", "Annealing", "Recipe", "Samples"]
