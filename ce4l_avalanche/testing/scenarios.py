"""The contract of a scenario."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from avalanche.training import Naive

from ..benchmarks import Benchmark, NewInput
from ..benchmarks.base import Folder
from ..data.features.containers import open_features
from ..errors import UnavailableError
from ..evaluation.scoring import Outcome, score
from ..experiment.store.model_arguments import encode
from ..models import AdaptedModel
from ..parts import chosen_arguments, class_of, name_of
from .common import checking, require, same_weights, short_strategy

SAMPLES_TRIED = 4
_SETTINGS_FIRST = "Store the settings first, and call super().__init__ last."


def _first_batch(benchmark: Benchmark, stream: str) -> tuple[Any, Any, int]:
    rows = [row for rows in benchmark.rows[stream].values() for row in rows][:SAMPLES_TRIED]
    x, y = benchmark.samples.batch(torch.tensor(rows))
    return x, y, len(rows)


def _require_loss(benchmark: Benchmark, model: AdaptedModel) -> None:
    x, y, _ = _first_batch(benchmark, "train")
    output = model.train()(x)
    if torch.is_tensor(output) and torch.is_tensor(y) and y.is_floating_point():
        require(
            output.shape != (*y.shape, 1),
            f"The output is {list(output.shape)} and the targets are {list(y.shape)}, so they would broadcast. "
            "Give the targets the output's shape.",
        )
    loss = benchmark.loss(output, y)
    require(torch.is_tensor(loss) and loss.ndim == 0, "loss must give one number, as a tensor. Take the mean.")
    require(loss.isfinite() and loss.requires_grad, "loss must be finite, and have a gradient.")


def _perfect(prediction: Any, target: Any) -> Any:
    """The target itself, or for class scores its one-hot form. None if the prediction is neither."""
    if np.shape(prediction) == np.shape(target):
        return target
    if np.ndim(prediction) == 1 and np.ndim(target) == 0 and np.issubdtype(np.asarray(target).dtype, np.integer):
        return np.eye(len(prediction))[target]
    return None


def _require_directions(benchmark: Benchmark, outcomes: list[Outcome], y: Any) -> None:
    """Where a perfect prediction follows from the target, it must not make any metric worse."""
    prediction, target = outcomes[0]
    if not (torch.is_tensor(y) and np.array_equal(target, y[0])) or _perfect(prediction, target) is None:
        return
    if np.ndim(prediction) > np.ndim(target):  # An untrained model may be right on so few samples by chance.
        outcomes = [(np.roll(_perfect(*outcome), 1), outcome[1]) for outcome in outcomes]
    untrained = score(benchmark.metrics, outcomes) or {}
    perfect = score(benchmark.metrics, [(_perfect(*outcome), outcome[1]) for outcome in outcomes]) or {}
    for metric in benchmark.metrics:
        best, poor = perfect[metric.name], untrained[metric.name]
        if best is None or poor is None:
            continue
        require(
            best <= poor if metric.lower_is_better else best >= poor,
            f"{metric.name} is {best:g} for perfect predictions and {poor:g} for "
            f"poor ones, but it says that {metric.better} is better.",
        )


def _require_scores(benchmark: Benchmark, stream: str) -> None:
    x, y, count = _first_batch(benchmark, stream)
    with torch.no_grad():
        outcomes = benchmark.outcomes(benchmark.make_model().eval()(x), y, np.random.default_rng(0))
    require(len(outcomes) == count, f"outcomes gives {len(outcomes)} entries for {count} samples. Give one for each.")
    _require_directions(benchmark, outcomes, y)

    strategy = short_strategy(Naive, benchmark)
    strategy.train(benchmark.train_stream[0])
    found = []
    for size in (1, SAMPLES_TRIED):
        strategy.eval_mb_size = size
        strategy.eval(benchmark.streams[stream])
        found.append([entry["pooled"] for entry in strategy.evaluator.results()["scores"][stream].values()])
    require(np.allclose(found[0], found[1], rtol=1e-4), "The scores depend on the evaluation's batch size.")


def _require_prediction(benchmark: Benchmark, model: AdaptedModel) -> None:
    info = benchmark.prediction_info()
    arguments = info.pop("model")
    for value in arguments.values():
        encode(value)
    _require_json(info, "prediction_info")
    if info.get("reads_video"):
        return
    files = list(dict.fromkeys(span.file for item in benchmark.items for span in item.spans()))[:2]
    inputs = [NewInput(file.path, open_features(file)[:], info["rate"]) for file in files]
    question = getattr(benchmark.items[0], "question", "What is done?")
    with torch.no_grad():
        answers = benchmark.predict(model.eval(), inputs, info | {"model": arguments}, question)
    require(answers and all(isinstance(answer, dict) for answer in answers), "A prediction must be a dict.")
    _require_json(answers, "A prediction")


def _require_json(value: Any, what: str) -> None:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{what} must hold JSON values only: {error}.") from None


def check_scenario(scenario: Callable[..., Benchmark], data: Folder = None) -> None:
    """Check a scenario's samples, loss, metrics and predictions, and that a run could store and check it.

    :param scenario: its class, or a `functools.partial` of it with settings.
    :param data: a small data folder. None is the simulated demo.
    """
    with checking():
        name = name_of(scenario)
        try:
            benchmark = scenario(data)
        except AttributeError as error:
            raise AssertionError(f"{name} cannot be made: {error}. {_SETTINGS_FIRST}") from error
        twin = scenario(data)
        require(benchmark.fingerprint == twin.fingerprint, f"{name} reads other items each time. Sort or seed them.")
        model = benchmark.make_model()
        require(isinstance(model, AdaptedModel), "model_class must make an AdaptedModel, for the adapter methods.")
        require(same_weights(model, twin.make_model()), f"{name} makes another model each time for one seed.")
        _require_loss(benchmark, model)
        _require_scores(benchmark, next(iter(benchmark.stream_tasks)))
        _require_prediction(benchmark, model)
        try:
            for needs in class_of(scenario).needs_by_name(**chosen_arguments(scenario)).values():
                with suppress(UnavailableError):
                    needs.read(benchmark.layout)
        except AttributeError as error:
            raise AssertionError(
                f"`ce4l check` makes {name} without data, and calls its read: {error}. {_SETTINGS_FIRST}"
            ) from error
