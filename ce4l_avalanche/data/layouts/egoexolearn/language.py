"""EgoExoLearn's multiple-choice questions and described moments."""

import json
import random
import re
import tarfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ....errors import InputError
from ....files import read_lines
from ...derived import clip_span
from ...records import Narration, Query, Records, Span
from .benchmarks import CLIP_RATE, EgoExoLearnBenchmarks

QUESTIONS = "Video_QA/vid_vqa_video_tag_egoexolearn_video_mcq.jsonl"
MOMENTS = "annotations/coarse_annotations.tar.gz"
TEST_SHARE = 0.2


class EgoExoLearn(EgoExoLearnBenchmarks):
    """EgoExoLearn's repository: its benchmarks, and its questions and moments.

    LaViLa's checkpoint is `clip_openai_timesformer_base.narrator_rephraser.ep_0001.md5sum_02dbb9.pth`, linked from the
    clone's `association_benchmark/README.md`. Every weight in it must fit the model. Loading it runs no code: only
    tensors, paths, NumPy numbers and its `argparse.Namespace` are read.

    Association's questions are in `association_val_hard.json` and `association_test_hard.json`. Without those files,
    questions are built from the held-out action clips. The run then says so, and is not compared with the paper.

    Many of EgoExoLearn's exo label files end up to 249 frames early, so its features may match the video's stated
    length instead. Its 5 fps features must be within a sixth of that length. This catches a mix-up of its two kinds of
    features.

    EgoExoLearn gives 6,830 multiple-choice questions for `qa`, and 6,689 described spans for `grounding`. We leave out
    two questions with a malformed answer, and two empty spans. The data has no split, so every run holds out the same
    fifth of the videos of each task and view. The seed shuffles the options.
    """

    def queries(self, form: str) -> Records[Query]:
        if form in ("steps", "moments"):
            return super().queries(form)
        records = self._read_questions() if form == "text" else self._read_moments()
        held_out = self._held_out({query.clip.file.path.stem for query in records.items})
        ids, records.classes = self._action_classes("verb")
        heard = defaultdict(list)
        for row, _ in self.action_rows(("train",)):
            with self.collecting():
                if verbs := self._action_labels(row, "verb", ids):
                    video = self._video(row.text("video_id"), "train", row.where)
                    times = row.number("start_sec") * CLIP_RATE, row.number("end_sec") * CLIP_RATE
                    span = clip_span(video, *times, row.where)
                    heard[video.name].append(Narration(span.start, span.stop or 0, tuple(verbs)))
        narrations = {name: tuple(found) for name, found in heard.items()}
        for index, query in enumerate(records.items):
            name = query.clip.file.path.stem
            records.items[index] = (
                replace(query, split="test")
                if name in held_out
                else replace(query, narrations=narrations.get(name, ()))
            )
        return records

    def _held_out(self, names: set[str]) -> set[str]:
        """The files have no split: a fifth of the videos of each task and view is held out, the same in every run."""
        groups = defaultdict(list)
        for name in sorted(names):
            groups[self._meta[name][0].place].append(name)
        return {n for group in groups.values() for n in random.Random(0).sample(group, round(TEST_SHARE * len(group)))}

    def _read_questions(self) -> Records[Query]:
        records = Records[Query]([])
        malformed = 0
        for where, line in read_lines(self._annotations(QUESTIONS)):
            with self.collecting():
                try:
                    entry = json.loads(line)
                    prompt, letter = (turn["value"].strip() for turn in entry["conversations"])
                    name = Path(entry["image"]["video"]).stem
                except (ValueError, KeyError, TypeError, AttributeError):
                    raise InputError(f"{where}: is not a question with one answer. Restore the file.") from None
                options = dict(re.findall(r"^\(([A-Z])\) *(.*)$", prompt, re.MULTILINE))
                if letter not in options:
                    malformed += 1
                    continue
                video = self._video(name, "train", where)
                question = prompt.removeprefix("<video>").partition("\n(A)")[0].strip()
                clip = Span(video.features, where=where)
                records.items.append(Query(*video.place, clip, question, options[letter], tuple(options.values())))
        records.note(malformed, "questions have an answer that is not an option's letter and were dropped")
        return records

    def _read_moments(self) -> Records[Query]:
        path = self._annotations(MOMENTS)
        records = Records[Query]([])
        empty = 0
        try:
            with tarfile.open(path) as archive:
                files = {m.name: archive.extractfile(m) for m in archive if m.name.endswith(".json")}
                moments = [
                    (name, number, float(entry["start"]), float(entry["end"]), entry["textAttribute_en"] or "")
                    for name, file in sorted(files.items())
                    if file
                    for number, entry in enumerate(json.load(file), 1)
                ]
        except (tarfile.TarError, EOFError, OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: is damaged ({error!r}). Download it again.") from None
        for name, number, start, end, text in moments:
            with self.collecting():
                if end <= start or not text.strip():
                    empty += 1
                    continue
                where = f"{path}, {name}, span {number}"
                video = self._video(Path(name).stem, "train", where)
                query = Query(*video.place, Span(video.features, where=where), " ".join(text.split()))
                records.items.append(replace(query, moment=(start * CLIP_RATE, end * CLIP_RATE)))
        records.note(empty, "spans have no length or no text and were dropped")
        return records
