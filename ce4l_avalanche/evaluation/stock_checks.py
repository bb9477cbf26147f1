"""Stock parts that would wait in vain for a metric."""

from avalanche.training.plugins import EarlyStoppingPlugin

from ..engine.strategy import Strategy, periodic_streams
from ..errors import InputError
from .scoring import Scored
from .stock_names import stream_names


def require_stoppable(plugin: EarlyStoppingPlugin, strategy: Strategy, benchmark: Scored, streams: list[str]) -> None:
    """`streams` are those that will be scored during training."""
    modes = stream_names(benchmark)
    name = plugin.metric_name
    if name not in modes and name not in map(str, strategy.evaluator.metrics):
        raise InputError(f"EarlyStoppingPlugin watches {name}, which is not computed here. Choose {', '.join(modes)}.")
    if name in modes and plugin.operator(1, 0) != (modes[name] == "max"):
        raise InputError(f"EarlyStoppingPlugin would keep the worst {name}. Give it mode={modes[name]!r}.")
    if not any(f"{stream}_stream/".startswith(plugin.val_stream_name) for stream in streams):
        raise InputError(
            f"EarlyStoppingPlugin watches the stream {plugin.val_stream_name!r}, which is not scored during training. "
            "Give the strategy eval_every=1, and pass that stream to train as eval_streams=[...]."
        )


def require_findable_metrics(strategy: Strategy, benchmark: Scored) -> None:
    for plugin in strategy.plugins:
        if type(plugin) is EarlyStoppingPlugin:
            require_stoppable(plugin, strategy, benchmark, periodic_streams(strategy))
