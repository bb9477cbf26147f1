"""Segmentation that sees only so far ahead, scored and live."""

import gc
import itertools
import json

import numpy as np
import pytest
import torch
from torch import nn

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualSegmentation
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.serving import live
from ce4l_avalanche.models import ASFormer
from ce4l_avalanche.models.heads.contract import sees_the_future
from ce4l_avalanche.models.step_order import FixedLag, best_path

from footage import data_folder
from helpers import results, run_arguments, write_csv

AIDS = ["--bind=ContinualSegmentation.viterbi=True", "--bind=ContinualSegmentation.centre=0.5"]
CASES = [
    ("horizon", 5, 1, []),
    ("horizon", 0, 1, []),
    ("horizon", 3, 2, []),
    ("slda", 4, 1, []),
    ("ranpac", 5, 1, [*AIDS, "--bind=RanPACPlugin.size=32"]),
    ("er", 0, 1, ["--bind=Run.batch_size=2"]),
    ("derpp", 5, 1, [*AIDS, "--bind=Run.batch_size=3", "--bind=Run.eval_batch_size=2"]),
    ("vista", 3, 2, ["--bind=VISTAPlugin.new_classes=True"]),
    ("l2p", 2, 1, []),
]


@pytest.mark.parametrize(("method", "steps", "stride", "more"), CASES)
def test_the_future_changes_nothing_and_live_labels_are_the_scored_ones(
    data, tmp_path, ce4l, method, steps, stride, more
):
    seconds = steps * stride / 2  # The data has two rows a second.
    binds = [f"--bind=ContinualSegmentation.lookahead={seconds}", f"--bind=ContinualSegmentation.stride={stride}"]
    ce4l(*run_arguments("segmentation", method, data, tmp_path, *binds, *more))
    run = load_run(tmp_path)
    with torch.no_grad():
        assert not sees_the_future(run.model, 60, 12, ahead=steps)
        assert not steps or sees_the_future(run.model, 60, 12, ahead=steps - 1 - (steps // 2))

    stream = run.live()
    for scored in results(tmp_path, "test_predictions.json")["streams"]["test_ego"]:
        rows = np.load(data / f"features/{scored['video']}.npy")
        given = [stream.step(row) for row in rows]
        assert sum(map(len, given)) >= len(rows) - steps * stride - stride + 1
        expected = [run.classes[label] for label, count in scored["predicted"] for _ in range(count)]
        assert [*itertools.chain(*given), *stream.finish()] == expected
    assert len([*stream.step(rows[0]), *stream.finish()]) == 1 and not stream.finish()


@pytest.mark.parametrize("method", ["horizon", "finetune"])
def test_what_it_keeps_does_not_grow(data, tmp_path, ce4l, method):
    ce4l(*run_arguments("segmentation", method, data, tmp_path, "--bind=ContinualSegmentation.lookahead=2", *AIDS))
    stream, sizes = load_run(tmp_path).live(), []
    for _ in range(3):
        for row in np.random.default_rng(0).normal(size=(100, 12)):
            stream.step(row)
        sizes.append(sum(type(value) is torch.Tensor for value in gc.get_objects()))
    assert sizes[2] <= sizes[1]


@pytest.mark.parametrize("seed", range(5))
def test_fixed_lag_against_decoding_every_beginning(seed):
    rng = np.random.default_rng(seed)
    scores, transitions, lag = rng.normal(size=(15, 4)), rng.normal(size=(4, 4)), seed * seed
    decoder = FixedLag(transitions, lag)
    labels = [label for step in scores for label in decoder.step(step)] + decoder.finish()
    assert labels == [best_path(scores[: t + lag + 1], transitions)[t] for t in range(15)]


class Backwards(nn.Linear):
    causal = True

    def forward(self, x):
        return super().forward(x + x.roll(-1, 1))


def test_what_cannot_comply_is_refused(data, tmp_path, ce4l):
    for head, cause in ((ASFormer, "does not say that it is causal"), (Backwards, "later steps change its output")):
        with pytest.raises(InputError, match=cause):
            ContinualSegmentation(data, lookahead=1, head=head).make_model()
    ce4l(*run_arguments("segmentation", "ncm", data, tmp_path))
    assert "trained with a lookahead" in ce4l("live", tmp_path, data / "features/t0_ego0.npy", code=2)


ENCODER = """
from ce4l_avalanche.data import Encoder, Preprocessing
class Bars(Encoder):
    preprocessing = Preprocessing(size=12, mode="squash")
    window = 2
    def forward(self, pixels):
        return pixels.mean((1, 2, 3))
"""


@pytest.mark.slow
def test_a_video_and_a_camera(tmp_path, ce4l, monkeypatch):
    folder = data_folder(tmp_path / "d", ["a", "b", "c"], seconds=8)
    write_csv(
        folder / "segments.csv",
        [["video", "start", "end", "label"], *([v, t, t + 2, t % 4] for v in "abc" for t in (0, 2, 4, 6))],
    )
    (tmp_path / "bars.py").write_text(ENCODER)
    ce4l("extract", folder, f"--encoder={tmp_path}/bars.py:Bars", "--window=4", "--step-seconds=0.4")
    with pytest.raises(InputError, match=r"sees 0\.4 s ahead"):
        ContinualSegmentation(folder, lookahead=0.2)
    ce4l(
        *run_arguments("segmentation", "horizon", folder, tmp_path / "run", "--bind=ContinualSegmentation.lookahead=1")
    )
    run = load_run(tmp_path / "run", [tmp_path / "bars.py"])
    assert run.model.lookahead == 3

    def watched(*source):
        return ce4l("live", tmp_path / "run", *source, f"--import={tmp_path}/bars.py")

    events = [json.loads(line) for line in watched(folder / "videos/a.mp4").splitlines()]
    segments = run.predict(folder / "videos/a.mp4")[0]["segments"]
    assert [(e["start"], e["label"]) for e in events] == [(s["start"], s["label"]) for s in segments] and len(
        events
    ) > 2
    assert all(0 <= event["at"] - event["start"] < 0.61 for event in events)
    monkeypatch.setattr(live, "BEHIND_SECONDS", -9)
    printed = watched("testsrc=s=96x64:r=10:d=2", "--format=lavfi")
    assert '"start": 0.0' in printed and "does not keep up" in printed
