# ruff: noqa: E402
import gc
import logging
import os
import random
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout

# The tests run in parallel, and results are compared bit for bit across processes.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("CE4L_DATA", None)
gc.disable()  # Until the tests are collected.

import numpy as np
import pytest
import torch

from ce4l_avalanche.cli import main
from ce4l_avalanche.messages import log

from helpers import ROOT, skip_pictures, write_own_data
from pretend_gpu import PretendGpu


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    os.environ["CE4L_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(autouse=True)
def seeded():
    """Avalanche draws from all three generators."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def usual_messages():
    """An example in the manual quietens the logger."""
    yield
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Shared: do not change it."""
    return write_own_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def gpu(monkeypatch):
    device = PretendGpu()
    device.install(monkeypatch.setattr)
    with device:
        yield device


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu(request):
    if request.param == "pretend":
        request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def even_data(tmp_path_factory):
    """All videos have one length, so any two steps of segmentation can have the same shapes."""
    return write_own_data(tmp_path_factory.mktemp("even"), tasks=("a", "b"), segment_rows=(3, 3))


@pytest.fixture
def own(tmp_path):
    """A copy to damage."""
    return write_own_data(tmp_path / "own")


@pytest.fixture
def ce4l(capsys):
    """Runs the command line, checks its exit code, and returns what it printed."""

    def call(*arguments, code=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert returned == code, printed
        return printed

    return call


@pytest.fixture
def in_process(monkeypatch):
    """The runs of `grid` and `tune` are made here, which spares each test the start of a process."""

    @contextmanager
    def launching(*_):
        def launch(arguments, log):
            with log.open("a") as file, redirect_stdout(file), redirect_stderr(file):
                return main(arguments)

        launch.jobs, launch.stop = 1, lambda: None
        yield launch

    for module in ("tuning", "grid", "compare"):
        monkeypatch.setattr(f"ce4l_avalanche.experiment.studies.{module}.launching", launching)


LIBRARY_MODULES = set()


@pytest.fixture(autouse=True)
def forget_users_modules(tmp_path_factory, monkeypatch):
    """Each test starts as a new process would, without the examples or any module that another test wrote."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    folders = (str(ROOT / "examples"), str(ROOT / "tests/stored"), str(tmp_path_factory.getbasetemp()))
    for name in sys.modules.keys() - LIBRARY_MODULES:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(folders):
            del sys.modules[name]
        else:
            LIBRARY_MODULES.add(name)


def pytest_collection_finish():
    """Otherwise each full garbage collection searches all of torch, transformers and Avalanche."""
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    if not request.node.get_closest_marker("pictures"):
        skip_pictures(monkeypatch.setattr)
