import os
import shlex
import shutil
import subprocess
import time

from ce4l_avalanche.experiment.studies.grid import Cell

from helpers import SHRINK, edit, need, results

SMALL = ["--scenarios=recognition", "--epochs=1", "--device=cpu", *(f"--bind={bind}" for bind in SHRINK["recognition"])]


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


def test_a_time_out_requeues_the_same_run(tmp_path):
    cell = Cell(tmp_path, ["--seed=1"])
    assert cell.checkpoint().function is cell


def test_a_grid_on_slurm(data, tmp_path, ce4l):
    need(os.environ.get("CE4L_TEST_SLURM"), "the private Slurm of .ci/slurm.sh")
    printed = ce4l(
        "grid",
        *SMALL,
        "--methods",
        "er",
        "vista",
        f"--data={data}",
        f"--out={tmp_path}",
        "--slurm",
        "--sbatch=partition=main",
    )
    job = printed.partition("Slurm job ")[2].partition(".")[0]
    assert "ArrayTaskId=1" in subprocess.check_output(["scontrol", "show", "job", f"{job}_1"], text=True)
    deadline = time.monotonic() + 240
    while subprocess.check_output(["squeue", "-h", "-j", job]) and time.monotonic() < deadline:
        time.sleep(1)
    assert "2 runs: 2 finished" in ce4l("grid", "--status", f"--out={tmp_path}")
    assert "Slurm refused" in ce4l("grid", *SMALL, f"--out={tmp_path}", "--slurm", "--sbatch=partition=none", code=2)
