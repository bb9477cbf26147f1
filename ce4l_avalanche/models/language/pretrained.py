"""Loading a text model and its tokenizer with transformers."""

from typing import Any

import torch

from ...errors import InputError, first_line


def transformers_library() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError('Text needs transformers. Install it with: pip install ".[hf]"') from None
    transformers.utils.logging.disable_progress_bar()
    return transformers


def load_pretrained(loader: Any, name: str, unused: str | None = None) -> tuple[Any, Any]:
    """The model of this hub `name` or folder, and its tokenizer. Only the submodule `unused` may lack weights."""
    try:
        with torch.random.fork_rng(devices=[]):
            model, report = loader.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        tokenizer = transformers_library().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the language model {name!r} ({first_line(error)}). Give a hub name or a folder."
        ) from None
    if missing := [key for key in report["missing_keys"] if unused not in key.split(".")]:
        raise InputError(f"{name}: lacks weights, such as {min(missing)}. Download it again.")
    return model, tokenizer
