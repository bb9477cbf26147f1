"""A language model in two halves, of which the lower is not steered, so that its work on a text can be kept."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError

KEPT_BYTES = 2**30


def _with_layers(model: Any, layers: slice) -> Any:
    """A copy of a `model` without its output layer. It shares the weights."""
    part = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    part.layers = part.layers[layers]
    if getattr(part.config, "layer_types", None):
        part.config.layer_types = part.config.layer_types[layers]
    return part


class Halves:
    """The last `count` layers of a `model`, above a cache of what the others make of each text."""

    def __init__(self, model: Any, count: int) -> None:
        self.lower = _with_layers(model, slice(None, -count))
        self.lower.norm = nn.Identity()
        self.upper = _with_layers(model, slice(-count, None))
        self._kept: dict[tuple[int, ...], Tensor] = {}
        self._room = KEPT_BYTES
        self._device = model.device
        ids = torch.arange(8, device=model.device)[None]
        whole = model(input_ids=ids).last_hidden_state
        if not torch.allclose(self.states(ids), whole, atol=1e-2 * whole.std().item()):
            raise InputError(f"A {type(model).__name__} cannot be cut between layers. Leave steered_layers at None.")

    def _lower_states(self, text: tuple[int, ...]) -> Tensor:
        """[tokens, width]. A text is run alone, so that its states do not depend on the batch that it first came in."""
        if text in self._kept:
            return self._kept[text]
        device = self.lower.device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            states = self.lower(input_ids=torch.tensor([text], device=device), use_cache=False).last_hidden_state[0]
        if states.nbytes <= self._room:
            self._kept[text] = states.cpu()
            self._room -= states.nbytes
        return states

    def states(self, ids: Tensor) -> Tensor:
        """Tokens [B, P], where negative ones are padding -> the last hidden states [B, P, width]."""
        if ids.device != self._device:
            self._device = ids.device
            self.lower.to(ids.device)
            self.upper.to(ids.device)
        real = ids >= 0
        texts = [tuple(token for token in row if token >= 0) for row in ids.tolist()]
        found = torch.cat([self._lower_states(text).to(ids.device) for text in texts])
        below = found.new_zeros(*ids.shape, found.shape[1]).masked_scatter(real[..., None], found)
        positions = (real.cumsum(1) - 1).clamp(min=0)
        return self.upper(
            inputs_embeds=below, attention_mask=real.long(), position_ids=positions, use_cache=False
        ).last_hidden_state
