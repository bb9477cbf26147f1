"""`Run.memory` and `Run.exemplars`."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from avalanche.training import Naive
from safetensors.torch import load_file

from ce4l_avalanche import InputError, training
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.budget import bytes_kept
from ce4l_avalanche.sizes import byte_count, exact_size, rough_size
from ce4l_avalanche.training.symmetric import folded, unfolded

from helpers import OURS, SCENARIOS, WIDTH, interrupt_at, make, results, run_arguments, without, write_own_data

CLIP = 5 * WIDTH * 4 + 8
"""Five rows of float32, and a label."""


def within(memory, scenario, method, data, out, *more):
    return run_arguments(scenario, method, data, out, f"--bind=Run.memory={memory!r}", *more, epochs=1)


@pytest.mark.parametrize(
    ("text", "count", "usual"),
    [("8MB", 8 * 10**6, "8MB"), ("1.5 mb", 1_500_000, "1500kB"), ("2GiB", 2**31, "2GiB"), (1000, 1000, "1kB")],
)
def test_sizes(text, count, usual):
    assert (byte_count(text), exact_size(count)) == (count, usual)


def test_the_size_in_a_refusal_is_enough():
    counts = (0, 999, 1200, 338_000, 338_001, 8 * 10**6)
    assert [rough_size(count) for count in counts] == ["0 B", "999 B", "1.2 kB", "338 kB", "338.1 kB", "8 MB"]


@pytest.mark.parametrize("text", ["8", "8 M", "-1MB", "1,5MB", "MB", -3, True])
def test_a_size_that_is_unclear_is_refused(text):
    with pytest.raises(InputError, match="a number and a unit"):
        byte_count(text)


@pytest.mark.parametrize("shape", [(1, 1), (6, 6), (3, 4, 4)])
def test_a_folded_matrix_comes_back_whole(shape):
    matrices = torch.randn(shape)
    matrices = matrices + matrices.mT
    state = {"kept": [folded(matrices)], "count": 3}
    assert next(iter(state["kept"][0].values())).shape[-1] == shape[-1] * (shape[-1] + 1) // 2
    assert torch.equal(unfolded(state)["kept"][0], matrices)


@pytest.mark.parametrize(
    ("method", "each"), [("er", CLIP), ("er_ace", CLIP), ("balanced_er", CLIP), ("derpp", CLIP + 9 * 4)]
)
def test_replay_fills_the_budget(data, tmp_path, ce4l, method, each):
    ce4l(*within("20kB", "recognition", method, data, tmp_path))
    assert results(tmp_path)["cost"]["storage_bytes"] == 20_000 // each * each


def test_videos_of_any_length_fill_it_and_half_precision_counts_as_such(own):
    def kept():
        benchmark, plugin = SCENARIOS["segmentation"](own), training.ERPlugin()
        strategy = make(Naive, benchmark, plugins=[plugin])
        plugin.fill(training.Budget(memory=5000), strategy.model, benchmark)
        strategy.train(benchmark.train_stream)
        return [len(y) for part in plugin.buffer.datasets() for _, y, _ in part], plugin.storage_bytes()

    steps, size = kept()
    assert size == sum(steps) * (4 * WIDTH + 8) and 5000 - min(steps) * (4 * WIDTH + 8) < size <= 5000
    for file in (own / "features").iterdir():
        np.save(file, np.load(file).astype(np.float16))
    more, size = kept()
    assert size == sum(more) * (2 * WIDTH + 8) and len(more) > len(steps)


@pytest.mark.parametrize("name", ["er", "derpp", "er_ace", "balanced_er"])
def test_exemplars_are_so_many_of_each_class(data, name):
    benchmark = SCENARIOS["recognition"](data)
    strategy = make(OURS[name], benchmark)
    plugin = strategy.plugins[0]
    plugin.fill(training.Budget(exemplars=3), strategy.model, benchmark)
    for number, task in enumerate(benchmark.train_stream, 1):
        strategy.train(task)
        counts = Counter(int(label) for part in plugin.buffer.datasets() for label in part.targets)
        assert list(counts.values()) == [3] * 3 * number


@pytest.mark.parametrize("method", ["horizon", "ranpac"])
def test_the_size_follows_the_budget_and_not_the_data(data, tmp_path, ce4l, method):
    """The largest even D with 8 D (D + 1) / 2 + 12 x 128 D <= 200,000 is 102."""
    fewer = write_own_data(tmp_path / "fewer", tasks=("a",))
    for folder, classes in ((data, 9), (fewer, 3)):
        out = tmp_path / str(classes)
        ridge = ["--bind=HorizonPlugin.readout='ridge'"] * (method == "horizon")
        ce4l(*within("200kB", "recognition", method, folder, out), *ridge)
        assert list(results(out)["from_budget"].values()) == [102] == [len(load_run(out).model.slot.weights)]
        assert results(out)["cost"]["storage_bytes"] == 4 * 102 * 103 + 12 * 102 * classes
        doubles = [t for t in load_file(out / "checkpoint.safetensors").values() if t.dtype == torch.float64]
        assert sum(tensor.nbytes for tensor in doubles) == 4 * 102 * 103 + 8 * 102 * classes


def test_the_cosines_whitening_is_inside_the_budget(data, tmp_path, ce4l):
    """It adds a triangle of floats, a centre, and a count and a bias for each class."""
    ce4l(*within("200kB", "recognition", "horizon", data, tmp_path))
    assert results(tmp_path)["from_budget"] == {"HorizonPlugin.size": 94}
    assert results(tmp_path)["cost"]["storage_bytes"] == 6 * 94 * 95 + 4 * 94 + 12 * 95 * 9


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
@pytest.mark.parametrize("name", ["ewc", "lwf", "ncm", "slda", "fecam", "vista", "sprompt"])
def test_what_a_method_says_that_it_needs_is_what_it_keeps(data, name, scenario):
    benchmark = SCENARIOS[scenario](data)
    strategy = make(OURS[name], benchmark)
    needed = strategy.plugins[0].bytes_needed(strategy.model, benchmark)
    strategy.train(benchmark.train_stream)
    assert 0.99 * needed <= bytes_kept(strategy) <= needed


def test_horizons_bridge_and_decoder_are_inside_the_budget(own, tmp_path, ce4l):
    lines = (own / "videos.csv").read_text().splitlines()
    takes = [lines[0] + ",take", *(f"{line},{line[:2]}{line[6]}" for line in lines[1:])]
    (own / "videos.csv").write_text("\n".join(takes))
    more = ["--bind=Run.later_views='exo'", "--bind=HorizonPlugin.max_classes=9"]
    ce4l(*within("60kB", "segmentation", "horizon", own, tmp_path / "run", *more))
    assert 58_000 < results(tmp_path / "run")["cost"]["storage_bytes"] <= 60_000


@pytest.mark.parametrize(
    ("scenario", "method", "bind", "message"),
    [
        ("recognition", "slda", "Run.memory='10kB'", "slda would keep 21.23 kB, and Run.memory is 10kB"),
        ("recognition", "er", "Run.memory='100B'", "no room for a single sample, of about 248 B"),
        ("recognition", "ranpac", "Run.memory='1kB'", "RanPAC needs at least"),
        ("recognition", "ranpac", "Run.memory=1001", "and has 1001B"),
        ("recognition", "horizon", "Run.memory='1MB'\nHorizonPlugin.max_classes=8", "Raise HorizonPlugin.max_classes"),
        ("recognition", "er", "Run.memory='1MB'\nRun.plugins=[@ERPlugin, @DERppPlugin]", "would each fill"),
        ("recognition", "er", "Run.memory='1MB'\nRun.plugins=[@ReplayPlugin]", "does not say what it keeps"),
        ("segmentation", "er", "Run.exemplars=2", "has no single class"),
        ("recognition", "er", "Run.exemplars=0", "at least 1"),
    ],
)
def test_what_cannot_fit_is_refused_before_anything_is_written(data, tmp_path, ce4l, scenario, method, bind, message):
    assert message in ce4l(*run_arguments(scenario, method, data, tmp_path / "run", f"--bind={bind}"), code=2)
    assert not (tmp_path / "run").exists()


def test_two_methods_share_one_budget(data, tmp_path, ce4l):
    ce4l(*within("40kB", "recognition", "er", data, tmp_path, "--bind=Run.plugins=[@ERPlugin, @EWCPlugin]"))
    cost = results(tmp_path)["cost"]
    assert 40_000 - CLIP < cost["storage_bytes"] <= 40_000 and 8 * cost["parameters"] > 10_000


def test_a_users_method_that_outgrows_it_gets_no_score(data, tmp_path, ce4l):
    (tmp_path / "hoard.py").write_text(
        "import torch\nfrom ce4l_avalanche.training import Method\n"
        "class Hoard(Method):\n"
        "    tasks = 0\n"
        "    def after_training_exp(self, strategy, **kwargs): self.tasks += 1\n"
        "    def state_dict(self): return {'rows': torch.zeros(self.tasks, 50).double()}\n"
        "    def load_state_dict(self, state, strategy, stream): self.tasks = len(state['rows'])\n"
    )
    own = [f"--import={tmp_path / 'hoard.py'}", "--bind=Run.plugins=[@Hoard]"]
    for _ in range(2):
        assert "now keeps 1.2 kB" in ce4l(*within("1kB", "recognition", "er", data, tmp_path / "run", *own), code=2)
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.parametrize("method", ["derpp", "er_ace"])
@pytest.mark.slow
def test_a_run_within_a_budget_resumes_and_goes_on(own, data, tmp_path, ce4l, monkeypatch, method):
    older = without(own, "t0")
    more = ["--bind=Run.checkpoint_minutes=0"]
    ce4l(*within("5kB", "recognition", method, older, tmp_path / "whole", *more))
    interrupt_at(5, monkeypatch)
    ce4l(*within("5kB", "recognition", method, older, tmp_path / "broken", *more), code=130)
    ce4l(*within("5000 B", "recognition", method, older, tmp_path / "broken", *more))
    assert results(tmp_path / "broken")["scores"] == results(tmp_path / "whole")["scores"]
    shutil.copytree(data, older, dirs_exist_ok=True)
    ce4l("run", "--from", tmp_path / "whole", "--data", older, "--out", tmp_path / "next")
    assert 4700 < results(tmp_path / "next")["cost"]["storage_bytes"] <= 5000
