"""`ce4l export`: a finished run as a `torch.export` program, which needs torch alone."""

import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError, first_line
from ...files import atomic, write_json
from .predict import TrainedRun

FORMAT = 1
EXTRA_FILE = "ce4l.json"
EXAMPLE_ROWS = 257
TRIED_ROWS = (1, 2, 7, 64, 1031)


class _Program(nn.Module):
    def __init__(self, run: TrainedRun) -> None:
        super().__init__()
        self.model = run.model
        self._scenario = run.scenario
        self._info = run.info

    def forward(self, rows: Tensor) -> Tensor:
        return self._scenario.exported(self.model, rows, self._info)


def _description(run: TrainedRun) -> dict[str, Any]:
    extraction = run.info["extraction"]
    return {
        "format": FORMAT,
        "scenario": run.results["scenario"],
        "method": run.results["method"],
        "simulated": run.results["simulated"],
        "classes": run.classes,
        "width": run.info["model"]["width"],
        "rows_per_second": run.info["rate"],
        "stride": run.info.get("stride"),
        "extraction": extraction and {name: value for name, value in extraction.items() if name != "weights"},
    }


def _traced(program: _Program, width: int) -> torch.export.ExportedProgram:
    """Tracing can seem to work and hold for one length only, so the result is compared with the model at several."""
    generator = torch.Generator().manual_seed(0)
    example, *others = (torch.randn(rows, width, generator=generator) for rows in (EXAMPLE_ROWS, *TRIED_ROWS))
    program(example)
    try:
        length = {"rows": {0: torch.export.Dim.DYNAMIC}}
        with warnings.catch_warnings():  # The adapters note their last routing, which the program does not need.
            warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
            traced = torch.export.export(program, (example,), dynamic_shapes=length, strict=False)
        saved = traced.module()
        for rows in others:
            torch.testing.assert_close(saved(rows).softmax(-1), program(rows).softmax(-1), atol=1e-2, rtol=0)
    except InputError:
        raise
    except Exception as error:  # torch raises many kinds for code that it cannot trace.
        head = program.model.head
        recurrent = next((type(layer).__name__ for layer in head.modules() if isinstance(layer, nn.RNNBase)), None)
        cause = f"torch fixes the length of its recurrent {recurrent}" if recurrent else first_line(error)
        cure = "with no recurrent layer" if recurrent else "whose code does not branch on the length"
        raise InputError(
            f"This model, with the head {type(head).__name__}, cannot be exported for every length of video ({cause}). "
            f"Use load_run(RUN).model, or a head {cure}."
        ) from None
    return traced


def _require_ours(program: Path, description: Path) -> None:
    is_program = zipfile.is_zipfile(program) and any(EXTRA_FILE in name for name in zipfile.ZipFile(program).namelist())
    if not is_program and (taken := [path for path in (program, description) if path.exists()]):
        raise InputError(f"{taken[0]}: exists, and ce4l export did not write it. Choose another --out.")


def export(run: TrainedRun, out: Path | None = None) -> list[Path]:
    """Write the program, and beside it what it takes and gives. The same JSON is inside the program's file."""
    path = out or run.folder
    path = path if path.suffix == ".pt2" else path / "model.pt2"
    beside = path.with_suffix(".json")
    _require_ours(path, beside)
    program = _Program(run).eval().requires_grad_(False)
    with torch.no_grad(), run.bindings.active():
        traced = _traced(program, run.info["model"].get("width", 1))
    description = _description(run)
    saved = io.BytesIO()  # torch's writer aborts the process when a file cannot be written.
    torch.export.save(traced, saved, extra_files={EXTRA_FILE: json.dumps(description)})
    with atomic(path) as partial:
        partial.write_bytes(saved.getbuffer())
    write_json(beside, description)
    return [path, beside]
