"""Logging to Weights & Biases."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from avalanche import logging
from avalanche.evaluation.metric_results import AlternativeValues
from matplotlib.figure import Figure
from PIL.Image import Image

from ..errors import InputError, first_line
from .stock_names import StockValue


class WandBLogger(logging.WandBLogger):
    """Avalanche's logger, with its arguments, made to work with current wandb. It logs numbers and images.

    Each value gets an axis of its own. Scores go by the tasks trained and the loss by the steps, and on one shared
    axis wandb would drop whatever comes with a lower step than the value before.

    In a run, the defaults are the project "ce4l", a name made of the method and the seed, the run's settings and the
    run's folder.

    Avalanche's own crashes on current wandb. In your own loop, `close()` it at the end. It is tested offline only.

    :param project_name: of the W&B project.
    :param run_name: of the W&B run.
    :param config: the settings to show with it.
    :param dir: where wandb keeps its files.
    :param params: more arguments of `wandb.init`, such as {"mode": "offline"}.
    :param save_code: whether wandb saves the main script.
    :param sync_tfboard: whether it also takes what goes to TensorBoard.
    :param log_artifacts: whether the weights from Avalanche's `WeightCheckpoint` metric are uploaded.
    :param path: where those weights are first written.
    :param uri: of an external store for them.
    """

    def before_run(self) -> None:
        try:
            self.run = self.wandb.init(**self.init_kwargs)
        except self.wandb.errors.Error as error:
            raise InputError(f"Weights & Biases: {first_line(error)} To log offline, set WANDB_MODE=offline.") from None
        self.init_kwargs["id"] = self.run.id
        self._with_axis: set[str] = set()

    def after_training_exp(self, strategy: Any, metric_values: Any, **kwargs: Any) -> None:
        """Avalanche's would log the values a second time."""

    def log_metrics(self, metric_values: Iterable[Any]) -> None:
        super().log_metrics([value for value in metric_values if not isinstance(value, StockValue)])

    def log_single_metric(self, name: str, value: Any, x_plot: int) -> None:
        if isinstance(value, bytes) and self.log_artifacts:
            self._log_checkpoint(name, value, x_plot)
        if isinstance(value, AlternativeValues):
            value = value.best_supported_value(Image, Figure, float, int)
        if isinstance(value, Image | Figure):
            value = self.wandb.Image(value)
        elif not isinstance(value, Real):
            return
        axis = f"step/{name}"
        if name not in self._with_axis:
            self.run.define_metric(axis, hidden=True)
            self.run.define_metric(name, step_metric=axis)
            self._with_axis.add(name)
        self.run.log({name: value, axis: x_plot})

    def close(self) -> None:
        """End the W&B run, and write all that it still holds."""
        self.run.finish()
