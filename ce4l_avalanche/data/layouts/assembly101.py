"""Assembly101's coarse labels (Sener et al., CVPR 2022)."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, require_choice, suggest
from .. import derived
from ..features.facts import facts_of
from ..features.lmdb_rows import is_lmdb
from ..finding import listing
from ..records import SPLITS, FeatureFile, Records, Segment, Span, Timeline, Video, Window
from ..text.lists import read_list
from ..text.tables import read_table
from .bases.actions import LABELS, Label
from .bases.published import Published

RATE = 30.0
_FIXED = (10095, 10115, 10118, 10119, 10379, 10390, 10395, 10404)
_WORN = ((84346135, 21176875), (84347414, 21176623), (84355350, 21110305), (84358933, 21179183))
CAMERAS = {f"C{serial}_rgb": f"v{number}" for number, serial in enumerate(_FIXED, 1)}
CAMERAS |= {f"HMC_{serial}_mono10bit": f"e{number}" for number, pair in enumerate(_WORN, 1) for serial in pair}
"""The owners' short names. Each place on the headset had two cameras over time."""


@dataclass
class Phase:
    """One phase of one recording, as all its cameras saw it."""

    name: str
    split: str
    cameras: list[str]
    steps: list[tuple[int, int, str, str]]
    """First frame, frame after the last, action, and place in the file. The test split has none."""


class Assembly101(Published):
    """Assembly101. A video is one camera's view of one phase, and the views of a phase share a `take`.

    The tasks are the two phases. `ByClass` and `ByColumn("camera")` work too. The views are ego and exo, unless a
    run names single cameras: v1 to v8, and e1 to e4.

    From Sener et al., CVPR 2022. The test split has no public labels, so runs score `val`.

    - Features are one LMDB for each camera, such as `TSM_features/C10095_rgb/`, anywhere in the download or under
      `--features`. Cameras that you have not downloaded are left out, with a note. Segmentation reads every 20th frame.
    - A video is one camera's view of one phase, from its first label to its last. Its id is
      `<phase>_<recording>/<camera>`. Labels are cut where the features end early.

    - Synchronised views share a `take` in their `data.Video`. Association asks for the very same step in another view,
      and `holdout` keeps a recording's views together.

    Its columns for `ByColumn` are `phase`, `camera`, `toy` and `actor`.

    :param label: the classes of every scenario but anticipation, which goes by its own `target`.
    """

    name = "Assembly101"
    stride = 20
    how_to_get_features = "Download the TSM features, one LMDB for each camera, or point --features at their folder."

    def __init__(
        self, root: Path, features: Path | None = None, split: str | int | None = None, label: Label = "action"
    ) -> None:
        require_choice("label", label, LABELS)
        super().__init__(root, features, split)
        self.label: str = label
        self._by_camera = False

    def use_label(self, column: str) -> None:
        """The `column` takes the place of `label`."""
        require_choice("label", column, LABELS)
        self.label = column

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return (root / "coarse_labels").is_dir() and (root / "coarse_splits").is_dir()

    def use_views(self, names: Sequence[str]) -> None:
        self._by_camera = not set(names).isdisjoint(CAMERAS.values())

    @cached_property
    def _words(self) -> dict[str, dict[str, str]]:
        """Each action's label of each kind, in the order of the actions' ids."""
        rows = read_table(self.root / "actions.csv", ["action_id", "action_cls", "verb_cls", "noun_cls"])
        rows.sort(key=lambda row: row.integer("action_id"))
        return {row.text("action_cls"): {kind: row.text(f"{kind}_cls") for kind in LABELS} for row in rows}

    def _steps(self, name: str) -> list[tuple[int, int, str, str]]:
        steps: list[tuple[int, int, str, str]] = []
        for where, line in read_list(self.root / "coarse_labels" / f"{name}.txt"):
            match = re.fullmatch(r"(\d{1,9})\s+(\d{1,9})\s+(.+)", line)
            if not match or match[3] not in self._words:
                hint = suggest(match[3], self._words) if match else ""
                raise InputError(f"{where}: needs two frame numbers and an action of actions.csv.{hint}")
            start, stop = int(match[1]), int(match[2])
            if stop <= start or (steps and start != steps[-1][1]):
                raise InputError(f"{where}: must start where the line before ends, and end later. Restore the file.")
            steps.append((start, stop, match[3], where))
        return steps

    @cached_property
    def _sequences(self) -> list[Phase]:
        cameras = defaultdict(list)
        for where, line in read_list(self.root / "coarse_seq_views.txt"):
            name, _, camera = line.removesuffix(".mp4").partition("/")
            if camera not in CAMERAS:
                raise InputError(f"{where}: {camera!r} is not one of Assembly101's cameras. Restore the file.")
            cameras[name].append(camera)
        sequences = []
        for split in SPLITS:
            for path in listing(self.root / "coarse_splits", f"{split}_coarse_*.txt"):
                for _, line in read_list(path):
                    name = Path(line.split()[0]).stem.replace("disassebly_", "disassembly_")
                    with self.collecting():
                        steps = [] if split == "test" else self._steps(name)
                        sequences.append(Phase(name, split, sorted(cameras[name]), steps))
        return sorted(sequences, key=lambda sequence: sequence.name)

    @cached_property
    def _lmdbs(self) -> dict[str, Path]:
        return {path.name: path for path in reversed(self.lmdbs(CAMERAS.__contains__))}

    def _video(self, sequence: Phase, camera: str) -> Video:
        phase, _, recording = sequence.name.partition("_")
        actor, _, toy = recording.removeprefix("nusar-2021_action_both_").partition("_")[0].partition("-")
        columns = {"phase": phase, "camera": CAMERAS[camera], "actor": actor, "toy": toy, "group": recording}
        path = self._lmdbs.get(camera, self.features_root / "TSM_features" / camera)
        frames = sequence.steps[0][0], sequence.steps[-1][1]
        file = FeatureFile(path, key=f"{recording}/{camera}/{camera}_", frames=frames, reading=self.reading)
        kind = "ego" if camera.startswith("HMC") else "exo"
        view = CAMERAS[camera] if self._by_camera else kind
        name = f"{sequence.name}/{camera}"
        return Video(phase, view, sequence.split, name, file, RATE, RATE, columns=columns, take=sequence.name)

    def _views(self, records: Records[Any]) -> list[tuple[Video, Phase]]:
        """The labelled videos. Once any camera's features are there, the cameras that have none are left out."""
        labelled = [(sequence, camera) for sequence in self._sequences if sequence.steps for camera in sequence.cameras]
        fetched = [(sequence, camera) for sequence, camera in labelled if camera in self._lmdbs or not self._lmdbs]
        videos = [(self.described(self._video(sequence, camera)), sequence) for sequence, camera in fetched]
        records.note(sum(not sequence.steps for sequence in self._sequences), "test sequences have no public labels")
        absent = ", ".join(sorted({camera for _, camera in labelled} - {camera for _, camera in fetched}))
        records.note(len(labelled) - len(fetched), f"videos are left out, since there are no features of {absent}")
        self.note_table(records, sum(video is None for video, _ in videos))
        return [(video, sequence) for video, sequence in videos if video]

    def videos(self) -> list[Video]:
        return [video for video, _ in self._views(Records([]))]

    def _start(self, kind: str) -> tuple[Records[Any], dict[str, int], list[tuple[Video, Phase, int]]]:
        """Empty records with the classes, each action's class, and the videos with the rows that they have."""
        records = Records[Any]([], list(dict.fromkeys(words[kind] for words in self._words.values())))
        ids = {action: records.classes.index(words[kind]) for action, words in self._words.items()}
        views = self._views(records)
        facts = facts_of((video.features for video, _ in views if is_lmdb(video.features.path)), self.root)
        found = []
        for video, sequence in views:
            labelled = sequence.steps[-1][1] - sequence.steps[0][0]
            rows = facts[video.features].rows if video.features in facts else labelled
            if rows < labelled / 2:
                self.problems.append(f"{video.features}: has {rows} of its {labelled} frames. Download it again.")
            found.append((video, sequence, rows))
        short = sum(rows < sequence.steps[-1][1] - sequence.steps[0][0] for _, sequence, rows in found)
        records.note(short, "videos end before their labels do, and the labels were cut")
        return records, ids, found

    def timelines(self) -> Records[Timeline]:
        records, ids, videos = self._start(self.label)
        labels: dict[tuple[str, int], np.ndarray] = {}
        for video, sequence, rows in videos:
            if (sequence.name, rows) not in labels:  # The views share one array.
                classes = np.array([ids[action] for _, _, action, _ in sequence.steps], dtype=np.int32)
                labels[sequence.name, rows] = classes.repeat([stop - start for start, stop, *_ in sequence.steps])[
                    :rows
                ]
            records.items.append(Timeline(*video.place, video, labels[sequence.name, rows], sequence.steps[0][3]))
        return records

    def _labelled(self, kind: str) -> Records[Segment]:
        """From the lines and not from the timelines, where two steps of one class in a row would be one."""
        records, ids, videos = self._start(kind)
        for video, sequence, rows in videos:
            first = sequence.steps[0][0]
            for start, stop, action, where in sequence.steps:
                span = Span(video.features, start - first, min(stop - first, rows), where=where)
                if span.start < rows:
                    seconds = span.start / RATE, (span.stop or 0) / RATE
                    records.items.append(Segment(*video.place, video, span, seconds, ids[action], action))
        return records

    def segments(self) -> Records[Segment]:
        return self._labelled(self.label)

    def anticipation(self, target: str) -> Records[Window]:
        return derived.anticipation_windows(self._labelled(target))

    def counts(self) -> dict[str, dict[str, int]]:
        counts = {}
        for split in SPLITS:
            sequences = [sequence for sequence in self._sequences if sequence.split == split]
            steps = [step for sequence in sequences for step in sequence.steps]
            cameras = [camera for sequence in sequences for camera in sequence.cameras]
            counts[split] = {
                "sequences": len(sequences),
                "segments": len(steps),
                "classes": len({action for _, _, action, _ in steps}),
                "frames": sum(stop - start for start, stop, *_ in steps),
                "videos": len(cameras),
                "ego videos": sum(camera.startswith("HMC") for camera in cameras),
            }
        return counts
