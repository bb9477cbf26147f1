"""What earlier releases stored, brought to today's form as it is read. The files stay as they are.

The lists here say what those releases did, so they never change. They also had to work facts out from names.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from ...benchmarks import Benchmark
from ...data.fingerprint import digest
from ...data.records import Records
from ...evaluation.continual import mean
from ...models.wrapping import unwrap
from ...results import StreamKey, find_headline
from ...training.buffer import BUFFER_MARK
from .ledger import Ledger

Stored = dict[str, Any]
FORMAT = 3
"""Of run.json, results.json, ledger.json, tune.json and checkpoints."""
LEFTOVERS = ".tmp??????"
"""What a killed run of format 1 may have left in its folder."""

_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "Run": dict.fromkeys(["stream", "later_views", "shots", "blur", "online", "holdout", "order_seed"])
    | {"val_only": False, "score_every": 1, "classes_as_read": True},
    "Recipe": {"optimizer": "auto", "schedule": "auto", "clip": "auto", "restart": "auto", "every": "auto"},
    "ContinualSegmentation": {"head": None, "evaluator": "egoexolearn", "centre": False, "viterbi": False},
    "ContinualAssociation": {"centre": False},
    "ContinualRecognition": {"head": None},
    "ContinualAnticipation": {"head": None},
    "ContinualPlanning": {"head": None},
}
"""By part: the settings that some release did not have. These values stay, whatever the defaults become."""
_FORMER_WAYS: dict[str, dict[str, Any]] = {
    "AFDPlugin": {"tolerance": 0.0},
    "ASFormer": {"window": "whole"},
    "ERACEPlugin": {"mask_unseen": True},
    "HorizonPlugin": {"seed": 0, "readout": "ridge", "max_penalty": None},
    "RanPACPlugin": {"seed": 0, "chosen_by": "last_task"},
}
"""By part: what both releases did, where the default now does something else."""
_AFTER_THE_SECOND_RELEASE: dict[str, dict[str, Any]] = {
    "Run": dict.fromkeys(["label", "split_column", "metric", "memory", "exemplars", "lmdb_dtype"]),
    "ContinualSegmentation": {"overlap": None, "lookahead": None, "windows_in_steps": True},
    "ByClass": {"revisit": False},
    "ContinualVideoLanguage": {"steered_layers": None, "centred_router": False, "questions": "labels"},
    "ContinualRecognition": dict.fromkeys(["class_weights", "positive", "backbone", "image_size", "preprocessing"])
    | {"augment": None, "augment_batches": False, "train_backbone": False},
    "FeCAMPlugin": {"off_diagonal": None, "shrink_twice": False},
    **{part: {"max_classes": 128} for part in ("HorizonPlugin", "Horizon", "RanPACPlugin")},
}
_WITHOUT_STEPS = ("Horizon", "HorizonPlugin", "RanPACPlugin", "NCMPlugin", "SLDAPlugin", "FeCAMPlugin")


def _lacked_by_both(settings: Stored) -> Stored:
    """Of the parts that these `settings` have."""
    owners = {name.rpartition(".")[0] for name in settings}
    of_strategies = {"AFD": _FORMER_WAYS["AFDPlugin"], "Horizon": _FORMER_WAYS["HorizonPlugin"]}
    tables = (_AFTER_THE_SECOND_RELEASE, _FORMER_WAYS | of_strategies)
    added = {f"{part}.{name}": v for table in tables for part in owners for name, v in table.get(part, {}).items()}
    return {name: value for name, value in sorted(added.items()) if name not in settings}


def _unnamed_array(run: Stored) -> Stored:
    """Of several arrays, both releases took arr_0. A user's scenario may not know the setting that now says so."""
    return {} if _scenario(run) in run["users_parts"] else {"Run.feature_key": "arr_0"}


def _scenario(run: Stored) -> str:
    return run["settings"]["Run.scenario"].removeprefix("@")


def _added_settings(run: Stored) -> dict[str, dict[str, Any]]:
    """Of the parts that this run has. Where a setting has no effect, it takes the value of its first release."""
    added = {owner: _ADDED_SETTINGS.get(owner, {}) for owner in run["shared_parts"]}
    if "HorizonPlugin.size" in run["settings"]:
        added["HorizonPlugin"] = {"growth": 2, "centre": 0.9, "viterbi": True, "bridge": True}
        if "ContinualSegmentation" in added:
            added["HorizonPlugin"] |= {"growth": 1, "centre": 0.0, "viterbi": False}
        if "ContinualAssociation" in added:  # Horizon alone centred the line-ups.
            added["ContinualAssociation"] = {"centre": True}
    if "ContinualVideoLanguage" in added:
        rank = run["settings"].get("ContinualVideoLanguage.rank", 4)
        added["ContinualVideoLanguage"] = {"attention_divisor": float(rank), "start_tokens": False}
    for owner in ("AFDPlugin", "AFD"):
        if f"{owner}.questions" in run["settings"]:
            added[owner] = {"answer_tokens": 8 if run["scenario"] == "grounding" else 1}
    for owner in ("DERppPlugin", "DERpp"):
        if f"{owner}.weight" in run["settings"]:
            added[owner] = {"average_branches": "ContinualSkill" not in added}
    for owner in ("VISTAPlugin", "SPromptPlugin"):
        if f"{owner}.bottleneck" in run["settings"]:
            added[owner] = {"new_classes": False}
    return added


_REPEATS = {"Run.seed", "Run.order_seed", "Run.views", "Run.tasks", "Run.classes_as_read", "ByClass.order"}
_REPEATS |= {"HorizonPlugin.seed", "Horizon.seed", "RanPACPlugin.seed"}
_CHOICES = {
    "Run": "epochs batch_size",
    "ContinualSegmentation": "smoothing stages layers channels centre viterbi windows_in_steps",
    "ContinualRecognition": "hidden relation class_weights augment augment_batches train_backbone",
    **dict.fromkeys(["ContinualAnticipation", "ContinualPlanning"], "hidden relation"),
    "ContinualSkill": "attention_lr noise hidden",
    "ContinualVideoLanguage": "language_model frames max_tokens hidden top temperature affordances routed experts "
    "rank max_rank overlap_weight attention_divisor start_tokens steered_layers centred_router",
}


def _roles(run: Stored) -> dict[str, list[str]]:
    """As far as reports need them. A part that a choice names is a choice with all its settings."""
    settings = run["settings"]
    choices = [f"{_scenario(run)}.{name}" for name in ("lr", "head", *_CHOICES.get(_scenario(run), "").split())]
    choices += [f"Run.{name}" for name in _CHOICES["Run"].split()]
    choices += [name for name in settings if name.startswith(("Recipe.", "Acceleration."))]
    for choice in choices:
        parts = re.findall(r"@([\w./]+)", str(settings.get(choice)))
        choices += [name for name in settings if name.rpartition(".")[0] in parts and name not in choices]
    roles = {}
    for name in settings:
        owner, _, argument = name.rpartition(".")
        if owner not in run["shared_parts"] or name in ("Run.method", "Run.strategy", "Run.plugins"):
            roles[name] = ["repeat" if name in _REPEATS else "choice", "method"]
        else:
            roles[name] = ["repeat" if name in _REPEATS else "choice" if name in choices else "problem"]
        if argument in ("centre", "viterbi") and "choice" in roles[name]:
            roles[name].append("processing")
        elif name in choices and argument != "class_weights":
            roles[name].append("training")
    return roles | {"Run.score_every": ["record"]}


def _key(stream: str) -> StreamKey:
    kind, split, view = re.findall(r"^(?:(unseen)_)?([^_]*)_?(.*)$", stream)[0]
    return StreamKey(split, view or None, kind or None)


def _upgrade_scores(run: Stored) -> None:
    run.setdefault("lower_is_better", ["aued", "ed@8"])
    run.setdefault("stream_tasks", dict.fromkeys(run["scores"], run["tasks"]))
    for entry in (entry for by_metric in run["scores"].values() for entry in by_metric.values()):
        so_far = [mean(row[: stage + 1]) for stage, row in enumerate(entry["matrix"])]
        entry.setdefault("incremental", so_far if len(so_far) > 1 else [entry["final"]])
    keys = {stream: _key(stream) for stream in run["scores"]}
    run["streams"] = {stream: key._asdict() for stream, key in keys.items()}
    metric = next(iter(next(iter(run["scores"].values()))))
    how: Any = "pooled" if run["stream"]["by"] == "class" else "final"
    run["headline"] = find_headline(run["scores"], keys, run["views"].split("+"), metric, how)


def _upgrade_format_1(run: Stored, recipe: Callable[[], Stored | None]) -> None:
    """The part that only the first release needs. It called a run official on any features."""
    run |= {"shared_parts": ["Run", _scenario(run), "Recipe", "Acceleration"], "users_parts": {}, "caveats": []}
    run |= {"stream": {"name": "by task", "tasks": run["tasks"], "classes": {}}, "continues": None}
    run["order_seed"] = run["seed"]
    background = run["settings"].get("ContinualSegmentation.background")
    segments = _scenario(run) == "ContinualSegmentation"
    run["conventions"] = {"evaluator": "egoexolearn", "background": background} if segments else {}
    if run["data"]["official"]:
        found = run.get("recipe") or recipe()
        run["data"]["official"] = bool(found and not found["extraction"] and found["model"].get("width") in (768, 1024))
    if "recipe" in run:
        run["recipe"] |= {"scenario": _scenario(run), "bindings": [], "start_tokens": False}
        del run["recipe"]["model"]["kind"]  # The scenario knows its model's class.


def _upgrade_second_release(run: Stored) -> None:
    """And the first, once that has had its own part."""
    settings, title = run["settings"], run["stream"]["name"]
    added = {f"{owner}.{name}": v for owner, values in _added_settings(run).items() for name, v in values.items()}
    run["lacked"] = {name: value for name, value in added.items() if name not in settings}
    settings |= run["lacked"]
    run["roles"] = {}
    by_view = re.match(r"by view($|,| \()", title)
    run["stream"]["by"] = (
        "class" if settings["Run.stream"] and re.match(r"by class($|,| \()", title) else by_view and "view"
    )
    run["stream"]["holdout"] = next(map(float, re.findall(r", holdout ([\d.]+)$", title)), None)
    oracle = any(name.endswith(".router") and value == "oracle" for name, value in settings.items())
    joint = settings["Run.strategy"] == "@JointTraining" or run["method"] == "joint"
    joint = joint or (run.get("stages") == ["all"] and len(run["tasks"]) > 1)
    run["upper_bound"] = "joint" if joint else "oracle" if oracle else None
    run["data"]["history"] = run["data"]["fingerprint"]
    if run["continues"]:
        run["continues"]["history"] = []
    if "scores" in run:
        _upgrade_scores(run)


def _upgrade_to_budgets(run: Stored) -> None:
    """For any run from before budgets, and before intervals over the test videos."""
    settings = run["settings"]
    run["lacked"] |= _lacked_by_both(settings)
    if _scenario(run) == "ContinualAnticipation" and run["data"]["layout"] != "EgoExoLearn":
        run["lacked"]["Run.metric"] = "top5_recall"
    settings |= run["lacked"]
    run["lacked"] |= _unnamed_array(run)
    roles = _roles(run)
    run["roles"] = roles | run["roles"]
    takes_steps = all(settings.get(f"{part}.adapt_encoder", True) for part in _WITHOUT_STEPS)
    run["unused"] = [name for name, role in roles.items() if "training" in role and not takes_steps]
    run["from_budget"] = {}
    if "scores" in run:
        run |= {"held_out": {}, "score_notes": [], "influence": None, "confidence": {}}
        run["cost"]["storage_bytes"] = None


def upgrade_run(run: Stored, recipe: Callable[[], Stored | None]) -> Stored:
    """For run.json and results.json. `recipe` reads that entry of run.json, if it can."""
    if "shared_parts" not in run:
        _upgrade_format_1(run, recipe)
    if run["format"] < FORMAT:
        _upgrade_second_release(run)
    if "from_budget" not in run:
        _upgrade_to_budgets(run)
    return run


def fingerprint_like(stored: str | None, benchmark: Benchmark) -> str:
    """The benchmark's. But the first release knew a file by its name alone, and its runs go on doing so."""
    return benchmark.fingerprint_by_names if stored == benchmark.fingerprint_by_names else benchmark.fingerprint


def ledger_from(description: Stored, results: Stored) -> Ledger:
    """For a run that kept none: its videos and counts, where it has those, but no digests."""
    samples, rate = results["data"]["samples"], description["recipe"]["rate"]
    tasks: Any = {}
    for task, count in zip(results["tasks"], samples["train"], strict=True):
        views = (tasks and results["settings"]["Run.later_views"]) or results["views"]
        tasks[task] = {
            "views": [task] if results["stream"]["by"] == "view" else views.lower().replace(" ", "").split("+"),
            "rates": [rate] if rate else [],
            "count": count,
            "trained": None,
            **{"files": [], **description.get("training", {}).get(task, {})},
        }
    listed = {name: dict(zip(names, samples[name], strict=True)) for name, names in results["stream_tasks"].items()}
    counts = description.get("counts", listed)
    scored: Any = {stream: {task: (n, None) for task, n in by_task.items()} for stream, by_task in counts.items()}
    return {"tasks": tasks, "videos": description.get("videos", {}), "held_out": [], "scored": scored}


def has_same_training(task: Any, rows: list[int], benchmark: Benchmark) -> bool:
    """For a task of `ledger_from`. The second release kept one digest of its samples, and the first their number."""
    text = f"{digest(Records([benchmark.items[row] for row in rows]))}{[benchmark.sample_class(row) for row in rows]}"
    found = hashlib.sha256(text.encode()).hexdigest()[:16]
    return len(rows) == task["count"] and task.get("digest", found) == found


def upgrade_search(search: Stored, folder: Path) -> Stored:
    """It goes on with the mean over tasks and views. A trial that was killed, or never began, was taken for failed."""
    if search["format"] == FORMAT:
        return search
    search |= {"format": FORMAT, "summary": "final", "joins_views": False, "lacked": {"Run.classes_as_read": True}}
    added = _lacked_by_both(search["settings"])
    search["settings"] |= search["lacked"] | added
    bindings = {re.sub(r"^(?=(AFD|Horizon)\.)", "training.", name): value for name, value in added.items()}
    search["lacked"] |= {name: value for name, value in bindings.items() if value is not None} | _unnamed_array(search)
    for number, trial in enumerate(search["trials"]):
        cause = folder / "trials" / str(number) / "failed.txt"
        if trial["state"] == "failed" and cause.exists() and re.match(rb"exit (-|1: $)", cause.read_bytes()):
            trial["state"] = "running"
    return search


def _members(state: Any) -> list[Any]:
    return list(state.values()) if isinstance(state, dict) else state if isinstance(state, list) else []


def _mark_buffers(state: Any) -> None:
    kept = state.get("kept") if isinstance(state, dict) else None
    if isinstance(kept, list) and all(isinstance(share, list) and [*map(type, share)] == [int, list] for share in kept):
        state |= {BUFFER_MARK: True, "targets": state.get("targets", [])}
    else:
        for member in _members(state):
            _mark_buffers(member)


def _upgrade_checkpoint_1(state: Stored) -> None:
    """The part that only the first release needs."""
    for _, saved in state["plugins"]:
        saved |= {"average_branches": False} if "kept" in saved else {"answer_tokens": 1} if "probed" in saved else {}
    for place, saved in enumerate(state["metrics"]):
        if "stages" in saved:
            stages = [[state["identity"]["tasks"][task] for task in stage] for stage in saved["stages"]]
            saved["trained"] = [{"task": tasks} for tasks in stages]
            saved["stage_names"] = [tasks[0] if len(tasks) == 1 else "all" for tasks in stages]
            saved |= {"samples_online": 0, "anytime": {}, "derived": {}}
            state["metrics"][place + 2] |= {"total": 0, "steps": 0}


def upgrade_checkpoint(state: Stored, version: int) -> Stored:
    """`adopted` gets the settings that the benchmark must take on, and `former_ways` those of other parts.

    The criterion has no state, and is left out.
    """
    if version == FORMAT:
        return state
    state["former_ways"] = _FORMER_WAYS
    if "identity" not in state:
        return state
    state["plugins"] = [[name, saved] for name, saved in state["plugins"] if (name, saved) != ("Criterion", {})]
    state |= {"adopted": {"classes_as_read": True}, "names_wrappers": True}
    if "conventions" not in state["identity"]:
        _upgrade_checkpoint_1(state)
    if "conventions" not in state["identity"] or state.get("first_release"):
        state["adopted"] |= {"evaluator": "egoexolearn", "start_tokens": False}
    _mark_buffers([state["plugins"], state.get("strategy")])
    return state


def fit_to_model(state: Stored, wrapped: nn.Module, benchmark: Benchmark | None, optimizer: Any) -> Stored:
    """For a user's own loop, whose model was made before its checkpoint was read.

    An earlier release gave every class an output, and named the weights of a wrapped model with their wrapper's prefix.
    """
    model = unwrap(wrapped)
    if benchmark and getattr(model, "untrained_classes", None) and benchmark.design.classes_as_read:
        names = {parameter: name for name, parameter in model.named_parameters()}
        vars(model).update(vars(benchmark.make_model()), untrained_classes=0)
        for group in optimizer.param_groups:
            group["params"] = [model.get_parameter(names[parameter]) for parameter in group["params"]]
    prefix = next(name for name, module in wrapped.named_modules() if module is model)
    return _without_prefix(state, f"{prefix}.") if prefix and state.get("names_wrappers") else state


def _without_prefix(state: Any, prefix: str) -> Any:
    if isinstance(state, dict):
        return {name.removeprefix(prefix): _without_prefix(value, prefix) for name, value in state.items()}
    return [_without_prefix(value, prefix) for value in state] if isinstance(state, list) else state
