import shutil

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche.experiment import load_run

from helpers import read_csv, results, run_arguments


@pytest.mark.pictures
@pytest.mark.slow
def test_segments_match_the_runs_own_score_without_the_training_data(own, tmp_path, ce4l):
    (own / "segments.csv").write_text((own / "segments.csv").read_text().replace("step_0", "=1+1"))
    ce4l(*run_arguments("segmentation", "horizon", own, tmp_path / "run", "--bind=Run.tasks=['a']"))
    truth = [
        row[3]
        for row in read_csv(own / "segments.csv")
        if row[0] == "t0_ego2"
        for _ in np.arange(float(row[1]), float(row[2]), 0.5)
    ]
    new = shutil.copy(own / "features/t0_ego2.npy", tmp_path)
    shutil.rmtree(own)
    ce4l("predict", tmp_path / "run", new, "--out", tmp_path / "out")
    header, *rows = read_csv(tmp_path / "out/t0_ego2.segments.csv")
    assert (
        header == ["start", "end", "start_row", "end_row", "label", "unknown"] and float(rows[-1][1]) == len(truth) / 2
    )
    assert "'=1+1" in [row[4] for row in rows]
    guessed = [row[4].lstrip("'") for row in rows for _ in range(int(row[2]), int(row[3]))]
    assert 100 * np.mean(np.array(guessed) == truth) == approx(
        results(tmp_path / "run")["scores"]["test_ego"]["acc"]["final"]
    )
    assert (tmp_path / "out/t0_ego2.timeline.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("scenario", "key", "answers"),
    [
        ("recognition", "top5", 2),
        ("anticipation_verb", "top5", 2),
        ("planning", "plan", 2),
        ("skill", "skill", 2),
        ("skill_rn", "skill", 1),
        ("association", "match", 1),
        ("qa", "answer", 2),
    ],
)
@pytest.mark.slow
def test_every_scenario_predicts_with_routing_weights(data, tmp_path, ce4l, scenario, key, answers):
    ce4l(*run_arguments(scenario, "vista", data, tmp_path, epochs=1))
    found = load_run(tmp_path).predict([data / "features/t2_ego2.npy", data / "features/t0_ego2.npy"], question="What?")
    assert len(found) == answers and key in found[0]
    assert len(found[0]["routing"]) == 2 and sum(found[0]["routing"].values()) == approx(1)
    assert set(found[0]["routing"]) < set("abc")


def test_bad_input_to_predict(data, tmp_path, ce4l):
    assert "not a finished run" in ce4l("predict", tmp_path, "x.npy", code=2)
    ce4l(*run_arguments("recognition", "finetune", data, tmp_path, epochs=1))
    np.save(tmp_path / "wide.npy", np.ones((4, 50)))
    assert "Save them as [time, 12]" in ce4l("predict", tmp_path, tmp_path / "wide.npy", code=2)
    assert "does not know their encoder" in ce4l("predict", tmp_path, "clip.mp4", code=2)


def test_a_grids_folder_is_not_mistaken_for_a_run_nor_an_empty_one_for_a_grid(data, tmp_path, ce4l):
    assert "holds no grid" in ce4l("grid", "--status", "--out", tmp_path, code=2)
    (tmp_path / "grid.json").write_text('{"format": 1, "runs": []}')
    assert "Name one of its runs" in ce4l("predict", tmp_path, data / "features/t0_ego2.npy", code=2)
