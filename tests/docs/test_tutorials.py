"""The tutorials, followed from top to bottom on a fifth of their clips."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from ce4l_avalanche.experiment import load_run

from helpers import ROOT, need_download, read_csv, results, shared

FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHORTER = {
    "--trials 6": "--trials 2",
    "--seeds 0 1 2": "--seeds 0",
    "--out study": "--out study --seeds 0 1 --epochs 2 --methods joint finetune er_ace ncm horizon",
}


def sort_clips(source):
    """Of each class, the first three clips for training and the first for testing, and the pair of copies."""
    wanted = ("_g01_", "Basketball_g03_", "Basketball_g23_")
    for video, _, _, split in read_csv(source / "videos.csv")[1:]:
        folder = Path("clips", split, video.split("_")[1])
        folder.mkdir(parents=True, exist_ok=True)
        if any(part in video for part in wanted) or (split == "train" and len(list(folder.iterdir())) < 3):
            shutil.copyfile(source / "videos" / f"{video}.mp4", folder / f"{video}.mp4")
    shutil.copyfile(source / "videos/v_Archery_g01_c01.mp4", "new.mp4")


def form(text):
    """Without its figures and its alignment, which depend on the clips."""
    return " ".join(re.sub(r"-?\d[\d.]*(e-\d+)?", "0", text).split())


def follow(page, ce4l, capsys):
    printed = ""
    for language, name, text in FENCE.findall((ROOT / "docs" / page).read_text(encoding="utf-8")):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        elif language == "sh" and "pip install" not in text:
            for long, short in SHORTER.items():
                text = text.replace(long, short)
            printed = ""
            for program, *words in map(shlex.split, text.splitlines()):
                if program == "python":
                    runpy.run_path(*words)
                printed += ce4l(*words) if program == "ce4l" else capsys.readouterr().out
        elif language == "text":
            for line in text.splitlines():
                shown = line.split("  ")[0] if "±" in line else line.removesuffix("...")  # Fewer clips rank otherwise.
                assert form(shown) in form(printed)


@pytest.mark.pictures
@pytest.mark.slow
def test_the_commands_run_and_print_what_the_pages_show(tmp_path, ce4l, capsys, monkeypatch, in_process):
    need_download("timm/resnet18.a1_in1k")
    monkeypatch.chdir(tmp_path)
    sort_clips(shared("ucf9"))
    follow("tutorial.md", ce4l, capsys)
    monkeypatch.syspath_prepend(tmp_path)  # As `python check_parts.py` does.
    follow("tutorial-own-parts.md", ce4l, capsys)

    follow("tutorial-teach.md", ce4l, capsys)
    labels = [load_run(run).predict("new.mp4")[0]["label"] for run in ("runs/some", "runs/taught", "runs/final")]
    assert labels[0] != "Archery" == labels[1] == labels[2]

    runs = (Path("runs/parts/peak", method, "all/seed0") for method in ("mean_replay", "finetune"))
    mine, plain = (results(run)["scores"]["test_all"]["top1"]["final"] for run in runs)
    assert mine > plain + 10
