"""Each changed run against one that was trained on the right data from the start."""

import shutil

import numpy as np
import pytest
import torch

from ce4l_avalanche import InputError
from ce4l_avalanche.experiment import continue_run, load_run

from helpers import ROOT, read_csv, results, run_arguments, without, write_csv

SMALL = {"ranpac": ["--bind=RanPACPlugin.size=32"]}
DECODED = "--bind=ContinualSegmentation.viterbi=True"
BY_CLASS = "--bind=Run.stream=@ByClass()"
CASES = [
    ("recognition", "horizon", []),
    ("recognition", "horizon", ["--bind=HorizonPlugin.readout='ridge'", BY_CLASS]),
    ("recognition", "ranpac", []),
    ("recognition", "ncm", []),
    ("recognition", "fecam", []),
    ("segmentation", "horizon", ["--bind=ContinualSegmentation.stride=2"]),
    ("segmentation", "ncm", [DECODED, "--bind=ContinualSegmentation.lookahead=2"]),
]


@pytest.fixture
def train(ce4l, tmp_path):
    def call(name, folder, scenario="recognition", method="horizon", more=()):
        ce4l(*run_arguments(scenario, method, folder, tmp_path / name, *SMALL.get(method, ()), *more))
        return tmp_path / name

    return call


def part_of(data, folder, *gone):
    without(shutil.copytree(data, folder), *gone)
    return folder


def assert_same_model(first, second):
    """Class by class, on noise."""
    runs = [load_run(run) if not hasattr(run, "model") else run for run in (first, second)]
    assert sorted(runs[0].classes) == sorted(runs[1].classes)
    x = 2 * torch.randn(20, 5, runs[0].info["model"]["width"], generator=torch.Generator().manual_seed(0))
    x = x.flatten(0, 1)[None].repeat_interleave(3, 1) if runs[0].model.dense else x
    with torch.no_grad():
        shares = [run.model(x).softmax(-1)[..., np.argsort(run.classes)] for run in runs]
    torch.testing.assert_close(*shares, atol=2e-3, rtol=0)


def learned(folder):
    return sorted(sample[2:] for task in results(folder, "ledger.json")["tasks"].values() for sample in task["trained"])


@pytest.mark.parametrize(
    ("scenario", "method", "more"),
    [*CASES, ("planning", "horizon", []), ("anticipation_verb", "ncm", []), ("segmentation", "ranpac", [BY_CLASS])],
)
def test_forget_equals_a_run_that_never_saw_them(data, tmp_path, ce4l, train, scenario, method, more):
    """Task c alone has some classes. The folder that forget gets has no other features."""
    whole = train("whole", data, scenario, method, more)
    never = train("never", part_of(data, tmp_path / "rest", "t2_"), scenario, method, more)
    only = shutil.copytree(data, tmp_path / "only", ignore=shutil.ignore_patterns("t0_*", "t1_*"))
    ce4l("forget", whole, f"--data={only}", "--where=task=c", f"--out={tmp_path}/new")
    assert len(load_run(tmp_path / "new").classes) < len(load_run(whole).classes)
    assert_same_model(tmp_path / "new", never)
    assert BY_CLASS in more or learned(tmp_path / "new") == learned(never)


@pytest.mark.parametrize(("scenario", "method", "more"), [*CASES, ("planning", "ranpac", [])])
def test_merge_equals_one_run_on_all_the_data(data, tmp_path, ce4l, train, scenario, method, more):
    sites = [part_of(data, tmp_path / "d0", "t0_", "t1_"), part_of(data, tmp_path / "d1", "t2_")]
    runs = [train(f"site{n}", site, scenario, method, more) for n, site in enumerate(sites)]
    ce4l("merge", *runs, f"--out={tmp_path}/new")
    assert_same_model(tmp_path / "new", whole := train("whole", data, scenario, method, more))
    assert load_run(tmp_path / "new").classes == load_run(whole).classes and learned(tmp_path / "new") == learned(whole)


@pytest.mark.parametrize(("scenario", "method", "more"), CASES)
def test_teach_equals_a_run_that_had_those_examples(data, tmp_path, ce4l, train, scenario, method, more):
    before = train("before", part_of(data, tmp_path / "d0", "t2_"), scenario, method, more)
    with_one = part_of(data, tmp_path / "d1", "t2_ego1", "t2_exo")
    header, *rows = read_csv(data / "segments.csv")
    run, video = load_run(before), data / "features/t2_ego0.npy"
    if scenario == "segmentation":
        write_csv(tmp_path / "steps.csv", [header, *rows])
        ce4l("teach", before, video, f"--segments={tmp_path}/steps.csv", f"--out={tmp_path}/new")
    else:
        for number, (_, start, end, label) in enumerate(row for row in rows if row[0] == "t2_ego0"):
            np.save(tmp_path / f"{number}.npy", np.load(video)[int(2 * float(start)) : int(2 * float(end))])
            run.teach(label, tmp_path / f"{number}.npy")
        run.save(tmp_path / "new")
        assert_same_model(run, tmp_path / "new")
    assert_same_model(tmp_path / "new", whole := train("whole", with_one, scenario, method, [*more, "--views=ego+exo"]))
    assert learned(tmp_path / "new") == learned(whole)


def test_a_changed_run_has_no_scores_and_goes_on_like_any_other(data, tmp_path, ce4l, train):
    first = train("first", part_of(data, tmp_path / "d0", "t2_"))
    ce4l("forget", first, f"--data={data}", "--where=video=t0_ego0", "--where=video=t1_exo1", f"--out={tmp_path}/less")
    assert (
        results(tmp_path / "less")["headline"] is None and "t0_ego0" not in (tmp_path / "less/ledger.json").read_text()
    )
    assert (
        "less has not been scored since it forgot 24 samples of 2 videos"
        in ce4l("report", tmp_path) + (tmp_path / "report/report.md").read_text()
    )
    found = continue_run(tmp_path / "less", data, tmp_path / "more")
    whole = train("whole", part_of(data, tmp_path / "d1", "t0_ego0", "t1_exo1"))
    assert_same_model(tmp_path / "more", whole)
    assert found["headline"]["value"] == pytest.approx(results(whole)["headline"]["value"])
    ce4l("export", tmp_path / "less")


def test_what_is_taught_can_be_forgotten(data, tmp_path, train):
    (folder := tmp_path / "clips/train/wave").mkdir(parents=True)
    for number in range(3):
        np.save(folder / f"{number}.npy", 5 + np.random.default_rng(number).normal(size=(7, 12)))
    run = load_run(before := train("before", data))
    run.teach("wave", sorted(folder.iterdir()))
    np.save(tmp_path / "new.npy", 5 + np.random.default_rng(9).normal(size=(4, 12)))
    known, unknown = (model.predict(tmp_path / "new.npy")[0] for model in (run, load_run(before)))
    assert known["label"] == "wave" and known["unknown"] < unknown["unknown"]
    with pytest.raises(InputError, match="learned already"):
        run.teach("other", folder / "0.npy")
    run.forget(tmp_path / "clips", "label=wave")
    assert_same_model(run, before)


def test_forget_refuses_what_the_ledger_lacks_or_what_has_changed(own, tmp_path, ce4l, train):
    run = train("run", own, more=["--bind=Run.tasks=['a','b']"])

    def refusal(where):
        return ce4l("forget", run, f"--data={own}", f"--where={where}", f"--out={tmp_path}/new", code=2)

    assert "never learned t2_ego0" in refusal("task=c") and "no column 'tsak'" in refusal("tsak=a")
    assert "No training sample has task=z" in refusal("task=z")
    np.save(own / "features/t0_ego0.npy", np.load(own / "features/t0_ego0.npy") + 1)
    assert "t0_ego0 had other segments, labels or features" in refusal("task=a")
    write_csv(own / "segments.csv", [row for row in read_csv(own / "segments.csv") if row[:2] != ["t1_ego0", "0.0"]])
    assert "more samples of t1_ego0 than the data now has" in refusal("task=b")
    assert not (tmp_path / "new").exists()


def test_runs_that_cannot_be_changed_say_why(data, tmp_path, ce4l, train):
    def refusal(*runs):
        return ce4l("merge", *runs, f"--out={tmp_path}/new", code=2)

    first, rest = train("first", part_of(data, tmp_path / "d0", "t2_")), part_of(data, tmp_path / "d1", "t0_", "t1_")
    assert "seed: was 0, now 1" in refusal(first, train("seed", rest, more=["--seed=1"]))
    assert "size: was 64, now 32" in refusal(first, train("size", rest, more=["--bind=HorizonPlugin.size=32"]))
    assert "both learned 96 samples" in refusal(first, train("all", data))
    assert "order of the samples" in refusal(train("slda", rest, method="slda"), first)
    assert "not one of the methods that keep only sums" in refusal(train("er", rest, method="er"), first)
    assert "too old to have a ledger" in refusal(ROOT / "tests/stored/format2/finished/ncm", first)


@pytest.mark.parametrize("method", ["horizon", "er"])
def test_revisit_learns_new_videos_of_old_classes(data, tmp_path, ce4l, train, method):
    first = train("first", part_of(data, tmp_path / "d0", "t0_ego0", "t1_exo1"), method=method, more=[BY_CLASS])
    assert "ByClass.revisit" in ce4l("run", f"--from={first}", f"--data={data}", f"--out={tmp_path}/no", code=2)
    found = continue_run(first, data, tmp_path / "more", binds=["ByClass.revisit=True"])
    assert found["data"]["samples"]["train"][-1] == 24
    whole = train("whole", data, method=method, more=[BY_CLASS])
    assert learned(tmp_path / "more") == learned(whole)
    if method == "horizon":
        assert_same_model(tmp_path / "more", whole)


@pytest.mark.parametrize("name", ["t0_ego2", "copy"])
def test_a_taught_test_video_is_not_scored_in_silence(data, tmp_path, ce4l, train, name):
    first = train("first", part_of(data, tmp_path / "d0", "t2_"), "segmentation")
    video = shutil.copyfile(data / "features/t0_ego2.npy", tmp_path / f"{name}.npy")
    steps = [row[1:] for row in read_csv(data / "segments.csv") if row[0] in ("video", "t0_ego2")]
    write_csv(tmp_path / "steps.csv", steps)
    printed = ce4l("teach", first, video, f"--segments={tmp_path}/steps.csv", f"--out={tmp_path}/taught")
    assert "learns val or test samples of t0_ego2" in printed
    found = continue_run(tmp_path / "taught", data, tmp_path / "more")
    is_scored = "t0_ego2" in (tmp_path / "more/test_predictions.json").read_text()
    assert is_scored == (name == "copy") == ("held-out samples of t0_ego2" in str(found["caveats"]))


def test_a_site_that_trained_on_anothers_test_video(data, tmp_path, ce4l, train):
    site = part_of(data, tmp_path / "site", "t0_ego0", "t0_ego1", "t0_exo0", "t0_exo1", "t2_")
    videos = read_csv(site / "videos.csv")
    write_csv(site / "videos.csv", [[*r[:3], "train", *r[4:]] if r[0] == "t0_ego2" else r for r in videos])
    runs = train("first", part_of(data, tmp_path / "d0", "t1_", "t2_")), train("second", site)
    assert "samples of t0_ego2" in ce4l("merge", *runs, f"--out={tmp_path}/both")
    continue_run(tmp_path / "both", data, tmp_path / "more")
    assert "t0_ego2" not in (tmp_path / "more/test_predictions.json").read_text()


def test_what_is_learned_twice_brings_a_warning_and_is_forgotten_twice(own, tmp_path, train):
    first = train("first", part_of(own, tmp_path / "d0", "t2_"))
    never = train("never", part_of(own, tmp_path / "d1", "t0_ego0"))
    videos = read_csv(own / "videos.csv")
    write_csv(own / "videos.csv", [[r[0], "c", *r[2:]] if r[0] == "t0_ego0" else r for r in videos])
    assert "t0_ego0 already, so they now count twice" in str(continue_run(first, own, tmp_path / "more")["caveats"])
    run = load_run(tmp_path / "more")
    run.forget(own, "video=t0_ego0")
    assert_same_model(run, never)


def test_revisit_after_forget_brings_a_warning(data, tmp_path, ce4l, train):
    ce4l(
        "forget", train("all", data, more=[BY_CLASS]), f"--data={data}", "--where=video=t0_ego0", f"--out={tmp_path}/n"
    )
    found = continue_run(tmp_path / "n", data, tmp_path / "more", binds=["ByClass.revisit=True"])
    assert "forgot 12 samples" in str(found["caveats"])


def test_merged_sites_with_the_same_video_names_can_each_be_forgotten(data, tmp_path, train):
    site = part_of(data, tmp_path / "d0", "t2_")
    other = shutil.copytree(site, tmp_path / "d1")
    for file in other.glob("features/*.npy"):
        np.save(file, np.load(file) + 1)
    run = load_run(first := train("first", site))
    run.merge(train("second", other))
    run.forget(other, ["task=a", "task=b"])
    assert_same_model(run, first)


def test_a_lesson_without_its_gaps_can_be_forgotten(data, tmp_path, train):
    run = load_run(before := train("before", part_of(data, tmp_path / "d0", "t2_"), "segmentation"))
    lesson = part_of(data, tmp_path / "d1", "t0_", "t1_")
    write_csv(lesson / "segments.csv", [r for r in read_csv(lesson / "segments.csv") if r[:2] != ["t2_ego0", "0.0"]])
    run.teach(None, lesson / "features/t2_ego0.npy", lesson / "segments.csv", skip_gaps=True)
    run.forget(lesson, "video=t2_ego0")
    assert_same_model(run, before)
