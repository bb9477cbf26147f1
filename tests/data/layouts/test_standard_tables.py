"""HMDB51 and Something-Something v2 on files of their forms, and CaptainCook4D on its real labels."""

import json
import tarfile

import numpy as np
import pytest

from ce4l_avalanche.benchmarks import ContinualRecognition
from ce4l_avalanche.data.layouts import open_layout

from helpers import read_csv, results, shared


def save(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.random.default_rng(list(path.name.encode())).normal(size=(3, 4)))


def classes_of_a_run(ce4l, gin, folder):
    ce4l("run", f"--gin=gin/datasets/{gin}.gin", "--gin=gin/methods/ncm.gin", f"--data={folder}", f"--out={folder}/run")
    return list(results(folder / "run")["stream"]["classes"].values())


def tcds_order(classes):
    np.random.seed(1000)
    np.random.shuffle(ids := np.arange(len(classes)))
    return [classes[number] for number in ids]


def test_hmdb51(tmp_path, ce4l):
    by_id = [*(f"c{n:02d}" for n in range(46)), "kick_ball", "kick", "kiss", "sword_exercise", "sword"]
    (lists := tmp_path / "testTrainMulti_7030_splits").mkdir()
    for label in by_id:
        names = [f"{source}_{label}_u_nm_np1_fr_goo_{n}" for n, source in enumerate(["#20_(a)", "#20_(a)", "b", "c"])]
        for split, marks in (("1", "1120"), ("2", "2201")):
            lines = (f"{name}.avi {mark} \r\n" for name, mark in zip(names, marks, strict=True))
            (lists / f"{label}_test_split{split}.txt").write_text("".join(lines))
        for name in names:
            save(tmp_path / "features" / label / f"{name}.npy")
    (tmp_path / "hmdb51_org/c00").mkdir(parents=True)
    assert open_layout(tmp_path, split=2).counts() == {
        "train": {"clips": 51, "classes": 51},
        "test": {"clips": 102, "classes": 51},
    }
    first, second, *_ = open_layout(tmp_path).videos()
    assert first.columns == second.columns == {"group": "c00/#20_(a)"} and first.split == "train"
    assert first.footage.parent == tmp_path / "hmdb51_org/c00"
    tasks = classes_of_a_run(ce4l, "hmdb51", tmp_path)
    assert list(map(len, tasks)) == [26, *[5] * 5] and set(tasks[0]) == set(tcds_order(by_id)[:26])
    assert [set(task) for task in tasks[1:]] == [set(tcds_order(by_id)[n : n + 5]) for n in range(26, 51, 5)]


@pytest.mark.parametrize("prefix", ["labels/", "something-something-v2-"])
def test_something_something(tmp_path, ce4l, prefix):
    by_id = [f"Moving something {n} times" for n in range(174)]
    (tmp_path / "labels").mkdir()
    (tmp_path / f"{prefix}labels.json").write_text(json.dumps({name: str(n) for n, name in enumerate(by_id)}))
    for table, start in (("train", 0), ("validation", 500)):
        entries = [
            {"id": str(start + n), "template": t.replace("something", "[something]")} for n, t in enumerate(by_id)
        ]
        (tmp_path / f"{prefix}{table}.json").write_text(json.dumps(entries))
        for entry in entries:
            save(tmp_path / "features" / f"{entry['id']}.npy")
    assert {video.split for video in open_layout(tmp_path).videos() if int(video.name) >= 500} == {"test"}
    tasks = classes_of_a_run(ce4l, "ssv2", tmp_path)
    assert list(map(len, tasks)) == [84, *[10] * 9] and set(tasks[-1]) == set(tcds_order(by_id)[-10:])


@pytest.fixture
def download(tmp_path):
    with tarfile.open(shared("labels") / "captaincook4d/annotations.tar.xz") as archive:
        archive.extractall(tmp_path / "annotations", filter="data")
    return tmp_path


@pytest.mark.parametrize(
    ("split", "sizes"), [(None, [213, 62, 109]), ("person", [204, 84, 96]), ("environment", [216, 115, 53])]
)
def test_captaincook4ds_official_splits(download, split, sizes):
    layout = open_layout(download, split=split)
    assert [counts["recordings"] for counts in layout.counts().values()] == sizes
    records = layout.segments()
    assert not layout.problems and any(note.startswith("287 steps were skipped") for note in records.notes)
    table = read_csv(download / "annotations/annotation_csv/step_annotations.csv")[1:]
    expected = {(row[0], f"step{row[1]}", round(float(row[2]), 3)) for row in table if float(row[2]) >= 0}
    assert {(s.video.name, records.classes[s.label], round(s.seconds[0], 3)) for s in records.items} == expected
    assert len({segment.task for segment in records.items}) == 24


def test_captaincook4d_as_downloaded_equals_its_conversion(download):
    converted = shared("captaincook")
    (download / "features").mkdir()
    for file in (converted / "features").iterdir():
        np.savez(download / f"features/{file.stem}_360p.mp4_1s_1s.npz", np.load(file))
    (download / "videos.csv").write_text("\n".join(row[0] for row in read_csv(converted / "videos.csv")))
    ours, theirs = (ContinualRecognition(folder, label="mistake") for folder in (download, converted))
    assert all(np.array_equal(ours.samples[n][0], theirs.samples[n][0]) for n in range(679))
    assert [(s.split, s.label, s.task) for s in ours.items] == [(s.split, s.label, s.task) for s in theirs.items]


@pytest.mark.slow
def test_captaincook4d_can_be_rehearsed(download, tmp_path_factory, ce4l):
    out = tmp_path_factory.mktemp("simulated")
    ce4l("simulate", out, f"--annotations={download}", "--dim=2", "--scenario=recognition")
    assert ContinualRecognition(out).simulated
