"""Streams that Avalanche's helpers derive from ours, and the stock parts that read our metrics."""

import csv
from itertools import islice

import numpy as np
import pytest
import torch
from avalanche.benchmarks import (
    benchmark_from_datasets,
    benchmark_with_validation_stream,
    class_incremental_benchmark,
    nc_benchmark,
    new_instances_benchmark,
    split_online_stream,
)
from avalanche.benchmarks.scenarios.online import split_continuous_linear_decay_stream
from avalanche.benchmarks.utils import concat_datasets
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.logging import CSVLogger
from avalanche.training import Naive
from avalanche.training.plugins import EarlyStoppingPlugin, EvaluationPlugin
from pytest import approx
from torch import nn
from torch.utils.data import TensorDataset

from ce4l_avalanche import InputError, training
from ce4l_avalanche.evaluation import ce4l_evaluator
from ce4l_avalanche.models import AdaptedModel

from helpers import METHODS, SCENARIOS, make, run_stream

recognition = SCENARIOS["recognition"]


def joined(stream):
    return concat_datasets([experience.dataset for experience in stream])


def accuracy(model, dataset):
    model.eval()
    return 100 * np.mean([model(x[None]).argmax() == y for x, y, *_ in dataset])


def loop(strategy, train, test):
    """The textbook loop. Returns the results, and the matrix by hand."""
    matrix = []
    for experience in train:
        strategy.train(experience)
        strategy.eval(test)
        matrix.append([accuracy(strategy.model, scored.dataset) for scored in test])
    return strategy.evaluator.results(), np.array(matrix)


@pytest.mark.parametrize("helper", ["class_incremental_benchmark", "nc_benchmark"])
def test_a_users_class_stream(data, helper):
    benchmark = recognition(data)
    train, test = joined(benchmark.train_stream), joined(benchmark.test_ego_stream)
    order = [0, 4, 8, 1, 5, 6, 2, 3, 7]
    if helper == "nc_benchmark":
        theirs = nc_benchmark(train, test, 2, False, fixed_class_order=order, per_exp_classes={0: 6})
    else:
        theirs = class_incremental_benchmark(
            {"train": train, "test": test}, class_order=order, num_classes_per_exp=[6, 3]
        )
    strategy = make(Naive, benchmark, epochs=8)
    found, matrix = loop(strategy, theirs.train_stream, theirs.test_stream)
    entry = found["scores"]["test"]["top1"]
    assert entry["matrix"] == approx(matrix)
    assert entry["final"] == approx(matrix[1].mean())
    assert entry["forgetting"] == approx(matrix[0, 0] - matrix[1, 0]) and entry["forgetting"] > 0
    assert entry["incremental"] == approx([matrix[0, 0], accuracy(strategy.model, test)])
    assert found["stream_tasks"]["test"] == found["stages"] == ["experience 0", "experience 1"]
    assert not [name for name in strategy.evaluator.get_all_metrics() if name.endswith(("/a", "/b", "/c"))]

    strategy.eval(benchmark.test_stream)  # Another stream of the same name.
    assert strategy.evaluator.results()["stream_tasks"]["test (2)"] == benchmark.tasks


def test_a_users_view_stream(data):
    benchmark = recognition(data)
    views = [joined(recognition(data, views=view).train_stream) for view in ("exo", "ego")]
    tests = [joined(benchmark.test_ego_stream), joined(benchmark.test_exo_stream)]
    theirs = benchmark_from_datasets(train=views, test=tests)
    found, matrix = loop(make(Naive, benchmark, epochs=2), theirs.train_stream, benchmark.test_ego_stream)
    assert found["scores"]["test_ego"]["top1"]["final"] == approx(matrix[1].mean())

    found, matrix = loop(make(Naive, benchmark, epochs=2), theirs.train_stream, theirs.test_stream)
    assert found["stream_tasks"]["test"] == ["ego", "exo"]
    assert found["scores"]["test"]["top1"]["incremental"] == approx([matrix[0, 1], matrix[1].mean()])


def test_streams_of_new_instances_and_of_validation(data):
    benchmark = recognition(data)
    theirs = new_instances_benchmark(joined(benchmark.train_stream), joined(benchmark.test_stream), 2, seed=0)
    found, matrix = loop(make(training.L2P, benchmark, epochs=2), theirs.train_stream, theirs.test_stream)
    assert found["scores"]["test"]["top1"]["incremental"] == approx(matrix[:, 0])

    theirs = benchmark_with_validation_stream(benchmark, 0.25, shuffle=True, seed=0)
    found, matrix = loop(make(training.VISTA, benchmark, epochs=2), theirs.train_stream[:2], theirs.valid_stream)
    assert found["stream_tasks"]["valid"] == benchmark.tasks
    assert found["scores"]["valid"]["top1"]["final"] == approx(matrix[1, :2].mean())


def test_scoring_only_the_current_task_gives_no_final_score(data):
    benchmark = recognition(data)
    strategy = make(Naive, benchmark)
    for trained, scored in zip(benchmark.train_stream, benchmark.test_ego_stream, strict=True):
        strategy.train(trained)
        strategy.eval(scored)
    entry = strategy.evaluator.results()["scores"]["test_ego"]["top1"]
    assert entry["final"] is entry["forgetting"] is entry["average_incremental"] is None


def in_pieces(strategy, benchmark, size):
    for task in benchmark.train_stream:
        strategy.train(split_online_stream([task], size))
        strategy.eval(benchmark.test_ego_stream)
    return strategy.evaluator.results()["scores"]["test_ego"]


@pytest.mark.parametrize("size", [16, 20])  # 48 samples a task: the last piece is full, or not.
@pytest.mark.slow
def test_our_methods_act_once_a_task_on_pieces(data, size):
    benchmark = recognition(data)
    made = {name: make(METHODS[name], benchmark) for name in ("vista", "l2p", "er", "ewc", "lwf", "horizon")}
    teachers = set()
    made["lwf"].plugins.append(
        type("Spy", (), {"before_forward": lambda *_: teachers.add(made["lwf"].method.teacher)})()
    )
    scores = {name: in_pieces(strategy, benchmark, size)["top1"] for name, strategy in made.items()}
    assert all(len(entry["matrix"]) == 3 for entry in scores.values())
    assert made["vista"].model.slot.fitted_tasks == benchmark.tasks
    assert len(made["l2p"].model.slot.adapters) == len(teachers) == 3
    assert [len(share) for share in made["er"].method.buffer.datasets()] == [10, 10, 9]
    assert list(made["ewc"].method.importances) == [2]
    whole = make(METHODS["horizon"], benchmark)
    assert run_stream(whole, benchmark)["scores"]["test_ego"]["top1"]["matrix"] == scores["horizon"]["matrix"]
    torch.testing.assert_close(whole.model.slot.weights, made["horizon"].model.slot.weights, atol=1e-3, rtol=0)


def test_er_replays_its_share_of_single_sample_pieces(data):
    class Count(SupervisedPlugin, list):
        def before_forward(self, strategy, **kwargs):
            self.append(len(strategy.method.replayed))

    benchmark, count = recognition(data, tasks=["a", "b"], views="ego"), Count()
    make(training.ER, benchmark, plugins=[count]).train(split_online_stream(benchmark.train_stream, 1))
    assert count == [0] * 24 + ([0, 0, 0, 0, 1] * 5)[:24]


@pytest.mark.parametrize("scenario", ["segmentation", "skill", "association"])
def test_pieces_are_joined_as_the_scenario_joins_samples(data, scenario):
    benchmark = SCENARIOS[scenario](data)
    entry, *_ = in_pieces(make(training.VISTA, benchmark, batch=3), benchmark, 3).values()
    assert len(entry["matrix"]) == 3


def test_vista_on_tasks_that_are_cut_short_and_in_mid_task(data):
    benchmark = recognition(data)
    strategy = make(training.VISTA, benchmark)
    for task in benchmark.train_stream:
        strategy.train(list(islice(split_online_stream([task], 16), 2)))
    strategy.eval(benchmark.test_ego_stream)
    assert (strategy.model.slot.tasks, len(strategy.model.slot.signatures)) == (benchmark.tasks, 2)
    assert list(strategy.evaluator.results()["router"]["test_ego"]["counts"]) == benchmark.tasks
    assert strategy.evaluator.results()["router"]["test_ego"]["accuracy"] > 70


def test_pieces_without_tasks(data):
    benchmark = recognition(data)
    pieces = split_continuous_linear_decay_stream(benchmark.train_stream, 12, 4, 2, True)
    strategy = make(METHODS["horizon"], benchmark)
    strategy.train(pieces)
    strategy.eval(benchmark.test_ego_stream)
    expected = accuracy(strategy.model, joined(benchmark.test_ego_stream))
    assert strategy.evaluator.results()["scores"]["test_ego"]["top1"]["final"] == approx(expected)
    with pytest.raises(InputError, match="belong to no task"):
        make(training.VISTA, benchmark).train(pieces)


def test_horizon_in_the_textbook_loop_with_classes_still_to_come():
    y = torch.arange(6).repeat(10)
    data = TensorDataset(5 * torch.eye(6)[y], y)
    data.targets = y.tolist()
    benchmark = nc_benchmark(data, data, 3, task_labels=False, shuffle=False)
    model = AdaptedModel(nn.Identity(), nn.Linear(6, 6), width=6)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    evaluator = EvaluationPlugin(accuracy_metrics(stream=True))
    strategy = training.Horizon(size=64, model=model, optimizer=optimizer, evaluator=evaluator)
    found = []
    for experience in benchmark.train_stream:
        strategy.train(experience)
        found += strategy.eval(benchmark.test_stream).values()
    assert found == approx([1 / 3, 2 / 3, 1])


def rows_of(path):
    with path.open() as file:
        return [
            {name: float(cell.replace("None", "nan")) for name, cell in row.items()} for row in csv.DictReader(file)
        ]


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "planning"])
def test_the_csv_logger_gets_our_scores(data, tmp_path, scenario):
    benchmark = SCENARIOS[scenario](data, tasks=["a", "b"])
    strategy = make(Naive, benchmark, epochs=8, evaluator=ce4l_evaluator(benchmark, [CSVLogger(tmp_path)]))
    entry, *_ = run_stream(strategy, benchmark)["scores"]["test_ego"].values()
    scored, trained = rows_of(tmp_path / "eval_results.csv"), rows_of(tmp_path / "training_results.csv")
    assert all(row["eval_loss"] > 0 for row in scored) and all(row["training_loss"] > 0 for row in trained)
    if scenario == "planning":
        assert np.isnan([row["eval_accuracy"] for row in scored]).all()
        return
    assert [100 * row["eval_accuracy"] for row in scored] == approx(np.ravel(entry["matrix"]), abs=0.01)
    assert 100 * scored[2]["forgetting"] == approx(entry["forgetting"], abs=0.01)
    assert trained[7]["training_accuracy"] > 0


@pytest.mark.parametrize(
    ("scenario", "metric", "mode"),
    [("segmentation", "Top1_Acc_Stream", "max"), ("segmentation", "edit", "max"), ("planning", "Loss_Stream", "min")],
)
def test_early_stopping_stops_a_model_that_never_improves(data, scenario, metric, mode):
    benchmark = SCENARIOS[scenario](data, lr=0.0)
    stop = EarlyStoppingPlugin(2, "test_ego", metric, mode)
    strategy = make(Naive, benchmark, epochs=9, plugins=[stop], eval_every=1)
    with pytest.warns(UserWarning, match="not computed yet"):  # Avalanche says so each time that it first finds it.
        strategy.train(benchmark.train_stream[0], eval_streams=[benchmark.test_ego_stream[:1]])
    assert strategy.clock.train_exp_epochs == 2


@pytest.mark.parametrize(
    ("stop", "every", "message"),
    [
        (EarlyStoppingPlugin(2, "test_ego"), 1, "not computed here. Choose aued"),
        (EarlyStoppingPlugin(2, "test_ego", "aued"), 1, "mode='min'"),
        (EarlyStoppingPlugin(2, "val", "aued", "min"), 1, "not scored during training"),
        (EarlyStoppingPlugin(2, "test_ego", "aued", "min"), -1, "eval_every=1"),
    ],
)
def test_early_stopping_that_could_never_work_is_refused(data, stop, every, message):
    benchmark = SCENARIOS["planning"](data)
    strategy = make(Naive, benchmark, plugins=[stop], eval_every=every)
    with pytest.raises(InputError, match=message):
        strategy.train(benchmark.train_stream[0], eval_streams=[benchmark.test_ego_stream])


def test_stock_accuracy_on_sequences_gets_a_warning(data):
    benchmark = SCENARIOS["anticipation"](data)
    strategy = make(Naive, benchmark, evaluator=EvaluationPlugin(accuracy_metrics(epoch=True)))
    with pytest.warns(UserWarning, match="wrong on this scenario"):
        strategy.train(benchmark.train_stream[0])
