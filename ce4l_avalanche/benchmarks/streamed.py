"""The part of a benchmark that turns records into Avalanche's streams."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from avalanche.benchmarks import CLScenario

from ..data.audit.folder import audit_extraction
from ..data.audit.review import copies, misspellings
from ..data.columns import Columns
from ..data.fingerprint import digest, namesakes_text
from ..data.layout import Layout
from ..data.records import Records
from ..errors import InputError, raise_problems
from ..results import StreamKey
from .streams.base import natural
from .streams.classes import trained_first
from .streams.design import Design
from .streams.earlier import Earlier
from .streams.experiences import avalanche_streams, in_pieces
from .streams.holdout import hold_out
from .streams.plan import Rows, across_views, plan_streams
from .streams.sampling import ByTask
from .streams.takes import pair_names


class Streamed(CLScenario):
    """The base of `Benchmark`, which sets the attributes below and then takes the steps in their order."""

    layout: Layout
    design: Design
    earlier: Earlier | None
    seed: int
    epochs: int
    samples: Any
    stream_tasks: dict[str, list[str]]

    def _read_layout(self) -> Records[Any]:
        if self.earlier:
            self.layout.finished_tasks = set(self.earlier.tasks)
            lists = (names for by_split in self.earlier.videos.values() for names in by_split.values())
            self.layout.finished_videos = {name for names in lists for name in names}
        return self.read(self.layout)

    def _read_records(self) -> Records[Any]:
        self.layout.use_views(self.design.named_views)
        self.layout.asks_for_trained_classes = not self.design.classes_as_read
        records = replace(self._read_layout(), classes_as_read=self.design.classes_as_read)
        self._feature_notes = audit_extraction(self.layout)
        raise_problems(self.layout.problems)
        records.notes = records.notes + misspellings(records) + copies(records.items, self.layout)
        self.design.holdout = self.design.holdout or self.layout.holdout
        if self.earlier:
            records = self.earlier.renumber(records)
        if self.design.holdout:
            columns = Columns(self.layout)
            stream = self.design.stream.with_videos(self.earlier.videos_by_task() if self.earlier else {})
            self.design.stream, tasks = stream.before_holdout(records, columns)
            kept, val, notes = hold_out(records.items, tasks, self.design.holdout, columns)
            scored = self.as_scored(replace(records, items=val, notes=notes))
            records = replace(records, items=kept + scored.items, notes=records.notes + scored.notes)
        return records

    def _number_classes(self, records: Records[Any]) -> Records[Any]:
        """A list of classes that the data set states stays as it is."""
        self.n_outputs = len(records.classes)
        """How many of the `classes` the model has weights for. The others follow them."""
        if self.layout.sorts_classes and not self.design.classes_as_read:
            taught = [self.classes_taught(item) for item in records.items if item.split == "train"]
            if taught and None not in taught:
                trained = {records.classes[label] for labels in taught for label in labels or ()}
                fixed = len(self.earlier.info["classes"]) if self.earlier else 0
                classes, self.n_outputs = trained_first(records.classes, trained, fixed)
                records = records.with_classes(classes)
        if self.earlier:
            records = replace(records, notes=records.notes + self.earlier.notes(records.classes[: self.n_outputs]))
        return records

    def _plan(self, records: Records[Any]) -> None:
        plan = plan_streams(records, self.layout, self.design, self.earlier, self.files_of)
        self.tasks = plan.tasks
        self.chosen_views = plan.views
        self.task_views = plan.task_views
        self.views = sorted(set(plan.views).union(*plan.task_views.values()), key=natural)
        """Those that the model is trained on, here or in an earlier run."""
        self.shared_splits = plan.shared_splits
        self.held_out_tasks = plan.held_out_tasks
        self.classes = records.classes
        self.notes = records.notes + plan.notes + self._feature_notes
        self.items: list[Any] = plan.items
        self.rows: dict[str, ByTask] = {}
        """stream -> task -> places in `items` and in `samples`."""
        self.stream_keys: dict[str, StreamKey] = {}
        """What each of those streams holds."""
        self._add_streams(plan.streams)
        self.simulated = self.layout.is_simulated(plan.items)
        self.official = records.official and plan.has_usual_tasks and not self.simulated and not self.earlier
        """Whether the samples and tasks are those of the CE4L benchmark."""

    def _add_streams(self, streams: Rows) -> None:
        self.rows |= {str(key): by_task for key, by_task in streams.items()}
        self.stream_keys |= {str(key): key for key in streams}

    def _take_fingerprint(self, records: Records[Any]) -> None:
        """It is the same for every seed, so that a report can average them."""
        text = f"{digest(records)}{self.samples.checksum}"
        if not self.design.has_own_tasks:
            text += Columns(self.layout).text()
        if self.design.later_views and (takes := self._takes()):
            text += str(takes)
        if self.earlier:
            text += self.earlier.fingerprint
        self.fingerprint = hashlib.sha256((text + namesakes_text(records)).encode()).hexdigest()[:16]
        self.fingerprint_by_names = hashlib.sha256(text.encode()).hexdigest()[:16]
        """The same, but it does not tell files of one name apart."""

    def score_val_only(self) -> None:
        """For tuning: a run then scores no test stream."""
        self.stream_tasks = {name: t for name, t in self.stream_tasks.items() if self.stream_keys[name].split == "val"}
        if not self.stream_tasks:
            raise InputError(
                f"{self.layout.root}: has no val split, and test scores must not choose settings. "
                "Hold some training videos out with --bind Run.holdout=0.2"
            )

    def _takes(self) -> list[tuple[str, str]]:
        return [(video.name, video.columns["take"]) for video in self.layout.videos() if "take" in video.columns]

    def _make_streams(self) -> None:
        joined = across_views({self.stream_keys.setdefault(n, StreamKey(n)): rows for n, rows in self.rows.items()})
        several_views = {str(key): rows for key, rows in joined.items() if rows not in self.rows.values()}
        scored = self.rows if self.design.has_own_tasks else several_views | self.rows
        self.stream_tasks = {name: list(by_task) for name, by_task in scored.items() if name != "train"}
        """The streams that a run scores, and the task of each of their experiences."""
        self._add_streams(joined)
        train_first = {"train": self.rows["train"]} | self.rows
        train, *others = avalanche_streams(train_first, self.items, self.samples, self.sample_class)
        train.benchmark = self
        for task in train:  # An online stream's pieces lead back to these.
            task.benchmark = self
        if self.design.later_views:
            names = pair_names(self.items, self.training_rows(), self.shows)
            for experience in train:
                experience.pair_names = [names.get(row) for row in experience.dataset.rows]
        one_pass = self.design.stream.one_pass
        if self.design.online:
            train = in_pieces(train, self.design.online, None if one_pass else self.seed)
            self.epochs = one_pass.updates if one_pass else 1
        self.test_points = one_pass and one_pass.test_points([len(piece.dataset) for piece in train])
        """Under Si-Blurry, the samples seen at each test that A_AUC averages. Otherwise None."""
        super().__init__([train, *others])
        for stream in (train, *others):
            stream.benchmark = self
            for experience in stream:
                experience.benchmark = self

    # What a scenario writes, or may write

    def read(self, layout: Layout) -> Records[Any]:
        raise NotImplementedError

    def classes_taught(self, item: Any) -> Iterable[int] | None:
        """The classes that a training `item` teaches. Write it if the model is sized by `n_outputs`."""
        return None

    def as_scored(self, held_out: Records[Any]) -> Records[Any]:
        """For `holdout`: the training items in `held_out`, in the form that val and test samples have."""
        return held_out

    def files_of(self, item: Any) -> list[Path]:
        """The files that `load` reads for an `item`. A continued run skips old samples whose files are gone."""
        return [span.file.path for span in item.spans()]

    def sample_class(self, row: int) -> int:
        """One class for the sample at `row`, for the stock plugins that balance by class."""
        return 0

    def shows(self, row: int) -> object:
        """What the sample at `row` has in common with its match in another view of its take. None never pairs."""
        return None

    # What users call

    @property
    def views_title(self) -> str:
        """The views that the model is trained on, as results name them."""
        return "+".join(self.views)

    def training_rows(self) -> list[int]:
        """The places in `items` of all the training samples, task after task."""
        return [row for rows in self.rows["train"].values() for row in rows]

    @cached_property
    def new_classes(self) -> dict[str, list[int]]:
        """For each task, the classes that no earlier task has training samples of. `blur` plays no part."""
        by_task: dict[str, set[int]] = {task: set() for task in self.tasks}
        for task, names in (self.earlier.tasks if self.earlier else {}).items():
            by_task[task].update(map(self.classes.index, names))
        for row in self.training_rows() if self.classes else ():
            by_task[self.items[row].task].update(self.items[row].class_ids())
        known: set[int] = set()
        new = {}
        for task, labels in by_task.items():
            new[task] = sorted(labels - known)
            known |= labels
        return new

    @property
    def n_classes(self) -> int:
        """How many classes there are, trained on or not. This and the next three have Avalanche's names."""
        return len(self.classes)

    @property
    def n_experiences(self) -> int:
        """The length of `train_stream`."""
        return len(self.train_stream)

    @property
    def n_classes_per_exp(self) -> list[int]:
        """How many new classes each task brings."""
        return [len(labels) for labels in self.new_classes.values()]

    @property
    def classes_order(self) -> list[int]:
        """The classes in the order in which they first come."""
        return [label for labels in self.new_classes.values() for label in labels]
