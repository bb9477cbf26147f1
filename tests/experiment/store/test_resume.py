import errno
import os
import shutil
import signal

import pytest
import torch
from avalanche.training import Naive
from avalanche.training.plugins import ReplayPlugin

from ce4l_avalanche import InputError
from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment import CheckpointPlugin, load_run
from ce4l_avalanche.experiment.store import checkpoint_file
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint
from ce4l_avalanche.experiment.store.folder import RunFolder
from ce4l_avalanche.training import VISTA, Method

from helpers import (
    METHODS,
    ROOT,
    SCENARIOS,
    exit_code,
    in_new_process,
    interrupt_at,
    logged,
    make,
    results,
    run_arguments,
    run_until_killed,
    same,
    weights,
)

EVERY_STEP = "--bind=Run.checkpoint_minutes=0"


def kill(arguments, moment, count):
    assert exit_code(in_new_process(run_until_killed, arguments, moment, count)) == -signal.SIGKILL


def assert_same_run(first, second):
    assert same(*(read_checkpoint(folder / "checkpoint.safetensors")["model"] for folder in (first, second)))
    assert [results(first)[key] for key in ("scores", "router")] == [
        results(second)[key] for key in ("scores", "router")
    ]
    assert logged(first) == logged(second) and max(logged(second).values()) == 1


CASES = [("recognition", method) for method in METHODS] + [("segmentation", "derpp"), ("planning", "vista")]
CASES += [("skill_rn", "l2p"), ("association", "lwf"), ("grounding", "afd")]


@pytest.mark.parametrize(("scenario", "method"), CASES)
@pytest.mark.slow
def test_a_killed_run_resumes_exactly(data, tmp_path, ce4l, scenario, method):
    more = [EVERY_STEP, *["--bind=AFDPlugin.growth=1000", "--bind=AFDPlugin.threshold=0"] * (method == "afd")]
    whole, broken = (
        run_arguments(scenario, method, data, tmp_path / name, *more, epochs=3) for name in ("whole", "broken")
    )
    ce4l(*whole)
    state = read_checkpoint(tmp_path / "whole/checkpoint.safetensors")
    if method == "afd":
        assert max(ranks.max() for name, ranks in state["model"].items() if name.endswith("ranks")) > 4
    if steps := state["clock"]["train_iterations"]:
        kill(broken, "step", steps // 2 + 1)
        assert read_checkpoint(tmp_path / "broken/checkpoint.safetensors")["mid_task"]
    kill(broken, "save", 2 if method != "joint" else 1)
    assert not (tmp_path / "broken/results.json").exists()
    assert "Resuming after" in ce4l(*broken)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("scenario", "method"),
    [("planning", "derpp"), ("recognition", "l2p"), ("recognition", "er_ace"), ("skill", "joint")],
)
@pytest.mark.slow
def test_a_long_epoch_is_taken_up_where_it_broke_off(data, tmp_path, ce4l, monkeypatch, scenario, method):
    whole, broken = (
        run_arguments(scenario, method, data, tmp_path / name, "--bind=Run.batch_size=1", epochs=1)
        for name in ("whole", "broken")
    )
    ce4l(*whole)
    clock = read_checkpoint(tmp_path / "whole/checkpoint.safetensors")["clock"]
    last = clock["train_epoch_iterations"]
    for step, left in ((clock["train_iterations"] - 3, 4), (3, 2)):  # Twice in the last epoch.
        with monkeypatch.context() as patch:
            interrupt_at(step, patch)
            ce4l(*broken, EVERY_STEP, code=130)
        saved = read_checkpoint(tmp_path / "broken/checkpoint.safetensors")["clock"]
        assert saved["train_epoch_iterations"] == last - left
    interrupt_at(3, monkeypatch)  # It never comes to that.
    assert f"0 epochs, and {last - 2} steps of the next" in ce4l(*broken)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(("declared", "steps_saved"), [(False, 3), (True, 5)])
def test_a_users_plugin_that_watches_epochs_is_saved_between_them(data, tmp_path, monkeypatch, declared, steps_saved):
    class Watcher(Method):
        resumes_mid_epoch = declared

        def before_training_epoch(self, strategy, **kwargs):
            self.steps = 0

    benchmark = SCENARIOS["recognition"](data)
    strategy = make(Naive, benchmark, epochs=2, plugins=[Watcher()])
    CheckpointPlugin(tmp_path / "saved", minutes=0).restore(strategy, benchmark.train_stream)
    interrupt_at(6, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        strategy.train(benchmark.train_stream[0])
    assert read_checkpoint(tmp_path / "saved")["clock"]["train_iterations"] == steps_saved


@pytest.mark.pictures
@pytest.mark.slow
def test_scoring_less_often_keeps_the_final_scores(data, tmp_path, ce4l, monkeypatch):
    ce4l(*run_arguments("recognition", "vista", data, tmp_path / "always"))
    arguments = run_arguments("recognition", "vista", data, tmp_path / "seldom", "--bind=Run.score_every=2")
    interrupt_at(7, monkeypatch)  # In the second task, so that the resumed run stands where none is due.
    ce4l(*arguments, code=130)
    ce4l(*arguments)
    always, seldom = (results(tmp_path / name)["scores"]["test_ego"]["top1"] for name in ("always", "seldom"))
    assert seldom["matrix"] == [[None] * 3, *always["matrix"][1:]] and seldom["final"] == always["final"]
    assert seldom["forgetting"] is None and seldom["average_incremental"] is None
    ce4l("report", tmp_path)
    report = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert report.count("\n## ") == 1 and "VISTA (score\\_every=2)" in report
    assert "Remove Run.score_every" in ce4l(*arguments, "--bind=Run.online=True", code=2)


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 1)])
def test_ctrl_c_or_a_full_disk_leaves_the_last_checkpoint(data, tmp_path, ce4l, monkeypatch, error, code):
    whole, broken = (run_arguments("recognition", "ewc", data, tmp_path / name) for name in ("whole", "broken"))
    ce4l(*whole)

    def save_once(tensors, path, metadata, original=checkpoint_file.save_file):
        original(tensors, path, metadata)
        if (tmp_path / "broken/checkpoint.safetensors").exists():
            os.truncate(path, 100)
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_file, "save_file", save_once)
        ce4l(*broken, code=code)
    assert not list((tmp_path / "broken").glob("*.partial"))
    assert "Resuming after 1 tasks" in ce4l(*broken)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
def test_the_folder_belongs_to_one_run(own, data, tmp_path, ce4l):
    arguments = run_arguments("recognition", "vista", data, tmp_path / "run")
    ce4l(*arguments)
    stored = (tmp_path / "run/results.json").read_bytes()
    assert "already finished" in ce4l(*arguments, f"--data={own}", "--views=exo+ego")
    assert "VISTAPlugin.rank: was 32, now 4" in ce4l(*arguments, "--bind=VISTAPlugin.rank=4", code=2)
    shutil.copy(own / "features/t0_ego0.npy", own / "features/t0_ego1.npy")
    (own / "segments.csv").write_text(
        "\n".join(r for r in (own / "segments.csv").read_text().split() if "t0_ego1" not in r)
    )
    assert "the data's fingerprint: was" in ce4l(*arguments, f"--data={own}", code=2)
    with RunFolder(tmp_path / "run").locked():
        assert "another process is running here" in ce4l(*arguments, code=2)
    assert (tmp_path / "run/results.json").read_bytes() == stored
    (tmp_path / "config.gin").write_text("mine")
    assert "would overwrite" in ce4l(*arguments, f"--out={tmp_path}", code=2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda stored: stored[:-50], "checkpoint is damaged"),
        (lambda stored: stored[:-50] + bytes([stored[-50] ^ 1]) + stored[-49:], "checkpoint is damaged"),
        (lambda stored: stored.replace(b'"format":"3"', b'"format":"4"'), "has format 4, and this version reads 3"),
    ],
)
def test_a_damaged_or_later_checkpoint(data, tmp_path, ce4l, spoil, message):
    arguments, checkpoint = run_arguments("recognition", "er", data, tmp_path), tmp_path / "checkpoint.safetensors"
    ce4l(*arguments)
    (tmp_path / "results.json").unlink()
    checkpoint.write_bytes(spoil(checkpoint.read_bytes()))
    assert message in ce4l(*arguments, code=2)


def test_a_nan_loss_stops_the_run(data, tmp_path, ce4l):
    printed = ce4l(
        *run_arguments("recognition", "finetune", data, tmp_path, "--bind=ContinualRecognition.lr=1e30"), code=1
    )
    assert "loss turned NaN" in printed and not (tmp_path / "results.json").exists()


def test_the_plugin_in_your_own_loop(data, tmp_path):
    benchmark, found = SCENARIOS["planning"](data), []
    for name, stop in (("whole", 3), ("broken", 1), ("broken", 3)):
        torch.manual_seed(0)
        strategy = make(VISTA, benchmark, epochs=2)
        done = CheckpointPlugin(tmp_path / name).restore(strategy, benchmark.train_stream)
        for experience in benchmark.train_stream[done:stop]:
            strategy.train(experience)
        found.append(weights(strategy.model))
    assert done == 1 and same(found[0], found[2])
    other = SCENARIOS["planning"](data, seed=1)
    with pytest.raises(InputError, match=r"seed: was 0, now 1\n(.*\n)*  VISTAPlugin.rank: was 32, now 4"):
        CheckpointPlugin(tmp_path / "whole").restore(make(VISTA, other, epochs=2, rank=4), other.train_stream)
    with pytest.raises(InputError, match="ReplayPlugin has no state_dict"):
        CheckpointPlugin(tmp_path / "x").restore(
            make(Naive, benchmark, plugins=[ReplayPlugin()]), benchmark.train_stream
        )


STORED = ROOT / "tests/stored/format1"


@pytest.mark.parametrize("method", ["vista", "horizon", "derpp"])
def test_runs_stored_in_format_1_still_open(data, tmp_path, ce4l, method):
    """Never write these folders again: a later version must open what this one wrote."""
    folder = shutil.copytree(STORED / method, tmp_path / method)
    stored, expected = results(folder), results(folder, "prediction.json")
    (answer,) = load_run(folder).predict(data / "features/t1_ego2.npy")
    assert answer["label"] == expected["label"] and answer["top5"] == pytest.approx(expected["top5"], abs=1e-4)
    ce4l("report", tmp_path)
    assert f"{stored['scores']['test_ego']['top1']['final']:.2f}" in (tmp_path / "report/report.md").read_text("utf-8")
    (folder / "results.json").unlink()
    assert main(["run", f"--gin={folder}/config.gin", f"--data={data}", f"--out={folder}"]) == 0
    assert results(folder)["cost"]["trainable_parameters"] == stored["cost"]["trainable_parameters"]
    for stream, scores in stored["scores"].items():
        assert results(folder)["scores"][stream]["top1"]["matrix"] == scores["top1"]["matrix"]
