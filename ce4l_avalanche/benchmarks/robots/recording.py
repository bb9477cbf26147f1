"""`ce4l record`: demonstrations by Meta-World's scripted experts, in LIBERO's form."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...data.demonstrations import CAMERAS, RECORDING_ATTRIBUTE, RECORDING_FORMAT
from ...data.layouts.libero import ENDING
from ...errors import InputError, RunError, require_range
from ...files import atomic
from ...messages import progress
from .meta_world import INSTRUCTIONS, MetaWorld
from .simulator import STARTS

NOISE = 0.1
"""Added to the expert's moves, so that the demonstrations show how to get back on course."""
MAX_EPISODES = 1000
MAX_FAILURES = 50


def _successes(simulator: MetaWorld, task: str, rng: np.random.Generator) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the seed of its start. Row 0 has no action, so that the start itself is in the demonstration."""
    environment, expert = simulator.make(task), simulator.expert(task)
    failures = 0
    while failures < MAX_FAILURES:
        start = int(rng.integers(STARTS))
        observation, info = environment.reset(seed=start)
        actions, seen = [np.zeros(4, np.float32)], [simulator.show(environment, observation, list(CAMERAS))]
        while not info.get("success") and len(actions) <= simulator.steps:
            actions.append((expert(observation).clip(-1, 1) + rng.normal(0, NOISE, 4)).clip(-1, 1).astype(np.float32))
            observation, _, _, _, info = environment.step(actions[-1])
            seen.append(simulator.show(environment, observation, list(CAMERAS)))
        failures = 0 if info["success"] else failures + 1
        if info["success"]:
            arrays = {name: np.stack([step[name] for step in seen]) for name in seen[0]}
            pictures = {f"obs/{array}": arrays.pop(view)[:, ::-1] for view, array in CAMERAS.items()}
            ends = np.arange(len(actions)) == len(actions) - 1
            others = {"actions": np.stack(actions), "rewards": ends.astype(np.uint8), "dones": ends.astype(np.uint8)}
            yield start, pictures | {f"obs/{name}": states for name, states in arrays.items()} | others
    raise RunError(f"The expert for {task} has failed {MAX_FAILURES} times in a row. Install metaworld 3.1.1.")


def _is_recorded(path: Path, recording: dict[str, Any], episodes: int) -> bool:
    if not path.exists():
        return False
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            data = file.get("data")
            if data and data.attrs.get(RECORDING_ATTRIBUTE) == json.dumps(recording) and len(data) == episodes:
                return True
    raise InputError(f"{path}: holds other demonstrations. Repeat the options that made it, or choose another --out.")


def record(out: Path, tasks: int, episodes: int, size: int = 96, seed: int = 0) -> None:
    """Write a file of successful `episodes` for each of the first `tasks`. Those that are there already are kept."""
    require_range(1, len(INSTRUCTIONS), tasks=tasks)
    require_range(1, MAX_EPISODES, episodes=episodes)
    require_range(0, 2**32 - 1, seed=seed)
    simulator = MetaWorld(size)
    common = {"format": RECORDING_FORMAT, "simulator": "MetaWorld", "size": size, "seed": seed}
    recordings = {task: common | {"place": place} for place, task in enumerate(islice(INSTRUCTIONS, tasks))}
    todo = [task for task in recordings if not _is_recorded(out / f"{task}{ENDING}", recordings[task], episodes)]
    for task in todo:
        successes = islice(_successes(simulator, task, np.random.default_rng([seed, *task.encode()])), episodes)
        with atomic(out / f"{task}{ENDING}") as partial, h5py.File(partial, "w") as file:
            data = file.create_group("data")
            data.attrs["problem_info"] = json.dumps({"language_instruction": INSTRUCTIONS[task]})
            data.attrs[RECORDING_ATTRIBUTE] = json.dumps(recordings[task])
            for number, (start, arrays) in enumerate(progress(successes, total=episodes, desc=task, unit="episode")):
                episode = data.create_group(f"demo_{number}")
                episode.attrs.update(num_samples=len(arrays["actions"]), start_seed=start)
                for name, values in arrays.items():
                    episode.create_dataset(
                        name,
                        data=values,
                        chunks=(1, *values.shape[1:]) if values.ndim == 4 else None,
                        compression="gzip",
                    )
