"""How classes are numbered and ordered."""

import numpy as np
import pytest
import torch
from avalanche.training import Naive
from torch import nn

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ByClass, ContinualRecognition
from ce4l_avalanche.experiment import continue_run, load_run

from helpers import OURS, SCENARIOS, WIDTH, make, read_csv, results, run_arguments, run_stream, same, weights, write_csv

pytestmark = pytest.mark.filterwarnings("ignore:later tasks bring")


def tree(root, names):
    rng = np.random.default_rng(0)
    for name in names:
        for split in ("train", "test"):
            (root / split / str(name)).mkdir(parents=True)
            np.save(root / split / str(name) / "clip.npy", rng.normal(size=(5, 4)))
    return root


def order_of(benchmark):
    return [int(benchmark.classes[label]) for label in benchmark.classes_order]


def test_seed_1993_gives_icarls_order_of_cifar_100(tmp_path):
    benchmark = ContinualRecognition(tree(tmp_path, range(100)), stream=ByClass(step=1, order=1993))
    assert order_of(benchmark)[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert benchmark.classes == [str(number) for number in range(100)]


@pytest.mark.parametrize(
    ("first", "order", "meant"),
    [
        (0, [5, 4, 10], [5, 4, 10]),
        (1, ["5", "4"], [5, 4]),
        (1, [12, 5], [12, 5]),
        (1, [0, 5], [1, 6]),
        (1, [5, 4], None),
    ],
)
def test_numbers_in_an_order_are_taken_only_where_they_have_one_meaning(tmp_path, first, order, meant):
    data, stream = tree(tmp_path, range(first, first + 12)), ByClass(step=1, order=order)
    if meant:
        assert order_of(ContinualRecognition(data, stream=stream)) == meant
    else:
        with pytest.raises(InputError, match="could be names, or the indices of the classes 6, 5"):
            ContinualRecognition(data, stream=stream)


def relabel_a_test_video(folder):
    rows = read_csv(folder / "segments.csv")
    write_csv(folder / "segments.csv", [[*row[:3], "a_new_one"] if row[0] == "t0_ego2" else row for row in rows])
    return folder


@pytest.mark.parametrize(
    ("scenario", "method"),
    [
        *(("recognition", method) for method in ("derpp", "er_ace", "vista_new_classes", "slda")),
        *(("segmentation", method) for method in ("lwf", "horizon", "er_ace")),
        *(("anticipation", method) for method in ("derpp", "ncm", "er_ace")),
        *[("planning", "ranpac"), ("planning", "ewc"), ("qa", "afd"), ("moments", "afd")],
    ],
)
@pytest.mark.slow
def test_a_class_that_only_test_has_changes_no_weight(data, own, scenario, method):
    trained = []
    for folder in (data, relabel_a_test_video(own)):
        torch.manual_seed(0)
        benchmark = SCENARIOS[scenario](folder, tasks=["a", "b"])
        strategy = make(OURS[method], benchmark)
        scores = run_stream(strategy, benchmark)["scores"]["test_ego"]
        trained.append(weights(strategy.model))
    assert same(*trained) and benchmark.classes[-1] == "a_new_one"
    if scenario in ("recognition", "segmentation"):
        assert scores[benchmark.metrics[0].name]["matrix"][-1][0] == 0


def test_a_stream_by_class_says_that_it_leaves_such_a_class_out(own, data):
    said = "12 val or test samples have classes that no task brings, which the headline leaves out"
    assert said in SCENARIOS["recognition"](relabel_a_test_video(own), stream=ByClass()).notes
    assert not SCENARIOS["recognition"](data, stream=ByClass()).notes


def test_a_loss_of_the_users_still_has_a_logit_for_every_class(own):
    benchmark = SCENARIOS["recognition"](relabel_a_test_video(own), tasks=["a"])
    model = benchmark.make_model()
    strategy = Naive(model=model, optimizer=torch.optim.SGD(model.parameters()), criterion=nn.CrossEntropyLoss())
    losses = strategy.eval(benchmark.test_ego_stream)
    assert (
        model(torch.ones(1, 5, WIDTH)).shape[1] == benchmark.n_classes == 10
        and np.isfinite(list(losses.values())).all()
    )


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
def test_it_gets_an_output_once_a_continued_run_trains_on_it(own, tmp_path, ce4l, scenario):
    ce4l(
        *run_arguments(scenario, "horizon", relabel_a_test_video(own), tmp_path / "old", "--bind=Run.tasks=['a', 'b']")
    )
    assert "a_new_one" not in load_run(tmp_path / "old").classes
    rows = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [[*row[:3], "a_new_one"] if row[0] == "t2_ego0" else row for row in rows])
    found = continue_run(tmp_path / "old", own, tmp_path / "new")
    assert load_run(tmp_path / "new").classes == [*load_run(tmp_path / "old").classes, "a_new_one"]
    assert found["scores"]["test_exo"][found["headline"]["metric"]]["matrix"][-1][0] > 50
    assert not results(tmp_path / "new")["caveats"]
