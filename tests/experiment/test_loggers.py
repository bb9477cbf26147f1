"""`Run.loggers`."""

import json
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from helpers import read_csv, results, run_arguments

MINE = """
from avalanche.logging import BaseLogger

class Lines(BaseLogger):
    def __init__(self, path):
        super().__init__()
        self.file = open(path, "w")

    def log_single_metric(self, name, value, x_plot):
        print(name, value, file=self.file)

    def close(self):
        self.file.close()
"""


def test_avalanches_and_the_users_loggers_get_the_scores_and_are_no_part_of_the_run(data, tmp_path, ce4l):
    (tmp_path / "lines.py").write_text(MINE)
    run = run_arguments("recognition", "finetune", data, tmp_path / "run")
    loggers = ["Run.loggers=[@CSVLogger, @Lines(), @InteractiveLogger]", f"Lines.path='{tmp_path / 'log'}'"]
    ce4l(*run, f"--import={tmp_path / 'lines.py'}", *(f"--bind={bind}" for bind in loggers))
    final = results(tmp_path / "run")["scores"]["test_ego"]["top1"]["final"]
    assert f"test_ego/top1/average {final}" in (tmp_path / "log").read_text()
    assert len(read_csv(tmp_path / "run/csv/training_results.csv")) == 1 + 3 * 2
    assert "already finished" in ce4l(*run)
    assert "subclass of Avalanche's BaseLogger" in ce4l(*run, "--bind=Run.loggers=[@ERPlugin]", code=2)


def records(path):
    """After a header of 7 bytes, the file is LevelDB's log: pieces that never cross a multiple of 32 KiB."""
    data, place, whole = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (room := -place % 2**15) and room < 7:
            place += room
        _, length, kind = struct.unpack_from("<IHB", data, place)
        whole += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


@pytest.mark.pictures
@pytest.mark.slow
def test_weights_and_biases_offline(data, tmp_path, ce4l, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    binds = ["--bind=Run.loggers=[@WandBLogger]", "--bind=WandBLogger.params={'mode': 'offline'}"]
    ce4l(*run_arguments("recognition", "finetune", data, tmp_path / "run", *binds))
    (file,) = (tmp_path / "run/wandb").glob("offline-run-*/*.wandb")
    rows = [{"/".join(i.nested_key) or i.key: json.loads(i.value_json) for i in r.history.item} for r in records(file)]
    curve = {
        row["step/test_ego/top1/average"]: row["test_ego/top1/average"]
        for row in rows
        if "test_ego/top1/average" in row
    }
    assert curve == dict(enumerate(results(tmp_path / "run")["scores"]["test_ego"]["top1"]["incremental"], 1))
    assert sum("loss/train" in row for row in rows) == 3 * 2 and list(file.parent.rglob("*.png"))
