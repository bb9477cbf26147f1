"""Continual learning on first- and third-person video, as a plugin for Avalanche."""

from .errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError", "__version__"]
