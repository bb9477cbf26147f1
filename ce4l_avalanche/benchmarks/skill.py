"""Continual skill assessment."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from ..data.audit.features import FeatureAudit
from ..data.columns import Columns
from ..data.features.cache import store_spans
from ..data.layout import Layout
from ..data.records import Pair, Records, reference_spans
from ..engine.loading import Samples
from ..errors import InputError, UnavailableError, require_choice, require_range
from ..evaluation.metrics import ranking_accuracy
from ..evaluation.scoring import Metric, Outcome
from ..models.base import AdaptedModel
from ..models.heads.raan import RAAN
from ..models.ranker import ClipPairs, Ranking, SkillRanker, Variant, skill_loss
from ..roles import LEARNING_RATE, Training
from .base import Benchmark, Folder, StreamOptions
from .needs import Needs
from .predicting import Info, NewInput

CLIP_STEPS = 10


def require_references(pairs: Sequence[Pair]) -> None:
    if lacking := next((pair for pair in pairs if not pair.references), None):
        raise UnavailableError(
            f"{lacking.better.where}: RN and TL need a reference clip for every pair. "
            "EgoExoLearn has them in release_feature_exo_i3d, and your own data in the reference column of pairs.csv."
        )


def _read(layout: Layout) -> Records[Pair]:
    return layout.pairs()


def _problems_with_references(layout: Layout, records: Records[Pair], audit: FeatureAudit) -> list[str]:
    require_references(records.items)
    return audit.problems(records.items)


class PairSamples(Samples):
    """x is `ClipPairs`, and y says which clip is the better one. The files always list it first; here it is either."""

    def __init__(self, pairs: Sequence[Pair], referenced: bool, seed: int) -> None:
        spans = [span for pair in pairs for span in pair.spans()]
        if referenced:
            spans += reference_spans(pairs)
        stored, places = store_spans(spans, CLIP_STEPS, "average")
        self.values = stored.values
        first_references = [places[pair.references[0]] for pair in pairs] if referenced else []
        self.checksum = zlib.crc32(str(first_references).encode(), stored.checksum)

        rng = np.random.default_rng(seed)
        self.better = torch.from_numpy(rng.integers(2, size=len(pairs)))
        members = []
        for pair, swapped in zip(pairs, self.better.tolist(), strict=True):
            clips = [pair.worse, pair.better] if swapped else [pair.better, pair.worse]
            if referenced:
                clips.append(pair.references[rng.integers(len(pair.references))])
            members.append([places[span] for span in clips])
        self.members = np.array(members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, row: int) -> tuple[ClipPairs, Tensor]:
        clips = self.values[self.members[row].tolist()]
        return ClipPairs(clips, torch.arange(len(clips))[None]), self.better[row]

    def features(self, row: int) -> Tensor:
        better = int(self.better[row])
        return self.values[self.members[row, [better, 1 - better]].tolist()]

    def join(self, xs: Sequence[ClipPairs], ys: Sequence[Tensor]) -> tuple[ClipPairs, Tensor]:
        clips = torch.cat([x.clips for x in xs])
        return ClipPairs(clips, torch.arange(len(clips)).view(len(xs), -1)), torch.stack(list(ys))

    def batch(self, rows: Tensor) -> tuple[ClipPairs, Tensor]:
        members = torch.from_numpy(self.members[rows.numpy()])
        if self.fixed_shapes:
            clips, members = members.flatten(), torch.arange(members.numel()).view_as(members)
        else:
            clips, members = members.unique(return_inverse=True)
        values = self.values.index_select(0, clips.to(self.device, non_blocking=True))
        return ClipPairs(values, members), self.better[rows.to(self.device, non_blocking=True)]


class ContinualSkill(Benchmark):
    """Say which of two clips shows more skill, with RAAN. x is `ClipPairs`, y [B], and the output a `Ranking`.

    Each evaluation stream has a twin, `unseen_<stream>`, of the pairs that hold no training clip.

    :param data: the data folder. None is the simulated demo.
    :param variant: "raan", or "rn" or "tl", which use a reference clip drawn once for each pair.
    :param lr: the learning rate of the scorers.
    :param attention_lr: that of the attention filters.
    :param noise: the standard deviation of the noise on the ranked clips in training.
    :param hidden: the channels of each attention filter.
    :param options: those of `Benchmark`.
    """

    name = "skill"
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "skill": {"variant": "raan"},
        "skill_rn": {"variant": "rn"},
        "skill_tl": {"variant": "tl"},
    }
    metrics = (Metric("ranking_acc", ranking_accuracy, better="higher"),)
    model_class = SkillRanker
    epochs = 2000
    batch_size = 128
    paper_views = ("ego",)

    def __init__(
        self,
        data: Folder = None,
        *,
        variant: Variant = "raan",
        lr: float = 1e-4,
        attention_lr: Annotated[float, LEARNING_RATE] = 1e-5,
        noise: Training[float] = 0.01,
        hidden: Training[int] = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("variant", variant, ("raan", "rn", "tl"))
        require_range(0, lr=lr, attention_lr=attention_lr, noise=noise)
        require_range(1, hidden=hidden)
        self._referenced = variant != "raan"
        self.name = f"skill_{variant}" if self._referenced else "skill"
        self.variant = {"variant": variant}
        self.lr = lr
        self._attention_lr = attention_lr
        self._model = {"variant": variant, "noise": noise, "hidden": hidden}
        super().__init__(data, **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(_read) if variant["variant"] == "raan" else Needs(_read, _problems_with_references)

    def load(self, items: Sequence[Pair]) -> PairSamples:
        if self._referenced:
            require_references(items)
        self._add_unseen_streams()
        samples = PairSamples(items, self._referenced, self.seed)
        self._better = samples.better.tolist()
        return samples

    def _add_unseen_streams(self) -> None:
        trained = {span for row in self.training_rows() for span in self.items[row].spans()}
        before, columns = set(self.earlier.trained if self.earlier else ()), Columns(self.layout)

        def is_unseen(pair: Pair) -> bool:
            return trained.isdisjoint(pair.spans()) and not (before and before.intersection(columns.videos(pair)))

        for name, key in list(self.stream_keys.items()):
            if key.view and not key.kind:
                unseen = {task: [r for r in rows if is_unseen(self.items[r])] for task, rows in self.rows[name].items()}
                if any(unseen.values()):
                    self._add_streams({key._replace(kind="unseen"): unseen})

    def model_arguments(self) -> dict[str, Any]:
        return self._model | {"width": self.samples.values.shape[2]}

    def sample_class(self, row: int) -> int:
        return self._better[row]

    def loss(self, output: Ranking, y: Tensor) -> Tensor:
        return skill_loss(output, y)

    def outcomes(self, output: Ranking, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        """The score of the better clip, and that of the worse."""
        pairs = zip(output.scores.tolist(), y.tolist(), strict=True)
        return [(scores[better], scores[1 - better]) for scores, better in pairs]

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """A clip's share of wins in training, or 0.5. Each pair is scored twice, so that a tie can count half."""
        wins = Counter(self.items[row].better for row in train)
        games = Counter(span for row in train for span in self.items[row].spans())
        outcomes = []
        for row in rows:
            better, worse = (wins[span] / games[span] if span in games else 0.5 for span in self.items[row].spans())
            tie_broken = better + 1 if better == worse else better
            outcomes += [(better, worse), (tie_broken, worse)]
        return outcomes

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        attention = [p for head in model.modules() if isinstance(head, RAAN) for p in head.attention_parameters()]
        others = [parameter for parameter in model.parameters() if all(parameter is not own for own in attention)]
        return [{"params": others}, {"params": attention, "lr": self._attention_lr}]

    @classmethod
    def predict(
        cls, model: AdaptedModel, inputs: Sequence[NewInput], info: Info, question: str | None
    ) -> list[dict[str, Any]]:
        """A score for each clip. Under RN, the last file is the reference."""
        clips = [new.clip(CLIP_STEPS) for new in inputs]
        reference = clips[0]  # Only RN's score depends on it.
        if info["model"]["variant"] == "rn":
            if len(clips) < 2:
                raise InputError(
                    "RN scores a clip against a reference. Give the clips, then the reference as the last file."
                )
            reference = clips.pop()
        against_itself = torch.tensor([[0, 0, 1]])
        rankings = (model(ClipPairs(torch.stack([clip, reference]), against_itself)) for clip in clips)
        return [{"skill": float(ranking.scores[0, 0])} for ranking in rankings]
