"""Meta-World (Yu et al., 2019) as a simulator. No other module imports it, or MuJoCo."""

import atexit
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import InputError, first_line, require_choice, require_range
from .simulator import Observation, Simulator

INSTRUCTIONS = {
    "hammer": "pick up the hammer and drive the nail into the box",
    "push-wall": "push the puck around the wall to the goal",
    "faucet-close": "turn the handle to close the faucet",
    "push-back": "pull the block back to the goal",
    "stick-pull": "grasp the stick and pull the flask with it",
    "handle-press-side": "press the handle down from the side",
    "push": "push the puck to the goal",
    "shelf-place": "pick up the block and put it on the shelf",
    "window-close": "slide the window shut",
    "peg-unplug-side": "pull the peg sideways out of its hole",
}
"""The tasks of Continual World (Wołczyk et al., 2021) in its order, in our words."""


def _libraries() -> tuple[Any, Any]:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")  # It needs no display.
    try:
        import metaworld.policies
        import mujoco
    except ModuleNotFoundError:
        raise InputError('Meta-World is not installed. Install it with: pip install ".[robots]"') from None
    except (ImportError, AttributeError, RuntimeError) as error:
        raise _cannot_draw(error) from None
    return metaworld, mujoco


def _cannot_draw(error: Exception) -> InputError:
    return InputError(f"MuJoCo cannot draw ({first_line(error)}). Install EGL: apt install libegl1 libgl1-mesa-dri")


class _Scene:
    """An environment whose `reset` heeds its seed, which Meta-World's own does not."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.inner = _libraries()[0].ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
        self.inner._freeze_rand_vec = False  # noqa: SLF001  There is no public way, hence the pinned version.
        self.inner.seeded_rand_vec = True
        self.action_space = self.inner.action_space
        self.step = self.inner.step

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        self.inner.seed(seed)
        return self.inner.reset()


@functools.cache
def _renderer(task: str, size: int) -> Any:
    """The environments of a task differ only in where things are, which is in their data, so they share one.

    It lasts as long as the process: closing one frees textures in whichever OpenGL context is current.
    """
    mujoco, model = _libraries()[1], _Scene(task).inner.model
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    try:
        renderer = mujoco.Renderer(model, size, size)
    except Exception as error:  # Each kind of OpenGL raises its own.
        raise _cannot_draw(error) from None
    atexit.register(renderer.close)
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[flag] = False
    return renderer


class MetaWorld(Simulator):
    """A Sawyer arm on a table, drawn without shadows, reflections or smoothing, which is ten times as fast.

    `ce4l record` takes the first tasks of Continual World (Wołczyk et al., NeurIPS 2021). It adds noise of 0.1 to the
    scripted experts' actions, and keeps the episodes that succeed within 200 steps. Each begins with a row of no
    action, which shows the start. The files have no simulator `states`, and the attribute `ce4l_recording` names their
    simulator. The policy sees neither the objects' nor the goal's coordinates. If it is interrupted, the same command
    keeps the finished tasks.

    :param size: the images' height and width.
    :param steps: the most that an episode takes.
    """

    def __init__(self, size: int = 96, steps: int = 200) -> None:
        require_range(16, 480, size=size)
        require_range(1, 500, steps=steps)
        self.size = size
        self.steps = steps

    def make(self, task: str) -> Any:
        """The environment of a `task` of Continual World."""
        require_choice("Meta-World's task", task, INSTRUCTIONS)
        return _Scene(task)

    def show(self, environment: Any, observation: Any, views: Sequence[str]) -> Observation:
        """The images of the `views`, and of the `observation` only the hand's position: no object's, and no goal."""
        data, renderer = environment.inner.data, _renderer(environment.task, self.size)
        seen = {
            "ee_pos": observation[:3],
            "joint_states": data.qpos[:7].copy(),
            "gripper_states": data.qpos[7:9].copy(),
        }
        for view in views:
            renderer.update_scene(data, "gripperPOV" if view == "ego" else "corner4")
            seen[view] = renderer.render() if view == "ego" else np.rot90(renderer.render(), 2)  # It hangs upside down.
        return seen

    def expert(self, task: str) -> Callable[[np.ndarray], np.ndarray]:
        """The scripted policy of the `task`: from the environment's own observation to an action [4]."""
        policy = _libraries()[0].policies.ENV_POLICY_MAP[f"{task}-v3"]()

        def act(observation: np.ndarray) -> np.ndarray:
            with warnings.catch_warnings(action="ignore"):  # That its actions will be clipped.
                return policy.get_action(observation.copy())

        return act
