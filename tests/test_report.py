import copy
import json
import shutil
import subprocess
from html.parser import HTMLParser

import pandas as pd
import pytest

from ce4l_avalanche.cli import main

from helpers import need, results, run_arguments, skip_pictures, write_own_data

NAMES = ("a_b & 50%", "<b>$x^$|", "=1+1", "[切]\\x")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        skip_pictures(patch.setattr)
        assert main(run_arguments("recognition", "vista", write_own_data(folder / "data", NAMES), folder / "run")) == 0
    return results(folder / "run")


def store(root, template, method="vista", seed=0, final=50.0, views="ego+exo", change=lambda run: None):
    run = copy.deepcopy(template) | {"method": method, "seed": seed, "views": views, "changed": {}}
    run["scores"]["test_ego"]["top1"]["final"] = final
    change(run)
    folder = root / str(len(list(root.iterdir())))
    folder.mkdir()
    (folder / "results.json").write_text(json.dumps(run))
    return folder


@pytest.fixture
def table(tmp_path, ce4l, monkeypatch):
    monkeypatch.setattr("ce4l_avalanche.reporting.report._pictures", lambda study: [])

    def read(title="top1: final average", column="ego+exo → test_ego"):
        ce4l("report", tmp_path)
        cells = pd.read_csv(tmp_path / "report/report.csv", dtype={"missing_seeds": str}).fillna("")
        return cells[cells.table.str.startswith(title) & (cells.column == column)].set_index("row")

    return read


def test_means_the_best_and_missing_seeds(tmp_path, template, table):
    for method, seed, final in (("joint", 0, 99), ("joint", 1, 99), ("er", 0, 10), ("er", 1, 30), ("vista", 1, 25)):
        store(tmp_path, template, method, seed, final)
    store(tmp_path, template, "er", 0, 4, views="ego")
    cells = table()
    assert list(cells.index) == ["joint", "er", "vista", "label only"]
    assert cells.loc["er", ["mean", "std"]].tolist() == [20, 10] and cells.best.tolist() == [False, False, True, False]
    assert cells.missing_seeds.tolist() == ["", "", "0", ""]
    assert table("top1: gain from co-training", "test_ego").loc["er", "mean"] == 6
    text = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert "**25.00 (no seed 0)**" in text and text.count("| label only |") == text.count("| Method |")


def test_runs_that_differ_are_never_averaged(tmp_path, template, table):
    changes = [
        lambda run: None,
        lambda run: run["settings"].update({"VISTAPlugin.rank": 4}),
        lambda run: run["settings"].update({"Run.epochs": 9}),
        lambda run: run["data"].update(fingerprint="other"),
        lambda run: run.update(simulated=True),
    ]
    for seed, change in enumerate(changes):
        store(tmp_path, template, seed=seed, final=seed, change=change)
    store(tmp_path, template, final=77)
    (store(tmp_path, template) / "results.json").write_text("{")
    cells = table().drop("label only")
    assert sorted(cells["mean"]) == [0, 1, 2, 3, 4] and cells.runs.nunique() == 4
    assert "vista (VISTAPlugin.rank=4)" in cells.index and cells.runs.str.contains("SIMULATED").sum() == 1
    text = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert "1 runs repeat another's" in text and "damaged JSON" in text


@pytest.mark.parametrize(("official", "published"), [(True, [45.35, "†"]), (False, ["", ""])])
def test_published_figures_stand_only_beside_the_real_benchmark(tmp_path, template, table, official, published):
    def as_segmentation(run):
        run.update(scenario="segmentation", scores={stream: {"acc": s["top1"]} for stream, s in run["scores"].items()})
        run["data"]["official"] = official

    store(tmp_path, template, change=as_segmentation)
    assert table("acc: final").loc["vista", ["published", "protocol_mark"]].tolist() == published


@pytest.mark.pictures
def test_names_stay_text_in_every_format(tmp_path, template, ce4l):
    store(tmp_path, template, method="=cmd|_x$")
    ce4l("report", tmp_path)
    out, texts, tags = tmp_path / "report", [], []
    parser = HTMLParser()
    parser.handle_data, parser.handle_starttag = (
        texts.append,
        lambda tag, attributes: tags.append((tag, dict(attributes))),
    )
    parser.feed((out / "index.html").read_text(encoding="utf-8"))
    assert set(NAMES) <= set(texts) and "b" not in dict(tags)
    assert [attributes["src"][:10] for _, attributes in tags if "src" in attributes] == ["data:image"] * 5
    cells = pd.read_csv(out / "report.csv")
    assert "'=1+1" in set(cells.column) and "'=cmd|_x$" in set(cells.row)
    assert r"| \<b\>\$x^\$\| |" in (out / "report.md").read_text(encoding="utf-8")
    assert r"a\_b \& 50\%" in (out / "report.tex").read_text(encoding="utf-8")
    need(shutil.which("pdflatex"), "pdflatex")
    latex = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=out, capture_output=True, input=b"")
    assert latex.returncode == 0, latex.stdout[-1500:]


def test_an_oracle_run_is_named_and_never_the_best(tmp_path, template, table):
    def oracle(run):
        run["changed"] = {"VISTAPlugin.router": "oracle"}
        run["settings"] |= run["changed"]

    store(tmp_path, template, final=99, change=oracle)
    store(tmp_path, template, "er", final=2)
    store(tmp_path, template, "lwf", final=1)
    cells = table()
    assert cells.best.to_dict() == {
        "er": True,
        "lwf": False,
        "vista (VISTAPlugin.router=oracle)": False,
        "label only": False,
    }
