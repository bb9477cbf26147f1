"""Runs in several CPU processes, against the same runs in one."""

import os
import subprocess
import sys

import pytest
import torch
from small_pictures import SmallViT, on_pictures, timm_binds, write_cifar
from teams import in_team

from ce4l_avalanche.engine import processes
from ce4l_avalanche.engine.processes import require_shareable
from ce4l_avalanche.errors import InputError
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint
from ce4l_avalanche.experiment.studies.slurm import command_for
from ce4l_avalanche.models.team import TEAM

from helpers import (
    OURS,
    SCENARIOS,
    leaves,
    logged,
    make,
    results,
    run_arguments,
)

SGD = "--bind=Recipe.optimizer=@SGD"
"""Adam would blow the rounding of a gradient near zero up to a whole step."""


def on_backbone(method, folder, *more):
    """Its tasks of 15 end in a batch of one, so a process is left without a sample."""
    data = write_cifar(folder / "cifar", train=5, test=2)
    binds = ["Run.batch_size=7", "Run.stream=@ByClass()", "ByClass.step=3", "Run.eval_batch_size=5", *more]
    return run_arguments(
        "recognition", method, data, "unset", *timm_binds(folder), SGD, *(f"--bind={b}" for b in binds)
    )


def assert_same_run(found, expected):
    states = [read_checkpoint(folder / "checkpoint.safetensors") for folder in (found, expected)]
    torch.testing.assert_close(states[0]["model"], states[1]["model"], atol=2e-4, rtol=2e-3)
    assert leaves(results(found)["scores"]) == pytest.approx(leaves(results(expected)["scores"]), abs=1e-3)
    assert logged(found) == logged(expected)


@pytest.mark.slow
def test_two_processes_give_the_weights_and_scores_of_one(data, tmp_path, ce4l):
    cases = [
        on_backbone("dualprompt", tmp_path, "ContinualRecognition.class_weights={'ant': 5}"),
        on_backbone("vista_prompt", tmp_path),
        on_backbone("lora", tmp_path, "Run.plugins=[@LoRAPlugin, @EWCPlugin, @DERppPlugin]", "EWCPlugin.weight=10"),
        on_backbone("lwf", tmp_path, "ContinualRecognition.train_backbone=True"),
        on_backbone("horizon", tmp_path, "HorizonPlugin.adapt_encoder=True"),
        run_arguments("association", "er", data, "unset", SGD, "--bind=Run.batch_size=11", epochs=1),
        run_arguments("qa", "afd", data, "unset", SGD, "--bind=Run.tasks=['a','b']", "--views=ego", epochs=1),
        run_arguments("segmentation", "horizon", data, "unset"),
        run_arguments("recognition", "fecam", data, "unset", "--bind=Run.batch_size=64"),
        run_arguments("recognition", "slda", data, "unset"),
    ]
    cases[1] = [word.replace("@ByClass()", "@SiBlurry()") for word in cases[1] if "ByClass.step" not in word]
    commands = [[*case, f"--out={tmp_path}/two{number}"] for number, case in enumerate(cases)]
    assert in_team(2, tmp_path / "store", commands) == [0, 0]
    for number, case in enumerate(cases):
        ce4l(*case, f"--out={tmp_path}/one{number}")
        assert_same_run(tmp_path / f"two{number}", tmp_path / f"one{number}")
    for rank, share in enumerate([4, 3]):
        assert {(share, 7), (1, 1)} <= set(torch.load(tmp_path / f"store-seen{rank}"))


@pytest.mark.slow
def test_a_killed_process_ends_the_run_which_resumes_with_another_number(tmp_path, ce4l):
    arguments = on_backbone("coda_prompt", tmp_path, "Run.checkpoint_minutes=0")
    command = [*arguments, f"--out={tmp_path}/several"]
    assert in_team(2, tmp_path / "first", [command], last_killed_in_step=9) == [1, -9]
    assert read_checkpoint(tmp_path / "several/checkpoint.safetensors")["clock"]["train_iterations"] == 9
    assert in_team(3, tmp_path / "second", [command]) == [0, 0, 0]
    ce4l(*arguments, f"--out={tmp_path}/one")
    assert_same_run(tmp_path / "several", tmp_path / "one")


LOOPBACK_UP = """import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
os.execv(sys.argv[1], sys.argv[1:])"""


@pytest.mark.slow
def test_torchrun_as_a_slurm_job_starts_it(data, tmp_path):
    """torchrun's store listens on every interface, so it gets a network that has only the loopback."""
    apart = ["unshare", "--net", "--map-root-user"]
    if sys.platform != "linux" or subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    command = command_for(run_arguments("recognition", "ncm", data, tmp_path), 2)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*apart, sys.executable, "-c", LOOPBACK_UP, *command],
        capture_output=True,
        text=True,
        env=environment,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Results are in") == 1 and results(tmp_path)["headline"]["value"] > 90


def test_what_cannot_be_shared_is_refused(data, tmp_path, monkeypatch):
    class WithBatchNorm(SmallViT):
        def __init__(self):
            super().__init__()
            self.vit.fc_norm = torch.nn.BatchNorm1d(24).eval()

    normed = on_pictures(write_cifar(tmp_path), backbone=WithBatchNorm, train_backbone=True)
    monkeypatch.setattr(TEAM, "size", 2)
    for benchmark, cause in [(SCENARIOS["recognition"](data), "head on stored features"), (normed, "BatchNorm")]:
        with pytest.raises(InputError, match=cause):
            require_shareable(make(OURS["er"], benchmark))


def test_processes_that_draw_different_batches_stop(tmp_path, monkeypatch):
    benchmark = on_pictures(write_cifar(tmp_path))
    strategy = make(OURS["er"], benchmark)
    monkeypatch.setattr(TEAM, "size", 2)
    monkeypatch.setattr(processes, "from_each", lambda own: [own, "other labels"])
    with pytest.raises(InputError, match="differ in their batches"):
        strategy.train(benchmark.train_stream[0])
