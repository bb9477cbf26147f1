"""Going on from a finished run, with the tasks that are new to it."""

import hashlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from ...benchmarks import Benchmark
from ...benchmarks.streams.earlier import Earlier
from ...data.columns import Columns
from ...data.fingerprint import digest
from ...data.records import Records
from ...data.video.encoders import weights_digest
from ...engine.strategy import Strategy, added_plugins
from ...errors import SHOWN_PROBLEMS, InputError
from ...evaluation.scoring import EXCLUDED, SHARED
from ...training import Method
from ..config.settings import Settings
from ..store.checkpoint import RunCheckpointPlugin
from ..store.checkpoint_file import read_checkpoint
from ..store.folder import RunFolder, differing
from .growth import Growth, widened

_MAY_CHANGE = {"Run.views", "Run.tasks", "Run.split", "Run.order_seed", "Run.epochs", "Run.batch_size", "Run.method"}
_MAY_CHANGE |= {"ByClass.step", "ByClass.order", "ByView.order"}


def holds_a_buffer(state: Any) -> bool:
    """Whether nested state has that of a `ReplayBuffer` in it."""
    if isinstance(state, dict):
        return "kept" in state or any(map(holds_a_buffer, state.values()))
    return isinstance(state, list) and any(map(holds_a_buffer, state))


def training_record(benchmark: Benchmark) -> dict[str, Any]:
    """What a replay buffer's indices refer to: for each task, a digest of its samples, and their files' names."""
    record = {}
    for task, rows in benchmark.rows["train"].items():
        items = [benchmark.items[row] for row in rows]
        text = f"{digest(Records(items))}{[benchmark.sample_class(row) for row in rows]}"
        files = sorted({path.name for item in items for path in benchmark.files_of(item)})
        record[task] = {"digest": hashlib.sha256(text.encode()).hexdigest()[:16], "files": files}
    return record


def task_record(benchmark: Benchmark, origin: "Origin | None") -> dict[str, Any]:
    """Each task's videos by split, and its number of samples in each scored stream.

    An old task keeps its list, and its count where none of its samples is there now, since they may come back.
    """
    columns = Columns(benchmark.layout)
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for item in benchmark.items:
        if item.task in benchmark.tasks or item.task == SHARED:
            found[item.task][item.split].update(columns.videos(item))
    videos = {task: {split: sorted(names) for split, names in by_split.items()} for task, by_split in found.items()}
    counts = origin.counts if origin else {}
    for stream in benchmark.stream_tasks:
        present = {task: len(rows) for task, rows in benchmark.rows[stream].items() if rows}
        counts = counts | {stream: counts.get(stream, {}) | present}
    return {"videos": videos | dict(origin.earlier.videos if origin else {}), "counts": counts}


class Origin:
    """The finished run that `settings` continue. It is only ever read."""

    def __init__(self, settings: Settings) -> None:
        run = settings.run
        assert run.continues is not None
        self._folder = RunFolder(run.continues)
        self.path = self._folder.path
        self._results = self._folder.read_results()
        self._stored = self._folder.read_description()
        self._state = read_checkpoint(self._folder.checkpoint)
        self.experiences_done = self._state.get("clock", {}).get("train_exp_counter", 0)
        self._require_continuable()
        settings.keep_released(self._results)
        self._require_same_settings(settings)
        samples = self._results["data"]["samples"]
        listed = {
            name: dict(zip(tasks, samples[name], strict=True)) for name, tasks in self._results["stream_tasks"].items()
        }
        self.counts: dict[str, dict[str, int]] = self._stored.get("counts", listed)
        """stream -> task -> how many samples its scores so far were taken on."""
        brought = self._results["stream"]["classes"]
        self.earlier = Earlier(
            tasks={task: brought.get(task, []) for task in self._results["tasks"]},
            info=self._stored["recipe"],
            fingerprint=self._results["data"]["fingerprint"],
            videos=self._stored.get("videos", {}),
            replays=holds_a_buffer([self._state["plugins"], self._state.get("strategy")]),
        )

    def _require_continuable(self) -> None:
        settings = self._results["settings"]
        if "clock" not in self._state:
            cause = "its method's state could not be saved"
        elif settings["Run.strategy"] == "@JointTraining" or self.experiences_done < len(self._results["tasks"]):
            cause = "joint training takes all its tasks at once"
        elif settings["Run.blur"]:
            cause = "blur would move new samples into tasks that are over"
        elif "holdout" in self._results["stream"]["name"]:
            cause = "holdout would choose its videos anew, among some that have been trained on"
        else:
            return
        raise InputError(f"{self.path}: cannot be continued, since {cause}. Run it anew on all the tasks.")

    def _require_same_settings(self, settings: Settings) -> None:
        now = {name: v for name, v in settings.flat().items() if name not in _MAY_CHANGE and not name.endswith(".lr")}
        if now.get("ContinualSegmentation.evaluator") == "auto":  # `require_fit` compares the one that is chosen.
            del now["ContinualSegmentation.evaluator"]
        if changes := differing(settings.defaults() | self._results["settings"], now):
            cure = "Only the tasks, views, epochs, batch size and learning rates may change."
            raise InputError("\n".join([f"{self.path}: was made with other settings.", *changes, cure]))

    def identity(self) -> dict[str, Any]:
        return {"tasks": list(self.earlier.tasks), "checkpoint": weights_digest(self._folder.checkpoint)}

    def require_fit(self, benchmark: Benchmark, info: dict[str, Any], out: Path) -> None:
        """`info` is the new benchmark's `prediction_info`."""
        if out.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{out}: is in the run that is being continued, which stays as it is. Give another --out.")
        then, now = (_of_the_features(found) for found in (self.earlier.info, info))
        if changes := differing(then, now):
            raise InputError("\n".join([f"{self.path}: was trained on another kind of features.", *changes]))
        name = "evaluator"
        if changes := differing(self._results["conventions"], {name: benchmark.conventions.get(name)}):
            raise InputError("\n".join([f"{self.path}: was scored in another way.", *changes]))
        if self.earlier.replays:
            self._require_old_samples(benchmark)
        self._growth = Growth(
            self._state["model"],
            benchmark.make_model().state_dict(),
            len(self.earlier.info["classes"]),
            len(benchmark.classes),
        )

    def _require_old_samples(self, benchmark: Benchmark) -> None:
        stored = self._stored.get("training")  # The first release kept only the number of samples.
        found = training_record(benchmark)
        counts = dict(zip(self.earlier.tasks, self._results["data"]["samples"]["train"], strict=True))
        if stored:
            changed = [task for task in counts if stored[task]["digest"] != found[task]["digest"]]
            lacking = [name for task in changed for name in sorted({*stored[task]["files"]} - {*found[task]["files"]})]
        else:
            changed = [task for task in counts if counts[task] != len(benchmark.rows["train"][task])]
            lacking = [path.name for path in self.earlier.missing]
        if not changed:
            return
        lacking = list(dict.fromkeys(lacking))
        replays = f"{self._results['method']} replays the training samples of {', '.join(changed)}"
        if not lacking:
            raise InputError(
                f"{replays}, and {benchmark.layout.root} has other segments or labels in those videos. Restore them."
            )
        more = f" and {len(lacking) - SHOWN_PROBLEMS:,} more" if len(lacking) > SHOWN_PROBLEMS else ""
        raise InputError(
            f"{replays}, and {benchmark.layout.root} lacks {len(lacking):,} of their files: "
            f"{', '.join(lacking[:SHOWN_PROBLEMS])}{more}. Restore them, with their labels."
        )

    def _add_last_scores(self, record: dict[str, Any]) -> None:
        """A task's checkpoint is saved before it is scored, so the last scores are only in the results."""
        for stream, by_metric in self._results["scores"].items():
            last_rows = zip(*(entry["matrix"][-1] for entry in by_metric.values()), strict=True)
            tasks = [None if None in row else dict(zip(by_metric, row, strict=True)) for row in last_rows]
            seen = {metric: entry.get("incremental", [None])[-1] for metric, entry in by_metric.items()}
            record["scores"].setdefault(stream, {})[str(len(self.earlier.tasks))] = {"tasks": tasks, "seen": seen}
            if record.get("samples_online"):
                record["anytime"].setdefault(stream, {})[str(record["samples_online"])] = seen

    def _changed_tasks(self, benchmark: Benchmark, stream: str) -> set[str]:
        """The old tasks that are now scored on other samples of the stream than before."""
        before = self.counts.get(stream, {})
        return {
            task for task, rows in benchmark.rows[stream].items() if rows and before.get(task, len(rows)) != len(rows)
        }

    def notes(self, benchmark: Benchmark) -> list[str]:
        return [
            f"{stream} has another number of samples of {', '.join(sorted(changed))} than before, so their earlier "
            "scores are dropped, and forgetting leaves out any whose best is no longer known"
            for stream in benchmark.stream_tasks
            if not stream.startswith(EXCLUDED) and (changed := self._changed_tasks(benchmark, stream))
        ]

    def _old_scores(self, scores: dict[str, Any], benchmark: Benchmark) -> dict[str, Any]:
        """The old rows with a column for each new task. A task that is now scored on other samples starts anew."""
        kept = {}
        for stream, by_stage in scores.items():
            if stream.startswith(EXCLUDED) or stream not in benchmark.stream_tasks:
                continue
            changed = self._changed_tasks(benchmark, stream)
            for number, stage in by_stage.items():
                scores_of = dict(zip(benchmark.rows[stream], stage["tasks"], strict=False))
                stage["tasks"] = [None if task in changed else scores_of.get(task) for task in benchmark.rows[stream]]
                if changed & {SHARED, *benchmark.tasks[: int(number)]}:
                    stage["seen"] = None
            kept[stream] = by_stage
        return kept

    def hand_over(self, checkpoint: RunCheckpointPlugin, strategy: Strategy, benchmark: Benchmark) -> None:
        """Put the strategy in the state in which the old run ended, with room for the new classes and tasks."""
        state = self._growth.apply(self._state)
        scores, router, *others = state["metrics"]
        self._add_last_scores(scores)
        scores["scores"] = self._old_scores(scores["scores"], benchmark)
        state["metrics"] = [scores, router | {"routing": {}, "subspace_distances": None}, *others]
        for name, saved in state["plugins"]:
            if name == "Monitor":
                saved["events"] = {}
        checkpoint.start_from(strategy, state)

        old, new = len(self.earlier.info["classes"]), len(benchmark.classes)
        if old != new and "classes" in benchmark.model_arguments():
            for method in (plugin for plugin in added_plugins(strategy) if isinstance(plugin, Method)):
                method.add_classes(strategy.model, partial(widened, old=old, new=new))


def _of_the_features(info: Any) -> dict[str, Any]:
    """Where the weights lie, and which release wrote the record, do not matter."""
    extraction = info["extraction"] or {}
    known = [name for name in extraction if name not in ("weights", "format")]
    return {"width": info["model"].get("width"), **{name: extraction[name] for name in known}}
