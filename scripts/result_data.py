"""Changed copies of data folders, for some of the tables in docs/results.md."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLES = 3


def _copy(folder: Path, copy: Path) -> Path:
    return shutil.copytree(folder, copy, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("videos"))


def as_it_is(folder: Path, out: Path, seed: int) -> tuple[Path, list[str]]:
    """Like the others, it returns the folder to run on and the bindings that go with that."""
    return folder, []


def with_takes(folder: Path, out: Path, seed: int) -> tuple[Path, list[str]]:
    """N-UCLA's videos.csv has no takes, so a copy gets them: a video's name without its camera."""
    copy = out / f"{folder.name}-takes"
    if not copy.exists():
        videos = pd.read_csv(_copy(folder, copy) / "videos.csv")
        videos.assign(take=videos.video.str.rpartition("_")[0]).to_csv(copy / "videos.csv", index=False)
    return copy, []


def _split_classes(folder: Path, seed: int) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The training segments in a random order, four fifths of their classes, and the fifth that the seed picks."""
    segments, videos = pd.read_csv(folder / "segments.csv"), pd.read_csv(folder / "videos.csv", index_col="video")
    trained = segments.join(videos[["split", "view"]], on="video").query("split == 'train'")
    classes = np.random.RandomState(0).permutation(sorted(set(trained.label))).tolist()
    fifth = classes[seed % 5 :: 5]
    return trained.sample(frac=1, random_state=seed), [name for name in classes if name not in fifth], fifth


def with_few_examples(folder: Path, out: Path, seed: int) -> tuple[Path, list[str]]:
    """A fifth of the classes come as a second task, each with three training segments from each view."""
    trained, usual, rare = _split_classes(folder, seed)
    copy = out / f"{folder.name}-few-{seed}"
    if not copy.exists():
        is_spare = trained.groupby(["label", "view"]).cumcount() >= EXAMPLES
        dropped = trained.index[trained.label.isin(rare) & is_spare]
        segments = pd.read_csv(_copy(folder, copy) / "segments.csv")
        segments.drop(dropped).to_csv(copy / "segments.csv", index=False)
    sizes = [f"ByClass.first={len(usual)}", f"ByClass.step={len(rare)}"]
    return copy, ["Run.stream=@ByClass()", f"ByClass.order={usual + rare}", *sizes]


def with_unknown_classes(folder: Path, out: Path, seed: int) -> tuple[Path, list[str]]:
    """The same fifth is never learned, and the others come in about five tasks."""
    _, usual, _ = _split_classes(folder, seed)
    return folder, ["Run.stream=@ByClass()", f"ByClass.order={usual}"]
