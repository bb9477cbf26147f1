"""The contract of a head."""

import torch

from ..models import AdaptedModel, ClipClassifier, Segmenter
from ..models.heads.contract import Head, probe, quiet_fault
from ..models.heads.relation import FRAMES
from ..parts import name_of
from ..training.distillation import make_teacher
from .common import checking, require

LENGTHS = (17, 64, 301)


def _require_gradients(model: AdaptedModel, x: torch.Tensor, name: str) -> None:
    given = x.clone()
    with torch.no_grad():
        model.train()(given)
    require(torch.equal(given, x), f"{name} changes its input in place, which LwF's teacher reads too. Work on a copy.")
    leaf = x.clone().requires_grad_()
    output = model(leaf)
    require(output.isfinite().all(), f"{name} gives NaN or infinite outputs.")
    require(output.requires_grad, f"{name} has no gradient. Remove its detach() or no_grad().")
    (output * probe(*output.shape)).sum().backward()
    require(leaf.grad is not None, f"No gradient reaches the input of {name}, so adapters before it could not learn.")
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    require(gradients, f"No parameter of {name} has a gradient. Keep its layers as attributes or in an nn.ModuleList.")
    require(all(gradient.isfinite().all() for gradient in gradients), f"{name} has NaN or infinite gradients.")


def check_head(head: Head, dense: bool, width: int = 16, outputs: int = 7) -> None:
    """Check a head's shapes and gradients, that it treats each sample alone, and that it can be stored and copied.

    :param head: a class, or a `functools.partial` of one, that takes (width, outputs).
    :param dense: True for segmentation, [B, T, width] -> [B, T, outputs] or [B, stages, T, outputs].
        False for clips, [B, 5, width] -> [B, outputs].
    :param width: the features' channels in the check.
    :param outputs: the number of outputs in the check.
    """
    name = name_of(head)
    kind = Segmenter if dense else ClipClassifier
    with checking():
        model = kind(width, outputs, head=head)
        for steps in LENGTHS if dense else [FRAMES]:
            x = probe(3, steps, width)
            _require_gradients(model, x, name)
            fault = quiet_fault(model.head, steps, width)
            require(fault is None, str(fault))

        teacher = make_teacher(model)
        restored = kind(width, outputs, head=head)
        restored.load_state_dict(model.state_dict())
        with torch.no_grad():
            expected = model.eval()(x)
            require(torch.allclose(teacher(x), expected), f"A deep copy of {name} gives other outputs.")
            require(
                torch.allclose(restored.eval()(x), expected),
                f"{name} gives other outputs after loading its state_dict. Register every tensor that it uses, "
                "as a parameter or a buffer, and keep layers in an nn.ModuleList and not in a plain list.",
            )
