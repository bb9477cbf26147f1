"""Every public name says what it is and what it takes."""

import importlib
import inspect

import pytest

PACKAGES = ["benchmarks", "data", "engine", "evaluation", "experiment", "models", "testing", "training"]
PUBLIC = [(p, name) for p in PACKAGES for name in importlib.import_module(f"ce4l_avalanche.{p}").__all__]


@pytest.mark.parametrize(("package", "name"), PUBLIC)
def test_its_docstring_names_each_argument(package, name):
    module = importlib.import_module(f"ce4l_avalanche.{package}")
    public = getattr(module, name)
    assert public.__doc__
    # A strategy's arguments are its plugin's, and a record's first three are those of Item.
    related = [getattr(module, f"{name}Plugin", public), *getattr(public, "__mro__", ())[1:2]]
    text = " ".join(part.__doc__ or "" for part in (public, *related))
    function = vars(public).get("__init__", lambda: None) if isinstance(public, type) else public
    for argument in set(inspect.signature(function).parameters) - {"self"}:
        assert f":param {argument}:" in text or f"`{argument}`" in text, argument
