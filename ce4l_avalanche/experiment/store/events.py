"""A run's TensorBoard file."""

import os
import socket
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from avalanche.logging import TensorboardLogger
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import FileWriter, SummaryWriter

from ...evaluation.stock_names import StockValue


class _EventFile:
    """Written by the caller. Ctrl-C at the wrong moment leaves TensorBoard's own thread asleep for two minutes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{socket.gethostname()}.{os.getpid()}.{nanoseconds:09}"
        self._file = (folder / name).open("xb")
        self._records = RecordWriter(self._file)
        self.add_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def get_logdir(self) -> str:
        return str(self._folder)

    def add_event(self, event: Any) -> None:
        self._records.write(event.SerializeToString())
        self._file.flush()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._file.close()


class _Writer(SummaryWriter):
    file_writer: Any
    all_writers: Any

    def _get_file_writer(self) -> FileWriter:
        if self.file_writer is None:
            self.file_writer = FileWriter.__new__(FileWriter)  # Its __init__ would start that thread.
            self.file_writer.event_writer = _EventFile(Path(self.log_dir))
            self.all_writers = {self.log_dir: self.file_writer}
        return self.file_writer


class RunLogger(TensorboardLogger):
    def _make_writer(self, tb_log_dir: Path, filename_suffix: str) -> SummaryWriter:
        return _Writer(tb_log_dir)

    def log_metrics(self, metric_values: Iterable[Any]) -> None:
        super().log_metrics([value for value in metric_values if not isinstance(value, StockValue)])
