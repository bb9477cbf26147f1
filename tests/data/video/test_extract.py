"""`ce4l extract`, with encoders whose features are the frames' own numbers."""

import json
import os
import shutil
import sys
import tracemalloc
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from ce4l_avalanche.benchmarks import ContinualAssociation, ContinualRecognition
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.video.extract import Request, extract
from ce4l_avalanche.experiment import load_run

from footage import BarReader, bars, data_folder, ffmpeg, write_video
from helpers import ROOT, exit_code, need_download, read_csv, results, run_arguments, shared, start_command, write_csv

READER, WINDOWS = "--encoder=footage:BarReader", "--encoder=footage:WindowReader"


def rows(root, name):
    return np.load(root / "features" / f"{name}.npy").squeeze().tolist()


@pytest.fixture
def root(tmp_path):
    return data_folder(tmp_path / "data", ["a", "b", "c"])


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_videos_that_share_batches_keep_their_own_rows(root, ce4l, batch, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    ce4l("extract", root, READER, f"--batch-size={batch}")
    assert [rows(root, name) for name in "abc"] == [list(range(first, first + 50, 5)) for first in (0, 1000, 2000)]


def test_bad_videos_are_named_and_the_others_extracted(tmp_path, ce4l):
    root = data_folder(tmp_path / "data", ["good", "empty", "cut", "twice"], seconds=4)
    os.truncate(root / "videos/empty.mp4", 0)
    os.truncate(root / "videos/cut.mp4", 2000)
    shutil.copy(root / "videos/twice.mp4", root / "videos/twice.MOV")
    for command in (("extract", root, READER), ("check", root)):
        printed = ce4l(*command, code=2)
        for fault in ("empty.mp4: video file is empty", "cut.mp4: video is truncated", "both fit the video 'twice'"):
            assert fault in printed
    assert [path.name for path in (root / "features").glob("*.npy")] == ["good.npy"]


def test_extraction_resumes_records_its_encoder_and_feeds_a_run(root, tmp_path, ce4l):
    assert "run `ce4l extract`" in ce4l("check", root)
    assert "3 videos extracted" in ce4l("extract", root, READER)
    os.truncate(root / "features/b.npy", 140)
    assert "1 videos extracted, 2 up to date" in ce4l("extract", root, READER)
    assert "was extracted with fps 5.0, not 2.0" in ce4l("extract", root, READER, "--fps=2", code=2)
    # Frame numbers count the video's 25 frames a second, not the features' 5.
    assert [(s.span.start, s.span.stop) for s in open_layout(root).segments().items[:2]] == [(0, 5), (5, 10)]
    ce4l(*run_arguments("recognition", "finetune", root, tmp_path / "run"))
    from_video, from_features = load_run(tmp_path / "run").predict([root / "videos/b.mp4", root / "features/b.npy"])
    assert from_video["top5"] == pytest.approx(from_features["top5"])
    (root / "features/extraction.json").unlink()
    assert "already holds features from elsewhere" in ce4l("extract", root, READER, code=2)


def test_predict_imports_an_encoder_only_when_asked(root, tmp_path, ce4l):
    (tmp_path / "mine.py").write_text("from footage import BarReader\nclass Mine(BarReader): pass")
    ce4l("extract", root, f"--encoder={tmp_path}/mine.py:Mine")
    ce4l(*run_arguments("recognition", "finetune", root, tmp_path / "run"))
    del sys.modules["mine"]
    predict = ("predict", tmp_path / "run", root / "videos/a.mp4", f"--out={tmp_path}")
    assert "--import mine" in ce4l(*predict, code=2)
    assert "label" in ce4l(*predict, f"--import={tmp_path}/mine.py")


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ([], [0, 0, 0, 12], [0, 12, 25, 37]),
        (["--window=3", "--step-seconds=0.2"], [0, 0, 5], [20, 25, 30]),
        (["--window=3", "--step-seconds=0.2", "--causal"], [0, 0, 0], [15, 20, 25]),
    ],
)
def test_windows_by_hand(root, ce4l, options, first, second):
    ce4l("extract", root, WINDOWS, "--fps=1", *options)
    assert rows(root, "a") == [first, second]
    (root / "features/a.npy").unlink()
    ce4l("extract", root, WINDOWS, "--fps=1")  # The folder's own window is kept.
    assert rows(root, "a") == [first, second]
    assert "was extracted with frames" in ce4l("extract", root, WINDOWS, "--fps=1", "--window=9", code=2)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.slow
def test_anticipation_says_when_rows_see_ahead(tmp_path, ce4l, causal):
    root = data_folder(tmp_path / "data", ["a", "b", "c"], seconds=8)
    ce4l("extract", root, WINDOWS, *["--causal"] * causal)
    printed = ce4l(*run_arguments("anticipation_verb", "finetune", root, tmp_path / "run", "--bind=Run.batch_size=2"))
    assert ("sees 0.5 s ahead" in printed) != causal


def test_frame_numbers_land_on_their_frames_at_a_variable_rate(root, ce4l):
    write_video(root / "videos/a.mp4", [*np.arange(25) / 25, *(1 + np.arange(25) / 5)])
    ce4l("extract", root, READER)
    labelled = [rows(root, "a")[s.span.start : s.span.stop] for s in open_layout(root).segments().items[:2]]
    assert labelled[0] == [0, 5, 10, 15, 20]
    assert labelled[1][:24] == list(range(25, 49))
    header, *listed = read_csv(root / "videos.csv")
    write_csv(root / "videos.csv", [[*header, "fps"], *([*row, 25] for row in listed)])
    assert [(s.span.start, s.span.stop) for s in open_layout(root).segments().items[:2]] == [(0, 5), (5, 10)]


def test_files_are_found_in_any_form_and_no_name_collides(tmp_path, ce4l):
    names = ["extraction", "SIMULATED", "ce4l-records", "café", "Tea", "v1.2", "frames"]
    root = data_folder(tmp_path / "data", names)
    videos = root / "videos"
    (videos / "café.mp4").rename(videos / unicodedata.normalize("NFD", "café.MTS"))
    (videos / "Tea.mp4").rename(videos / "TEA.insv")
    (videos / "TEA.srt").write_text("subtitles")
    (videos / "frames.mp4").unlink()
    (videos / "frames").mkdir()
    for number in range(50):
        Image.fromarray(bars(2000 + number)).save(videos / "frames" / f"{number:05}.jpg")
    header, *listed = read_csv(root / "videos.csv")
    write_csv(root / "videos.csv", [[*header, "fps"], *([*row, 25] for row in listed)])
    assert "7 videos extracted" in ce4l("extract", root, READER)
    assert "7 up to date" in ce4l("extract", root, READER)
    assert [rows(root, name)[1] for name in names] == [5, 1005, 2005, 3005, 5, 1005, 2005]
    assert not ContinualRecognition(root).simulated


def test_frame_numbers_need_the_videos_record_under_any_form_of_its_id(tmp_path, ce4l):
    root = data_folder(tmp_path / "data", ["café", "b", "c"])
    ce4l("extract", root, READER)
    for table in ("videos.csv", "segments.csv"):
        (root / table).write_text((root / table).read_text().replace("café", unicodedata.normalize("NFD", "Café")))
    assert [(s.span.start, s.span.stop) for s in open_layout(root).segments().items[:2]] == [(0, 5), (5, 10)]
    assert "3 up to date" in ce4l("extract", root, READER)
    shutil.rmtree(root / "features/ce4l-records")
    assert "has lost its record" in ce4l("check", root, code=2)
    assert "3 videos extracted" in ce4l("extract", root, READER)


def test_ids_may_differ_in_letter_case_alone(tmp_path, ce4l):
    root = data_folder(tmp_path / "data", ["a", "A"])
    for shard in "01":
        assert "1 videos extracted" in ce4l("extract", root, READER, f"--shard={shard}/2")
    assert [rows(root, name)[0] for name in "aA"] == [0, 1000]
    assert "2 up to date" in ce4l("extract", root, READER)


def test_a_changed_video_is_named_and_a_copied_one_is_not(root, tmp_path, ce4l):
    ce4l("extract", root, READER)
    os.utime(root / "videos/a.mp4", (0, 0))
    write_video(root / "videos/b.mp4", np.arange(50) / 25, first=77)
    for command in (("check", root), run_arguments("recognition", "finetune", root, tmp_path / "run")):
        assert "1 videos differ from those that their features were extracted from: b.mp4" in ce4l(*command)
    assert "1 videos extracted" in ce4l("extract", root, READER)
    assert rows(root, "b")[0] == 77
    os.truncate(root / "videos/b.mp4", 900)
    assert "that it replaced were removed" in ce4l("extract", root, READER, code=2)
    assert not (root / "features/b.npy").exists()


@pytest.mark.slow
def test_shards_at_once_fill_one_folder(tmp_path, ce4l):
    root = data_folder(tmp_path / "data", list("abcde"))
    shards = [start_command("extract", root, READER, f"--shard={i}/2", log=tmp_path / i) for i in "01"]
    assert list(map(exit_code, shards)) == [0, 0]
    assert "3 videos extracted" in (tmp_path / "0").read_text() and "2 videos extracted" in (tmp_path / "1").read_text()
    assert "5 up to date" in ce4l("extract", root, READER)
    assert [rows(root, name)[0] for name in "abcde"] == [0, 1000, 2000, 3000, 0]
    assert "Write I/N" in ce4l("extract", root, READER, "--shard=3/2", code=2)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_videos_length(tmp_path):
    class Wide(BarReader):
        def forward(self, pixels):
            return pixels.flatten(1)[:, :4096]

    peaks = []
    for seconds in (4, 4, 60):
        layout = open_layout(data_folder(tmp_path / str(len(peaks)), ["a"], seconds))
        tracemalloc.start()
        extract(layout, Request("mine:Wide", fps=25, batch_size=8), torch.device("cpu"), lambda *_: Wide)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2e6  # Its features take 25 MB, and its pictures 28.


@pytest.mark.slow
def test_the_first_releases_features_are_named_kept_and_redone(tmp_path, ce4l):
    need_download("timm/resnet18.a1_in1k")
    root = shutil.copytree(ROOT / "tests/stored/format1/extracted/data", tmp_path / "data")
    for video in (root / "videos").iterdir():  # git keeps no time stamps.
        os.utime(video, ns=(0, results(root / "features", f"{video.stem}.json")["source"][1]))
    command = ("extract", root, "--encoder=timm/resnet18.a1_in1k", "--fps=2")
    for looks in (("check", root), run_arguments("recognition", "finetune", root, tmp_path / "run")):
        assert "3 videos were decoded the old way" in ce4l(*looks)

    released = np.array(rows(root, "a"))
    (root / "features/a.npy").unlink()
    assert "2 videos were decoded the old way" in ce4l(*command)
    assert np.allclose(rows(root, "a"), released, atol=1e-3)
    assert "preprocessing" not in results(root / "features", "extraction.json")

    ce4l(*command, "--redo", "--shard=0/3")
    assert "only partly redone" in ce4l("check", root, code=2)
    assert "2 videos extracted, 1 up to date" in ce4l(*command, "--redo")
    assert "old way" not in ce4l("check", root)
    assert not np.allclose(rows(root, "a"), released, atol=1e-3)


def test_the_recorded_preprocessing_wins_over_the_encoders(root, ce4l):
    ce4l("extract", root, READER)
    recorded = results(root / "features", "extraction.json")
    recorded["preprocessing"]["mean"] = [9, 9, 9]
    (root / "features/extraction.json").write_text(json.dumps(recorded))
    (root / "features/b.npy").unlink()
    ce4l("extract", root, READER)
    assert rows(root, "b") == [0] * 10


def test_a_bad_encoder_fails_before_anything_is_written(root, tmp_path, ce4l):
    (tmp_path / "bad.py").write_text(
        "from footage import BarReader\nclass Maps(BarReader):\n    def forward(self, x): return x\nclass Plain: pass"
    )
    for name, cause in (("Maps", "It must give [1, channels]"), ("Plain", "must be a subclass"), ("Mop", "has no Mop")):
        assert cause in ce4l("extract", root, f"--encoder={tmp_path}/bad.py:{name}", code=2)
    assert "takes single pictures" in ce4l("extract", root, READER, "--window=4", code=2)
    assert not (root / "features/extraction.json").exists()


@pytest.mark.slow
def test_association_on_raw_video_that_decord_gets_wrong(tmp_path):
    header, *listed = read_csv(data_folder(tmp_path, ["a", "b", "c"], seconds=4) / "videos.csv")
    write_csv(tmp_path / "videos.csv", [[*header, "fps"], *([*row, 25] for row in listed)])
    wanted = ContinualAssociation(tmp_path, encoder="small").samples.load(range(8))
    for path in list((tmp_path / "videos").iterdir()):
        ffmpeg("-i", path, "-c:v", "libx265", "-x265-params", "log-level=none:keyint=10", path.with_suffix(".mkv"))
        path.unlink()
    found = ContinualAssociation(tmp_path, encoder="small").samples.load(range(8))
    assert (found.float() - wanted).abs().mean((2, 3, 4)).max() < 5  # A wrong bar makes 21.


@pytest.mark.slow
def test_real_video_with_real_weights(tmp_path, ce4l):
    source = shared("ucf9")
    need_download("timm/resnet18.a1_in1k")
    for table in ("videos.csv", "segments.csv"):
        header, *listed = read_csv(source / table)
        kept = [row for row in listed if row[0].split("_")[2] in ("g01", "g08", "g09", "g10")]
        write_csv(tmp_path / table, [header, *kept])
    (tmp_path / "videos").symlink_to(source / "videos")
    ce4l("extract", tmp_path, "--encoder=timm/resnet18.a1_in1k", "--fps=0.5")
    ce4l(*run_arguments("recognition", "horizon", tmp_path, tmp_path / "run", "--bind=HorizonPlugin.size=2048"))
    assert results(tmp_path / "run")["scores"]["test_exo"]["top1"]["final"] > 50  # Chance is 11.
