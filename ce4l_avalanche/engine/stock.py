"""Avalanche's own strategies and plugins: which of them are right on a scenario, and what two of them need mended.

Only the stock classes themselves are judged. A subclass is the user's, who may have cured the fault in it.
"""

import importlib.util
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from avalanche.evaluation.metrics.accuracy import AccuracyPluginMetric
from avalanche.models import BaseModel, FeCAMClassifier, NCMClassifier
from avalanche.training.plugins import MIRPlugin, SynapticIntelligencePlugin
from avalanche.training.utils import cycle, get_last_fc_layer
from torch import Tensor
from torch.utils.data import DataLoader

from ..errors import InputError
from ..models.base import AdaptedModel
from .loading import Samples
from .randomness import aside
from .strategy import Strategy, model_of, spans_several_gpus
from .tasks import all_tasks, trains_on_a_piece

# LFLPlugin checks for this base before any hook of ours can run, and fails with no word of explanation.
BaseModel.register(AdaptedModel)

GSS_REPLAYED = 32
"""The samples that GSS adds to each batch."""


@dataclass
class Setting:
    """A stock part in a strategy that is about to train."""

    part: Any
    strategy: Strategy
    samples: Samples
    first: Any
    """The first experience of the training stream, where that is known."""

    @cached_property
    def sample(self) -> tuple[Any, Any]:
        with aside():  # Raw video is cropped at random.
            return self.samples[0]


Check = Callable[[Setting], str | None]
"""Gives what is wrong, as the end of a sentence that starts with the part's name."""


def classifies(sample: tuple[Any, Any]) -> bool:
    x, y = sample
    return isinstance(x, Tensor) and isinstance(y, Tensor) and y.ndim == 0 and not y.is_floating_point()


def _one_class(setting: Setting) -> str | None:
    if classifies(setting.sample):
        return None
    return (
        "takes each sample to have one class, as in recognition. Use ER, DERpp, LwF or EWC from ce4l_avalanche.training"
    )


def _tensors(setting: Setting) -> str | None:
    if isinstance(setting.sample[0], Tensor):
        return None
    return "needs inputs and outputs that are single tensors, and this scenario's are not. Use our EWC or ER"


def _one_shape(setting: Setting) -> str | None:
    if type(setting.samples).join is Samples.join:
        return _tensors(setting)
    return "stacks its memory into one tensor, which this scenario's samples do not fit. Use AGEM, or our ER"


def _fills_a_batch(setting: Setting) -> str | None:
    if setting.part.mem_size >= setting.part.batch_size_mem:
        return None
    return "never replays while mem_size is below batch_size_mem. Raise mem_size"


def _mir(setting: Setting) -> str | None:
    if setting.strategy.eval_every > 0:
        return "fails after an evaluation in the middle of a task. Set eval_every to 0 or -1"
    if min(setting.part.mem_size, setting.part.subsample) <= setting.part.batch_size_mem:
        return "chooses batch_size_mem samples among more. Make mem_size and subsample larger than that"
    return None


def _gem(setting: Setting) -> str | None:
    return None if importlib.util.find_spec("quadprog") else "needs a solver. Install it with: pip install quadprog"


def _agem(setting: Setting) -> str | None:
    earlier = len(all_tasks(setting.first)) if setting.first else 1
    if setting.part.sample_size >= earlier:
        return None
    return f"shares sample_size among the experiences, and there are {earlier}. Raise it to at least that"


def _gss(setting: Setting) -> str | None:
    shape = list(setting.sample[0].shape)
    if list(setting.part.ext_mem_list_x.shape[1:]) != shape:
        return f"must be told the shape of a sample. Give it input_size={shape}"
    least = setting.strategy.train_mb_size + GSS_REPLAYED
    if setting.part.mem_size < least:
        return f"compares whole batches with its memory. Make mem_size at least {least}"
    most = setting.strategy.train_epochs * len(setting.first.dataset) if setting.first else setting.part.mem_size
    if setting.part.mem_size > most:
        return f"replays zeros unless the first experience fills its memory. Make mem_size at most {most}"
    return None


def _one_group(setting: Setting) -> str | None:
    if not setting.part.reset_optimizer or len(setting.strategy.optimizer.param_groups) == 1:
        return None
    return "cannot reset an optimiser with several parameter groups. Give it reset_optimizer=False"


def _model_with(what: str, has: Callable[[Any], bool]) -> Check:
    return lambda s: None if has(model_of(s.strategy)) else f"needs a model with {what}. Build one in Python"


def _classifier(kind: type) -> Check:
    what = f"a feature_extractor and a {kind.__name__} as eval_classifier, such as Avalanche's TrainEvalModel"
    return _model_with(what, lambda model: isinstance(getattr(model, "eval_classifier", None), kind))


def _task_labels(setting: Setting) -> str | None:
    if setting.first is None or any(getattr(task, "task_label", 0) for task in all_tasks(setting.first)):
        return None
    return "must be told the task, and our task labels are all 0. Use Avalanche's task_incremental_benchmark"


def _icarl(setting: Setting) -> str | None:
    if setting.first is None:
        return None
    tasks = all_tasks(setting.first)
    counts = getattr(getattr(setting.first, "benchmark", None), "n_classes_per_exp", None)
    if counts == [len(task.dataset.targets.uniques) for task in tasks]:
        return None
    return "needs whole tasks that have no class in common. Make the benchmark with stream=ByClass()"


def _cope(setting: Setting) -> str | None:
    name, layer = get_last_fc_layer(setting.strategy.model)
    if "." in name.removesuffix(".0") or layer.out_features != setting.part.p_size:
        return "needs a model of your own, whose last Linear layer is its direct attribute and has p_size outputs"
    if setting.first and any(len(task.dataset) > setting.strategy.train_mb_size for task in all_tasks(setting.first)):
        return "takes one step in each experience. Make the benchmark with online=True"
    return None


def _rar(setting: Setting) -> str | None:
    if setting.part.use_adversarial_replay:
        return "clamps its inputs to [0, 1], which suits images and ruins features. Use ReplayPlugin"
    return None


def _generator(setting: Setting) -> str | None:
    generator = setting.part.generator
    if hasattr(generator, "generate"):
        with aside(), torch.no_grad():
            if generator.generate(2).shape[1:] == setting.sample[0].shape:
                return None
    return f"needs a generator_strategy whose model generates samples of shape {list(setting.sample[0].shape)}"


_FOR_IMAGES = "builds a network for images, and our samples are features"
NEVER = {
    "AETraining": "trains an autoencoder, which predicts no label",
    "AR1": _FOR_IMAGES,
    "BiCPlugin": "replaces an experience's data set, which Avalanche 0.6 allows only on its oldest kind of benchmark",
    "ExpertGateStrategy": _FOR_IMAGES,
    "LaMAML": "takes steps of its own through the package higher, and has not been checked here",
    "LearningToPrompt": f"{_FOR_IMAGES}. Use L2P from ce4l_avalanche.training",
    "ObjectDetectionTemplate": "detects objects in images",
    "VAETraining": "trains an autoencoder, which predicts no label",
}
OWN_MODEL = {"ER_AML", "FeatureReplay", "ICaRL", "PackNet", "PNNStrategy", "SCR", "StreamingLDA"}
"""Strategies that are built around a model of a special kind, which a run from gin does not have."""
CHECKS: dict[str, tuple[Check, ...]] = {
    "AGEMPlugin": (_agem,),
    "CoPEPlugin": (_one_class, _cope),
    "CWRStarPlugin": (_one_class,),
    "DER": (_one_class, _fills_a_batch),
    "ER_ACE": (_one_class, _fills_a_batch),
    "ER_AML": (_one_class, _fills_a_batch),
    "FeatureDistillationPlugin": (
        _one_class,
        _model_with("a feature_extractor, as Avalanche's FeatureExtractorModel", lambda m: hasattr(m, "features")),
    ),
    "FeatureReplay": (_one_class, _fills_a_batch),
    "FromScratchTrainingPlugin": (_one_group,),
    "GEMPlugin": (_one_shape, _gem),
    "GenerativeReplayPlugin": (_one_class, _generator),
    "GSS_greedyPlugin": (_one_class, _gss),
    "ICaRL": (_one_class, _icarl),
    "LFLPlugin": (_one_class, _model_with("get_features(x)", lambda model: hasattr(model, "get_features"))),
    "LwFPlugin": (_one_class,),
    "MASPlugin": (_tensors,),
    "MER": (_one_class,),
    "MIRPlugin": (_one_shape, _mir),
    "PackNet": (_one_class, _task_labels),
    "PNNStrategy": (_one_class, _task_labels),
    "RARPlugin": (_rar,),
    "SCR": (_one_class,),
    "StreamingLDA": (_one_class,),
    **dict.fromkeys(("CurrentDataNCMUpdate", "MemoryNCMUpdate", "NCMOracle"), (_one_class, _classifier(NCMClassifier))),
    **dict.fromkeys(
        ("CurrentDataFeCAMUpdate", "MemoryFeCAMUpdate", "FeCAMOracle"), (_one_class, _classifier(FeCAMClassifier))
    ),
}
"""By the name of the class. A strategy that only adds a plugin is judged through that plugin."""


def _stock_name(kind: type) -> str:
    return kind.__name__ if kind.__module__.startswith("avalanche.") else ""


def _refusal(name: str, problem: str) -> InputError:
    return InputError(f"Avalanche's {name} {problem}. See docs/stock.md.")


def require_possible_in_a_run(kind: type) -> None:
    """For a class that a run is about to make. Some would first download a network."""
    name = _stock_name(kind)
    if name in NEVER:
        raise _refusal(name, NEVER[name])
    if name in OWN_MODEL:
        raise _refusal(name, "is built around a model of a special kind. Make both in Python, for recognition")


def require_usable_parts(strategy: Strategy, samples: Samples, first: Any = None) -> None:
    """Refuse a stock part that would crash later or give a wrong result. `first` is the first experience."""
    if spans_several_gpus(strategy) and type(samples).join is not Samples.join:
        raise InputError("DataParallel cannot split this scenario's batches among several GPUs. Give it one GPU.")
    for part in (strategy, *strategy.plugins):
        name = _stock_name(type(part))
        if name in NEVER:
            raise _refusal(name, NEVER[name])
        for check in CHECKS.get(name, ()):
            if problem := check(Setting(part, strategy, samples, first)):
                raise _refusal(name, problem)


def require_usable_stream(strategy: Strategy, samples: Samples) -> None:
    """The stream is known only once its first experience begins."""
    if strategy.clock.train_exp_counter == 0:
        require_usable_parts(strategy, samples, strategy.experience)


def warn_of_wrong_metrics(strategy: Strategy, samples: Samples) -> None:
    stock_accuracy = any(isinstance(metric, AccuracyPluginMetric) for metric in strategy.evaluator.metrics)
    if stock_accuracy and not classifies(Setting(None, strategy, samples, None).sample):
        warnings.warn(
            "Avalanche's accuracy metrics take each sample to have one class, so they are wrong on this scenario. "
            "Pass evaluator=ce4l_evaluator(benchmark), without them.",
            stacklevel=2,
        )


class Repairs:
    """For two stock plugins that would silently do less than their papers say."""

    def __init__(self, plugins: Iterable[Any] = ()) -> None:
        self._synaptic = [plugin for plugin in plugins if type(plugin) is SynapticIntelligencePlugin]
        self._mir = [plugin for plugin in plugins if type(plugin) is MIRPlugin]

    @staticmethod
    def _copy(weights: dict[str, Any]) -> None:
        """On the CPU, Synaptic Intelligence keeps views of the live weights as its old ones, and so never acts."""
        for stored in weights.values():
            stored.data = stored.data.clone()

    def before_training_exp(self) -> None:
        for plugin in self._synaptic:
            self._copy(plugin.ewc_data[0])

    def before_update(self) -> None:
        for plugin in self._synaptic:
            self._copy(plugin.syn_data["old_theta"])

    def after_training_exp(self, strategy: Strategy) -> None:
        """MIR leaves out the classes of the last batch. Between whole tasks, that is the task just learned."""
        for plugin in () if trains_on_a_piece(strategy) else self._mir:
            memory = plugin.storage_policy.buffer
            if len(memory) > plugin.batch_size_mem:
                plugin.replay_loader = cycle(DataLoader(memory, batch_size=plugin.subsample, shuffle=True))
