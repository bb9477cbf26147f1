"""A name means nothing: renaming a column, a task, a view or a file changes no score, headline or refusal."""

import json
import random

import pytest

from ce4l_avalanche.cli import main

from helpers import read_csv, results, run_arguments, write_csv, write_own_data

LOADED_WORDS = [
    *("all", "best", "class", "classroom", "excluded", "excluded_test", "held out", "holdout_site", "joint", "kept"),
    *(
        "other classes",
        "test",
        "test_ego",
        "train",
        "training_set",
        "unseen",
        "unseen_val",
        "val",
        "val_x",
        "viewpoint",
    ),
]
PLAIN = {"column": "room", "tasks": ["p", "q", "r"], "views": ["v", "w"], "files": "f", "method": "m"}


def drawn(seed):
    """Samples and default orders follow the sorted names, so the new ones sort as the old ones do."""
    rng = random.Random(seed)
    columns = ["classroom", "holdout_site", "viewpoint", "class"]
    tasks = sorted(["held out", *rng.sample([word for word in LOADED_WORDS if word != "held out"], 2)])
    views = sorted(rng.sample([word for word in LOADED_WORDS if " " not in word], 2))
    return {
        "column": columns[seed % 4],
        "tasks": tasks,
        "views": views,
        "files": rng.choice(LOADED_WORDS),
        "method": "joint",
    }


def write(root, names):
    write_own_data(root)
    task, view = dict(zip("abc", names["tasks"], strict=True)), dict(zip(("ego", "exo"), names["views"], strict=True))
    header, *rows = read_csv(root / "videos.csv")
    rows = [[names["files"] + video, "x", view[v], split, fps, task[t]] for video, t, v, split, fps in rows]
    write_csv(root / "videos.csv", [[*header, names["column"]], *rows])
    header, *rows = read_csv(root / "segments.csv")
    write_csv(root / "segments.csv", [header, *([names["files"] + row[0], *row[1:]] for row in rows)])
    for file in list(root.glob("features/*")):
        file.rename(file.with_name(names["files"] + file.name))
    return root


def numbers(value):
    """In order, without the names around them."""
    if isinstance(value, dict | list):
        return [
            number for member in (value.values() if isinstance(value, dict) else value) for number in numbers(member)
        ]
    return [] if isinstance(value, str) else [value]


def observed(root, names):
    """The exit codes and all the figures of a run, of one that goes on from it, and of their report."""
    data = write(root / "data", names)
    binds = ["Run.stream=@ByColumn()", f"ByColumn.name={names['column']!r}", f"Run.method={names['method']!r}"]
    binds.append(f"Run.tasks={names['tasks'][:2]}")
    more = [*(f"--bind={bind}" for bind in binds), f"--views={names['views'][0]}"]
    codes = [main(run_arguments("recognition", "er", data, root / "runs/old", *more))]
    going_on = ["run", "--from", str(root / "runs/old"), "--out"]
    codes += [main([*going_on, str(root / "runs/new")]), main([*going_on, str(root / "no"), "--bind=Run.shots=1"])]
    codes.append(main(["report", str(root / "runs")]))
    found = [results(root / "runs" / run) for run in ("old", "new")]
    figures = [numbers([run[key] for key in ("headline", "scores", "cross_view", "excluded")]) for run in found]
    header, *cells = read_csv(root / "runs/report/report.csv")
    timed = ("Training (s)", "training (s)", "ms a batch")
    reported = sorted(json.dumps(cell[4:]) for cell in cells if cell[header.index("column")] not in timed)
    return codes, figures, [(run["headline"]["summary"], run["upper_bound"]) for run in found], reported


@pytest.fixture(scope="module")
def under_plain_names():
    return {}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_renaming_changes_nothing(tmp_path, under_plain_names, seed):
    if not under_plain_names:
        under_plain_names["found"] = observed(tmp_path / "plain", PLAIN)
    assert under_plain_names["found"][0] == [0, 0, 2, 0]
    assert observed(tmp_path / "renamed", drawn(seed)) == under_plain_names["found"]
