"""`ce4l run --from`: a finished run goes on with new tasks."""

import shutil

import numpy as np
import pytest
import torch
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.experiment import continue_run, load_run
from ce4l_avalanche.experiment.continuing.growth import Growth

from helpers import (
    ROOT,
    delete,
    edit,
    interrupt_at,
    read_csv,
    results,
    run_arguments,
    without,
    write_csv,
    write_own_data,
)

OLD_TRAINING = tuple(f"t{task}_{view}{take}" for task in (1, 2) for view in ("ego", "exo") for take in (0, 1))


@pytest.fixture
def first_week(tmp_path):
    """Tasks b and c. Task a comes later, and its classes' names sort first."""
    return without(write_own_data(tmp_path / "first_week"), "t0")


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def start(ce4l, scenario, method, data, tmp_path, *more, epochs=2):
    ce4l(*run_arguments(scenario, method, data, tmp_path / "old", *more, epochs=epochs))
    return tmp_path / "old"


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "anticipation_verb", "association"])
@pytest.mark.slow
def test_horizon_ends_as_if_it_had_had_all_the_tasks(first_week, own, data, tmp_path, ce4l, scenario):
    old = start(ce4l, scenario, "horizon", first_week, tmp_path)
    before = contents(old)
    delete(own, *OLD_TRAINING)
    ce4l("run", "--from", old, "--data", own, "--out", tmp_path / "new")
    assert contents(old) == before

    new = load_run(tmp_path / "new")
    assert new.results["tasks"] == [*results(old)["tasks"], "a"]
    assert new.classes == [f"step_{number}" for number in (3, 4, 5, 6, 7, 8, 0, 1, 2)]
    ce4l(*run_arguments(scenario, "horizon", data, tmp_path / "all", f"--bind=Run.tasks={new.results['tasks']}"))
    whole = load_run(tmp_path / "all")
    if scenario != "association":
        by_name = [whole.classes.index(name) for name in new.classes]
        torch.testing.assert_close(new.model.slot.weights, whole.model.slot.weights[:, by_name], atol=1e-5, rtol=0)
    for metric, entry in whole.results["scores"]["test_exo"].items():
        for name in ("final", "pooled", "forgetting") if scenario in ("recognition", "segmentation") else ["final"]:
            assert new.results["scores"]["test_exo"][metric][name] == approx(entry[name])


@pytest.mark.parametrize("method", ["finetune", "ewc", "lwf", "l2p", "sprompt", "vista", "er", "derpp"])
@pytest.mark.slow
def test_every_method_learns_a_third_task_with_new_classes(first_week, own, tmp_path, ce4l, method):
    old = start(
        ce4l,
        "recognition",
        method,
        first_week,
        tmp_path,
        *["--bind=DERppPlugin.weight=0.01"] * (method == "derpp"),
        epochs=10,
    )
    if method not in ("er", "derpp"):
        delete(own, *OLD_TRAINING)
    found = continue_run(old, own, tmp_path / "new", binds=["Run.epochs = 30"])
    matrix = found["scores"]["test_ego"]["top1"]["matrix"]
    assert [row[:2] for row in matrix[:2]] == results(old)["scores"]["test_ego"]["top1"]["matrix"]
    assert matrix[1][2] == 0
    if method in ("sprompt", "vista"):  # Their heads are frozen, so here as in one run they learn no new class.
        assert list(found["router"]["test_ego"]["counts"]) == found["tasks"]
    else:
        assert matrix[2][2] > 30
    assert load_run(tmp_path / "new").model(torch.zeros(1, 5, 12)).shape == (1, 9)


@pytest.mark.parametrize(("scenario", "method"), [("segmentation", "derpp"), ("planning", "lwf"), ("qa", "afd")])
@pytest.mark.slow
def test_other_heads_grow(first_week, data, tmp_path, ce4l, scenario, method):
    found = continue_run(start(ce4l, scenario, method, first_week, tmp_path, epochs=1), data, tmp_path / "new")
    headline, *_ = found["scores"]["test_ego"].values()
    assert None not in headline["matrix"][2]


def test_growth_by_hand():
    plan = torch.tensor([1.0, 3.0, 10.0, 20.0])  # Two steps of two classes.
    stored = {"bias": plan, "next.weight": torch.ones(5, 2)}
    growth = Growth(stored, {"bias": torch.zeros(6), "next.weight": torch.zeros(5, 3)}, old=2, new=3)
    grown = growth.apply({"model": stored, "importance": [{"bias": {"mean": 2 * plan, "step": torch.tensor(4)}}]})
    assert grown["model"]["bias"].tolist() == [1, 3, 2, 10, 20, 15]
    assert grown["model"]["next.weight"].tolist() == [[1, 1, 0]] * 5
    assert grown["importance"][0]["bias"]["mean"].tolist() == [2, 6, 0, 20, 40, 0]
    with pytest.raises(InputError, match="cannot grow"):
        Growth({"w": torch.ones(4, 10)}, {"w": torch.ones(4, 11)}, old=2, new=3)


@pytest.mark.parametrize("method", ["vista", "ewc", "er"])
@pytest.mark.slow
def test_with_the_same_classes_it_equals_one_run(data, tmp_path, ce4l, monkeypatch, method):
    size = ["--bind=ERPlugin.mem_size=12"] * (method == "er")
    old = start(ce4l, "recognition", method, data, tmp_path, "--bind=Run.tasks=['b']", *size)
    ce4l(*run_arguments("recognition", method, data, tmp_path / "all", "--bind=Run.tasks=['b', 'c', 'a']", *size))
    ce4l("run", "--from", old, "--out", tmp_path / "second", "--bind=Run.tasks=['c']")
    third = ["run", "--from", tmp_path / "second", "--out", tmp_path / "third", "--bind=Run.checkpoint_minutes=0"]
    interrupt_at(5, monkeypatch)
    ce4l(*third, code=130)
    assert "Resuming after 2 tasks and 1 epochs" in ce4l(*third)
    found, whole = (load_run(tmp_path / name).model.state_dict() for name in ("third", "all"))
    torch.testing.assert_close(found, whole, atol=0, rtol=0)


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "association"])
@pytest.mark.parametrize("remove", [without, delete])
@pytest.mark.slow
def test_old_tasks_are_scored_where_their_test_data_remains(first_week, own, tmp_path, ce4l, scenario, remove):
    old = start(ce4l, scenario, "horizon", first_week, tmp_path, "--bind=Run.tasks=['b', 'c']")
    remove(own, "t1", *OLD_TRAINING)
    found = continue_run(old, own, tmp_path / "new")
    headline, *_ = found["scores"]["test_ego"].values()
    assert headline["matrix"][2][0] is None and headline["matrix"][1][0] is not None
    assert headline["matrix"][1][0] == next(iter(results(old)["scores"]["test_ego"].values()))["matrix"][1][0]
    assert headline["final"] == approx(np.mean(headline["matrix"][2][1:]))
    assert "test_ego has no sample of b" in str(found["data"]["notes"])


@pytest.mark.parametrize("remove", [without, delete])
def test_a_replay_method_names_the_files_that_it_lacks(first_week, own, tmp_path, ce4l, remove):
    old = start(ce4l, "recognition", "er", first_week, tmp_path)
    remove(own, "t1_ego0", "t2_exo1")
    printed = ce4l("run", "--from", old, "--data", own, "--out", tmp_path / "new", code=2)
    assert "lacks 2 of their files" in printed and "t1_ego0.npy" in printed and "t2_exo1.npy" in printed
    assert not (tmp_path / "new").exists()


def test_an_old_task_keeps_its_videos(first_week, own, tmp_path, ce4l):
    without(first_week, "t1_ego1")
    old = start(ce4l, "recognition", "er", first_week, tmp_path, "--bind=Run.tasks=['b', 'c']")
    found = continue_run(old, own, tmp_path / "new")
    assert found["data"]["samples"]["train"] == [36, 48, 48]
    assert "12 samples are new to an old task" in str(found["data"]["notes"])

    ce4l(*run_arguments("recognition", "horizon", first_week, tmp_path / "horizon", "--bind=Run.tasks=['b', 'c']"))
    edit(own / "videos.csv", "t2_ego0,c,ego,train", "t2_ego0,c,ego,test")
    edit(own / "videos.csv", "t2_ego2,c,ego,test", "t2_ego2,c,ego,train")
    found = continue_run(tmp_path / "horizon", own, tmp_path / "swapped")
    assert found["data"]["samples"]["test_ego"] == [12, 0, 12]
    (own / "videos.csv").write_text((own / "videos.csv").read_text().replace(",b,", ",B,"))
    with pytest.raises(InputError, match="task 'B' differs"):
        continue_run(tmp_path / "horizon", own, tmp_path / "renamed")


def test_a_task_with_fewer_test_samples_is_left_out_of_forgetting(first_week, own, tmp_path, ce4l):
    old = start(ce4l, "recognition", "finetune", first_week, tmp_path, "--bind=Run.tasks=['b', 'c']", epochs=10)
    rows = read_csv(own / "segments.csv")
    rows.remove(next(row for row in rows if row[0] == "t1_ego2"))
    write_csv(own / "segments.csv", rows)
    found = continue_run(old, own, tmp_path / "new")
    entry = found["scores"]["test_ego"]["top1"]
    assert entry["matrix"][0][0] is None and entry["forward_transfer"] is entry["average_incremental"] is None
    assert entry["forgetting"] == approx(entry["matrix"][1][1] - entry["matrix"][2][1]) and entry["forgetting"] > 0
    assert "another number of samples of b" in str(found["data"]["notes"])


def test_history_survives_a_week_without_the_old_test_videos(data, own, tmp_path, ce4l):
    old = start(ce4l, "recognition", "horizon", data, tmp_path, "--bind=Run.tasks=['b']")
    continue_run(old, without(own, "t0", "t1"), tmp_path / "second")
    matrix = continue_run(tmp_path / "second", data, tmp_path / "third")["scores"]["test_ego"]["top1"]["matrix"]
    assert matrix[0][0] == results(old)["scores"]["test_ego"]["top1"]["final"] and None not in matrix[2]


def test_by_class_and_online(first_week, own, tmp_path, ce4l):
    binds = ["Run.stream=@ByClass()", "ByClass.first=4", "ByClass.step=2", "Run.online=32"]
    old = start(ce4l, "recognition", "horizon", first_week, tmp_path, *(f"--bind={bind}" for bind in binds))
    found = continue_run(old, without(own, *OLD_TRAINING), tmp_path / "new")
    assert found["tasks"] == ["classes 1-4", "classes 5-6", "classes 7-8", "class 9"]
    assert list(found["stream"]["classes"].items())[:2] == list(results(old)["stream"]["classes"].items())
    entry = found["scores"]["test"]["top1"]
    assert entry["final"] > 90 and entry["anytime"][-1][0] == 144


def test_what_cannot_go_on_is_refused(first_week, own, tmp_path, ce4l):
    def refused(data, *more, run=tmp_path / "old", out=tmp_path / "new"):
        return ce4l("run", "--from", run, "--data", data, "--out", out, *more, code=2)

    old = start(ce4l, "recognition", "er", first_week, tmp_path)
    assert "no task that is new" in refused(first_week)
    assert "stays as it is" in refused(own, out=old)
    assert "ERPlugin.replay_ratio: was 0.2" in refused(own, "--bind=ERPlugin.replay_ratio=0.5")
    assert "not a finished run" in refused(own, run=tmp_path)
    ce4l(*run_arguments("recognition", "joint", first_week, tmp_path / "joint"))
    assert "joint training" in refused(own, run=tmp_path / "joint")
    edit(own / "segments.csv", "step_3", "step_4")
    assert "has other segments or labels" in refused(own)
    edit(first_week / "videos.csv", "t1_ego0,b", "t1_ego0,d")
    (first_week / "segments.csv").write_text((first_week / "segments.csv").read_text().replace("step_3", "Step_3"))
    assert "only in case" in refused(first_week)
    for file in (own / "features").iterdir():
        np.save(file, np.load(file)[:, :6])
    assert "width: was 12, now 6" in refused(own)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["segmentation-er", "planning-vista"])
def test_a_run_of_the_first_release_goes_on(tmp_path, name):
    old = shutil.copytree(ROOT / "tests/stored/format1/finished" / name, tmp_path / name)
    data = write_own_data(tmp_path / "data")
    for table in ("videos.csv", "segments.csv"):
        rows = read_csv(data / table)
        copies = [[f"new_{row[0]}", *row[1:]] for row in rows if row[0].startswith("t0")]
        copies = [[{"a": "d", "step_0": "fresh"}.get(cell, cell) for cell in row] for row in copies]
        write_csv(data / table, rows + copies)
    for file in list(data.glob("features/t0*")):
        np.save(file.with_name(f"new_{file.name}"), -np.load(file))
    found = continue_run(old, data, tmp_path / "new")
    for metric, entry in results(old)["scores"]["test_ego"].items():
        first_row = found["scores"]["test_ego"][metric]["matrix"][0]
        assert first_row[: len(entry["before"])] == entry["matrix"][0]
    assert load_run(tmp_path / "new").classes[-1] == "fresh"
