"""HDR, rare colour tags, and videos that are too long."""

import json

import av
import numpy as np
import pytest

from ce4l_avalanche import InputError
from ce4l_avalanche.data.video import pictures, pipeline
from ce4l_avalanche.data.video.decoding import inspect_footage
from ce4l_avalanche.data.video.pictures import Picture, Scaler

from footage import data_folder, ffmpeg, write_video

MEANS = """
from ce4l_avalanche.data import Encoder, Preprocessing
class Means(Encoder):
    preprocessing = Preprocessing(size=8, mode="squash", mean=0.0, std=1.0)
    def forward(self, pixels):
        return 255 * pixels.mean((2, 3))
"""


def flat(levels, matrix=1, primaries=1, curve=1, bits=8):
    planes = np.repeat(np.round(levels), [4096, 1024, 1024]).astype("u1" if bits == 8 else "u2").reshape(96, 64)
    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p" if bits == 8 else "yuv420p10le")
    frame.colorspace, frame.color_primaries, frame.color_trc = matrix, primaries, curve
    return frame


def colour(frame):
    return Scaler()(Picture(frame, 0, 1), 8, 8)[4, 4].astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(("curve", "white"), [(18, 0.75), (16, 0.58)])
def test_hdr_white_and_grey_are_those_of_ordinary_video(curve, white):
    """BT.2408 puts an 18% grey card at 38% of both signals. On an ordinary screen that is about 110 to 125."""
    assert colour(flat((64 + 876 * white, 512, 512), 9, 9, curve, 10)).min() > 250
    assert abs(colour(flat((64 + 876 * 0.38, 512, 512), 9, 9, curve, 10)) - 117).max() < 12


def test_every_colour_tag_decodes_and_ycgco_is_right():
    for tag, count in (("matrix", 18), ("primaries", 23), ("curve", 16)):
        for number in range(1, count):
            assert abs(colour(flat((126, 128, 128), **{tag: number})) - 128).max() < 5
    y, green, orange = 110 / 219, 22 / 224, -28 / 224
    expected = 255 * np.array([y - green + orange, y + green, y - green - orange])
    assert abs(colour(flat((126, 150, 100), matrix=8)) - expected).max() < 4


@pytest.fixture
def extract(tmp_path, ce4l):
    (tmp_path / "means.py").write_text(MEANS)
    return lambda *more, code=0: ce4l(
        "extract", tmp_path / "d", f"--encoder={tmp_path}/means.py:Means", *more, code=code
    )


@pytest.mark.slow
def test_hdr_is_recorded_and_an_older_folder_keeps_its_way_until_it_is_redone(tmp_path, extract, monkeypatch):
    folder = data_folder(tmp_path / "d", ["a", "b"])
    tags = ["-color_trc", "arib-std-b67", "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-f", "lavfi", "-i", "color=0xbfbfbf:s=64x64:d=1", "-pix_fmt", "yuv420p10le", *tags, folder / "videos/b.mp4")
    with monkeypatch.context() as as_before:
        as_before.setattr(pipeline, "can_convert_hdr", lambda: False)
        for module in ("extract", "provenance"):
            as_before.setattr(f"ce4l_avalanche.data.video.{module}.EXTRACTION_FORMAT", 2)
        assert "1 videos are HDR (b), and look washed out" in extract()
    (folder / "features/b.npy").unlink()
    extract()
    assert np.load(folder / "features/b.npy").mean() == pytest.approx(190, abs=3)
    assert "converted to ordinary colours" in extract("--redo")
    assert np.load(folder / "features/b.npy").mean() > 250
    assert json.loads((folder / "features/ce4l-records/b.json").read_text())["hdr"] == "HLG"


def test_no_failure_of_one_video_loses_the_others(tmp_path, extract, monkeypatch):
    folder = data_folder(tmp_path / "d", ["a", "b", "c", "e", "f"], seconds=1)
    read = pipeline.read_pictures
    monkeypatch.setattr(
        pipeline, "read_pictures", lambda path, *a, **k: 1 / 0 if path.stem == "a" else read(path, *a, **k)
    )
    for name in "ce":
        (folder / f"videos/{name}.mp4").rename(folder / f"videos/v_{name}.mp4")
    printed = extract(code=2)
    assert "2 videos extracted, 0 up to date, 3 failed" in printed and "a.mp4: cannot be decoded (ZeroDiv" in printed
    assert "no video file for 2 videos: c, e." in printed and "videos/ holds a.mp4, b.mp4, f.mp4, v_c.mp4" in printed


def test_a_long_video_is_refused_before_any_picture_is_decoded(tmp_path, extract, ce4l, monkeypatch):
    folder = data_folder(tmp_path / "d", ["a", "b"], seconds=1)
    write_video(folder / "videos/a.mp4", np.arange(0, 7 * 3600, 1800))
    write_video(folder / "videos/b.mp4", np.arange(0, 4 * 3600, 1800))
    monkeypatch.setattr(pipeline, "read_pictures", None)
    printed = extract("--fps=200", code=2)
    assert (
        "a.mp4: is longer than the limit of 6 hours" in printed and "b.mp4: would have more than the limit" in printed
    )
    assert "limit of 6 hours" in ce4l("check", folder, code=2)


@pytest.mark.parametrize("suffix", ["ts", "mkv", "h264", "avi"])
def test_the_length_is_known_without_decoding(tmp_path, monkeypatch, suffix):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x32:r=25:d=3", path := tmp_path / f"v.{suffix}")
    monkeypatch.setattr(pictures, "MAX_VIDEO_SECONDS", 3.3)
    inspect_footage(path, quickly=True)
    monkeypatch.setattr(pictures, "MAX_VIDEO_SECONDS", 2.7)
    with pytest.raises(InputError, match="longer than the limit"):
        inspect_footage(path, quickly=True)
