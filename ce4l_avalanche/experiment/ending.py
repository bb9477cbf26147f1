"""What a run reports once it has trained."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch
from torch.utils.tensorboard.summary import hparams

from .. import __version__
from ..benchmarks import Benchmark
from ..engine.strategy import Strategy, model_of
from ..evaluation.confidence import confidence_scores
from ..evaluation.plugins import marked
from ..messages import log, note
from ..models.base import Slot
from ..results import Cost, Description, Results, Scoring
from .budget import bytes_kept, numbers_kept
from .influence import influence
from .learning import learning_caveats

_LIBRARIES = ("avalanche-lib", "torch", "numpy")


def _cost(strategy: Strategy, seconds: dict[str, float]) -> Cost:
    model = model_of(strategy)
    steps = strategy.clock.train_iterations
    return {
        "parameters": sum(p.numel() for p in model.parameters()),
        "trainable_parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "storage_floats": numbers_kept(strategy),
        "storage_bytes": bytes_kept(strategy),
        "train_seconds": seconds["train"],
        "eval_seconds": seconds["eval"],
        "ms_per_batch": 1000 * seconds["steps"] / steps if steps else None,
        "device": torch.cuda.get_device_name() if strategy.device.type == "cuda" else "cpu",
    }


def _confidence(benchmark: Benchmark, strategy: Strategy) -> dict[str, Any]:
    """On the views that were trained on."""
    learned = {label for labels in benchmark.new_classes.values() for label in labels}
    slot = getattr(model_of(strategy), "slot", Slot())
    outcomes: dict[tuple[str, str | None], list[Any]] = defaultdict(list)
    for stream, by_task in strategy.evaluator.scores.outcomes.items():
        if (key := benchmark.stream_keys.get(stream)) and key.view in benchmark.views:
            outcomes[key.split, key.kind] += [outcome for found in by_task.values() for outcome in found]
    splits = [split for split, kind in outcomes if kind is None]
    found = {s: confidence_scores(outcomes[s, None], outcomes[s, "excluded"], learned, slot.unknown) for s in splits}
    return {split: scores for split, scores in found.items() if scores}


def results_of(
    description: Description, benchmark: Benchmark, strategy: Strategy, seconds: dict[str, float]
) -> Results:
    """It also says what only the end of training shows."""
    scoring: Scoring = strategy.evaluator.results()
    caveats = learning_caveats(strategy, benchmark)
    say(scoring["score_notes"], caveats)
    return {
        **description,
        **scoring,
        "caveats": description["caveats"] + caveats,
        "influence": influence(benchmark, scoring["headline"], strategy.evaluator.scores.outcomes),
        "confidence": _confidence(benchmark, strategy),
        "cost": _cost(strategy, seconds),
        "versions": {"ce4l_avalanche": __version__, **{name: version(name) for name in _LIBRARIES}},
    }


def say(notes: Sequence[str], caveats: Sequence[str]) -> None:
    for text in notes:
        note(text)
    for caveat in caveats:
        log.warning("Warning: %s.", caveat)


def log_settings(writer: Any, results: Results, config: str) -> None:
    writer.add_text(marked("config", results["simulated"]), textwrap.indent(config, "    "))
    stream = results["stream"]
    tasks = [": ".join(filter(None, [task, ", ".join(stream["classes"].get(task, ()))])) for task in stream["tasks"]]
    writer.add_text(
        marked("stream", results["simulated"]), textwrap.indent("\n".join([stream["name"], *tasks]), "    ")
    )
    in_effect = results["settings"] | results["from_budget"]
    values = {name: v if type(v) in (int, float) else str(v) for name, v in in_effect.items()}
    # The first summary would fix the table's columns for every run. Without it, TensorBoard joins those of all runs.
    for summary in hparams(values | {"stream": stream["name"], "simulated": str(results["simulated"])}, {})[1:]:
        writer.file_writer.add_summary(summary)
