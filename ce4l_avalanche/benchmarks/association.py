"""Continual cross-view association."""

import hashlib
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from ..data.audit.features import FeatureAudit
from ..data.features.cache import store_spans
from ..data.finding import footage_not_found
from ..data.footage import open_footage
from ..data.layout import Layout
from ..data.questions import build_questions
from ..data.records import Item, Question, Records, Segment
from ..data.video.clips import AnyVideo, FrameTable, SeekableVideo
from ..data.video.encoders import weights_digest
from ..data.video.provenance import source_stamp
from ..engine.loading import Samples
from ..engine.recipe import Recipe
from ..errors import InputError, UnavailableError, raise_problems, require_choice, require_range
from ..evaluation.metrics import accuracy
from ..evaluation.scoring import Metric, Outcome
from ..models.base import AdaptedModel
from ..models.dual_encoder import (
    FEATURE_FRAMES,
    PRETRAINED,
    VIDEO_FRAMES,
    DualEncoder,
    Embeddings,
    Encoder,
    Lineup,
    Narrated,
    association_loss,
    load_pretrained,
    picture_size,
    tokenize,
)
from ..paths import user_path
from ..roles import Incidental
from .base import Benchmark, Folder, StreamOptions
from .needs import Needs
from .predicting import Info, NewInput

PAPERS_CHECKPOINT = "02dbb9"
"""How the MD5 sum of LaViLa's checkpoint begins, as its file's name says."""


def _is_the_papers(checkpoint: Path | None) -> bool:
    if checkpoint is None or not checkpoint.is_file():
        return False
    with checkpoint.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest().startswith(PAPERS_CHECKPOINT)


def read_clip(video: FrameTable, seconds: tuple[float, float], size: int, augment: bool) -> Tensor:
    """[4, 3, size, size] as uint8. Training takes random frames and one random crop; evaluation squashes."""
    frames = video.read(video.clip_frames(*seconds, VIDEO_FRAMES, augment))
    return (v2.RandomResizedCrop(size, scale=(0.5, 1.0)) if augment else v2.Resize((size, size)))(frames)


def clips_of(items: Sequence[Item]) -> list[Segment]:
    groups = ([item.query, *item.choices] if isinstance(item, Question) else [item] for item in items)
    return [clip for group in groups for clip in group if isinstance(clip, Segment)]


def _usual_encoder(layout: Layout, items: Sequence[Item]) -> Encoder:
    if not layout.is_simulated():
        return "lavila" if layout.associates_footage else "features"
    return "small" if clips_of(items[:1])[0].video.footage.is_file() else "features"


def _find_problems(layout: Layout, records: Records[Item], audit: FeatureAudit) -> list[str]:
    if _usual_encoder(layout, records.items) != "lavila":
        return audit.problems(records.items)
    clips = clips_of(records.items)
    if clips and not any(clip.video.footage.exists() for clip in clips):
        raise UnavailableError(footage_not_found(clip.video.footage for clip in clips)[0])
    return open_footage(clips, layout)[1]


class AssociationSamples(Samples):
    """A training x is `Narrated`, with y = 0. A question is a `Lineup`, with y the place of the answer."""

    def __init__(self, items: Sequence[Item], encoder: Encoder, layout: Layout) -> None:
        self.items = items
        distinct = {self._key(clip): clip for clip in clips_of(items)}
        self.clips = list(distinct.values())
        self.ids = {key: index for index, key in enumerate(distinct)}
        texts = list(dict.fromkeys(item.text for item in items if isinstance(item, Segment)))
        self.tokens = dict(zip(texts, tokenize(encoder, texts), strict=True))
        if len({len(item.choices) for item in items if isinstance(item, Question)}) > 1:
            raise InputError("The questions differ in their number of choices. Restore the question files.")
        self.size = picture_size(encoder)
        if self.size:
            self.files, problems = open_footage(self.clips, layout)
            raise_problems(problems)
            sizes = {path: source_stamp(path)[0] for path in self.files}
            self.checksum = zlib.crc32(str([sizes[clip.video.footage] for clip in self.clips]).encode())
        else:
            stored, places = store_spans((clip.span for clip in self.clips), FEATURE_FRAMES, "average")
            self.values = stored.values
            self.checksum = stored.checksum
            self.places = [places[clip.span] for clip in self.clips]

    @staticmethod
    def _key(clip: Segment) -> tuple[object, ...]:
        return clip.video.name, clip.span.start, clip.span.stop, clip.seconds

    def load(self, ids: list[int], augment: bool = False) -> Tensor:
        if not self.size:
            return self.values[[self.places[clip] for clip in ids]]
        clips = [self.clips[clip] for clip in ids]
        return torch.stack(
            [
                read_clip(SeekableVideo(self.files[c.video.footage]), c.seconds or (0, 0), self.size, augment)
                for c in clips
            ]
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

    def features(self, row: int) -> Tensor | None:
        """A question is known by its query."""
        return None if self.size else self.load([self.ids[self._key(clips_of([self.items[row]])[0])]])

    def join(self, xs: Sequence[Any], ys: Sequence[Tensor]) -> tuple[Narrated | Lineup, Tensor]:
        if isinstance(xs[0], Lineup):
            return Lineup(torch.cat([x.ids for x in xs]), self.load), torch.stack(list(ys))
        return Narrated(*map(torch.cat, zip(*xs, strict=True))), torch.stack(list(ys))


class ContinualAssociation(Benchmark):
    """Train on clips and narrations; find a query's match among 20 clips of the other view.

    In training, x is `Narrated` and the output `Embeddings`. For a question, x is a `Lineup` and the output the
    cosines [B, choices]. A stream's view is its queries'.

    LaViLa has 177,662,977 parameters. It and EgoVLPv2 take four frames at 224 pixels, and the latter needs the extra
    `hf` for RoBERTa's tokenizer. "features" is a two-layer network against a bag of words.

    :param data: the data folder. None is the simulated demo.
    :param encoder: "lavila" is the paper's. It needs `checkpoint`, as do "egovlpv2" and, for the files of that name,
        "egovlpv2_smallproj". "small" is a tiny untrained one on raw video, and "features" a light one on features.
        "auto" is LaViLa for real EgoExoLearn or when a checkpoint is given, "small" for simulated video, and
        otherwise "features".
    :param checkpoint: LaViLa's or EgoVLPv2's file.
    :param lr: 1e-5 for those, which train 5 epochs a task. The light encoders take 1e-3 and 40 epochs.
    :param centre: subtract the mean of a question's clips from each, before the cosines. It holds for every method.
    :param options: those of `Benchmark`.
    """

    name = "association"
    metrics = (Metric("top1", accuracy, better="higher"),)
    model_class = DualEncoder
    batch_size = 32
    drop_last = True
    default_recipe = Recipe(optimizer=partial(torch.optim.AdamW, weight_decay=0.01))
    paper_views = ("ego", "exo", "ego+exo")
    scores_training_samples = False

    def __init__(
        self,
        data: Folder = None,
        *,
        encoder: Literal["auto", "lavila", "egovlpv2", "egovlpv2_smallproj", "small", "features"] = "auto",
        checkpoint: Incidental[str | Path | None] = None,
        lr: float | None = None,
        centre: bool = False,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("encoder", encoder, ("auto", *PRETRAINED, "small", "features"))
        require_range(0, lr=lr)
        self._asked_for = encoder
        self._checkpoint = user_path(checkpoint) if checkpoint else None
        self._lr = lr
        self._centre = centre
        super().__init__(data, **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(lambda layout: layout.association(), _find_problems, footage=True)

    def as_scored(self, held_out: Records[Any]) -> Records[Any]:
        if not held_out.classes:
            raise InputError("holdout makes association's questions from labels, and this data has none. Use its val.")
        asked = Records[Item]([], held_out.classes, notes=held_out.notes)
        build_questions(asked, held_out.items, self.layout.root)
        return asked

    def files_of(self, item: Item) -> list[Path]:
        if self.earlier and self.earlier.info["reads_video"]:
            return [clip.video.footage for clip in clips_of([item])]
        return super().files_of(item)

    def load(self, items: Sequence[Item]) -> AssociationSamples:
        usual: Encoder = "lavila" if self._checkpoint else _usual_encoder(self.layout, items)
        self._encoder = usual if self._asked_for == "auto" else self._asked_for
        pretrained = self._encoder in PRETRAINED
        if pretrained != bool(self._checkpoint):
            raise InputError(
                "LaViLa's or EgoVLPv2's encoder and its checkpoint go together. "
                "Give --bind 'ContinualAssociation.checkpoint=\"FILE\"', or train the light encoder with "
                "--bind 'ContinualAssociation.encoder=\"features\"' and no checkpoint."
            )
        self.official = self.official and not self._centre and _is_the_papers(self._checkpoint)
        self.notes.append(f"association uses the {self._encoder} encoder")
        self.epochs = 5 if pretrained else 40
        usual_lr = 1e-5 if pretrained else 1e-3
        self.lr = usual_lr if self._lr is None else self._lr

        samples = AssociationSamples(items, self._encoder, self.layout)
        weights = weights_digest(self._checkpoint) or ""
        samples.checksum = zlib.crc32(weights.encode(), samples.checksum)
        return samples

    def model_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"encoder": self._encoder}
        if self._encoder == "features":
            arguments["width"] = self.samples.values.shape[2]
        if self._centre:
            arguments["centre"] = True
        return arguments

    def make_model(self) -> AdaptedModel:
        model = super().make_model()
        if self._checkpoint and isinstance(model, DualEncoder):
            load_pretrained(model, self._encoder, self._checkpoint)
        return model

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """Biases, norms and the logit scale have no weight decay."""
        matrices = [parameter for parameter in model.parameters() if parameter.ndim >= 2]
        others = [parameter for parameter in model.parameters() if parameter.ndim < 2]
        return [{"params": matrices}, {"params": others, "weight_decay": 0.0}]

    def loss(self, output: Embeddings | Tensor, y: Tensor) -> Tensor:
        return association_loss(output, y)

    def outcomes(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(output.argmax(1).tolist(), y.tolist(), strict=True))

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """Without video, every choice is as good as another: each is tried once."""
        questions = [self.items[row] for row in rows]
        return [(choice, question.answer) for question in questions for choice in range(len(question.choices))]

    def prediction_info(self) -> Info:
        return super().prediction_info() | {"reads_video": self._encoder != "features"}

    @classmethod
    def predict(
        cls, model: AdaptedModel, inputs: Sequence[NewInput], info: Info, question: str | None
    ) -> list[dict[str, Any]]:
        """The first file is the query, and the others are the choices."""
        if len(inputs) < 2:
            raise InputError("Association needs a query and its choices. Give at least two files, the query first.")

        def load(new: NewInput) -> Tensor:
            if not info["reads_video"]:
                return new.clip(FEATURE_FRAMES)
            video = AnyVideo(new.path, new.rate)
            return read_clip(video, (0, video.seconds), picture_size(info["model"]["encoder"]) or 0, False)

        lineup = Lineup(torch.arange(len(inputs))[None], lambda ids: torch.stack([load(inputs[i]) for i in ids]))
        cosines = model(lineup)[0]
        names = [str(new.path) for new in inputs[1:]]
        return [{"match": names[cosines.argmax()], "cosines": dict(zip(names, cosines.tolist(), strict=True))}]
