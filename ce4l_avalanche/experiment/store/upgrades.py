"""Filling in what a stored run lacks, with the values that give it the behaviour of the release that wrote it.

Stored files are never rewritten for this: it happens as they are read.
"""

from typing import Any

Stored = dict[str, Any]

_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "Run": dict.fromkeys(["stream", "later_views", "shots", "blur", "online", "holdout", "order_seed"])
    | {"val_only": False, "score_every": 1},
    "Recipe": {"optimizer": "auto", "schedule": "auto", "clip": "auto", "restart": "auto", "every": "auto"},
    "ContinualSegmentation": {"head": None, "evaluator": "egoexolearn", "centre": False, "viterbi": False},
    "ContinualAssociation": {"centre": False},
    "ContinualRecognition": {"head": None},
    "ContinualAnticipation": {"head": None},
    "ContinualPlanning": {"head": None},
}
"""By part: the settings that some release did not have. These values stay, whatever the defaults become."""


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


def upgrade_run(run: Stored) -> Stored:
    """For run.json and results.json. The settings that had to be filled in are listed under "lacked" too."""
    run.setdefault("shared_parts", ["Run", _scenario(run), "Recipe", "Acceleration"])
    run.setdefault("users_parts", {})
    run.setdefault("stream", {"name": "by task", "tasks": run["tasks"], "classes": {}})
    run.setdefault("order_seed", run["seed"])
    run.setdefault("continues", None)
    run.setdefault("caveats", [])
    run["lacked"] = {}
    for owner, added in _added_settings(run).items():
        for name, value in added.items():
            if f"{owner}.{name}" not in run["settings"]:
                run["settings"][f"{owner}.{name}"] = run["lacked"][f"{owner}.{name}"] = value
    if "conventions" not in run:
        of_segmentation = {
            name: run["settings"].get(f"ContinualSegmentation.{name}") for name in ("evaluator", "background")
        }
        run["conventions"] = of_segmentation if of_segmentation["evaluator"] else {}
    if "scores" in run:
        run.setdefault("lower_is_better", ["aued", "ed@8"])
        run.setdefault("stream_tasks", dict.fromkeys(run["scores"], run["tasks"]))
    if "recipe" in run and "scenario" not in run["recipe"]:
        run["recipe"] |= {"scenario": _scenario(run), "bindings": []}
        del run["recipe"]["model"]["kind"]  # The scenario knows its model's class.
    return run


def upgrade_checkpoint(state: Stored) -> Stored:
    """The criterion has no state, so whether it is among the plugins makes no difference."""
    state["plugins"] = [[name, saved] for name, saved in state["plugins"] if (name, saved) != ("Criterion", {})]
    return state
