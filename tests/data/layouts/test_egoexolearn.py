"""EgoExoLearn's real labels with simulated features, and GTEA's real features."""

import shutil
from collections import Counter

import pandas as pd
import pytest
from pytest import approx

from ce4l_avalanche import InputError, benchmarks
from ce4l_avalanche.data.fingerprint import digest
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.layouts.egoexolearn import benchmarks as egoexolearn
from ce4l_avalanche.data.records import Span
from ce4l_avalanche.data.simulate.folder import simulate
from ce4l_avalanche.errors import raise_problems
from ce4l_avalanche.evaluation.continual import mean
from ce4l_avalanche.experiment.diagnosis.scenarios import named_scenario

from helpers import edit, results, shared


def simulated(folder, scenario):
    simulate(folder, shared("egoexolearn"), named_scenario(scenario).read, dim=4)
    return folder


def sizes(benchmark, stream):
    return [len(experience.dataset) for experience in benchmark.streams[stream]]


def label_only(benchmark, stream, metric):
    tasks, pooled = benchmark.label_only(stream)
    return mean(task[metric] for task in tasks), pooled[metric]


@pytest.mark.slow
def test_segmentation(tmp_path):
    folder = simulated(tmp_path, "segmentation")
    ego, exo = (benchmarks.ContinualSegmentation(folder, views=view, tasks=[1, 3, 4, 5]) for view in ("ego", "exo"))
    assert (sizes(ego, "train"), sizes(exo, "train")) == ([44, 44, 43, 42], [39, 45, 48, 44])
    assert (sizes(ego, "val_ego"), sizes(ego, "test_ego")) == ([6, 7, 8, 7], [15, 14, 13, 13])
    assert (sizes(ego, "val_exo"), sizes(ego, "test_exo")) == ([5, 4, 7, 5], [5, 7, 7, 7])
    assert sizes(ego, "excluded_test_ego") == [30]
    assert sum(len(y) for experience in ego.test_ego_stream for _, y, _ in experience.dataset) == 1_119_195
    assert label_only(ego, "test_ego", "acc")[1] == approx(28.2, abs=0.05)
    assert ego.simulated and len(ego.classes) == 28 and "by at most 249 frames" in ego.notes[0]


@pytest.mark.slow
def test_skill(tmp_path):
    benchmark = benchmarks.ContinualSkill(simulated(tmp_path, "skill"), tasks=[1, 2, 3, 4], variant="rn")
    assert sizes(benchmark, "train") == [1246, 1162, 2932, 8382]
    assert sizes(benchmark, "val_ego") == [1261, 1150, 1932, 6175]
    assert sizes(benchmark, "unseen_val_ego") == [335, 300, 409, 1452]
    assert label_only(benchmark, "val_ego", "ranking_acc") == approx((67.5, 68.2), abs=0.05)
    assert label_only(benchmark, "unseen_val_ego", "ranking_acc") == (50, 50)


@pytest.mark.slow
def test_anticipation_and_planning(tmp_path):
    folder = simulated(tmp_path, "planning")
    for target, train, val, prior in (("verb", 33496 - 124, 7542 - 11, 26.32), ("noun", 31412 - 100, 6729 - 9, 16.13)):
        benchmark = benchmarks.ContinualAnticipation(folder, target=target, views="ego")
        assert (len(benchmark.tasks), sum(sizes(benchmark, "train")), sum(sizes(benchmark, "val_ego"))) == (
            8,
            train,
            val,
        )
        assert label_only(benchmark, "val_ego", "top5_recall")[0] == approx(prior, abs=0.005)
    assert benchmark.classes[:3] == ["pot", "potato", "knife"]
    ego, exo = (benchmarks.ContinualPlanning(folder, views=view, tasks=[1, 3, 4, 5]) for view in ("ego", "exo"))
    assert (sizes(ego, "val_ego"), sizes(ego, "test_ego")) == ([151, 101, 48, 95], [236, 172, 146, 180])
    assert (sum(sizes(ego, "train")), sum(sizes(exo, "train"))) == (2171 - 1, 1847 - 13)
    assert (sum(sizes(ego, "val_exo")), sum(sizes(ego, "test_exo"))) == (205 - 1, 270 - 3)
    assert label_only(ego, "val_ego", "aued")[0] == approx(70.4, abs=1.5)


@pytest.mark.slow
def test_counts_by_task_before_early_windows_are_dropped(monkeypatch):
    monkeypatch.setattr(egoexolearn, "context_span", lambda video, *_: Span(video.features))
    layout = open_layout(shared("egoexolearn"))

    def by_task(records, view):
        return [
            n for _, n in sorted(Counter(w.task for w in records.items if (w.view, w.split) == (view, "train")).items())
        ]

    planning, verbs = layout.planning(), layout.anticipation("verb")
    assert (by_task(planning, "ego"), by_task(planning, "exo")) == ([696, 599, 353, 523], [361, 512, 409, 620, 457])
    assert by_task(verbs, "ego") == [4762, 3847, 4953, 4294, 3705, 4744, 5577, 1614]
    assert by_task(verbs, "exo") == [651, 1412, 889, 1169, 1136, 178, 267, 242]


@pytest.mark.slow
def test_narrations():
    records = open_layout(shared("egoexolearn")).association()
    clips = [clip for clip in records.items if clip.split == "train" and clip.task in records.tasks]
    assert (len(clips), len({clip.video.name for clip in clips}), records.official) == (5442, 249, False)


@pytest.mark.slow
def test_questions_and_spans():
    layout = open_layout(shared("egoexolearn"))
    questions, spans = layout.queries("text"), layout.queries("span")
    assert (len(questions.items), len({q.clip.file for q in questions.items})) == (6832 - 2, 707)
    assert (len(spans.items), len({q.clip.file for q in spans.items})) == (6691 - 2, 316)
    assert questions.notes[0].startswith("2 questions") and spans.notes[0].startswith("2 spans")
    for records in (questions, spans):
        train, test = ({q.clip.file for q in records.items if q.split == split} for split in ("train", "test"))
        assert train.isdisjoint(test) and len(test) / len(train) == approx(0.25, abs=0.02)


@pytest.fixture
def annotations(tmp_path):
    skipped = shutil.ignore_patterns("gts_fps25", "Video_QA")
    return shutil.copytree(shared("egoexolearn"), tmp_path / "copy", ignore=skipped, copy_function=shutil.copyfile)


@pytest.mark.slow
def test_anticipation_after_a_trip_through_a_spreadsheet(annotations):
    clean = digest(open_layout(annotations).anticipation("verb"))
    for number, path in enumerate(sorted((annotations / egoexolearn.ANTICIPATION).glob("*.csv"))):
        style = {"sep": ";", "decimal": ","} if number % 2 else {"quoting": 1}
        table = pd.read_csv(path, float_precision="round_trip").rename(columns=str.title)
        table.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n", **style)
    assert digest(open_layout(annotations).anticipation("verb")) == clean


@pytest.mark.parametrize(
    ("file", "old", "new", "reader", "message"),
    [
        (f"{egoexolearn.PLANNING}/val_ego_anno_list.txt", "|30.9|", "|", "planning", "line 2: write video|seconds"),
        (
            f"{egoexolearn.PLANNING}/val_ego_anno_list.txt",
            "[4, 6,",
            "[27, 6,",
            "planning",
            "line 1: unknown class id 27",
        ),
        (f"{egoexolearn.SKILL}/skill_val.txt", "7427 18", "7427_18", "pairs", "line 1: write the better clip"),
        (f"{egoexolearn.SKILL}/skill_val.txt", "18_bee9a2a4", "99_bee9a2a4", "pairs", "line 1: unknown action id"),
        (f"{egoexolearn.ANTICIPATION}/ego_val_valid.csv", "[93]", "[94]", "anticipation", "line 3: unknown verb id 94"),
    ],
)
@pytest.mark.slow
def test_a_bad_line_is_named(annotations, file, old, new, reader, message):
    edit(annotations / file, old, new)
    layout = open_layout(annotations)
    getattr(layout, reader)(*["verb"] * (reader == "anticipation"))
    with pytest.raises(InputError) as error:
        raise_problems(layout.problems)
    assert f"{annotations / file}, {message}" in str(error.value)


@pytest.mark.slow
def test_joint_learns_gtea(tmp_path, ce4l):
    files = "--gin=gin/scenarios/segmentation.gin", "--gin=gin/methods/joint.gin"
    ce4l("run", *files, "--data", shared("gtea-split1"), "--epochs=30", "--out", tmp_path)
    # The mean over seeds is 52.6, and rounding on another CPU moves a run as much as another seed does (2.2).
    assert results(tmp_path)["scores"]["test_ego"]["acc"]["final"] >= 52.6 - 3 * 2.2
    assert not results(tmp_path)["simulated"]
