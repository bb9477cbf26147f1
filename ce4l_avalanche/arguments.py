"""The commands of `ce4l` and their options."""

import argparse
from pathlib import Path
from typing import Any

from . import __version__


def _split(text: str) -> int | str:
    """A number, as in gin, so that both ways to ask make the same run."""
    return int(text) if text.isdecimal() and text == str(int(text)) else text


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ce4l", description="Continual learning on first- and third-person video.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, text: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(command=name)
        sub.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module with parts of your own, by name or as a .py file; may repeat",
        )
        return sub.add_argument

    def data_options(add: Any) -> None:
        add("--bind", action="append", default=[], metavar="Name.param=value", help="a gin binding; may repeat")
        add("--data", metavar="DIR", help="the data folder (default: $CE4L_DATA, or else the simulated demo)")
        add("--features", metavar="DIR", help="the features' folder or file, if not in the data folder")
        add("--device", choices=["auto", "cpu", "cuda"], help="default: auto, which takes CUDA if there is one")

    def split_option(add: Any) -> None:
        add("--split", type=_split, metavar="N", help="which split, where the data set has several")

    def run_options(add: Any) -> None:
        add("--views", help="the views to train on, such as ego, exo or ego+exo (default: all)")
        add("--seed", type=int, metavar="N", help="for the first weights, the shuffling and the task order")
        add("--epochs", type=int, metavar="N", help="for each task")

    def layout_option(add: Any) -> None:
        split_option(add)
        add("--layout", metavar="CLASS", help="the layout that reads the folder, if more than one recognises it")

    def column_options(add: Any) -> None:
        add("--label", metavar="COLUMN", help="the column that has the labels (default: label)")
        add("--split-column", metavar="COLUMN", help="the column that has train, val and test (default: split)")

    add = command("compare", "run a whole study on a data folder, and print which method is better")
    add("data", type=Path, metavar="DATA", help="the data folder")
    add("--out", type=Path, required=True, metavar="DIR", help="for the gin files, the runs and the report")
    add("--encoder", metavar="NAME", help="first turn the videos into features, as extract does")
    add("--fps", type=float, help="feature rows a second, with --encoder (default: 5)")
    add("--scenario", metavar="NAME", help="a bundled name, or a gin file (default: recognition)")
    add("--by", metavar="COLUMN", help="a task for each value of this column, or 'class' (default: the data's tasks)")
    add("--methods", nargs="+", metavar="NAME", help="bundled names, or gin files (default: those of ten that suit)")
    add("--memory", nargs="+", metavar="SIZE", help="budgets that all methods share, or 'none' (default: 8MB)")
    add("--tune", type=int, metavar="N", help="trials on val for each method (default: 0)")
    add("--seeds", nargs="+", type=int, metavar="N", help="default: 0 1 2")
    column_options(add)
    add("--bind", dest="binds", action="append", metavar="Name.param=value", help="a gin binding; may repeat")
    add("--features", type=Path, metavar="DIR", help="the features' folder or file, if not in the data folder")
    split_option(add)
    add("--epochs", type=int, metavar="N", help="for each task")
    add("--device", choices=["auto", "cpu", "cuda"], help="default: auto, which takes CUDA if there is one")
    add("--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU, or else core, up to 8)")

    add = command("run", "train and score one method on one scenario, or resume that")
    add("--gin", action="append", default=[], metavar="FILE", help="a gin file of yours or a bundled one; may repeat")
    add("--from", dest="earlier", metavar="RUN", help="go on from a finished run, with the tasks that are new to it")
    data_options(add)
    split_option(add)
    add("--out", type=Path, metavar="DIR", help="default: runs/<scenario>/<method>/<views>/seed<N>")
    run_options(add)
    add("--verbose", action="store_true", help="end with every score of every stream")

    add = command("tune", "search for the best settings, on val alone")
    add("--gin", action="append", required=True, metavar="FILE", help="as for run; may repeat")
    add(
        "--space",
        action="append",
        required=True,
        metavar="Name.param=RANGE",
        help="uniform(a, b), loguniform(a, b), int(a, b), logint(a, b) or [a, b, c]; may repeat",
    )
    add("--trials", type=int, default=20, metavar="N", help="in all, with those done already (default: 20)")
    add("--metric", metavar="NAME", help="the score to improve (default: the scenario's first)")
    add("--jobs", type=int, metavar="N", help="trials at a time (default: one for each GPU)")
    add("--out", type=Path, required=True, metavar="DIR", help="for the trials and best.gin")
    data_options(add)
    split_option(add)
    run_options(add)

    add = command("check", "say what a data folder holds, what is wrong, and which scenarios can run")
    add("folder", type=Path, metavar="DIR", help="the data folder")
    add("--features", type=Path, metavar="DIR", help="the features' folder or file, if not in the data folder")
    layout_option(add)
    column_options(add)
    add("--feature-key", metavar="NAME", help="which of a video's arrays has its features (default: features)")
    add("--lmdb-dtype", metavar="TYPE", help="of an LMDB's raw values: float16, float32 or float64 (default: float32)")

    add = command("import", "turn an annotation tool's files into segments.csv, and a videos.csv to complete")
    formats = ["elan", "boris", "label-studio", "via", "activitynet", "frames"]
    add("format", choices=formats, metavar="FORMAT", help=f"one of: {', '.join(formats)}")
    add("files", type=Path, nargs="+", metavar="FILE", help="what the tool saved or exported")
    add("--out", type=Path, required=True, metavar="DIR", help="the data folder; nothing in it is overwritten")
    add("--tier", action="append", default=[], metavar="NAME", help="which of several kinds of label; may repeat")
    add("--fps", type=float, help="the rate that frame numbers count in, to turn them into seconds")
    add("--first-frame", type=int, choices=[0, 1], help="for frames: the number of a video's first (default: 0)")

    add = command("simulate", "write a data folder with stand-in features")
    add("out", type=Path, metavar="OUT", help="a new folder")
    add("--annotations", type=Path, metavar="DIR", help="a data set, for its real labels (default: invented ones)")
    split_option(add)
    add("--scenario", metavar="NAME", help="only what this scenario needs (default: all)")
    add("--dim", type=int, default=64, metavar="N", help="the features' width (default: 64)")

    add = command("record", "write a robot's demonstrations, from Meta-World's scripted experts")
    add("--tasks", type=int, default=5, metavar="N", help="the first N of Continual World's ten (default: 5)")
    add("--episodes", type=int, default=20, metavar="M", help="successful episodes of each task (default: 20)")
    add("--out", type=Path, required=True, metavar="DIR", help="the data folder; nothing in it is overwritten")
    add("--size", type=int, default=96, metavar="N", help="the pictures' height and width (default: 96)")
    add("--seed", type=int, default=0, help="of the starts and the experts' noise (default: 0)")

    add = command("extract", "turn videos into features")
    add("folder", type=Path, metavar="DIR", help="the data folder")
    add(
        "--encoder",
        default="ViT-B-16:openai",
        metavar="NAME",
        help="open_clip's MODEL:TAG, timm/NAME, hf/NAME, torchvision/NAME, videomaev2/NAME, egovlpv2 or "
        "MODULE:CLASS (default: %(default)s)",
    )
    add("--weights", type=Path, metavar="FILE", help="a local state dict, in place of the download")
    add("--fps", type=float, default=5.0, help="feature rows a second (default: 5)")
    add(
        "--size", type=int, metavar="N", help="scale pictures to N x N, if the encoder can (default: as it was trained)"
    )
    add("--features", type=Path, metavar="DIR", help="where to write (default: inside the data folder)")
    add("--window", type=int, metavar="N", help="frames that a video model sees for a row (default: as it was trained)")
    add("--step-seconds", type=float, metavar="S", help="the time between those frames (default: 2 / window)")
    add("--causal", action="store_true", help="end the window at its row, as anticipation and planning need")
    add(
        "--precision",
        choices=["float32", "bfloat16", "float16"],
        help="of the encoder's arithmetic; the last two are faster on a GPU (default: the folder's, or else float32)",
    )
    add("--shard", metavar="I/N", help="extract only every N-th video, so that N processes can share the folder")
    add("--redo", action="store_true", help="extract again the features of an earlier format")
    layout_option(add)
    add("--batch-size", type=int, default=32, metavar="N", help="frames at once (default: 32)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")

    add = command("predict", "apply a finished run to new features or videos")
    add("run", type=Path, metavar="RUN", help="the folder of the run")
    add("files", type=Path, nargs="+", metavar="FILE", help="feature files or videos")
    add("--out", type=Path, default=Path("predictions"), metavar="DIR", help="default: predictions")
    add(
        "--fps",
        type=float,
        help="rows a second of feature files, or the rate of a folder of images (default: as in training)",
    )
    add("--question", help="for a video-language run")
    add("--device", choices=["auto", "cpu", "cuda"], default="cpu", help="default: cpu")

    def finished_run(add: Any, out: bool = True) -> None:
        add("run", type=Path, metavar="RUN", help="the folder of the run")
        add("--device", choices=["auto", "cpu", "cuda"], default="cpu", help="default: cpu")
        if out:
            add("--out", type=Path, required=True, metavar="NEW", help="a folder for the changed run")

    add = command("live", "label a video or a camera as it goes, and print each step as it starts")
    finished_run(add, out=False)
    add("source", metavar="SOURCE", help="a video or feature file, or a camera such as /dev/video0")
    add("--format", metavar="NAME", help="FFmpeg's device for a camera: v4l2, avfoundation or dshow (default: v4l2)")
    add("--fps", type=float, help="as for predict")

    add = command("teach", "add a class, or examples of one, to a finished run of a method that keeps sums")
    finished_run(add)
    add("files", type=Path, nargs="+", metavar="FILE", help="feature files or videos")
    add("--label", metavar="NAME", help="their class; with --segments, that of the rows that name none")
    add("--segments", type=Path, metavar="CSV", help="for segmentation: start, end and label, and video if several")
    add("--skip-gaps", action="store_true", help="learn nothing from what is in no segment (default: background)")
    add("--fps", type=float, help="as for predict")

    add = command("forget", "take training samples out of such a run")
    finished_run(add)
    add("--data", type=Path, required=True, metavar="DIR", help="a data folder that has those samples")
    add("--where", action="append", required=True, metavar="COLUMN=VALUE", help="which samples; may repeat")
    add("--features", type=Path, metavar="DIR", help="the features' folder or file, if not in the data folder")

    add = command("merge", "add up such runs, which have learned from different samples")
    finished_run(add)
    add("others", type=Path, nargs="+", metavar="RUN", help="the other runs")

    add = command("export", "save a finished run as a torch.export program, which runs without this package")
    add("run", type=Path, metavar="RUN", help="the folder of the run")
    add("--out", type=Path, metavar="PATH", help="a .pt2 file, or a folder for model.pt2 (default: RUN)")

    add = command("routers", "compare routers and mixtures on a finished VISTA run, without training")
    add("run", type=Path, metavar="RUN", help="the folder of the run")
    data_options(add)

    add = command("grid", "run scenarios x methods x views x seeds, here or on Slurm")
    add("--preset", choices=["paper"], help="the paper's 486 runs; the next four options narrow it")
    add("--scenarios", nargs="+", metavar="NAME", help="bundled names, or gin files")
    add("--methods", nargs="+", metavar="NAME", help="bundled names, or gin files (default: the paper's nine)")
    add("--views", nargs="+", metavar="VIEWS", help="such as: ego exo ego+exo (default: all together)")
    add("--seeds", nargs="+", type=int, metavar="N", help="default: Run.seed, which is 0")
    add("--sweep", action="append", default=[], metavar="Name.param=[a,b]", help="one more axis; may repeat")
    data_options(add)
    split_option(add)
    add("--epochs", type=int, metavar="N", help="for each task")
    add("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    add("--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU; on Slurm, 256)")
    add("--slurm", action="store_true", help="submit one job array")
    add("--minutes", type=int, default=1440, metavar="N", help="Slurm's time limit, after which a run is requeued")
    add("--processes", type=int, default=1, metavar="N", help="on Slurm, each run trains on N GPUs of one machine")
    add("--sbatch", action="append", default=[], metavar="NAME=VALUE", help="such as partition=gpu; may repeat")
    add("--dry-run", action="store_true", help="print the commands and stop")
    add("--status", action="store_true", help="print each run's state and stop")

    add = command("report", "make tables and plots of the finished runs below DIR")
    add("folder", type=Path, metavar="DIR", help="the report is written into DIR/report")

    add = command("doctor", "print versions and devices, and check that a GPU computes what the CPU does")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")
    add("--scenarios", nargs="+", metavar="NAME", help="default: all")
    add("--speed-ups", nargs="*", metavar="NAME", help="of resident, fused, bf16 and compile (default: all)")
    return parser
