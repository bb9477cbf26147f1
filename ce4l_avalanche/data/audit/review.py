"""What would change a score without being an error: look-alike names, and training data under a held-out name."""

import filecmp
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..features.containers import blocks_of, open_features
from ..features.facts import facts_of
from ..layout import Layout
from ..records import FeatureFile, Item, Records, Video

SHOWN = 10
Source = TypeVar("Source", FeatureFile, Path)


def _gist(name: str) -> object:
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?", name, re.ASCII):
        return Decimal(name.replace(",", "."))
    return re.sub(r"[\s_\u200b-\u200d\ufeff-]+", "", name).casefold()


def lookalikes(kind: str, names: Iterable[str]) -> list[str]:
    """Such as 1 and 1.0, or cut_up and "cut up". They may be meant apart, as steps 1.1 and 1.10 are."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_gist(name)].append(name)
    groups = [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]
    if not groups:
        return []
    return [
        f"some {kind} differ only in how they are written, and count separately: {'; '.join(groups[:SHOWN])}. "
        "If they mean the same, use one spelling"
    ]


def _same_features(first: FeatureFile, second: FeatureFile) -> bool:
    blocks = zip(blocks_of(open_features(first)), blocks_of(open_features(second)), strict=True)
    return all(itertools.starmap(np.array_equal, blocks))


def _copies(
    splits: Mapping[Source, set[str]], sign: Mapping[Source, Hashable], same: Callable[[Source, Source], bool]
) -> dict[Source, Source]:
    """Each held-out source that equals a training one. Only those with the same `sign` are compared."""
    training = defaultdict(list)
    for source in sign:
        if "train" in splits[source]:
            training[sign[source]].append(source)
    found = {}
    for source in sign:
        if "train" not in splits[source]:
            # Many files that agree at a glance are more likely blank at the start than copies.
            alike = training[sign[source]][:SHOWN]
            if original := next((other for other in alike if same(source, other)), None):
                found[source] = original
    return found


def copies(items: Sequence[Item], layout: Layout) -> list[str]:
    """A note on the held-out videos whose features or footage are those of a training video."""
    splits: dict[FeatureFile, set[str]] = defaultdict(set)
    for item in items:
        for span in item.spans():
            splits[span.file].add(item.split)
    videos: dict[FeatureFile, Video] = {item.video.features: item.video for item in items if hasattr(item, "video")}
    names = {file: videos[file].name if file in videos else file.name for file in splits}
    pairs = _copies(splits, facts_of(splits, layout.root), _same_features)

    filmed = {video.footage: file for file, video in videos.items() if file in splits and video.footage.is_file()}
    sizes = {path: path.stat().st_size for path in filmed}
    same_footage = _copies({path: splits[file] for path, file in filmed.items()}, sizes, _same_bytes)
    pairs |= {filmed[copy]: filmed[original] for copy, original in same_footage.items()}
    if not pairs:
        return []
    listed = ", ".join(f"{names[copy]} = {names[original]}" for copy, original in list(pairs.items())[:SHOWN])
    finding = f"{len(pairs):,} held-out videos are copies of training videos"
    if len(pairs) == 1:
        finding = "a held-out video is a copy of a training video"
    return [f"{finding}, which flatters the scores: {listed}"]


def _same_bytes(first: Path, second: Path) -> bool:
    return filecmp.cmp(first, second, shallow=False)


def misspellings(records: Records[Any]) -> list[str]:
    return lookalikes("labels", records.classes) + lookalikes("tasks", (item.task for item in records.items))
