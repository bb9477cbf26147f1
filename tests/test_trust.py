"""Runs whose scores and files can be relied on, whatever happened to the data, the cache or the process."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from avalanche.training import Naive

from ce4l_avalanche.experiment.store import checkpoint_file
from ce4l_avalanche.experiment.store.events import RunLogger
from ce4l_avalanche.experiment.store.folder import RunFolder

from helpers import SHRINK, edit, logged, results, run_arguments, write_csv

GRID = ["grid", "--scenarios=recognition", "--methods=finetune", *(f"--bind={bind}" for bind in SHRINK["recognition"])]


def test_the_fingerprint_tells_files_of_one_name_apart(own, tmp_path, ce4l):
    for folder, video in (("expert", "t0_ego2"), ("novice", "t0_exo2")):
        (own / "features" / folder).mkdir()
        (own / f"features/{video}.npy").rename(own / f"features/{folder}/try.npy")
        for table in ("videos.csv", "segments.csv"):
            (own / table).write_text((own / table).read_text().replace(video, f"{folder}/try"))
    edit(own / "videos.csv", "novice/try,a,exo", "novice/try,a,ego")
    arguments = run_arguments("skill", "finetune", own, tmp_path / "run", epochs=1)
    training = [["better", "worse"], ["t0_ego0", "t0_ego1"]]
    write_csv(own / "pairs.csv", [*training, ["expert/try", "novice/try"]])
    ce4l(*arguments)
    write_csv(own / "pairs.csv", [*training, ["novice/try", "expert/try"]])
    assert "fingerprint" in ce4l(*arguments, code=2)


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
def test_a_damaged_cache_is_rebuilt(data, tmp_path, ce4l, monkeypatch, scenario):
    monkeypatch.setenv("CE4L_CACHE", str(tmp_path / "cache"))
    ce4l(*run_arguments(scenario, "horizon", data, tmp_path / "clean"))
    files = [file for file in (tmp_path / "cache").rglob("*.*") if file.stat().st_size]
    assert len(files) >= 2
    for number, file in enumerate(files):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
        (abandoned := file.with_name("killed.partial")).touch()
        ce4l(*run_arguments(scenario, "horizon", data, tmp_path / str(number)))
        assert results(tmp_path / str(number))["scores"] == results(tmp_path / "clean")["scores"]
        assert not abandoned.exists()


def test_files_follow_the_umask_and_leftovers_go(data, tmp_path, ce4l):
    arguments = run_arguments("recognition", "finetune", data, tmp_path)
    before = os.umask(0o027)
    try:
        ce4l(*arguments)
    finally:
        os.umask(before)
    files = set(tmp_path.iterdir())
    assert {file.stat().st_mode & 0o777 for file in files if file.name != ".lock"} == {0o640}
    (tmp_path / "checkpoint.safetensors.saving").mkdir()
    for name in ("checkpoint.safetensors.saving/.tmpAbc123", ".tmpAbc123", "results.json.partial"):
        (tmp_path / name).touch()
    ce4l(*arguments)
    assert set(tmp_path.iterdir()) == files


def test_an_unreadable_checkpoint_is_not_called_damaged(data, tmp_path, ce4l, monkeypatch):
    """The tests may run as root, whom no mode stops."""
    ce4l(*run_arguments("recognition", "finetune", data, tmp_path))
    opening = type(tmp_path).open

    def refuse(path, *arguments, **options):
        if path.suffix == ".safetensors":
            raise PermissionError(13, "Permission denied", str(path))
        return opening(path, *arguments, **options)

    monkeypatch.setattr(type(tmp_path), "open", refuse)
    monkeypatch.setattr(checkpoint_file, "safe_open", lambda path, *_, **__: refuse(tmp_path / path))
    printed = ce4l("predict", tmp_path, data / "features/t0_ego2.npy", "--out", tmp_path / "out", code=2)
    assert "Permission denied" in printed and "damaged" not in printed and "elete" not in printed


def test_tensorboard_has_no_thread_to_wait_for(tmp_path):
    before = threading.active_count()
    writer = RunLogger(tmp_path).writer
    writer.add_scalar("loss", 1.0, 7)
    assert threading.active_count() == before and logged(tmp_path) == {("loss", 7): 1}
    writer.close()


def test_lack_of_memory_and_a_mistyped_home_get_a_message(data, tmp_path, ce4l, monkeypatch):
    for option in ("--data", "--out", "--gin", "--features"):
        assert "~nosuchuser" in ce4l(
            *run_arguments("recognition", "er", data, tmp_path, f"{option}=~nosuchuser/x"), code=2
        )
    monkeypatch.setattr(Naive.__mro__[1], "backward", lambda _: torch.empty(2**50))
    assert "out of memory" in ce4l(*run_arguments("recognition", "finetune", data, tmp_path), code=1)


def test_a_grid_overrides_nothing_silently_and_queues_only_what_can_start(data, tmp_path, ce4l):
    grid = [*GRID, f"--data={data}", f"--out={tmp_path}", "--dry-run"]
    printed = ce4l(*grid, "--sweep=Run.seed=[3, 4]")
    assert "--seed=3" in printed and "--seed=4" in printed and "2 runs" in printed
    for clash in (["--sweep=Run.seed=[3, 4]", "--seeds=1"], ["--bind=Run.epochs=3", "--epochs=1"]):
        assert "no effect" in ce4l(*grid, *clash, code=2)
    for hopeless in ("--views=top", "--bind=Run.tasks=['nope']", "--methods=afd"):
        assert "could not start" in ce4l(*grid, hopeless, code=2)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_a_grid_stops_its_runs(data, tmp_path, ce4l, stop):
    options = [f"--data={data}", f"--out={tmp_path}", "--epochs=100000", "--seeds", "0", "1", "--device=cpu"]
    first = RunFolder(tmp_path / "recognition/finetune/all/seed0")

    def wait_until(condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with subprocess.Popen([sys.executable, "-m", "ce4l_avalanche", *GRID, *options]) as grid:
        try:
            wait_until(first.events, 180)
        finally:
            grid.send_signal(stop)
        assert grid.wait(20) == (130 if stop == signal.SIGTERM else -stop)
    wait_until(lambda: not first.is_busy(), 20)
    assert "2 runs: 1 interrupted, 1 pending" in ce4l("grid", "--status", f"--out={tmp_path}")
