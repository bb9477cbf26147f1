"""Write docs/reference.md from the docstrings and the command line's help. A test fails when the page is stale."""

import argparse
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ce4l_avalanche.arguments import make_parser
from ce4l_avalanche.experiment.config.catalogue import OURS
from ce4l_avalanche.experiment.config.checks import bindable
from ce4l_avalanche.parts import parameters

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PACKAGES = ("", ".benchmarks", ".training", ".models", ".evaluation", ".engine", ".data", ".experiment", ".testing")
MEMBERS = {
    "Benchmark": """make_model make_optimizer label_only needs read load model_arguments loss outcomes guess predict_one
        exported kept_labels kept_outcome lead_with""",
    "Stream": "task_of arrange",
    "NewInput": "clip",
    "Method": "state_dict load_state_dict add_classes storage storage_bytes bytes_needed fill require_model caveats",
    "ReplayBuffer": "add trim sample datasets storage_bytes state_dict load_state_dict",
    "AdaptedModel": "encode shared_parameters distilled least_squares from_scores",
    "Features": "routing_vectors",
    "Slot": "forward after_head unknown",
    "Samples": "join batch",
    "Layout": "recognises videos segments timelines make_video make_segments make_timelines collecting use_label",
    "Encoder": "forward",
    "CheckpointPlugin": "restore",
    "TrainedRun": "predict live teach forget merge save",
    "Live": "reset step finish",
}
"""By class: the methods that users call or write."""
GIVEN = {"width", "outputs"}
"""A head gets these from the data."""
INTRODUCTION = """# Reference

This page lists every public name, gin binding and command-line option. An argument that is shown with its class, as in
`VISTAPlugin.rank`, is also a gin binding:

```sh
ce4l run --gin gin/vista_seg.gin --bind VISTAPlugin.rank=16
```

`python scripts/reference.py` makes the page from the docstrings, so change those and not the page."""


def split_docstring(part: Any) -> tuple[str, dict[str, str]]:
    """Its description, and what it says of each argument."""
    description, *pieces = re.split(r"^:param (\w+): ", inspect.cleandoc(part.__doc__), flags=re.MULTILINE)
    arguments = {name: " ".join(text.split()) for name, text in zip(pieces[::2], pieces[1::2], strict=True)}
    return description.strip().replace("::\n", ":\n"), arguments


def escaped(text: str) -> str:
    """Outside code, Markdown would read these characters as formatting."""
    pieces = text.split("`")
    pieces[::2] = [re.sub(r"([*<])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join("| " + " | ".join(escaped(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def default_of(parameter: inspect.Parameter) -> str:
    value = parameter.default
    if value is parameter.empty:
        return ""
    if repr(value) == "<factory>":
        return "empty"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"`{type(value).__name__}()`"
    return f"`{value.__name__ if callable(value) else repr(value)}`"


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def argument_rows(name: str, part: Any, meanings: Mapping[str, str]) -> list[list[str]]:
    taken = parameters(part)
    in_gin = set(bindable(part)) - GIVEN if OURS.get(name) is part else set()
    if undescribed := in_gin - set(meanings):
        raise ValueError(f"{name}'s docstring does not describe {sorted(undescribed)}.")
    rows = []
    for argument, meaning in meanings.items():
        default = default_of(taken[argument]) if argument in taken else ""
        rows.append([f"`{name}.{argument}`" if argument in in_gin else f"`{argument}`", default, meaning])
    return rows


def entry(name: str, part: Any) -> Iterator[str]:
    description, meanings = split_docstring(part)
    yield f"### {name}"
    if not isinstance(part, type) and not meanings:
        yield f"`{call(name, part)}`"
    yield escaped(description)
    if rows := argument_rows(name, part, meanings):
        yield table(["Argument", "Default", "Meaning"], rows)
    if members := MEMBERS.get(name, "").split():
        rows = []
        for member in members:
            method = getattr(part, member)
            text, meanings = split_docstring(method)
            sentences = [*text.split(), *(f"`{argument}`: {meaning}" for argument, meaning in meanings.items())]
            rows.append([f"`{call(member, method)}`", " ".join(sentences)])
        yield table(["Method", "Meaning"], rows)


def python_and_gin() -> Iterator[str]:
    listed = {"__version__", "Naive", "JointTraining"}  # The last two are Avalanche's, and have no bindings.
    for package in PACKAGES:
        module = importlib.import_module(f"ce4l_avalanche{package}")
        yield f"## {module.__name__}"
        yield split_docstring(module)[0]
        for name in sorted(module.__all__, key=str.casefold):
            if name not in listed:
                yield from entry(name, getattr(module, name))
            elif name in OURS:
                yield f"[`{name}`](#{name.lower()}) can be imported from here too."
        listed.update(module.__all__)
    yield "## Only in gin"
    yield "`Run`, and the layouts. A layout's bindings hold when `Run.layout` names it."
    for name, part in OURS.items():
        if name not in listed:
            yield from entry(name, part)


def commands() -> Iterator[str]:
    yield "## Commands"
    yield "Each also takes `--import MODULE`, which names a module with parts of your own and may repeat."
    choices = next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in choices.choices.items():
        rows = []
        for action in parser._actions:
            if action.dest not in ("help", "imports"):
                value = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else action.metavar
                rows.append(
                    [f"`{' '.join(filter(None, [*action.option_strings, value]))}`", action.help % vars(action)]
                )
        yield f"### ce4l {name}"
        yield parser.description[0].upper() + parser.description[1:] + "."
        yield table(["Argument", "Meaning"], rows)


def reference() -> str:
    return "\n\n".join([INTRODUCTION, *python_and_gin(), *commands()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
