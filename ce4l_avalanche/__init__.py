"""Continual learning on first- and third-person video, as a plugin for Avalanche."""

from .errors import InputError
from .roles import Role

__version__ = "0.1.0"
__all__ = ["InputError", "Role", "__version__"]
