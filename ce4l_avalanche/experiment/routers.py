"""`ce4l routers`: other routers and mixtures on the adapters of a finished VISTA run."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..data.files import write_json
from ..errors import InputError
from ..evaluation.plugins import ScoreMetric
from ..models.routers import ROUTERS
from ..training import VISTAPlugin
from .checkpoint import load_model
from .checkpoint_file import read_checkpoint
from .config import load_settings
from .folder import FORMAT, RunFolder
from .run import SIMULATED, evaluate, make_benchmark, make_strategy

MIXTURES = {"subspace, top-1": {"top_k": 1}, "subspace, top-2 average": {"top_k": 2, "weighted": False}}


def compare_routers(path: Path, binds: Sequence[str] = (), **flags: str | None) -> str:
    """Routers are fitted on features that training never changes after task 1, so they can be fitted later."""
    folder = RunFolder(path)
    results = folder.read_results()
    if others := [text for text in binds if not text.strip().startswith("VISTAPlugin.")]:
        raise InputError(f"--bind {others[0]!r}: only VISTAPlugin's routing can change without training again.")
    settings = load_settings([folder.config], binds, **flags)
    if VISTAPlugin not in settings.run.plugins:
        raise InputError(f"{path}: is a run of {results['method']}. Routers are compared on a VISTA run.")
    own = settings.arguments[VISTAPlugin]
    if changed := [name for name in ("bottleneck", "lr") if own[name] != results["settings"][f"VISTAPlugin.{name}"]]:
        raise InputError(f"VISTAPlugin.{changed[0]} cannot change without training again. Leave it out.")
    benchmark = make_benchmark(settings)
    if benchmark._fingerprint != results["data"]["fingerprint"]:
        raise InputError(f"{path}: was trained on other data. Give that folder with --data.")
    state, metric, rows = read_checkpoint(folder.checkpoint), benchmark.scorer.metrics[0], {}
    for name, change in ({router: {"router": router} for router in ROUTERS} | MIXTURES).items():
        plugin = VISTAPlugin(**own | {"router": "subspace"} | change)
        strategy = make_strategy(settings, benchmark, [plugin])
        load_model(strategy.model, state)
        strategy.model.to(strategy.device)
        plugin.refit(strategy, benchmark.train_stream)
        scores: ScoreMetric = strategy.evaluator.metrics[0]
        scores.stages = [[task] for task in range(len(benchmark.tasks))]
        evaluate(strategy, benchmark, excluded=False)
        routing = strategy.evaluator.metrics[1].routing
        rows[name] = {
            stream: {metric: scores.summary(stream)[metric]["final"], "router": routing[stream]["accuracy"]}
            for stream in results["scores"]
        }
    stored = {"format": FORMAT, "simulated": results["simulated"], "settings": own, "routers": rows}
    write_json(folder.path / "routers.json", stored)
    table = pd.DataFrame({name: pd.DataFrame(row).T.stack() for name, row in rows.items()}).T
    return table.to_string(float_format="{:.2f}".format) + (f"\n{SIMULATED}" if results["simulated"] else "")
