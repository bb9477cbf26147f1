"""Row k is the picture that a player shows at k / fps. The `ffmpeg` program stands in for the player."""

import os
import struct

import numpy as np
import pytest
from PIL import Image

from ce4l_avalanche import InputError
from ce4l_avalanche.data.video.clips import AnyVideo, SeekableVideo, proxy_of
from ce4l_avalanche.data.video.decoding import sample_windows
from ce4l_avalanche.data.video.pictures import Picture

from footage import bars, ffmpeg, numbers, pictures_at, write_video
from helpers import shared

HEVC = "-c:v libx265 -x265-params log-level=none:keyint=15:min-keyint=15"
OPEN_H264 = "-c:v libx264 -x264-params open-gop=1:keyint=15:scenecut=0"
AV1 = "-c:v libaom-av1 -cpu-used 8 -usage realtime"
MATRIX = [
    *((suffix, HEVC) for suffix in ("mp4", "mkv", "mov", "ts", "hevc")),
    *((suffix, OPEN_H264) for suffix in ("mp4", "mkv", "ts", "avi", "flv", "nut", "asf", "m2ts", "h264")),
    *(("mp4", f"-c:v libx264 {gop}") for gop in ("-g 1", "-bf 0", "-bf 8 -b_strategy 0", "-pix_fmt yuv420p10le")),
    *((suffix, "-c:v mpeg4 -bf 2") for suffix in ("avi", "mp4", "mkv")),
    *((suffix, "-c:v mpeg2video -bf 2") for suffix in ("mpg", "vob", "ts", "mxf", "m2v")),
    *((suffix, AV1) for suffix in ("mp4", "webm")),
    ("avi", "-c:v libxvid -bf 2"),
    ("avi", "-c:v mjpeg"),
    ("wmv", "-c:v wmv2"),
    ("webm", "-c:v libvpx -auto-alt-ref 1"),
    ("webm", "-c:v libvpx-vp9 -deadline realtime"),
    ("ogv", "-c:v libtheora"),
    ("mov", "-c:v prores"),
    ("mkv", "-c:v libx264 -live 1"),
    ("mp4", "-c:v libx264 -g 15 -movflags frag_keyframe+empty_moov"),
    ("ts", "-c:v libx264 -output_ts_offset 5000"),
    ("mkv", "-c:v libx264 -output_ts_offset 7"),
    ("gif", ""),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("source") / "source.mp4", np.arange(75) / 25)


def played(path, size=(64, 96), filters="null"):
    raw = ffmpeg("-i", path, "-vf", filters, "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, *size, 3)


def played_at(path, fps=5):
    """Rounding up gives each moment the last frame that has started by then."""
    return played(path, filters=f"fps={fps}:round=up:start_time=0")


def difference(ours, theirs):
    """Of the worst picture, in grey levels."""
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs).mean((1, 2, 3)).max()


@pytest.mark.parametrize(("suffix", "options"), MATRIX)
@pytest.mark.slow
def test_containers_codecs_and_gop_structures(source, tmp_path, suffix, options):
    ffmpeg("-i", source, *options.split(), path := tmp_path / f"v.{suffix}")
    ours = pictures_at(path)
    assert numbers(ours) == list(range(0, 75, 5))
    if suffix != "ogv":  # Theora leaves out repeated frames.
        assert difference(ours, played(path)[::5]) < 2


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("codec", [HEVC, OPEN_H264, "-c:v libx264 -g 20"])
@pytest.mark.slow
def test_cuts_by_stream_copy(source, tmp_path, suffix, codec):
    ffmpeg("-i", source, *codec.split(), tmp_path / "whole.mp4")
    ffmpeg("-ss", 1.0, "-i", tmp_path / "whole.mp4", "-c", "copy", cut := tmp_path / f"cut.{suffix}")
    ours = numbers(pictures_at(cut))
    assert ours[: len(ours) - 1] == numbers(played_at(cut))[: len(ours) - 1]
    assert ours[-1] >= 70
    if suffix == "mp4":  # Its edit list hides the frames before the cut.
        assert ours == list(range(25, 75, 5))


def test_the_picture_may_start_after_the_sound(source, tmp_path):
    sound = ["-f", "lavfi", "-i", "sine=d=4", "-c:a", "pcm_s16le"]
    ffmpeg("-itsoffset", 1, "-i", source, *sound, "-c:v", "copy", path := tmp_path / "v.mkv")
    assert numbers(pictures_at(path)) == [0] * 5 + list(range(0, 75, 5)) == numbers(played_at(path))


@pytest.mark.parametrize("seed", range(5))
def test_variable_rates(tmp_path, seed):
    rng = np.random.default_rng(seed)
    milliseconds = np.concatenate([[0], rng.choice([10, 33, 40, 250, 900], 30).cumsum()])
    path, fps = write_video(tmp_path / "v.mp4", milliseconds / 1000), int(rng.choice([2, 5, 20]))
    ours = numbers(pictures_at(path, fps))
    assert len(ours) > milliseconds[-1] * fps // 1000
    assert ours == [int((milliseconds <= 1000 * row // fps).sum()) - 1 for row in range(len(ours))]
    before_the_last_frame = ours.index(max(ours))  # How long that one stays, the file does not say.
    assert ours[:before_the_last_frame] == numbers(played_at(path, fps))[:before_the_last_frame]


@pytest.mark.parametrize("seed", range(20))
def test_windows_equal_a_lookup_of_each_moment(seed):
    rng = np.random.default_rng(seed)
    ends = rng.integers(1, 40, rng.integers(1, 30)).cumsum() / 64
    pictures = [Picture(n, start, end) for n, (start, end) in enumerate(zip([0, *ends], ends, strict=False))]
    offsets, fps = (np.arange(5) - rng.integers(5)) / 8, rng.choice([0.5, 4, 32])
    moments = np.arange(0, ends[-1], 1 / fps)[:, None] + offsets
    wanted = np.searchsorted(ends, moments, side="right").clip(max=len(ends) - 1)
    assert list(sample_windows(pictures, fps, offsets, lambda picture: picture.frame)) == wanted.tolist()


@pytest.mark.parametrize(
    "matrix",
    [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)],
    ids=str,
)
@pytest.mark.slow
def test_turns_and_flips(tmp_path, matrix):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:r=5:d=1", path := tmp_path / "v.mp4")
    content = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d, 0, 0, 0, 1 << 30)
    path.write_bytes(content)
    assert difference(pictures_at(path), played(path, (64, 96) if a else (96, 64))) < 2


def test_pixels_that_are_not_square(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=96x64:r=5:d=1", "-vf", "setsar=2", path := tmp_path / "v.mp4")
    assert difference(pictures_at(path), played(path, (64, 192), "scale=192:64")) < 2


@pytest.mark.parametrize("tags", ["-colorspace bt709", "-colorspace bt2020nc", "-color_range pc"])
def test_colour_follows_the_files_tags(tmp_path, tags):
    ffmpeg("-f", "lavfi", "-i", "color=0x40c060:s=96x64:r=5:d=1", *tags.split(), path := tmp_path / "v.mkv")
    assert difference(pictures_at(path), played(path)) < 2


@pytest.mark.parametrize("name", ["gopro.mp4", "ucf101-original.avi"])
@pytest.mark.slow
def test_real_files(name):
    path = shared("videos") / name
    ours = pictures_at(path, 1)
    theirs = played(path, ours.shape[1:3], "setpts=PTS-STARTPTS,fps=1:round=up")
    assert len(ours) - len(theirs) in (0, 1)
    assert difference(ours[: len(theirs)], theirs) < 1


@pytest.mark.parametrize("share", [0.35, 0.6, 0.9])
@pytest.mark.parametrize(
    "name", ["v.mp4", "fast.mp4", "fast.mov", "v.mkv", "v.webm", "v.avi", "v.wmv", "v.flv", "v.ts", "v.mpg"]
)
@pytest.mark.slow
def test_a_file_that_ends_early_is_never_a_shorter_video(tmp_path, name, share):
    options = ["-movflags", "faststart"] if "fast" in name else ["-deadline", "realtime"]
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=3", *options, path := tmp_path / name)
    os.truncate(path, int(share * path.stat().st_size) | 1)
    with pytest.raises(InputError, match=f"{name}: video is truncated or damaged"):
        pictures_at(path)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi", "v.ts"])
def test_a_hole_in_the_middle_is_named(tmp_path, name):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=3", path := tmp_path / name)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(2048))
    with pytest.raises(InputError, match="truncated or damaged"):
        pictures_at(path)


@pytest.mark.parametrize("name", ["v.avi", "jpeg.avi", "v.mjpeg", "v.h264", "v.mkv", "v.ts", "v.flv"])
def test_a_download_that_left_zeros_is_named(tmp_path, name):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:d=3", *["-c:v", "mjpeg"] * ("jpeg" in name), path := tmp_path / name)
    content = path.read_bytes()
    for share in (0.4, 0.5, 0.6, 0.7, 0.8):
        path.write_bytes(content[: int(share * len(content))].ljust(len(content), b"\0"))
        with pytest.raises(InputError, match="truncated or damaged"):
            pictures_at(path)


@pytest.mark.parametrize("pattern", ["{0}_cam1", "cam2_{0:04}", "{0}_at_{1}ms"])
def test_the_number_that_counts_up_orders_the_images(tmp_path, pattern):
    for number in range(12):
        Image.fromarray(bars(number)).save(tmp_path / f"{pattern.format(number, 40 * number)}.png")
    assert numbers(pictures_at(tmp_path, 1, folder_fps=1)) == list(range(12))
    Image.fromarray(bars(0)).save(tmp_path / "depth_12.png")
    with pytest.raises(InputError, match="two series"):
        pictures_at(tmp_path, 1, folder_fps=1)


def test_a_refusal_names_its_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.webm").write_text("<html>Not found</html>")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.mp4")
    write_video(tmp_path / "long.mp4", np.arange(8) * 3600)
    causes = {"empty.mp4": "is empty", "gone.mp4": "is missing", "sound.mp4": "no video stream", "long.mp4": "6 hours"}
    for name, cause in (causes | {"page.webm": "is text and not a video"}).items():
        with pytest.raises(InputError, match=cause):
            pictures_at(tmp_path / name)


def test_a_folder_of_images_is_read_in_the_order_of_their_numbers(tmp_path):
    for number in range(12):
        Image.fromarray(bars(number)).save(tmp_path / f"cam2_{number + 1}.{'JPG' if number % 2 else 'png'}")
    (tmp_path / "._cam2_1.png").touch()
    assert numbers(pictures_at(tmp_path, 5, folder_fps=10)) == [0, 2, 4, 6, 8, 10]
    with pytest.raises(InputError, match="no frame rate"):
        pictures_at(tmp_path)
    os.truncate(tmp_path / "cam2_5.png", 60)
    with pytest.raises(InputError, match=r"cam2_5.png: image is truncated"):
        pictures_at(tmp_path, folder_fps=10)
    (tmp_path / "cam2_5.png").unlink()
    with pytest.raises(InputError, match=r"no image between cam2_4.JPG and cam2_6.JPG"):
        pictures_at(tmp_path, folder_fps=10)


@pytest.mark.parametrize("kind", [SeekableVideo, AnyVideo])
def test_clip_frames_by_hand(source, kind):
    video = kind(source)
    # Frames 25 to 74 have part bounds 25, 37, 49, 62 and 74. A clip under a second is stretched to one.
    assert numbers(video.read(video.clip_frames(1, 3, 4, jitter=False)).permute(0, 2, 3, 1)) == [31, 43, 55, 68]
    assert video.clip_frames(1, 1.1, 4, jitter=False) == [28, 34, 40, 46]
    draws = np.array([video.clip_frames(1, 3, 4, jitter=True) for _ in range(300)])
    assert (draws.min(0).tolist(), draws.max(0).tolist()) == ([25, 37, 49, 62], [37, 49, 62, 74])


@pytest.mark.parametrize("codec", [HEVC, OPEN_H264, AV1])
def test_random_frames_from_a_proxy(source, tmp_path, codec):
    ffmpeg("-i", source, *codec.split(), path := tmp_path / "v.mkv")
    wanted = np.random.default_rng(0).permutation(75).tolist()
    assert numbers(SeekableVideo(proxy_of(path)).read(wanted).permute(0, 2, 3, 1)) == wanted
    ffmpeg("-i", write_video(tmp_path / "other.mp4", np.arange(25) / 25, first=500), path)
    assert numbers(SeekableVideo(proxy_of(path)).read([3]).permute(0, 2, 3, 1)) == [503]
