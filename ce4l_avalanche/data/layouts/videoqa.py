"""The six VideoQA data sets of DAM's stream (Cheng et al., 2024), in FrozenBiLM's downloads."""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, UnavailableError
from ..features.containers import entries_of_store
from ..finding import listing
from ..records import FeatureFile, Query, Records, Segment, Span, Video
from ..text.fields import UNNAMED
from ..text.tables import Row, read_table
from ..text.verbs import narrate_by_their_words
from .bases.published import ClipsOnly

_USUAL = {"train": "train.csv", "val": "val.csv", "test": "test.csv"}
TABLES = {
    "iVQA": _USUAL,
    "MSVD-QA": _USUAL,
    "MSRVTT-QA": _USUAL,
    "LSMDC": _USUAL | {"train": "training.csv"},
    "ActivityNet-QA": _USUAL,
    "TGIF-QA": {"train": "train_frameqa.csv", "test": "test_frameqa.csv"},
}
"""By folder, in the order of the stream."""
FEATURES = "clipvitl14.pth"
FIVE_ANSWERS = [f"answer{number}" for number in range(1, 6)]
MAX_LOST = 0.05
PUBLISHED = (
    "AFD's paper reports an accuracy of 51.6 and a forgetting of 1.8, which it prints as -1.8, over six data sets. "
    "That is no target: we infer which six and their order, and its language model and settings are not known to us"
)


class _Table(NamedTuple):
    task: str
    split: str
    path: Path
    rows: list[Row]


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.casefold())).removesuffix("qa")


def _folders(root: Path) -> dict[str, Path]:
    """Those of the six that are below `root`, or `root` itself. Letter case and hyphens make no difference."""
    found: dict[str, Path] = {}
    for folder in (root.resolve(), *listing(root)):
        task = next((task for task in TABLES if _letters(task) == _letters(folder.name)), None)
        if task and any((folder / name).is_file() for name in TABLES[task].values()):
            if task in found:
                raise InputError(f"{found[task]} and {folder} both hold {task}. Keep one.")
            found[task] = folder
    return {task: found[task] for task in TABLES if task in found}


class VideoQA(ClipsOnly):
    """DAM's six VideoQA data sets, or some of them. Each is a task.

    Each has a folder, such as `iVQA`, with its CSV tables and `clipvitl14.pth`.

    - `iVQA`, `MSVD-QA`, `MSRVTT-QA` and `ActivityNet-QA` have `train.csv`, `val.csv` and `test.csv`.
    - `LSMDC` has `training.csv`, `val.csv` and `test.csv`.
    - `TGIF-QA` has `train_frameqa.csv` and `test_frameqa.csv`.

    The tables have the columns `video_id`, `question` and `answer`. iVQA has five answers, `answer1` to `answer5`. The
    model trains on the commonest of them, and a prediction earns half a point for each that it matches, up to one
    point. The feature file is a dictionary from video id to a tensor `[T, 768]`.

    Each data set is one task, in the order iVQA, MSVD, MSRVTT, LSMDC, ActivityNet, TGIF. We infer the six and their
    order from DAM (Cheng et al., 2024), with which AFD's paper compares itself. Our runs differ from DAM's in three
    ways:

    - The model writes its answer, where DAM chooses from a vocabulary.
    - A video is averaged down to ten rows, where DAM picks ten.
    - A question whose video has no features is left out, where DAM feeds zeros. If that would lose several questions,
      and more than 5% of a table, the data is refused.
    """

    name = "VideoQA"
    manual = "docs/video-language.md"
    scenarios = "questions with a text as the answer (qa)"
    how_to_get_features = f"Download each data set's {FEATURES} into its folder."

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return bool(_folders(root))

    @cached_property
    def _tables(self) -> list[_Table]:
        tables = []
        for task, folder in _folders(self.root).items():
            columns = ["video_id", "question", *(FIVE_ANSWERS if task == "iVQA" else ["answer"])]
            for split, name in TABLES[task].items():
                if split != "val" or (folder / name).exists():
                    tables.append(_Table(task, split, folder / name, read_table(folder / name, columns)))
        return tables

    def _store(self, table: _Table) -> Path:
        folder = table.path.parent
        if not self._features_given:
            return folder / FEATURES
        if self.features_root.is_file() and len(_folders(self.root)) == 1:
            return self.features_root
        return self.features_root / folder.name / FEATURES

    @cached_property
    def _videos(self) -> dict[tuple[str, str, str], Video | None]:
        """By task, split and id. None is one that videos.csv leaves out, and one without features has no entry."""
        videos = {}
        for table in self._tables:
            store = self._store(table)
            keys = entries_of_store(store) if store.exists() else None
            for name in dict.fromkeys(row.get("video_id") for row in table.rows):
                # The features' authors read the ids with pandas, which turns 007 into 7.
                spellings = [name, str(int(name))] if name.isdecimal() else [name]
                if key := next((key for key in spellings if keys is None or key in keys), None):
                    video = Video(table.task, UNNAMED, table.split, f"{table.task}/{name}", FeatureFile(store, key=key))
                    videos[table.task, table.split, name] = self.described(video)
        return videos

    def videos(self) -> list[Video]:
        return list({video.name: video for video in self._videos.values() if video}.values())

    def _read(self, table: _Table, records: Records[Query]) -> None:
        lost = Counter[str]()
        for row in table.rows:
            place = table.task, table.split, row.get("video_id")
            answers = tuple(filter(None, map(row.get, FIVE_ANSWERS if table.task == "iVQA" else ["answer"])))
            if not (answers and row.get("question") and row.get("video_id")):
                lost["have no video, question or answer"] += 1
            elif place not in self._videos:
                lost[f"are about videos that {self._store(table).name} lacks"] += 1
            elif video := self._videos[place]:
                commonest = Counter(answers).most_common(1)[0][0]
                several = answers if table.task == "iVQA" else ()
                clip = Span(video.features, where=row.where)
                records.items.append(Query(*video.place, clip, row.get("question"), commonest, answers=several))
        for why, count in lost.items():
            records.note(count, f"{table.split} questions of {table.task} {why}, and are left out")
            if count > max(1, MAX_LOST * len(table.rows)):
                self.problems.append(
                    f"{table.path}: {count:,} of {len(table.rows):,} questions {why}. Download the files again."
                )

    def queries(self, form: str) -> Records[Query]:
        if form != "text":
            raise self._refuse()
        stores = {self._store(table) for table in self._tables}
        if lacking := sorted(store for store in stores if not store.exists()):
            error = UnavailableError if len(lacking) == len(stores) else InputError
            raise error(f"{lacking[0]} is missing. {self.how_to_get_features}")
        records = Records[Query]([], ordered=True)
        for table in self._tables:
            self._read(table, records)
        self.note_table(records, list(self._videos.values()).count(None))
        records.tasks = list(dict.fromkeys(query.task for query in records.items))
        splits = defaultdict(set)
        for query in records.items:
            splits[query.clip.file].add(query.split)
        both = sum("train" in found and len(found) > 1 for found in splits.values())
        records.note(both, "videos have both training and held-out questions")
        narrate_by_their_words(records)
        absent = [task for task in TABLES if task not in _folders(self.root)]
        records.notes.append(
            f"the stream lacks {', '.join(absent)}, so its mean compares with no published one" if absent else PUBLISHED
        )
        return records

    def segments(self) -> Records[Segment]:
        raise self._refuse()

    def pairs(self) -> Records[Any]:
        raise self._refuse()

    def counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = defaultdict(dict)
        for table in self._tables:
            counts[table.split][f"{table.task} questions"] = len(table.rows)
        return counts
