"""Two kinds of layer that torch cannot run in some steps of training."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def _before(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    """One value for each channel has no variance, so BatchNorm takes its running statistics for that batch.

    cuDNN's recurrent layers have no backward pass in evaluation mode, in which EWC and RWalk take gradients.
    """
    undo = vars(layer)["_undo"] = ExitStack()
    if isinstance(layer, _BatchNorm):
        if layer.training and inputs and inputs[0].numel() == layer.num_features:
            undo.callback(layer.train)
            layer.eval()
    elif not layer.training and torch.is_grad_enabled():
        undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False


def _after(layer: nn.Module, *_: Any) -> None:
    vars(layer).pop("_undo", ExitStack()).close()


def guard_layers(model: nn.Module) -> ExitStack:
    """Hook the layers that need it, until the result is closed."""
    hooks = ExitStack()
    for layer in model.modules():
        if isinstance(layer, _BatchNorm | nn.RNNBase) and _before not in layer._forward_pre_hooks.values():
            hooks.enter_context(layer.register_forward_pre_hook(_before))
            hooks.enter_context(layer.register_forward_hook(_after, always_call=True))
    return hooks
