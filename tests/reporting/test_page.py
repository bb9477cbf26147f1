"""The report's figures, and its page in a real browser."""

import json
import shutil
import warnings

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from pytest import approx

from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.store.folder import read_runs
from ce4l_avalanche.reporting import report
from ce4l_avalanche.reporting.pictures import drawings_of
from ce4l_avalanche.reporting.plots import method_colours
from ce4l_avalanche.reporting.predictions import Predictions, Sample, read_predictions
from ce4l_avalanche.reporting.study import studies_of

from helpers import need, results, run_arguments, skip_pictures

METHODS = ("er", "vista", "horizon")


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        skip_pictures(patch.setattr)
        for method in METHODS:
            for seed in range(2):
                assert (
                    main(run_arguments("segmentation", method, data, root / f"{method}{seed}", f"--seed={seed}")) == 0
                )
    return root


def figures_of(root, problems):
    (study,) = studies_of(read_runs(root)[0])
    return {drawing.name: drawing.draw() for _, drawing in drawings_of(study, [study], method_colours([]), problems)}


@pytest.mark.slow
def test_the_kept_predictions_are_the_models(runs, data):
    kept = read_predictions(runs / "vista0", ["test_ego"])
    assert sorted(sample.video for sample in kept.samples) == ["t0_ego2", "t1_ego2", "t2_ego2"]
    predicted, true = kept.frames()
    assert 100 * np.mean(predicted == true) == approx(results(runs / "vista0")["scores"]["test_ego"]["acc"]["pooled"])
    (answer,) = load_run(runs / "vista0").predict(data / f"features/{kept.samples[0].video}.npy")
    labels = [part["label"] for part in answer["segments"] for _ in range(part["start_row"], part["end_row"])]
    assert [kept.classes[label] for label in kept.samples[0].predicted] == labels


def test_a_clip_run_keeps_its_predictions_too(data, tmp_path, ce4l):
    ce4l(*run_arguments("recognition", "finetune", data, tmp_path))
    predicted, true = read_predictions(tmp_path, ["test_exo"]).frames()
    assert len(true) == 36
    assert 100 * np.mean(predicted == true) == approx(results(tmp_path)["scores"]["test_exo"]["top1"]["pooled"])


def test_a_second_plugin_is_named(data, tmp_path, ce4l):
    ce4l(*run_arguments("recognition", "er", data, tmp_path / "run", "--bind=Run.plugins=[@LwFPlugin, @ERPlugin]"))
    ce4l("report", tmp_path)
    assert "with the plugins LwFPlugin and ERPlugin" in (tmp_path / "report/report.md").read_text("utf-8")


@pytest.mark.pictures
@pytest.mark.slow
def test_the_page_comes_first_and_budgets_and_long_names_are_drawn_with_no_warning(own, tmp_path, ce4l, monkeypatch):
    text = (own / "segments.csv").read_text().replace("step_", "切 and a long sentence about the step " * 4)
    (own / "segments.csv").write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        skip_pictures(patch.setattr)
        for size in ("10kB", "40kB"):
            ce4l(*run_arguments("recognition", "horizon", own, tmp_path / "runs" / size, f"--bind=Run.memory={size!r}"))
    page, save, saved = tmp_path / "runs/report/index.html", report._save, {}

    def spy(figure, pdf):
        saved[pdf.stem.rpartition("--")[2]] = figure, page.exists()
        return save(figure, pdf)

    monkeypatch.setattr(report, "_save", spy)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ce4l("report", tmp_path / "runs")
    assert "confusion" in saved and all(page_was_there for _, page_was_there in saved.values())
    scores = [results(tmp_path / "runs" / size)["headline"]["value"] for size in ("10kB", "40kB")]
    assert approx(np.array([[0.01, 0.04], scores])) == saved["budget"][0].axes[0].lines[0].get_xydata().T
    assert "against the budget" in page.read_text("utf-8")


def test_confusion_by_hand():
    kept = Predictions(list("abcd"), [Sample("v", np.array([0, 1, 1, 2, 0]), np.array([0, 0, 0, 0, 1]))])
    np.testing.assert_equal(kept.confusion([0, 1, 3]), [[25, 50, 0, 25], [100, 0, 0, 0], [np.nan] * 4])


@pytest.mark.slow
def test_what_the_figures_show(runs):
    figures = figures_of(runs, [])
    kinds = "curves storage time classes confusion timeline matrices routing subspaces"
    assert list(dict.fromkeys(name.split()[0] for name in figures)) == kinds.split()

    def place(name, label):
        return [text.get_text().strip() for text in figures[name].legends[0].texts].index(label)

    by_seed = [
        np.mean([s["acc"]["incremental"] for s in results(runs / f"er{n}")["scores"].values()], 0) for n in (0, 1)
    ]
    plot = figures["curves"].axes[0]
    line, band = plot.lines[place("curves", "ER")], plot.collections[place("curves", "ER")]
    assert line.get_ydata() == approx(np.mean(by_seed, 0))
    assert band.get_paths()[0].vertices[:, 1].max() == approx(np.max(by_seed))  # Of two, mean + std is the greater.

    point = figures["storage"].axes[0].containers[place("storage", "ER")].lines[0]
    assert point.get_xdata()[0] == approx(
        np.mean([results(runs / f"er{n}")["cost"]["storage_bytes"] for n in (0, 1)]) / 1e6
    )
    bar = figures["classes"].legends[0].legend_handles[place("classes", "ER")]
    assert line.get_color() == point.get_color() == bar.get_facecolor()
    assert len({line.get_color() for line in plot.lines}) == 4
    for name in ("matrices", "confusion"):
        scales = [image.get_clim() for plot in figures[name].axes for image in plot.images]
        assert len(scales) == 3 and len(set(scales)) == 1
    strips = [label.get_text() for label in figures["timeline 1"].axes[0].get_yticklabels()]
    assert strips[0] == "True" and set(strips[1:]) == {"ER", "VISTA", "Horizon"}


@pytest.mark.parametrize("damage", ["{", '{"format": 1}', '{"format": 3}', None])
def test_damaged_predictions_cost_only_their_figures(runs, tmp_path, damage):
    run = shutil.copytree(runs / "er0", tmp_path / "run")
    text = damage or json.dumps(results(run, "test_predictions.json") | {"classes": ["one"]})
    (run / "test_predictions.json").write_text(text)
    problems = []
    assert list(figures_of(tmp_path, problems)) == ["curves", "matrices"]
    assert len(problems) == 1 and "test_predictions.json" in problems[0]


@pytest.mark.pictures
@pytest.mark.slow
def test_the_page_in_a_browser(runs, tmp_path, ce4l):
    need(shutil.which("chromium"), "chromium")
    out = shutil.copytree(runs, tmp_path / "runs") / "report"
    ce4l("report", out.parent)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for width, height in ((1280, 720), (375, 667)):
            page.set_viewport_size({"width": width, "height": height})
            page.goto((out / "index.html").as_uri())
            (table,) = page.locator("table:visible").all()
            assert set(table.locator("tbody th").all_inner_texts()) == {"ER*", "VISTA*", "Horizon*", "Label only"}
            box = table.bounding_box()
            assert box["y"] + box["height"] < height and "has the best Acc" in page.locator(".verdict").inner_text()
            score = table.locator("td").first.bounding_box()
            assert score["x"] + score["width"] < width and (width < 1000 or box["x"] + box["width"] <= width)

            for folded in page.locator("summary").all():
                folded.click()
            assert page.locator("table:visible").count() > 5
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
            assert drawn == [True] * len(list(out.glob("figures/*.pdf"))) and len(drawn) > 8
        links = page.eval_on_selector_all("a.file", "links => links.map(link => link.getAttribute('href'))")
    assert sorted(out / link for link in links) == sorted(out.glob("*/*"))
    assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.mark.slow
def test_the_kept_predictions_of_a_stream_by_class_are_whole_videos(runs, data, tmp_path, ce4l):
    ce4l(*run_arguments("segmentation", "horizon", data, tmp_path, "--bind=Run.stream=@ByClass()"))
    by_class, by_task = (read_predictions(folder, ["test_ego"]) for folder in (tmp_path, runs / "horizon0"))
    assert len(results(tmp_path, "test_predictions.json")["streams"]["test_ego"]) > 3
    assert {s.video: s.true.tolist() for s in by_class.samples} == {s.video: s.true.tolist() for s in by_task.samples}
    predicted, true = by_class.frames()
    assert 100 * np.mean(predicted == true) == approx(results(tmp_path)["scores"]["test_ego"]["acc"]["pooled"])
