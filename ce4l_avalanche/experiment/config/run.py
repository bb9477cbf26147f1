"""The `Run.*` bindings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from avalanche.training import Naive

from ...roles import Incidental, Role, T

Part = Callable[..., Any]
_OfMethod = Annotated[T, Role.CHOICE | Role.METHOD]
_OfSteps = Annotated[T, Role.CHOICE | Role.GOES_ON | Role.TRAINING]
_Order = Annotated[T, Role.REPEAT | Role.GOES_ON]


@dataclass
class Run:
    """What to run, and on what. Where a value is None, the scenario or the data chooses.

    The data and an earlier run are compared by their contents, so their paths are incidental.

    :param scenario: a `Benchmark` class, such as `@ContinualSegmentation`. The scenario's gin file sets it.
    :param method: the method's name in results and folders. The method's gin file sets it, with the next two.
    :param strategy: an Avalanche strategy.
    :param plugins: the strategy's plugins, such as `[@VISTAPlugin]`.
    :param data: the data folder; also `--data`. The default is `$CE4L_DATA`, or else the simulated demo.
    :param features: where the features are, if not in the data folder; also `--features`.
    :param feature_key: where a video has several arrays, the name of the one with its features. The default is
        `features`.
    :param lmdb_dtype: the type of an LMDB's raw values. The default is float32.
    :param layout: the `Layout` that reads the folder. Name it to settle a tie, or to bind its settings.
    :param split: which of the data set's splits; also `--split`.
    :param label: the column that has the labels, such as "mistake". The default is `label`.
    :param split_column: the column that says what is train, val and test. The default is `split`.
    :param metric: the headline's. The default is the scenario's first.
    :param memory: the most that a method may keep beside the model, such as "8MB". Replay fills it, Horizon and
        RanPAC choose their size by it, and a method that needs more is refused.
    :param exemplars: the most samples of each class that a replay method may keep.
    :param views: the views to train on, joined by "+"; also `--views`. The default is all.
    :param tasks: the tasks in training order. `3` means `'task3'`. The default is an order drawn from the seed.
    :param stream: how samples become tasks, such as `@ByClass()`.
    :param later_views: the first task trains on all of `views`, and later ones only on these.
    :param shots: the training samples of each class in each task.
    :param blur: the share of each task's training samples that move to other tasks.
    :param online: make one pass, in mini-batches of this many samples. True is the batch size.
    :param holdout: the share of the training videos that become the val split.
    :param classes_as_read: number the classes as the labels' text sorts, with an output for each. See `Benchmark`.
    :param val_only: score no test stream, as in tuning.
    :param continues: a finished run to go on from; also `--from`.
    :param seed: sets the first weights and the shuffling; also `--seed`.
    :param order_seed: sets the task order alone. The default is `seed`.
    :param epochs: for each task; also `--epochs`.
    :param batch_size: in training.
    :param eval_batch_size: in scoring. The scores do not depend on it.
    :param score_every: score all tasks after every n-th task, and at the end. The final scores stay the same, but
        above 1, forgetting, transfer and the incremental average are unknown.
    :param device: "cpu", "cuda", or "auto", which takes CUDA if there is one; also `--device`.
    :param deterministic: ask torch for repeatable GPU runs.
    :param workers: processes that load batches. They are worth having for raw video.
    :param checkpoint_minutes: how often to save within a task. 0 saves after every step.
    :param loggers: beside the run's TensorBoard file: Avalanche's or yours, such as `[@CSVLogger, @WandBLogger]`.
    :param import_paths: more folders to look for modules in.
    """

    scenario: Part | None = None
    method: Annotated[str | None, Role.RECORD | Role.METHOD | Role.GOES_ON] = None
    strategy: _OfMethod[Part] = Naive
    plugins: _OfMethod[Sequence[Part]] = ()
    data: Incidental[str | None] = None
    features: Incidental[str | None] = None
    feature_key: Incidental[str | None] = None
    lmdb_dtype: Literal["float32", "float16", "float64"] | None = None
    layout: Incidental[Part | None] = None
    split: Annotated[str | int | None, Role.PROBLEM | Role.GOES_ON] = None
    label: str | None = None
    split_column: str | None = None
    metric: str | None = None
    memory: str | int | None = None
    exemplars: int | None = None
    views: _Order[str | None] = None
    tasks: _Order[Sequence[str | int] | None] = None
    stream: Part | None = None
    later_views: str | None = None
    shots: int | None = None
    blur: float | None = None
    online: int | bool | None = None
    holdout: float | None = None
    classes_as_read: Annotated[bool, Role.REPEAT] = False
    val_only: bool = False
    continues: Incidental[str | None] = None
    seed: Annotated[int, Role.REPEAT] = 0
    order_seed: _Order[int | None] = None
    epochs: _OfSteps[int | None] = None
    batch_size: _OfSteps[int | None] = None
    eval_batch_size: Incidental[int | None] = None
    score_every: Annotated[int, Role.RECORD] = 1
    device: Incidental[Literal["auto", "cpu", "cuda"]] = "auto"
    deterministic: Incidental[bool] = False
    workers: Incidental[int] = 0
    checkpoint_minutes: Incidental[float] = 5.0
    loggers: Incidental[Sequence[Part]] = ()
    import_paths: Incidental[Sequence[str]] = ()


PART_FIELDS = ("scenario", "strategy", "plugins", "layout", "stream", "loggers")
"""The run makes these itself, so `@Thing` and `@Thing()` mean the same there."""
