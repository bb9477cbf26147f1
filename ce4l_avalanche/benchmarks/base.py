"""The base of every scenario."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from ..data.layout import Layout
from ..data.layouts import open_layout
from ..data.records import Records
from ..data.simulate.folder import demo_folder
from ..engine.criterion import Criterion
from ..engine.loading import Samples
from ..engine.randomness import aside
from ..engine.recipe import PLAIN, Recipe, own_rate, try_recipe
from ..errors import InputError, raise_problems, require_choice
from ..evaluation.scoring import Metric, Outcome, Scorer, Scores, score, to_numpy
from ..models.base import AdaptedModel
from ..models.wrapping import unwrap
from ..results import Summary
from .needs import Needs
from .predicting import Info, Predicting
from .streamed import Streamed
from .streams import ByClass, ByColumn, Stream
from .streams.classes import is_number
from .streams.design import Design
from .streams.earlier import Earlier

Folder = str | Path | None
NO_DATA = Path("no data")


class StreamOptions(TypedDict, total=False):
    """The keyword arguments of `Benchmark`, which every scenario passes on to it."""

    features: Folder
    views: str | None
    seed: int
    tasks: Sequence[str | int] | None
    split: str | int | None
    layout: Callable[..., Layout] | None
    recipe: Recipe | None
    stream: Stream | None
    order_seed: int | None
    later_views: str | None
    shots: int | None
    blur: float | None
    online: int | bool | None
    holdout: float | None
    label: str | None
    split_column: str | None
    feature_key: str | None
    lmdb_dtype: str | None
    classes_as_read: bool
    earlier: Earlier | None


class Benchmark(Streamed, Predicting):
    """An Avalanche benchmark that also knows its model, loss, optimiser and metrics.

    A scenario sets `name`, `metrics` and `model_class`, and writes `read`, `load`, `model_arguments` and `loss`.
    All else has a default. If it has settings, its `__init__` stores them, and calls this one as its last step.

    :param data: the data folder. None is the simulated demo.
    :param features: where the features are, if not inside `data`.
    :param views: the views to train on, joined by "+". The default is all. Every view is scored.
    :param seed: sets the model's first weights, the draws of `shots`, `blur`, `online` and `outcomes`, and, unless
        there is an `order_seed`, the task order.
    :param tasks: the tasks in training order. The others form the `excluded_*` streams.
    :param split: which of the data set's splits, where it has several.
    :param layout: the `Layout` class that reads `data`, if more than one recognises it.
    :param recipe: what to change of the scenario's optimiser, schedule, clipping and restart.
    :param stream: how samples become tasks. The default is `ByColumn("task")`, or `ByClass()` for data with no tasks.
    :param order_seed: sets the task order alone.
    :param later_views: the first task trains on all of `views`, and later ones only on these.
    :param shots: the training samples of each class in each task.
    :param blur: the share of each task's training samples that move to other tasks.
    :param online: `train_stream` has mini-batches of this many samples, for one pass. True is `batch_size`.
    :param holdout: the share of the training videos, or of their groups, that become the val split.
    :param label: the column that has the labels, if not the usual one.
    :param split_column: the column that says what is train, val and test, if not `split`.
    :param feature_key: where a video has several arrays, the one with its features, if not `features`.
    :param lmdb_dtype: the type of an LMDB's raw values: "float32", which is the default, "float16" or "float64".
    :param classes_as_read: give every label an output, even one that training lacks; sort names that are numbers as
        text; and read the numbers in `ByClass.order` as indices.
    :param earlier: the run that this one goes on from. `continue_run` gives it.
    """

    name: str
    """In results and in the names of folders."""
    metrics: Sequence[Metric]
    """The first is the headline."""
    epochs: int = 20
    batch_size: int = 16
    eval_batch_size: int = 256
    lr: float = 1e-3
    default_recipe: Recipe = Recipe()
    """What it leaves at "auto" is Adam, with no schedule, clipping or restart."""
    conventions: Mapping[str, Any] = {}
    """Where the field scores in more than one way: the way in use. Results record it."""
    resolved: Mapping[str, Any] = {}
    """The values that the data has chosen for arguments that were left at "auto"."""
    drop_last: ClassVar[bool] = False
    """Whether training leaves out a short last batch."""
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Where settings choose among scenarios with names of their own: name -> those settings."""
    variant: Mapping[str, Any] = {}
    """This benchmark's values of those settings, for `needs`."""
    paper_views: ClassVar[Sequence[str]] = ()
    """The training views of its runs in the CE4L paper, if it is there."""
    why_not_by_class: ClassVar[str | None] = None
    """Set where samples have classes, and yet `ByClass` has no meaning."""
    masks_classes: ClassVar[bool] = False
    """Whether its loss leaves out the classes that a batch lacks, where the stream asks for that."""
    scores_training_samples: bool = True
    """False where training samples have another form than those that are scored."""
    scorer: Scorer | None = None
    """Where scores do not come from a pass over the stored samples, what gives them."""

    def __init__(
        self,
        data: Folder = None,
        *,
        features: Folder = None,
        views: str | None = None,
        seed: int = 0,
        tasks: Sequence[str | int] | None = None,
        split: str | int | None = None,
        layout: Callable[..., Layout] | None = None,
        recipe: Recipe | None = None,
        stream: Stream | None = None,
        order_seed: int | None = None,
        later_views: str | None = None,
        shots: int | None = None,
        blur: float | None = None,
        online: int | bool | None = None,
        holdout: float | None = None,
        label: str | None = None,
        split_column: str | None = None,
        feature_key: str | None = None,
        lmdb_dtype: str | None = None,
        classes_as_read: bool = False,
        earlier: Earlier | None = None,
    ) -> None:
        self._require_complete()
        if data is NO_DATA:
            return
        if self.why_not_by_class and isinstance(stream, ByClass):
            raise InputError(f"ByClass has no meaning for {self.name}: {self.why_not_by_class}. Use another stream.")
        if isinstance(stream, Stream) and stream.one_pass:
            if not self.masks_classes:
                raise InputError(f"{type(stream).__name__} masks classes, which {self.name} cannot. Use recognition.")
            online = online or True
        folder = demo_folder() if data is None else data
        self.layout = open_layout(folder, features, split, layout, label, split_column, feature_key, lmdb_dtype)
        usual_stream = ByClass() if self.layout.by_class else ByColumn()
        self.design = Design(
            stream=usual_stream if stream is None else stream,
            views=views,
            later_views=later_views,
            tasks=tasks,
            seed=seed,
            order_seed=seed if order_seed is None else order_seed,
            shots=shots,
            blur=blur,
            online=self.batch_size if online is True else online or None,
            holdout=holdout,
            classes_as_read=classes_as_read,
        )
        self.seed = seed
        self.pooled = self.design.stream.pooled
        self.earlier = earlier
        self._build()
        self.criterion = Criterion(self.loss, self._complete(recipe), self.samples, self.drop_last)

    def _build(self) -> None:
        records = self._read_records()
        self._plan(self._number_classes(records))
        self.samples = self.load(self.items)
        if not isinstance(self.samples, Samples) or len(self.samples) != len(self.items):
            raise InputError(f"{type(self).__name__}.load must give Samples with one sample for each of its items.")
        self._take_fingerprint(records)
        self.official = self.official and self._has_published_features()
        self._make_streams()

    @classmethod
    def needs_by_name(cls, **settings: Any) -> dict[str, Needs]:
        """Of each variant. A scenario that writes `read` in place of `needs` is made without data, to be asked."""
        nearest = next(base for base in cls.__mro__ if {"read", "needs"} & set(vars(base)))
        variants = cls.variants or {getattr(cls, "name", cls.__name__): {}}
        if "needs" in vars(nearest):
            return {name: cls.needs(**variant) for name, variant in variants.items()}
        blanks = [(cls(NO_DATA, **{**variant, **settings}), cls.needs(**variant)) for variant in variants.values()]
        return {blank.name: replace(inherited, read=blank.read) for blank, inherited in blanks}

    def load_only(self, layout: Layout, earlier: Earlier, choose: Callable[[Records[Any]], list[Any]]) -> None:
        """For one that was made with `NO_DATA`: the `items` that are chosen and their `samples`, and no streams."""
        self.layout, self.earlier, self.notes, self.official, self.seed = layout, earlier, [], False, 0
        records = earlier.renumber(self._read_layout())
        raise_problems(layout.problems)
        self.classes, self.n_outputs = records.classes, len(earlier.info["classes"])
        self.items = choose(records)
        self.samples = self.load(self.items)

    def _has_published_features(self) -> bool:
        """A model that reads video has no width."""
        width = self.model_arguments().get("width")
        folders = {span.file.path.parent.name for item in self.items for span in item.spans()}
        as_published = all(self.layout.published_widths.get(folder) == width for folder in folders)
        return width is None or (as_published and not self.layout.extracted.extraction)

    def _require_complete(self) -> None:
        lacking = [name for name in ("name", "metrics", "model_class") if not getattr(self, name, None)]
        written = {
            name for base in takewhile(lambda base: base is not Benchmark, type(self).__mro__) for name in vars(base)
        }
        written |= {"read"} if "needs" in written else set()
        lacking += [f"{method}()" for method in ("read", "load", "model_arguments", "loss") if method not in written]
        if lacking:
            raise InputError(f"The scenario {type(self).__name__} lacks {', '.join(lacking)}. See docs/extending.md.")
        names = {metric.name for metric in self.metrics if isinstance(metric, Metric)}
        if len(names) < len(self.metrics):
            raise InputError(f"{type(self).__name__}.metrics must be evaluation.Metric objects with distinct names.")

    def _complete(self, changes: Recipe | None) -> Recipe:
        recipe = self.default_recipe.over(PLAIN)
        if changes is None:
            return recipe
        if not isinstance(changes, Recipe):
            raise InputError(f"recipe is {changes!r}. Give a Recipe(...), with the brackets.")
        recipe = changes.over(recipe)
        try_recipe(recipe, self.lr)
        if rate := own_rate(recipe):
            self.notes.append(f"{rate}, takes the place of the scenario's")
        return recipe

    # What a scenario writes

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        """What it reads, told without a benchmark. Write this or `read`. `variant` is one of the `variants`."""
        return Needs(lambda layout: layout.segments())

    def read(self, layout: Layout) -> Records[Any]:
        """The items of every task, view and split, such as `layout.segments()`."""
        return self.needs(**self.variant).read(layout)

    def load(self, items: Sequence[Any]) -> Samples:
        """One sample (x, y) for each of the `items`, in their order."""
        raise NotImplementedError

    def model_arguments(self) -> dict[str, Any]:
        """For `model_class`. A run stores them, so they are JSON values or classes. Call the features' C `width`."""
        raise NotImplementedError

    def loss(self, output: Any, y: Any) -> Tensor:
        """One number, from the model's `output` [B, ...] and the targets `y` [B, ...]."""
        raise NotImplementedError

    # What it may write

    def outcomes(self, output: Any, y: Any, rng: np.random.Generator) -> list[Outcome]:
        """A (prediction, target) for each sample of a batch, for the metrics. By default, its rows as arrays.

        :param rng: for predictions that are drawn at random.
        """
        return list(zip(to_numpy(output), to_numpy(y), strict=True))

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The outcomes of a predictor that sees no video. By default there are none, and so no label-only score.

        :param train: the indices in `items` of one task's training samples.
        :param rows: the indices of its samples to guess.
        """
        return []

    def picture(self, outcomes: Mapping[str, Sequence[Outcome]]) -> Figure | None:
        """For TensorBoard: predictions beside the truth, given the `outcomes` of each task."""
        return None

    def kept_labels(self, outcome: Outcome) -> tuple[Any, Any] | None:
        """A sample's predicted and true class, or its arrays of them [T], for the report's figures. By default none."""
        return None

    def kept_outcome(self, outcome: Outcome) -> Outcome:
        """What a run stores of an `outcome` that has no `kept_labels`. Write it if outcomes are large."""
        return outcome

    def pool(self, rows: Sequence[int], outcomes: list[Outcome]) -> list[Outcome]:
        """The `outcomes` of several tasks' `rows`, to be scored together. Write it if tasks share parts of a sample."""
        return outcomes

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """Take on those `settings` of a checkpoint that the scenario has, in place of its defaults."""
        if settings.get("classes_as_read") and not self.design.classes_as_read:
            self.design.classes_as_read = True
            if self.n_outputs < len(self.classes) or any(map(is_number, self.classes)):
                self._forget_cached()
                self._build()
                self.criterion.samples = self.samples

    def _forget_cached(self) -> None:
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    def parameter_groups(self, model: nn.Module) -> Iterable[Any]:
        """What the optimiser gets: the parameters of `model`, or groups of them with settings of their own."""
        return model.parameters()

    def prediction_info(self) -> Info:
        """All that `predict` needs once the data is gone, as JSON values. Add your own to it.

        Runs that differ in a dict under "inputs" can be neither continued nor merged.
        """
        files = {span.file for span in self.items[0].spans()}
        videos = [item.video for item in self.items if hasattr(item, "video")] or self.layout.videos()
        rates = {video.rate for video in videos}
        folder = self.layout.features_folder
        extracted = any(file.path.is_relative_to(folder) for file in files)
        return {
            "model": self.model_arguments(),
            "classes": self.classes[: self.n_outputs if self._is_sized_by_training() else None],
            "rate": rates.pop() if len(rates) == 1 else None,
            "channels_first": any(file.channels_first for file in files),
            "feature_key": self.layout.reading.array,
            "extraction": self.layout.extracted.extraction if extracted else None,
        }

    # What users call

    def make_model(self) -> AdaptedModel:
        """A new model, with the same first weights for the same seed."""
        with aside(self.seed):
            model = self._new_model()
        if "classes" in self.model_arguments() and self._is_sized_by_training():
            model.untrained_classes = len(self.classes) - self.n_outputs
        if self.samples.one_row:
            model.one_row = True
        return model

    def _new_model(self) -> AdaptedModel:
        return self.model_from(self.model_arguments())

    def _is_sized_by_training(self) -> bool:
        """A subclass may still give its model an output for every class."""
        return self.model_arguments().get("classes", self.n_outputs) == self.n_outputs

    @property
    def headline(self) -> tuple[str, Summary]:
        """The metric by which runs are judged, and whether it is "pooled" or the "final" mean over tasks."""
        return self.metrics[0].name, "pooled" if self.pooled else "final"

    def lead_with(self, metric: str) -> None:
        """Make the `metric` of this name the first, and so the headline."""
        require_choice("metric", metric, [known.name for known in self.metrics])
        self.metrics = sorted(self.metrics, key=lambda known: known.name != metric)

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        """The recipe's optimiser for `model`. `criterion` applies the rest of the recipe to it."""
        model = unwrap(model)
        rules = {
            "dropping of a short last batch": self.drop_last,
            "counts for Viterbi decoding": getattr(model, "counts_labels", False),
        }
        return self.criterion.optimisation.make_optimizer(self.parameter_groups(model), self.lr, rules)

    def label_only(self, stream: str | Mapping[str, list[int]]) -> tuple[list[Scores | None], Scores | None]:
        """What a predictor that sees no video scores on each task of a stream, and on all its samples.

        :param stream: its name, or the indices in `items` of each of its tasks' samples.
        """
        rows_of = self.rows[stream] if isinstance(stream, str) else stream
        if not all(self.rows["train"].values()):  # It too would need the training labels of an earlier run.
            return [None] * len(rows_of), None
        by_task = []
        for task, rows in rows_of.items():
            train = self.rows["train"].get(task) or self.training_rows()
            by_task.append(self.guess(train, rows) if rows else [])
        every_row = [row for rows in rows_of.values() for row in rows]
        pooled = self.pool(every_row, [outcome for outcomes in by_task for outcome in outcomes])
        return [score(self.metrics, outcomes) for outcomes in by_task], score(self.metrics, pooled)
