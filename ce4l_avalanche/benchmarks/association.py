"""Continual cross-view association."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from ..data.egoexolearn import EgoExoLearn
from ..data.encoders import weights_digest
from ..data.layout import Layout
from ..data.loading import Samples
from ..data.records import Item, Question, Records, Segment
from ..data.store import resample, store_spans
from ..data.video import VideoFile
from ..errors import InputError, raise_problems, require_choice, require_range
from ..evaluation.scorer import Outcome, Scorer
from ..models.base import AdaptedModel
from ..models.dual_encoder import (
    CONTEXT,
    FEATURE_FRAMES,
    SIZES,
    VIDEO_FRAMES,
    DualEncoder,
    Embeddings,
    Encoder,
    Lineup,
    Narrated,
    association_loss,
    load_lavila,
)
from .base import Benchmark, Folder, NewInput, StreamOptions
from .streams import Plan


def read_clip(video: VideoFile, seconds: tuple[float, float], size: int, augment: bool) -> Tensor:
    """[4, 3, size, size] as uint8. Training takes random frames and one random crop; evaluation squashes."""
    frames = video.read(video.clip_frames(*seconds, VIDEO_FRAMES, augment))
    return (v2.RandomResizedCrop(size, scale=(0.5, 1.0)) if augment else v2.Resize((size, size)))(frames)


def clips_of(items: Sequence[Item]) -> list[Segment]:
    groups = ([item.query, *item.choices] if isinstance(item, Question) else [item] for item in items)
    return [clip for group in groups for clip in group if isinstance(clip, Segment)]


def footage_problems(clips: Sequence[Segment]) -> list[str]:
    """Open every video once, so that a bad one stops the run before training and not during it."""
    problems, lengths = [], {}
    for path in dict.fromkeys(clip.video.footage for clip in clips):
        try:
            lengths[path] = VideoFile(path).seconds
        except InputError as error:
            problems.append(str(error))
    for clip in clips:
        if clip.seconds is None:
            problems.append(f"{clip.span.where}: frame numbers need a frame rate. Add an fps column to videos.csv.")
        elif clip.seconds[0] > lengths.get(clip.video.footage, torch.inf) + 1:
            problems.append(f"{clip.span.where}: starts after the end of {clip.video.footage}. Correct the times.")
    return problems


class AssociationSamples(Samples):
    """A training x is `Narrated`, with y = 0. A question is a `Lineup`, with y the place of the answer."""

    def __init__(self, items: Sequence[Item], encoder: Encoder) -> None:
        import open_clip

        self.items = items
        distinct = {self._key(clip): clip for clip in clips_of(items)}
        self.clips, self.ids = list(distinct.values()), {key: index for index, key in enumerate(distinct)}
        texts = list(dict.fromkeys(item.text for item in items if isinstance(item, Segment)))
        self.tokens = dict(zip(texts, open_clip.tokenize(texts, CONTEXT), strict=True))
        if len({len(item.choices) for item in items if isinstance(item, Question)}) > 1:
            raise InputError("The questions differ in their number of choices. Restore the question files.")
        self.size = None if encoder == "features" else SIZES[encoder]["size"]
        if self.size:
            raise_problems(footage_problems(self.clips))
            self.checksum = zlib.crc32(repr([clip.video.footage.stat().st_size for clip in self.clips]).encode())
        else:
            stored, places = store_spans((clip.span for clip in self.clips), FEATURE_FRAMES, "average")
            self.values, self.checksum = stored.values, stored.checksum
            self.places = [places[clip.span] for clip in self.clips]

    @staticmethod
    def _key(clip: Segment) -> tuple[object, ...]:
        return clip.video.name, clip.span.start, clip.span.stop, clip.seconds

    def load(self, ids: list[int], augment: bool = False) -> Tensor:
        if not self.size:
            return self.values[[self.places[clip] for clip in ids]]
        clips = [self.clips[clip] for clip in ids]
        return torch.stack(
            [read_clip(VideoFile(c.video.footage), c.seconds or (0, 0), self.size, augment) for c in clips]
        )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> tuple[Narrated | Lineup, Tensor]:
        item = self.items[row]
        ids = [self.ids[self._key(clip)] for clip in clips_of([item])]
        if isinstance(item, Question):
            return Lineup(torch.tensor([ids]), self.load), torch.tensor(item.answer)
        assert isinstance(item, Segment)
        return Narrated(self.load(ids, augment=True), self.tokens[item.text][None]), torch.tensor(0)

    def join(self, xs: Sequence[Any], ys: Sequence[Tensor]) -> tuple[Narrated | Lineup, Tensor]:
        if isinstance(xs[0], Lineup):
            return Lineup(torch.cat([x.ids for x in xs]), self.load), torch.stack(list(ys))
        return Narrated(*map(torch.cat, zip(*xs, strict=True))), torch.stack(list(ys))


class ContinualAssociation(Benchmark):
    """Train on clips and narrations; find a query's match among 20 clips of the other view.

    A stream's view is its queries'. For the other arguments see `Benchmark`.

    :param encoder: "lavila" is the paper's and needs `checkpoint`. "small" is a tiny untrained one on raw video, and
        "features" a light one on features. "auto" is LaViLa for real EgoExoLearn or when a checkpoint is given,
        "small" for simulated video, and otherwise "features".
    :param lr: 1e-5 for LaViLa, which trains 5 epochs a task. The light encoders take 1e-3 and 40 epochs.
    """

    name, batch_size, drop_last = "association", 32, True
    scorer = Scorer()

    def __init__(
        self,
        data: Folder = None,
        *,
        encoder: Literal["auto", "lavila", "small", "features"] = "auto",
        checkpoint: str | Path | None = None,
        lr: float | None = None,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("encoder", encoder, ("auto", "lavila", "small", "features"))
        require_range(0, lr=lr)
        self._encoder, self._checkpoint, self._lr = encoder, checkpoint, lr
        super().__init__(data, **options)

    def _read(self, layout: Layout) -> Records[Item]:
        records = layout.association()
        if self._encoder == "auto" and records.items:
            egoexolearn, simulated = isinstance(layout, EgoExoLearn), layout.is_simulated([])
            if self._checkpoint or (egoexolearn and not simulated):
                self._encoder = "lavila"
            else:
                filmed = simulated and clips_of(records.items[:1])[0].video.footage.is_file()
                self._encoder = "small" if filmed else "features"
        if (self._encoder == "lavila") != bool(self._checkpoint):
            raise InputError(
                "LaViLa's encoder and its checkpoint go together. "
                "Give --bind 'ContinualAssociation.checkpoint=\"FILE\"', or train the light encoder with "
                "--bind 'ContinualAssociation.encoder=\"features\"' and no checkpoint."
            )
        records.official &= self._encoder == "lavila"
        records.notes.append(f"association uses the {self._encoder} encoder")
        return records

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        assert self._encoder != "auto"
        samples = AssociationSamples(self._items, self._encoder)
        self.epochs = 5 if self._encoder == "lavila" else 40
        self.model = {"kind": "DualEncoder", "encoder": self._encoder}
        if self._encoder == "features":
            self.model["width"] = samples.values.shape[2]
        weights = weights_digest(Path(self._checkpoint).expanduser() if self._checkpoint else None) or ""
        return samples, zlib.crc32(weights.encode(), samples.checksum)

    def _loss(self, output: Embeddings | Tensor, y: Tensor) -> Tensor:
        return association_loss(output, y)

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """Without video, every choice is as good as another: each is tried once."""
        return [(choice, self._items[row].answer) for row in rows for choice in range(len(self._items[row].choices))]

    def make_model(self) -> AdaptedModel:
        model = super().make_model()
        if self._checkpoint and isinstance(model, DualEncoder):
            load_lavila(model, Path(self._checkpoint).expanduser())
        return model

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        lr = (1e-5 if self._encoder == "lavila" else 1e-3) if self._lr is None else self._lr
        groups = [
            {"params": [p for p in model.parameters() if (p.ndim >= 2) == decayed], "weight_decay": 0.01 * decayed}
            for decayed in (True, False)
        ]
        return torch.optim.AdamW([group | {"protocol": {}} for group in groups], lr=lr)

    def _recipe(self) -> dict[str, Any]:
        return super()._recipe() | {"reads_video": self._encoder != "features"}

    @classmethod
    def _predict(
        cls, model: AdaptedModel, recipe: dict[str, Any], inputs: Sequence[NewInput], question: str | None
    ) -> list[dict[str, Any]]:
        """The first file is the query, and the others are the choices."""
        if len(inputs) < 2:
            raise InputError("Association needs a query and its choices. Give at least two files, the query first.")

        def load(new: NewInput) -> Tensor:
            if not recipe["reads_video"]:
                return torch.from_numpy(resample(new.rows, FEATURE_FRAMES, "average"))
            video = VideoFile(new.path)
            return read_clip(video, (0, video.seconds), SIZES[recipe["model"]["encoder"]]["size"], False)

        lineup = Lineup(torch.arange(len(inputs))[None], lambda ids: torch.stack([load(inputs[i]) for i in ids]))
        cosines, names = model(lineup)[0], [str(new.path) for new in inputs[1:]]
        return [{"match": names[cosines.argmax()], "cosines": dict(zip(names, cosines.tolist(), strict=True))}]
