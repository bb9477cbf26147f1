"""Make a table of docs/results.md: run all that it needs, and print it as Markdown. Finished runs are reused."""

import argparse
import contextlib
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import cast

import pandas as pd
import torch
from result_tables import TABLES, Data, Read, Row, Table

from ce4l_avalanche.experiment import run
from ce4l_avalanche.results import Results


def folder_of(data: Data, root: Path, out: Path) -> Path:
    """N-UCLA's videos.csv has no takes, so a copy gets them: a video's name without its camera."""
    if not data.with_takes:
        return root / data.folder
    copy = out / f"{data.folder}-takes"
    if not copy.exists():
        shutil.copytree(root / data.folder, copy, copy_function=shutil.copyfile)
        videos = pd.read_csv(copy / "videos.csv")
        videos.assign(take=videos.video.str.rpartition("_")[0]).to_csv(copy / "videos.csv", index=False)
    return copy


def run_once(row: Row, data: Data, seed: int, order: int, arguments: argparse.Namespace) -> Results:
    files = [f"gin/scenarios/{row.scenario or data.scenario}.gin", f"gin/methods/{row.method}.gin"]
    binds = [*data.binds, *row.binds, *([f"Run.order_seed={order}"] if order != seed else [])]
    name = re.sub(r"[^\w.=,]+", "", ",".join([row.scenario or data.scenario, row.method, *binds]))
    out = arguments.out / data.folder / name / f"seed{seed}"
    with contextlib.redirect_stdout(sys.stderr):
        return run(files, binds, data=folder_of(data, arguments.data, arguments.out), seed=seed, out=out, device="cpu")


def score(by_seed: Sequence[Sequence[Results]], read: Read) -> str:
    values = [read(runs) for runs in by_seed]
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    return f"{fmean(known):.1f}" + (f" ± {pstdev(known):.1f}" if pstdev(known) >= 0.05 else "")


def costs(by_seed: Sequence[Sequence[Results]]) -> list[str]:
    spent = [results["cost"] for runs in by_seed for results in runs]
    floats = fmean(cast(int, cost["storage_floats"]) for cost in spent)
    storage = "all data" if by_seed[0][0]["method"] == "joint" else f"{floats / 1e6:.3g}"
    return [storage, f"{fmean(cost['train_seconds'] for cost in spent):.1f}"]


def markdown(table: Table, arguments: argparse.Namespace) -> str:
    lines = [["Method", *table.columns, "Storage (M)", "Time (s)"], ["---", *["---:"] * (len(table.columns) + 2)]]
    for row in table.rows:
        repeats = zip(arguments.seeds, table.orders or arguments.seeds, strict=False)
        by_seed = [[run_once(row, data, seed, order, arguments) for data in table.data] for seed, order in repeats]
        lines.append([row.name, *(score(by_seed, read) for read in table.columns.values()), *costs(by_seed)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/results"), help="default: %(default)s")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args(argv)
    print(markdown(TABLES[arguments.table], arguments))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
