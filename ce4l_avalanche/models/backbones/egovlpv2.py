"""The two towers of EgoVLPv2 (Pramanick et al., ICCV 2023), without the layers that fuse them."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ...weights import Weights
from .timesformer import IMAGENET, SpaceTimeViT

FRAMES = 4
VIDEO = {"size": 224, "patch": 16, "width": 768, "layers": 12, "heads": 12}
TEXT = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
EMBEDDING, SMALL_EMBEDDING = 4096, 256
TEMPERATURE = 0.05
TOKENIZER = "FacebookAI/roberta-base"
START, PADDING, END = 0, 1, 2


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError('EgoVLPv2\'s text tower needs transformers. Install it with: pip install ".[hf]"') from None
    return transformers


def tokenize(texts: Sequence[str], length: int) -> Tensor:
    """[N, length]: the words' tokens alone, and then zeros."""
    try:
        tokenizer = _transformers().AutoTokenizer.from_pretrained(TOKENIZER)
    except OSError:
        raise InputError(f"EgoVLPv2 needs the tokenizer of {TOKENIZER}. Check the connection.") from None
    words = (tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)[:length] for text in texts)
    return torch.tensor([ids + [0] * (length - len(ids)) for ids in words], dtype=torch.long)


class Roberta(nn.Module):
    """The tokens of `tokenize` [B, L] -> RoBERTa's output at the start token [B, width]."""

    def __init__(self) -> None:
        super().__init__()
        transformers = _transformers()
        base = {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
        self.model = transformers.RobertaModel(transformers.RobertaConfig(**base, **TEXT), add_pooling_layer=False)

    def forward(self, tokens: Tensor) -> Tensor:
        ids = F.pad(torch.where(tokens > 0, tokens, PADDING), (1, 1), value=PADDING)
        ids[:, 0] = START
        ids.scatter_(1, 1 + (tokens > 0).sum(1, keepdim=True), END)
        return self.model(input_ids=ids, attention_mask=ids != PADDING).last_hidden_state[:, 0]


def video_tower() -> SpaceTimeViT:
    return SpaceTimeViT(frames=FRAMES, style=IMAGENET, **VIDEO)


def _projection(width: int) -> nn.Sequential:
    wide = [layer for _ in range(2) for layer in (nn.ReLU(), nn.Linear(EMBEDDING, EMBEDDING))]
    return nn.Sequential(nn.Linear(width, EMBEDDING, bias=False), *wide)


def towers(small_projections: bool) -> tuple[nn.Module, nn.Module, int]:
    """For video and for text, and the width of their embeddings."""
    video, text = VIDEO["width"], TEXT["hidden_size"]
    if small_projections:
        of_video = nn.Sequential(nn.Linear(video, SMALL_EMBEDDING))
        of_text = nn.Sequential(nn.ReLU(), nn.Linear(text, SMALL_EMBEDDING))
    else:
        of_video, of_text = _projection(video), _projection(text)
    return (
        nn.Sequential(OrderedDict(visual=video_tower(), projection=of_video)),
        nn.Sequential(OrderedDict(text=Roberta(), projection=of_text)),
        SMALL_EMBEDDING if small_projections else EMBEDDING,
    )


def load_video_tower(tower: SpaceTimeViT, weights: Weights) -> None:
    weights.load(tower, "video_model.", unused="i2t")


def load_towers(video: Any, text: Any, weights: Weights) -> None:
    load_video_tower(video.visual, weights)
    weights.load(video.projection, "vid_proj.")
    weights.load(text.text.model, "text_model.", unused=r"t2i|^pooler\.")
    weights.load(text.projection, "txt_proj.")
