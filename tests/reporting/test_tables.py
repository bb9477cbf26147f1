import copy
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment.store.folder import read_runs
from ce4l_avalanche.reporting.intervals import Score, paired_gap, rank
from ce4l_avalanche.reporting.report import write_report
from ce4l_avalanche.results import find_headline, keys_of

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
    run = copy.deepcopy(template) | {"method": method, "seed": seed, "order_seed": seed, "views": views}
    run |= {"changed": {}, "caveats": [], "influence": None}
    for scores in run["scores"].values():
        scores["top1"]["final"] = final
    change(run)
    run["upper_bound"] = "joint" if method == "joint" else run["upper_bound"]
    keys = {name: key for name, key in keys_of(run).items() if name in run["scores"]}
    metric = next(iter(run["scores"][min(keys)]))
    run["headline"] = find_headline(run["scores"], keys, views.split("+"), metric, "final")
    folder = root / str(len(list(root.iterdir())))
    folder.mkdir()
    (folder / "results.json").write_text(json.dumps(run))
    return folder


@pytest.fixture
def table(tmp_path, ce4l):
    def read(title="top1: final average", column="ego+exo → test_ego"):
        ce4l("report", tmp_path)
        cells = pd.read_csv(tmp_path / "report/report.csv", dtype={"missing_seeds": str}).fillna("")
        return cells[cells.table.str.startswith(title) & (cells.column == column)].set_index("row")

    return read


def markdown(root):
    return (root / "report/report.md").read_text(encoding="utf-8").replace("\\", "")


def headline(root):
    """The first table of report.md, by method and column."""
    block = next(block for block in markdown(root).split("\n\n") if block.startswith("| Method"))
    titles, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
    return {name: dict(zip(titles[1:], cells, strict=True)) for name, *cells in rows}


def setting(**values):
    def change(run):
        run["changed"] = {name.replace("__", "."): value for name, value in values.items()}
        run["settings"] |= run["changed"]

    return change


def test_the_first_table_says_who_is_better_by_how_much_and_at_what_cost(tmp_path, template, ce4l):
    scores = {
        "joint": [90, 90, 90],
        "finetune": [79.5],
        "er": [69, 78, 87],  # 1, 2 and 3 behind: -2 ± 4.303 / sqrt(3).
        "vista": [65, 74.5, 84],  # 5, 5.5 and 6 behind. Unpaired, the spread of 8 would hide that.
        "horizon": [70, 80, 90],
    }
    for method, finals in scores.items():
        for seed, final in enumerate(finals):
            store(tmp_path, template, method, seed, final, change=lambda run: run["cost"].update(storage_bytes=25_000))
    ce4l("report", tmp_path)
    rows = headline(tmp_path)
    assert list(rows) == ["Joint", "Horizon", "Fine-tuning", "ER", "VISTA", "Label only"]
    assert [(row["Top-1"], row["Gap to best (95%)"]) for row in rows.values()][:5] == [
        ("90.0 ± 0.0", "-"),
        ("**80.0 ± 8.2**", "best"),
        ("79.5", "+9.5 (too few to tell)"),
        ("78.0 ± 7.3", "-2.0 [-4.5, 0.5] (runs only)"),
        ("74.5 ± 7.8", "-5.5 [-6.7, -4.3] (runs only)"),
    ]
    assert [rows[name]["Storage (MB)"] for name in ("Joint", "ER")] == ["all data", "0.025"]
    assert rows["Fine-tuning"]["Runs"] == "1 of 3" and "Training (s)" in rows["ER"]
    text = markdown(tmp_path)
    assert "\n## Recognition on data, by task\n" in text
    assert "cannot tell it from ER. It is 5.5 ahead of VISTA. It shares too few runs" in text
    assert "too few runs, of one seed and task order, with Fine-tuning" in text


def test_a_tie_is_no_win(tmp_path, template, ce4l):
    for method, final in (("er", 90), ("ncm", 90), ("vista", 10)):
        store(tmp_path, template, method, final=final)
    ce4l("report", tmp_path)
    assert "ER ties with NCM for the best Top-1. It shares too few" in markdown(tmp_path)
    assert headline(tmp_path)["ER"]["Gap to best (95%)"] == "equal"


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_verdict_says_when_a_lead_is_from_a_single_run(tmp_path, template, ce4l, seeds):
    def on_every_video(score):
        return lambda run: run.update(influence=template["influence"] | {"shares": [score] * 8})

    for seed in range(seeds):
        for method, score in (("er", 90), ("vista", 10)):
            store(tmp_path, template, method, seed, score, change=on_every_video(score))
    ce4l("report", tmp_path)
    assert "It is 80.0 ahead of VISTA." in markdown(tmp_path)
    assert ("A lead in a single run may not hold" in markdown(tmp_path)) == (seeds == 1)


@pytest.mark.parametrize("seed", range(20))
def test_intervals_against_scipys_paired_test(seed):
    rng = np.random.default_rng(seed)
    ours, best = ({int(k): rng.normal() for k in rng.choice(12, 9, replace=False)} for _ in range(2))
    shared = sorted(ours.keys() & best.keys())
    expected = stats.ttest_rel([ours[k] for k in shared], [best[k] for k in shared])
    ours, best = ({k: Score(v) for k, v in scores.items()} for scores in (ours, best))
    assert paired_gap(ours, best).interval == approx(tuple(expected.confidence_interval(0.95)))
    negated = {name: {k: Score(-v.value) for k, v in scores.items()} for name, scores in (("a", ours), ("b", best))}
    higher, lower = rank({"a": ours, "b": best}, False), rank(negated, True)
    assert (higher.best, higher.level) == (lower.best, lower.level)


def test_a_whole_number_is_the_same_setting_with_a_decimal_point(tmp_path, template, ce4l):
    store(tmp_path, template, "er", change=setting(Run__blur=1))
    store(tmp_path, template, "lwf", change=setting(Run__blur=1.0))
    ce4l("report", tmp_path)
    assert {"ER", "LwF"} <= set(headline(tmp_path))


def test_methods_tuned_differently_share_a_table(tmp_path, template, ce4l):
    store(tmp_path, template, "er", final=3, change=setting(ContinualRecognition__lr=0.5, Run__epochs=9))
    store(tmp_path, template, "lwf", final=2)
    store(tmp_path, template, "ewc", final=1)
    ce4l("report", tmp_path)
    assert list(headline(tmp_path)) == ["ER*", "LwF", "EWC", "Label only"]
    assert "* ER: Run.epochs=9, ContinualRecognition.lr=0.5." in markdown(tmp_path)
    assert "All methods, unless noted: Run.epochs=2, ContinualRecognition.lr=0.02." in markdown(tmp_path)


@pytest.mark.slow
def test_task_orders_are_averaged_and_paired_like_seeds(data, tmp_path, ce4l):
    finals = []
    for order in ("abc", "cba"):
        ce4l(*run_arguments("recognition", "finetune", data, tmp_path / order, f"--bind=Run.tasks={list(order)}"))
        finals.append(np.mean([scores["top1"]["final"] for scores in results(tmp_path / order)["scores"].values()]))
    ce4l("report", tmp_path)
    assert headline(tmp_path)["Fine-tuning*"]["Top-1"] == f"{np.mean(finals):.1f} ± {np.std(finals):.1f}"
    assert "0 (order a > b > c), 0 (order c > b > a)" in markdown(tmp_path)


def test_val_never_mixes_with_test(tmp_path, template, ce4l):
    def with_val(run):
        run["scores"] = {"val_ego": copy.deepcopy(run["scores"]["test_ego"])} | run["scores"]
        run["scores"]["val_ego"]["top1"]["final"] = 77
        run["streams"]["val_ego"] = {"split": "val", "view": "ego", "kind": None}

    def val_alone(run):
        with_val(run)
        run["scores"] = {"val_ego": run["scores"]["val_ego"]}
        run["streams"] = {"val_ego": run["streams"]["val_ego"]}
        run["stream_tasks"] = {"val_ego": run["tasks"]}
        run["settings"]["Run.val_only"] = True

    store(tmp_path, template, change=val_alone)
    store(tmp_path, template, change=with_val)
    ce4l("report", tmp_path)
    _, tested, tuned = markdown(tmp_path).split("\n## ")
    assert headline(tmp_path)["VISTA"]["Top-1"] == "50.0" and "### Test scores" in tested
    assert "tuning on validation" in tuned and "### Validation scores" in tuned and "| 77.0 |" in tuned


def test_a_table_that_says_nothing_is_left_out(tmp_path, template, table):
    def no_transfer(run):
        for scores in run["scores"].values():
            scores["top1"] |= {"forward_transfer": 0.0, "pooled": 50.0}

    for method in ("er", "lwf"):
        store(tmp_path, template, method, change=no_transfer)
    assert table("top1: forward transfer")["mean"].tolist() == [0, 0]
    text = markdown(tmp_path)
    assert "final average" in text and "forward transfer" not in text and "top1: pooled" not in text
    assert "**" not in text and "All methods have the same Top-1" in text


def test_an_outdated_fragment_goes_and_the_users_files_stay(tmp_path, template, ce4l):
    gone = store(tmp_path, template, views="ego")
    store(tmp_path, template)
    ce4l("report", tmp_path)
    outdated = tmp_path / "report/tables/recognition-on-data-by-task--test-trained-on-ego.tex"
    mine = shutil.copy(outdated, outdated.with_name("mine.tex"))
    shutil.rmtree(gone)
    ce4l("report", tmp_path)
    assert mine.exists() and not outdated.exists()


@pytest.mark.parametrize("variants", [False, True])
@pytest.mark.slow
def test_the_work_grows_as_the_runs_do(tmp_path, template, variants):
    """Counted in lines executed, which a busy machine does not change."""
    store(tmp_path, template)
    (one,), _ = read_runs(tmp_path)

    def work(count):
        runs = [one | {"seed": seed, "order_seed": seed} for seed in range(count)]
        for run in runs if variants else ():
            run["settings"] = run["settings"] | {"VISTAPlugin.rank": run["seed"]}
        steps = 0

        def trace(frame, *_):
            nonlocal steps
            steps += 1
            return trace if "reporting" in frame.f_code.co_filename else None

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            write_report(runs, [], tmp_path)
        finally:
            sys.settrace(before)
        return steps

    work(1)
    small, middle, large = work(20), work(60), work(100)
    assert large - middle < 1.03 * (middle - small)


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
    assert "**25.00 (no seed 0)**" in text and "| Label only |" in text


def test_runs_that_differ_are_never_averaged(tmp_path, template, table):
    changes = [
        lambda run: None,
        lambda run: run["settings"].update({"VISTAPlugin.rank": 4}),
        lambda run: run["settings"].update({"Run.epochs": 9}),
        lambda run: run["data"].update(fingerprint="other", history="other"),
        lambda run: run.update(simulated=True),
    ]
    for seed, change in enumerate(changes):
        store(tmp_path, template, seed=seed, final=seed, change=change)
    store(tmp_path, template, final=77)
    (store(tmp_path, template) / "results.json").write_text("{")
    cells = table().drop("label only")
    assert sorted(cells["mean"]) == [0, 1, 2, 3, 4] and cells.runs.nunique() == 3
    assert "vista (VISTAPlugin.rank=4, Run.epochs=2)" in cells.index and cells.runs.str.contains("SIMULATED").sum() == 1
    text = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert "another run's settings and seed: 1." in text and "damaged JSON" in text


@pytest.mark.parametrize(("official", "published"), [(True, [45.35, "†"]), (False, ["", ""])])
def test_published_figures_stand_only_beside_the_real_benchmark(tmp_path, template, table, official, published):
    def as_segmentation(run):
        run.update(scenario="segmentation", scores={stream: {"acc": s["top1"]} for stream, s in run["scores"].items()})
        run["data"]["official"] = official

    store(tmp_path, template, change=as_segmentation)
    assert table("acc: final").loc["vista", ["published", "protocol_mark"]].tolist() == published
    assert ("[paper 45.35†]" in headline(tmp_path)["VISTA"]["Acc, ego"]) == official
    store(tmp_path, template, seed=1, change=lambda run: (as_segmentation(run), run["data"].update(official=False)))
    assert table("acc: final").loc["vista", "published"] == ""


@pytest.mark.pictures
@pytest.mark.slow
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
    assert [attributes["src"][:10] for _, attributes in tags if "src" in attributes] == ["data:image"] * 4
    cells = pd.read_csv(out / "report.csv")
    assert "'=1+1" in set(cells.column) and "'=cmd|_x$" in set(cells.row)
    assert r"| \<b\>\$x^\$\| |" in (out / "report.md").read_text(encoding="utf-8")
    assert r"a\_b \& 50\%" in (out / "report.tex").read_text(encoding="utf-8")
    need(shutil.which("pdflatex"), "pdflatex")
    paper = [r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"]
    paper += [rf"\input{{tables/{file.name}}}\ref{{tab:{file.stem}}}\clearpage" for file in out.glob("tables/*")]
    paper += [rf"\includegraphics[width=5cm]{{figures/{file.name}}}\par" for file in out.glob("figures/*")]
    assert len(paper) > 10
    (out / "paper.tex").write_text("\n".join([*paper, r"\end{document}"]))
    for name in ("report.tex", "paper.tex"):
        latex = subprocess.run(["pdflatex", "-halt-on-error", name], cwd=out, capture_output=True, input=b"")
        assert latex.returncode == 0, latex.stdout[-1500:]


def test_an_oracle_run_is_named_and_never_the_best(tmp_path, template, table):
    def oracle(run):
        run["changed"] = {"VISTAPlugin.router": "oracle"}
        run["settings"] |= run["changed"]
        run["upper_bound"] = "oracle"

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
