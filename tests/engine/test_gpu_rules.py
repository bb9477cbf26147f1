"""What runs on a GPU, under the rules of a second device. With the mark `gpu`, the same on a real one."""

from functools import partial

import numpy as np
import pytest
import torch
from avalanche.benchmarks import split_online_stream
from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from avalanche.training import plugins as stock
from pytest import approx
from small_pictures import timm_binds, write_images
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from ce4l_avalanche import benchmarks, training
from ce4l_avalanche.benchmarks import Acceleration
from ce4l_avalanche.engine.epoch import prefetched
from ce4l_avalanche.engine.randomness import repeatable
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint
from ce4l_avalanche.models import heads
from ce4l_avalanche.models.slots import mixing

from footage import data_folder
from helpers import (
    CLOSED_FORM,
    OURS,
    ROOT,
    SCENARIOS,
    interrupt_at,
    make,
    results,
    run_arguments,
    run_stream,
    same,
)
from pretend_gpu import Stream

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument", "ignore:later tasks bring")


def train_and_watch(gpu, data, scenario, method, **options):
    """The waits and the operations inside the epochs of a two-task run, which is scored too."""
    torch.manual_seed(0)
    benchmark = SCENARIOS[scenario](data, **options)
    strategy = make(OURS[method], benchmark, epochs=1 + (scenario == "segmentation"), device="cuda")
    waits, operations = gpu.watch_epochs(strategy)
    with repeatable():
        scores = run_stream(strategy, benchmark)["scores"]["test_ego"]
    assert all(parameter.is_cuda for parameter in strategy.model.parameters())
    assert all(0 <= entry["final"] <= 100 for entry in scores.values())
    return waits, operations


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        *(("segmentation", {"head": head}) for head in (heads.EDTCN, heads.MSTCNPlus, heads.ASFormer)),
        ("segmentation", {"centre": True, "viterbi": True}),
        *(("recognition", {"head": head}) for head in (heads.LinearProbe, heads.AttentiveProbe)),
    ],
)
@pytest.mark.slow
def test_every_head_is_deterministic_and_never_waits(gpu, even_data, scenario, options, monkeypatch):
    plain = {"segmentation": benchmarks.ContinualSegmentation, "recognition": benchmarks.ContinualRecognition}
    monkeypatch.setitem(SCENARIOS, scenario, plain[scenario])
    waits, operations = train_and_watch(gpu, even_data, scenario, "joint", tasks=["a"], **options)
    assert operations and not waits


class Faulty(nn.Linear):
    def __init__(self, width, outputs, fault):
        super().__init__(width, outputs)
        self.fault = fault

    def forward(self, x):
        return super().forward(self.fault(x).mean(1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(x.shape[-1]), "same device"),
        (lambda x: x * float(np.asarray(x).max()), "to numpy"),
        (lambda x: F.adaptive_avg_pool1d(x.mT, 2).mT, "deterministic"),
    ],
)
def test_the_device_refuses_a_planted_fault(gpu, even_data, fault, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        train_and_watch(gpu, even_data, "recognition", "finetune", head=partial(Faulty, fault=fault))


@pytest.mark.parametrize(
    "fault", [lambda x: x / x.max().item(), lambda x: x + x[x > 0].mean(), lambda x: x + torch.ones(1).to(x.device)]
)
def test_the_device_counts_a_planted_wait(gpu, even_data, fault):
    waits, _ = train_and_watch(gpu, even_data, "recognition", "finetune", head=partial(Faulty, fault=fault))
    assert len(waits) == 6 and all("test_gpu_rules.py" in wait for wait in waits)  # Two tasks of three batches.


def test_the_cpu_keeps_its_savings(even_data, monkeypatch):
    monkeypatch.setattr(mixing, "_mix_gathered", None)
    benchmark = SCENARIOS["skill"](even_data)
    strategy = make(training.L2P, benchmark)
    strategy.train(benchmark.train_stream[0])
    pairs, _ = benchmark.samples.batch(torch.arange(6))
    assert len(pairs.clips) < pairs.members.numel()


def test_a_batch_is_copied_while_the_one_before_it_trains(gpu, even_data, monkeypatch):
    copied = []

    class Count(SupervisedPlugin):
        def before_training_epoch(self, strategy, **kwargs):
            gpu.uploads.clear()

        def before_forward(self, strategy, **kwargs):
            copied.append(list(gpu.uploads))

    benchmark = SCENARIOS["recognition"](even_data)
    make(Naive, benchmark, device="cuda", plugins=[Count()]).train(benchmark.train_stream[0])
    assert copied == [[True] * 6, [True] * 9, [True] * 9]  # x, y and the task labels of two batches, then of three.

    monkeypatch.setattr(Stream, "wait_stream", lambda *_: None)
    with pytest.raises(RuntimeError, match="may still be copying"):
        next(prefetched([[torch.ones(2)]], torch.device("cuda")))[0].sum()


@pytest.mark.parametrize("method", ["l2p", "derpp", "ewc", "vista", "joint"])
@pytest.mark.parametrize("scenario", ["skill_tl", "segmentation"])
@pytest.mark.parametrize("options", [{}, {"resident": True, "fused": True}])
@pytest.mark.slow
def test_the_gpus_path_learns_what_the_cpus_does(gpu, even_data, scenario, method, options, monkeypatch):
    """The pool is larger than a batch can use, so some of its adapters must rest."""
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)
    monkeypatch.setattr(heads.mstcn, "half_mask", torch.ones_like)
    kind = partial(training.L2P, pool_size=8, top_k=1) if method == "l2p" else OURS[method]
    outputs = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        benchmark = SCENARIOS[scenario](even_data, **{"noise": 0} if scenario == "skill_tl" else {})
        benchmark.criterion.acceleration = Acceleration(**options)
        strategy = make(kind, benchmark, epochs=3, batch=2, device=device)
        for stage in [benchmark.train_stream] if kind is JointTraining else benchmark.train_stream:
            strategy.train(stage)
        # The softmax over time cancels this bias, so its gradient is rounding noise, which Adam scales up.
        learned = [p for name, p in strategy.model.named_parameters() if "attention" not in name]
        outputs.append(torch.cat([parameter.detach().cpu().flatten() for parameter in learned]))
    assert (benchmark.samples.resident or benchmark.samples).device.type == ("cuda" if options else "cpu")
    assert outputs[1].tolist() == approx(outputs[0].tolist(), abs=2e-5)


@pytest.mark.parametrize(
    ("scenario", "method"),
    [
        *(("recognition", method) for method in ("derpp", "ewc", "lwf", "l2p", "sprompt", "er_ace")),
        *[("segmentation", "vista"), ("skill_rn", "er"), ("association", "lwf"), ("qa", "afd")],
    ],
)
@pytest.mark.slow
def test_a_deterministic_run_resumes_and_predicts(any_gpu, even_data, tmp_path, ce4l, monkeypatch, scenario, method):
    more = ["--device=cuda", "--bind=Run.deterministic=True", "--bind=Run.batch_size=24"]
    whole, broken = (run_arguments(scenario, method, even_data, tmp_path / name, *more) for name in ("whole", "broken"))
    ce4l(*whole)
    assert results(tmp_path / "whole")["cost"]["device"] != "cpu" and not torch.are_deterministic_algorithms_enabled()
    state = read_checkpoint(tmp_path / "whole/checkpoint.safetensors")
    interrupt_at(state["clock"]["train_iterations"], monkeypatch)
    ce4l(*broken, "--bind=Run.checkpoint_minutes=0", code=130)
    assert "Resuming after 1 tasks and 1 epochs" in ce4l(*broken)
    assert same(state["model"], read_checkpoint(tmp_path / "broken/checkpoint.safetensors")["model"])
    assert results(tmp_path / "whole")["scores"] == results(tmp_path / "broken")["scores"]

    files = [even_data / f"features/t0_ego{take}.npy" for take in range(3)]
    question = "What happens first?" if scenario == "qa" else None
    answers = [load_run(tmp_path / "whole", device=d).predict(files, question=question) for d in ("cpu", "cuda")]
    for on_cpu, on_gpu in zip(*answers, strict=True):
        assert on_cpu.keys() == on_gpu.keys() and on_cpu.get("label") == on_gpu.get("label")


@pytest.mark.parametrize("method", sorted(CLOSED_FORM))
@pytest.mark.slow
def test_a_closed_form_run_reopens_on_a_gpu(any_gpu, even_data, tmp_path, ce4l, method):
    small = ["--bind=RanPACPlugin.size=64"] * (method == "ranpac")
    for device in ("cpu", "cuda"):
        arguments = run_arguments("segmentation", method, even_data, tmp_path / device, f"--device={device}", *small)
        ce4l(*arguments)
    (tmp_path / "cuda/results.json").unlink()
    assert "Resuming after 2 tasks" in ce4l(*arguments)
    finals = [results(tmp_path / device)["scores"]["test_ego"]["acc"]["final"] for device in ("cpu", "cuda")]
    assert finals[1] == approx(finals[0], abs=2)
    ce4l("predict", tmp_path / "cuda", even_data / "features/t0_ego0.npy", "--device=cuda", "--out", tmp_path / "out")


@pytest.mark.parametrize("encoder", ["footage:BarReader", "footage:WindowReader"])
def test_extraction_on_a_gpu(any_gpu, tmp_path, ce4l, encoder):
    root = data_folder(tmp_path / "data", ["a", "b"])
    for device in ("cpu", "cuda"):
        ce4l("extract", root, f"--encoder={encoder}", f"--device={device}", f"--features={tmp_path / device}")
    assert np.load(tmp_path / "cuda/b.npy") == approx(np.load(tmp_path / "cpu/b.npy"), rel=1e-2)


def test_deterministic_reaches_the_model(gpu, even_data, tmp_path, ce4l, monkeypatch):
    pooled = lambda self, x: self.last(F.adaptive_avg_pool1d(self.first(x).mT, 1)[:, :8, 0])  # noqa: E731
    monkeypatch.setattr(heads.RelationNetwork, "forward", pooled)
    ce4l(*run_arguments("recognition", "finetune", even_data, tmp_path / "free", "--device=cuda"))
    more = ["--device=cuda", "--bind=Run.deterministic=True"]
    with pytest.raises(RuntimeError, match="deterministic implementation"):
        ce4l(*run_arguments("recognition", "finetune", even_data, tmp_path / "strict", *more))


SHIPPED = sorted(file.stem for file in (ROOT / "gin/methods").glob("*.gin"))


@pytest.mark.parametrize("method", SHIPPED)
@pytest.mark.slow
def test_every_shipped_method_runs_from_the_command_line(any_gpu, even_data, tmp_path, ce4l, method):
    more = [
        "--device=cuda",
        "--bind=Acceleration.resident=True",
        *["--bind=RanPACPlugin.size=64"] * (method == "ranpac"),
    ]
    data = even_data
    if method in ("lora", "vista_prompt", "l2p_prompt", "dualprompt", "coda_prompt"):
        data, more = write_images(tmp_path / "data", range(4)), ["--device=cuda", *timm_binds(tmp_path)]
    ce4l(*run_arguments("qa" if method == "afd" else "recognition", method, data, tmp_path / "run", *more, epochs=1))
    found = results(tmp_path / "run")
    assert found["cost"]["device"] != "cpu" and found["headline"]["value"] is not None


def resident(data):
    benchmark = SCENARIOS["recognition"](data)
    benchmark.criterion.acceleration = Acceleration(resident=True)
    return benchmark


@pytest.mark.parametrize("plugin", [training.EWCPlugin, partial(stock.AGEMPlugin, 4, 12)])
def test_resident_features_never_reach_a_worker(any_gpu, even_data, plugin):
    benchmark = resident(even_data)
    strategy = make(Naive, benchmark, device="cuda", plugins=[plugin()])
    strategy.train(benchmark.train_stream, num_workers=1)
    assert benchmark.samples.resident.values.is_cuda and strategy.clock.train_iterations == 6


def test_resident_features_are_never_pinned(any_gpu, even_data):
    benchmark = resident(even_data)
    strategy = make(Naive, benchmark, device="cuda")
    strategy.train(split_online_stream(benchmark.train_stream, experience_size=16))
    assert benchmark.samples.resident.values.is_cuda and strategy.clock.train_iterations == 6


@pytest.mark.parametrize(("options", "message"), [({"pin_memory": True}, "cannot pin"), ({"num_workers": 1}, "forked")])
@pytest.mark.slow
def test_the_device_refuses_a_loader_of_its_tensors(gpu, options, message):
    with pytest.raises(RuntimeError, match=message):
        list(DataLoader(torch.ones(4, 2).cuda(), **options))


class Recurrent(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.gru = nn.GRU(width, outputs, batch_first=True)

    def forward(self, x):
        return self.gru(x)[0][:, -1]


@pytest.mark.parametrize("plugin", [training.EWCPlugin, partial(stock.EWCPlugin, 1.0), stock.RWalkPlugin])
def test_importances_of_a_recurrent_head(any_gpu, even_data, plugin):
    benchmark = SCENARIOS["recognition"](even_data, head=Recurrent)
    strategy = make(Naive, benchmark, device="cuda", plugins=[plugin()])
    strategy.train(benchmark.train_stream)
    assert torch.backends.cudnn.enabled
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        strategy.model.eval()(torch.ones(1, 5, 12).cuda()).sum().backward()
