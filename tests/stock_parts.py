"""Every supervised strategy and plugin of Avalanche, set up as its own documentation would have it."""

import importlib
import pkgutil
import re
from functools import partial

import torch
from avalanche import models
from avalanche import training as stock
from avalanche.core import BasePlugin
from avalanche.models.packnet import PackNetModel
from avalanche.training import plugins, supervised
from avalanche.training.templates import BaseTemplate, SupervisedTemplate
from torch import nn

from ce4l_avalanche.evaluation import ce4l_evaluator

from helpers import ROOT, WIDTH, with_plugin

HIDDEN = 24
CLASSES = 9


WALKED = ("recognition", "segmentation")


def documented():
    """(part, scenario) -> "yes" or "no"."""
    text = (ROOT / "docs/stock.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \| (yes|no) \| (yes|no) \|", text, re.MULTILINE)
    cells = [
        ((name, s), v)
        for names, *said in rows
        for name in re.findall(r"`(\w+)`", names)
        for s, v in zip(WALKED, said, strict=True)
    ]
    assert len(dict(cells)) == len(cells)
    return dict(cells)


def every_stock_class():
    names = set()
    for package in (supervised, plugins):
        for found in pkgutil.iter_modules(package.__path__):
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            for name, value in vars(module).items():
                is_part = isinstance(value, type) and issubclass(value, BaseTemplate | BasePlugin)
                if is_part and value.__module__ == module.__name__ and not name.startswith("_"):
                    names.add(name)
    return names - {"Clock"}


def backbone():
    return nn.Sequential(nn.Flatten(), nn.Linear(5 * WIDTH, HIDDEN), nn.Tanh())


class Plain(models.BaseModel, nn.Module):
    def __init__(self):
        super().__init__()
        self.body = backbone()
        self.classifier = nn.Linear(HIDDEN, CLASSES)

    def get_features(self, x):
        return self.body(x)

    def forward(self, x):
        return self.classifier(self.body(x))


class Generator(nn.Module):
    """Draws from the samples that it was last trained on."""

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        self.seen = x
        return x.flatten(1)[:, :CLASSES] + self.shift

    def generate(self, count):
        seen = getattr(self, "seen", torch.zeros(1, 5, WIDTH))
        return seen[torch.randint(len(seen), (count,))]


def generator_strategy():
    model = Generator()
    return stock.Naive(model=model, optimizer=torch.optim.SGD(model.parameters(), 0), train_mb_size=99, evaluator=None)


def common(benchmark, model=None):
    model = model or benchmark.make_model()
    return {
        "model": model,
        "optimizer": benchmark.make_optimizer(model),
        "criterion": benchmark.criterion,
        "train_mb_size": min(benchmark.batch_size, 12),
        "train_epochs": 3,
        "eval_mb_size": 64,
        "evaluator": ce4l_evaluator(benchmark),
    }


def strategy(kind, model=None, without=(), **settings):
    def make(benchmark):
        arguments = common(benchmark, model and model())
        return kind(**{name: value for name, value in arguments.items() if name not in without}, **settings)

    return make


def plugin(kind, *arguments, model=None, **settings):
    return lambda benchmark: stock.Naive(**common(benchmark, model and model()), plugins=[kind(*arguments, **settings)])


def unbuilt(kind):
    """Its constructor downloads a network or needs another package, so the loop alone is set up."""

    def make(benchmark):
        made = kind.__new__(kind)
        vars(made).update(vars(SupervisedTemplate(**common(benchmark))))
        return made

    return make


def with_means(kind):
    return lambda: models.TrainEvalModel(backbone(), nn.Linear(HIDDEN, CLASSES), kind())


def icarl(benchmark):
    model = Plain()
    arguments = {name: value for name, value in common(benchmark, model).items() if name not in ("model", "criterion")}
    parts = {"feature_extractor": model.body, "classifier": model.classifier}
    return stock.ICaRL(**parts, memory_size=27, buffer_transform=None, fixed_memory=True, **arguments)


def er_aml(benchmark):
    model = Plain()
    return stock.ER_AML(feature_extractor=model.body, mem_size=200, **common(benchmark, model))


def cwr_plugin(benchmark):
    arguments = common(benchmark)
    return stock.Naive(**arguments, plugins=[plugins.CWRStarPlugin(arguments["model"])])


def scheduler(benchmark):
    arguments = common(benchmark)
    halving = torch.optim.lr_scheduler.StepLR(arguments["optimizer"], 1, 0.5)
    return stock.Naive(**arguments, plugins=[plugins.LRSchedulerPlugin(halving)])


def early_stopping(benchmark):
    stop = plugins.EarlyStoppingPlugin(1, "test", margin=2.0)
    made = stock.Naive(**common(benchmark), plugins=[stop], eval_every=1)
    made.train = partial(made.train, eval_streams=[benchmark.test_stream])
    return made


def generative_plugins(benchmark):
    both = [plugins.TrainGeneratorAfterExpPlugin(), plugins.GenerativeReplayPlugin(generator_strategy())]
    return stock.Naive(**common(benchmark), plugins=both)


def slda(benchmark):
    arguments = {name: value for name, value in common(benchmark).items() if name not in ("model", "optimizer")}
    return stock.StreamingLDA(slda_model=backbone(), input_size=HIDDEN, num_classes=CLASSES, **arguments)


def detection(benchmark):
    return unbuilt(importlib.import_module(f"{supervised.__name__}.naive_object_detection").ObjectDetectionTemplate)(
        benchmark
    )


def lamaml(benchmark):
    return unbuilt(importlib.import_module(f"{supervised.__name__}.lamaml_v2").LaMAML)(benchmark)


NCM = with_means(models.NCMClassifier)
FECAM = with_means(partial(models.FeCAMClassifier, tukey=False))
GSS = {"mem_size": 48, "input_size": [5, WIDTH]}
MIR = {"mem_size": 24, "subsample": 12, "batch_size_mem": 4}
COPE = {"n_classes": CLASSES, "p_size": CLASSES}
PARTS = {
    "AETraining": unbuilt(stock.AETraining),
    "AGEM": strategy(stock.AGEM, patterns_per_exp=8, sample_size=6),
    "AGEMPlugin": plugin(plugins.AGEMPlugin, 8, 6),
    "AR1": unbuilt(stock.AR1),
    "BiC": strategy(stock.BiC),
    "BiCPlugin": plugin(plugins.BiCPlugin),
    "CoPE": strategy(stock.CoPE, Plain, **COPE),
    "CoPEPlugin": plugin(plugins.CoPEPlugin, model=Plain, **COPE),
    "Cumulative": strategy(stock.Cumulative),
    "CurrentDataFeCAMUpdate": plugin(plugins.CurrentDataFeCAMUpdate, model=FECAM),
    "CurrentDataNCMUpdate": plugin(plugins.CurrentDataNCMUpdate, model=NCM),
    "CWRStar": strategy(stock.CWRStar, cwr_layer_name=None),
    "CWRStarPlugin": cwr_plugin,
    "DER": strategy(stock.DER, mem_size=24),
    "EarlyStoppingPlugin": early_stopping,
    "ER_ACE": strategy(stock.ER_ACE, mem_size=24),
    "ER_AML": er_aml,
    "EWC": strategy(stock.EWC, ewc_lambda=100.0),
    "EWCPlugin": plugin(plugins.EWCPlugin, 100.0),
    "ExpertGateStrategy": unbuilt(stock.ExpertGateStrategy),
    "FeatureDistillationPlugin": plugin(
        plugins.FeatureDistillationPlugin,
        model=lambda: models.FeatureExtractorModel(backbone(), nn.Linear(HIDDEN, CLASSES)),
    ),
    "FeatureReplay": strategy(stock.FeatureReplay, Plain, mem_size=24),
    "FeCAMOracle": plugin(plugins.FeCAMOracle, model=FECAM),
    "FromScratchTraining": strategy(stock.FromScratchTraining),
    "FromScratchTrainingPlugin": plugin(plugins.FromScratchTrainingPlugin),
    "GDumb": strategy(stock.GDumb, mem_size=24),
    "GDumbPlugin": plugin(plugins.GDumbPlugin, 24),
    "GEM": strategy(stock.GEM, patterns_per_exp=8),
    "GEMPlugin": plugin(plugins.GEMPlugin, 8, 0.5),
    "GenerativeReplay": lambda b: stock.GenerativeReplay(generator_strategy=generator_strategy(), **common(b)),
    "GenerativeReplayPlugin": generative_plugins,
    "GSS_greedy": strategy(stock.GSS_greedy, **GSS),
    "GSS_greedyPlugin": plugin(plugins.GSS_greedyPlugin, **GSS),
    "ICaRL": icarl,
    "JointTraining": strategy(stock.JointTraining),
    "LaMAML": lamaml,
    "LearningToPrompt": unbuilt(stock.LearningToPrompt),
    "LFL": strategy(stock.LFL, Plain, lambda_e=1.0),
    "LFLPlugin": plugin(plugins.LFLPlugin, 1.0, model=Plain),
    "LRSchedulerPlugin": scheduler,
    "LwF": strategy(stock.LwF, alpha=1.0, temperature=2.0),
    "LwFPlugin": plugin(plugins.LwFPlugin),
    "MAS": strategy(stock.MAS),
    "MASPlugin": plugin(plugins.MASPlugin),
    "MemoryFeCAMUpdate": plugin(plugins.MemoryFeCAMUpdate, model=FECAM),
    "MemoryNCMUpdate": plugin(plugins.MemoryNCMUpdate, model=NCM),
    "MER": strategy(stock.MER, n_inner_steps=1, batch_size_mem=2, beta=0.5, gamma=1.0),
    "MIR": strategy(stock.MIR, **MIR),
    "MIRPlugin": plugin(plugins.MIRPlugin, **MIR),
    "Naive": strategy(stock.Naive),
    "NCMOracle": plugin(plugins.NCMOracle, model=NCM),
    "ObjectDetectionTemplate": detection,
    "PackNet": strategy(stock.PackNet, lambda: PackNetModel(Plain()), post_prune_epochs=1, prune_proportion=0.5),
    "PNNStrategy": strategy(stock.PNNStrategy, lambda: models.PNN(1, 5 * WIDTH, HIDDEN, "linear")),
    "RARPlugin": plugin(plugins.RARPlugin, 4),
    "Replay": strategy(stock.Replay, mem_size=24),
    "ReplayPlugin": plugin(plugins.ReplayPlugin, 24),
    "RWalkPlugin": plugin(plugins.RWalkPlugin, delta_t=2),
    "SCR": strategy(
        stock.SCR, lambda: models.SCRModel(backbone(), nn.Linear(HIDDEN, 8)), ["criterion"], batch_size_mem=8
    ),
    "StreamingLDA": slda,
    "SynapticIntelligence": strategy(stock.SynapticIntelligence, si_lambda=100.0),
    "SynapticIntelligencePlugin": plugin(plugins.SynapticIntelligencePlugin, 100.0),
    "TrainGeneratorAfterExpPlugin": generative_plugins,
    "VAETraining": unbuilt(stock.VAETraining),
}
ONLINE = {"CoPE", "CoPEPlugin"}


# For the scenarios that the documented table leaves out.
FOR_ANY_SAMPLES = {
    "Cumulative": stock.Cumulative,
    "ReplayPlugin": with_plugin(plugins.ReplayPlugin, mem_size=6),
    "EWCPlugin": with_plugin(plugins.EWCPlugin, ewc_lambda=1.0),
    "AGEM": partial(stock.AGEM, patterns_per_exp=4, sample_size=12),
}
