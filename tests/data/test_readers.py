"""Files as people save them, damaged files, and the feature cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualSegmentation
from ce4l_avalanche.data.derived import context_span
from ce4l_avalanche.data.features import cache as store
from ce4l_avalanche.data.fingerprint import digest
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.records import FeatureFile, Video
from ce4l_avalanche.data.simulate.folder import demo_folder
from ce4l_avalanche.data.text import tables

from helpers import SCENARIOS, WIDTH, edit, read_csv, run_arguments, write_csv


def segments(root):
    layout = open_layout(root)
    records = layout.segments()
    assert not layout.problems
    return records


def test_random_ways_to_save_a_table_give_the_clean_result(own):
    clean, rng = digest(segments(own)), np.random.default_rng(0)
    originals = {name: read_csv(own / name) for name in ("videos.csv", "segments.csv")}
    for _ in range(40):
        for name, (header, *rows) in originals.items():
            delimiter = str(rng.choice(list(",;\t")))
            if delimiter != "," and rng.random() < 0.7:
                rows = [[cell.replace(".", ",") for cell in row] for row in rows]
            header = [str(rng.choice([cell.upper(), f" {cell.title()} ", cell])) for cell in header]
            order = rng.permutation(len(header) + 1)
            table = [
                [[*row, "a, b; c"][i] for i in order]
                for row in [header, *(rows[i] for i in rng.permutation(len(rows)))]
            ]
            table[5:5] = [[], [""] * len(order)]
            write_csv(own / name, [["My data set"], []] * rng.integers(2) + table, delimiter=delimiter)
            text = "\ufeff" * rng.integers(2) + (own / name).read_text().replace(
                "\n", str(rng.choice(["\n", "\r\n", "\r"]))
            )
            (own / name).write_bytes(text.encode())
        assert digest(segments(own)) == clean


@pytest.mark.parametrize("name", ["001", "NA", "1e5", "café 7", "day1/take.2"])
def test_ids_and_labels_stay_text(own, name):
    (own / "features" / "day1").mkdir()
    (own / "features" / "t0_ego0.npy").rename(own / "features" / f"{name}.npy")
    for table in ("videos.csv", "segments.csv"):
        text = (own / table).read_text().replace("t0_ego0", name).replace("step_0", "切菜").replace("step_1", "NA")
        (own / table).write_text(text.replace(",train,", ", Train ,"), encoding="utf-8")
    benchmark = SCENARIOS["recognition"](own)
    assert {"切菜", "NA"} <= set(benchmark.classes) and sum(len(e.dataset) for e in benchmark.train_stream) == 144


def test_frames_and_seconds_agree(own):
    clean = digest(segments(own))
    rows = [[v, int(2 * float(a)), int(2 * float(b)), label] for v, a, b, label in read_csv(own / "segments.csv")[1:]]
    write_csv(own / "segments.csv", [["video", "start frame", "End-Frame", "label"], *rows])
    assert digest(segments(own)) == clean


def feature(change):
    return lambda root: np.save(root / "features/t1_ego0.npy", change(np.load(root / "features/t1_ego0.npy")))


def replacing(name, old, new):
    return lambda root: edit(root / name, old, new)


def transpose_all(root):
    for path in (root / "features").iterdir():
        np.save(path, np.load(path).T)


def spoilt(value):
    return feature(lambda rows: np.where(np.arange(len(rows))[:, None] == 3, value, rows))


DAMAGE = {
    "missing": (lambda root: (root / "features/t1_ego0.npy").unlink(), "no features for 1 video: t1_ego0"),
    "truncated": (
        lambda root: os.truncate(root / "features/t1_ego0.npy", 300),
        "t1_ego0.npy: feature file is truncated",
    ),
    "pickled": (feature(lambda rows: rows.astype(object)), "t1_ego0.npy: feature file is truncated, damaged or not"),
    "nan": (spoilt(np.nan), "t1_ego0.npy: NaN or infinite features at time step 3"),
    "infinite": (spoilt(np.inf), "t1_ego0.npy: NaN or infinite"),
    "transposed": (feature(np.transpose), "t1_ego0.npy: features look transposed"),
    "all transposed": (transpose_all, "features look transposed"),
    "narrow": (
        feature(lambda rows: rows[:, 1:]),
        f"t1_ego0.npy: features are {WIDTH - 1} wide, and the others {WIDTH}",
    ),
}
OWN_DAMAGE = {
    "short": (feature(lambda rows: rows[:10]), "past the end of"),
    "overlap": (replacing("videos.csv", "t0_ego2,", "t0_ego0,"), "line 4: video 't0_ego0' is in both train and test"),
    "split": (replacing("videos.csv", "train", "trian"), "line 2: split is 'trian'"),
    "case": (replacing("segments.csv", "step_1", "Step_1"), "differs from 'Step_1' only in case"),
    "unknown video": (replacing("segments.csv", "t0_ego0", "T0_ego0"), "line 2: video 'T0_ego0' is not in videos.csv"),
    "escape": (replacing("videos.csv", "t0_ego0", "../t0_ego0"), "line 2: video '../t0_ego0' leads outside"),
    "absolute": (replacing("videos.csv", "t0_ego0", "/t0_ego0"), "leads outside"),
    "column": (replacing("segments.csv", "label", "class"), "segments.csv: no column named label"),
    "comma": (replacing("segments.csv", "0.0,", "0,0,"), "line 2: has 5 cells"),
    "thousands": (replacing("segments.csv", "0.0,", '"1,234",'), "may mark decimals or thousands"),
    "quote": (replacing("segments.csv", "step_1", '"step_1'), "line 3: a quote is never closed"),
    "full stop": (replacing("segments.csv", "step_1", "step_1."), "differs from 'step_1.' only in case or form"),
    "no rate": (replacing("videos.csv", "fps", "notes"), "Fill in an fps column"),
    "encoding": (lambda root: (root / "segments.csv").write_text("é", encoding="utf-16"), "not UTF-8"),
}


@pytest.mark.parametrize("name", DAMAGE | OWN_DAMAGE)
@pytest.mark.slow
def test_damage_stops_a_run_before_training_and_shows_in_check(own, tmp_path, ce4l, name):
    damage, message = (DAMAGE | OWN_DAMAGE)[name]
    damage(own)
    assert message in ce4l(*run_arguments("recognition", "vista", own, tmp_path / "run"), code=2)
    assert not (tmp_path / "run").exists()
    assert message in ce4l("check", own, code=2)


def test_check_finds_everything_in_one_pass(own, ce4l):
    report = ce4l("check", own)
    assert "18 videos" in report and report.count("can run") == 12
    assert report.count("cannot run") == report.count("imitation: cannot run") == 1
    (own / "pairs.csv").unlink()
    assert "pairs.csv is missing. Add it" in ce4l("check", own)
    DAMAGE["nan"][0](own)
    OWN_DAMAGE["overlap"][0](own)
    (own / "features/t2_exo1.npy").unlink()
    report = ce4l("check", own, code=2)
    assert all(fault in report for fault in ("NaN", "in both train and test", "no features for 1 video: t2_exo1."))


def test_too_many_rows_are_refused(own, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limit of 100 rows"):
        segments(own)


def test_gaps_become_background_and_overlaps_are_refused(own):
    header, first, *rest = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [header, *rest])
    records = open_layout(own).timelines()
    assert "count as background" in records.notes[0]
    gap = int(2 * float(first[2]))
    assert [records.classes[i] for i in records.items[0].labels[: gap + 1]] == ["background"] * gap + ["step_1"]
    write_csv(own / "segments.csv", [header, [first[0], 0, 9, "step_0"], *rest])
    with pytest.raises(InputError, match=r"line 3: overlaps an earlier segment"):
        ContinualSegmentation(own)


def test_no_test_clip_reaches_a_training_pair_and_references_are_required(own):
    pairs = open_layout(own).pairs().items
    assert all((pair.split == "test") == any(s.file.path.stem.endswith("2") for s in pair.spans()) for pair in pairs)
    edit(own / "pairs.csv", "reference", "notes")
    with pytest.raises(InputError, match=r"pairs.csv, line 2: RN and TL need a reference"):
        SCENARIOS["skill_tl"](own)


def test_built_questions_have_one_match_from_the_other_view(data):
    questions = [item for item in open_layout(data).association().items if item.split == "test"]
    assert len(questions) == 72
    for question in questions:
        assert len(set(question.choices)) == 20
        assert all(c.view != question.view and c.split == "test" for c in question.choices)
        assert [i for i, c in enumerate(question.choices) if c.label == question.query.label] == [question.answer]


def test_a_context_window_by_hand(tmp_path):
    np.save(tmp_path / "ramp.npy", np.arange(40.0)[:, None])
    video = Video("t", "ego", "train", "ramp", FeatureFile(tmp_path / "ramp.npy"), rate=5.0)
    stored, _ = store.store_spans([context_span(video, 4.0, "")], 5, "interpolate")
    assert stored.values.flatten().tolist() == pytest.approx([10.6, 12.8, 15, 17.2, 19.4])
    assert context_span(video, 1.9, "") is None
    with pytest.raises(InputError, match=r"list.txt, line 7: needs rows 30 to 40, past the end"):
        store.store_spans([context_span(video, 8.0, "list.txt, line 7")], 5, "interpolate")


@pytest.fixture
def mstcn(own, tmp_path):
    """The same videos in the MS-TCN layout."""
    root, records = tmp_path / "mstcn", open_layout(own).timelines()
    for folder in ("features", "groundTruth", "splits"):
        (root / folder).mkdir(parents=True)
    shutil.copy(own / "videos.csv", root)
    (root / "mapping.txt").write_text("".join(f"{i} {name}\n" for i, name in enumerate(records.classes)))
    for timeline in records.items:
        name = timeline.video.name
        np.save(root / "features" / f"{name}.npy", np.load(timeline.video.features.path).T)
        (root / "groundTruth" / f"{name}.txt").write_bytes(
            "\r\n".join(records.classes[i] for i in timeline.labels).encode()
        )
        with (root / "splits" / f"{timeline.split}.split1.bundle").open("a") as bundle:
            bundle.write(f"{name}.txt\n")
    return root


def test_both_layouts_give_the_same_samples(own, mstcn):
    first, second = (ContinualSegmentation(root, stride=3, tasks=["a"]) for root in (own, mstcn))
    for stream in ("train", "test_exo"):
        for ours, theirs in zip(first.streams[stream][0].dataset, second.streams[stream][0].dataset, strict=True):
            assert torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])
    x, y, task = first.test_exo_stream[0].dataset[0]
    rows = np.load(own / "features/t0_exo2.npy")
    assert np.array_equal(x, rows[::3]) and (len(y), task) == (len(rows), 0)


MSTCN_DAMAGE = {
    "label": (replacing("groundTruth/t0_ego0.txt", "step_0", "stop_0"), "t0_ego0.txt, line 1: unknown label 'stop_0'"),
    "blank": (replacing("groundTruth/t0_ego0.txt", "step_0\n", "\n"), "t0_ego0.txt, line 1: no label"),
    "rate": (feature(lambda rows: rows[:, ::2]), "Extract the features at the frame rate of the labels"),
    "leak": (replacing("splits/test.split1.bundle", "t0_ego2", "t0_ego0"), "line 1: video 't0_ego0' is in both train"),
    "no training": (replacing("videos.csv", "t0_ego2,a", "t0_ego2,d"), "task 'd' has no training video"),
    "transposed": (feature(np.transpose), "t1_ego0.npy: features look transposed. Save them as [channels, time]"),
    "empty list": (lambda root: (root / "splits/test.split1.bundle").write_text(""), "bundle: is empty"),
    "two splits": (lambda root: (root / "splits/train.split2.bundle").write_text(""), "holds the splits 1, 2"),
}


@pytest.mark.parametrize("name", MSTCN_DAMAGE)
def test_damage_in_the_mstcn_layout(mstcn, tmp_path, ce4l, name):
    damage, message = MSTCN_DAMAGE[name]
    damage(mstcn)
    for scenario in ("segmentation", "recognition"):
        assert message in ce4l(*run_arguments(scenario, "vista", mstcn, tmp_path / "run"), code=2)


def test_a_small_difference_in_length_is_cut_and_said_once(mstcn, tmp_path, ce4l):
    feature(lambda rows: rows[:, :-2])(mstcn)
    edit(mstcn / "splits/train.split1.bundle", "t0_ego0.txt", "")
    printed = ce4l(*run_arguments("segmentation", "finetune", mstcn, tmp_path / "run", epochs=1))
    assert "1 videos of videos.csv are in no split list" in printed
    assert printed.count("1 videos differ in length from their labels, by at most 2 frames") == 1


def test_the_cache_reads_each_file_once_and_follows_its_source(own, monkeypatch, tmp_path):
    monkeypatch.setenv("CE4L_CACHE", str(tmp_path / "cache"))
    reads, original = [], store.open_features
    monkeypatch.setattr(store, "open_features", lambda file: reads.append(file) or original(file))
    files = sorted(own.rglob("*"))
    with ThreadPoolExecutor(3) as pool:
        first, *_ = pool.map(
            lambda view: SCENARIOS["recognition"](own, views=view, tasks=list("bac")), ["ego", "exo", None]
        )
    assert len(reads) == 18 and sorted(own.rglob("*")) == files
    before = first.train_stream[0].dataset[0][0].clone()
    feature(np.negative)(own)
    second = SCENARIOS["recognition"](own, tasks=list("bac"))
    assert torch.equal(second.train_stream[0].dataset[0][0], -before)
    assert torch.equal(first.train_stream[0].dataset[0][0], before) and first.fingerprint != second.fingerprint
    assert len(list((tmp_path / "cache").rglob("*.f32"))) == 1


@pytest.mark.parametrize(
    ("row", "message"), [("t0_ego1,t0_ego0", "repeats the clips of"), ("t0_ego0,t0_exo0", "one task and view")]
)
def test_ambiguous_pairs_are_refused(own, row, message):
    edit(own / "pairs.csv", "reference\n", f"reference\n{row}\n")
    with pytest.raises(InputError, match=message):
        SCENARIOS["skill"](own)


def test_other_references_are_other_data(own):
    before = SCENARIOS["skill_rn"](own).fingerprint
    edit(own / "pairs.csv", "t0_ego1,t0_exo0", "t0_ego1,t0_exo1")
    assert SCENARIOS["skill_rn"](own).fingerprint != before


@pytest.mark.parametrize("scenario", ["recognition", "anticipation", "planning", "association", "qa"])
def test_a_video_without_segments_is_counted(own, scenario):
    write_csv(own / "segments.csv", [row for row in read_csv(own / "segments.csv") if row[0] != "t1_exo2"])
    notes = SCENARIOS[scenario](own).notes
    assert "1 videos have no segment and are left out" in notes
    assert "test_exo has no sample of b, so its means cover the other tasks" in notes


@pytest.mark.slow
def test_egoexolearn_features_at_the_other_rate_are_refused(tmp_path):
    for path in (demo_folder() / "i3d_rgb_features").glob("*.pt"):
        shutil.copy(path, tmp_path)
    with pytest.raises(InputError, match="Use the features at the scenario's frame rate"):
        SCENARIOS["planning"](demo_folder(), features=tmp_path)
