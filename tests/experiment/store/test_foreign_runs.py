"""Opening someone else's run imports no module, and calls no function, that its files name."""

import json
import os
import shutil
import sys

import pytest

from ce4l_avalanche import InputError
from ce4l_avalanche.cli import main
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint, write_checkpoint

from helpers import results, run_arguments, skip_pictures

CALLS = []


def tripwire(*args, **kwargs):
    CALLS.append(args)


class Tripwire:
    __init__ = tripwire


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    with pytest.MonkeyPatch.context() as patch:
        skip_pictures(patch.setattr)
        assert main(run_arguments("recognition", "vista", data, folder, epochs=1)) == 0
    return folder


@pytest.fixture
def run(original, tmp_path, monkeypatch):
    """A run beside a module that must not be imported, and with a loaded function that must not be called."""
    folder = shutil.copytree(original, tmp_path / "run")
    (folder / "planted.py").write_text(f"import {__name__}\n{__name__}.tripwire()\nclass Head: pass")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(os, "planted", tripwire, raising=False)
    CALLS.clear()
    yield folder
    assert not CALLS and "planted" not in sys.modules


NAMES = ["os.planted", "os.getcwd", f"{__name__}.tripwire", f"{__name__}.Tripwire", "planted.Head", "torch.nn.Linear"]


def part(name):
    return {"part": name, "scopes": []}


@pytest.mark.parametrize("name", NAMES)
def test_names_in_run_json(run, name):
    stored = results(run, "run.json")
    model = stored["recipe"]["model"]
    for change in (
        {"scenario": name},
        {"model": model | {"head": part(name)}},
        {"model": model | {"hidden": {"call": part(name)}}},
        {"model": model | {"head": {"partial": [part(name), {"tuple": []}, {"dict": []}]}}},
        {"bindings": [["", "RelationNetwork", {"dict": [["hidden", {"call": part(name)}]]}]]},
    ):
        (run / "run.json").write_text(json.dumps(stored | {"recipe": stored["recipe"] | change}))
        with pytest.raises(InputError, match="imports and calls nothing by itself"):
            load_run(run)


@pytest.mark.parametrize("name", NAMES)
def test_names_in_the_checkpoint(run, name):
    state = read_checkpoint(run / "checkpoint.safetensors")
    write_checkpoint(run / "checkpoint.safetensors", state | {"slot": {"kind": name, "arguments": {}}})
    with pytest.raises(InputError, match=r"which is not one|imports and calls nothing"):
        load_run(run)


@pytest.mark.parametrize("name", NAMES)
def test_names_in_config_gin(run, name, data, ce4l):
    with (run / "config.gin").open("a") as file:
        file.write(f"import {name.rpartition('.')[0]}\nRun.import_paths = ['.']\nRun.data = @{name}()\n")
    assert "add --import" in ce4l("routers", run, code=2)
    ce4l("predict", run, data / "features/t0_ego2.npy")
    ce4l("report", run)


def test_an_asked_module_opens_only_what_it_defines(run, tmp_path):
    (tmp_path / "asked.py").write_text("import os\nfrom os import planted\ndef sixteen():\n    return 16")
    stored = results(run, "run.json")

    def open_with(name, **options):
        stored["recipe"]["model"]["hidden"] = {"call": part(name)}
        (run / "run.json").write_text(json.dumps(stored))
        return load_run(run, **options)

    assert open_with("asked.sixteen", imports=[tmp_path / "asked.py"]).model.head.first.out_features == 16
    for name, imports in (("asked.sixteen", []), ("asked.planted", ["asked"]), ("asked.os.planted", ["asked"])):
        with pytest.raises(InputError, match="imports and calls nothing by itself"):
            open_with(name, imports=imports)
