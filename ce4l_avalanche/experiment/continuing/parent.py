"""The finished run that another goes on from, and the checks that the two fit together."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

from ...benchmarks import Benchmark
from ...benchmarks.streams.earlier import Earlier
from ...data.columns import Columns
from ...data.fingerprint import label_texts
from ...data.video.encoders import weights_digest
from ...errors import InputError, some
from ...files import atomic
from ...results import Continues, Values
from ...roles import Role
from ...training.buffer import BUFFER_MARK
from ..config.settings import Settings
from ..store.checkpoint_file import read_checkpoint
from ..store.folder import RunFolder
from ..store.identity import differing
from ..store.ledger import Ledger, Sample, short_digest, trained_samples
from ..store.upgrades import has_same_training


def find_parent(given: str | Path, out: str | Path | None) -> RunFolder:
    """Its own folder or, once that is gone, the copy that the run in `out` has kept."""
    folder = RunFolder(given)
    if out and not folder.results.exists() and (copy := RunFolder(out).parent_copy).results.exists():
        return copy
    folder.read_results()
    return folder


def _holds_a_buffer(state: Any) -> bool:
    if isinstance(state, dict):
        return BUFFER_MARK in state or any(map(_holds_a_buffer, state.values()))
    return isinstance(state, list) and any(map(_holds_a_buffer, state))


def of_the_features(info: Any) -> dict[str, Any]:
    """With a scenario's own `inputs`. Where the weights lie, and the record's format, do not matter."""
    extraction = info["extraction"] or {}
    pictures = json.loads(json.dumps(info.get("pictures", {}) | info.get("inputs", {})))  # As it is stored.
    known = [name for name in extraction if name not in ("weights", "format")]
    return {"width": info["model"].get("width"), **{name: extraction[name] for name in known}, **pictures}


class Parent:
    """It is only ever read. `state` is its checkpoint, or None where a finished child no longer has that."""

    def __init__(self, settings: Settings, out: str | Path | None) -> None:
        assert settings.run.continues is not None
        self.path = Path(settings.run.continues)
        self.folder = find_parent(self.path, out)
        self.results = self.folder.read_results()
        self.ledger = self.folder.read_ledger()
        is_gone = self.folder.path != self.path and not self.folder.checkpoint.exists()
        self.state = None if is_gone else read_checkpoint(self.folder.checkpoint)
        self._require_continuable()
        settings.adopt(self.results["lacked"])
        self._require_same_settings(settings, {name: v for name, v in settings.flat().items() if v != "auto"})
        self.continues = self._describe(settings)

        tasks, videos = self.ledger["tasks"], self.ledger["videos"]
        trained = {video for sample in trained_samples(self.ledger) for video in sample.videos}
        unlisted = (videos.get(name, {}).get("train", ()) for name, task in tasks.items() if task["trained"] is None)
        self.earlier = Earlier(
            tasks={task: self.results["stream"]["classes"].get(task, []) for task in tasks},
            info=self.folder.read_description()["recipe"],
            fingerprint=self.results["data"]["fingerprint"],
            videos=videos,
            views={name: task["views"] for name, task in tasks.items()},
            trained=sorted(trained.union(*unlisted)),
            replays=self.continues["replays"],
        )

    def _describe(self, settings: Settings) -> Continues:
        if self.state is None:
            stored = RunFolder(self.folder.path).read_description()["continues"]
            assert stored is not None
            return stored
        open_to_change = [name for name, role in settings.roles().items() if Role.GOES_ON in role]
        own = {name: value for name, value in self.results["settings"].items() if name in open_to_change}
        return {
            "tasks": self.results["tasks"],
            "checkpoint": weights_digest(self.folder.checkpoint) or "",
            "experiences": self.state["clock"]["train_exp_counter"],
            "replays": _holds_a_buffer([self.state["plugins"], self.state.get("strategy")]),
            "history": [*(self.results["continues"]["history"] if self.results["continues"] else ()), own],
        }

    def _require_continuable(self) -> None:
        if self.state is not None and "clock" not in self.state:
            cause = "its method's state could not be saved"
        elif self.results["upper_bound"] == "joint":
            cause = "joint training takes all its tasks at once"
        elif self.results["settings"]["Run.blur"]:
            cause = "blur would move new samples into tasks that are over"
        elif self.results["stream"]["holdout"]:
            cause = "holdout would choose its videos anew, among some that have been trained on"
        else:
            return
        raise InputError(f"{self.path}: cannot be continued, since {cause}. Run it anew on all the tasks.")

    def _require_same_settings(self, settings: Settings, now: Values) -> None:
        roles = settings.roles()
        fixed = {name: value for name, value in now.items() if Role.GOES_ON not in roles[name]}
        if changes := differing(settings.defaults() | self.results["settings"], fixed):
            cure = "Only the tasks, views, epochs, batch size and learning rates may change, and what is Role.GOES_ON."
            raise InputError("\n".join([f"{self.path}: was made with other settings.", *changes, cure]))

    def require_fit(self, settings: Settings, resolved: Values, benchmark: Benchmark, own: Ledger, out: Path) -> None:
        """`resolved` are the new run's settings with the data's choices, and `own` is its benchmark's ledger."""
        if out.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{out}: is in the run that is being continued, which stays as it is. Give another --out.")
        then, now = (of_the_features(info) for info in (self.earlier.info, benchmark.prediction_info()))
        if changes := differing(then, now):
            raise InputError("\n".join([f"{self.path}: was trained on another kind of features.", *changes]))
        self._require_same_settings(settings, resolved)
        if self.earlier.replays:
            self._require_old_samples(benchmark, own)

    def _require_old_samples(self, benchmark: Benchmark, own: Ledger) -> None:
        changed, lacking = [], [path.name for path in self.earlier.missing]
        for name, task in self.ledger["tasks"].items():
            now = own["tasks"][name]
            if task["trained"] is None:
                same = has_same_training(task, benchmark.rows["train"][name], benchmark)
            else:
                same = task["trained"] == now["trained"]
            if not same:
                changed.append(name)
                lacking += sorted({*task["files"]} - {*now["files"]})
        replays = f"{self.results['method']} replays the training samples of {', '.join(changed)}, and"
        if changed and (lacking := list(dict.fromkeys(lacking))):
            raise InputError(
                f"{replays} {benchmark.layout.root} lacks {len(lacking):,} of their files: {some(lacking)}. "
                "Restore them, with their labels."
            )
        if changed:
            raise InputError(
                f"{replays} {benchmark.layout.root} has other segments or labels in those videos, or other features. "
                "Restore them."
            )

    def rescored(self, own: Ledger, stream: str) -> dict[str, str]:
        """The old tasks that the stream now scores on other samples than before, each with how they differ."""
        before = self.ledger["scored"].get(stream, {})
        changed = {}
        for task, (count, digest) in own["scored"][stream].items():
            if task in before and before[task][0] != count:
                changed[task] = "another number of samples"
            elif task in before and before[task][1] not in (None, digest):
                changed[task] = "other labels or features"
        return changed

    def notes(self, benchmark: Benchmark, own: Ledger) -> list[str]:
        return [
            f"{stream} has {how} of {task} than before, so its earlier scores are dropped, and forgetting leaves it "
            "out if its best is no longer known"
            for stream in own["scored"]
            if benchmark.stream_keys[stream].kind != "excluded"
            for task, how in self.rescored(own, stream).items()
        ]

    def caveats(self, benchmark: Benchmark, own: Ledger) -> list[str]:
        """Why the scores may mislead, although the run can go on."""
        caveats = []
        tasks = self.ledger["tasks"].values()
        trained = {sample.rows for sample in trained_samples(self.ledger)}
        trained -= {sample.rows for sample in self.ledger["held_out"]}
        if copies := sorted({video for sample in own["held_out"] if sample.rows in trained for video in sample.videos}):
            caveats.append(f"an earlier run trained on held-out samples of {some(copies)}, which flatters the scores")

        known = {(sample.rows, sample.label) for sample in trained_samples(self.ledger)}
        new_tasks = (task for name, task in own["tasks"].items() if name not in self.earlier.tasks)
        added = (sample for task in new_tasks for sample in task["trained"] or ())
        if again := sorted({video for s in added if (s.rows, s.label) in known for video in s.videos}):
            caveats.append(f"an earlier run has learned samples of {some(again)} already, so they now count twice")
        if (count := self.ledger.get("forgotten")) and getattr(benchmark.design.stream, "revisit", False):
            caveats.append(f"an earlier run forgot {count:,} samples, and revisit learns any that the data still has")

        columns = Columns(benchmark.layout)
        then = sorted({rate for task in tasks for rate in task["rates"]})
        now = {rate for item in benchmark.items for rate in columns.rates(item)}
        if then and (new := sorted(r for r in now if not any(math.isclose(r, old, rel_tol=0.02) for old in then))):
            caveats.append(
                f"the earlier run learned at {some([f'{rate:g}' for rate in then])} rows a second, and this data has "
                f"{some([f'{rate:g}' for rate in new])}. The model goes by rows, so use the old rate"
            )
        return caveats

    def history(self, benchmark: Benchmark, samples: list[Sample]) -> str:
        """A digest of all the data so far. It is the same for every seed, and whether or not a method replays."""
        by_class = benchmark.design.stream.by == "class"
        facts = {
            (item.split, item.view, "" if by_class else item.task, sample.rows, label)
            for item, sample in zip(benchmark.items, samples, strict=True)
            if item.split != "train" or item.task not in self.earlier.tasks
            for label in label_texts(item, benchmark.classes)
        }
        return short_digest([self.results["data"]["history"], sorted(facts)])

    def copy_into(self, child: RunFolder) -> None:
        """So that the child resumes without it. The results come last, and mark the copy as whole."""
        if self.folder.path != child.path:
            for source, target in zip(self.folder.files, child.parent_copy.files, strict=True):
                if source.exists():
                    with atomic(target) as partial:
                        shutil.copyfile(source, partial)
