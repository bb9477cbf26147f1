"""A finished run on new features or video."""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...benchmarks import Benchmark, NewInput
from ...data.features.containers import SUFFIXES, UNNAMED_ARRAY, open_features, require_finite
from ...data.records import FeatureFile, Reading
from ...data.video.pipeline import Pipeline, Source
from ...engine.randomness import aside
from ...errors import InputError, require_choice, require_range
from ...messages import log
from ...models.base import Slot, float_tensors, moved
from ...paths import user_path
from ..config.modules import import_asked
from ..config.names import StoredNames
from ..execution import choose_device
from ..store.checkpoint import load_model
from ..store.checkpoint_file import read_checkpoint
from ..store.folder import RunFolder
from ..store.model_arguments import StoredModel
from . import forgetting, merging, teaching
from .learner import Learner
from .live import Live

Files = Sequence[str | Path] | str | Path
_NOT_A_NUMBER = "the model's output is not a number. Check that the features have the scale of those in training."


def _on_the_cpu(output: Any, source: Path) -> Any:
    """A NaN would otherwise pass as class 0."""
    if any((part.isnan() | part.isposinf()).any() for part in float_tensors(output)):
        raise InputError(f"{source}: {_NOT_A_NUMBER}")
    return moved(output, "cpu")


def _routing(slot: Slot) -> dict[str, float] | None:
    """The weight of each adapter that the slot has just used on its first sample."""
    route = getattr(slot, "route", None)
    if route is None:
        return None
    weights = route.weights[0].tolist()
    names = slot.arguments.get("tasks") or [f"adapter {number}" for number in range(len(weights))]
    return {name: weight for name, weight in zip(names, weights, strict=False) if weight}


class TrainedRun:
    """What `load_run` gives for a `path` and its `imports`.

    `model` is in evaluation mode on the `device`. `classes` names its outputs, and `results` is its results.json.
    """

    def __init__(self, path: str | Path, imports: Sequence[str | Path] = (), device: str = "cpu") -> None:
        require_choice("device", device, ("auto", "cpu", "cuda"))
        self.device = choose_device(device)
        folder = RunFolder(path)
        self.results = folder.read_results()
        self.info = folder.read_description()["recipe"]
        self.classes = self.info["classes"]
        self._names = StoredNames([], import_asked(imports))
        self._path = str(path)
        self._imports = imports
        self._learner: Learner | None = None
        self.folder = folder.path
        stored = StoredModel(self.info, self._names, self._path)
        if not (isinstance(stored.scenario, type) and issubclass(stored.scenario, Benchmark)):
            raise InputError(f"{path}: names {self.info['scenario']} as its scenario, which is not one.")
        self.scenario = stored.scenario
        self.bindings = stored.bindings
        with aside(), self.bindings.active():
            self.info["model"] = stored.arguments()
            self.model = self.scenario.model_from(self.info["model"])
            load_model(self.model, read_checkpoint(folder.checkpoint), folder.checkpoint)
        self.model.to(self.device).eval()

    @cached_property
    def _pipeline(self) -> Pipeline:
        """The encoder, preprocessing and window of the training features."""
        return Pipeline.of_extraction(self.info["extraction"], self.device, self._find_encoder)

    def _find_encoder(self, module: str, name: str) -> object:
        return self._names.find_to_call(f"{module}.{name}", self._path)

    def pipeline_for(self, video: Path) -> Pipeline:
        if self.info["extraction"] is None:
            raise InputError(
                f"{video}: this run's features did not come from `ce4l extract`, so it does not know their "
                f"encoder. Give features as {', '.join(SUFFIXES)}."
            )
        return self._pipeline

    def read(self, files: Files, fps: float | None) -> list[NewInput]:
        if self.info.get("acts"):
            raise InputError("A policy acts on observations, and not on files. In Python, use load_run(RUN).policy().")
        require_range(0.01, fps=fps)
        paths = [user_path(file) for file in ([files] if isinstance(files, str | Path) else files)]
        if self.info.get("reads_video"):
            return [NewInput(path, np.empty(0), fps) for path in paths]
        inputs = {path: self._read_features(path, fps) for path in paths if path.suffix.lower() in SUFFIXES}
        if videos := [path for path in dict.fromkeys(paths) if path not in inputs]:
            found = self.pipeline_for(videos[0]).rows_of([Source(path, fps) for path in videos])
            inputs |= {path: NewInput(path, rows, self._pipeline.fps) for path, rows in zip(videos, found, strict=True)}
        return [inputs[path] for path in paths]

    def _read_features(self, path: Path, fps: float | None) -> NewInput:
        info = self.info
        file = FeatureFile(path, info["channels_first"], reading=Reading(info.get("feature_key", UNNAMED_ARRAY)))
        rows = open_features(file)[:]
        width = info["model"].get("width", rows.shape[1])
        require_finite(file, rows)
        if rows.shape[1] != width:
            wanted = f"[{width}, time]" if file.channels_first else f"[time, {width}]"
            raise InputError(f"{path}: features are {rows.shape[1]} wide. Save them as {wanted}, as in training.")
        if self.model.dense and fps and info["rate"] and not math.isclose(fps, info["rate"], rel_tol=0.02):
            advice = "The model and any lookahead go by rows, so use the old rate."
            log.warning("Warning: %s has %g rows a second, and training had %g. %s", path, fps, info["rate"], advice)
        return NewInput(path, rows, fps or info["rate"])

    def predict(self, files: Files, fps: float | None = None, question: str | None = None) -> list[dict[str, Any]]:
        """One dict for each answer, with its `file` and the `routing` weights of any adapters.

        :param files: features [T, C] as in training, or videos if those came from `ce4l extract`. For a run
            with a backbone, images or videos.
        :param fps: the rows a second of feature files, where the training data did not fix one rate. It is
            also the frame rate of any folder of images.
        :param question: for a video-language run.
        """
        inputs = self.read(files, fps)
        routes: list[dict[str, float] | None] = []
        hook = self.model.slot.register_forward_hook(lambda slot, *_: routes.append(_routing(slot)))
        moving = self.model.register_forward_pre_hook(lambda _, x: (x[0].to(self.device), *x[1:]))

        def checked(_model: Any, _x: Any, output: Any) -> Any:
            return _on_the_cpu(output, inputs[min(len(routes), len(inputs)) - 1].path)

        with hook, moving, self.model.register_forward_hook(checked), torch.no_grad(), self.bindings.active():
            answers = self.scenario.predict(self.model, inputs, self.info, question)
        try:
            json.dumps(answers, allow_nan=False)
        except ValueError:
            raise InputError(f"{', '.join(str(new.path) for new in inputs)}: {_NOT_A_NUMBER}") from None
        except TypeError as error:
            raise InputError(f"{self.scenario.__name__} must predict plain values: {error}.") from None
        if len(routes) != len(answers):
            routes = [None] * len(answers)
        return [
            {"file": str(new.path), **answer, "routing": route, "simulated": self.results["simulated"]}
            for new, answer, route in zip(inputs, answers, routes, strict=False)
        ]

    def live(self) -> Live:
        """For segmentation with a lookahead: an object with `reset()`, `step(row)` and `finish()`."""
        return Live(self)

    def policy(self) -> Any:
        """For imitation: an object with `reset(instruction)`, `step(observations)` and `finish()`."""
        return self.scenario.policy_from(self.model, self.info, lambda: self.pipeline_for(self.folder))

    def learner(self, verb: str) -> Learner:
        self._learner = self._learner or Learner(self, verb)
        self._learner.require_exact(verb)
        return self._learner

    def teach(
        self,
        label: str | None,
        files: Files,
        segments: str | Path | None = None,
        *,
        fps: float | None = None,
        skip_gaps: bool = False,
    ) -> None:
        """Learn a new class, or more examples of an old one. This object changes, and its folder does not.

        :param label: the class. With `segments`, that of the rows that name none.
        :param files: features or videos, as for `predict`.
        :param segments: for segmentation, a table with start, end and label, and with video if there are several files.
        :param fps: as for `predict`.
        :param skip_gaps: learn nothing from what is in no segment. Otherwise that is background.
        """
        learner = self.learner("teach")
        teaching.teach(learner, label, self.read(files, fps), user_path(segments) if segments else None, skip_gaps)

    def forget(self, data: str | Path, where: Sequence[str] | str, features: str | Path | None = None) -> None:
        """Take out the training samples that match. This object changes, and its folder does not.

        :param data: a data folder that has those samples as they were learned. It needs no others.
        :param where: conditions such as "person=4". Of one column any will do, and all columns must fit.
        :param features: where the features are, if not inside `data`.
        """
        conditions = [where] if isinstance(where, str) else where
        folders = user_path(data), user_path(features) if features else None
        forgetting.forget(self.learner("forget"), folders[0], conditions, folders[1], self._imports)

    def merge(self, others: Sequence[str | Path] | str | Path) -> None:
        """Add what the runs in these `others` folders have learned. This object changes, and no folder does."""
        paths = [others] if isinstance(others, str | Path) else others
        runs = [self, *(TrainedRun(path, self._imports, self.device.type) for path in paths)]
        merging.merge([run.learner("merge") for run in runs])

    def save(self, out: str | Path) -> None:
        """After `teach`, `forget` or `merge`: write the run, with its ledger but no scores, into the folder `out`."""
        if self._learner is None or self.results.get("edits") == RunFolder(self.folder).read_results().get("edits"):
            raise InputError(f"{self.folder}: has not changed, so there is nothing to save. Copy its folder.")
        self._learner.save(out)


def load_run(path: str | Path, imports: Sequence[str | Path] = (), device: str = "cpu") -> TrainedRun:
    """Open a finished run, with its `model`, `classes`, `results` and the methods of `TrainedRun`.

    The training data is not needed.

    The run imports nothing by itself. If it was made with classes of your own, import their module first.

    :param path: the run's folder.
    :param imports: modules, by name or path, that are imported and whose functions the run may call too.
    :param device: "cpu", "cuda" or "auto".
    """
    return TrainedRun(path, imports, device)
