"""The scorer that lets the policy act in a simulator."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from ...data.demonstrations import Start
from ...errors import InputError, require_range
from ...evaluation.episodes import Episode, clare_summary
from ...evaluation.scoring import Outcome
from .policy import Policy
from .simulator import STARTS, Observation, Simulator

MAX_EPISODES = 10_000
KEPT_TASKS = 10
"""The environments of so many tasks are kept, since making one can take longer than an episode."""


@dataclass
class _Playing:
    """An episode while it runs."""

    environment: Any
    observation: Any
    filmed: bool
    episode: Episode = field(default_factory=Episode)
    over: bool = False

    def look(self, simulator: Simulator, views: Sequence[str]) -> Observation:
        sight = simulator.show(self.environment, self.observation, views)
        if self.filmed:
            self.episode.film.append(np.concatenate([sight[view] for view in views], 1))
        return sight

    def act(self, action: np.ndarray) -> None:
        """An episode ends at its first success."""
        allowed = self.environment.action_space
        result = self.environment.step(action.clip(allowed.low, allowed.high))
        if len(result) != 5:
            raise InputError("An environment's step must give observation, reward, terminated, truncated and info.")
        self.observation, _, terminated, truncated, info = result
        if not any(np.array_equal(info.get("success"), answer) for answer in (False, True)):
            raise InputError(f'An environment must set info["success"] to True or False, not {info.get("success")!r}.')
        self.episode.success = bool(info["success"])
        self.episode.steps += 1
        self.over = self.episode.success or terminated or truncated


class RollOuts:
    """Plays each `Start` among some `items`. Every method with one `seed` gets the same starts.

    :param policy_of: makes a model into a policy.
    :param side_by_side: how many episodes share a pass through the encoder and the model.
    """

    unit = "start"
    summarise = staticmethod(clare_summary)

    def __init__(
        self,
        simulator: Simulator,
        items: Sequence[Any],
        policy_of: Callable[[nn.Module], Policy],
        seed: int,
        side_by_side: int,
    ) -> None:
        self._simulator = simulator
        self._items = items
        self._policy_of = policy_of
        self._first_seed = int(np.random.default_rng(seed).integers(STARTS - MAX_EPISODES))
        self._side_by_side = side_by_side
        self._environment = functools.lru_cache(KEPT_TASKS * side_by_side)(lambda task, _place: simulator.make(task))

    def _begin(self, start: Start, place: int) -> tuple[Any, Any]:
        environment = self._environment(start.task, place)
        seed = STARTS * (1 if start.split == "test" else 2) + self._first_seed + start.number
        return environment, environment.reset(seed=seed)[0]

    def try_a_step(self, start: Start, actions: int) -> None:
        """Refuse a simulator that breaks its contract. Its environment must take so many `actions` at a step."""
        require_range(1, **{"The simulator's steps": self._simulator.steps})
        environment, observation = self._begin(start, 0)
        if (shape := environment.action_space.shape) != (actions,):
            raise InputError(f"The simulator takes actions {list(shape)}, and the demonstrations have [{actions}].")
        if self._side_by_side > 1 and self._environment(start.task, 1) is environment:
            raise InputError("The simulator's make() gave one environment twice. Make a new one at each call.")
        _Playing(environment, observation, filmed=False).act(np.zeros(actions, np.float32))

    def first_sight(self, start: Start, views: Sequence[str]) -> Observation:
        """What the policy will see at a `start`."""
        return self._simulator.show(*self._begin(start, 0), views)

    def __call__(self, model: nn.Module, rows: Sequence[int]) -> list[Outcome]:
        starts = [item for row in rows if isinstance(item := self._items[row], Start)]
        policy, episodes = self._policy_of(model), []
        for task in dict.fromkeys(start.task for start in starts):
            own = [start for start in starts if start.task == task]
            for first in range(0, len(own), self._side_by_side):
                episodes += self._play(policy, own[first : first + self._side_by_side])
        return [(episode, None) for episode in episodes]

    def _play(self, policy: Policy, starts: Sequence[Start]) -> list[Episode]:
        """The first episode of each task keeps the pictures that the policy saw."""
        group = [_Playing(*self._begin(start, place), start.number == 0) for place, start in enumerate(starts)]
        policy.reset(starts[0].instruction)
        for _ in range(self._simulator.steps):
            seen = [
                playing.look(self._simulator, policy.senses.cameras) if policy.looks and not playing.over else None
                for playing in group
            ]
            for playing, action in zip(group, policy.step(seen), strict=True):
                if not playing.over:
                    playing.act(action)
            if all(playing.over for playing in group):
                break
        policy.finish()
        return [playing.episode for playing in group]
