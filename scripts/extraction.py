"""The benchmark's part on `ce4l extract`, with ResNet-18 at five rows a second."""

import argparse
import math
import shutil
import subprocess
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import timm
import torch
from torchvision.transforms import v2

from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.video.encoders import load_encoder
from ce4l_avalanche.data.video.pipeline import Pipeline
from ce4l_avalanche.data.video.provenance import EXTRACTION_FORMAT, FeatureFolder
from ce4l_avalanche.data.video.writing import write_features

from timing import race

FPS, BATCH = 5, 32
MOST_CLIPS = 45


def write_1080p(root: Path) -> Path:
    """Two videos of 20 seconds at 30 frames a second, with noise, at a phone's 12 Mbit/s."""
    (root / "videos").mkdir(parents=True)
    source = ["-f", "lavfi", "-i", "testsrc2=s=1920x1080:r=30:d=20", "-vf", "noise=alls=12:allf=t"]
    coding = ["-c:v", "libx264", "-preset", "superfast", "-b:v", "12M"]
    subprocess.run(["ffmpeg", "-v", "error", *source, *coding, root / "videos/a.mp4"], check=True)
    shutil.copy(root / "videos/a.mp4", root / "videos/b.mp4")
    (root / "videos.csv").write_text("video,task,view,split\na,t,ego,train\nb,t,ego,test\n")
    return root


def plain_loop(paths: list[Path], pipeline: Pipeline, out: Path) -> int:
    """One video after another: decode with threads, resize each wanted frame, and feed the same network in batches."""
    resize = v2.Compose([v2.ToImage(), v2.Resize(235, v2.InterpolationMode.BICUBIC), v2.CenterCrop(224)])
    total = 0
    for path in paths:
        batch: list[Any] = []
        rows = []
        count = 0
        with av.open(str(path)) as container:
            container.streams.video[0].thread_type = "AUTO"
            for frame in container.decode(video=0):
                if frame.time >= count / FPS - 1e-6:
                    batch.append([resize(frame.to_ndarray(format="rgb24")).permute(1, 2, 0).numpy()])
                    count += 1
                if len(batch) == BATCH:
                    rows.append(pipeline.encode(batch))
                    batch = []
        np.save(out / "plain.npy", np.concatenate([*rows, pipeline.encode(batch)] if batch else rows))
        total += count
    return total


def decode_only(paths: list[Path]) -> None:
    """On all cores, with no conversion or scaling."""
    cores = torch.get_num_threads()

    def decode(path: Path) -> None:
        with av.open(str(path)) as container:
            container.streams.video[0].thread_type = "AUTO"
            container.streams.video[0].thread_count = max(1, cores // len(paths))
            deque(container.decode(video=0), maxlen=0)

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode, paths))


def _print_row(name: str, data: Path, out: Path, pipeline: Pipeline, rounds: int) -> None:
    out.mkdir()
    videos = open_layout(data, out).videos()
    videos = videos[:: math.ceil(len(videos) / MOST_CLIPS)]
    paths = [video.footage for video in videos]
    folder = FeatureFolder(out)
    folder.extraction = {"format": EXTRACTION_FORMAT}
    rows = plain_loop(paths, pipeline, out)
    blank = [[np.zeros((224, 224, 3), np.uint8)]] * rows
    contenders = {
        "ce4l": lambda: write_features(videos, folder, pipeline),
        "plain": lambda: plain_loop(paths, pipeline, out),
        "decoding": lambda: decode_only(paths),
        "network": lambda: [pipeline.encode(blank[start : start + BATCH]) for start in range(0, rows, BATCH)],
    }
    rate = {contender: 1000 * rows / ms for contender, ms in race(contenders, rounds).items()}
    limit = min(rate["decoding"], rate["network"])
    rates = " | ".join(f"{value:.1f}" for value in rate.values())
    print(f"| {name} | {rates} | {rate['ce4l'] / rate['plain']:.2f} | {rate['ce4l'] / limit:.0%} |")


def extraction(root: Path, options: argparse.Namespace) -> None:
    """The weights are random, which costs the same. No contender's time includes loading them."""
    torch.save(timm.create_model("resnet18").state_dict(), root / "weights.pt")
    encoder = load_encoder("timm/resnet18.a1_in1k", root / "weights.pt")
    pipeline = Pipeline(encoder, encoder.preprocessing, None, FPS, torch.device(options.device), BATCH)
    print("| Rows a second | ce4l | Plain loop | Decoding alone | Network alone | x plain | Share of the limit |")
    print("|---|" + "---:|" * 6)
    _print_row("1080p H.264", write_1080p(root / "1080p"), root / "long", pipeline, options.rounds)
    if options.clips:
        _print_row(options.clips.name, options.clips, root / "short", pipeline, options.rounds)
