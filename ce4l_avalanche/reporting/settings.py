"""A run's settings in three kinds: those of the problem, those that any method may tune, and the method's own.

Runs share a table only if they agree on the problem.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Results = dict[str, Any]
Values = dict[str, Any]

_OF_THE_METHOD = {"Run.method", "Run.strategy", "Run.plugins"}
_OF_THE_REPEAT = {"Run.seed", "Run.order_seed", "Run.views", "ByClass.order"}
_HEAD_SIZES = ("hidden", "relation")
_AIDS = ("centre", "viterbi")
_TUNABLE = {
    "Run": ("epochs", "batch_size", "score_every"),
    "ContinualSegmentation": ("smoothing", "stages", "layers", "channels", *_AIDS),
    "ContinualRecognition": _HEAD_SIZES,
    "ContinualAnticipation": _HEAD_SIZES,
    "ContinualPlanning": _HEAD_SIZES,
    "ContinualSkill": ("attention_lr", "noise", "hidden"),
    "ContinualVideoLanguage": (
        *("language_model", "frames", "max_tokens", "hidden", "top", "temperature"),
        *("affordances", "routed", "experts", "rank", "max_rank", "overlap_weight"),
        *("attention_divisor", "start_tokens"),
    ),
}
"""These change how a model is built or trained, and neither the samples nor the meaning of a final score."""


class Sorted(NamedTuple):
    problem: Values
    tuning: Values
    own: Values


def _parts_named(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [part for item in value for part in _parts_named(item)]
    return [value[1:].removesuffix("()")] if isinstance(value, str) and value.startswith("@") else []


def _tunable(run: Results) -> set[str]:
    """With all the settings of any part that one of them names, such as a head or an optimiser."""
    by_owner = defaultdict(list)
    for name in run["settings"]:
        by_owner[name.rpartition(".")[0]].append(name)
    scenario = run["settings"]["Run.scenario"].removeprefix("@")
    waiting = [f"{scenario}.lr", f"{scenario}.head", *by_owner["Recipe"], *by_owner["Acceleration"]]
    waiting += [f"{owner}.{name}" for owner in ("Run", scenario) for name in _TUNABLE.get(owner, ())]
    found = set()
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += [setting for part in _parts_named(run["settings"].get(name)) for setting in by_owner[part]]
    return found


def sort_settings(run: Results) -> Sorted:
    tunable = _tunable(run)
    # `Run.tasks` shows in the run's tasks and their order, unless the views are the tasks.
    ignored = _OF_THE_REPEAT if run["stream"]["name"].startswith("by view") else _OF_THE_REPEAT | {"Run.tasks"}
    kinds = Sorted({}, {}, {})
    for name, value in run["settings"].items():
        if name in ignored:
            continue
        if name in tunable:
            kinds.tuning[name] = value
        elif name.rpartition(".")[0] in run["shared_parts"] and name not in _OF_THE_METHOD:
            kinds.problem[name] = value
        else:
            kinds.own[name] = value
    return kinds


def own_aids(run: Results) -> Values:
    """The method's settings that give it an aid which the scenario offers to all, and has switched off."""
    kinds = sort_settings(run)
    off = {name.rpartition(".")[2] for name, value in kinds.tuning.items() if not value} & set(_AIDS)
    return {name: value for name, value in kinds.own.items() if value and name.rpartition(".")[2] in off}


def tell_namesakes_apart(runs: Sequence[Results]) -> None:
    """Where runs use classes of one name from different modules, the full name becomes one of their settings."""
    full_names = defaultdict(set)
    for run in runs:
        for short, full in run["users_parts"].items():
            full_names[short].add(full)
    for run in runs:
        for short, full in run["users_parts"].items():
            if len(full_names[short]) > 1:
                run["settings"][f"{short}.class"] = full


def varying(everyone: Iterable[Values]) -> set[str]:
    """The settings that do not have one value throughout."""
    everyone = list(everyone)
    names = {name for settings in everyone for name in settings}
    return {name for name in names if any(other.get(name) != everyone[0].get(name) for other in everyone)}


def commonest(everyone: Sequence[Values]) -> Values:
    """Each setting's most frequent value, for those that everyone has."""
    names = [name for name in everyone[0] if all(name in settings for settings in everyone)]
    counts = {name: Counter(json.dumps(settings[name]) for settings in everyone) for name in names}
    return {name: json.loads(count.most_common(1)[0][0]) for name, count in counts.items()}


def only(settings: Values, names: Iterable[str]) -> Values:
    wanted = set(names)
    return {name: value for name, value in settings.items() if name in wanted}


def listed(settings: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def briefly(settings: Values) -> str:
    """Without the owners' names where that leaves no doubt, and with numbers rounded."""
    uses = Counter(name.rpartition(".")[2] for name in settings)
    words = []
    for name, value in settings.items():
        short = name.rpartition(".")[2]
        words.append(f"{short if uses[short] == 1 else name}={f'{value:.3g}' if type(value) is float else value}")
    return ", ".join(words)
