"""The contract between a run and whatever reads it: what run.json and results.json hold, and the headline."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Values = dict[str, Any]
"""Settings by their gin names, as JSON values."""
Entry = dict[str, Any]
"""One metric on one stream: its matrix and summaries, by the names in docs/metrics.md."""
Summary = Literal["final", "pooled"]
"""The mean over tasks, or the score on all their samples together."""
OF_ROLL_OUTS: dict[str, Literal["higher", "lower"]] = {"auc": "higher", "fwt": "higher", "nbt": "lower"}
"""The summaries that an entry has only where a simulator has scored it, and which way each is better."""
FILMS, FILMS_FORMAT = "films.json", 1


class Film(TypedDict):
    """One of the "films" in a run's films.json."""

    stream: str
    task: str
    success: bool
    gif: str
    """In base64."""


class StreamKey(NamedTuple):
    """What a stream holds. Its `str` is the stream's name, such as "excluded_test_ego"."""

    split: str
    view: str | None = None
    """None joins all views."""
    kind: Literal["excluded", "unseen"] | None = None
    """Tasks that are never trained on, or samples that share no clip with training."""

    def __str__(self) -> str:
        return "_".join(filter(None, [self.kind, self.split, self.view]))


class Headline(TypedDict):
    metric: str
    summary: Summary
    split: str
    streams: list[str]
    """The value is the mean over these."""
    value: float | None


class StreamInfo(TypedDict):
    name: str
    """A title, for people."""
    by: Literal["class", "view"] | None
    holdout: float | None
    tasks: list[str]
    classes: dict[str, list[str]]


class DataInfo(TypedDict):
    name: str
    layout: str
    fingerprint: str
    history: str
    """Reports compare runs by this. For a continued run it covers its ancestors' data, needed now or not."""
    official: bool
    samples: dict[str, list[int]]
    notes: list[str]


class Continues(TypedDict):
    tasks: list[str]
    checkpoint: str
    experiences: int
    replays: bool
    history: list[Values]
    """For each ancestor, the oldest first, its settings that may be set anew."""


class Cost(TypedDict):
    parameters: int
    trainable_parameters: int
    storage_floats: int | None
    storage_bytes: int | None
    train_seconds: float
    eval_seconds: float
    ms_per_batch: float | None
    device: str


class Influence(TypedDict):
    """The headline's split is dealt into parts of whole videos. Where there are few videos, each is a part."""

    unit: str
    """What stays together: a "video", a "take" or a "group"."""
    count: int
    """Of those units."""
    digest: str
    """Of the parts. Runs can be paired part by part if it is the same."""
    shares: list[float]
    """What each part adds to the headline, which is their mean."""


class Description(TypedDict):
    """What is known before training."""

    format: int
    scenario: str
    method: str
    upper_bound: Literal["joint", "oracle"] | None
    views: str
    seed: int
    order_seed: int
    simulated: bool
    tasks: list[str]
    stream: StreamInfo
    continues: Continues | None
    conventions: dict[str, Any]
    caveats: list[str]
    data: DataInfo
    settings: Values
    roles: dict[str, list[str]]
    changed: Values
    shared_parts: list[str]
    users_parts: dict[str, str]
    unused: list[str]
    """The settings that have no effect on this run's method, or that its budget overrules."""
    from_budget: Values
    """What the budget has set in their place."""
    lacked: Values
    """The settings that did not exist when the run began, with the values that keep it as it was."""
    edits: NotRequired[list[str]]
    """What `teach`, `forget` and `merge` have done to the model since it was last scored."""
    folder: NotRequired[Path]
    """For a report: where it was read."""
    recipe: NotRequired[dict[str, Any]]
    """In run.json: what prediction needs."""


class Scoring(TypedDict):
    """What the evaluator gives."""

    headline: Headline | None
    scores: dict[str, dict[str, Entry]]
    streams: dict[str, dict[str, Any]]
    """The fields of each stream's `StreamKey`."""
    stages: list[str]
    stream_tasks: dict[str, list[str]]
    lower_is_better: list[str]
    cross_view: dict[str, Any]
    excluded: dict[str, Any]
    held_out: dict[str, dict[str, Any]]
    """stream -> task -> metric -> score, for a split none of whose tasks is trained on."""
    score_notes: list[str]
    router: dict[str, Any] | None
    subspace_distances: list[list[float]] | None


class Results(Description, Scoring):
    cost: Cost
    influence: Influence | None
    confidence: dict[str, dict[str, float | None]]
    """By split, the `ece` and the `unknown_auroc`, where the scenario predicts classes."""
    versions: dict[str, str]


def keys_of(results: Scoring) -> dict[str, StreamKey]:
    return {name: StreamKey(**fields) for name, fields in results["streams"].items()}


def view_streams(keys: Mapping[str, StreamKey], split: str, views: list[str]) -> list[str]:
    """The split's stream of each of the `views`, or else of any view that it has."""
    every = [name for name, key in keys.items() if key.split == split and key.view and not key.kind]
    return [name for name in every if keys[name].view in views] or every


def mean_over(scores: Mapping[str, Mapping[str, Entry]], streams: list[str], metric: str, name: str) -> float | None:
    """None unless every stream has the value, so that a part never passes for the whole."""
    values = [scores.get(stream, {}).get(metric, {}).get(name) for stream in streams]
    return None if None in values else fmean(values)  # type: ignore[arg-type]


def has_uneven_tasks(results: Results) -> bool:
    """Whether the headline is a mean over tasks of which one has at least twice the samples of another."""
    headline = results["headline"]
    if not headline or headline["summary"] != "final":
        return False
    sizes = ([size for size in results["data"]["samples"].get(stream, ()) if size] for stream in headline["streams"])
    return any(max(found) >= 2 * min(found) for found in sizes if found)


def unseen_tasks(results: Scoring, stream: str) -> dict[str, dict[str, float | None]]:
    """task -> metric -> final score, for the tasks of a stream's split and view that were never trained on.

    They are kitchens or people, say, of a split that no trained task has samples of, or else the excluded ones.
    """
    if stream in results["held_out"]:
        return results["held_out"][stream]
    excluded = results["excluded"].get(stream, {"tasks": []})
    return {
        task: {metric: entry["matrix"][-1][place] for metric, entry in excluded["scores"].items()}
        for place, task in enumerate(excluded["tasks"])
    }


def find_headline(
    scores: Mapping[str, Mapping[str, Entry]],
    keys: Mapping[str, StreamKey],
    views: list[str],
    metric: str,
    how: Summary,
) -> Headline | None:
    """On test if there is one, and on the trained `views`. If those are all, any stream that joins them is taken."""
    splits = {key.split for key in keys.values() if not key.kind}
    if not splits:
        return None
    split = "test" if "test" in splits else "val"
    streams = view_streams(keys, split, views)
    if StreamKey(split) in keys.values() and streams == view_streams(keys, split, []):
        streams = [split]
    value = mean_over(scores, streams, metric, how)
    return {"metric": metric, "summary": how, "split": split, "streams": streams, "value": value}
