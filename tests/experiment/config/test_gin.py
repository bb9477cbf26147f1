"""gin files mean what they mean in stock gin, and the names in them mean what they say."""

import json
import pickle
import subprocess
import sys

import gin
import pytest
from avalanche.training import plugins as stock

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import ContinualRecognition
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.config.loading import load_settings, read_statements, resolve
from ce4l_avalanche.experiment.config.references import Reference

from helpers import results, run_arguments

TOYS = """
import itertools
import gin

numbers = itertools.count()
gin.constant("toys.ANSWER", 42)

{decorator}
def fresh(start=0):
    return start + next(numbers)

{decorator}
class Leaf:
    def __init__(self, x=1, y=2):
        self.made = ["leaf", x, y, gin.current_scope()]

{decorator}
class Node:
    def __init__(self, value=None, now=None, later=None):
        self.made = ["node", show(value), now and show(now()), now and show(now(7, y=8))]
        self.later = later

def show(value):
    if isinstance(value, dict):
        return {{str(show(key)): show(item) for key, item in value.items()}}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(show, value)]
    if hasattr(value, "made"):
        return [value.made, show(value.later()) if getattr(value, "later", None) else None]
    return "callable" if callable(value) else value
"""
CASES = {
    "a reference and a call": "Node.value = [@Leaf, @Leaf()]\nNode.now = @Leaf\nLeaf.x = 5\nLeaf.y = 6",
    "each call is new": "Node.value = [@fresh(), @fresh(), @Leaf(), @Leaf()]\nLeaf.x = @fresh()",
    "scopes inherit": "Node.value = [@a/Leaf(), @a/b/Leaf(), @b/Leaf()]\na/Leaf.x = 3\na/b/Leaf.y = 4\nLeaf.x = 9",
    "a scope passes down a call": "Node.value = @a/Leaf()\nLeaf.x = @fresh()\na/fresh.start = 100",
    "a scope replaces the outer one": "Node.value = @a/Leaf()\nLeaf.x = @b/fresh()\na/fresh.start = 100",
    "a reference takes the scope of its call": (
        "Node.value = @a/Node()\na/Node.value = 0\na/Node.now = @Leaf\na/Node.later = @Leaf\na/Leaf.x = 3"
    ),
    "a scoped reference keeps its scope": "Node.later = @a/Leaf\na/Leaf.x = 3",
    "macros are late and the last wins": "M = 1\nNode.value = %N\nN = [%M, (%M,)]\nM = 2",
    "macros in a dict": "M = 'k'\nNode.value = {%M: [%M], 2: {'deep': @Leaf()}, (1, 2): None}",
    "a macro calls anew, in its own scope": "M = @fresh()\nM/fresh.start = 50\nNode.value = [%M, %M]",
    "a macro holds a reference": "M = @Leaf\nNode.now = %M\nLeaf.x = 4",
    "scoped macros": "a/M = 1\nM = 2\nNode.value = [%a/M, %M]",
    "a macro's long form": "M/gin.macro.value = 3\nNode.value = [%M, @M/macro()]",
    "singletons": "one/gin.singleton.constructor = @fresh\nNode.value = [@one/gin.singleton(), @one/gin.singleton()]",
    "constants": "Node.value = [%ANSWER, %toys.ANSWER]\nLeaf.x = %gin.REQUIRED\nLeaf.x = 1",
    "qualified names and blocks": "toys.Node:\n  value = @toys.Leaf()\n  now = @Leaf\ntoys.Leaf.x = -1.5e3",
}
STOCK = """
import json, sys, gin, toys
for case in json.loads(sys.argv[1]):
    gin.config._CONFIG.clear(), gin.config._SINGLETONS.clear()
    toys.numbers = toys.itertools.count()
    gin.parse_config(case)
    print(json.dumps(toys.show(toys.Node())))
"""


@pytest.fixture(autouse=True)
def fresh_gin(monkeypatch):
    """What a test's modules register with gin goes when the test ends."""
    for name in ("_REGISTRY", "_CONSTANTS"):
        copy = type(getattr(gin.config, name))()
        for key, value in getattr(gin.config, name).items():
            copy[key] = value
        monkeypatch.setattr(gin.config, name, copy)
    monkeypatch.setattr(gin.config, "_CONFIG", {})


@pytest.mark.parametrize("decorator", ["", "@gin.configurable", "@gin.register"])
def test_references_calls_scopes_and_macros_as_in_stock_gin(tmp_path, decorator):
    (tmp_path / "stock").mkdir()
    (tmp_path / "stock/toys.py").write_text(TOYS.format(decorator="@gin.configurable"))
    command = [sys.executable, "-c", STOCK, json.dumps(list(CASES.values()))]
    lines = subprocess.check_output(command, cwd=tmp_path / "stock", text=True).splitlines()
    expected = dict(zip(CASES, map(json.loads, lines), strict=True))

    (tmp_path / "toys.py").write_text(TOYS.format(decorator=decorator))
    found = {}
    for name, case in CASES.items():
        (tmp_path / "case.gin").write_text(f"import toys\n{case}")
        bindings = resolve(read_statements([tmp_path / "case.gin"]))
        toys = sys.modules["toys"]
        toys.numbers = toys.itertools.count()
        found[name] = toys.show(Reference(toys.Node, (), bindings)())
    assert found == expected and len({json.dumps(value) for value in found.values()}) == len(CASES)
    assert not gin.config._CONFIG and not gin.config._SINGLETONS


PARTS = """
import gin
from torch import nn
from ce4l_avalanche.training import VISTA, Method, VISTAPlugin

class EWCPlugin(Method):
    def __init__(self, mine: int = 1, table: dict | None = None, thing=None):
        super().__init__()
        self.mine, self.table, self.thing = mine, table, thing

class Thing:
    def __init__(self, size: int = 3):
        self.size = size

class Forwarding(VISTAPlugin):
    def __init__(self, **kwargs):
        super().__init__(top_k=1, **kwargs)

class Mine(VISTA):
    pass

@gin.configurable
def hidden_size(size=4):
    return size

class Segmenter(nn.Module):
    def __init__(self, width, outputs, activation=nn.ReLU, limit=1.0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden_size()), activation(), nn.Linear(hidden_size(), outputs))

    def forward(self, x):
        return self.layers(x)
"""


@pytest.fixture
def mine(tmp_path):
    """Writes a gin file beside my_parts.py."""
    (tmp_path / "my_parts.py").write_text(PARTS)

    def write(*lines):
        (tmp_path / "mine.gin").write_text("\n".join(["import my_parts", *lines]))
        return tmp_path / "mine.gin"

    return write


def settings_of(file, *binds, **flags):
    return load_settings(["gin/vista_seg.gin", file], binds, **flags)


def test_a_qualified_name_means_that_class(mine):
    file = mine(
        "Run.plugins = [@my_parts.EWCPlugin, @EWCPlugin]", "my_parts.EWCPlugin.mine = 5", "EWCPlugin.weight = 2"
    )
    settings = settings_of(file)
    theirs, ours = settings.make_plugins()
    assert (type(theirs), type(ours)) == (sys.modules["my_parts"].EWCPlugin, training.EWCPlugin)
    assert (theirs.mine, ours.weight) == (5, 2) and "write my_parts.EWCPlugin" in settings.notes[0]
    assert settings.flat()["Run.plugins"] == ["@my_parts.EWCPlugin", "@EWCPlugin"]
    for name in ("ce4l_avalanche.training.EWCPlugin", "training.ewc.EWCPlugin"):
        assert settings_of(file, f"Run.plugins=[@{name}]").run.plugins[0].func is training.EWCPlugin
    (plugin,) = resolve(read_statements([mine("Run.plugins = [@avalanche.training.plugins.EWCPlugin]")])).table.values()
    assert plugin["plugins"][0].func is stock.EWCPlugin


def test_aliases_and_dynamic_registration(mine):
    lines = ["from __gin__ import dynamic_registration", "import my_parts as p", "from torch import optim"]
    file = mine(*lines, "Run.plugins = [@p.EWCPlugin]", "p.EWCPlugin.mine = 2", "Recipe.optimizer = @optim.SGD")
    flat = settings_of(file).flat()
    assert (flat["my_parts.EWCPlugin.mine"], flat["Recipe.optimizer"]) == (2, "@SGD")


def test_a_demo_macro_holds_only_on_the_demo(mine):
    file = mine("EPOCHS = 150", "demo/EPOCHS = 2", "demo/SPARE = 1", "Run.epochs = %EPOCHS")
    assert settings_of(file, data="anywhere").run.epochs == 150
    assert settings_of(file).run.epochs == 2
    assert settings_of(file, "EPOCHS=7").run.epochs == 7


def test_a_call_gives_an_instance_and_a_macro_works_in_a_dict(mine, tmp_path):
    lines = ["Run.plugins = [@my_parts.EWCPlugin()]", "my_parts.EWCPlugin.thing = @big/Thing()", "big/Thing.size = 9"]
    settings = settings_of(mine(*lines, "K = 1e999", "my_parts.EWCPlugin.table = {'k': %K, (1,): [@Thing]}"))
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/config.gin").write_text(settings.gin())
    repeated = load_settings([tmp_path / "saved/config.gin"])
    assert repeated.flat() == settings.flat() and json.dumps(settings.flat(), allow_nan=False)
    for (plugin,) in (settings.make_plugins(), [pickle.loads(pickle.dumps(repeated.run.plugins[0]))()]):
        assert plugin.thing.size == 9 and plugin.table["k"] == float("inf") and plugin.table[1,][0]().size == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A = %B\nB = %A\nRun.epochs = %A", "%A is defined by way of itself"),
        ("Run.epochs = %gin.REQUIRED", "Run.epochs is %gin.REQUIRED"),
        ("Run.epochs = @Thing()", r"Run.epochs is @my_parts.Thing\(\). It must be int or None"),
        ("Run.plugins = [@Thing]", "Each must be an Avalanche plugin"),
        ("Run.plugins = [@other.Thing]", "add the line: import other"),
        ("Run.plugins = [@avalanche.training.plugins.BiCPlugin]", "Avalanche's BiCPlugin replaces"),
        ("Run.plugins = [@demo/VISTAPlugin]", "is a condition"),
        ("Recipe.optimizer = @torch.optim.AdamX", "Did you mean 'torch.optim.Adam"),
        ("Recipe.optimizer = 'AdamW'", "It must be a reference such as @Name or 'auto'"),
        ("Thing.sise = 3", "Did you mean 'size'"),
        ("Forwarding.rnak = 3", "Did you mean 'rank'"),
        ("Mine.train_epochs = 3", "unknown gin name 'Mine.train_epochs'"),
        ("ContinualSegmentation.head = @Segmenter\nSegmenter.width = 3", "follows from the data"),
        ("Run.layout = @EGTEA\nEGTEA.split = 2", "Use Run.split"),
        ("import absent", "No module named 'absent'. Put it beside the gin file"),
    ],
)
def test_one_plain_message(mine, line, message):
    with pytest.raises(InputError, match=message):
        settings_of(mine(line))


def test_two_modules_with_one_name_are_ambiguous(mine, tmp_path):
    (tmp_path / "more.py").write_text("class Thing:\n    pass")
    with pytest.raises(InputError, match=r"Thing may mean my_parts.Thing or more.Thing"):
        settings_of(mine("import more", "Thing.size = 1"))


def test_bindings_for_parts_that_are_not_chosen_are_named(mine):
    settings = settings_of(mine("AdamW.weight_decay = 0.1"), "MSTCN.layers=2")
    assert "does not use AdamW" in settings.notes[0] and settings.unused[0].owner == "MSTCN"


def test_a_head_named_like_our_model_with_a_decorated_helper(mine, data, tmp_path, ce4l):
    file = mine("ContinualSegmentation.head = @Segmenter", "hidden_size.size = 6", "Segmenter.limit = 1e999")
    settings_of(file)
    parts = sys.modules["my_parts"]
    gin.bind_parameter("hidden_size.size", 99)
    ce4l(*run_arguments("segmentation", "er", data, tmp_path / "run", f"--gin={file}"))
    assert results(tmp_path / "run")["changed"]["hidden_size.size"] == 6
    model = load_run(tmp_path / "run").model
    assert type(model).__module__.startswith("ce4l_avalanche") and type(model.head) is parts.Segmenter
    assert model.head.layers[0].out_features == 6
    assert parts.hidden_size() == 99  # The user's own binding is back.


def test_a_scenarios_scope_reaches_its_head(mine, data):
    lines = ["Run.scenario = @big/ContinualSegmentation", "ContinualSegmentation.head = @MSTCN", "big/MSTCN.stages = 6"]
    assert len(settings_of(mine(*lines), data=str(data)).make_benchmark().make_model().head.stages) == 6


def test_bindings_never_reach_a_direct_library_call(mine, data):
    with settings_of(mine("VISTAPlugin.rank = 3", "ContinualRecognition.lr = 0.5")).bindings.active():
        assert training.VISTAPlugin().rank == 32 and ContinualRecognition(data).lr == 0.001


@pytest.mark.parametrize(
    ("line", "owner"), [("Run.plugins = [@Forwarding]", "Forwarding"), ("Run.strategy = @Mine", "Mine")]
)
def test_forwarded_arguments_are_bound_and_a_change_is_noticed(mine, data, tmp_path, ce4l, line, owner):
    arguments = run_arguments("recognition", "finetune", data, tmp_path / "run", f"--gin={mine(line)}")
    ce4l(*arguments, f"--bind={owner}.rank=2")
    assert load_run(tmp_path / "run").model.slot.arguments["size"] == 2
    assert results(tmp_path / "run")["router"] and results(tmp_path / "run")["cost"]["storage_floats"]
    assert f"{owner}.rank: was 2, now 3" in ce4l(*arguments, f"--bind={owner}.rank=3", code=2)
    assert f"{owner}.rank: was 2, now" in ce4l(*arguments, code=2)


def test_a_class_of_the_same_name_from_another_module_is_another_run(mine, data, tmp_path, ce4l):
    (tmp_path / "more.py").write_text("import my_parts\nclass Segmenter(my_parts.Segmenter):\n    pass")
    arguments = run_arguments("segmentation", "finetune", data, tmp_path / "a", f"--gin={mine('import more')}")
    first, second = (f"--bind=ContinualSegmentation.head=@{module}.Segmenter" for module in ("my_parts", "more"))
    ce4l(*arguments, first)
    assert "was 'my_parts.Segmenter', now 'more.Segmenter'" in ce4l(*arguments, second, code=2)
    ce4l(*arguments, second, f"--out={tmp_path}/b", "--seed=1")
    ce4l("report", tmp_path)
    assert (tmp_path / "report/report.md").read_text("utf-8").count("Segmenter.class=") >= 2


@pytest.mark.slow
def test_a_grid_sweeps_references_and_binds_a_class_of_one_method(mine, tmp_path, ce4l):
    file = mine("Run.method = 'mine'", "Run.plugins = [@Forwarding]")
    grid = ["grid", "--scenarios=recognition", "--methods", "er", file, "--dry-run", "--bind=Forwarding.rank=2"]
    *lines, total = ce4l(*grid, "--sweep=Recipe.optimizer=[@torch.optim.SGD, @AdamW]").splitlines()
    assert total == "4 runs: 4 pending" and ["Forwarding.rank" in line for line in lines] == [False, True, False, True]
    assert "er,Recipe.optimizer=torch.optim.SGD" in lines[0]
