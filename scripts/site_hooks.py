"""MkDocs' hooks. The site starts with the README, and shows each command's own help."""

import argparse
import os
import re
from pathlib import Path
from typing import Any
from unittest import mock

from ce4l_avalanche.arguments import make_parser

README = Path(__file__).parents[1] / "README.md"


def _help_of_commands() -> str:
    with mock.patch.dict(os.environ, COLUMNS="90"):
        commands = next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
        return "".join(f"\n## ce4l {name}\n\n```text\n{c.format_help()}```\n" for name, c in commands.choices.items())


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "index.md":
        return README.read_text(encoding="utf-8").replace("](docs/", "](")
    if page.file.src_uri == "commands.md":
        return markdown + _help_of_commands()
    return re.sub(r"^```(\w+) (\S+)$", r'```\1 title="\2"', markdown, flags=re.MULTILINE)  # A file's name.
