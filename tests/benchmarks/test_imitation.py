"""Robot imitation, on a toy whose right actions are known, and once in Meta-World."""

import base64
import functools
import io
import json
import shutil

import h5py
import numpy as np
import pytest
import torch
import toy_robot
from avalanche.training import Naive
from PIL import Image
from pytest import approx
from torch import nn
from toy_robot import PLAYED, Point, Toy, words

from ce4l_avalanche.benchmarks import ByClass, ContinualImitation, MetaWorld
from ce4l_avalanche.cli import main
from ce4l_avalanche.errors import InputError
from ce4l_avalanche.evaluation.episodes import clare_summary
from ce4l_avalanche.experiment import load_run

from helpers import interrupt_at, logged, make, need_download, results, run_arguments, run_stream

TASKS = list(toy_robot.GOALS)


def extract(folder):
    assert main(["extract", str(folder), "--encoder=toy_robot:Quarters"]) == 0
    return folder


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return extract(toy_robot.write_demonstrations(tmp_path_factory.mktemp("demos")))


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    torch.manual_seed(0)
    return toy_robot.write_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture
def imitation(demos, text_model):
    usual = {"text_model": text_model, "states": ["ee_pos"], "chunk": 2, "episodes": 5}
    return lambda data=demos, **options: ContinualImitation(data, **usual | options)


@pytest.fixture
def binds(text_model):
    values = {"text_model": repr(text_model), "states": ["ee_pos"], "chunk": 2, "episodes": 5, "simulator": "@Toy()"}
    return ["--import=toy_robot", *(f"--bind=ContinualImitation.{name}={value}" for name, value in values.items())]


@pytest.fixture
def run(ce4l, demos, binds, tmp_path):
    def call(method, *more, out="run", epochs=2, code=0):
        printed = ce4l(
            *run_arguments("imitation", method, demos, tmp_path / out, *binds, *more, epochs=epochs), code=code
        )
        return printed if code else results(tmp_path / out)

    return call


def test_clares_summaries_by_hand():
    matrix = [[80, None, None], [40, 0, None], [90, 30, 60]]
    assert clare_summary(matrix, [0, 1, 2]) == approx({"auc": (70 + 15 + 60) / 3, "fwt": 140 / 3, "nbt": (40 - 10) / 2})
    assert clare_summary([[50], [60]], [0])["nbt"] == -10
    unknown = {"auc": None, "fwt": None, "nbt": None}
    assert clare_summary([[80, 70]], [0, 0]) == clare_summary([[None, None], [40, 50]], [0, 1]) == unknown


@pytest.mark.parametrize("seed", range(10))
def test_clares_summaries_against_their_formulas(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 7))
    r = rng.integers(1, 101, (count, count)).astype(float)
    order = rng.permutation(count)
    assert clare_summary(r[:, order].tolist(), order.tolist()) == approx(
        {
            "auc": np.mean([r[k:, k].mean() for k in range(count)]),
            "fwt": r.diagonal().mean(),
            "nbt": np.mean([(r[k, k] - r[k + 1 :, k]).mean() for k in range(count - 1)]),
        }
    )


def test_a_step_predicts_the_actions_that_follow_its_picture(imitation, demos):
    benchmark = imitation(chunk=3)
    with h5py.File(demos / "away_demo.hdf5") as file:
        actions = file["data/demo_0/actions"][:]
    assert benchmark.samples[0][1].tolist() == approx(actions[1:4].ravel())
    assert benchmark.samples[12][1].tolist() == approx(actions[[13, 13, 13]].ravel())
    tested = {benchmark.items[row].video.name for row in benchmark.rows["test_all"]["to"]}
    assert tested == {"to/demo_18", "to/demo_19"} and len(benchmark.rows["train"]["to"]) == 18 * 13


@pytest.mark.parametrize("views", ["ego", "exo", "ego+exo"])
def test_a_roll_out_gives_the_model_what_training_gave_it(imitation, views):
    benchmark, inputs = imitation(views=views), []
    model = benchmark.make_model()
    model.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    point, policy = Point("to"), benchmark.policy(model)
    policy.reset(words("to"))
    seen = Toy().show(point, point.reset(seed=0)[0], views.split("+"))
    actions = [policy.step([None, seen])[1], policy.step([None, None])[1]]
    x, _ = benchmark.samples[benchmark.rows["train"]["to"][0]]
    assert len(inputs) == 1 and torch.allclose(inputs[0], x[None], atol=1e-5)
    assert np.ravel(actions) == approx(model(x[None])[0].tolist(), abs=1e-5) and policy.looks
    assert x.shape == (1, 12 * len(views.split("+")) + 2 * 12 + 16)


def test_without_a_simulator_the_score_is_the_actions_error(imitation):
    benchmark = imitation()
    strategy = make(Naive, benchmark)
    found = run_stream(strategy, benchmark, ["test_all"])
    x, y = benchmark.samples.batch(torch.tensor(benchmark.rows["test_all"]["away"]))
    entry = found["scores"]["test_all"]["action_error"]
    assert entry["matrix"][-1][0] == approx((strategy.model(x) - y).abs().mean().item(), abs=1e-5)
    assert found["headline"]["metric"] == "action_error" and entry["label_only"] > 0 and "auc" not in entry


def test_success_is_that_of_playing_each_episode_alone(imitation):
    benchmark = imitation(simulator=Toy(), episodes=7, side_by_side=3, tasks=["to"])
    strategy = make(Naive, benchmark, epochs=1)
    PLAYED.clear()
    found = run_stream(strategy, benchmark, ["test_all"])
    policy, lengths = benchmark.policy(strategy.model), []
    for _, seed in list(PLAYED):
        point = Point("to")
        point.reset(seed)
        policy.reset(words("to"))
        steps = (policy.step([Toy().show(point, point.place, ["ego", "exo"])])[0] for _ in range(Toy.steps))
        lengths.append(next((n for n, a in enumerate(steps, 1) if point.step(a.clip(-1, 1))[4]["success"]), None))
    episodes = [episode for episode, _ in strategy.evaluator.scores.outcomes["test_all"][0]]
    assert [episode.steps if episode.success else None for episode in episodes] == lengths
    assert found["headline"]["value"] == approx(100 * np.mean([length is not None for length in lengths]))
    assert None in lengths and len(set(lengths)) > 2


def test_only_learned_tasks_are_played_from_starts_that_the_seed_fixes(imitation):
    def played(**options):
        benchmark = imitation(simulator=Toy(), order_seed=0, **options)
        PLAYED.clear()
        strategy = make(Naive, benchmark, batch=256)
        strategy.eval(benchmark.test_stream)
        run_stream(strategy, benchmark, ["val_all" if options.get("holdout") else "test_all"])
        return list(PLAYED)

    first = played()
    assert [task for task, _ in first[::5]] == [*TASKS[:1], *TASKS[:2], *TASKS] and len(set(first)) == 15
    assert first == played(views="ego") and min(seed for _, seed in first) >= 2**30
    assert set(first).isdisjoint(played(seed=1)) and set(first).isdisjoint(played(holdout=0.1))


@pytest.mark.slow
def test_fine_tuning_forgets_and_the_report_shows_it(run, ce4l, tmp_path):
    found = {
        method: run(method, out=f"runs/{method}", epochs=15) for method in ("finetune", "vista", "joint", "horizon")
    }
    success = {method: run["scores"]["test_all"]["success"] for method, run in found.items()}
    assert success["finetune"]["fwt"] > 70 and success["finetune"]["nbt"] > 60 and success["joint"]["auc"] is None
    assert min(success[method]["final"] for method in ("joint", "horizon")) > 70 and success["vista"]["nbt"] == 0
    assert found["vista"]["router"]["test_all"]["accuracy"] == 100
    kept = results(tmp_path / "runs/finetune", "test_predictions.json")["streams"]["test_all"]
    assert 100 * np.mean([sample["predicted"]["success"] for sample in kept]) == approx(success["finetune"]["final"])

    run("horizon", "--views=exo", out="runs/exo")
    ce4l("report", tmp_path / "runs")
    page = (tmp_path / "runs/report/index.html").read_text("utf-8")
    assert page.count("<h2>") == 1 and page.count("data:image/gif") == 12 and "away: failure" in page
    assert all(text in page for text in ("trained on exo", ">AUC<", ">FWT<", "NBT ↓", "15 test starts"))
    film = results(tmp_path / "runs/finetune", "films.json")["films"][0]
    gif = Image.open(io.BytesIO(base64.b64decode(film["gif"])))
    assert gif.size == (16, 8) and gif.n_frames > 3
    assert {("roll_outs/test_all/away", 0), ("test_all/success/nbt", 3)} <= set(logged(tmp_path / "runs/finetune"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["er", "derpp", "ewc", "lwf", "l2p", "vista"])
def test_an_interrupted_run_ends_as_a_whole_one(run, method, monkeypatch):
    whole = run(method)
    interrupt_at(14, monkeypatch)
    run(method, "--bind=Run.checkpoint_minutes=0", out="broken", code=130)
    resumed = run(method, out="broken")
    assert resumed["scores"] == whole["scores"] and resumed["influence"] == whole["influence"]


@pytest.mark.slow
def test_a_run_goes_on_with_a_new_task_and_acts_without_its_data(run, ce4l, demos, tmp_path):
    whole = run("horizon", out="whole")
    run("horizon", "--bind=Run.tasks=['away', 'to']", out="first")
    again = ["run", f"--from={tmp_path}/first", "--import=toy_robot", f"--data={demos}"]
    assert "cameras: was ['ego', 'exo'], now ['ego']" in ce4l(*again, "--views=ego", f"--out={tmp_path}/other", code=2)
    ce4l(*again, f"--out={tmp_path}/second")
    entries = [found["scores"]["test_all"]["success"] for found in (whole, results(tmp_path / "second"))]
    assert entries[0]["matrix"][-1] == entries[1]["matrix"][-1] and entries[0]["auc"] == entries[1]["auc"]

    policy, point = load_run(tmp_path / "second", ["toy_robot"]).policy(), Point("up")
    policy.reset(words("up"))
    seen = Toy().show(point, point.reset(seed=3)[0], ["ego", "exo"])
    other = load_run(tmp_path / "whole", ["toy_robot"]).policy()
    other.reset(words("up"))
    assert policy.step([seen]) == approx(action := other.step([seen]), abs=1e-4) and action[0] @ point.expert() > 0.3
    policy.finish()
    with pytest.raises(InputError, match="Call reset"):
        policy.step([seen])
    assert "policy()" in ce4l(
        "predict", tmp_path / "second", demos / "features/to/demo_0_ego.npy", "--import=toy_robot", code=2
    )


def test_a_run_goes_on_without_an_old_file_and_never_tests_on_what_it_learned(ce4l, text_model, tmp_path):
    demos = extract(toy_robot.write_demonstrations(tmp_path / "demos", ["away", "to"], count=10))
    binds = f"--bind=ContinualImitation.text_model={text_model!r}", "--bind=ContinualImitation.states=['ee_pos']"
    ce4l(*run_arguments("imitation", "horizon", demos, tmp_path / "first", *binds))
    again = "run", f"--from={tmp_path}/first", f"--data={demos}"
    extract(toy_robot.write_demonstrations(demos, ["up"], count=10))
    with h5py.File(demos / "to_demo.hdf5", "a") as file:
        del file["data/demo_9"]  # The last one that was trained on would now be the test.
    printed = ce4l(*again, f"--out={tmp_path}/shorter")
    assert "are not scored: to/demo_8" in printed and printed.count("to_demo.hdf5 has changed") == 1
    (demos / "to_demo.hdf5").unlink()
    ce4l(*again, f"--out={tmp_path}/second")
    assert results(tmp_path / "second")["tasks"] == ["away", "to", "up"]


def test_a_new_instruction_for_an_old_task_is_not_forgetting(run, ce4l, demos, tmp_path):
    for method in ("horizon", "er"):
        run(method, "--bind=Run.tasks=['away', 'to']", out=method, epochs=1)
    changed = shutil.copytree(demos, tmp_path / "changed")
    with h5py.File(changed / "to_demo.hdf5", "a") as file:
        file["data"].attrs["problem_info"] = json.dumps({"language_instruction": "up away"})
    again = "--import=toy_robot", f"--data={changed}", f"--out={tmp_path}/second"
    assert "replays the training samples of to" in ce4l("run", f"--from={tmp_path}/er", *again, code=2)
    assert "its earlier scores are dropped" in ce4l("run", f"--from={tmp_path}/horizon", *again)


def test_only_policies_with_the_same_inputs_merge(run, ce4l, demos, tmp_path):
    run("horizon", "--bind=Run.tasks=['away']", "--views=ego", out="first")
    others = {"same": "--views=ego", "cameras": "--views=exo", "chunk": "--bind=ContinualImitation.chunk=3"}
    for name, option in others.items():
        run("horizon", "--bind=Run.tasks=['to']", option, out=name)
        merge = "merge", tmp_path / "first", tmp_path / name, "--import=toy_robot", f"--out={tmp_path}/merged_{name}"
        assert (f"{name}: was" in ce4l(*merge, code=0 if name == "same" else 2)) == (name != "same")
    forget = "forget", tmp_path / "merged_same", f"--data={demos}", "--where=task=to", "--import=toy_robot"
    assert "cannot forget" in ce4l(*forget, f"--out={tmp_path}/less", code=2)


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (Point, "step", lambda *_: (0, 0, False, False, {"success": {"task": False}}), "to True or False"),
        (Point, "step", lambda *_: (0, 0, False, False, {}), "to True or False"),
        (Point, "step", lambda *_: (0, 0, False, {}), "terminated, truncated and info"),
        (Toy, "make", functools.cache(lambda _, task: Point(task)), "one environment twice"),
        (Toy, "steps", 0, "steps is 0"),
    ],
)
def test_a_simulator_that_breaks_its_contract_is_refused(imitation, monkeypatch, owner, name, value, message):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(InputError, match=message):
        imitation(simulator=Toy())


def test_a_reset_that_ignores_its_seed_is_noted(imitation, monkeypatch):
    assert not any("looks the same" in note for note in imitation(simulator=Toy()).notes)
    monkeypatch.setattr(Point, "reset", lambda point, seed, reset=Point.reset: reset(point, 0))
    assert any("looks the same" in note for note in imitation(simulator=Toy()).notes)


def test_a_misnamed_file_is_not_passed_over(imitation, demos, tmp_path):
    folder = shutil.copytree(demos, tmp_path / "demos")
    (folder / "up_demo.hdf5").rename(folder / "up_demo.h5")
    with pytest.raises(InputError, match=r"up_demo\.h5: holds demonstrations"):
        imitation(folder)


@pytest.mark.slow
def test_compare_tunes_on_starts_of_its_own(ce4l, demos, binds, tmp_path, in_process):
    options = "--scenario=imitation", "--methods", "finetune", "horizon", "--seeds=0", "--epochs=1", "--tune=2"
    assert "Success" in ce4l("compare", demos, *options, *binds, f"--out={tmp_path}")
    trials = [results(path.parent) for path in (tmp_path / "tuning").rglob("results.json")]
    assert trials and all(list(trial["scores"]) == ["val_all"] for trial in trials)


def test_a_users_head(imitation):
    def head(width, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(width, outputs))

    benchmark = imitation(head=head)
    assert benchmark.make_model()(benchmark.samples[0][0][None]).shape == (1, 4)


class Blurred(Toy):
    def show(self, environment, observation, views):
        return super().show(environment, observation, views) | {"exo": np.zeros((4, 4, 3), np.uint8)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": "side"}, "side"),
        ({"states": ["joints"]}, "ee_pos"),
        ({"stream": ByClass()}, "a task for each file"),
        ({"later_views": "ego"}, "same cameras"),
        ({"simulator": Toy}, "with the brackets"),
        ({"simulator": Blurred()}, r"exo is \[4, 4, 3\] of uint8.*\[8, 8, 3\]"),
        ({"text_model": "/nowhere"}, "Cannot load the language model"),
        ({"data": None}, "ce4l record"),
    ],
)
def test_what_does_not_fit_is_refused_before_training(imitation, options, message):
    with pytest.raises(InputError, match=message):
        imitation(**options)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("actions", np.full((14, 2), np.nan), "demo_1: actions has NaN"),
        ("actions", np.zeros((14, 3)), "differ in their number of actions"),
        ("obs/ee_pos", np.zeros((13, 2)), "a row for each of 14 actions"),
        ("obs/agentview_rgb", np.zeros((14, 3, 8, 8), np.uint8), "height, width, 3"),
        ("obs/agentview_rgb", None, "differ in their cameras"),
        ("obs", None, "needs obs"),
    ],
)
def test_a_faulty_demonstration_is_named(imitation, demos, tmp_path, name, values, message):
    folder = shutil.copytree(demos, tmp_path / "demos")
    with h5py.File(folder / "to_demo.hdf5", "r+") as file:
        del file[f"data/demo_1/{name}"]
        if values is not None:
            file[f"data/demo_1/{name}"] = values
    with pytest.raises(InputError, match=message):
        imitation(folder)


def test_check_and_extract(ce4l, imitation, tmp_path):
    folder = toy_robot.write_demonstrations(tmp_path / "demos", ["to"], count=2)
    assert "Run `ce4l extract`" in ce4l("check", folder).replace("run `", "Run `")
    ce4l("extract", folder, "--encoder=toy_robot:Quarters", "--size=10", "--fps=29.97")
    assert "imitation: can run" in ce4l("check", folder) and np.load(folder / "features/to/demo_1_ego.npy").shape == (
        14,
        12,
    )
    assert results(folder / "features", "extraction.json")["preprocessing"]["size"] == [10, 10]
    assert "with size [10, 10], not [12, 12]" in ce4l(
        "extract", folder, "--encoder=toy_robot:Quarters", "--size=12", "--fps=29.97", code=2
    )
    file = folder / "to_demo.hdf5"
    with h5py.File(file, "r+") as opened:
        opened["data"].attrs["macros_image_convention"] = "opencv"
    assert "usual convention" in ce4l("check", folder, code=2)
    file.write_bytes(file.read_bytes()[:5000])
    assert "to_demo.hdf5: is truncated" in ce4l("check", folder, code=2)


@pytest.mark.slow
def test_meta_world_from_recording_to_a_roll_out(ce4l, tmp_path):
    for name in ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"):
        need_download(name)
    folder = tmp_path / "robots"
    record = "record", "--tasks=2", "--size=32", f"--out={folder}"
    ce4l(*record, "--episodes=1")
    ce4l(*record, "--episodes=1")
    assert "holds other demonstrations" in ce4l(*record, "--episodes=2", code=2)
    ce4l("extract", folder, "--encoder=timm/resnet18.a1_in1k", "--size=32")

    simulator = MetaWorld(32)
    environment = simulator.make("push-wall")
    environment.reset(seed=1)
    environment.step(np.ones(4))
    with h5py.File(folder / "push-wall_demo.hdf5") as file:
        demo = file["data/demo_0"]
        environment.reset(seed=int(demo.attrs["start_seed"]))
        observation, *_, info = [environment.step(action) for action in demo["actions"][1:]][-1]
        seen = simulator.show(environment, observation, ["ego", "exo"])
        assert info["success"] and np.array_equal(seen["ee_pos"], demo["obs/ee_pos"][-1])
        assert np.array_equal(seen["exo"], demo["obs/agentview_rgb"][-1][::-1]) and seen["exo"].std() > 20
        assert json.loads(file["data"].attrs["problem_info"])["language_instruction"].startswith("push the puck")

    ce4l(*run_arguments("imitation", "horizon", folder, tmp_path / "run", "--bind=ContinualImitation.episodes=1"))
    found = results(tmp_path / "run")
    assert found["tasks"] == ["hammer", "push-wall"] and found["headline"]["metric"] == "success"
    assert found["scores"]["test_all"]["success"]["matrix"][0][1] is None and found["headline"]["value"] in (0, 50, 100)
