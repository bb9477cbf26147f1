"""What users put around a model, and onto its layers."""

from typing import Any

from torch import nn
from torch.nn.modules import module as every_module


def unwrap(model: nn.Module) -> Any:
    """The model inside any `DataParallel`, `DistributedDataParallel` and `torch.compile`."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    compiled = vars(model)["_modules"].get("_orig_mod")
    return model if compiled is None else unwrap(compiled)


def is_hooked(module: nn.Module) -> bool:
    """Whether a hook waits on it or on a layer inside. A shortcut that reads the layers' weights would pass it by."""
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        return True
    return any(
        layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
        for layer in module.modules()
    )
