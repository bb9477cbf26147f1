"""A run's TensorBoard file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from avalanche.logging import TensorboardLogger
from torch.utils.tensorboard import SummaryWriter

from ...evaluation.stock_names import StockValue


class RunLogger(TensorboardLogger):
    def _make_writer(self, tb_log_dir: Path, filename_suffix: str) -> SummaryWriter:
        """Ctrl-C at the wrong moment leaves the writer's thread asleep until its next flush, so that comes soon."""
        return SummaryWriter(tb_log_dir, flush_secs=1)

    def log_metrics(self, metric_values: Iterable[Any]) -> None:
        super().log_metrics([value for value in metric_values if not isinstance(value, StockValue)])
