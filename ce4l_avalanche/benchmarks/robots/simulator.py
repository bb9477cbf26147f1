"""The base of every simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Observation = Mapping[str, np.ndarray]
"""By view, an upright picture [H, W, 3] as uint8; and by its name in the demonstrations, each state [S]."""
STARTS = 2**30
"""The seeds of recorded starts lie below this. The next so many are for test, and the next for val."""


class Simulator:
    """Makes a Gymnasium environment for each task, and says what the policy sees of it."""

    steps: int = 200
    """An episode that has not succeeded after so many has failed."""

    def make(self, task: str) -> Any:
        """A new environment for the `task` of this name. Several are in use at once.

        `reset(seed=n)` must alone decide the start. `step` takes an action [A], and sets `info["success"]`.
        """
        raise NotImplementedError

    def show(self, environment: Any, observation: Any, views: Sequence[str]) -> Observation:
        """The images of these `views`, and the arm's state, just as the demonstrations have them but upright.

        :param environment: one from `make`.
        :param observation: what its last `reset` or `step` gave.
        """
        raise NotImplementedError
