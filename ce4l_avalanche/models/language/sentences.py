"""A frozen text encoder, for instructions."""

import functools
from typing import Any

import torch
from torch import Tensor

from .pretrained import load_pretrained, transformers_library


@functools.lru_cache(maxsize=1)
def _loaded(name: str) -> tuple[Any, Any]:
    model, tokenizer = load_pretrained(transformers_library().AutoModel, name, unused="pooler")
    return tokenizer, getattr(model, "text_model", model).eval()


@functools.lru_cache(maxsize=1024)
def sentence_vector(name: str, text: str) -> Tensor:
    """[C]: the mean over the tokens of `text`, in the last layer of the model of this `name`."""
    tokenizer, model = _loaded(name)
    with torch.no_grad():
        return model(**tokenizer(text, return_tensors="pt", truncation=True)).last_hidden_state[0].mean(0)
