"""A continued run knows what its ancestors trained and were scored on."""

import shutil

import numpy as np
import pytest

from ce4l_avalanche.experiment import continue_run

from helpers import edit, interrupt_at, read_csv, results, run_arguments, without, write_csv

OLD_TRAINING = tuple(f"t{task}_{view}{take}" for task in (1, 2) for view in ("ego", "exo") for take in (0, 1))


@pytest.fixture
def start(data, tmp_path, ce4l):
    def learn_b_and_c(method, *binds, scenario="recognition", name="old"):
        more = (f"--bind={bind}" for bind in ("Run.tasks=['b', 'c']", *binds))
        ce4l(*run_arguments(scenario, method, data, tmp_path / name, *more))
        return tmp_path / name

    return learn_b_and_c


def sections(ce4l, folder):
    ce4l("report", folder)
    return (folder / "report/report.md").read_text("utf-8").replace("\\", "").split("\n## ")[1:]


def test_it_has_a_digest_for_each_sample(start, own, tmp_path):
    old = results(start("ncm"), "ledger.json")
    assert {task: (len(entry["trained"]), entry["views"], entry["rates"]) for task, entry in old["tasks"].items()} == {
        task: (48, ["ego", "exo"], [2]) for task in "bc"
    }
    assert len({rows for *_, rows, _ in old["held_out"]}) == 72
    continue_run(tmp_path / "old", without(own, *OLD_TRAINING), tmp_path / "new")
    new = results(tmp_path / "new", "ledger.json")["tasks"]
    assert list(new) == ["b", "c", "a"] and new["b"] == old["tasks"]["b"]


@pytest.mark.parametrize(("scenario", "task"), [("recognition", "a"), ("segmentation", "a"), ("recognition", "b")])
def test_a_video_that_a_grandparent_trained_on_is_not_scored(data, own, tmp_path, ce4l, scenario, task):
    ce4l(*run_arguments(scenario, "ncm", data, tmp_path / "first", "--bind=Run.tasks=['b']"))
    continue_run(tmp_path / "first", data, tmp_path / "second", binds=["Run.tasks = ['c']"])
    edit(own / "videos.csv", "t1_ego0,b,ego,train", f"t1_ego0,{task},ego,test")
    found = continue_run(tmp_path / "second", own, tmp_path / "third")
    assert "were trained on by an earlier run, and are not scored: t1_ego0" in str(found["data"]["notes"])
    assert "t1_ego0" not in (tmp_path / "third/test_predictions.json").read_text()


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
def test_under_another_name_it_is_known_by_its_rows(start, own, tmp_path, scenario):
    old = start("ncm", scenario=scenario)
    for table in ("videos.csv", "segments.csv"):
        (own / table).write_text(
            (own / table).read_text().replace("t1_ego0", "fresh").replace("fresh,b,ego,train", "fresh,a,ego,test")
        )
    (own / "features/t1_ego0.npy").rename(own / "features/fresh.npy")
    assert "trained on held-out samples of fresh" in str(continue_run(old, own, tmp_path / "new")["caveats"])


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "anticipation_verb"])
@pytest.mark.parametrize("change", ["label", "features"])
@pytest.mark.slow
def test_changed_test_samples_do_not_pass_for_forgetting(start, own, tmp_path, scenario, change):
    old = start("ncm", scenario=scenario)
    rows = read_csv(own / "segments.csv")
    if change == "label":
        [row for row in rows if row[0] == "t1_ego2"][-2][3] = "step_8"
        write_csv(own / "segments.csv", rows)
    else:
        np.save(own / "features/t1_ego2.npy", -np.load(own / "features/t1_ego2.npy"))
    found = continue_run(old, own, tmp_path / "new")
    ego, exo = (found["scores"][stream][found["headline"]["metric"]]["matrix"] for stream in ("test_ego", "test_exo"))
    assert ego[0][0] is None and None not in (ego[1][1], exo[0][0])
    assert "test_ego has other labels or features of b" in str(found["data"]["notes"])


def test_another_rate_gets_a_warning_and_the_same_data_none(start, own, tmp_path):
    old = start("ncm", scenario="segmentation")
    found = continue_run(old, own, tmp_path / "same")
    assert not found["caveats"] and not found["data"]["notes"]
    without(own, "t1", "t2")
    header, *rows = read_csv(own / "videos.csv")
    write_csv(own / "videos.csv", [header, *([*row[:4], 4] for row in rows)])
    header, *rows = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [header, *([v, float(a) / 2, float(b) / 2, label] for v, a, b, label in rows)])
    assert "at 2 rows a second, and this data has 4" in str(continue_run(old, own, tmp_path / "new")["caveats"])


@pytest.mark.parametrize("method", ["ncm", "er"])
def test_the_views_are_those_of_the_whole_history(data, tmp_path, ce4l, method):
    ce4l(*run_arguments("recognition", method, data, tmp_path / "old", "--bind=Run.tasks=['b']", "--views=ego"))
    ce4l("run", "--from", tmp_path / "old", "--views=exo", "--out", tmp_path / "new")
    found = results(tmp_path / "new")
    assert found["views"] == "ego+exo" and found["cross_view"]["test"]["top1"]["unseen_view"] is None
    assert results(tmp_path / "new", "ledger.json")["tasks"]["b"]["views"] == ["ego"]


def test_the_label_only_score_needs_every_tasks_labels(start, data, tmp_path, ce4l):
    ce4l(*run_arguments("recognition", "er", data, tmp_path / "all", "--bind=Run.tasks=['b', 'c', 'a']"))
    for method, wanted in (
        ("er", results(tmp_path / "all")["scores"]["test_ego"]["top1"]["label_only"]),
        ("ncm", None),
    ):
        found = continue_run(start(method, name=method), data, tmp_path / f"new_{method}")
        assert found["scores"]["test_ego"]["top1"]["label_only"] == wanted


def test_an_old_pair_with_a_trained_clip_never_becomes_unseen(start, data, tmp_path):
    found = continue_run(start("finetune", scenario="skill"), data, tmp_path / "new")
    assert list(found["scores"]) == ["test_ego", "test_exo"]


@pytest.mark.parametrize("minutes", [0, 5])
@pytest.mark.slow
def test_it_resumes_without_its_parent(start, data, tmp_path, ce4l, monkeypatch, minutes):
    going_on = ["run", "--from", start("derpp"), "--data", data, f"--bind=Run.checkpoint_minutes={minutes}", "--out"]
    ce4l(*going_on, tmp_path / "whole")
    interrupt_at(5, monkeypatch)
    ce4l(*going_on, tmp_path / "broken", code=130)
    shutil.rmtree(tmp_path / "old")
    for _ in range(2):
        ce4l(*going_on, tmp_path / "broken")
        assert results(tmp_path / "broken")["scores"] == results(tmp_path / "whole")["scores"]
        assert not (tmp_path / "broken/parent.checkpoint.safetensors").exists()
        (tmp_path / "broken/results.json").unlink()
    assert "not a finished run" in ce4l(*going_on, tmp_path / "other", code=2)


def test_a_state_with_a_key_named_kept_is_no_replay_buffer(own, tmp_path, ce4l):
    (tmp_path / "masking.py").write_text(
        "from ce4l_avalanche.training import Method\n"
        "class Mask(Method):\n"
        "    def state_dict(self): return {'kept': [[0, [1]]], 'targets': []}\n"
        "    def load_state_dict(self, state, strategy, stream): pass\n"
    )
    more = [f"--import={tmp_path}/masking.py", "--bind=Run.plugins=[@Mask]", "--bind=Run.tasks=['b', 'c']"]
    ce4l(*run_arguments("recognition", "finetune", own, tmp_path / "old", *more))
    found = continue_run(tmp_path / "old", without(own, *OLD_TRAINING), tmp_path / "new", imports=["masking"])
    assert found["data"]["samples"]["train"] == [0, 0, 48]


@pytest.mark.slow
def test_reports_compare_continued_runs_by_their_whole_history(start, data, own, tmp_path, ce4l):
    study = tmp_path / "study"
    continue_run(start("er", name="er"), data, study / "er")
    continue_run(start("ncm", name="ncm"), without(own, *OLD_TRAINING), study / "ncm")
    (section,) = sections(ce4l, study)
    assert "| ER" in section and "| NCM" in section

    slower = start("er", "ContinualRecognition.lr=0.001", name="slower")
    continue_run(slower, data, study / "slower", binds=["ContinualRecognition.lr = 0.02"])
    (section,) = sections(ce4l, study)
    assert "lr in run 1=0.001" in section and "Left out" not in section

    edit(own / "segments.csv", "step_0", "step_1")
    continue_run(tmp_path / "ncm", own, study / "relabelled")
    assert len(sections(ce4l, study)) == 2
