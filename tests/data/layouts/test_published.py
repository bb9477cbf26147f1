"""Published data sets as they are downloaded: their real labels, with stand-in features in the real containers."""

import re
import shutil
import tarfile
from collections import Counter
from functools import partial

import lmdb
import numpy as np
import pytest

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import (
    ByColumn,
    ByView,
    ContinualAnticipation,
    ContinualAssociation,
    ContinualRecognition,
    ContinualSegmentation,
)
from ce4l_avalanche.data.layouts import EpicKitchens, open_layout

from helpers import SHRINK, results, shared

ARCHIVES = {
    "assembly101": "assembly101/coarse-annotations",
    "epic_kitchens": "epic100/rulstm",
    "official": "epic100/official",
    "egtea": "egtea/rulstm",
    "breakfast": "breakfast/labels",
    "best": "best/splits",
}


def unpack(name, folder):
    with tarfile.open(shared(f"labels/{ARCHIVES[name]}.tar.xz")) as archive:
        archive.extractall(folder / name, filter="data")
    return folder / name


def keep_lines(paths, wanted):
    for path in paths:
        path.write_text("".join(line for n, line in enumerate(path.read_text().splitlines(True)) if wanted(n, line)))


def table(counts):
    return {split: list(found.values()) for split, found in counts.items()}


@pytest.mark.slow
def test_assembly101s_counts(tmp_path, ce4l):
    folder = unpack("assembly101", tmp_path)
    layout = open_layout(folder)
    assert table(layout.counts()) == {
        "train": [393, 4820, 195, 2414473, 4679, 1535],
        "val": [120, 1589, 164, 829949, 1424, 464],
        "test": [167, 0, 0, 0, 1967, 631],
    }
    videos = layout.videos()
    assert [len({v.columns["toy"] for v in videos if v.split == split}) for split in ("train", "val")] == [66, 34]
    assert max(Counter(video.take for video in videos).values()) == 12
    assert [len(layout.anticipation(kind).classes) for kind in ("verb", "noun")] == [11, 61]
    printed = ce4l("check", folder)
    assert printed.index("2,414,473") < printed.index("167 test sequences have no public labels")
    assert re.search(r"segmentation.*: cannot run.*TSM features", printed)


@pytest.mark.slow
def test_epic_kitchens_counts(tmp_path):
    rulstm = open_layout(unpack("epic_kitchens", tmp_path))
    assert table(rulstm.counts()) == {"train": [67217, 495, 32, 97, 289, 3568], "val": [9668, 138, 32, 78, 211, 1352]}
    records = rulstm.segments()
    assert len(records.tasks) == 30 and {"P18", "P32", "P35", "P37"}.isdisjoint(records.tasks)
    assert sum(video.columns["year"] == "2020" for video in rulstm.videos()) == 201

    folder = unpack("official", tmp_path)
    shutil.copy(folder / "UDA_annotations/EPIC_100_uda_source_train.csv", folder / "EPIC_100_train.csv")
    official = open_layout(folder)
    assert table(official.counts())["train"][:5] == [16115, 148, 12, 86, 219]
    assert official.counts()["val"] == rulstm.counts()["val"]
    ours, theirs = (
        sorted(
            (action.video, action.verb, action.noun, action.start)
            for action in layout.actions()
            if action.split == "val"
        )
        for layout in (official, rulstm)
    )
    assert [action[:3] for action in ours] == [action[:3] for action in theirs]
    assert max(abs(first[3] - second[3]) for first, second in zip(ours, theirs, strict=True)) < 2 / 30


def test_egteas_counts(tmp_path):
    folder = unpack("egtea", tmp_path)
    sizes = [[found["segments"] for found in open_layout(folder, split=n).counts().values()] for n in (None, 2, 3)]
    assert sizes == [[8299, 2022], [8299, 2022], [8300, 2021]]
    layout = open_layout(folder)
    actions = layout.actions()
    assert [len({action.label(kind) for action in actions}) for kind in ("verb", "noun", "action")] == [19, 51, 106]
    assert (len(layout.videos()), len({video.columns["participant"] for video in layout.videos()})) == (86, 32)
    recipes = Counter(layout.properties(action.video)["recipe"] for action in actions)
    assert sorted(recipes.values()) == [322, 928, 980, 982, 1075, 2573, 3461]
    assert "65 videos have both training and held-out segments" in layout.segments().notes
    with pytest.raises(InputError, match="holds the splits 1, 2, 3"):
        open_layout(folder, split=4)


@pytest.mark.slow
def test_breakfasts_counts(tmp_path):
    layout = open_layout(unpack("breakfast", tmp_path))
    assert table(layout.counts()) == {"train": [1460, 3085477, 9885, 48], "test": [252, 0, 0, 0]}
    videos = layout.videos()
    cameras = Counter(video.columns["camera"] for video in videos)
    assert cameras == {"cam01": 341, "cam02": 272, "stereo01": 256, "webcam01": 268, "webcam02": 323}
    assert sorted(Counter(video.task for video in videos).values()) == [
        135,
        139,
        140,
        142,
        145,
        146,
        146,
        154,
        156,
        157,
    ]
    assert len({video.columns["person"] for video in videos}) == 39


def test_bests_counts(tmp_path, ce4l):
    folder = unpack("best", tmp_path)
    assert table(open_layout(folder).counts()) == {
        "train": [2115, 2179, 1793, 1134, 2176, 375],
        "test": [235, 234, 212, 154, 233, 125],
    }
    assert "held-out pairs hold" not in ce4l("check", folder)


def ucf101(folder):
    """Lists in the official form, with two training clips and a test clip of each class."""
    classes = shared("labels/ucf101/ucf101_label_map.txt").read_text().split()
    lists = folder / "ucf101/ucfTrainTestlist"
    lists.mkdir(parents=True)
    for number in (1, 2):
        paths = [
            (f"{name}/v_{name.replace('Handstand', 'HandStand')}_g0{g}_c01.avi", g, n)
            for n, name in enumerate(classes, 1)
            for g in (1, 2, 3)
        ]
        (lists / f"trainlist0{number}.txt").write_bytes(
            "".join(f"{p} {n}\r\n" for p, g, n in paths if g != number).encode()
        )
        (lists / f"testlist0{number}.txt").write_bytes("".join(f"{p}\r\n" for p, g, _ in paths if g == number).encode())
    return lists.parent


def small(name, tmp_path):
    """A part of the real labels, so that the tests stay quick."""
    if name == "ucf101":
        return ucf101(tmp_path)
    folder = unpack(name, tmp_path)
    if name == "assembly101":
        keep_lines(folder.glob("*/coarse_splits/*"), lambda number, _: number < 2)
        keep_lines(
            folder.glob("*/coarse_seq_views.txt"), lambda _, line: re.search("C10095|C1011[58]|84346135|21176875", line)
        )
    elif name == "epic_kitchens":
        keep_lines(folder.glob("*/[tv]*ion.csv"), lambda _, line: line.startswith(("P09", "P14", "P32")))
        keep_lines(folder.glob("*/training.csv"), lambda _, line: line.startswith(("P09", "P14")))
    elif name == "egtea":
        keep_lines(folder.glob("*/[tv]*[123].csv"), lambda _, line: ",P01-" in line or ",P02-R06" in line)
    elif name == "breakfast":
        keep_lines(
            folder.glob("splits/train*"),
            lambda _, line: "_cam01_" in line and line.strip().endswith(("tea.txt", "milk.txt")),
        )
    else:
        keep_lines(folder.glob("*/splits/*/t*[nt].txt"), lambda number, _: number < 30)
    return folder


def simulated(name, tmp_path, ce4l):
    ce4l("simulate", tmp_path / "simulated", "--annotations", small(name, tmp_path), "--dim=16")
    return tmp_path / "simulated"


@pytest.mark.parametrize(
    ("name", "scenario", "container"),
    [
        ("assembly101", "segmentation", "TSM_features/C10095_rgb/data.mdb"),
        ("epic_kitchens", "recognition", "rgb/data.mdb"),
        ("egtea", "recognition", "TSN-C_3_egtea_action_CE_s1_rgb_model_best_fcfull_hd/data.mdb"),
        ("breakfast", "segmentation", "features/P16_cam01_P16_tea.npy"),
        ("best", "skill", "features/8bSNRBVMkX0_rgb.npz"),
        ("ucf101", "recognition", "features/HandstandPushups/v_HandStandPushups_g01_c01.npy"),
    ],
)
@pytest.mark.slow
def test_horizon_and_er_run_on_stand_ins_with_the_shipped_file(tmp_path, ce4l, name, scenario, container):
    data = simulated(name, tmp_path, ce4l)
    assert (data / container).is_file()
    printed = ce4l("check", data)
    assert "SIMULATED" in printed and f"{scenario}: can run" in printed
    for method, binds in (("horizon", ["HorizonPlugin.size=256"]), ("er", [])):
        files = [f"--gin=gin/datasets/{name}.gin", f"--gin=gin/methods/{method}.gin"]
        binds += ["Run.score_every=9"] * (name == "assembly101")  # Decoding its 202 classes is slow.
        binds = [f"--bind={bind}" for bind in (*binds, *SHRINK.get(scenario, ()))]
        ce4l("run", *files, *binds, "--data", data, "--epochs=1", "--out", tmp_path / method)
        assert results(tmp_path / method)["simulated"] and len(results(tmp_path / method)["tasks"]) > 1
    found = results(tmp_path / "horizon")
    headline, *_ = next(iter(found["scores"].values())).values()
    assert headline["pooled"] > headline["label_only_pooled"]
    if name == "ucf101":
        assert list(map(len, found["stream"]["classes"].values())) == [51, 10, 10, 10, 10, 10]
        assert "HandstandPushups" in str(found["stream"]["classes"])


def number_the_frames(store):
    """Every frame from the first key to the last gets its own number as its features."""
    with lmdb.open(str(store), map_size=2**30) as opened, opened.begin(write=True) as writing:
        last = {key[:-14]: int(key[-14:-4]) for key, _ in writing.cursor()}
        for prefix, end in last.items():
            for frame in range(1, end + 1):
                writing.put(prefix + b"%010d.jpg" % frame, np.full(2, frame, np.float32).tobytes())
    return last


@pytest.mark.slow
def test_assembly101s_frames_cameras_and_pairing(tmp_path, ce4l):
    data = simulated("assembly101", tmp_path, ce4l)
    kept = ("C10095_rgb", "C10115_rgb")
    for store in (path for path in (data / "TSM_features").iterdir() if path.is_dir()):
        number_the_frames(store) if store.name in kept else shutil.rmtree(store)
    (data / "TSM_features").rename(tmp_path / "TSM")
    options = {"features": tmp_path / "TSM", "views": "v1"}

    benchmark = ContinualSegmentation(data, stride=7, **options)
    assert (benchmark.views, list(benchmark.stream_tasks)) == (["v1"], ["val_v1", "val_v2"])
    assert any("there are no features of C10118_rgb" in note for note in benchmark.notes)
    row = benchmark.training_rows()[0]
    lines = (data / "coarse_labels" / f"{benchmark.items[row].video.take}.txt").read_text().splitlines()
    steps = [line.strip().split("\t") for line in lines]
    truth = {frame: action for start, end, action in steps for frame in range(int(start), int(end))}
    x, y = benchmark.samples[row]
    assert x[:, 0].tolist() == list(truth)[::7]
    assert [benchmark.classes[label] for label in y] == list(truth.values())[::7]

    questions = [item for item in ContinualAssociation(data, **options).items if item.split == "val"]
    for question in questions:
        query, match = question.query, question.choices[question.answer]
        assert (query.video.take, query.seconds) == (match.video.take, match.seconds) and query.view != match.view
    assert questions
    by_camera = ContinualRecognition(data, features=tmp_path / "TSM", stream=ByColumn("camera"))
    assert (sorted(by_camera.tasks), by_camera.views) == (["v1", "v2"], ["exo"])
    assert ContinualRecognition(data, features=tmp_path / "TSM", stream=ByView(["v2", "v1"])).tasks == ["v2", "v1"]


def test_epic_kitchens_frames_labels_and_a_videos_csv(tmp_path):
    (tmp_path / "actions.csv").write_text("id,verb,noun,action\n0,0,0,take tap\n1,0,1,take cup\n2,1,1,put cup\n")
    (tmp_path / "training.csv").write_text("a,P01_01,120,150,0,0,0\nb,P01_01,120,150,0,1,1\nc,P01_101,90,95,1,1,2\n")
    (tmp_path / "validation.csv").write_text(";;;;;;\r\nd;P01_11;120;150;0;0;0;\r\n")
    with lmdb.open(str(tmp_path / "rgb")) as store, store.begin(write=True) as writing:
        for number, video in enumerate(("P01_01", "P01_101", "P01_11")):
            for frame in range(1, 201):
                writing.put(f"{video}_frame_{frame:010d}.jpg".encode(), np.float32([frame, number]).tobytes())
    benchmark = ContinualRecognition(tmp_path)
    assert (benchmark.classes, len(benchmark.training_rows())) == (["put", "take"], 3)
    assert benchmark.val_stream[0].dataset[0][0].tolist() == [[123.5 + 6 * part, 2] for part in range(5)]
    assert ContinualAnticipation(tmp_path, target="noun").classes == ["cup", "tap"]
    assert ContinualAnticipation(tmp_path, target="action").val_stream[0].dataset[0][0][:, 0].max() < 92
    assert len(ContinualRecognition(tmp_path, layout=partial(EpicKitchens, label="action")).classes) == 3
    assert sorted(ContinualRecognition(tmp_path, stream=ByColumn("year")).tasks) == ["2018", "2020"]
    with pytest.raises(InputError, match="only for recognition and anticipation"):
        ContinualSegmentation(tmp_path)

    (tmp_path / "videos.csv").write_text("video,task,fps\nP01_01,mine,25\nP01_11,mine,25\n")
    benchmark = ContinualRecognition(tmp_path)
    assert benchmark.val_stream[0].dataset[0][0][0, 0] == 123.5
    assert benchmark.tasks == ["mine"] and "1 videos are not in videos.csv and are left out" in benchmark.notes


@pytest.mark.parametrize(("name", "gin", "tasks"), [("gtea-split1", "gtea", 7), ("salads-split1", "salads", 20)])
@pytest.mark.slow
def test_tasks_from_file_names(tmp_path, ce4l, name, gin, tasks):
    data = tmp_path / "download/data"
    data.mkdir(parents=True)
    for entry in shared(name).iterdir():
        if entry.name != "videos.csv":
            (data / entry.name).symlink_to(entry.absolute())
    files = [f"--gin=gin/datasets/{gin}.gin", "--gin=gin/methods/horizon.gin", "--bind=HorizonPlugin.size=64"]
    ce4l("run", *files, "--data", data.parent, "--split=1", "--out", tmp_path / "run")
    found = results(tmp_path / "run")
    (entry,) = (scores["acc"] for scores in found["scores"].values())
    assert len(found["tasks"]) == len(entry["matrix"]) == tasks
    if gin == "salads":  # The test people are in no task.
        assert found["stream_tasks"] == {"test_exo": ["held out"]}
        assert entry["incremental"] == [row[0] for row in entry["matrix"]] and entry["final"] == entry["pooled"] > 50
        ce4l("report", tmp_path / "run")
    else:
        by_person = ContinualRecognition(data, stream=ByColumn("person"))
        assert (len(by_person.tasks), len(by_person.test_stream)) == (3, 1)
        assert len(ContinualAnticipation(data).items) > 300


def test_a_python_package_named_training_is_no_data_set(tmp_path, ce4l):
    (tmp_path / "training/__pycache__").mkdir(parents=True)
    (tmp_path / "training/__pycache__/loop.cpython-311.pyc").touch()
    assert "not a known data layout" in ce4l("check", tmp_path, code=2)


def test_a_tree_of_feature_files(tmp_path, ce4l):
    rng = np.random.default_rng(0)
    for split, count in (("Train", 3), ("validation", 1)):
        for number, name in enumerate(("run", "Jump", "sit", "wave")):
            (folder := tmp_path / "clips" / split / name).mkdir(parents=True)
            (folder / ".DS_Store").touch()
            (folder / "notes.txt").touch()
            for clip in range(count):
                np.save(folder / f"{clip}.npy", np.eye(4)[number] + 0.1 * rng.normal(size=(6 + clip, 4)))
    files = ["--gin=gin/datasets/class_folders.gin", "--gin=gin/methods/horizon.gin", "--bind=HorizonPlugin.size=64"]
    ce4l("run", *files, "--data", tmp_path, "--out", tmp_path / "run")
    found = results(tmp_path / "run")
    assert found["data"]["samples"] == {"train": [3] * 4, "val_all": [1] * 4}
    assert found["scores"]["val_all"]["top1"]["final"] == 100
    assert ContinualRecognition(tmp_path / "clips").tasks == found["tasks"]


@pytest.mark.parametrize("form", ["tree", "lists"])
def test_videos_in_class_folders_are_extracted_and_run(tmp_path, ce4l, form):
    data = tmp_path / "data"
    (data / "ucfTrainTestlist" if form == "lists" else data).mkdir(parents=True)
    for name in ("ApplyEyeMakeup", "Basketball"):
        for split, clip in zip(
            ("train", "train", "test"), sorted(shared("ucf9").glob(f"videos/v_{name}_g*"))[3:], strict=False
        ):
            (folder := data / ("UCF-101" if form == "lists" else split) / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(clip, folder)
            if form == "lists":
                with (data / f"ucfTrainTestlist/{split}list01.txt").open("a") as file:
                    file.write(f"{name}/{clip.name}\n")
    assert "6 videos extracted" in ce4l("extract", data, "--encoder=footage:BarReader", "--fps=1")
    assert "recognition: can run" in ce4l("check", data)
    assert [len(task.dataset) for task in ContinualRecognition(data).train_stream] == [2, 2]


def test_a_videos_csv_above_the_labels_and_the_wrong_gin_file(tmp_path, ce4l):
    folder = small("epic_kitchens", tmp_path)
    (folder / "videos.csv").write_text("video,task\nfoo,a\n")
    assert "Use ids such as 'P" in ce4l("check", folder, code=2)
    (folder / "videos.csv").write_text("video,split\nP09_01,test\nP09_02,train\n")
    printed = ce4l("check", folder)
    assert "2 videos take their split from videos.csv" in printed
    assert re.search(r"planning.*: cannot run.*has labels only for recognition and anticipation", printed)
    files = ["--gin=gin/datasets/egtea.gin", "--gin=gin/methods/er.gin"]
    assert "does not hold the files of EGTEA" in ce4l("run", *files, "--data", folder, code=2)


def test_several_data_sets_below_a_folder(tmp_path, ce4l):
    for name in ("one", "two"):
        (tmp_path / name / "groundTruth").mkdir(parents=True)
    assert "several data sets: one, two" in ce4l("check", tmp_path, code=2)
