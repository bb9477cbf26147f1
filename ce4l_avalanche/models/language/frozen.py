"""A frozen causal language model of the Llama family, and its tokenizer."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from .halves import Halves
from .pretrained import load_pretrained, transformers_library

TINY = "tiny"
"""Two random layers over bytes. It needs no download, and knows no language."""


class FrozenLanguageModel:
    """Not a module: its weights stay out of optimisers, checkpoints and the copies that teachers make."""

    def __init__(self, name: str) -> None:
        transformers = transformers_library()
        self.name = name
        self.model: Any
        self.tokenizer: Any
        if name == TINY:
            sizes: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
            sizes |= {"vocab_size": 384, "num_attention_heads": 2, "initializer_range": 0.1}
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                self.model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
            self.tokenizer = transformers.ByT5Tokenizer()
        else:
            self.model, self.tokenizer = load_pretrained(transformers.AutoModelForCausalLM, name)
        self.model.eval().requires_grad_(False)
        self.layers = list(getattr(self.model.base_model, "layers", ()))
        if not self.layers or not hasattr(getattr(self.layers[0], "self_attn", None), "q_proj"):
            raise InputError(f"{name}: is not of the Llama family. Choose a Llama, Mistral, Qwen or SmolLM model.")
        self.width: int = self.model.config.hidden_size
        self.halves = functools.cache(lambda count: Halves(self.model.base_model, count))
        self._output_layer = functools.lru_cache(maxsize=2)(self._cast_output_layer)

    def __deepcopy__(self, memo: object) -> "FrozenLanguageModel":
        return self

    def last_layers(self, count: int | None) -> list[Any]:
        """Those that `halves(count)` runs at every call. With None, all of the whole model."""
        if count is not None and count > len(self.layers):
            raise InputError(f"steered_layers is {count}, but {self.name} has only {len(self.layers)} layers.")
        return self.layers if count is None else list(self.halves(count).upper.layers)

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    @functools.cached_property
    def _start(self) -> list[int]:
        """What the tokenizer puts before a text by itself, such as the BOS token of Llama and Mistral."""
        plain, marked = self._tokens("a"), self.tokenizer.encode("a", add_special_tokens=True)
        return marked[: marked.index(plain[0])]

    def prompt(self, text: str, start_tokens: bool = True) -> list[int]:
        """Without `start_tokens`, there is a BOS token only if the tokenizer has the flag `add_bos_token`."""
        flagged = [self.tokenizer.bos_token_id] if getattr(self.tokenizer, "add_bos_token", False) else []
        return (self._start if start_tokens else flagged) + self._tokens(f"{text}\nAnswer:")

    def answer(self, text: str) -> list[int]:
        return [*self._tokens(f" {text}"), self.tokenizer.eos_token_id]

    def text(self, tokens: list[int]) -> str:
        end = tokens.index(self.tokenizer.eos_token_id) if self.tokenizer.eos_token_id in tokens else len(tokens)
        return self.tokenizer.decode(tokens[:end], skip_special_tokens=True).strip()

    def _cast_output_layer(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """Autocast would convert these frozen weights at every call."""
        layer = self.model.get_output_embeddings()
        return layer if dtype == torch.float32 else copy.deepcopy(layer).to(device, dtype)

    def logits(self, states: Tensor) -> Tensor:
        """[B, A, width] -> [B, A, vocabulary]. From a slice that is not contiguous, it takes ten times as long."""
        device = states.device
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        return self._output_layer(device, dtype)(states.contiguous())

    def pooled(self, prompts: Tensor) -> Tensor:
        """u: the mean input embedding of each prompt [B, P], where negative ids are padding."""
        if self.model.device != prompts.device:
            self.model.to(prompts.device)
        real = (prompts >= 0)[..., None]
        total = (self.model.get_input_embeddings()(prompts.clamp(min=0)) * real).sum(1)
        return torch.nn.functional.layer_norm(total, total.shape[-1:])


@functools.lru_cache(maxsize=1)
def language_model(name: str) -> FrozenLanguageModel:
    return FrozenLanguageModel(name)
