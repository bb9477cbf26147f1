"""Periods of time, against hand-worked cases."""

import datetime
import random

import pytest

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ByTime
from ce4l_avalanche.data.columns import Columns
from ce4l_avalanche.data.text.times import read_times

from helpers import SCENARIOS, read_csv, results, run_arguments, write_csv

DAYS = {"t2": 5, "t0": 40, "t1": 300}
"""The tasks in another order than their names', which as texts would sort in a third."""


def dated(folder, value_of=lambda video: DAYS[video[:2]] + int(video[-1])):
    header, *rows = (row[:5] for row in read_csv(folder / "videos.csv"))
    write_csv(folder / "videos.csv", [[*header, "Date"], *([*row, value_of(row[0])] for row in rows)])
    return folder


def videos(benchmark, stream="train"):
    columns = Columns(benchmark.layout)
    by_task = benchmark.rows[stream].values()
    return [{video for row in rows for video in columns.videos(benchmark.items[row])} for rows in by_task]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_periods_follow_the_column_in_every_scenario(own, scenario):
    benchmark = SCENARIOS[scenario](dated(own), stream=ByTime(periods=3), seed=1)
    assert benchmark.tasks == ["period 1", "period 2", "period 3"]
    for stream in ("train", "test_ego"):
        assert [{video[:2] for video in found} for found in videos(benchmark, stream)] == [{"t2"}, {"t0"}, {"t1"}]
    assert any("to 41; period 3 is 30" in note for note in benchmark.notes)


def test_videos_of_one_time_stay_together_and_test_videos_move_no_cut(own):
    def periods(test_day):
        dated(own, lambda video: test_day if video[-1] == "2" else {"t0_ego0": 1, "t0_exo0": 3}.get(video, 2))
        benchmark = SCENARIOS["recognition"](own, stream=ByTime(periods=3))
        return [list(map(len, videos(benchmark, stream))) for stream in ("train", "test_ego")]

    assert periods(0) == [[1, 10, 1], [3, 0, 0]] and periods(9) == [[1, 10, 1], [0, 0, 3]]
    with pytest.raises(InputError, match="3 different values of date, which is too few for 4 periods"):
        SCENARIOS["recognition"](own, stream=ByTime())
    with pytest.raises(InputError, match="has no column 'day'"):
        SCENARIOS["recognition"](own, stream=ByTime("day"))


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d %b %Y", "%B %d, %Y", "%Y%m%d"],
)
def test_every_spelling_sorts_as_the_dates_do(spelling):
    days = [datetime.datetime(1998, 1, 1) + datetime.timedelta(n) for n in random.Random(0).sample(range(9000), 200)]
    cells = [day.strftime(spelling) for day in days]
    assert sorted(cells, key=read_times(cells, "date").get) == [day.strftime(spelling) for day in sorted(days)]


@pytest.mark.parametrize(
    "cells",
    [
        ["-2", "9", "9.5", "10"],
        ["9,25", "9,5", "10"],
        ["999.5", "1,200", "1,250.5", "12,000"],
        ["999,5", "1.200", "1.250,5", "12 000", "1.000.000"],
        ["0.5", "1.125", "2", "1e3"],
        ["20190601", "2020", "20210601", "2022"],
        ["2021.02", "2021.10"],
        ["2021:01:05 10:00:00", "2021:02:03 09:00:00", "2021:10:01"],
        ["2021-01-01 10:00 GMT+9", "Fri Jan 01 2021 11:00:00 GMT+0900", "2021-01-01 03:00", "2021-01-01 01:00 UTC-3"],
        ["11.2020", "03.2021"],
        ["04.03.2021", "03.04.2021"],
        ["2021-03-04T12:00+02:00", "2021-03-04T11:00Z", "5 March 2021"],
    ],
)
def test_orders_by_hand(cells):
    backwards = cells[::-1]
    assert sorted(backwards, key=read_times(backwards, "date").get) == cells


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2021", "05/06/2021"], "the day or the month may come first"),
        (["13/04/2021", "04/13/2021"], "has both"),
        (["21/03/05"], "a year of four digits"),
        (["7", "soon"], "It has 'soon'"),
        (["2021-02-30"], "It has '2021-02-30'"),
        (["950", "1,200"], "decimals or thousands"),
        (["900", "1.200"], "decimals or thousands"),
        (["2021.9", "2021.10"], "a number or a date"),
        (["05012021", "1012022"], "a number or a date"),
        (["10:30 +0100"], "a year of four digits"),
        (["9.5", "9,75"], "decimals or thousands"),
    ],
)
def test_what_is_unclear_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read_times(cells, "date")


def test_a_run_goes_on_with_later_videos_and_keeps_its_periods(ce4l, own, tmp_path):
    tables = {name: read_csv(dated(own) / name) for name in ("videos.csv", "segments.csv")}
    for name, rows in tables.items():
        write_csv(own / name, [row for row in rows if not row[0].startswith("t1")])
    binds = "--bind=Run.stream=@ByTime()", "--bind=ByTime.periods=2"
    ce4l(*run_arguments("recognition", "ncm", own, tmp_path / "first", *binds))
    again = "run", f"--from={tmp_path}/first", f"--data={own}", f"--out={tmp_path}/second"
    assert "no training video that is new" in ce4l(*again, code=2)
    for name, rows in tables.items():
        write_csv(own / name, rows)
    ce4l(*again)
    learned = results(tmp_path / "second", "ledger.json")["videos"]
    assert {task: {video[:2] for video in found["train"]} for task, found in learned.items()} == {
        "period 1": {"t2"},
        "period 2": {"t0"},
        "period 3": {"t1"},
    }
    assert results(tmp_path / "second")["data"]["samples"]["test_ego"] == [12, 12, 12]


def test_holdout_takes_from_each_period_and_moves_no_cut(own):
    """Each period has a video of each of the data's own tasks, so that those say nothing of it."""
    days = {"ego0": 0, "ego1": 10, "exo0": 20, "exo1": 30}
    dated(own, lambda video: days.get(video[3:], 0) + int(video[1]))
    whole, held = (SCENARIOS["recognition"](own, stream=ByTime(), holdout=share) for share in (None, 0.3))
    assert list(map(len, videos(held, "val"))) == [1, 1, 1, 1]
    assert list(map(set.union, videos(held), videos(held, "val"))) == videos(whole)


def test_a_period_that_was_skipped_comes_under_a_new_number_with_a_note(ce4l, own, tmp_path):
    binds = "Run.stream=@ByTime()", "ByTime.periods=3", "Run.tasks=['period 2', 'period 3']"
    ce4l(*run_arguments("recognition", "ncm", dated(own), tmp_path / "first", *(f"--bind={text}" for text in binds)))
    printed = ce4l("run", f"--from={tmp_path}/first", f"--data={own}", f"--out={tmp_path}/second")
    assert "6 videos of period 4 are older than the end of the old ones" in printed
    assert results(tmp_path / "second")["tasks"] == ["period 2", "period 3", "period 4"]
