"""Paths as users type them."""

from pathlib import Path

from .errors import InputError


def user_path(given: str | Path) -> Path:
    """With a leading ~ or ~name as that home folder."""
    path = Path(given)
    try:
        return path.expanduser()
    except RuntimeError:
        if path.exists():
            return path
        meant = f"~/{str(path)[1:]}"
        raise InputError(f"{given}: there is no user {path.parts[0][1:]!r}. Did you mean {meant}?") from None
