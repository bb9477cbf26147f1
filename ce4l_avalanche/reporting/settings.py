"""A run's settings in three kinds: those of the problem, those that any method may tune, and the method's own.

Runs share a table only if they agree on the problem.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..results import Description, Values


class Sorted(NamedTuple):
    problem: Values
    tuning: Values
    own: Values


def as_key(value: Any) -> str:
    """Equal for equal settings, such as 1 and 1.0."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _with_history(run: Description) -> Iterator[tuple[str, Any, list[str]]]:
    """Each setting that has an effect, with its value and role, and then what the run's ancestors set otherwise."""
    # `Run.tasks` shows in the run's tasks and their order, unless the views are the tasks.
    roles = run["roles"] | ({"Run.tasks": ["problem"]} if run["stream"]["by"] == "view" else {})
    for name, value in run["settings"].items():
        if name not in run["unused"]:
            yield name, value, roles[name]
    for name, value in run["from_budget"].items():
        yield name, value, ["choice", "method"]
    history = [*run["continues"]["history"], run["settings"]] if run["continues"] else []
    for number, earlier in enumerate(history, 1):
        if earlier["Run.views"] != run["views"]:
            yield f"Run.views in run {number}", earlier["Run.views"], ["problem"]
        for name, value in earlier.items():
            if value != run["settings"].get(name, value) and "record" not in roles[name] and name not in run["unused"]:
                yield f"{name} in run {number}", value, roles[name]


def sort_settings(run: Description) -> Sorted:
    kinds = Sorted({}, {}, {})
    for name, value, role in _with_history(run):
        if "repeat" not in role:
            (kinds.problem if "problem" in role else kinds.own if "method" in role else kinds.tuning)[name] = value
    return kinds


def own_processing(run: Description) -> Values:
    """The pre- or post-processing that the method has, although the scenario offers it to all and has it off."""
    kinds = sort_settings(run)
    processing = {name for name, role in run["roles"].items() if "processing" in role}
    off = {name.rpartition(".")[2] for name, value in only(kinds.tuning, processing).items() if not value}
    return {name: v for name, v in only(kinds.own, processing).items() if v and name.rpartition(".")[2] in off}


def tell_namesakes_apart(runs: Sequence[Description]) -> None:
    """Where runs use classes of one name from different modules, the full name becomes one of their settings."""
    full_names = defaultdict(set)
    for run in runs:
        for short, full in run["users_parts"].items():
            full_names[short].add(full)
    for run in runs:
        for short, full in run["users_parts"].items():
            if len(full_names[short]) > 1:
                run["settings"][f"{short}.class"] = full
                naming = (name for name, value in run["settings"].items() if f"@{short}" in str(value))
                run["roles"][f"{short}.class"] = run["roles"].get(next(naming, ""), ["method"])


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


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if type(value) is float else value


def listed(settings: Values, rounded: bool = False) -> str:
    return ", ".join(f"{name}={_rounded(value) if rounded else value}" for name, value in settings.items())


def briefly(settings: Values) -> str:
    """Without the owners' names where that leaves no doubt, and with numbers rounded."""
    uses = Counter(name.rpartition(".")[2] for name in settings)
    words = []
    for name, value in settings.items():
        short = name.rpartition(".")[2]
        words.append(f"{short if uses[short] == 1 else name}={f'{value:.3g}' if type(value) is float else value}")
    return ", ".join(words)
