"""`ce4l grid` on this machine."""

import os
import shlex
import shutil
import signal
import time

import pytest

from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment.store.folder import RunFolder
from ce4l_avalanche.experiment.studies.grid import Cell

from helpers import SHRINK, edit, exit_code, results, run_arguments, start_command

SMALL = ["--scenarios=recognition", "--epochs=1", "--device=cpu", *(f"--bind={bind}" for bind in SHRINK["recognition"])]


@pytest.mark.slow
def test_the_papers_study(tmp_path, ce4l):
    lines = ce4l("grid", "--preset=paper", "--dry-run", "--out", tmp_path / "runs").splitlines()
    assert lines[-1] == "486 runs: 486 pending" and len(set(lines)) == 487 and not (tmp_path / "runs").exists()


def test_a_sweep_multiplies_only_the_runs_that_use_it(tmp_path, ce4l):
    grid = ["grid", *SMALL, "--methods", "er", "vista", "--dry-run", "--out", tmp_path / "a b; c"]
    *lines, _ = ce4l(*grid, "--sweep=VISTAPlugin.router=['knn', 'gmm']").splitlines()
    commands = [shlex.split(line) for line in lines]
    assert [command[-1].split(os.sep)[-5::2] for command in commands[:1]] == [["a b; c", "er", "seed0"]]
    assert [sum("router=" in word for word in command[:-1]) for command in commands] == [0, 1, 1]
    assert "no run here uses EWCPlugin" in ce4l(*grid, "--sweep=EWCPlugin.weight=[1, 2]", code=2)
    assert "rank is 0" in ce4l(*grid, "--sweep=VISTAPlugin.rank=[1, 0]", code=2)


@pytest.mark.slow
def test_one_failure_does_not_stop_the_rest_and_finished_runs_are_skipped(own, tmp_path, ce4l, monkeypatch):
    grid = ["grid", *SMALL, "--methods=finetune", f"--data={own}", f"--out={tmp_path}", "--jobs=2"]
    (tmp_path / "recognition/finetune/exo/seed0").mkdir(parents=True)
    (tmp_path / "recognition/finetune/exo/seed0/config.gin").touch()
    assert "2 runs: 1 failed, 1 finished" in ce4l(*grid, "--views", "exo", "ego", code=1)
    assert "would overwrite" in ce4l("grid", "--status", f"--out={tmp_path}")
    assert results(tmp_path / "recognition/finetune/ego/seed0")["views"] == "ego"
    monkeypatch.setattr(Cell, "__call__", None)
    assert "1 runs: 1 finished" in ce4l(*grid, "--views=ego")
    assert "1 runs: 1 different" in ce4l(*grid, "--views=ego", "--epochs=9", "--status")
    moved = shutil.copytree(own, tmp_path / "moved")
    assert "1 runs: 1 finished" in ce4l(*grid, "--views=ego", f"--data={moved}", "--status")
    edit(own / "segments.csv", "step_0", "step_1")
    assert "1 runs: 1 different" in ce4l(*grid, "--views=ego", "--status")


GRID = ["grid", "--scenarios=recognition", "--methods=finetune", *(f"--bind={bind}" for bind in SHRINK["recognition"])]


def test_a_grid_overrides_nothing_silently_and_queues_only_what_can_start(data, tmp_path, ce4l):
    grid = [*GRID, f"--data={data}", f"--out={tmp_path}", "--dry-run"]
    printed = ce4l(*grid, "--sweep=Run.seed=[3, 4]")
    assert "--seed=3" in printed and "--seed=4" in printed and "2 runs" in printed
    for clash in (["--sweep=Run.seed=[3, 4]", "--seeds=1"], ["--bind=Run.epochs=3", "--epochs=1"]):
        assert "no effect" in ce4l(*grid, *clash, code=2)
    for hopeless in ("--views=top", "--bind=Run.tasks=['nope']", "--methods=afd"):
        assert "could not start" in ce4l(*grid, hopeless, code=2)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_stopping_a_grid_stops_its_runs(data, tmp_path, ce4l, stop):
    options = [f"--data={data}", f"--out={tmp_path}", "--epochs=100000", "--seeds", "0", "1", "--device=cpu"]
    first = RunFolder(tmp_path / "recognition/finetune/all/seed0")

    def wait_until(condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    grid = start_command(*GRID, *options, log=tmp_path / "log")
    try:
        wait_until(first.events, 180)
    finally:
        os.kill(grid.pid, stop)
    assert exit_code(grid, 20) == (130 if stop == signal.SIGTERM else -stop)
    wait_until(lambda: not first.is_busy(), 20)
    assert "2 runs: 1 interrupted, 1 pending" in ce4l("grid", "--status", f"--out={tmp_path}")


@pytest.mark.slow
def test_a_run_that_another_process_holds_has_not_failed(data, tmp_path):
    cell = Cell(tmp_path, run_arguments("recognition", "finetune", data, tmp_path)[1:])
    with RunFolder(tmp_path).locked():
        assert cell(lambda arguments, _: main(arguments)) == 2
    assert cell.status() == "interrupted"
