"""The folder of ViLCo-Bench's NLQ, its MQ, or both."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ....errors import InputError, UnavailableError
from ...features.facts import facts_of
from ...features.finder import FeatureFinder
from ...features.lmdb_rows import is_lmdb, lmdb_prefix
from ...finding import listing
from ...questions import in_words, moment_queries
from ...records import FeatureFile, Query, Records, Segment, Span, Video
from ...text.verbs import narrate_by_their_words
from ..bases.published import ClipsOnly
from .annotations import Clip, read_mq, read_nlq
from .tasks import CLASSES_A_TASK, TASKS, ends_inside, moment_tasks, nearest_template, template_name

NLQ = {"train": "nlq_train.json", "val": "nlq_val.json"}
MQ = "ego4d_clip_annotations_v2.json"
OFFICIAL_MQ = "moments_train.json"
USUAL_RATE = 30 / 16.043
TEMPLATES = 13
_PUBLISHED = (
    "AFD's paper reports {} of {} here, and {} for ViLCo's own model. That is no target: AFD's language model and "
    "settings are not known to us, and {}"
)
PUBLISHED_NLQ = _PUBLISHED.format(
    "an r1@0.5", 20.7, 12.6, "ViLCo's code keeps the best epoch on val and pools each task with those before it"
)
PUBLISHED_MQ = _PUBLISHED.format("an r1x@0.5", 29.6, 21.2, "ViLCo's code may weight the tasks unequally")


def _find(root: Path, name: str) -> Path | None:
    """In the folder, in Ego4D's annotations/, or where ViLCo's repository keeps it."""
    places = ("", "annotations/", "v2/annotations/", "ego4d_data/*/", "NLQ/ego4d_data/*/", "data/*/", "MQ/data/*/")
    return next((path for place in places for path in listing(root, place + name)), None)


def _note_of_other_tasks(records: Records[Query], published: int) -> list[str]:
    count = len(records.tasks or ())
    note = f"the stream has {count} tasks, not the benchmark's {published}, so its mean compares with no published one"
    return [] if count == published else [note]


def _fits(count: int, clip: Clip) -> bool:
    """Whether the published features have so many rows for this clip."""
    return abs(count - USUAL_RATE * (clip.seconds or 0)) <= 3


class ViLCo(ClipsOnly):
    """ViLCo-Bench. NLQ is grounding, with a task for each template. MQ is moments, with five tasks of 22 classes.

    NLQ needs `nlq_train.json` and `nlq_val.json`, and MQ `ego4d_clip_annotations_v2.json`.

    From Tang et al., NeurIPS 2024. We build its tasks from Ego4D's JSON files by ViLCo's rules, and never open its
    pickles.

    NLQ reads, for each of `videos[].clips[]`, the `clip_uid`, its start and end, and the `query`, `template`,
    `clip_start_sec` and `clip_end_sec` of `annotations[].language_queries[]`. Its features are an LMDB that holds,
    under each clip's id, an `.npz` file with `features` [T, C]. Its tasks come in the order of the training file.
    ViLCo's code reports its best epoch on val, and pools each task with all earlier ones; we do neither.

    MQ reads, by clip id, `subset`, `duration`, and the `segment`, `label` and `label_id` of `annotations[]`. Its
    features are a `.pt` file [T, C] for each clip. A task has consecutive label ids. ViLCo's code may give later tasks
    more weight in the mean.

    - A query without a template joins the template that is nearest by TF-IDF.
    - An MQ clip joins the task that has most of its moments, and keeps only that task's labels. Once a task has 450
      clips (650 for a val clip), the clip goes to its second or third choice. A class with fewer than five clips in a
      split then takes clips from other tasks. On a small part of the data, that can empty a task, and a note says so.
    - Each class is asked for in words: `stir_/_move_dish` becomes "When: stir or move dish?" `ce4l predict` takes
      either spelling of the name.
    - In val, an MQ clip is asked for all 22 classes of its task, so false alarms count. In training, a clip that shows
      three classes is asked for those three, and for three that are absent. Each of these questions counts as a sample.
    - `vilco_mq` trains 15 epochs, of which 5 warm up, as ViLCo does. Our rate rises by epoch and then stays.
    - ViLCo reads times as float32, which leaves it 7,503 moments where we have 7,528.
    - ViLCo's text features are not needed, since the language model reads the words.
    - Each clip is averaged down to 1,024 rows.
    """

    name = "ViLCo-Bench"
    manual = "docs/video-language.md"
    scenarios = "grounding (NLQ) and moments (MQ)"
    how_to_get_features = "Download the video features into features/, or point --features at them."

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return any(_find(root, name) for name in (*NLQ.values(), MQ, OFFICIAL_MQ))

    @cached_property
    def _nlq(self) -> tuple[list[Clip], int]:
        paths = {split: _find(self.root, name) for split, name in NLQ.items()}
        if not any(paths.values()):
            return [], 0
        clips, empty = [], 0
        for split, path in paths.items():
            if path is None:
                raise InputError(f"{self.root}: {NLQ[split]} is missing. Get it from Ego4D's annotations.")
            found, blank = read_nlq(path, split)
            clips += found
            empty += blank
        splits: dict[str, str] = {}
        for clip in clips:
            if splits.setdefault(clip.name, clip.split) != clip.split:
                raise InputError(f"{clip.where}: is in both train and val. Download the files again.")
        return clips, empty

    @cached_property
    def _mq(self) -> tuple[list[Clip], dict[int, str]]:
        path = _find(self.root, MQ)
        clips, labels = read_mq(path) if path else ([], {})
        if strange := [label for label in labels if not 0 <= label < TASKS * CLASSES_A_TASK]:
            raise InputError(f"{path}: has the label id {strange[0]}, and the benchmark's run from 0 to 109.")
        return clips, labels

    def _source(self, clips: Sequence[Clip], in_lmdb: bool) -> Path:
        """Where the video features are. NLQ's come as an LMDB and MQ's as files, which settles a tie."""
        top = self.features_folder
        folders = list(filter(Path.is_dir, listing(top)))
        some = [clip.name for clip in clips[:: max(1, len(clips) // 10)]]
        stores = [store for store in self.lmdbs(bool) if any(lmdb_prefix(store, name) for name in some)]
        with_files = [folder for folder in (top, *folders) if any(listing(folder, f"{name}.*") for name in some)]
        found = (stores or with_files) if in_lmdb else (with_files or stores)
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} both hold these clips. Point --features at the video's.")
        return found[0] if found else top

    def _videos(self, clips: Sequence[Clip], in_lmdb: bool) -> tuple[dict[str, Video | None], dict[str, float]]:
        """By clip: the video, and its rows a second. The rows span the clip, however many they are."""
        source = self._source(clips, in_lmdb)
        finder = FeatureFinder(source, self.reading, (".pt", ".npy"))
        files = {
            clip.name: FeatureFile(source, key=clip.name, reading=self.reading)
            if is_lmdb(source)
            else finder.find(clip.name)
            for clip in clips
        }
        facts = facts_of(files.values(), self.root)
        known = [clip for clip in clips if clip.seconds and files[clip.name] in facts]
        shapes = [(clip, facts[files[clip.name]]) for clip in known]
        if shapes and all(_fits(found.width, clip) and not _fits(found.rows, clip) for clip, found in shapes):
            raise InputError(f"{files[known[0].name]}: seems to be [channels, time]. Save it as [time, channels].")
        rates = {clip.name: facts[files[clip.name]].rows / (clip.seconds or 1) for clip in known}
        usual = statistics.median(rates.values()) if rates else USUAL_RATE
        resampled = len({facts[files[clip.name]].rows for clip in known}) == 1
        steady = not resampled or len({round(clip.seconds or 0) for clip in known}) == 1
        videos = {}
        for clip in clips:
            expected = round(usual * clip.seconds) if clip.seconds and steady else None
            file = replace(files[clip.name], expected_rows=expected)
            rate = round(usual, 3) if steady else None
            video = Video("clips", "ego", clip.split, clip.name, file, rate, columns={"group": clip.recording})
            videos[clip.name] = self.described(video)
        return videos, {clip.name: rates.get(clip.name, usual) for clip in clips}

    @cached_property
    def _nlq_videos(self) -> tuple[dict[str, Video | None], dict[str, float]]:
        return self._videos(self._nlq[0], in_lmdb=True)

    @cached_property
    def _mq_videos(self) -> tuple[dict[str, Video | None], dict[str, float]]:
        return self._videos(self._mq[0], in_lmdb=False)

    def videos(self) -> list[Video]:
        return [video for videos, _ in (self._nlq_videos, self._mq_videos) for video in videos.values() if video]

    def _spans(self) -> Records[Query]:
        (clips, empty), (videos, rates) = self._nlq, self._nlq_videos
        if not clips:
            raise UnavailableError(f"{self.root}: NLQ needs Ego4D's {' and '.join(NLQ.values())}.")
        training = (query.template for clip in clips if clip.split == "train" for query in clip.queries)
        templates = list(filter(None, dict.fromkeys(training)))
        if not templates:
            raise InputError(f"{self.root}: no query in {NLQ['train']} has a template. Use Ego4D's own file.")
        records = Records[Query]([], tasks=list(dict.fromkeys(map(template_name, templates))), ordered=True)
        odd = Counter({"queries have no text and are left out": empty})
        for clip in (clip for clip in clips if videos[clip.name]):
            video, rate, length = videos[clip.name], rates[clip.name], clip.seconds or float("inf")
            assert video is not None
            for question, template, start, end in clip.queries:
                odd["spans reach outside their clip and are cut"] += start < 0 or end > length
                start, end = min(max(start, 0), length * (1 - 1e-9)), min(end, length)
                if end - start < 1e-6:
                    fate = "are left out" if video.split == "train" else "count as misses"
                    odd[f"{video.split} spans have no length, and {fate}"] += 1
                    if video.split == "train":
                        continue
                odd["queries have no template, and join the nearest by TF-IDF"] += template is None
                task = template_name(template or nearest_template(question, templates))
                span, moment = Span(video.features, where=clip.where), (start * rate, max(start, end) * rate)
                records.items.append(Query(task, video.view, video.split, span, question, moment=moment))
        for what, count in odd.items():
            records.note(count, what)
        self.note_table(records, list(videos.values()).count(None))
        records.notes += [PUBLISHED_NLQ, *_note_of_other_tasks(records, TEMPLATES)]
        return records

    def _moments(self) -> Records[Query]:
        (clips, labels), (videos, rates) = self._mq, self._mq_videos
        if not clips:
            raise UnavailableError(
                f"{self.root}: MQ needs {MQ} from ViLCo's MQ/data/ego4d. Ego4D's own {OFFICIAL_MQ} lacks the label "
                "ids that make the tasks."
            )
        task_of = moment_tasks(clips)
        records = Records[Query]([], ordered=True)
        odd = Counter[str]()
        for clip in clips:
            video, task = videos[clip.name], task_of.get(clip.name)
            found = defaultdict(list)
            for label, start, end in clip.moments:
                if label // CLASSES_A_TASK != task:
                    odd["moments are of another task than their clip, and are left out as in ViLCo"] += 1
                elif not ends_inside(clip, start, end):
                    odd["moments reach their clip's end, and are left out as in ViLCo"] += 1
                elif end <= max(start, 0):
                    odd["moments have no length and are left out"] += 1
                else:
                    found[in_words(labels[label])].append((max(start, 0) * rates[clip.name], end * rates[clip.name]))
            odd["clips keep no moment and are left out"] += not found
            if found and video and task is not None:
                asked = [in_words(labels[label]) for label in sorted(labels) if label // CLASSES_A_TASK == task]
                records.items += moment_queries(replace(video, task=f"task{task + 1}"), found, asked, clip.where)
        records.tasks = sorted({query.task for query in records.items if query.split == "train"})
        for what, count in odd.items():
            records.note(count, what)
        self.note_table(records, list(videos.values()).count(None))
        records.notes += [PUBLISHED_MQ, *_note_of_other_tasks(records, TASKS)]
        return records

    def queries(self, form: str) -> Records[Query]:
        if form not in ("span", "moments"):
            raise self._refuse()
        records = self._spans() if form == "span" else self._moments()
        narrate_by_their_words(records)
        return records

    def segments(self) -> Records[Segment]:
        raise self._refuse()

    def pairs(self) -> Records[Any]:
        raise self._refuse()

    def counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, Any] = defaultdict(Counter)
        for clip in self._nlq[0]:
            counts[clip.split].update({"NLQ clips": 1, "NLQ queries": len(clip.queries)})
        for clip in self._mq[0]:
            counts[clip.split].update({"MQ clips": 1, "MQ moments": len(clip.moments)})
        return {split: dict(found) for split, found in counts.items()}
