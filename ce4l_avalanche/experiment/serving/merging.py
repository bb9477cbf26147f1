"""`merge`: one run from several that learned from different samples."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ...benchmarks.streams.classes import numbers_first
from ...errors import InputError, some
from ..continuing.parent import of_the_features
from ..store.checkpoint import slot_spec
from ..store.identity import differing
from ..store.ledger import Ledger, trained_samples
from .learner import Learner

_BY_THE_CLASSES = ("outputs", "ordered")
_OF_THE_METHOD = ("penalty", "max_penalty", "shrinkage", "off_diagonal", "shrink_twice")


def _kind(learner: Learner) -> dict[str, Any]:
    """All that must be the same for two runs' sums to mean the same."""
    run = learner.run
    slot = slot_spec(run.model) or {}
    settings, model = run.results["settings"], run.info["model"]
    return {
        "scenario": run.results["scenario"],
        "method": type(learner.method).__name__,
        "label": settings["Run.label"],
        "readout": slot["kind"],
        "encoder": None,
        "stride": run.info.get("stride"),
        **dict.fromkeys(["ahead", "coarseness"]),
        **of_the_features(run.info),
        **{name: value for name, value in slot["arguments"].items() if name not in _BY_THE_CLASSES},
        **{name: learner.arguments.get(name) for name in _OF_THE_METHOD},
        **{f"the scenario's {name}": model.get(name) for name in ("centre", "viterbi", "lookahead", "steps")},
        "decoding": getattr(run.model.slot, "order", None) is not None,
        "class weights": next((v for name, v in settings.items() if name.endswith(".class_weights")), None),
    }


def _require_alike(first: Learner, other: Learner) -> None:
    changes = differing(_kind(first), _kind(other))
    rates = first.run.info["rate"], other.run.info["rate"]
    if first.run.model.dense and None not in rates and abs(rates[0] - rates[1]) > 0.02 * rates[0]:
        changes.append(f"  rows a second: was {rates[0]}, now {rates[1]}")
    weights = zip(first.run.model.encoder.parameters(), other.run.model.encoder.parameters(), strict=False)
    if not changes and not all(itertools.starmap(torch.equal, weights)):
        changes.append("  the weights of their encoders")
    if changes:
        lines = [f"{first.run.folder} and {other.run.folder} cannot be added, since they differ in:", *changes]
        raise InputError("\n".join([*lines, "Give all sites the same features, settings and --seed."]))


def _require_apart(learners: Sequence[Learner]) -> None:
    owners: dict[str, Learner] = {}
    for learner in learners:
        samples = trained_samples(learner.ledger)
        if shared := [sample for sample in samples if sample.rows in owners]:
            videos = list(dict.fromkeys(video for sample in shared for video in sample.videos))
            raise InputError(
                f"{owners[shared[0].rows].run.folder} and {learner.run.folder} have both learned {len(shared):,} "
                f"samples, of {some(videos)}. Those would count twice, so forget them in one."
            )
        owners |= {sample.rows: learner for sample in samples}


def _add_ledger(ledger: Ledger, other: Ledger) -> None:
    """Tasks of one name become one. Videos of one name stay apart, so that each can be forgotten."""
    taken = {video for sample in trained_samples(ledger) for video in sample.videos}
    ours = {video for sample in trained_samples(other) for video in sample.videos}
    renamed = {}
    for video in taken & ours:
        candidates = (f"{video} ({number})" for number in itertools.count(2))
        renamed[video] = next(name for name in candidates if name not in taken and name not in ours)
    for sample in trained_samples(other):
        sample.videos[:] = [renamed.get(video, video) for video in sample.videos]
    task: Any
    for name, task in other["tasks"].items():
        own: Any = ledger["tasks"].setdefault(name, {"views": [], "rates": [], "files": [], "count": 0, "trained": []})
        own |= {key: sorted({*own[key], *task[key]}) for key in ("views", "rates", "files")}
        own |= {"count": own["count"] + task["count"], "trained": own["trained"] + task["trained"]}
    for name, by_split in other["videos"].items():
        videos = ledger["videos"].setdefault(name, {})
        videos |= {split: sorted({*videos.get(split, ()), *names}) for split, names in by_split.items()}
    ledger["held_out"] += other["held_out"]
    ledger["forgotten"] = ledger.get("forgotten", 0) + other.get("forgotten", 0)


def merge(learners: Sequence[Learner]) -> None:
    """Into the first."""
    if len(learners) < 2:
        raise InputError("Give at least two runs to merge.")
    first, *others = learners
    for other in others:
        _require_alike(first, other)
    _require_apart(learners)
    names = list(dict.fromkeys(name for learner in learners for name in learner.run.classes))
    spellings: dict[str, str] = {}
    for name in names:
        if spellings.setdefault(name.casefold(), name) != name and not any(
            {name, spellings[name.casefold()]} <= set(n.run.classes) for n in learners
        ):
            raise InputError(
                f"The classes {spellings[name.casefold()]!r} and {name!r} differ only in case. Use one spelling."
            )

    classes = first.run.classes[:] if names == first.run.classes else numbers_first(sorted(names))
    results: Any = first.run.results
    learned = {name for found in results["stream"]["classes"].values() for name in found}
    brought: dict[str, list[str]] = {}
    for learner in learners:
        learner.set_classes(list(classes))
    for learner, other in itertools.permutations(learners, 2):
        learner.stop_holding_out(trained_samples(other.ledger))
    for other in others:
        first.join(other)
        _add_ledger(first.ledger, other.ledger)
        for task, found in other.run.results["stream"]["classes"].items():
            brought.setdefault(task, []).extend(name for name in found if name not in learned)
            learned.update(found)
        results["simulated"] |= other.run.results["simulated"]
        results["views"] = "+".join(
            dict.fromkeys([*results["views"].split("+"), *other.run.results["views"].split("+")])
        )
    first.finish(f"was merged from {len(learners):,} runs", brought)
