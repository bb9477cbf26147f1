"""Time and peak memory of filling the feature cache from an LMDB in Assembly101's form, at one and ten times a size.

python scripts/large_features.py FOLDER [GIGABYTES]

FOLDER needs room for about 17 times GIGABYTES (default 0.5). The features are random, and are deleted at the end.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lmdb
import numpy as np

WIDTH = 2048
FRAMES = 6000
STEP = 500
CAMERA = "C10095_rgb"


def write(root: Path, videos: int) -> None:
    for folder in ("coarse_labels", "coarse_splits"):
        (root / folder).mkdir(parents=True)
    (root / "actions.csv").write_text("action_id,action_cls,verb_cls,noun_cls\n0,a x,a,x\n1,b x,b,x\n")
    names = [f"assembly_take{number:05}" for number in range(videos)]
    (root / "coarse_seq_views.txt").write_text("".join(f"{name}/{CAMERA}.mp4\n" for name in names))
    for split, listed in (("train", names[1:]), ("val", names[:1])):
        (root / f"coarse_splits/{split}_coarse_assembly.txt").write_text("".join(f"{name}.txt\n" for name in listed))
    steps = "".join(f"{start}\t{start + STEP}\t{'ab'[start // STEP % 2]} x\n" for start in range(1, FRAMES, STEP))
    rng = np.random.default_rng(0)
    with lmdb.open(str(root / CAMERA), map_size=2**40) as store:
        for name in names:
            (root / f"coarse_labels/{name}.txt").write_text(steps)
            with store.begin(write=True) as writing:
                for frame, row in enumerate(rng.random((FRAMES, WIDTH), np.float32), 1):
                    key = f"{name.partition('_')[2]}/{CAMERA}/{CAMERA}_{frame:010d}.jpg"
                    writing.put(key.encode(), row.tobytes(), append=True)


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(root: Path, scenario: str) -> str:
    """In a process of its own, so that the peak is this job's."""
    from ce4l_avalanche import benchmarks

    os.environ["CE4L_CACHE"] = str(root.parent / "cache")
    drop_from_page_cache(root / CAMERA / "data.mdb")
    imported = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        benchmark = benchmarks.BUILT_IN[scenario](root)
        seconds.append(time.perf_counter() - start)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - imported) / 1e3
    size = benchmark.samples.values.nbytes / 1e6
    return (
        f"fill {seconds[0]:.1f} s, again {seconds[1]:.2f} s, cache {size:.0f} MB, peak {grown:.0f} MB above the imports"
    )


def main() -> None:
    gigabytes = float(sys.argv[2]) if len(sys.argv) > 2 else 0.5
    videos = max(2, round(gigabytes * 1e9 / (4 * WIDTH * FRAMES)))
    for count in (videos, 10 * videos):
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
            root = Path(folder, "data")
            write(root, count)
            for scenario in ("ContinualSegmentation", "ContinualRecognition"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    figures = pool.submit(measure, root, scenario).result()
                print(f"{4 * WIDTH * FRAMES * count / 1e9:.1f} GB, {scenario}: {figures}", flush=True)


if __name__ == "__main__":
    main()
