"""A method: pull the weights towards where the last task left them. Run it with anchor.gin."""

from collections.abc import Sequence
from typing import Any

from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from ce4l_avalanche.training import Method


class AnchorPlugin(Method):
    """Adds `weight` x the squared distance to the weights at the end of the last task."""

    def __init__(self, weight: float = 0.1) -> None:
        super().__init__()
        self.weight = weight
        self.anchors: dict[str, Tensor] = {}

    def before_backward(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        for name, parameter in strategy.model.named_parameters():
            if name in self.anchors:
                strategy.loss += self.weight * (parameter - self.anchors[name]).square().sum()

    def after_training_exp(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.anchors = {name: parameter.detach().clone() for name, parameter in strategy.model.named_parameters()}

    def state_dict(self) -> dict[str, Any]:
        return {"anchors": self.anchors}

    def load_state_dict(self, state: dict[str, Any], strategy: SupervisedTemplate, stream: Sequence[Any]) -> None:
        self.anchors = {name: anchor.to(strategy.device) for name, anchor in state["anchors"].items()}
