"""A finished run of a method that keeps only sums, opened so that samples can be added or taken away."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ... import training
from ...engine.randomness import aside
from ...errors import InputError, some
from ...files import read_text, write_json, write_text
from ...messages import log
from ...models.base import evaluating, moved
from ...models.step_order import StepOrder
from ...parts import parameters
from ...training.readout import ReadoutMethod
from ..store.checkpoint import slot_spec
from ..store.checkpoint_file import read_checkpoint, write_checkpoint
from ..store.folder import RunFolder
from ..store.ledger import Sample, short_digest
from ..store.upgrades import FORMAT

if TYPE_CHECKING:
    from .predict import TrainedRun

_NO_SCORES: dict[str, Any] = dict.fromkeys(["headline", "influence", "router", "subspace_distances"])
_NO_SCORES |= {
    name: {} for name in ("scores", "streams", "stream_tasks", "cross_view", "excluded", "held_out", "confidence")
}


def with_classes(tensor: Tensor, fill: Any, old: Sequence[str], new: Sequence[str]) -> Tensor:
    """The last axis has the `old` classes, or a block of them for each step of a plan. It gets the `new` ones."""
    blocks = tensor.unflatten(-1, (-1, len(old)))
    padded = torch.cat([blocks, torch.full_like(blocks[..., :1], fill)], -1)
    places = {name: place for place, name in enumerate(old)}
    return padded[..., [places.get(name, len(old)) for name in new]].flatten(-2)


class Learner:
    """It changes the `run` in memory. The run's folder is only read.

    :param verb: "teach", "forget" or "merge".
    """

    def __init__(self, run: "TrainedRun", verb: str) -> None:
        self.run = run
        folder = RunFolder(run.folder)
        self._state = read_checkpoint(folder.checkpoint)
        self._config = read_text(folder.config)
        self._description: Any = folder.read_description()
        self.ledger = folder.read_ledger()
        self.method = self._open_method(verb)
        self.require_exact(verb)

    def _refuse(self, verb: str, cause: str) -> InputError:
        return InputError(f"{self.run.folder}: {verb} cannot work on this run, since {cause}.")

    def _open_method(self, verb: str) -> ReadoutMethod:
        saved = [(name, state) for name, state in self._state["plugins"] if name != "Monitor"]
        kind = training.BUILT_IN.get(saved[0][0]) if len(saved) == 1 else None
        if kind is None or not issubclass(kind, ReadoutMethod):
            cause = f"{self.run.results['method']} is not one of the methods that keep only sums"
            raise self._refuse(
                verb, f"{cause}: Horizon, RanPAC, NCM, FeCAM and SLDA. To go on training, use run --from"
            )
        name, state = saved[0]
        owners = (name, name.removesuffix("Plugin"))
        settings = (
            (setting.rpartition("/")[2].partition("."), v) for setting, v in self.run.results["settings"].items()
        )
        self.arguments = {key: v for (owner, _, key), v in settings if owner in owners and key in parameters(kind)}
        method = kind(**self.arguments)
        method.load_state_dict(state, SimpleNamespace(model=self.run.model, device=self.run.device), ())
        self._blank = kind
        return method

    def require_exact(self, verb: str) -> None:
        if any(task["trained"] is None for task in self.ledger["tasks"].values()):
            raise self._refuse(verb, "it, or a run that it goes on from, is too old to have a ledger. Run it anew")
        cause = self.method.why_not_exact(in_any_order=verb != "teach")
        if verb != "teach" and self.method.adapt_encoder and any(True for _ in self.run.model.encoder.parameters()):
            cause = "its encoder was trained on the first task"
        if "class_counts" in self.run.info and not self.run.model.slot.gives_logits:
            cause = "its balanced class weights would change. Give class_weights as numbers"
        if cause:
            raise self._refuse(verb, cause)

    def orders(self) -> list[StepOrder]:
        return [module for module in self.run.model.modules() if isinstance(module, StepOrder)]

    def set_classes(self, names: list[str]) -> None:
        """Those that stay keep their sums. The head, which a readout does not use, is made anew."""
        run, old = self.run, list(self.run.classes)
        if names == old or "classes" not in run.info["model"]:
            run.classes[:] = names
            return

        def move(tensor: Tensor, fill: Any) -> Tensor:
            return with_classes(tensor, fill, old, names)

        self.method.add_classes(run.model, move)
        changes: dict[str, Any] = {"classes": len(names)}
        if weights := run.info["model"].get("class_weights"):
            changes["class_weights"] = move(torch.tensor(weights), 1.0).tolist()
        for arguments in (run.info["model"], self._description["recipe"]["model"]):
            arguments |= changes
        with aside(run.results["seed"]), run.bindings.active():
            model: Any = run.scenario.model_from(run.info["model"])
        model.encoder, model.slot = run.model.encoder, run.model.slot
        if getattr(run.model, "order", None) is not None:
            model.order = run.model.order
            model.order.move_classes(move)
        vars(run.model).update(vars(model.to(run.device).eval()))
        run.classes[:] = names

    def _counted(self, batches: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        for x, y in (moved(batch, self.run.device) for batch in batches):
            if self.run.model.counts_labels:
                self.run.model.count_labels(y)
            yield x, y

    def add(self, batches: Iterable[tuple[Any, Any]]) -> None:
        with evaluating(self.run.model):
            self.method.read(self.run.model, self._counted(batches))

    def subtract(self, batches: Iterable[tuple[Any, Any]]) -> list[str]:
        """Returns the classes that this leaves with no sample."""
        before = copy.deepcopy(self.orders())
        removed = self._blank(**self.arguments)
        with evaluating(self.run.model):
            removed.read(self.run.model, self._counted(batches))
        for order, earlier in zip(self.orders(), before, strict=True):  # Reading has added their counts.
            order.steps, order.transitions = (
                2 * earlier.steps - order.steps,
                2 * earlier.transitions - order.transitions,
            )
        self.method.combine(removed, -1)
        if "classes" not in self.run.info["model"]:
            return []
        gone, left = (m.class_sums().norm(dim=0).view(-1, len(self.run.classes)).sum(0) for m in (removed, self.method))
        return [name for name, is_empty in zip(self.run.classes, left < 1e-5 * gone, strict=True) if is_empty]

    def join(self, other: "Learner") -> None:
        """The `other` must have the same classes."""
        self.method.combine(other.method, 1)
        for order, theirs in zip(self.orders(), other.orders(), strict=True):
            order.combine(theirs, 1)

    def stop_holding_out(self, learned: Sequence[Sample]) -> None:
        """Val or test samples that are now `learned`. A run that goes on then treats them as any other leak."""
        names = {sample.rows: sample.videos for sample in learned}
        leaked = [sample for sample in self.ledger["held_out"] if sample.rows in names]
        if not leaked:
            return
        self.ledger["held_out"] = [sample for sample in self.ledger["held_out"] if sample.rows not in names]
        namesakes = {video for sample in leaked for video in sample.videos if video in names[sample.rows]}
        for by_split in self.ledger["videos"].values():
            for split in by_split.keys() - {"train"}:
                by_split[split] = [video for video in by_split[split] if video not in namesakes]
        videos = some(sorted({video for sample in leaked for video in sample.videos}))
        log.warning("Warning: the model now learns val or test samples of %s. Do not score it on those.", videos)

    def finish(self, edit: str, brought: dict[str, list[str]]) -> None:
        """Solve for the readout, and note the `edit`. `brought` has any new classes, by task."""
        self.method.update(self.run.model, anyway=True)
        results: Any = self.run.results
        by_task = results["stream"]["classes"]
        names = {task: dict.fromkeys([*by_task.get(task, ()), *brought.get(task, ())]) for task in self.ledger["tasks"]}
        learned = [task["trained"] or [] for task in self.ledger["tasks"].values()]
        identity = short_digest([results["data"]["history"], learned])
        self.ledger["scored"] = {}
        changes = {
            "edits": [*results.get("edits", ()), edit],
            "tasks": list(names),
            "stream": results["stream"]
            | {
                "tasks": list(names),
                "classes": {t: [c for c in found if c in self.run.classes] for t, found in names.items()},
            },
            "data": results["data"]
            | {
                "fingerprint": identity,
                "history": identity,
                "official": False,
                "samples": {"train": list(map(len, learned))},
            },
            "simulated": results["simulated"],
        }
        self._description |= changes
        results |= changes | copy.deepcopy(_NO_SCORES) | {"stages": list(names), "score_notes": []}
        results["cost"] |= {"storage_floats": None, "storage_bytes": None}

    def save(self, out: str | Path) -> None:
        """The results come last, and mark the run as whole."""
        run, folder = self.run, new_folder(out)
        tasks = run.results["tasks"]
        scores, *others = self._state["metrics"]
        scores = scores | {"scores": {}, "anytime": {}, "stage_names": tasks, "trained": [{"task": [t]} for t in tasks]}
        plugins = [
            [name, saved if name == "Monitor" else self.method.state_dict()] for name, saved in self._state["plugins"]
        ]
        state = {
            "slot": slot_spec(run.model),
            "model": run.model.state_dict(),
            "plugins": plugins,
            "metrics": [scores, *others],
        }
        self._description["recipe"]["classes"] = run.classes
        with folder.locked():
            write_json(folder.description, self._description)
            write_text(folder.config, self._config)
            write_json(folder.ledger, {"format": FORMAT, **self.ledger}, compact=True)
            write_checkpoint(folder.checkpoint, self._state | state)
            write_json(folder.results, run.results)


def new_folder(out: str | Path) -> RunFolder:
    folder = RunFolder(out)
    if any(file.exists() for file in folder.files):
        raise InputError(f"{folder.path}: already holds a run. Choose another --out.")
    return folder
