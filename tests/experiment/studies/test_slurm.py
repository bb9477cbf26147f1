"""A grid on Slurm."""

import contextlib
import os
import subprocess
import time
from types import SimpleNamespace

import pytest
import submitit

from ce4l_avalanche.experiment.studies import slurm
from ce4l_avalanche.experiment.studies.grid import Cell

from helpers import SHRINK, need

SMALL = ["--scenarios=recognition", "--epochs=1", "--device=cpu", *(f"--bind={bind}" for bind in SHRINK["recognition"])]


@pytest.fixture
def arrays(monkeypatch):
    """What would have been submitted: each array's parameters and jobs."""
    submitted = []

    class Executor(contextlib.nullcontext):
        def __init__(self, *_, **__):
            super().__init__()
            submitted.append(self)
            self.parameters, self.jobs = {}, []

        def update_parameters(self, **parameters):
            self.parameters |= parameters

        def batch(self):
            return self

        def submit(self, job):
            self.jobs.append(job)
            return SimpleNamespace(job_id=f"{len(submitted)}_0")

    monkeypatch.setattr(submitit, "SlurmExecutor", Executor)
    monkeypatch.setattr(slurm.shutil, "which", str)
    monkeypatch.setattr(slurm, "_array_size", lambda: 2)
    return submitted


def submit(ce4l, data, out, *more):
    return ce4l("grid", "--scenarios=recognition", "--methods=ncm", f"--data={data}", f"--out={out}", "--slurm", *more)


def test_a_grid_larger_than_an_array_becomes_several(data, tmp_path, ce4l, arrays):
    assert "5 runs as Slurm job 1, 2, 3" in submit(ce4l, data, tmp_path, "--seeds", 0, 1, 2, 3, 4, "--jobs=6")
    assert [(len(array.jobs), array.parameters["array_parallelism"]) for array in arrays] == [(2, 2), (2, 2), (1, 2)]


@pytest.mark.parametrize(("more", "gpus"), [([], 1), (["--device=cpu"], None), (["--bind=Run.device='cpu'"], None)])
def test_only_a_run_that_may_use_a_gpu_asks_for_one(data, tmp_path, ce4l, arrays, more, gpus):
    submit(ce4l, data, tmp_path, *more)
    assert arrays[0].parameters.get("gpus_per_node") == gpus


@pytest.mark.parametrize(("minutes", "saves"), [(3, 0.3), (60, 5)])
def test_a_run_saves_before_it_is_requeued(data, tmp_path, ce4l, arrays, minutes, saves):
    submit(ce4l, data, tmp_path, f"--minutes={minutes}")
    (job,) = arrays[0].jobs
    assert job.checkpoint().function is job
    ce4l(*job.cell.words())
    assert f"Run.checkpoint_minutes = {saves}" in (job.cell.out / "config.gin").read_text()


def test_a_failed_run_is_a_failed_job(tmp_path):
    with pytest.raises(RuntimeError, match="exit code 2"):
        slurm.Job(Cell(tmp_path, ["--no-such-flag"]))()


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
    assert slurm._array_size() == 1001
    job = printed.partition("Slurm job ")[2].partition(".")[0]
    assert "ArrayTaskId=1" in subprocess.check_output(["scontrol", "show", "job", f"{job}_1"], text=True)
    deadline = time.monotonic() + 240
    while subprocess.check_output(["squeue", "-h", "-j", job]) and time.monotonic() < deadline:
        time.sleep(1)
    assert "2 runs: 2 finished" in ce4l("grid", "--status", f"--out={tmp_path}")
    assert "Slurm refused" in ce4l("grid", *SMALL, f"--out={tmp_path}", "--slurm", "--sbatch=partition=none", code=2)
