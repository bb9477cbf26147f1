"""EPIC-KITCHENS-100 (Damen et al., IJCV 2022), from the official tables or from RULSTM's."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ..finding import listing
from ..text.tables import read_table
from .bases.actions import RULSTM_RATE, Action, ActionTables, Label, rulstm_actions

OFFICIAL = {"train": "EPIC_100_train.csv", "val": "EPIC_100_validation.csv"}
RULSTM = {"train": "training.csv", "val": "validation.csv"}


class EpicKitchens(ActionTables):
    """EPIC-KITCHENS-100. The tasks are the participants with both training and val segments, or `ByColumn("year")`.

    From Damen et al., IJCV 2022. Its `year` is 2018 or 2020, and val has no video of the second.

    Features are RULSTM's `rgb` LMDB, in the download or under `--features`. Point that at another LMDB for flow. Other
    containers work too.

    RULSTM pads a window for anticipation that begins before its video, and we drop it, with a note. That is 122 of the
    9,668 val windows.

    :param label: the classes of recognition. Anticipation goes by its own `target`.
    :param fps: the features' rows a second, if they are not RULSTM's 30.
    """

    name = "EPIC-KITCHENS"

    def __init__(
        self,
        root: Path,
        features: Path | None = None,
        split: str | int | None = None,
        label: Label = "verb",
        fps: float | None = None,
    ) -> None:
        super().__init__(root, features, split, label, fps)

    @classmethod
    def is_here(cls, root: Path) -> bool:
        official = any((root / name).exists() for name in OFFICIAL.values())
        return official or all((root / name).exists() for name in (*RULSTM.values(), "actions.csv"))

    def properties(self, video: str) -> dict[str, str]:
        participant, _, number = video.partition("_")
        return {"participant": participant, "year": "2020" if len(number) == 3 else "2018"}

    def _words(self, kind: str) -> dict[int, str]:
        path = self.root / f"EPIC_100_{kind}_classes.csv"
        return {row.integer("id"): row.text("key") for row in read_table(path, ["id", "key"])} if path.exists() else {}

    def _official(self, path: Path, split: str) -> Iterator[Action]:
        """By the times. The frame numbers count at 50 or 60 a second, whatever the video's rate."""
        words = {kind: self._words(kind) for kind in ("verb", "noun")}
        for row in read_table(path, ["video_id", "start_timestamp", "stop_timestamp", "verb_class", "noun_class"]):
            ids = {kind: row.integer(f"{kind}_class") for kind in words}
            verb, noun = (words[kind].get(number, f"{kind}{number}") for kind, number in ids.items())
            seconds = row.seconds("start_timestamp"), row.seconds("stop_timestamp")
            yield Action(row.text("video_id"), split, *seconds, verb, noun, row.where)

    def _rulstm(self, folder: Path) -> Iterator[Action]:
        words = {}
        for row in read_table(folder / "actions.csv", ["id", "action"]):
            verb, _, noun = row.text("action").replace("_", " ", 1).partition(" ")
            words[row.integer("id")] = verb, noun
        for split, name in RULSTM.items():
            yield from rulstm_actions(folder / name, split, words, RULSTM_RATE)

    def actions(self) -> list[Action]:
        lacking = [name for name in OFFICIAL.values() if not (self.root / name).exists()]
        if not lacking:
            return [action for split, name in OFFICIAL.items() for action in self._official(self.root / name, split)]
        for table in (self.root / RULSTM["train"], *listing(self.root, f"*/{RULSTM['train']}")):
            if table.exists():
                return list(self._rulstm(table.parent))
        raise InputError(f"{self.root / lacking[0]} is missing. Get it from epic-kitchens-100-annotations.")
