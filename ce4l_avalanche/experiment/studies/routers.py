"""`ce4l routers`: other routers and mixtures on the adapters of a finished VISTA run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...benchmarks import Benchmark
from ...errors import InputError
from ...files import write_json
from ...models.slots.routers import ROUTERS
from ...parts import class_of
from ...roles import Role
from ...training import VISTAPlugin
from ..config.loading import load_settings, refuse_unused
from ..config.settings import Settings
from ..execution import make_strategy
from ..loop import evaluate
from ..store.checkpoint import load_model
from ..store.checkpoint_file import read_checkpoint
from ..store.folder import RunFolder
from ..store.identity import differing
from ..store.upgrades import fingerprint_like
from ..summary import SIMULATED

FORMAT = 1
MIXTURES = {"subspace, top-1": {"top_k": 1}, "subspace, top-2 average": {"top_k": 2, "weighted": False}}


def _score(plugin: VISTAPlugin, settings: Settings, benchmark: Benchmark, checkpoint: Path) -> dict[str, Any]:
    """By stream: the headline metric and the router's accuracy, with this plugin's routing on the stored adapters."""
    strategy = make_strategy(settings, benchmark, [plugin])
    load_model(strategy.model, read_checkpoint(checkpoint), checkpoint)
    strategy.model.to(strategy.device)
    plugin.refit(strategy, benchmark.train_stream)
    scores = strategy.evaluator.scores
    scores.record.set_stages([[task] for task in benchmark.tasks])
    evaluate(strategy, benchmark, excluded=False)
    metric, how = benchmark.headline
    routing = strategy.evaluator.router.routing
    return {
        stream: {metric: scores.summary(stream)[metric][how], "router": routing[stream]["accuracy"]}
        for stream in scores.record.scores
    }


def compare_routers(path: Path, binds: Sequence[str] = (), imports: Sequence[str] = (), **flags: Any) -> str:
    """Routers are fitted on features that training never changes after task 1, so they can be fitted later."""
    folder = RunFolder(path)
    results = folder.read_results()
    if results["continues"]:
        raise InputError(f"{path}: continues another run, without its data. Routers are fitted on every task's data.")
    settings = load_settings([folder.config], binds, imports, stored=True, **flags)
    vista = [plugin for plugin in settings.run.plugins if class_of(plugin) is VISTAPlugin]
    if not vista:
        raise InputError(f"{path}: is a run of {results['method']}. Routers are compared on a VISTA run.")
    refuse_unused(settings.unused)
    roles = settings.roles()
    fixed = {name: value for name, value in settings.flat().items() if Role.ROUTING not in roles[name]}
    trained = load_settings([folder.config], (), imports, stored=True, **flags).flat()
    if changes := differing(dict.fromkeys(fixed, "not set") | trained, fixed):
        raise InputError("\n".join(["Only VISTAPlugin's routing can change without training again.", *changes]))
    with settings.bindings.active():
        benchmark = settings.make_benchmark()
        if fingerprint_like(results["data"]["fingerprint"], benchmark) != results["data"]["fingerprint"]:
            raise InputError(f"{path}: was trained on other data. Give that folder with --data.")
        rows = {}
        for name, change in ({router: {"router": router} for router in ROUTERS} | MIXTURES).items():
            plugin = vista[0](**{"router": "subspace"} | change)
            rows[name] = _score(plugin, settings, benchmark, folder.checkpoint)

    own = {name: getattr(vista[0](), name) for name in settings.arguments[VISTAPlugin]}
    stored = {"format": FORMAT, "simulated": results["simulated"], "settings": own, "routers": rows}
    write_json(folder.path / "routers.json", stored)
    table = pd.DataFrame({name: pd.DataFrame(row).T.stack() for name, row in rows.items()}).T
    text = table.to_string(float_format="{:.2f}".format)
    return f"{text}\n{SIMULATED}" if results["simulated"] else text
