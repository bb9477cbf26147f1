"""A model in use: `ce4l export`, `load_run(...).model`, and the files of `ce4l predict`."""

import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import torch

from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.serving.prediction_files import subtitles

from helpers import ROOT, WIDTH, results, run_arguments

LENGTHS = (1, 2, 3, 9, 33, 500)
ALONE = """
import json, sys
sys.modules["ce4l_avalanche"] = sys.modules["avalanche"] = None
import numpy, torch
answers = {}
for path in json.loads(sys.argv[1]):
    extra = {"ce4l.json": ""}
    model = torch.export.load(path, extra_files=extra).module()
    classes = numpy.array(json.loads(extra["ce4l.json"])["classes"])
    answers[path] = [classes[model(torch.from_numpy(numpy.load(f))).argmax(-1).numpy()].tolist() for f in sys.argv[2:]]
print(json.dumps(answers))
"""


@pytest.fixture
def videos(data, tmp_path):
    rows = np.concatenate([np.load(file) for file in sorted(data.glob("features/*.npy"))])
    for length in LENGTHS:
        np.save(tmp_path / f"{length}.npy", np.roll(rows, 37 * length, 0)[:length])
    return [tmp_path / f"{length}.npy" for length in LENGTHS]


def labels(answer):
    if "segments" in answer:
        return [part["label"] for part in answer["segments"] for _ in range(part["start_row"], part["end_row"])]
    return answer["label"]


@pytest.mark.slow
def test_exports_run_without_the_package_and_answer_as_predict_does(data, videos, tmp_path, ce4l):
    expected = {}
    for scenario, binds in (("segmentation", ["--bind=ContinualSegmentation.stride=2"]), ("recognition", [])):
        for method in ("horizon", "er", "vista"):
            run = tmp_path / scenario / method
            ce4l(*run_arguments(scenario, method, data, run, *binds))
            ce4l("export", run)
            expected[str(run / "model.pt2")] = [labels(answer) for answer in load_run(run).predict(videos)]
            about = results(run, "model.json")
            assert (about["width"], about["rows_per_second"], about["method"]) == (WIDTH, 2, method)
    command = [sys.executable, "-c", ALONE, json.dumps(list(expected)), *videos]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected
    assert len({str(answers) for answers in expected.values()}) > 4


@pytest.mark.slow
def test_a_head_that_pools_over_time_exports(data, videos, tmp_path, ce4l):
    files = "--gin=gin/scenarios/edtcn.gin", "--gin=gin/methods/er.gin"
    ce4l("run", *files, f"--data={data}", "--epochs=1", f"--out={tmp_path}/run")
    ce4l("export", tmp_path / "run")
    model, run = torch.export.load(tmp_path / "run/model.pt2").module(), load_run(tmp_path / "run")
    for video, answer in zip(videos, run.predict(videos), strict=True):
        assert [run.classes[label] for label in model(torch.from_numpy(np.load(video))).argmax(-1)] == labels(answer)


@pytest.mark.slow
def test_an_exported_forecast_reads_the_last_two_seconds(data, videos, tmp_path, ce4l):
    ce4l(*run_arguments("anticipation_verb", "finetune", data, tmp_path / "run", epochs=1))
    ce4l("export", tmp_path / "run", "--out", tmp_path / "next.pt2")
    model, run = torch.export.load(tmp_path / "next.pt2").module(), load_run(tmp_path / "run")
    for video in videos[3:]:
        likeliest = model(torch.from_numpy(np.load(video))).topk(5).indices
        assert [run.classes[label] for label in likeliest] == list(run.predict(video)[0]["top5"])


def test_what_cannot_be_exported_is_refused_and_nothing_is_overwritten(data, tmp_path, ce4l):
    skill = shutil.copytree(ROOT / "tests/stored/format1/finished/skill-l2p", tmp_path / "skill")
    assert "cannot be exported" in ce4l("export", skill, code=2) and not list(skill.glob("model*"))
    old = shutil.copytree(ROOT / "tests/stored/format1/finished/segmentation-horizon", tmp_path / "old")
    assert "did not write it" in ce4l("export", old, "--out", old / "results.pt2", code=2)
    assert "scores" in results(old) and "model.pt2" in ce4l("export", old)


def test_subtitles_by_hand():
    segments = [{"label": "a <b> & c\n\n-->", "start": 0, "end": 59.9996}, {"label": "切", "start": 60, "end": 3661.5}]
    assert subtitles(segments, simulated=False) == (
        "WEBVTT\n\n00:00:00.000 --> 00:01:00.000\na &lt;b&gt; &amp; c --&gt;\n\n00:01:00.000 --> 01:01:01.500\n切\n"
    )


@pytest.mark.slow
def test_a_player_reads_the_subtitles_and_no_output_overwrites_another(data, tmp_path, ce4l):
    ce4l(*run_arguments("segmentation", "horizon", data, tmp_path / "run"))
    inputs = [tmp_path / name for name in ("a/v.npy", "b/v.npy", "a/v-2.npy", "c/v.npy")]
    for path, source in zip(inputs, sorted(data.glob("features/*2.npy")), strict=False):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(source, path)
    out = tmp_path / "out"
    for files in (inputs[:3], inputs[3:], inputs[1:2]):
        ce4l("predict", tmp_path / "run", *files, "--out", out, "--device=cpu")
    answers = [results(out, file.name) for file in out.glob("*.prediction.json")]
    assert sorted(answer["file"] for answer in answers) == sorted(map(str, inputs)) and len(list(out.iterdir())) == 16

    with av.open(out / "v.vtt") as file:
        cues = [
            (bytes(p).decode(), p.pts * p.time_base, (p.pts + p.duration) * p.time_base) for p in file.demux() if p.size
        ]
    assert cues == [
        (part["label"], part["start"], part["end"]) for part in results(out, "v.prediction.json")["segments"]
    ]


def test_a_prediction_that_is_not_a_number_is_refused(data, tmp_path, ce4l):
    ce4l(*run_arguments("recognition", "finetune", data, tmp_path / "run"))
    np.save(tmp_path / "huge.npy", np.full((9, WIDTH), 3e38, "f4"))
    assert "not a number" in ce4l("predict", tmp_path / "run", tmp_path / "huge.npy", "--out", tmp_path / "out", code=2)
    assert not (tmp_path / "out").exists()
