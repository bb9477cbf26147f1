from avalanche.core import SupervisedPlugin


class ShrinkPlugin(SupervisedPlugin):
    """Scale all weights down after each task."""

    def __init__(self, factor: float = 0.9):
        super().__init__()
        self.factor = factor

    def after_training_exp(self, strategy, **kwargs):
        for parameter in strategy.model.parameters():
            parameter.data *= self.factor

    def state_dict(self):
        return {}  # Tensors and JSON values.

    def load_state_dict(self, state, strategy, stream):
        pass
