"""Continual skill assessment."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from ..data.layout import Layout
from ..data.loading import Samples
from ..data.records import Pair, Records
from ..data.store import resample, store_spans
from ..errors import InputError, UnavailableError, require_choice, require_range
from ..evaluation.metrics import ranking_accuracy
from ..evaluation.scorer import Outcome, Scorer
from ..models.base import AdaptedModel
from ..models.raan import ClipPairs, Ranking, Variant, skill_loss
from .base import Benchmark, Folder, NewInput, StreamOptions
from .streams import Plan

CLIP_STEPS = 10


def require_references(pairs: Sequence[Pair]) -> None:
    if lacking := next((pair for pair in pairs if not pair.references), None):
        raise UnavailableError(
            f"{lacking.better.where}: RN and TL need a reference clip for every pair. "
            "Download release_feature_exo_i3d, or fill in the reference column of pairs.csv."
        )


class PairSamples(Samples):
    """x is `ClipPairs`, and y says which clip is the better one. The files always list it first; here it is either."""

    def __init__(self, pairs: Sequence[Pair], referenced: bool, seed: int) -> None:
        pools = {id(pair.references): pair.references for pair in pairs if referenced}
        spans = [span for pair in pairs for span in pair.spans()] + [span for pool in pools.values() for span in pool]
        stored, places = store_spans(spans, CLIP_STEPS, "average")
        firsts = [places[pair.references[0]] for pair in pairs if referenced]
        self.values, self.checksum = stored.values, zlib.crc32(repr(firsts).encode(), stored.checksum)
        rng = np.random.default_rng(seed)
        self.better = torch.from_numpy(rng.integers(2, size=len(pairs)))
        members = []
        for pair, swapped in zip(pairs, self.better.tolist(), strict=True):
            reference = (pair.references[rng.integers(len(pair.references))],) if referenced else ()
            members.append([places[span] for span in pair.spans()[:: -1 if swapped else 1] + reference])
        self.members = np.array(members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, row: int) -> tuple[ClipPairs, Tensor]:
        clips = self.values[self.members[row].tolist()]
        return ClipPairs(clips, torch.arange(len(clips))[None]), self.better[row]

    def join(self, xs: Sequence[ClipPairs], ys: Sequence[Tensor]) -> tuple[ClipPairs, Tensor]:
        clips = torch.cat([x.clips for x in xs])
        return ClipPairs(clips, torch.arange(len(clips)).view(len(xs), -1)), torch.stack(list(ys))

    def batch(self, rows: Tensor) -> tuple[ClipPairs, Tensor]:
        distinct, members = torch.from_numpy(self.members[rows.numpy()]).unique(return_inverse=True)
        return ClipPairs(self.values.index_select(0, distinct.to(self.device)), members), self.better[rows]


class SkillScorer(Scorer):
    metrics = ("ranking_acc",)

    def read(self, output: Ranking, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return [(s[better], s[1 - better]) for s, better in zip(output.scores.tolist(), y.tolist(), strict=True)]

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return {"ranking_acc": ranking_accuracy(predictions, targets)}


class ContinualSkill(Benchmark):
    """Say which of two clips shows more skill, with RAAN. For the other arguments see `Benchmark`.

    Each evaluation stream has a twin, `unseen_<stream>`, of the pairs that hold no training clip.

    :param variant: "raan", or "rn" or "tl", which use a reference clip drawn once for each pair.
    :param lr: for the scorers; `attention_lr` is for the attention filters.
    """

    epochs, batch_size = 2000, 128
    scorer = SkillScorer()

    def __init__(
        self,
        data: Folder = None,
        *,
        variant: Variant = "raan",
        lr: float = 1e-4,
        attention_lr: float = 1e-5,
        noise: float = 0.01,
        hidden: int = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("variant", variant, ("raan", "rn", "tl"))
        require_range(0, lr=lr, attention_lr=attention_lr, noise=noise)
        require_range(1, hidden=hidden)
        self.name, self._lr, self._attention_lr = "skill" if variant == "raan" else f"skill_{variant}", lr, attention_lr
        self.model = {"kind": "SkillRanker", "variant": variant, "noise": noise, "hidden": hidden}
        super().__init__(data, **options)

    def _read(self, layout: Layout) -> Records[Pair]:
        return layout.pairs()

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        if referenced := self.model["variant"] != "raan":
            require_references(self._items)
        trained = {span for rows in plan.streams["train"].values() for row in rows for span in self._items[row].spans()}
        for name in [name for name in plan.streams if name.startswith(("val_", "test_"))]:
            unseen = {
                task: [row for row in rows if trained.isdisjoint(self._items[row].spans())]
                for task, rows in plan.streams[name].items()
            }
            if any(unseen.values()):
                plan.streams[f"unseen_{name}"] = unseen
        samples = PairSamples(self._items, referenced, self.seed)
        self._better = samples.better.tolist()
        self.model["width"] = samples.values.shape[2]
        return samples, samples.checksum

    def _target(self, row: int) -> int:
        return self._better[row]

    def _loss(self, output: Ranking, y: Tensor) -> Tensor:
        return skill_loss(output, y)

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """A clip's share of wins in training, or 0.5. Each pair is scored twice, so that a tie can count half."""
        wins = Counter(self._items[row].better for row in train)
        games = Counter(span for row in train for span in self._items[row].spans())
        outcomes = []
        for row in rows:
            better, worse = (wins[span] / games[span] if span in games else 0.5 for span in self._items[row].spans())
            outcomes += [(better, worse), (better + (better == worse), worse)]
        return outcomes

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        named = dict(model.named_parameters())
        attention = [named.pop(name) for name in list(named) if name.startswith("head.attention")]
        groups: list[dict[str, Any]] = [
            {"params": list(named.values())},
            {"params": attention, "lr": self._attention_lr},
        ]
        return torch.optim.Adam([group | {"protocol": {}} for group in groups], lr=self._lr)

    @classmethod
    def _predict(
        cls, model: AdaptedModel, recipe: dict[str, Any], inputs: Sequence[NewInput], question: str | None
    ) -> list[dict[str, Any]]:
        """A score for each clip. Under RN, the last file is the reference."""
        clips = [torch.from_numpy(resample(new.rows, CLIP_STEPS, "average")) for new in inputs]
        if (conditioned := recipe["model"]["variant"] == "rn") and len(clips) < 2:
            raise InputError(
                "RN scores a clip against a reference. Give the clips, then the reference as the last file."
            )
        reference, members = clips.pop() if conditioned else clips[0], torch.tensor([[0, 0, 1]])
        return [{"skill": float(model(ClipPairs(torch.stack([c, reference]), members)).scores[0, 0])} for c in clips]
