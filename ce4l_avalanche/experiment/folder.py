"""Programs import `RunFolder` from here too."""

from .store.folder import RunFolder

__all__ = ["RunFolder"]
