import csv
import itertools
import json
import multiprocessing
import os
import signal
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from avalanche.training import JointTraining, Naive
from pytest import approx
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from ce4l_avalanche import benchmarks, training
from ce4l_avalanche.cli import main
from ce4l_avalanche.evaluation import ce4l_evaluator, plugins, routing
from ce4l_avalanche.reporting import report

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("CE4L_TEST_DATA", ROOT.parent / "shared" / "data"))
WIDTH = 12
SMALL = {"hidden": 16, "relation": 8}
TINY = {"language_model": "tiny", "frames": 8, "hidden": 16}
SCENARIOS = {
    "segmentation": partial(benchmarks.ContinualSegmentation, stages=2, layers=2, channels=8, stride=2),
    "skill": partial(benchmarks.ContinualSkill, hidden=8),
    "skill_rn": partial(benchmarks.ContinualSkill, hidden=8, variant="rn"),
    "skill_tl": partial(benchmarks.ContinualSkill, hidden=8, variant="tl"),
    "anticipation": partial(benchmarks.ContinualAnticipation, **SMALL),
    "planning": partial(benchmarks.ContinualPlanning, **SMALL),
    "recognition": partial(benchmarks.ContinualRecognition, lr=0.02, **SMALL),
    "association": benchmarks.ContinualAssociation,
    "qa": partial(benchmarks.ContinualVideoLanguage, **TINY),
    "grounding": partial(benchmarks.ContinualVideoLanguage, answers="span", **TINY),
    "moments": partial(benchmarks.ContinualVideoLanguage, answers="moments", **TINY),
}
METHODS = {
    "joint": JointTraining,
    "finetune": Naive,
    "er": training.ER,
    "derpp": training.DERpp,
    "ewc": training.EWC,
    "lwf": training.LwF,
    "l2p": training.L2P,
    "sprompt": training.SPrompt,
    "vista": training.VISTA,
    "horizon": partial(training.Horizon, size=256),
}


def with_plugin(kind, **arguments):
    return lambda **options: Naive(plugins=[kind(**arguments)], **options)


OURS = METHODS | {
    "er_ace": with_plugin(training.ERACEPlugin),
    "balanced_er": with_plugin(training.BalancedERPlugin),
    "ncm": with_plugin(training.NCMPlugin),
    "slda": with_plugin(training.SLDAPlugin),
    "fecam": with_plugin(training.FeCAMPlugin),
    "ranpac": with_plugin(training.RanPACPlugin, size=64),
    "vista_new_classes": partial(training.VISTA, new_classes=True),
    "afd": training.AFD,
}
CLOSED_FORM = {"horizon", "ranpac", "ncm", "slda", "fecam"}
SHRINK = {
    "segmentation": ["ContinualSegmentation.stages=2", "ContinualSegmentation.layers=2"],
    "recognition": [
        "ContinualRecognition.hidden=16",
        "ContinualRecognition.relation=8",
        "ContinualRecognition.lr=0.02",
    ],
    "qa": ["ContinualVideoLanguage.language_model='tiny'", "ContinualVideoLanguage.frames=8"],
}
SHRINK["grounding"] = SHRINK["moments"] = SHRINK["qa"]


def need(available, what):
    if not available:
        (pytest.fail if os.environ.get("CE4L_TEST_ALL") else pytest.skip)(f"needs {what}")


def need_download(name):
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except Exception:
        need(False, f"the download of {name}")


def shared(name):
    need((SHARED / name).exists(), f"the real data in {SHARED / name}")
    return SHARED / name


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n", **options).writerows(rows)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def write_own_data(root, tasks=("a", "b", "c"), segment_rows=(2, 4)):
    """Per task and view: two training videos and a test video, of 12 segments in the task's three classes."""
    rng = np.random.default_rng(0)
    (root / "features").mkdir(parents=True)
    looks = rng.normal(size=(3 * len(tasks), WIDTH))
    videos, segments = [["video", "task", "view", "split", "fps"]], [["video", "start", "end", "label"]]
    pairs = [["better", "worse", "reference"]]
    for number, task in enumerate(tasks):
        names = []
        for view, (take, split) in itertools.product(("ego", "exo"), enumerate(("train", "train", "test"))):
            names.append(f"t{number}_{view}{take}")
            videos.append([names[-1], task, view, split, 2])
            labels = []
            for step in range(12):
                label, rows = 3 * number + (step + take) % 3, int(rng.integers(*segment_rows, endpoint=True))
                segments.append([names[-1], len(labels) / 2, (len(labels) + rows) / 2, f"step_{label}"])
                labels += [label] * rows
            features = looks[labels] + 0.3 * rng.normal(size=(len(labels), WIDTH))
            np.save(root / "features" / f"{names[-1]}.npy", features.astype(np.float32))
        pairs += [[*pair, names[3]] for clips in (names[:3], names[3:]) for pair in itertools.combinations(clips, 2)]
    for name, rows in (("videos", videos), ("segments", segments), ("pairs", pairs)):
        write_csv(root / f"{name}.csv", rows)
    return root


def without(folder, *starts):
    """Take the videos whose names start so out of the tables, and delete their features."""
    for table in ("videos.csv", "segments.csv", "pairs.csv"):
        write_csv(folder / table, [row for row in read_csv(folder / table) if not row[0].startswith(starts)])
    delete(folder, *starts)
    return folder


def delete(folder, *starts):
    for file in (folder / "features").iterdir():
        if file.name.startswith(starts):
            file.unlink()


def make(kind, benchmark, epochs=1, batch=None, **options):
    model = benchmark.make_model()
    return kind(
        model=model,
        optimizer=benchmark.make_optimizer(model),
        criterion=benchmark.criterion,
        train_mb_size=batch or min(benchmark.batch_size, 16),
        train_epochs=epochs,
        **{"eval_mb_size": 64, "evaluator": ce4l_evaluator(benchmark)} | options,
    )


def run_stream(strategy, benchmark, streams=("test_ego",)):
    for stage in [benchmark.train_stream] if isinstance(strategy, JointTraining) else benchmark.train_stream:
        strategy.train(stage)
        for name in streams:
            strategy.eval(benchmark.streams[name])
    return strategy.evaluator.results()


def weights(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def run_arguments(scenario, method, data, out, *more, epochs=2):
    binds = [*SHRINK.get(scenario, ()), *["HorizonPlugin.size=64"] * (method == "horizon")]
    files = [f"--gin=gin/scenarios/{scenario}.gin", f"--gin=gin/methods/{method}.gin"]
    options = [f"--data={data}", f"--out={out}", f"--epochs={epochs}", "--device=cpu"]
    return ["run", *files, *(f"--bind={bind}" for bind in binds), *options, *more]


def results(folder, name="results.json"):
    return json.loads((folder / name).read_text(encoding="utf-8"))


def logged(folder):
    """How often each (tag, step) is in a run's TensorBoard files."""
    events = (event for file in folder.glob("events.out.*") for event in EventFileLoader(str(file)).Load())
    return Counter((value.tag, event.step) for event in events for value in event.summary.value)


def skip_pictures(patch=setattr):
    """Drawing takes longer than training on the test data."""
    for module in (plugins, routing):
        patch(module, "figures", SimpleNamespace(heat_maps=lambda *_: 0.0, residual_plot=lambda *_: 0.0))
    patch(benchmarks.ContinualSegmentation, "picture", lambda *_: None)
    patch(report, "drawings_of", lambda *_: ())


def interrupt_at(step, monkeypatch):
    """Ctrl-C, once, in the given training step from now."""
    owner, calls = Naive.__mro__[1], itertools.count(1)
    original = owner.backward

    def backward(strategy):
        if next(calls) == step:
            raise KeyboardInterrupt
        original(strategy)

    monkeypatch.setattr(owner, "backward", backward)


def in_new_process(function, *arguments):
    """Started. It has imported the library and nothing of the user's, and is forked to save the time of that."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ce4l_avalanche.experiment.execution", "pytest"])
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def _command(arguments, folder, log):
    os.chdir(folder)
    skip_pictures()
    with open(log, "w") as file, redirect_stdout(file), redirect_stderr(file):
        code = main(arguments)
    sys.exit(code)


def start_command(*arguments, log, folder="."):
    """`ce4l` in a new process, which prints to the file `log`."""
    return in_new_process(_command, list(map(str, arguments)), os.path.abspath(folder), log)


def exit_code(process, seconds=200):
    process.join(seconds)
    return process.exitcode


def run_until_killed(arguments, moment, count):
    """In a process of its own: die by SIGKILL in the count-th training step, or half-way through that save."""
    from ce4l_avalanche.experiment.store import checkpoint_file

    skip_pictures()
    owner, name = (Naive.__mro__[1], "backward") if moment == "step" else (checkpoint_file, "save_file")
    original, calls = getattr(owner, name), itertools.count(1)

    def deadly(*passed):
        original(*passed)
        if next(calls) == count:
            if moment == "save":
                os.truncate(passed[1], os.path.getsize(passed[1]) // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, deadly)
    main(arguments)


def write_awkward_data(root):
    """`write_own_data` with classes named 8 to 16, a class "1" that only a test video has, and a column `room`."""
    write_own_data(root)
    header, *rows = read_csv(root / "segments.csv")
    rows = [[*row[:3], str(8 + int(row[3].removeprefix("step_")))] for row in rows]
    next(row for row in rows if row[0] == "t0_ego2")[3] = "1"
    write_csv(root / "segments.csv", [header, *rows])
    header, *rows = read_csv(root / "videos.csv")
    rooms = {"a": "hall", "b": "hall", "c": "kitchen"}
    write_csv(root / "videos.csv", [[*header, "room"], *([*row, rooms[row[1]]] for row in rows)])
    return root


def leaves(value, path=()):
    """Nested JSON as one flat dict, with files known by their names."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in leaves(item, (*path, Path(str(key)).name)).items()}
    return {path: Path(value).name if isinstance(value, str) else value}


def assert_holds(found, stored):
    """Everything stored is still there. Later versions may add to it."""
    found, stored = leaves(found), leaves(stored)
    assert {key: found[key] for key in stored} == approx(stored, abs=2e-3)


def finish(ce4l, folder, data, stored):
    printed = ce4l("run", f"--gin={folder}/config.gin", f"--data={data}", f"--out={folder}")
    assert "Resuming after" in printed
    for key in ("scores", "router", "settings", "changed", "tasks"):
        assert_holds(results(folder)[key], stored[key])
    for key in ("parameters", "trainable_parameters", "storage_floats"):
        assert results(folder)["cost"][key] == stored["cost"][key]
    assert results(folder)["changed"] == stored["changed"]
