"""One headline for the terminal, results.json, a search and a report; and what a run says."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment import run

from helpers import SHRINK, read_csv, results, run_arguments, write_csv

BY_CLASS = ["--bind=Run.stream=@ByClass()", "--bind=ByClass.first=7", "--bind=ByClass.step=2"]
FILES = ["gin/scenarios/recognition.gin", "gin/methods/finetune.gin"]
POOLING = """
from ce4l_avalanche.benchmarks import Stream

class Uneven(Stream):
    pooled = True

    def task_of(self, item, columns):
        return "last" if item.task == "c" else "first"

    def arrange(self, tasks, seed):
        return ["first", "last"]
"""


def reported(ce4l, folder):
    ce4l("report", folder)
    header, first, *_ = read_csv(folder / "report/report.csv")
    return float(first[header.index("mean")])


def right_answers(folder, split):
    kept = results(folder, "test_predictions.json")["streams"]
    samples = [sample for view in ("ego", "exo") for sample in kept[f"{split}_{view}"]]
    return 100 * np.mean([sample["predicted"] == sample["true"] for sample in samples])


def test_a_search_improves_the_figure_that_a_report_shows(data, tmp_path, ce4l, in_process):
    _, *options = run_arguments("recognition", "finetune", data, tmp_path, *BY_CLASS, epochs=10)
    ce4l("tune", *options, "--bind=Run.holdout=0.5", "--space=Recipe.clip=[5.0]", "--trials=1")
    trial = tmp_path / "trials/0"
    by_hand = right_answers(trial, "val")
    assert results(trial)["scores"]["val"]["top1"]["final"] != approx(by_hand, abs=5)
    assert results(tmp_path, "tune.json")["trials"][0]["score"] == approx(by_hand)
    assert results(trial)["headline"]["value"] == reported(ce4l, trial) == approx(by_hand)


def test_a_users_stream_may_pool(data, tmp_path, ce4l):
    (tmp_path / "pooling.py").write_text(POOLING)
    more = [f"--import={tmp_path}/pooling.py", "--bind=Run.stream=@Uneven()"]
    printed = ce4l(*run_arguments("recognition", "finetune", data, tmp_path / "run", *more, epochs=10))
    by_hand = right_answers(tmp_path / "run", "test")
    assert results(tmp_path / "run")["scores"]["test"]["top1"]["final"] != approx(by_hand, abs=2)
    assert f"top1 {by_hand:.2f} on test" in printed and reported(ce4l, tmp_path / "run") == approx(by_hand)


def test_without_test_the_headline_is_on_val_and_never_on_its_unseen_pairs(own, tmp_path, ce4l):
    header, *rows = read_csv(own / "videos.csv")
    write_csv(own / "videos.csv", [header, *([*r[:3], "train" if r[0][-1] in "01" else "val", r[4]] for r in rows)])
    pairs = [[f"t{task}_ego2", f"t{task}_exo2", ""] for task in range(3)]
    write_csv(
        own / "videos.csv", [[r[0], r[1], r[2].replace("exo", "ego"), *r[3:]] for r in read_csv(own / "videos.csv")]
    )
    write_csv(own / "pairs.csv", read_csv(own / "pairs.csv") + pairs)
    ce4l(*run_arguments("skill", "finetune", own, tmp_path / "run"))
    found = results(tmp_path / "run")
    assert list(found["scores"]) == ["val_ego", "unseen_val_ego"] and found["headline"]["streams"] == ["val_ego"]
    assert reported(ce4l, tmp_path / "run") == found["scores"]["val_ego"]["ranking_acc"]["final"]


def test_standard_output_has_the_answer_alone(data, tmp_path, capsys):
    arguments = run_arguments("segmentation", "vista", data, tmp_path, "--bind=Run.tasks=['a', 'b']", epochs=1)
    assert main(arguments) == 0
    first, columns, ego, exo, last = capsys.readouterr().out.splitlines()
    scores = {stream: entries["acc"]["final"] for stream, entries in results(tmp_path)["scores"].items()}
    assert first.startswith(f"acc {np.mean(list(scores.values())):.2f} on test (mean over tasks)")
    assert [row.split()[:2] for row in (ego, exo)] == [[stream, f"{score:.2f}"] for stream, score in scores.items()]
    assert columns.split()[:2] == ["acc", "edit"] and str(tmp_path) in last
    assert main([*arguments, "--verbose"]) == 0
    assert "excluded_test_exo acc" in capsys.readouterr().out


def test_many_views_fit_into_15_lines(own, tmp_path, capsys):
    header, *rows = read_csv(own / "videos.csv")
    write_csv(
        own / "videos.csv", [header, *([v, "a", v, "test" if n else "train", 2] for n, (v, *_) in enumerate(rows))]
    )
    (own / "SIMULATED.json").write_text("{}")
    assert main(run_arguments("recognition", "finetune", own, tmp_path / "run", epochs=1)) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 15 and "all 17 views" in lines[0]


@pytest.mark.parametrize("level", [logging.INFO, logging.ERROR])
def test_a_python_caller_chooses_what_is_said(data, tmp_path, capsys, caplog, level):
    caplog.set_level(level, "ce4l_avalanche")
    run(FILES, [*SHRINK["recognition"], "Run.holdout = 0.5"], data=data, epochs=1, out=tmp_path)
    printed = capsys.readouterr()
    said = ["Note: val is" in caplog.text, "Results are in" in caplog.text, "100%" in printed.err]
    assert said == [level == logging.INFO] * 3 and not printed.out
    assert level == logging.INFO or not printed.err


@pytest.mark.slow
def test_progress_bars_can_be_switched_off(data, tmp_path, monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    command = [sys.executable, "-m", "ce4l_avalanche", *run_arguments("recognition", "finetune", data, tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "%|" not in done.stderr and done.stdout.startswith("top1")


def test_the_headline_names_its_view_if_it_covers_only_one(data, tmp_path, ce4l):
    printed = ce4l(*run_arguments("recognition", "ncm", data, tmp_path, "--views=ego"))
    assert f"top1 {results(tmp_path)['scores']['test_ego']['top1']['final']:.2f} on test_ego (" in printed
