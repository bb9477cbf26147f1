"""A finished run on new features or video."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from .. import benchmarks
from ..benchmarks.base import NewInput, build_model
from ..data.encoders import FrameEncoder, weights_digest
from ..data.features import open_features, require_finite
from ..data.files import write_json, write_text
from ..data.records import FeatureFile
from ..data.video import VideoFile
from ..errors import InputError, require_range
from ..evaluation import figures
from .checkpoint import load_model
from .checkpoint_file import read_checkpoint
from .folder import FORMAT, RunFolder
from .render import to_csv

FEATURE_SUFFIXES = (".npy", ".pt", ".npz")


class TrainedRun:
    """`model` is in evaluation mode on the CPU. `classes` names its outputs, and `results` is its results.json."""

    def __init__(self, path: str | Path) -> None:
        folder = RunFolder(path)
        self.results, self._recipe = folder.read_results(), folder.read_description()["recipe"]
        scenario = self.results["settings"]["Run.scenario"].removeprefix("@")
        if scenario not in benchmarks.__all__:
            raise InputError(f"{path}: is a run of {scenario}, which is not a built-in scenario. Use CheckpointPlugin.")
        self._scenario, self.classes = getattr(benchmarks, scenario), self._recipe["classes"]
        with torch.random.fork_rng(devices=[]):
            self.model = build_model(self._recipe["model"])
            load_model(self.model, read_checkpoint(folder.checkpoint))
        self.model.eval()

    @cached_property
    def _encoder(self) -> FrameEncoder:
        extraction = self._recipe["extraction"]
        weights = Path(extraction["weights"]) if extraction["weights"] else None
        if weights_digest(weights) != extraction["weights_sha256"]:
            raise InputError(f"{weights}: has changed since the training features were extracted. Restore it.")
        return FrameEncoder(extraction["encoder"], weights, torch.device("cpu"))

    def _read(self, path: Path, fps: float | None) -> NewInput:
        recipe, is_video = self._recipe, path.suffix.lower() not in FEATURE_SUFFIXES
        if recipe.get("reads_video"):
            return NewInput(path, np.empty(0), None)
        if is_video:
            if recipe["extraction"] is None:
                raise InputError(
                    f"{path}: this run's features did not come from `ce4l extract`, so it does not know their encoder. "
                    f"Give features as {', '.join(FEATURE_SUFFIXES)}."
                )
            return NewInput(path, self._encoder.encode(VideoFile(path), recipe["rate"]), recipe["rate"])
        file = FeatureFile(path, recipe["channels_first"])
        rows, width = open_features(file), recipe["model"]["width"]
        require_finite(file, rows)
        if rows.shape[1] != width:
            wanted = f"[{width}, time]" if file.channels_first else f"[time, {width}]"
            raise InputError(f"{path}: features are {rows.shape[1]} wide. Save them as {wanted}, as in training.")
        return NewInput(path, rows, fps or recipe["rate"])

    def predict(
        self, files: Sequence[str | Path] | str | Path, fps: float | None = None, question: str | None = None
    ) -> list[dict[str, Any]]:
        """One dict for each answer, with its `file` and the `routing` weights of any adapters.

        :param fps: the rows a second of feature files, where the training data did not fix one rate.
        :param question: for a video-language run.
        """
        require_range(0.01, fps=fps)
        inputs = [self._read(Path(file), fps) for file in ([files] if isinstance(files, str | Path) else files)]
        slot, routes = self.model.slot, []

        def record(*_: Any) -> None:
            weights = slot.route.weights[0].tolist() if getattr(slot, "route", None) else []  # type: ignore[union-attr,index]
            names = slot.arguments.get("tasks") or [f"adapter {number}" for number in range(len(weights))]
            routes.append({name: weight for name, weight in zip(names, weights, strict=False) if weight} or None)

        with slot.register_forward_hook(record), torch.no_grad():
            answers = self._scenario._predict(self.model, self._recipe, inputs, question)
        return [
            {"file": str(new.path), **answer, "routing": route, "simulated": self.results["simulated"]}
            for new, answer, route in zip(inputs, answers, routes, strict=False)
        ]


def load_run(path: str | Path) -> TrainedRun:
    """Open a finished run's folder. The training data is not needed."""
    return TrainedRun(path)


def save_predictions(run: TrainedRun, answers: Sequence[dict[str, Any]], out: Path) -> list[Path]:
    """A JSON file for each answer, and for segments a CSV file and a timeline too."""
    written, stems = [], Counter[str]()
    for answer in answers:
        stem = Path(answer["file"]).stem
        stems[stem] += 1
        stem += f"-{stems[stem]}" if stems[stem] > 1 else ""
        written.append(out / f"{stem}.prediction.json")
        write_json(written[-1], {"format": FORMAT, **answer})
        if segments := answer.get("segments"):
            written += [out / f"{stem}.segments.csv", out / f"{stem}.timeline.png"]
            write_text(written[-2], to_csv(pd.DataFrame(segments)))
            lengths = [segment["end_row"] - segment["start_row"] for segment in segments]
            labels = np.repeat([run.classes.index(segment["label"]) for segment in segments], lengths)
            rate = len(labels) / segments[-1]["end"] if "end" in segments[-1] else None
            figures.timelines({stem + " (simulated)" * answer["simulated"]: labels}, run.classes, rate).savefig(
                written[-1]
            )
    return written
