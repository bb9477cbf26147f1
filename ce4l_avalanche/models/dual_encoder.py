"""The video-text dual encoder, which trains on narrations and answers questions by cosine."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..weights import Weights
from .backbones import egovlpv2
from .backbones.timesformer import CLIP, SpaceTimeViT
from .base import AdaptedModel, Features, moved
from .team import shared_out
from .wrapping import is_hooked

Encoder = Literal["lavila", "egovlpv2", "egovlpv2_smallproj", "small", "features"]
EGOVLPV2 = {"egovlpv2": False, "egovlpv2_smallproj": True}
"""Whether each has the small projections."""
PRETRAINED = ("lavila", *EGOVLPV2)
VIDEO_FRAMES, FEATURE_FRAMES, CONTEXT = 4, 5, 77
MAX_LOG_SCALE = 4.6052
ENCODED_AT_ONCE = 32
WORD_BUCKETS = 2048
SIZES = {
    "lavila": {"size": 224, "patch": 16, "width": 768, "layers": 12, "heads": 12, "text": 512, "embedding": 256},
    "small": {"size": 32, "patch": 16, "width": 64, "layers": 1, "heads": 2, "text": 16, "embedding": 64},
}


class Narrated(NamedTuple):
    """Training input: `clips` [B, ...] and their narrations' `tokens` [B, 77]."""

    clips: Tensor
    tokens: Tensor

    def to(self, *args: Any, **kwargs: Any) -> "Narrated":
        return moved(self, *args, **kwargs)


class Lineup(NamedTuple):
    """Questions: `ids` [B, 1 + choices] names the query and the choices, and `load(ids)` gives those clips."""

    ids: Tensor
    load: Callable[[list[int]], Tensor]

    def to(self, *args: Any, **kwargs: Any) -> "Lineup":
        return moved(self, *args, **kwargs)


class Embeddings(NamedTuple):
    """Unit vectors [B, E], and the factor on their cosines."""

    video: Tensor
    text: Tensor
    scale: Tensor


class BagOfWords(nn.Module):
    """The light text tower: the mean embedding of a narration's tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(WORD_BUCKETS, width, padding_idx=0)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.words(_buckets(tokens))


def _buckets(tokens: Tensor) -> Tensor:
    """Tokens folded into a small vocabulary, where 0 stands for padding and the start and end tokens."""
    return torch.where((tokens > 0) & (tokens < 49406), 1 + tokens % (WORD_BUCKETS - 1), 0)


def picture_size(encoder: Encoder) -> int | None:
    """None for the one that takes features."""
    return None if encoder == "features" else (egovlpv2.VIDEO if encoder in EGOVLPV2 else SIZES[encoder])["size"]


def tokenize(encoder: Encoder, texts: Sequence[str]) -> Tensor:
    """[N, 77]"""
    import open_clip

    return (egovlpv2.tokenize if encoder in EGOVLPV2 else open_clip.tokenize)(list(texts), CONTEXT)


def _towers(encoder: Encoder, width: int | None) -> tuple[nn.Module, nn.Module, int]:
    if encoder == "features":
        assert width is not None
        layers = nn.Flatten(), nn.Linear(FEATURE_FRAMES * width, 512), nn.ReLU(), nn.Linear(512, 128)
        return nn.Sequential(*layers), BagOfWords(128), 128
    if encoder in EGOVLPV2:
        return egovlpv2.towers(EGOVLPV2[encoder])
    from open_clip.transformer import QuickGELU, TextTransformer

    sizes = dict(SIZES[encoder])
    text, embedding = sizes.pop("text"), sizes.pop("embedding")
    visual = SpaceTimeViT(frames=VIDEO_FRAMES, style=CLIP, **sizes)
    video = nn.Sequential(OrderedDict(visual=visual, projection=nn.Linear(sizes["width"], embedding, bias=False)))
    shape = {"width": text, "heads": max(1, text // 64), "layers": sizes["layers"], "output_dim": embedding}
    return video, TextTransformer(context_length=CONTEXT, act_layer=QuickGELU, **shape), embedding


class DualEncoder(AdaptedModel):
    """`Narrated` -> `Embeddings`, and `Lineup` -> cosines [B, choices]. The slot acts on the raw video embedding."""

    classifies = False

    def __init__(self, encoder: Encoder, width: int | None = None, centre: bool = False) -> None:
        super().__init__(*_towers(encoder, width))
        self.centre = centre
        temperature = egovlpv2.TEMPERATURE if encoder in EGOVLPV2 else 0.07
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / temperature)))
        self._known: dict[Any, dict[int, Tensor]] = {}
        self._known_for: list[int] = []

    def _embed_once(self, x: Lineup, ids: list[int]) -> Tensor:
        """Embeddings are kept for as long as the encoder's state stays bit for bit the same, and it has no hook."""
        tensors = [*self.encoder.parameters(), *(b.float() for b in self.encoder.buffers())]
        sums = [tensor.detach().flatten().view(torch.int32).sum() for tensor in tensors]
        state = [self.bf16, (hooked := is_hooked(self.encoder)), *torch.stack(sums).tolist()]
        if hooked or state != self._known_for:
            self._known, self._known_for = {}, state
        known = self._known.setdefault(x.load, {})
        new = [clip for clip in ids if clip not in known]

        def embed(clips: list[int], own: slice) -> Tensor:
            return self.encoder(x.load(clips[own]).to(x.ids.device))

        for start in range(0, len(new), ENCODED_AT_ONCE):
            some = new[start : start + ENCODED_AT_ONCE]
            with torch.no_grad():
                known.update(zip(some, shared_out(functools.partial(embed, some), len(some)), strict=True))
        return torch.stack([known[clip] for clip in ids]).to(x.ids.device)

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave the kept embeddings behind, and with them the data set that they refer to."""
        return super().__getstate__() | {"_known": {}}

    def encode(self, x: Narrated | Lineup) -> Features:
        if isinstance(x, Narrated):
            return Features(shared_out(lambda own: self.encoder(x.clips[own]), len(x.clips))[:, None])
        ids, members = x.ids.unique(return_inverse=True)
        return Features(self._embed_once(x, ids.tolist())[:, None], members)

    def decode(self, features: Features, x: Narrated | Lineup) -> Embeddings | Tensor:
        if isinstance(x, Lineup):
            return _cosines(features, self.centre)
        video = F.normalize(features.values[:, 0], dim=-1)
        if self.training and self.logit_scale.requires_grad:
            self.logit_scale.data.clamp_(0, MAX_LOG_SCALE)
        text = shared_out(lambda own: self.head(x.tokens[own]), len(x.tokens))
        return Embeddings(video, F.normalize(text, dim=-1), self.logit_scale.exp())

    def shared_out_parts(self) -> list[nn.Module]:
        return [self.encoder, self.head]

    def distilled(self, output: Embeddings) -> tuple[Tensor, ...]:
        return output.video, output.text

    def least_squares(self, design: Features, x: Narrated, y: Any) -> tuple[Tensor, Tensor]:
        """The target is a fixed random code of the narration's words, which no later task can change."""
        codes = _word_codes().to(x.tokens.device)
        return design.values[:, 0], F.normalize(F.embedding_bag(_buckets(x.tokens), codes, padding_idx=0), dim=-1)

    def targets_for(self, classes: int) -> int:
        return _word_codes().shape[1]

    def from_scores(self, scores: Features, x: Narrated | Lineup) -> Embeddings | Tensor:
        if isinstance(x, Narrated):
            video = F.normalize(scores.values[:, 0], dim=-1)
            return Embeddings(video, self.least_squares(scores, x, None)[1], self.logit_scale.exp())
        return _cosines(scores, self.centre or self.slot.arguments.get("centres_lineups", False))


@functools.cache
def _word_codes() -> Tensor:
    return torch.from_numpy(np.random.RandomState(0).standard_normal((WORD_BUCKETS, 256))).float()


def _cosines(embeddings: Features, centre: bool) -> Tensor:
    """[B, choices]. With `centre`, what all the clips of a line-up share is left out, since it tells none apart."""
    clips = embeddings.values[embeddings.members, 0]
    if centre:
        clips = clips - clips.mean(1, keepdim=True)
    clips = F.normalize(clips, dim=-1)
    return (clips[:, :1] * clips[:, 1:]).sum(-1)


def association_loss(output: Embeddings | Tensor, answers: Tensor) -> Tensor:
    """Symmetric InfoNCE between the batch's videos and narrations. For questions, cross-entropy on the cosines."""
    if isinstance(output, Tensor):
        return F.cross_entropy(output, answers)
    logits = output.scale * output.video @ output.text.T
    diagonal = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, diagonal) + F.cross_entropy(logits.T, diagonal)) / 2


def load_lavila(model: DualEncoder, path: Path) -> None:
    """Its file has the text tower at the top, and the video's projection the other way round."""
    weights = Weights(path, "LaViLa's TimeSformer-B")
    top = next((name.removesuffix("logit_scale") for name in weights.tensors if name.endswith("logit_scale")), "")
    found = {name.removeprefix(top): value for name, value in weights.tensors.items() if name.startswith(top)}
    weights.tensors = {}
    for name, value in found.items():
        if name == "image_projection":
            weights.tensors["encoder.projection.weight"] = value.T
        else:
            tower = "" if name == "logit_scale" else "encoder." if name.startswith("visual.") else "head."
            weights.tensors[tower + name] = value
    weights.load(model)


def load_pretrained(model: DualEncoder, encoder: Encoder, path: Path) -> None:
    if encoder in EGOVLPV2:
        egovlpv2.load_towers(model.encoder, model.head, Weights(path, encoder))
    else:
        load_lavila(model, path)
