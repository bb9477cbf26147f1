"""The annotations of EgoExoLearn's own benchmarks."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ....errors import InputError, UnavailableError, require_choice
from ....files import read_json, read_lines
from ...derived import ANTICIPATION_GAP_SECONDS, PLAN_STEPS, Candidate, checked_pairs, clip_span, context_span, windows
from ...features.finder import FeatureFinder
from ...finding import listing, matching
from ...layout import PAPER_STRIDE, Layout
from ...questions import build_questions
from ...records import SPLITS, FeatureFile, Item, Pair, Question, Records, Segment, Span, Timeline, Video, Window
from ...text.fields import safe_id
from ...text.lists import read_bundles, read_frame_labels
from ...text.tables import Row, parse_ids, read_table

META = "video_meta_downsampled.json"
SEGMENTATION = "temporal_action_segmentation_benchmark/tas_annotation"
FORECASTING = "action_anticipation_planning_benchmark"
# The misspelling is the data set's own.
ANTICIPATION = f"{FORECASTING}/anticpation_annotation/balanced_full_annotation"
PLANNING = f"{FORECASTING}/planning_annotation/annotation"
SKILL = "skill_benchmark/annotations"
ASSOCIATION = "association_benchmark/annotations"
I3D, CLIP = "i3d_rgb_features", "clip_features_5fps"
SKILL_EGO, SKILL_EXO = "skill_benchmark_i3d/release_feature_ego_i3d", "skill_benchmark_i3d/release_feature_exo_i3d"
VIEWS = ("ego", "exo")
I3D_RATE, CLIP_RATE = 25.0, 5.0
# Task 2 has no ego training video, and the lab tasks 6-8 have no step labels.
STEP_TASKS = ["task1", "task3", "task4", "task5"]
KITCHEN_TASKS = [f"task{number}" for number in range(1, 6)]
# Action id -> task and folder of reference clips.
SKILL_ACTIONS = {"18": ("task1", "18"), "06": ("task2", "06"), "20": ("task3", "20")}
SKILL_ACTIONS |= dict.fromkeys(("13", "14", "15"), ("task4", "131415"))


class EgoExoLearnBenchmarks(Layout):
    name = "EgoExoLearn"
    stride = PAPER_STRIDE
    published_widths = MappingProxyType({I3D: 1024, CLIP: 768, SKILL_EGO.rpartition("/")[2]: 1024})
    evaluator = "egoexolearn"
    videos_have_splits = False
    associates_footage = True
    footage_is_seekable = True
    one_source = False
    how_to_get_features = "Download them."

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / META).exists()

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
        self.features_folder = self._folder(CLIP)

    def require_extractable(self, fps: float) -> None:
        if fps != CLIP_RATE:
            raise InputError(f"EgoExoLearn's scenarios read {CLIP_RATE:g} rows a second. Leave out --fps.")

    def _folder(self, name: str) -> Path:
        """A downloaded folder: below the features' root or one level further down, or that root itself."""
        root = self.features_root
        found = [root / name, *listing(root, f"*/{name}")]
        if root.name in (name, name.partition("/")[0]):
            found.append(root.parent / name)
        if root != self.root and "/" not in name and any(matching(root, "*.pt")) and root.name not in (I3D, CLIP):
            found.append(root)
        return next((folder for folder in found if folder.is_dir()), found[0])

    def _annotations(self, *names: str) -> Path:
        for name in names:
            if (self.root / name).exists():
                return self.root / name
        raise UnavailableError(f"{self.root / names[0]} is missing. Get it from the EgoExoLearn repository.")

    @cached_property
    def _meta(self) -> dict[str, tuple[Video, int]]:
        path, footage = self.root / META, self._folder("videos")
        features = FeatureFinder(
            self.features_folder, self.reading, (".npy", ".pt") if self.extracted.extraction else (".pt", ".npy")
        )
        meta = {}
        try:
            for entry in read_json(path):
                name = safe_id(entry["video_uid"], str(path))
                file = features.find(name)
                if (entry.get("scene"), entry["view"]) != ("lab", "exo"):  # Their stated lengths are wrong.
                    file = replace(file, expected_rows=round(entry["num_frames"] / entry["fps"] * CLIP_RATE))
                mp4 = (self.root if (self.root / f"{name}.mp4").exists() else footage) / f"{name}.mp4"
                video = Video(entry["task"], entry["view"], "train", name, file, CLIP_RATE, entry["fps"], mp4)
                video = replace(video, columns={"scene": entry.get("scene", "")})
                meta[name] = video, int(entry["num_frames"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: is not EgoExoLearn's list of videos ({error!r}). Download it again.") from None
        return meta

    def videos(self) -> list[Video]:
        return [video for video, _ in self._meta.values()]

    def stated_frames(self, video: Video) -> int:
        return self._meta[video.name][1]

    def _video(self, name: str, split: str, where: str) -> Video:
        if name not in self._meta:
            raise InputError(f"{where}: video {name!r} is not in {META}. Correct the id.")
        return replace(self._meta[name][0], split=split)

    def _segment(self, video: Video, start: float, end: float, text: str, where: str, label: int = 0) -> Segment:
        if not 0 <= start <= end < math.inf:
            raise InputError(f"{where}: runs from {start} to {end} seconds. Correct the times.")
        span = clip_span(video, start * CLIP_RATE, end * CLIP_RATE, where)
        return Segment(*video.place, video, span, (start, end), label, text)

    def _step_names(self) -> list[str]:
        path = self._annotations(f"{SEGMENTATION}/semantic_en.json")
        try:
            names = {int(entry["value"]): entry["key"] for entry in read_json(path)}
            return [names[number] for number in range(1, len(names) + 1)]
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: is not EgoExoLearn's list of steps ({error!r}). Download it again.") from None

    def timelines(self) -> Records[Timeline]:
        folder = self._annotations(SEGMENTATION)
        features = FeatureFinder(self._folder(I3D), self.reading, (".pt", ".npy"))
        classes = ["background", *self._step_names()]
        ids = {str(number): number for number in range(len(classes))}
        entries, overlaps = read_bundles(
            {folder / "splits" / f"{view}_{split}_annotations.bundle": split for view in VIEWS for split in SPLITS}
        )
        self.problems += overlaps
        items = []
        for name, split, where in entries:
            with self.collecting():
                video = self._video(name, split, where)
                video = replace(video, features=features.find(name), rate=I3D_RATE)
                path = folder / "gts_fps25" / f"{name}.txt"
                labels = read_frame_labels(path, ids, f"Labels run from 0 to {len(classes) - 1}: restore the file.")
                items.append(Timeline(*video.place, video, labels, str(path), frames=self.stated_frames(video)))
        return Records(items, classes, STEP_TASKS, official=True)

    def _action_folder(self) -> Path:
        return self._annotations(ANTICIPATION, ANTICIPATION.replace("anticpation", "anticipation"))

    def action_rows(self, splits: tuple[str, ...] = SPLITS) -> Iterator[tuple[Row, str]]:
        """The CSVs, never the list_*.txt files beside them: those mix training rows into val and test."""
        for view in VIEWS:
            for split in splits:
                path = self._action_folder() / f"{view}_{split}_valid.csv"
                for row in read_table(path, ["video_id", "start_sec", "end_sec", "verb", "noun"]):
                    yield row, split

    def _action_classes(self, target: str) -> tuple[dict[int, int], list[str]]:
        """Taxonomy id -> class, which is the id's line in the list of valid ones, and the class names."""
        require_choice("On EgoExoLearn, target", target, ("verb", "noun"))
        ids: dict[int, int] = {}
        for where, line in read_lines(self._action_folder() / f"valid_{target}s.txt"):
            if not line.isdecimal() or int(line) in ids:
                raise InputError(f"{where}: {line!r} is not a new class id. Restore the file.")
            ids[int(line)] = len(ids)
        taxonomy = self.root / "annotations" / f"narration_{target}_taxonomy.csv"
        rows = read_table(taxonomy, ["label"]) if taxonomy.exists() else []
        return ids, [rows[i].get("label").partition("_(")[0] if i < len(rows) else f"{target} {i}" for i in ids]

    def _action_labels(self, row: Row, target: str, ids: dict[int, int]) -> list[int]:
        raw = parse_ids(row.text(target), row.where)
        if unknown := [i for i in raw if i not in ids]:
            raise InputError(f"{row.where}: unknown {target} id {unknown[0]}. Use one from valid_{target}s.txt.")
        return [ids[i] for i in raw]

    def anticipation(self, target: str) -> Records[Window]:
        ids, classes = self._action_classes(target)
        candidates: list[Candidate] = []
        unlabelled = 0
        for row, split in self.action_rows():
            with self.collecting():
                video = self._video(row.text("video_id"), split, row.where)
                if labels := self._action_labels(row, target, ids):
                    end = row.number("start_sec") - ANTICIPATION_GAP_SECONDS
                    candidates.append((video, context_span(video, end, row.where), labels))
                else:
                    unlabelled += 1
        records = replace(windows(candidates, classes), official=True)
        trained = {window.span.file for window in records.items if window.split == "train"}
        shared = {window.span.file for window in records.items if window.split != "train"} & trained
        records.note(len(shared), "videos give both training and held-out windows, since the splits are by clip")
        records.note(unlabelled, f"rows have no {target} and were dropped")
        return records

    def planning(self) -> Records[Window]:
        folder = self._annotations(PLANNING)
        classes = self._step_names()
        candidates: list[Candidate] = []
        trained = set()
        for split in SPLITS:
            for view in VIEWS:
                for where, line in read_lines(folder / f"{split}_{view}_anno_list.txt"):
                    with self.collecting():
                        match = re.fullmatch(r"([^|]+?)\s*\|\s*(\d+\.?\d*)\s*\|(.+)", line)
                        if not match or len(plan := parse_ids(match[3], where)) != PLAN_STEPS:
                            raise InputError(f"{where}: write video|seconds|[{PLAN_STEPS} class ids].")
                        if unknown := [i for i in plan if not 0 <= i < len(classes)]:
                            raise InputError(f"{where}: unknown class id {unknown[0]}. Use 0 to {len(classes) - 1}.")
                        video = self._video(match[1], split, where)
                        if split == "train":
                            trained.add(video.name)
                        elif video.name in trained:
                            raise InputError(f"{where}: video {video.name!r} is in both train and {split}. Keep one.")
                        candidates.append((video, context_span(video, float(match[2]), where), plan))
        return replace(windows(candidates, classes), tasks=STEP_TASKS, official=True)

    def pairs(self) -> Records[Pair]:
        folder, ego, exo = self._annotations(SKILL), self._folder(SKILL_EGO), self._folder(SKILL_EXO)
        references = {
            group: tuple(Span(FeatureFile(path, reading=self.reading)) for path in listing(exo / group, "*.npz"))
            for _, group in set(SKILL_ACTIONS.values())
        }
        items = []
        for split in ("train", "val"):
            for where, line in read_lines(folder / f"skill_{split}.txt"):
                with self.collecting():
                    clips = [safe_id(clip, where) for clip in line.split()]
                    if len(clips) != 2 or clips[0] == clips[1]:
                        raise InputError(f"{where}: write the better clip, a space, and the worse clip.")
                    actions = [clip.partition("_")[0] for clip in clips]
                    if unknown := [action for action in actions if action not in SKILL_ACTIONS]:
                        raise InputError(f"{where}: unknown action id {unknown[0]!r}. Use {', '.join(SKILL_ACTIONS)}.")
                    task, group = SKILL_ACTIONS[actions[0]]
                    files = (FeatureFile(ego / f"{clip}.npz", reading=self.reading) for clip in clips)
                    better, worse = (Span(file, where=where) for file in files)
                    items.append(Pair(task, "ego", split, better, worse, references[group]))
        return replace(checked_pairs(items, self.problems), official=True)

    def _question(self, entry: dict[str, Any], split: str, where: str) -> Question:
        def clip(fields: dict[str, Any]) -> Segment:
            video = self._video(fields.get("video_uid") or fields["video_id"], split, where)
            return self._segment(video, float(fields["start_sec"]), float(fields["end_sec"]), "", where)

        try:
            query, answer = clip(entry["query"]), int(entry["answer"])
            choices = tuple(clip(entry["choices"][str(index)]) for index in range(len(entry["choices"])))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{where}: needs a query, choices and an answer ({error!r}). Restore the file.") from None
        if not 0 <= answer < len(choices):
            raise InputError(f"{where}: answer {answer} is not one of its {len(choices)} choices. Restore the file.")
        return Question(*query.place, query, choices, answer)

    def association(self) -> Records[Item]:
        folder = self._annotations(ASSOCIATION)
        records: Records[Item] = Records([], tasks=KITCHEN_TASKS)
        for view in VIEWS:
            if not (path := folder / f"{view}_train.csv").exists():
                records.notes.append(f"{path.name} is missing, so the {view} view cannot be trained on")
                continue
            for row in read_table(path, ["video_uid", "start_sec", "end_sec", "narration_en"]):
                with self.collecting():
                    video = self._video(row.text("video_uid"), "train", row.where)
                    times = row.number("start_sec"), row.number("end_sec")
                    records.items.append(self._segment(video, *times, row.get("narration_en"), row.where))
        for split in ("val", "test"):
            if (path := folder / f"association_{split}_hard.json").exists():
                records.official = True
                if not isinstance(entries := read_json(path), dict):
                    raise InputError(f"{path}: is not an object of questions. Download it again.")
                for key, entry in entries.items():
                    with self.collecting():
                        records.items.append(self._question(entry, split, f"{path}, question {key}"))
        if not records.official:
            records.notes.append("association_val_hard.json is missing, so the questions are not the benchmark's")
            build_questions(records, self._action_segments(), self.root)
        return records

    def _action_segments(self) -> list[Segment]:
        """Held-out action clips. Two share a label when they have the same verbs and the same nouns."""
        labels: dict[tuple[frozenset[int], ...], int] = {}
        segments = []
        for row, split in self.action_rows(("val", "test")):
            with self.collecting():
                action = tuple(frozenset(parse_ids(row.text(target), row.where)) for target in ("verb", "noun"))
                if all(action):
                    video = self._video(row.text("video_id"), split, row.where)
                    times = row.number("start_sec"), row.number("end_sec")
                    segments.append(self._segment(video, *times, "", row.where, labels.setdefault(action, len(labels))))
        return segments
