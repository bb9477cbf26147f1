"""`Run.loggers`."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from avalanche import logging

from ..evaluation.wandb_logger import WandBLogger
from ..parts import chosen_arguments, class_of
from ..results import Description
from .config.settings import made


def _unused_folder(parent: Path, name: str) -> Path:
    """CSVLogger empties its files as it starts, so a resumed run needs new ones."""
    folders = (parent / (name if start == 1 else f"{name}-{start}") for start in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _usual_arguments(kind: Any, folder: Path, run: Description) -> dict[str, Any]:
    """Without these, all the runs of a grid would write to one place."""
    if kind is logging.CSVLogger:
        return {"log_folder": _unused_folder(folder, "csv")}
    if kind is logging.TensorboardLogger:
        return {"tb_log_dir": folder / "tensorboard"}
    if kind in (WandBLogger, logging.WandBLogger):
        name = f"{run['scenario']}/{run['method']}/{run['views']}/seed{run['seed']}"
        config = run["settings"] | run["from_budget"] | {"simulated": run["simulated"]}
        return {"project_name": "ce4l", "run_name": name, "dir": folder, "config": config, "save_code": False}
    return {}


def _make(part: Any, folder: Path, run: Description) -> Any:
    kind, given = class_of(part), chosen_arguments(part)
    usual = {name: value for name, value in _usual_arguments(kind, folder, run).items() if name not in given}
    return WandBLogger(**usual, **given) if kind is logging.WandBLogger else made(part, **usual)


@contextmanager
def users_loggers(parts: Sequence[Any], folder: Path, run: Description) -> Iterator[list[Any]]:
    """Those that have a `close` are closed at the end."""
    with ExitStack() as stack:
        loggers = []
        for part in parts:
            loggers.append(logger := _make(part, folder, run))
            closable = logger.writer if isinstance(logger, logging.TensorboardLogger) else logger
            if hasattr(closable, "close"):
                stack.callback(closable.close)
        yield loggers
