"""Notes go to the logger `ce4l_avalanche`. Progress bars are silent whenever its warnings are."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("ce4l_avalanche")


def note(text: str) -> None:
    log.warning("Note: %s.", text)


def progress(steps: Any = None, **options: Any) -> Any:
    """By default a bar that shows only for a job that takes a while. A log file gets a line now and then."""
    from tqdm import tqdm  # Only now, so that --help stays quick.

    usual = {"delay": 2, "leave": False, "mininterval": 0.2 if sys.stderr.isatty() else 30, "maxinterval": 60}
    quiet = {} if log.isEnabledFor(logging.WARNING) else {"disable": True}
    return tqdm(steps, **usual | quiet | options)


@contextmanager
def shown_on_the_terminal() -> Iterator[None]:
    """For a command: every message goes to standard error, once."""
    handler, level, propagates = logging.StreamHandler(sys.stderr), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
