"""What the study of AFD rests on: its baselines, the score without video, and the probes of its parts."""

import runpy

import numpy as np
from pytest import approx

from ce4l_avalanche.experiment.config.loading import load_settings

from helpers import ROOT, SCENARIOS, SHRINK, results, run_arguments, shared, write_csv


def test_compare_gives_the_baselines_the_frames(ce4l, data, tmp_path, in_process):
    binds = [f"--bind={text}" for text in SHRINK["qa"]]
    files = {"mine": ("finetune", ""), "tokens": ("er", "ContinualVideoLanguage.affordances=True"), "ours": ("afd", "")}
    for name, (method, more) in files.items():
        (tmp_path / f"{name}.gin").write_text(f"include 'gin/methods/{method}.gin'\nRun.method = '{name}'\n{more}")
    methods = "finetune", "afd", *(tmp_path / f"{name}.gin" for name in files)
    options = "--scenario=grounding", "--methods", *methods, "--seeds=0", "--epochs=1", "--memory=none"
    ce4l("compare", data, *options, *binds, f"--out={tmp_path}/study")
    runs = (results(tmp_path / f"study/runs/none/{method}/all/seed0") for method in ("finetune", "afd", *files))
    assert [run["settings"]["ContinualVideoLanguage.affordances"] for run in runs] == [False, True, False, True, True]


def test_a_plain_run_of_a_baseline_is_told_of_the_frames():
    def notes(method, *binds):
        return "".join(load_settings(["gin/scenarios/qa.gin", f"gin/methods/{method}.gin"], binds, []).notes)

    assert "Bind ContinualVideoLanguage.affordances=False" in notes("er")
    assert notes("afd") == notes("er", "ContinualVideoLanguage.affordances=True") == ""


def test_grounding_without_video_equals_a_naive_guess_on_captaincook():
    benchmark = SCENARIOS["grounding"](shared("captaincook"), questions="descriptions")
    spans = [benchmark.samples.span(row) for row in range(len(benchmark.items))]

    def hit(a, b):
        return (min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0])) > 0.5

    compared = 0
    for row in (row for rows in benchmark.rows["test"].values() for row in rows):
        question = benchmark.items[row].question
        seen = [s for s, q in zip(spans, benchmark.items, strict=True) if (q.split, q.question) == ("train", question)]
        if len(seen) >= 5:  # With fewer, it also draws on similar sentences.
            [(guess, _)] = benchmark.guess([], [row])
            assert guess[0] == approx(max(seen, key=lambda span: sum(hit(span, other) for other in seen)))
            compared += 1
    assert compared > 150


def test_the_probes_of_the_parts(own, tmp_path, ce4l):
    """The features show the verb, and nothing of the step, of which each verb has two."""
    rows = []
    for file in sorted((own / "features").iterdir()):
        np.save(file, np.eye(2, dtype=np.float32).repeat(2, 0).repeat(4, 0).repeat(3, 1))
        rows += [[file.stem, 2 * n, 2 * n + 2, verb, f"{verb} {n}"] for n, verb in enumerate(["cut"] * 2 + ["mix"] * 2)]
    write_csv(own / "segments.csv", [["video", "start", "end", "verb", "text"], *rows])
    binds = "Run.label='verb'", "ContinualVideoLanguage.questions='descriptions'", "AFDPlugin.growth=0"
    ce4l(*run_arguments("qa", "afd", own, tmp_path / "run", *(f"--bind={text}" for text in binds), epochs=10))
    figures = runpy.run_path(ROOT / "scripts/afd_parts.py")["measure"](tmp_path / "run", own, "test")
    assert figures.pop("router distance") > 1
    assert list(figures.values()) == [100, 100, 100, 100, 50, 50, 0]
