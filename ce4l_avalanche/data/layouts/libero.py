"""Robot demonstrations in LIBERO's HDF5 form."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError, UnavailableError
from ...files import require_format
from ..demonstrations import CAMERAS, RECORDING_ATTRIBUTE, RECORDING_FORMAT, Demonstration
from ..finding import listing
from ..layout import Layout
from ..records import Records, Segment, Video
from ..text.fields import UNNAMED, safe_id

ENDING = "_demo.hdf5"


def _files(root: Path) -> list[Path]:
    return [path for path in listing(root) if path.name.lower().endswith(ENDING)]


def _require_none_misnamed(root: Path) -> None:
    for path in sorted(set(listing(root)) - set(_files(root))):
        if path.suffix.lower() in (".h5", ".hdf5") and h5py.is_hdf5(path):
            with h5py.File(path) as file:
                if "data/demo_0" in file:
                    raise InputError(f"{path}: holds demonstrations. End its name with {ENDING}, or move it away.")


def _instruction(path: Path, data: h5py.Group) -> str:
    """It may be in quotes, or be a list of its parts."""
    try:
        parts = json.loads(data.attrs.get("problem_info", "{}")).get("language_instruction", "")
    except (ValueError, AttributeError):
        parts = ""
    if not (instruction := "".join(parts).strip('" ')):
        raise InputError(
            f"{path}: the attribute problem_info of its group data has no language_instruction. Add one, as JSON."
        )
    return instruction


def _numbers(group: h5py.Group, name: str, steps: int, where: str) -> np.ndarray:
    values = np.asarray(group[name], np.float32)
    if values.ndim > 2 or len(values) != steps:
        raise InputError(f"{where}: {name} is {list(values.shape)}. It must have a row for each of {steps} actions.")
    if not np.isfinite(values).all():
        raise InputError(f"{where}: {name} has NaN or infinity. Mend or remove this demonstration.")
    return values.reshape(steps, -1)


class LIBERO(Layout):
    """A `<task>_demo.hdf5` for each task, as LIBERO publishes them and `ce4l record` writes them."""

    name = "LIBERO"
    videos_have_splits = False
    labels_every_scenario = False

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(_files(root))

    def _cameras(self, path: Path, task: str, episode: str, group: h5py.Group, steps: int) -> dict[str, Video]:
        cameras = {}
        for view, array in CAMERAS.items():
            if (pictures := group["obs"].get(array)) is not None:
                if pictures.ndim != 4 or pictures.shape[::3] != (steps, 3) or pictures.dtype != np.uint8:
                    raise InputError(
                        f"{path}, {episode}: {array} is {list(pictures.shape)} of {pictures.dtype}. "
                        f"It must be [{steps}, height, width, 3] of uint8."
                    )
                name = safe_id(f"{task}/{episode}_{view}", str(path))
                features = self.find_features(name)
                cameras[view] = Video(task, view, "train", name, features, footage=path, array=pictures.name)
        if not cameras:
            raise InputError(f"{path}, {episode}: has neither {' nor '.join(CAMERAS.values())} in obs.")
        if len({group.file[video.array].shape for video in cameras.values()}) > 1:
            raise InputError(f"{path}, {episode}: its cameras' pictures differ in size. Scale them to one.")
        return cameras

    def _episode(self, path: Path, data: h5py.Group, episode: str) -> Demonstration:
        task, group, where = path.name[: -len(ENDING)], data[episode], f"{path}, {episode}"
        if "actions" not in group or "obs" not in group or (steps := len(group["actions"])) < 2:
            raise InputError(f"{where}: needs obs, and at least two actions. Remove this demonstration.")
        cameras = self._cameras(path, task, episode, group, steps)
        first = next(iter(cameras.values()))
        readings = [name for name, found in group["obs"].items() if getattr(found, "ndim", 0) in (1, 2)]
        recording = json.loads(data.attrs.get(RECORDING_ATTRIBUTE, "null"))
        if recording is not None:
            require_format(path, recording, RECORDING_FORMAT)
        return Demonstration(
            video=replace(first, view=UNNAMED, name=f"{task}/{episode}"),
            cameras=cameras,
            picture_size=data.file[first.array].shape[1:3],
            instruction=_instruction(path, data),
            actions=_numbers(group, "actions", steps, where),
            states={name: _numbers(group["obs"], name, steps, where) for name in readings},
            recording=recording,
        )

    def _read(self, path: Path) -> list[Demonstration]:
        try:
            with h5py.File(path) as file:
                if not len(file.get("data", ())):
                    raise InputError(f"{path}: has no group data with demonstrations. See docs/robots.md.")
                if file["data"].attrs.get("macros_image_convention", "opengl") != "opengl":
                    raise InputError(f"{path}: its pictures are not in LIBERO's usual convention, opengl. Flip them.")
                episodes = sorted(file["data"], key=lambda name: (len(name), name))
                return [self._episode(path, file["data"], episode) for episode in episodes]
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError):
            raise InputError(f"{path}: is truncated, damaged or not in LIBERO's form. Fetch it again.") from None

    @cached_property
    def _demonstrations(self) -> list[Demonstration]:
        _require_none_misnamed(self.root)
        found = [demonstration for path in _files(self.root) for demonstration in self._read(path)]
        return sorted(found, key=lambda demonstration: (demonstration.recording or {}).get("place", 0))

    def demonstrations(self) -> list[Demonstration]:
        return self._demonstrations

    def videos(self) -> list[Video]:
        return [video for demonstration in self._demonstrations for video in demonstration.cameras.values()]

    def segments(self) -> Records[Segment]:
        raise UnavailableError(f"{self.root}: holds a robot's demonstrations, which serve only the scenario imitation.")
