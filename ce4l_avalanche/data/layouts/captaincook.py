"""CaptainCook4D (Peddi et al., NeurIPS 2024): its repository of annotations, with videos or features beside it."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import InputError, require_choice
from ...files import read_json
from ..features.finder import FeatureFinder
from ..finding import FileFinder, listing
from ..records import Records, Segment, Video
from ..text.fields import chosen_split, repeated_video, split_name
from ..video.decoding import is_footage
from .bases.published import Published

STEPS = "annotation_json/complete_step_annotations.json"
SPLIT_FILES = {"recordings": "recordings", "person": "person", "environment": "environment", "kitchen": "environment"}
RATE = 1.0
"""Of the official features."""
Step = dict[str, Any]


class CaptainCook4D(Published):
    """CaptainCook4D, with a task for each recipe and the columns `person` and `kitchen`.

    `split` is "recordings", which is the default, "person" or "environment". `label` is "step", "verb" or "mistake".

    From Peddi et al., NeurIPS 2024. Put the official features, `<recording>_360p.mp4_1s_1s.npz`, into `features/`, or
    the videos into `videos/` or a `resolution_360p/` anywhere below. Each split includes the recordings with mistakes.
    The 287 steps that a cook skipped have no clip, so mistake detection leaves them out. Some steps overlap, so
    segmentation needs `ContinualSegmentation.overlap`.
    """

    name = "CaptainCook4D"
    numbered_splits = True
    _label = "step"

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return (root / STEPS).exists()

    def use_label(self, column: str) -> None:
        """The `column` is "step", "verb" or "mistake"."""
        require_choice("The label", column, ("step", "verb", "mistake"))
        self._label = column

    @cached_property
    def footage_folder(self) -> Path:
        found = [*listing(self.download, "**/resolution_360p"), self.download / "videos"]
        return next(filter(Path.is_dir, found), self.root / "videos")

    @cached_property
    def _splits(self) -> dict[str, str]:
        choice = chosen_split(self.split or "recordings", list(SPLIT_FILES), self.root / "data_splits")
        path = self.root / "data_splits" / f"{SPLIT_FILES[choice]}_data_split_combined.json"
        splits: dict[str, str] = {}
        for split, names in read_json(path).items():
            for name in names:
                if name in splits:
                    raise repeated_video(name, splits[name], split, str(path))
                splits[name] = split_name(split, str(path))
        return splits

    @cached_property
    def _recordings(self) -> list[tuple[Video, list[Step]]]:
        features, footage = (
            FeatureFinder(self.features_folder, self.reading),
            FileFinder(self.footage_folder, is_footage),
        )
        recordings = []
        try:
            for name, entry in sorted(read_json(self.root / STEPS).items()):
                if name in self._splits:
                    columns = {"person": entry["person_id"], "kitchen": entry["environment"]}
                    rate = None if self.extracted.extraction else RATE
                    video = self.make_video(name, entry["activity_name"], "ego", self._splits[name], rate, "", columns)
                    if not video.footage.exists():
                        video = replace(video, footage=footage.find(f"{name}_360p") or video.footage)
                    official = features.find(f"{name}_360p.mp4_1s_1s")
                    video = replace(video, features=official) if official.path.exists() else video
                    recordings.append((video, entry["steps"]))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.root / STEPS}: is not the published file ({error}). Download it again.") from None
        return recordings

    @cached_property
    def _listed(self) -> list[tuple[Video, list[Step]]]:
        return [(described, steps) for video, steps in self._recordings if (described := self.described(video))]

    def videos(self) -> list[Video]:
        return [video for video, _ in self._listed]

    def _named(self, video: Video, step: Step, where: str) -> tuple[str, Segment]:
        """A description is a verb, a hyphen and a sentence."""
        try:
            parts = step["description"].split("-", 1)
            verb, text = parts[0].strip().lower(), parts[-1].strip()
            if self._label == "mistake":
                label = str(int(step["has_errors"]))
            else:
                label = f"step{step['step_id']}" if self._label == "step" else verb
            return label, self.make_segment(video, step["start_time"], step["end_time"], text, where)
        except KeyError as error:
            raise InputError(f"{where}: lacks {error}. Download the file again.") from None

    def segments(self) -> Records[Segment]:
        named, skipped = [], 0
        for video, steps in self._listed:
            for number, step in enumerate(steps, 1):
                skipped += step.get("start_time") == -1
                if step.get("start_time") != -1:
                    with self.collecting():
                        named.append(self._named(video, step, f"{self.root / STEPS}, {video.name}, step {number}"))
        records = self.number_segments(named)
        records.note(skipped, "steps were skipped by the cook, so they have no clip and are left out")
        self.note_table(records, len(self._recordings) - len(self._listed))
        return records

    def counts(self) -> dict[str, dict[str, int]]:
        by_split = {
            split: [steps for video, steps in self._recordings if video.split == split]
            for split in self._splits.values()
        }
        return {split: {"recordings": len(found), "steps": sum(map(len, found))} for split, found in by_split.items()}
