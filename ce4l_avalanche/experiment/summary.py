"""What a run says at its end."""

from pathlib import Path

import pandas as pd

from ..results import OF_ROLL_OUTS, Results, has_uneven_tasks, keys_of, mean_over, unseen_tasks, view_streams

SIMULATED = "SIMULATED data: these scores show that the mechanics work, and say nothing about the method."
MAX_VIEWS = 11
_WHERE_KNOWN = ("a_auc", "a_last", *OF_ROLL_OUTS)
_SUMMARIES = {"final": "mean over tasks", "pooled": "all tasks' samples pooled"}


def _ending(results: Results, folder: Path) -> list[str]:
    return [*[SIMULATED] * results["simulated"], f"Results are in {folder}"]


def answer(results: Results, folder: Path) -> str:
    """The headline, and a row for each view of its split. It has at most 15 lines."""
    headline = results["headline"]
    assert headline is not None
    metric, how, value = headline["metric"], headline["summary"], headline["value"]
    streams = view_streams(keys_of(results), headline["split"], [])
    rows = {}
    for stream in streams[:MAX_VIEWS]:
        entries = results["scores"][stream]
        label_only = entries[metric]["label_only_pooled" if how == "pooled" else "label_only"]
        rows[stream] = {name: entry[how] for name, entry in entries.items()}
        rows[stream] |= {name: entries[metric][name] for name in _WHERE_KNOWN if name in entries[metric]}
        rows[stream] |= {"forgetting": entries[metric]["forgetting"], "label_only": label_only}
    is_whole_split = len(streams) > 1 and headline["streams"] == streams
    where = headline["split"] if is_whole_split else ", ".join(headline["streams"])
    summary = _SUMMARIES[how]
    pooled = mean_over(results["scores"], headline["streams"], metric, "pooled")
    if has_uneven_tasks(results) and pooled is not None:
        summary += f"; {pooled:.2f} pooled"
    first = (
        f"{metric} {'unknown' if value is None else f'{value:.2f}'} on {where} ({summary}): "
        f"{results['method']} on {results['scenario']}, trained on {results['views']}, seed {results['seed']}"
    )
    if results["upper_bound"] == "oracle":
        first += ", with an oracle that is told the task"
    if len(streams) > MAX_VIEWS:
        first += f". --verbose shows all {len(streams)} views"
    unseen = unseen_tasks(results, headline["streams"][0])
    if len(headline["streams"]) == 1 and len(rows) + len(unseen) <= MAX_VIEWS:
        rows |= {f"unseen {task}": scores for task, scores in unseen.items()}
    table = pd.DataFrame(rows, dtype=float).T.to_string(float_format="{:.2f}".format, na_rep="-")
    return "\n".join([first, table, *_ending(results, folder)])


def every_score(results: Results, folder: Path) -> str:
    """For --verbose."""
    streams = results["scores"] | {f"excluded_{name}": entry["scores"] for name, entry in results["excluded"].items()}
    entries = {(stream, metric): entry for stream, scores in streams.items() for metric, entry in scores.items()}
    names = [
        "final",
        "pooled",
        "average_incremental",
        "anytime_auc",
        "a_auc",
        *OF_ROLL_OUTS,
        "forgetting",
        "forward_transfer",
        "future",
    ]
    columns = [name for name in (*names, "label_only") if any(name in entry for entry in entries.values())]
    rows = {row: [entry.get(name) for name in columns] for row, entry in entries.items()}
    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows)), columns, dtype=float)
    lines = [f"{results['method']} on {results['scenario']}, trained on {results['views']}, seed {results['seed']}"]
    lines.append(f"Stream {results['stream']['name']}: {', '.join(results['tasks'])}")
    if conventions := results["conventions"]:
        lines.append("Scored with " + ", ".join(f"{name}={value}" for name, value in conventions.items()))
    if results["changed"]:
        lines.append("with " + ", ".join(f"{name}={value}" for name, value in results["changed"].items()))
    lines.append(table.to_string(float_format="{:.2f}".format, na_rep="-"))
    unseen = {(stream, task): s for stream in results["scores"] for task, s in unseen_tasks(results, stream).items()}
    if unseen:
        by_task = pd.DataFrame(unseen, dtype=float).T.to_string(float_format="{:.2f}".format, na_rep="-")
        lines += ["Tasks that were never trained on:", by_task]
    if results["router"]:
        lines.append("Router accuracy: " + ", ".join(f"{s} {r['accuracy']:.1f}" for s, r in results["router"].items()))
    return "\n".join([*lines, *_ending(results, folder)])
