"""Intervals over the test videos and the runs."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from ce4l_avalanche.experiment import influence
from ce4l_avalanche.reporting import intervals
from ce4l_avalanche.reporting.intervals import Score, paired_gap

from helpers import read_csv, results, run_arguments, without, write_csv


def accuracy_of(right, clips, tasks=1):
    """From each video's number of right clips, as the mean over so many tasks."""

    def scored(videos):
        return 100 * sum(n for _, (n, _) in videos) / sum(n for _, (_, n) in videos) if videos else None

    videos = list(enumerate(zip(right.tolist(), clips.tolist(), strict=True)))
    by_task = [videos[task::tasks] for task in range(tasks)]
    value = np.mean([*map(scored, by_task)])
    found = influence.shares(value, [by_task], {video: {video} for video, _ in videos}, scored)
    return Score(value, {"digest": "", "shares": found})


def test_on_videos_of_one_length_the_shares_are_their_accuracies():
    assert accuracy_of(np.array([1, 4, 2]), np.full(3, 4)).influence["shares"] == approx([25, 100, 50])


@pytest.mark.parametrize("seed", range(3))
def test_with_many_videos_it_is_the_plain_bootstrap(seed):
    rng = np.random.default_rng(seed)
    clips = rng.integers(2, 30, 150)
    first, second = rng.binomial(clips, rng.beta(3, 2, (2, 150)))
    plain = stats.bootstrap(
        (first - second, clips), lambda gap, size, axis: 100 * gap.sum(axis) / size.sum(axis), paired=True, rng=seed
    )
    found = paired_gap({0: accuracy_of(first, clips)}, {0: accuracy_of(second, clips)})
    assert found.covers_videos and found.interval == approx(tuple(plain.confidence_interval), abs=0.4)


def coverage(videos, tasks, runs, video_spread, run_spread, studies):
    """Each video and each run favours one of two equally good methods by chance, so the true gap is 0."""
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(studies):
        clips = rng.integers(4, 20, videos)
        shift = video_spread * rng.normal(size=videos) + run_spread * rng.normal(size=(runs, 1))
        level = rng.normal(size=videos)
        sides = (rng.binomial(clips, stats.logistic.cdf(level + sign * shift)) for sign in (1, -1))
        low, high = paired_gap(
            *({run: accuracy_of(r, clips, tasks) for run, r in enumerate(side)} for side in sides)
        ).interval
        covered += low <= 0 <= high
    return covered / studies


@pytest.mark.parametrize(
    "design",
    [(8, 1, 1, 0.5, 0), (16, 4, 3, 0.5, 0.1), (16, 1, 3, 0.2, 0.3), (14, 7, 3, 0.5, 0.1), (60, 4, 3, 0.1, 0.5)],
)
@pytest.mark.slow
def test_about_95_in_100_cover_the_true_gap(design, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 500)
    assert 0.9 <= coverage(*design, studies=400) <= 0.99


def test_a_videos_share_follows_from_the_score_of_data_without_it(own, data, tmp_path, ce4l):
    """Under ByClass the headline is pooled, and a video is in several tasks."""
    for folder, out in ((data, "all"), (without(own, "t1_exo2"), "fewer")):
        ce4l(
            *run_arguments("segmentation", "finetune", folder, tmp_path / out, "--bind=Run.stream=@ByClass()", epochs=1)
        )
    found, fewer = results(tmp_path / "all"), results(tmp_path / "fewer")["headline"]["value"]
    value, shares = found["headline"]["value"], found["influence"]["shares"]
    assert len(shares) == 6 and fewer != value and np.mean(shares) == approx(value)
    assert shares[np.random.RandomState(0).permutation(6)[3]] == approx(6 * value - 5 * fewer, abs=0.5)


def test_many_videos_are_dealt_into_parts(data, tmp_path, ce4l, monkeypatch):
    monkeypatch.setattr(influence, "MOST_PARTS", 4)
    ce4l(*run_arguments("recognition", "ncm", data, tmp_path))
    assert (results(tmp_path)["influence"]["count"], len(results(tmp_path)["influence"]["shares"])) == (6, 4)


def gaps(root):
    return pd.read_csv(root / "report/report.csv").dropna(subset="low")


def test_groups_are_drawn_whole(own, tmp_path, ce4l):
    header, *rows = read_csv(own / "videos.csv")
    write_csv(own / "videos.csv", [[*header, "group"], *([*row, row[1]] for row in rows)])
    for method in ("ncm", "finetune"):
        ce4l(*run_arguments("recognition", method, own, tmp_path / "runs" / method))
    ce4l("report", tmp_path / "runs")
    assert "the choice of the 3 test groups" in (tmp_path / "runs/report/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    "scenario", ["recognition", "skill", "anticipation_verb", "planning", "association", "qa", "moments"]
)
@pytest.mark.slow
def test_one_run_of_each_method_gives_an_interval_in_every_scenario(data, tmp_path, ce4l, scenario):
    for method in ("joint", "finetune"):
        renamed = ["--bind=Run.method='other'", "--bind=Run.strategy=@Naive", "--bind=Recipe.clip=1e-12"]
        ce4l(*run_arguments(scenario, method, data, tmp_path / method, *renamed * (method == "joint"), epochs=1))
    ce4l("report", tmp_path)
    ((_, gap),) = gaps(tmp_path).iterrows()
    assert gap.interval_over == "videos and runs" and gap.low <= gap["mean"] <= gap.high
    kept, sizes = results(tmp_path / "finetune", "test_predictions.json"), results(tmp_path / "finetune")["data"]
    assert len(kept["streams"]["test_ego"]) == sum(sizes["samples"]["test_ego"])
