"""The files in a run's folder."""

import os
import time

from ce4l_avalanche.experiment.store import checkpoint_file
from ce4l_avalanche.experiment.store.events import RunLogger

from helpers import logged, run_arguments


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


def test_tensorboards_thread_never_sleeps_for_long(tmp_path):
    with RunLogger(tmp_path).writer as writer:
        writer.add_scalar("loss", 1.0, 7)
        deadline = time.monotonic() + 10
        while not logged(tmp_path) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert logged(tmp_path) == {("loss", 7): 1} and writer.flush_secs == 1
