"""A frozen text encoder, for instructions."""

import functools
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, first_line


@functools.lru_cache(maxsize=1)
def _loaded(name: str) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError:
        raise InputError('Instructions need transformers. Install it with: pip install ".[hf]"') from None
    transformers.utils.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            model, report = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text model {name!r} ({first_line(error)}). Give a hub name or a folder."
        ) from None
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise InputError(f"{name}: lacks weights, such as {min(missing)}. Download it again.")
    return tokenizer, getattr(model, "text_model", model).eval()


@functools.lru_cache(maxsize=1024)
def sentence_vector(name: str, text: str) -> Tensor:
    """[C]: the mean over the tokens of `text`, in the last layer of the model of this `name`."""
    tokenizer, model = _loaded(name)
    with torch.no_grad():
        return model(**tokenizer(text, return_tensors="pt", truncation=True)).last_hidden_state[0].mean(0)
