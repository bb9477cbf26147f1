"""Videos whose frames can be told apart, and small data folders of them."""

import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import torch

from ce4l_avalanche.data import Encoder, Preprocessing
from ce4l_avalanche.data.video.decoding import read_pictures, sample_windows
from ce4l_avalanche.data.video.pictures import Scaler

from helpers import need, write_csv


def bars(number):
    """A picture [64, 96, 3] that shows a number as twelve black or white bars."""
    row = (255 * (number >> np.arange(12) & 1)).astype(np.uint8).repeat(8)
    return np.tile(row[None, :, None], (64, 1, 3))


def numbers(pictures):
    """Those that pictures [N, 64, 96, 3] show."""
    return ((np.asarray(pictures)[:, 32, 4::8, 0] > 127) << np.arange(12)).sum(1).tolist()


def write_video(path, times, codec="libx264", first=0):
    """Frame n shows `first` + n, from `times[n]` seconds on."""
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream(codec, rate=25)
        stream.width, stream.height, stream.codec_context.time_base = 96, 64, Fraction(1, 1000)
        for number, time in enumerate(times, first):
            frame = av.VideoFrame.from_ndarray(bars(number), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ffmpeg(*arguments):
    need(shutil.which("ffmpeg"), "ffmpeg")
    return subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, capture_output=True).stdout


def pictures_at(path, fps=5, folder_fps=None):
    """Ours, [rows, H, W, 3], at the size that a player shows."""
    scaler = Scaler()
    rows = sample_windows(read_pictures(path, folder_fps), fps, [0.0], lambda p: scaler(p, *map(round, p.size)))
    return np.array([picture for (picture,) in rows])


class BarReader(Encoder):
    """Its feature is the number that the picture shows."""

    preprocessing = Preprocessing(size=(64, 96), mean=0, std=1)

    def forward(self, pixels):
        return (
            ((pixels[..., 0, 32, 4::8] > 0.5) * 2.0 ** torch.arange(12, device=pixels.device))
            .sum(-1)
            .reshape(len(pixels), -1)
        )


class WindowReader(BarReader):
    """Its features are the numbers of the window's frames."""

    window = 4


def data_folder(root, names, seconds=2):
    """The n-th video shows the numbers from 1000 n on."""
    (root / "videos").mkdir(parents=True)
    for place, name in enumerate(names):
        write_video(root / "videos" / f"{name}.mp4", np.arange(25 * seconds) / 25, first=1000 * place % 4000)
    places = [("ego", "train"), ("exo", "test"), ("ego", "test")] * 3
    videos = [[name, "t", *place] for name, place in zip(names, places, strict=False)]
    write_csv(root / "videos.csv", [["video", "task", "view", "split"], *videos])
    starts = range(0, seconds, 1 + seconds // 10)
    rows = [[name, 25 * start, 25 * start + 25, f"c{start % 2}"] for name in names for start in starts]
    write_csv(root / "segments.csv", [["video", "start_frame", "end_frame", "label"], *rows])
    return root
