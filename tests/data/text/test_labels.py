"""Labels as people write them, and the evaluator's conventions."""

import shutil

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualSegmentation
from ce4l_avalanche.data.text.tables import read_table
from ce4l_avalanche.evaluation import segmentation_scores

from helpers import ROOT, SCENARIOS, edit, read_csv, results, run_arguments, shared, write_csv

recognition = SCENARIOS["recognition"]


def change(path, rows_to_rows):
    header, *rows = read_csv(path)
    write_csv(path, [header, *rows_to_rows(rows)])


@pytest.mark.parametrize("form", ["00:{:02d}:{:05.2f}", "{:d}:{:04.1f}"])
def test_clock_times(data, own, form):
    change(own / "segments.csv", lambda rows: [[v, *(form.format(0, float(t)) for t in ts), c] for v, *ts, c in rows])
    assert recognition(own).fingerprint == recognition(data).fingerprint


def test_clock_times_by_hand(tmp_path):
    (tmp_path / "t.csv").write_text("t;u\n01:02:03.25;x\n75:30;x\n0:00:01,5;x\n1:75;x\n00:00:01:12;x\n")
    *sound, too_many_seconds, timecode = read_table(tmp_path / "t.csv", ["t", "u"])
    assert [row.seconds("t") for row in sound] == [3723.25, 4530, 1.5]
    for row in (too_many_seconds, timecode):
        with pytest.raises(InputError, match="MM:SS"):
            row.seconds("t")


def test_no_task_no_view_and_a_split_for_each_segment(own, ce4l):
    write_csv(own / "videos.csv", [[row[0], row[4]] for row in read_csv(own / "videos.csv")])
    header, *rows = read_csv(own / "segments.csv")
    write_csv(
        own / "segments.csv", [[*header, "split"], *([*r, "Test" if n % 4 else "train"] for n, r in enumerate(rows))]
    )
    benchmark = recognition(own)
    assert (benchmark.tasks, benchmark.views) == (["all"], ["all"])
    assert [len(stream[0].dataset) for stream in (benchmark.train_stream, benchmark.test_stream)] == [54, 162]
    assert "18 videos have both training and held-out segments" in benchmark.notes
    for scenario in ("segmentation", "planning", "qa"):
        with pytest.raises(InputError, match="in several splits"):
            SCENARIOS[scenario](own)


def test_held_out_segments_within_training_segments_are_counted(own):
    header, *rows = read_csv(own / "segments.csv")
    near_copy = [rows[0][0], 0, float(rows[0][2]) + 0.01, rows[0][3], "test"]
    write_csv(own / "segments.csv", [[*header, "split"], *rows, near_copy])
    assert "1 held-out segments lie mostly within training segments" in recognition(own).notes


def test_a_background_of_another_type_than_the_labels_is_refused():
    with pytest.raises(InputError, match="background is '0'"):
        segmentation_scores([[0, 1]], [[0, 1]], background="0")


def test_splits_by_segment_that_keep_videos_whole(data, own):
    splits = {row[0]: row.pop(3) for row in read_csv(own / "videos.csv")}
    write_csv(own / "videos.csv", [row[:3] + row[4:] for row in read_csv(own / "videos.csv")])
    write_csv(own / "segments.csv", [[*row, splits[row[0]]] for row in read_csv(own / "segments.csv")])
    assert SCENARIOS["segmentation"](own).fingerprint == SCENARIOS["segmentation"](data).fingerprint


def test_a_few_bad_segments_are_dropped_or_cut(data, own):
    end = len(np.load(own / "features/t0_ego0.npy")) / 2
    bad = [["t0_ego0", 1, 1, "step_0"], ["t0_ego0", 3, 2, "step_0"], ["t0_ego0", end + 1, end + 2, "step_0"]]
    change(own / "segments.csv", lambda rows: [*rows, *bad, rows[5]])
    benchmark = recognition(own)
    assert benchmark.fingerprint == recognition(data).fingerprint
    counts = [note.partition(" and were")[0] for note in benchmark.notes]
    assert counts == [
        "2 segments end no later than they start",
        "1 segments start after their video's end",
        "1 segments repeat an earlier one",
    ]

    change(own / "segments.csv", lambda rows: [*rows[:11], [*rows[11][:2], end + 2, rows[11][3]], *rows[12:216]])
    for scenario in ("recognition", "segmentation"):
        benchmark = SCENARIOS[scenario](own)
        assert benchmark.samples.checksum == SCENARIOS[scenario](data).samples.checksum
        assert benchmark.notes[0].startswith("1 segments end shortly after their video and were cut")
    edit(own / "segments.csv", f",{end + 2},", f",{end + 3},")
    with pytest.raises(InputError, match="past the end"):
        recognition(own)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda rows: [[v, s, float(e) - float(s), c] for v, s, e, c in rows], "is end a duration"),
        (lambda rows: rows + rows[:20], "two tables"),
    ],
)
def test_many_bad_segments_are_refused_with_the_cause(own, ce4l, damage, cause):
    change(own / "segments.csv", damage)
    with pytest.raises(InputError, match=cause):
        recognition(own)
    assert cause in ce4l("check", own, code=2)


def test_a_stray_quote_is_refused_and_a_text_of_two_lines_is_not(own):
    header, *rows = (own / "segments.csv").read_text().splitlines()

    def with_texts(texts):
        (own / "segments.csv").write_text(
            "\n".join([f"{header},text", *(f"{r},{texts.get(n, 'x')}" for n, r in enumerate(rows))])
        )
        return recognition(own)

    assert len(with_texts({2: '"first, cut,\nthen pour, stir, wait, and serve"'}).items) == 216
    for last in (3, 9):
        with pytest.raises(InputError, match=f"line 4: a quote opens here and closes only on line {last + 2}"):
            with_texts({2: '"pour slowly', last: 'cut to 5"'})


@pytest.mark.parametrize(("first", "second"), [("1", "1.0"), ("cut_up", "cut up"), ("07", "7"), ("pick-up", "pickup")])
def test_lookalike_labels_get_a_note(own, ce4l, first, second):
    names = {"step_0": first, "step_1": second}
    change(own / "segments.csv", lambda rows: [[*row[:3], names.get(row[3], row[3])] for row in rows])
    (note,) = recognition(own).notes
    assert repr(first) in note and repr(second) in note and note in ce4l("check", own)


def test_segments_in_a_small_part_of_every_file_get_a_note(data, own):
    assert recognition(data).notes == []
    change(own / "segments.csv", lambda rows: [[v, float(s) / 60, float(e) / 60, c] for v, s, e, c in rows])
    assert "seconds and not minutes" in recognition(own).notes[0]


@pytest.mark.slow
def test_copies_are_named_and_near_copies_are_not(own, tmp_path, ce4l):
    rows = np.load(own / "features/t0_ego0.npy")
    change(own / "segments.csv", lambda found: [row for row in found if float(row[2]) < 12])
    np.savez(own / "features/t1_exo2.npz", rows.astype(float))
    (own / "features/t1_exo2.npy").unlink()
    rows[-1, -1] += 1
    np.save(own / "features/t2_exo2.npy", rows)
    printed = ce4l("check", own)
    assert "a held-out video is a copy" in printed and "t1_exo2 = t0_ego0" in printed.splitlines()[-1]
    assert "no train/test overlap" not in printed
    assert "t1_exo2 = t0_ego0" in ce4l(*run_arguments("segmentation", "horizon", own, tmp_path / "run"))


@pytest.mark.slow
def test_ucf9s_real_pair_shows_before_there_are_features(ce4l):
    assert "scores: v_Basketball_g03_c01 = v_Basketball_g23_c01." in ce4l("check", shared("ucf9"))


def test_split_lists_with_comments_and_paths(tmp_path):
    folder = shutil.copytree(shared("gtea-split1"), tmp_path / "gtea", copy_function=shutil.copyfile)
    forms = ["./data/groundTruth/{}", "C:\\data\\gtea\\{}  # checked", "/abs/{}", "../{}"]
    for bundle in (folder / "splits").iterdir():
        lines = [forms[number % 4].format(name) for number, name in enumerate(bundle.read_text().split())]
        bundle.write_text("\n".join(["#bundle", *lines, "# the end"]))
    assert ContinualSegmentation(folder).fingerprint == ContinualSegmentation(shared("gtea-split1")).fingerprint


def naive_f1(guesses, truths, background, threshold):
    """MS-TCN's definition, frame by frame."""

    def segments(labels):
        starts = [t for t in range(len(labels)) if t == 0 or labels[t] != labels[t - 1]]
        found = zip(starts, [*starts[1:], len(labels)], strict=True)
        return [(labels[start], set(range(start, end))) for start, end in found if labels[start] != background]

    hits = total = 0
    for predicted, true in zip(map(segments, guesses), map(segments, truths), strict=True):
        taken = set()
        for label, frames in predicted:
            overlaps = [len(frames & other) / len(frames | other) * (label == name) for name, other in true]
            if overlaps and max(overlaps) >= threshold:
                taken.add(int(np.argmax(overlaps)))
        hits += len(taken)
        total += len(predicted) + len(true)
    return 200 * hits / total


@pytest.mark.parametrize("seed", range(10))
def test_ms_tcns_evaluator_against_a_naive_one(seed):
    rng = np.random.default_rng(seed)
    guesses, truths = ([rng.integers(3, size=20).repeat(rng.integers(1, 5, 20))[:20] for _ in range(6)] for _ in "gt")
    scores = segmentation_scores(guesses, truths, background=0, last_frame=True)
    assert [scores[f"f1@{k}"] for k in (10, 50)] == approx([naive_f1(guesses, truths, 0, k) for k in (0.1, 0.5)])


def test_each_layout_has_its_evaluator():
    gtea = ContinualSegmentation(shared("gtea-split1"))
    assert gtea.conventions == {"evaluator": "mstcn", "background": "background"}
    assert gtea.label_only("test_ego")[1]["edit"] == 0
    assert ContinualSegmentation(shared("gtea-split1"), evaluator="egoexolearn").label_only("test_ego")[1]["edit"] > 0
    assert ContinualSegmentation().conventions == {"evaluator": "egoexolearn", "background": None}
    one_frame = [metric.function([np.array([1, 2])], [np.array([1, 2])])["f1@50"] for metric in gtea.metrics]
    assert one_frame[0] == 100 != segmentation_scores([[1, 2]], [[1, 2]])["f1@50"]


@pytest.mark.slow
def test_a_stored_run_keeps_its_evaluator_and_reports_keep_the_two_apart(data, tmp_path, ce4l):
    old = shutil.copytree(ROOT / "tests/stored/format1/finished/segmentation-er", tmp_path / "old")
    (tmp_path / "same.gin").write_text((old / "config.gin").read_text())
    run = ["run", f"--gin={tmp_path}/same.gin", f"--data={data}"]
    assert "already finished" in ce4l(*run, f"--out={old}")
    assert "evaluator: was" in ce4l(*run, f"--out={old}", "--bind=ContinualSegmentation.evaluator='mstcn'", code=2)
    assert "evaluator=mstcn" in ce4l(*run, f"--out={tmp_path}/new", "--verbose")
    ce4l("run", f"--gin={old}/config.gin", f"--data={data}", f"--out={tmp_path}/repeated", "--seed=5")
    assert results(tmp_path / "repeated")["conventions"]["evaluator"] == "egoexolearn"
    ce4l("report", tmp_path)
    report = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert [report.count(f"Scored with evaluator={name}") for name in ("mstcn", "egoexolearn")] == [1, 1]
