"""The installed package."""

import configparser
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_finds_its_gin_files(tmp_path):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    packages = {
        ".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "ce4l_avalanche").rglob("__init__.py")
    }
    assert set(config["options"]["packages"].split()) == packages | {"ce4l_avalanche.configs"}
    for name in ("ce4l_avalanche", "gin", "setup.cfg", "pyproject.toml", "README.md"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "source" / name)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        tmp_path / "source",
    ]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert all(
        (tmp_path / "site/ce4l_avalanche/reporting" / name).exists()
        for name in ("templates/report.html", "templates/table.tex", "published.csv")
    )
    command = [sys.executable, "-m", "ce4l_avalanche", "grid", "--scenarios=skill_rn", "--methods=er", "--dry-run"]
    assert "site/ce4l_avalanche/configs/methods/er.gin" in subprocess.check_output(
        command, cwd=tmp_path / "site", text=True
    )
