"""Judging whether feature files fit each other and their labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...errors import InputError, UnavailableError
from ...messages import progress
from ..features.containers import open_features, require_finite, stamp, store_by_store
from ..features.finder import features_not_found
from ..features.lmdb_rows import LMDBRows, is_lmdb
from ..records import FeatureFile, Item, Span, Timeline, reference_spans

Shapes = Mapping[FeatureFile, tuple[int, int]]


def survey(files: Iterable[FeatureFile], values: bool = False) -> tuple[dict[FeatureFile, tuple[int, int]], list[str]]:
    """The shapes of the sound files, and what is wrong with the others. Reads only headers, unless `values`."""
    shapes = {}
    there = {file: stamp(file.path) is not None for file in store_by_store(files)}
    problems = features_not_found(file for file in there if not there[file])
    for file in progress(list(filter(there.get, there)), desc="Checking features", unit="file"):
        try:
            array = open_features(file)
            if values:
                require_finite(file, array)
            shapes[file] = (array.shape[0], array.shape[1])
        except InputError as error:
            problems.append(str(error))
    if not shapes:
        return shapes, problems
    length, same_length = Counter(rows for rows, _ in shapes.values()).most_common(1)[0]
    width, same_width = Counter(channels for _, channels in shapes.values()).most_common(1)[0]
    if same_length > len(shapes) / 2 >= same_width:
        width = length  # Videos differ in length, not in width: most of these are transposed.
    for file, (rows, channels) in list(shapes.items()):
        if channels != width:
            del shapes[file]
            problems.append(
                _transposed(file)
                if rows == width
                else f"{file}: features are {channels} wide, and the others {width}. Use one encoder for all."
            )
    return shapes, problems


def _transposed(file: FeatureFile) -> str:
    wanted = "[channels, time]" if file.channels_first else "[time, channels]"
    return f"{file}: features look transposed. Save them as {wanted}."


def span_problems(spans: Iterable[Span], shapes: Shapes) -> list[str]:
    problems = []
    for span in spans:
        if span.file in shapes:
            rows, expected = shapes[span.file][0], span.file.expected_rows
            if expected and abs(rows - expected) > 10 + expected / 6:
                problems.append(
                    f"{span.file}: has {rows} rows, but its video should give about {expected}. "
                    "Use the features at the scenario's frame rate."
                )
            elif span.stop is not None and (span.start >= rows or span.stop > rows + span.slack):
                problems.append(
                    f"{span.where}: needs rows {span.start} to {span.stop - 1}, past the end of {span.file} "
                    f"({rows} rows). Correct the times or the frame rate, or check that the file is not transposed."
                )
    return problems


def length_slack(rows: int) -> int:
    """How far labels and features may differ in length and still share a frame rate."""
    return max(min(10, rows // 8), rows // 50, 1)


def length_problems(timelines: Iterable[Timeline], shapes: Shapes) -> list[str]:
    problems = []
    for timeline in timelines:
        file, labels = timeline.video.features, len(timeline.labels)
        if file not in shapes:
            continue
        fits = [
            any(abs(size - expected) <= length_slack(expected) for expected in (labels, timeline.frames or labels))
            for size in shapes[file]
        ]
        if not fits[0]:
            problems.append(
                _transposed(file)
                if fits[1]
                else f"{file}: has {shapes[file][0]} time steps, but {timeline.where} labels {labels}. "
                "Extract the features at the frame rate of the labels."
            )
    return problems


def _holes(spans: Iterable[Span], shapes: Shapes) -> list[str]:
    """An LMDB need not have every frame, but it must have those that are needed."""
    by_file = defaultdict(set)
    for span in spans:
        by_file[span.file].add(span)
    problems = []
    for file in (file for file in by_file if file in shapes and is_lmdb(file.path)):
        try:
            if isinstance(rows := open_features(file), LMDBRows):
                rows.require_frames(by_file[file])
        except InputError as error:
            problems.append(str(error))
    return problems


def require_any(files: Sequence[FeatureFile], cure: str) -> None:
    """A folder with none of its files has not been fetched yet. One that lacks only some is damaged."""
    if files and not any(file.path.exists() for file in files):
        raise UnavailableError(features_not_found(files, cure)[0])


class FeatureAudit:
    """Reads every value of the files that some items need. Scenarios that need the same files share the work.

    :param cure: what to do when none of the files is there.
    """

    def __init__(self, cure: str) -> None:
        self.cure = cure
        self._surveys: dict[tuple[FeatureFile, ...], tuple[Shapes, list[str]]] = {}

    def problems(self, items: Sequence[Item]) -> list[str]:
        spans = [span for item in items for span in item.spans()]
        needed = dict.fromkeys(span.file for span in spans)
        require_any(list(needed), self.cure)

        references = {span.file for span in reference_spans(items)}
        files = tuple(sorted({*needed, *references}))
        if files not in self._surveys:
            self._surveys[files] = survey(files, values=True)
        shapes, problems = self._surveys[files]

        timelines = [item for item in items if isinstance(item, Timeline)]
        return problems + _holes(spans, shapes) + span_problems(spans, shapes) + length_problems(timelines, shapes)
