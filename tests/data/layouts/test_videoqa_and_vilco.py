"""The six VideoQA data sets and ViLCo-Bench, on simulated files in the form of the real ones."""

import io
import json
import pickle
import shutil

import lmdb
import numpy as np
import pytest
import torch
from avalanche.training import JointTraining
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks.video_language import text_accuracy
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.layouts.vilco import tasks
from ce4l_avalanche.data.layouts.vilco.annotations import Clip, Moment
from ce4l_avalanche.data.text.verbs import verbs_in
from ce4l_avalanche.evaluation import moment_scores
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models.language import spans

from helpers import SCENARIOS, edit, make, read_csv, results, run_stream, write_csv

SIX = ["iVQA", "MSVD-QA", "MSRVTT-QA", "LSMDC", "ActivityNet-QA", "TGIF-QA"]
TEMPLATES = ["Place: Where did I put X?", "Objects: Where is object X before / after event Y?", "Objects: What X is Y?"]


def write_videoqa(root, names=SIX):
    for name in names:
        (root / name).mkdir(parents=True)
        files = {"LSMDC": ["training", "val", "test"], "TGIF-QA": ["train_frameqa", "test_frameqa"]}
        answers = [f"answer{n}" for n in range(1, 6)] if name == "iVQA" else ["answer", "type"]
        features = {}
        for part, file in enumerate(files.get(name, ["train", "val", "test"])):
            rows = [["question", "video_id", *answers]]
            for number in range(10 * part, 10 * part + 4):
                key = {"MSVD-QA": number, "MSRVTT-QA": np.int64(number)}.get(name, f"v{number}")
                features[key] = torch.randn(1 + number % 13, 12).half()
                given = ["pan", "pot", "pot", "wok", "pot"] if name == "iVQA" else [["null", "2"][number % 2], 0]
                rows.append(["She is _____ it." if name == "LSMDC" else "what is he cutting", key, *given])
            write_csv(root / name / f"{file}.csv", rows)
        torch.save(features, root / name / "clipvitl14.pth")
        (root / name / "subtitles.pkl").write_bytes(b"never opened")
    return root


def write_nlq(root):
    """Clips of 480 s. Train has the templates in the order of TEMPLATES, and val the other way round."""
    (root / "features").mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(root / "features/egovlp")) as video, lmdb.open(str(root / "features/text")) as text:
        for split, order in (("train", TEMPLATES), ("val", TEMPLATES[::-1])):
            clips = []
            for name in (f"{split}-{number}" for number in range(3)):
                queries = [
                    {
                        "template": t,
                        "query": "Where did I put it?",
                        "clip_start_sec": 48 * n,
                        "clip_end_sec": 48 * n + 24,
                    }
                    for n, t in enumerate(order)
                ]
                queries += [
                    {"template": None, "query": "what colour is it", "clip_start_sec": 470, "clip_end_sec": 480.05},
                    {"template": order[0], "query": "Where?", "clip_start_sec": 9, "clip_end_sec": 9},
                    {"template": order[0], "query": None},
                    {"clip_start_sec": 0, "clip_end_sec": 0},
                ]
                times = {"video_start_sec": 100.0, "video_end_sec": 580.0}
                clips.append({"clip_uid": name, **times, "annotations": [{"language_queries": queries}]})
                for store, key, shape in ((video, name, (897 + len(clips), 12)), (text, f"note_{name}_0", (7, 5))):
                    saved = io.BytesIO()
                    np.savez_compressed(
                        saved, features=np.random.default_rng(len(clips)).normal(size=shape) + len(split)
                    )
                    with store.begin(write=True) as writing:
                        writing.put(key.encode(), saved.getvalue())
            (root / f"nlq_{split}.json").write_text(json.dumps({"videos": [{"video_uid": split, "clips": clips}]}))
    return root


def write_mq(root):
    """Each task has three of its 22 classes. A row shows the class in progress."""
    (root / "features").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    looks, clips = 3 * rng.normal(size=(110, 12)), {}
    for task in range(5):
        for number, subset in enumerate(["train"] * 6 + ["val"] * 2):
            labels = [22 * task + (number + step) % 3 for step in (0, 1, 0)]
            starts = [int(40 * place + rng.integers(20)) for place in range(3)]
            features = rng.normal(size=(256, 12))
            notes = []
            for label, start in zip(labels, starts, strict=True):
                features[2 * start : 2 * start + 32] += looks[label]
                verb = ("wash_/_wipe", "cut", "stir")[label % 22]
                notes.append({"segment": [start, start + 16], "label": f'"{verb}_{task}"', "label_id": label})
            notes += [notes[0], notes[0] | {"segment": [120, 128]}]
            clips[f"c{task}{number}"] = {"duration": 128.0, "fps": 1.874, "subset": subset, "annotations": notes}
            torch.save(torch.tensor(features).float(), root / f"features/c{task}{number}.pt")
    clips["unlabelled"] = {"duration": 128.0, "subset": "test", "annotations": []}
    (root / "ego4d_clip_annotations_v2.json").write_text(json.dumps(clips))
    return root


def test_the_six_come_in_their_order_with_every_question(tmp_path):
    benchmark = SCENARIOS["qa"](write_videoqa(tmp_path))
    assert benchmark.tasks == SIX != SCENARIOS["qa"](tmp_path, seed=1).tasks
    assert [len(task.dataset) for task in benchmark.test_all_stream] == [4] * 6
    assert [len(task.dataset) for task in benchmark.val_all_stream] == [4] * 5 + [0]
    assert benchmark.classes == ["cut"] and any("51.6" in note and "-1.8" in note for note in benchmark.notes)
    x, y, _ = benchmark.train_stream[2].dataset[0]
    assert y.texts == ("null",) and y.verbs.tolist() == [[[1]]] and y.windows.all()
    stored = torch.load(tmp_path / "MSRVTT-QA/clipvitl14.pth", weights_only=False)[0]
    assert torch.equal(x.video[0], stored.float().expand(8, -1))


def test_ivqa_trains_on_the_commonest_answer_and_scores_softly(tmp_path):
    benchmark = SCENARIOS["qa"](write_videoqa(tmp_path, ["iVQA"]) / "iVQA")
    x, *_ = benchmark.train_stream[0].dataset[0]
    assert benchmark.make_model().language.text(x.answers[0].tolist()) == "pot"
    (five,) = benchmark.test_all_stream[0].dataset[0][1].texts
    assert [text_accuracy([guess], [five]) for guess in ("Pot", "wok", "lid")] == [100, 50, 0]
    assert benchmark.label_only("test_all")[1] == {"acc": 100}
    assert any("lacks MSVD-QA" in note for note in benchmark.notes)
    edit(tmp_path / "iVQA/test.csv", "wok", "lid")
    assert SCENARIOS["qa"](tmp_path).fingerprint != benchmark.fingerprint


def test_videoqa_as_people_save_it(tmp_path):
    clean = SCENARIOS["qa"](write_videoqa(tmp_path, SIX[:2]))
    table = tmp_path / "MSVD-QA/train.csv"
    header, *rows = read_csv(table)
    rows = [[row[0], f"00{row[1]}", *row[2:]] for row in rows]
    text = "\ufeffMy copy\r\n" + "\r\n\r\n".join(";".join(row) for row in [[name.upper() for name in header], *rows])
    table.write_bytes(text.encode())
    assert SCENARIOS["qa"](tmp_path).fingerprint == clean.fingerprint
    (tmp_path / "MSVD-QA").rename(tmp_path / "msvd_qa")
    assert SCENARIOS["qa"](tmp_path).tasks == SIX[:2]


def test_videos_without_features_are_counted_or_refused(tmp_path):
    table = write_videoqa(tmp_path, SIX[:2]) / "iVQA/test.csv"
    edit(table, "v20", "gone")
    assert "1 test questions of iVQA are about videos that clipvitl14.pth lacks" in " ".join(
        SCENARIOS["qa"](tmp_path).notes
    )
    edit(table, "v21", "gone too")
    with pytest.raises(InputError, match="2 of 4 questions are about videos"):
        SCENARIOS["qa"](tmp_path)
    (tmp_path / "iVQA/clipvitl14.pth").unlink()
    with pytest.raises(InputError, match=r"iVQA/clipvitl14.pth is missing"):
        SCENARIOS["qa"](tmp_path)


def test_a_videos_table_gives_ivqa_other_tasks(tmp_path):
    write_videoqa(tmp_path, ["iVQA"])
    rows = [[f"v{number}", 2010 + number % 2] for part in (0, 10, 20) for number in range(part, part + 4)]
    write_csv(tmp_path / "videos.csv", [["video", "task"], *rows])
    assert SCENARIOS["qa"](tmp_path).tasks == ["2010", "2011"]


def test_nlq_has_a_task_for_each_template(tmp_path):
    benchmark = SCENARIOS["grounding"](write_nlq(tmp_path), frames=1024)
    assert benchmark.tasks == ["Where did I put X", "Where is object X before or after event Y", "What X is Y"]
    assert [len(task.dataset) for task in benchmark.train_stream] == [3, 3, 6]
    assert [len(task.dataset) for task in benchmark.val_ego_stream] == [3, 3, 9]
    x, y, _ = benchmark.train_stream[1].dataset[0]
    assert x.video.shape == (1, 1024, 12) and y.targets[0].tolist() == approx([0.1, 0.15])
    assert benchmark.classes == ["put"] and y.windows[0, 0].nonzero().flatten()[[0, -1]].tolist() == approx(
        [102, 153], abs=2
    )
    notes = " ".join(benchmark.notes)
    for said in (
        "12 queries have no text",
        "6 spans reach",
        "3 val spans have no length",
        "6 queries have no templ",
        "20.7",
    ):
        assert said in notes


def test_mq_asks_every_class_of_a_held_out_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "CLIPS_A_CLASS", 0)
    benchmark = SCENARIOS["moments"](write_mq(tmp_path))
    assert benchmark.tasks == [f"task{number}" for number in range(1, 6)]
    asked = [y for _, y, _ in benchmark.val_ego_stream[1].dataset][:3]
    assert [y.texts[0] for y in asked] == ["When: wash or wipe 1?", "When: cut 1?", "When: stir 1?"]
    notes = json.loads((tmp_path / "ego4d_clip_annotations_v2.json").read_text())["c16"]["annotations"]
    wanted = [[notes[0]["segment"], notes[2]["segment"]], [notes[1]["segment"]], []]
    assert [(128 * y.targets[0]).tolist() for y in asked] == wanted
    assert "40 moments reach their clip's end" in " ".join(benchmark.notes)


@pytest.mark.slow
def test_mq_can_be_learned_from_the_video(tmp_path):
    benchmark = SCENARIOS["moments"](write_mq(tmp_path), frames=32, lr=0.01, tasks=["task1"], affordances=False)
    scores = run_stream(make(JointTraining, benchmark, epochs=60), benchmark, ["val_ego"])["scores"]["val_ego"]
    assert scores["map"]["final"] > scores["map"]["label_only"] + 20


def test_vilcos_rule_for_a_clips_task_by_hand(monkeypatch):
    def clip(name, *labels, split="train"):
        return Clip(name, split, 99.0, "", "", moments=[Moment(label, n, n + 1) for n, label in enumerate(labels)])

    monkeypatch.setattr(tasks, "FULL_AT", {"train": (2, 1), "val": (3, 1)})
    monkeypatch.setattr(tasks, "CLIPS_A_CLASS", 0)
    clips = [clip("late", 22), clip("a", 0, 0, 44), clip("tie", 30, 1)]
    clips += [clip(name, 0, 0, 0, 22, 22, 88) for name in ("second", "third")] + [clip("val", 0, 23, split="val")]
    assert tasks.moment_tasks(clips) == {"a": 0, "tie": 0, "second": 1, "third": 4, "val": 0, "late": 1}
    monkeypatch.setattr(tasks, "CLIPS_A_CLASS", 1)  # Classes 23, 30 and 44 then have no clip, and each fetches one.
    assert tasks.moment_tasks(clips) == {"a": 2, "tie": 1, "second": 1, "third": 4, "val": 1, "late": 1}


@pytest.mark.parametrize(
    ("write", "file", "metric"),
    [(write_videoqa, "videoqa", "acc"), (write_nlq, "vilco_nlq", "r1@0.5"), (write_mq, "vilco_mq", "r1x@0.5")],
)
@pytest.mark.slow
def test_each_gin_file_runs_afd_and_reports_the_published_figure(tmp_path, ce4l, write, file, metric):
    data = write(tmp_path / "data")
    assert ": can run" in ce4l("check", data)
    files = [f"--gin=gin/datasets/{file}.gin", "--gin=gin/methods/afd.gin"]
    small = ["--bind=ContinualVideoLanguage.language_model='tiny'", "--epochs=1", "--seed=2"]
    ce4l("run", *files, *small, f"--data={data}", f"--out={tmp_path}/run")
    found = results(tmp_path / "run")
    assert found["tasks"][0] in ("iVQA", "Where did I put X", "task1") and all(
        metric in s for s in found["scores"].values()
    )
    ce4l("report", tmp_path / "run")
    assert "That is no target" in (tmp_path / "run/report/report.md").read_text()
    np.save(tmp_path / "new.npy", np.random.default_rng(0).normal(size=(50, 12)))
    (answer,) = load_run(tmp_path / "run").predict(tmp_path / "new.npy", fps=2, question="cut 1")
    assert "answer" in answer or all(0 <= start < end <= 25 for start, end in answer["spans"])


def test_a_moment_is_asked_for_by_any_spelling_of_its_class(tmp_path, ce4l):
    data = write_mq(tmp_path / "data")
    files = ["--gin=gin/datasets/vilco_mq.gin", "--gin=gin/methods/joint.gin", "--epochs=1"]
    small = [f"--bind=ContinualVideoLanguage.{bind}" for bind in ("language_model='tiny'", "frames=16")]
    ce4l("run", *files, *small, f"--data={data}", f"--out={tmp_path}/run")
    run = load_run(tmp_path / "run")

    def ask(question):
        return run.predict(data / "features/c16.pt", question=question)[0]["scores"]

    assert ask("wash_/_wipe_1") == ask("Wash or wipe 1") == ask("When: wash or wipe 1?") != ask("When: wash_/_wipe_1?")
    with pytest.raises(InputError, match="The nearest are 'stir 4'"):
        ask("stirr 4")


def test_a_part_of_a_benchmark_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "CLIPS_A_CLASS", 0)
    layout = open_layout(write_nlq(write_mq(tmp_path)))
    assert "has 3 tasks, not the benchmark's 13" in " ".join(layout.queries("span").notes)
    assert "not the benchmark's" not in " ".join(layout.queries("moments").notes)
    path = tmp_path / "ego4d_clip_annotations_v2.json"
    path.write_text(json.dumps({name: c for name, c in json.loads(path.read_text()).items() if name[1] != "4"}))
    assert "has 4 tasks, not the benchmark's 5" in " ".join(open_layout(tmp_path).queries("moments").notes)


def test_transposed_features_of_equally_long_clips(tmp_path):
    for path in write_mq(tmp_path).glob("features/*.pt"):
        torch.save(torch.zeros(12, 240), path)
    with pytest.raises(InputError, match=r"seems to be \[channels, time\]"):
        open_layout(tmp_path).queries("moments")


def test_both_of_vilcos_benchmarks_in_one_folder_and_no_pickle_is_read(tmp_path, monkeypatch, ce4l):
    write_nlq(write_mq(tmp_path))
    monkeypatch.setattr(pickle, "load", None)
    printed = ce4l("check", tmp_path)
    assert "grounding: can run" in printed and "moments: can run" in printed
    shutil.copytree(tmp_path / "features/egovlp", tmp_path / "features/other")
    with pytest.raises(InputError, match="both hold these clips"):
        open_layout(tmp_path).queries("span")
    assert open_layout(tmp_path, features=tmp_path / "features/other").queries("span").items


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "nlq_train.json").unlink(), "nlq_train.json is missing"),
        (
            lambda root: edit(root / "nlq_val.json", '"clip_end_sec": 24', '"clip_end_sec": "soon"'),
            "clip val-0: is not",
        ),
        (lambda root: edit(root / "nlq_val.json", '"val-1"', '"train-1"'), "in both train and val"),
        (lambda root: edit(root / "nlq_val.json", '"val-1"', '"val-9"'), "no frame of this video"),
        (lambda root: edit(root / "nlq_val.json", "580.0", "1180.0"), "has 898 rows, but its video should give"),
        (lambda root: (root / "nlq_val.json").write_text("[]"), "is not one of Ego4D's NLQ files"),
    ],
)
def test_damaged_nlq_files(tmp_path, spoil, message):
    spoil(write_nlq(tmp_path))
    with pytest.raises(InputError, match=message):
        SCENARIOS["grounding"](tmp_path)


def test_moment_scores_by_hand():
    found = [np.array([[0, 10, 0.9], [1, 10, 0.8], [20, 24, 0.5]]), np.array([[0, 5, 0.7]]), np.array([[0, 1, 1.0]])]
    true = [("cut", np.array([[0, 10], [20, 30]])), ("cut", np.zeros((0, 2))), ("never", np.zeros((0, 2)))]
    scores = moment_scores(found, true)
    assert [scores[name] for name in ("r1x@0.3", "r5x@0.3", "r5x@0.5")] == [50, 100, 50]
    # By score: a hit, its double, a false alarm in the other clip, and an IoU of 0.4.
    assert [scores[name] for name in ("map@0.4", "map@0.5", "map")] == approx([(100 + 50) / 2, 50, 70])


def iou(a, b):
    shared = max(0, min(a[1], b[1]) - max(a[0], b[0]))
    return shared / (a[1] - a[0] + b[1] - b[0] - shared)


@pytest.mark.parametrize("seed", range(20))
def test_moment_scores_equal_a_naive_count(seed):
    rng = np.random.default_rng(seed)
    true = [("cut", np.sort(rng.random((rng.integers(n == 0, 4), 2)))) for n in range(5)]
    found = [np.column_stack([np.sort(rng.random((n, 2))), rng.random(n)]) for n in rng.integers(0, 9, 5)]
    taken, precisions, hits = set(), [], []
    for _, clip, guess in sorted((-row[2], clip, tuple(row)) for clip, rows in enumerate(found) for row in rows):
        free = [(iou(guess, span), (clip, n)) for n, span in enumerate(true[clip][1]) if (clip, n) not in taken]
        hits.append(bool(free) and max(free)[0] >= 0.3)
        taken |= {max(free)[1]} if hits[-1] else set()
        precisions.append(sum(hits) / len(hits))
    total = sum(len(moments) for _, moments in true)
    recalled = sum(
        any(iou(guess, span) > 0.5 for guess in sorted(rows.tolist(), key=lambda row: -row[2])[: len(moments)])
        for rows, (_, moments) in zip(found, true, strict=True)
        for span in moments
    )
    scores = moment_scores(found, true)
    assert scores["map@0.3"] == approx(100 * sum(max(precisions[n:]) for n, hit in enumerate(hits) if hit) / total)
    assert scores["r1x@0.5"] == approx(100 * recalled / total)


def test_sure_scores_decode_to_their_moments_and_cost_nothing():
    logits = torch.full((1, 3, 10), -20.0)
    logits[0, 0, [1, 6]] = logits[0, 1, [2, 8]] = logits[0, 2, [1, 2, 6, 7, 8]] = 20
    true = torch.tensor([[[0.1, 0.3], [0.6, 0.9], [-100, -100]]])
    assert sorted(spans.best_moments(logits)[0][:2, :2].tolist()) == [approx([0.1, 0.3]), approx([0.6, 0.9])]
    assert spans.moments_loss(logits, true) < 1e-6 < 5 < spans.moments_loss(logits, true[:, 1:])


@pytest.mark.slow
def test_long_clips_are_decoded_a_few_at_a_time(monkeypatch):
    logits, sizes, best_apart = torch.randn(9, 2, 1500), [], spans._best_apart
    monkeypatch.setattr(spans, "_best_apart", lambda *parts: sizes.append(parts[2].numel()) or best_apart(*parts))
    assert torch.equal(spans.best_spans(logits)[8:], spans.best_spans(logits[8:])) and max(sizes) <= 2**22


def test_verbs():
    assert verbs_in("She took it, and is cutting; he dried_/_wipes the dishes") == ["cut", "dry", "take", "wipe"]
