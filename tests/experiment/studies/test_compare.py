"""`ce4l compare`."""

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche.experiment import compare

from helpers import interrupt_at, read_csv, results, write_csv

QUICK = ["--epochs=1", "--device=cpu", "--bind=AttentiveProbe.channels=8"]


def test_the_table_its_gin_files_and_its_report(data, tmp_path, ce4l, in_process):
    table = compare(data, tmp_path / "study", methods=["er", "horizon"], memory="20kB", seeds=[0, 1], epochs=1)
    runs = {
        name: [results(run) for run in tmp_path.glob(f"study/runs/20kB/{name}/all/*")] for name in ("er", "horizon")
    }
    assert table.loc["ER", "Top-1"] == approx(np.mean([run["headline"]["value"] for run in runs["er"]]))
    assert sorted(table.index) == ["ER", "Horizon", "Label only"] and set(table.Budget) == {"20kB"}
    behind = table.iloc[1]
    assert behind.low < behind["Gap to best (95%)"] < behind.high and (table["Storage (MB)"].dropna() <= 0.02).all()

    ce4l("run", "--gin", tmp_path / "study/gin/20kB/er.gin", "--seed=1", "--out", tmp_path / "again")
    assert results(tmp_path / "again")["scores"] == results(tmp_path / "study/runs/20kB/er/all/seed1")["scores"]
    page = (tmp_path / "study/report/report.md").read_text("utf-8").replace("\\", "")
    assert "* Horizon: HorizonPlugin.size=10." in page and "memory_ratio" not in page
    assert "Methods that train a head: Run.epochs=1" in page


@pytest.mark.slow
def test_it_resumes_takes_more_and_refuses_another_study(data, tmp_path, ce4l, in_process, monkeypatch):
    study = ["compare", data, "--out", tmp_path, *QUICK, "--seeds", 0, "--methods", "ncm", "er"]
    interrupt_at(4, monkeypatch)
    ce4l(*study, code=1)
    done = (tmp_path / "runs/8MB/ncm/all/seed0/results.json").stat().st_mtime_ns
    printed = ce4l(*study, "finetune")
    assert "2 of 2 runs" in printed and "NCM has the best Top-1" in printed and "Fine-tuning" in printed
    assert (tmp_path / "runs/8MB/ncm/all/seed0/results.json").stat().st_mtime_ns == done
    assert "by: was None, now 'class'" in ce4l(*study, "--by=class", code=2)


@pytest.mark.slow
def test_every_method_gets_the_same_trials_on_val(data, tmp_path, ce4l, in_process):
    options = ["--tune=2", "--seeds", 0, "--methods", "er", "ncm", "--memory", "10kB", "20kB"]
    ce4l("compare", data, "--out", tmp_path, *QUICK, *options)
    searches = {path.parent.relative_to(tmp_path / "tuning").as_posix(): path for path in tmp_path.rglob("tune.json")}
    assert sorted(searches) == ["10kB/er", "10kB/ncm", "20kB/er"]
    for name, path in searches.items():
        trials = results(path.parent, path.name)["trials"]
        best = max(trials, key=lambda trial: trial["score"])["params"]
        run = results(tmp_path / "runs" / name / "all/seed0")
        assert len(trials) == 2 and best.items() <= run["settings"].items() and not run["stream"]["holdout"]
        assert {key["split"] for key in results(path.parent / "trials/1")["streams"].values()} == {"val"}
    assert results(searches["10kB/er"].parent, "tune.json")["trials"][0]["params"]["ERPlugin.replay_ratio"] == 0.2


@pytest.mark.slow
def test_usual_methods_that_do_not_fit_are_left_out_and_two_classes_go_by_auc(own, tmp_path, ce4l, in_process):
    header, *rows = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [[*header, "slip"], *([*row, int(row[3][-1]) % 3 // 2] for row in rows)])
    printed = ce4l("compare", own, "--out", tmp_path / "study", *QUICK, "--seeds=0", "--label=slip", "--memory=3kB")
    assert "horizon is left out under 3kB" in printed and "has the best AUC" in printed
    # Two chunks of 12 features: a triangle of 300 doubles, and 25 doubles and 25 floats for each of two classes.
    slda = results(tmp_path / "study/runs/3kB/slda/all/seed0")
    assert (slda["settings"]["SLDAPlugin.chunks"], slda["cost"]["storage_bytes"]) == (2, 3000)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--methods", "slda", "--memory=100B"], "slda would keep"),
        (["--methods", "er", "er"], "the same name"),
        (["--methods", "er", "--bind=VISTAPlugin.rank=2"], "no run here uses VISTAPlugin"),
        (["--bind=ERPlugin.replay_ratio=7"], "between 0 and 1"),
        (["--by=kitchen"], "no column 'kitchen'"),
        (["--memory=8"], "a number and a unit"),
        (["--seeds", 1, 1], "each once"),
        (["--fps=1"], "--encoder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(data, tmp_path, ce4l, more, message):
    assert message in ce4l("compare", data, "--out", tmp_path / "study", *more, code=2)
    assert not (tmp_path / "study").exists()
