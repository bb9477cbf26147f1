"""All of Avalanche's strategies and plugins, against the table in docs/stock.md."""

import numpy as np
import pytest
import torch
from avalanche.training import MIR, Naive
from avalanche.training.plugins import SynapticIntelligencePlugin
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.experiment import load_run

from helpers import SCENARIOS, interrupt_at, make, results, run_arguments, run_stream, same, weights
from stock_parts import ONLINE, PARTS, documented, every_stock_class


def test_the_table_and_the_walk_cover_all_of_avalanche():
    assert {name for name, _ in documented()} == set(PARTS) == every_stock_class()


@pytest.mark.parametrize(("name", "scenario"), [case for case, works in documented().items() if works == "no"])
@pytest.mark.slow
def test_a_part_that_would_be_wrong_gets_one_message(data, name, scenario):
    benchmark = SCENARIOS[scenario](data, tasks=["a", "b", "c"], online=12 if name in ONLINE else None)
    with pytest.raises(InputError, match=r"^Avalanche's \w+ .*docs/stock.md.$"):
        run_stream(PARTS[name](benchmark), benchmark)


def test_synaptic_intelligence_acts_on_the_cpu_as_it_does_with_copies(data, monkeypatch):
    class Subclass(SynapticIntelligencePlugin):
        """It is not mended."""

    def importance(kind):
        torch.manual_seed(0)
        benchmark, plugin = SCENARIOS["recognition"](data), kind(1.0)
        make(Naive, benchmark, epochs=2, plugins=[plugin]).train(benchmark.train_stream[:2])
        return torch.cat([stored.data for stored in plugin.ewc_data[1].values()])

    def copy_weights(model, target, excluded):
        for name, parameter in model.named_parameters():
            target[name].data = parameter.detach().flatten().clone()

    mended = importance(SynapticIntelligencePlugin)
    assert mended.any() and not importance(Subclass).any()
    monkeypatch.setattr(SynapticIntelligencePlugin, "extract_weights", staticmethod(copy_weights))
    assert torch.equal(mended, importance(Subclass))


@pytest.mark.parametrize("scenario", ["recognition", "planning"])
def test_mir_gets_a_loss_for_each_sample_and_replays_the_task_before(data, scenario):
    benchmark = SCENARIOS[scenario](data)
    strategy = make(MIR, benchmark, mem_size=12, subsample=8, batch_size_mem=2)
    strategy.train(benchmark.train_stream[0])
    x, y, _ = next(strategy.plugins[0].replay_loader)
    output = strategy.model(x)
    mean = benchmark.criterion(output, y)
    benchmark.criterion.reduction = "none"
    each = benchmark.criterion(output, y)
    assert each.shape == (8,) and torch.allclose(each.mean(), mean)


STOCK = "avalanche.training"
FROM_GIN = {
    "replay": [f"Run.plugins=[@{STOCK}.plugins.ReplayPlugin]", "ReplayPlugin.mem_size=24"],
    "cumulative": ["Run.strategy=@Cumulative"],
    "ace": ["Run.strategy=@ER_ACE", "ER_ACE.mem_size=24", "Run.online=8"],
    "ewc": [f"Run.strategy=@{STOCK}.EWC", f"{STOCK}.EWC.ewc_lambda=100.0"],
    "gdumb": ["Run.strategy=@GDumb"],
    "cwr": ["Run.plugins=[@CWRStarPlugin]"],
    "halving": ["Run.plugins=[@LRSchedulerPlugin]", "LRSchedulerPlugin.scheduler=@StepLR", "StepLR.step_size=1"],
}


def stock_run(data, out, name, binds, epochs=3):
    binds = [f"--bind={bind}" for bind in (f"Run.method='{name}'", *binds)]
    return run_arguments("recognition", "finetune", data, out / name, *binds, epochs=epochs)


@pytest.mark.slow
def test_stock_parts_run_predict_and_report_from_gin(data, tmp_path, ce4l):
    assert "begins again" not in ce4l(*stock_run(data, tmp_path, "finetune", []))
    plain = weights(load_run(tmp_path / "finetune").model)
    for name, binds in FROM_GIN.items():
        assert "an interrupted run begins again" in ce4l(*stock_run(data, tmp_path, name, binds))
        run = load_run(tmp_path / name)
        assert not same(weights(run.model), plain)
        test = SCENARIOS["recognition"](data).test_ego_stream
        by_hand = 100 * np.mean([run.model(x[None]).argmax() == y for task in test for x, y, _ in task.dataset])
        assert run.results["scores"]["test_ego"]["top1"]["final"] == approx(by_hand)
        assert run.results["cost"]["storage_floats"] is None
    ce4l("report", tmp_path)
    report = (tmp_path / "report/report.md").read_text(encoding="utf-8").lower()
    assert all(f"| {name}" in report for name in FROM_GIN)


@pytest.mark.slow
def test_an_interrupted_stock_run_begins_again(data, tmp_path, ce4l, monkeypatch):
    ce4l(*stock_run(data, tmp_path / "whole", "replay", FROM_GIN["replay"]))
    interrupt_at(12, monkeypatch)
    ce4l(*stock_run(data, tmp_path, "replay", FROM_GIN["replay"]), code=130)
    assert "Resuming" not in ce4l(*stock_run(data, tmp_path, "replay", FROM_GIN["replay"]))
    assert results(tmp_path / "replay")["scores"] == results(tmp_path / "whole/replay")["scores"]
    assert "could not be saved" in ce4l("run", "--from", tmp_path / "replay", "--out", tmp_path / "new", code=2)


@pytest.mark.filterwarnings("ignore:Metric Top1_Acc_Stream")
def test_early_stopping_from_gin_watches_val_only(data, tmp_path, ce4l, monkeypatch):
    binds = ["Run.plugins=[@EarlyStoppingPlugin]", "EarlyStoppingPlugin.patience=1", "ContinualRecognition.lr=0"]
    watch = "EarlyStoppingPlugin.val_stream_name="
    assert "only val" in ce4l(*stock_run(data, tmp_path, "stop", [*binds, watch + "'test_ego'"]), code=2)
    interrupt_at(7, monkeypatch)  # One epoch of two steps for each task.
    ce4l(*stock_run(data, tmp_path, "stop", [*binds, watch + "'val'", "Run.holdout=0.5"], epochs=9))
    assert None not in results(tmp_path / "stop")["scores"]["val"]["top1"]["matrix"][-1]


@pytest.mark.parametrize(
    ("binds", "message"),
    [
        (["Run.strategy=@ICaRL"], "Make both in Python"),
        (["Run.strategy=@AR1"], "for images"),
        (["Run.strategy=@LFL", "LFL.lambda_e=1.0"], "get_features"),
        (["Run.strategy=@GenerativeReplay"], r"samples of shape [5, 12]"),
        (["Run.strategy=@DER", "DER.mem_size=4"], "never replays"),
        (["Run.plugins=[@LRSchedulerPlugin]", "LRSchedulerPlugin.scheduler=@ReduceLROnPlateau"], "requires a metric"),
        (["Run.strategy=@CoPE"], "a model of your own"),
    ],
)
def test_a_run_refuses_a_stock_part_before_it_writes(data, tmp_path, ce4l, binds, message):
    assert message in ce4l(*stock_run(data, tmp_path, "refused", binds), code=2)
    assert not (tmp_path / "refused").exists()
