"""Make a table of docs/results.md: run all that it needs, and print it as Markdown. Finished runs are reused."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import cast

import torch
from result_tables import TABLES, Data, Read, Row, Table

from ce4l_avalanche.experiment import run
from ce4l_avalanche.results import Results


def run_once(row: Row, data: Data, seed: int, order: int, arguments: argparse.Namespace) -> Results:
    files = [f"gin/scenarios/{row.scenario or data.scenario}.gin", f"gin/methods/{row.method}.gin"]
    binds = [*data.binds, *row.binds, *([f"Run.order_seed={order}"] if order != seed else [])]
    name = re.sub(r"[^\w.=,]+", "", ",".join([row.scenario or data.scenario, row.method, *binds]))
    folder, more = data.prepare(arguments.data / data.folder, arguments.out, seed)
    out = arguments.out / data.folder / data.prepare.__name__ / name / f"seed{seed}"
    with contextlib.redirect_stdout(sys.stderr):
        return run(files, [*binds, *more], data=folder, seed=seed, out=out, device="cpu")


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
    seeds = arguments.seeds or table.seeds
    for row in table.rows:
        repeats = zip(seeds, table.orders or seeds, strict=False)
        by_seed = [[run_once(row, data, seed, order, arguments) for data in table.data] for seed, order in repeats]
        lines.append([row.name, *(score(by_seed, read) for read in table.columns.values()), *costs(by_seed)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/results"), help="default: %(default)s")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: those of the table")
    parser.add_argument("--only", default="", metavar="TEXT", help="make only the rows whose name has this")
    arguments = parser.parse_args(argv)
    table = TABLES[arguments.table]
    print(markdown(table._replace(rows=[row for row in table.rows if arguments.only in row.name]), arguments))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
