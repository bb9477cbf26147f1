"""EGTEA Gaze+ (Li, Liu and Rehg, ECCV 2018), from RULSTM's tables."""

from pathlib import Path

from ...errors import InputError, require_range
from ..finding import listing
from ..text.fields import chosen_split
from .bases.actions import RULSTM_RATE, Action, ActionTables, Label, read_cells, rulstm_actions


class EGTEA(ActionTables):
    """EGTEA Gaze+. The tasks are its seven recipes, or `ByColumn("participant")`. Its split is by segment.

    From Li, Liu and Rehg, ECCV 2018. Split 1 is the default, and its val segments come from training videos. Features
    are RULSTM's LMDB with `_s1_rgb` in its name, or that of the split in use. The frame rate matters only to
    anticipation, and has not been checked against the videos.

    :param label: the classes of recognition. Anticipation goes by its own `target`.
    :param fps: the rate at which the tables count frames, and the features have rows. RULSTM's code takes 30.
    """

    name = "EGTEA"
    numbered_splits = True

    def __init__(
        self,
        root: Path,
        features: Path | None = None,
        split: str | int | None = None,
        label: Label = "action",
        fps: float = RULSTM_RATE,
    ) -> None:
        require_range(0.01, fps=fps)
        super().__init__(root, features, split, label, fps)
        self.fps = fps
        numbers = [path.stem.removeprefix("training") for path in listing(root, "training[0-9].csv")]
        self._number = chosen_split(split or 1, numbers, root)
        self.lmdb_name = f"TSN-C_3_egtea_action_CE_s{self._number}_rgb_model_best_fcfull_hd"

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return (root / "actions.csv").exists() and bool(listing(root, "training[0-9].csv"))

    def is_its_lmdb(self, name: str) -> bool:
        """Another split's encoder has been trained on this split's val segments."""
        return name == "rgb" or f"_s{self._number}_rgb" in name

    def properties(self, video: str) -> dict[str, str]:
        return {"recipe": video.rpartition("-")[2], "participant": video.partition("-")[0]}

    def actions(self) -> list[Action]:
        words = {}
        for where, (number, _, name) in read_cells(self.root / "actions.csv", 3):
            if not number.isdecimal():
                raise InputError(f"{where}: {number!r} is not an action's number. Download the file again.")
            verb, _, noun = name.partition("_")
            words[int(number)] = verb, noun
        tables = {"train": f"training{self._number}.csv", "val": f"validation{self._number}.csv"}
        return [
            action
            for split, name in tables.items()
            for action in rulstm_actions(self.root / name, split, words, self.fps)
        ]
