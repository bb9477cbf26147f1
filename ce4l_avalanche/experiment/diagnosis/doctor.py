"""`ce4l doctor`: what is installed, and whether a GPU computes what the CPU does."""

import itertools
import platform
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from torch import Tensor

from ... import __version__, benchmarks
from ...benchmarks import Acceleration, Benchmark
from ...engine.randomness import seed_everything
from ...engine.strategy import Strategy
from ...errors import first_line, require_choice
from ...evaluation import ce4l_evaluator
from ...models.base import distilled

STEPS = 8
TOLERANCE = 0.02
"""By default a GPU's convolutions keep only 10 bits of each number."""
BF16_TOLERANCE = 0.25
SPEED_UPS = [field.name for field in fields(Acceleration)]
_LIBRARIES = ("avalanche-lib", "torch", "torchvision", "numpy", "gin-config", "av", "transformers", "tensorboard")
_SCENARIOS: dict[str, tuple[type[Benchmark], dict[str, Any]]] = {
    "segmentation": (benchmarks.ContinualSegmentation, {}),
    "skill": (benchmarks.ContinualSkill, {}),
    "anticipation": (benchmarks.ContinualAnticipation, {}),
    "planning": (benchmarks.ContinualPlanning, {}),
    "recognition": (benchmarks.ContinualRecognition, {}),
    "association": (benchmarks.ContinualAssociation, {}),
    "qa": (benchmarks.ContinualVideoLanguage, {"language_model": "tiny"}),
    "grounding": (benchmarks.ContinualVideoLanguage, {"language_model": "tiny", "answers": "span"}),
    "moments": (benchmarks.ContinualVideoLanguage, {"language_model": "tiny", "answers": "moments"}),
}


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten().float().cpu() for tensor in tensors])


class _Probe(SupervisedPlugin):
    """Keeps the first step's output and gradient, and every step's loss and time."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[Tensor] = []
        self.moments: list[float] = []

    def before_forward(self, strategy: Strategy, **kwargs: Any) -> None:
        strategy.model.eval()  # Dropout draws other numbers on each device.

    def after_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        if not self.losses:
            self.output = _flat(distilled(strategy.model, strategy.mb_output))
            self.gradient = _flat([p.grad for p in strategy.model.parameters() if p.grad is not None])

    def after_training_iteration(self, strategy: Strategy, **kwargs: Any) -> None:
        self.losses.append(strategy.loss.detach())
        if strategy.device.type == "cuda":
            torch.cuda.synchronize()
        self.moments.append(time.perf_counter())
        if len(self.losses) == STEPS:
            strategy.stop_training()


@dataclass
class Trial:
    """A few steps of fine-tuning, or of joint training, on the demo."""

    values: dict[str, Tensor]
    ms: float

    @classmethod
    def of(cls, scenario: str, device: str, speed_up: str | None = None, joint: bool = False) -> "Trial":
        kind, options = _SCENARIOS[scenario]
        seed_everything(0)
        benchmark = kind(**options)
        benchmark.criterion.acceleration = Acceleration(**{speed_up: True} if speed_up else {})
        model, probe = benchmark.make_model(), _Probe()
        strategy = (JointTraining if joint else Naive)(
            model=model,
            optimizer=benchmark.make_optimizer(model),
            criterion=benchmark.criterion,
            train_mb_size=benchmark.batch_size,
            train_epochs=STEPS,
            device=device,
            plugins=[probe],
            evaluator=ce4l_evaluator(benchmark),
        )
        if joint:  # As a run does, it first scores the untrained model.
            strategy.eval(benchmark.streams[next(iter(benchmark.stream_tasks))])
        strategy.train(benchmark.train_stream if joint else benchmark.train_stream[0])
        seconds = statistics.median(later - earlier for earlier, later in itertools.pairwise(probe.moments))
        return cls({"output": probe.output, "gradient": probe.gradient, "loss": _flat(probe.losses)}, 1000 * seconds)

    def differences(self, reference: "Trial") -> dict[str, float]:
        """Each as a share of the reference's norm. One that is not a number counts as infinite."""
        shares = {
            name: (self.values[name] - wanted).norm() / wanted.norm().clamp(min=1e-12)
            for name, wanted in reference.values.items()
        }
        return {name: float(share.nan_to_num(torch.inf, torch.inf)) for name, share in shares.items()}


def _installed(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"


def surroundings() -> Iterator[str]:
    yield f"ce4l_avalanche {__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield ", ".join(f"{name} {_installed(name)}" for name in _LIBRARIES)
    yield f"CPU: {platform.machine()}, {torch.get_num_threads()} threads"
    yield f"CUDA in this build of torch: {torch.version.cuda or 'none'}"
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        free, total = (size / 2**30 for size in torch.cuda.mem_get_info(number))
        yield f"GPU {number}: {torch.cuda.get_device_name(number)}, {free:.1f} of {total:.1f} GiB free"


def _row(scenario: str, setting: str, ms: str, speed: str, verdict: str) -> str:
    return f"{scenario:<14}{setting:<15}{ms:>10}{speed:>8}  {verdict}"


def _examine(scenario: str, settings: Sequence[tuple[str, str | None]], joint: bool) -> Iterator[tuple[str, bool]]:
    """A row for each (device, speed-up), and whether it is in order. The first is the CPU's, which sets the answer."""
    plain: dict[str, Trial] = {}
    for device, speed_up in settings:
        setting = " + ".join(filter(None, [device, speed_up, "joint" * joint]))
        try:
            trial = Trial.of(scenario, device, speed_up, joint)
        except Exception as error:  # Whatever it is, the report should go on.
            yield _row(scenario, setting, "-", "-", f"FAILED: {type(error).__name__}: {first_line(error)}"), False
            if speed_up is None:
                return
            continue
        plain.setdefault(device, trial)
        name, difference = max(trial.differences(plain["cpu"]).items(), key=lambda pair: pair[1])
        agrees = difference <= (BF16_TOLERANCE if speed_up == "bf16" else TOLERANCE)
        verdict = f"{'ok' if agrees else 'MISMATCH'}: the {name} differs by {difference:.2%}"
        if trial is plain["cpu"]:
            verdict = "ok" if agrees else f"MISMATCH: the {name} is not a number"
        speed = plain[device if speed_up else "cpu"].ms / trial.ms
        yield _row(scenario, setting, f"{trial.ms:.1f}", f"{speed:.2f}x", verdict), agrees


def doctor(device: torch.device, scenarios: Sequence[str] | None, speed_ups: Sequence[str] | None) -> bool:
    """Print the report. Returns whether all is in order."""
    for scenario in scenarios or ():
        require_choice("--scenarios", scenario, _SCENARIOS)
    for speed_up in speed_ups or ():
        require_choice("--speed-ups", speed_up, SPEED_UPS)
    settings: list[tuple[str, str | None]] = [("cpu", None)]
    if device.type == "cuda":
        settings += [("cuda", name) for name in (None, *(SPEED_UPS if speed_ups is None else speed_ups))]
    print(*surroundings(), sep="\n")
    print(f"\n{STEPS} steps of fine-tuning on the simulated demo, and last of joint training, without dropout.")
    if device.type == "cuda":
        print("Results are compared with the CPU's. Speed is against the CPU, and for a speed-up against plain cuda.")
    else:
        print("No GPU is in use, so nothing is compared and no speed-up is timed.")
    print(_row("Scenario", "Device", "ms a step", "Speed", "Result"))
    faults = 0
    with warnings.catch_warnings(action="ignore"):
        names = list(scenarios or _SCENARIOS)
        for scenario, joint in [*((name, False) for name in names), (names[0], True)]:
            for row, in_order in _examine(scenario, settings[:2] if joint else settings, joint):
                print(row, flush=True)
                faults += not in_order
    print(f"\nRows that failed or do not match: {faults}." if faults else "\nAll is in order.")
    return not faults
