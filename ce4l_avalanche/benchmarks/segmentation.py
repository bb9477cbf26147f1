"""Continual temporal action segmentation."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Unpack, get_args

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.features.cache import store_timelines
from ..data.overlaps import Overlap
from ..data.records import UNLABELLED, Records, Timeline
from ..engine.loading import Samples
from ..engine.recipe import Recipe
from ..errors import InputError, require_choice, require_range, suggest
from ..evaluation import figures
from ..evaluation.confidence import Frames, sureness
from ..evaluation.scoring import Metric, Outcome, to_numpy
from ..evaluation.segmentation import runs, segmentation_scores
from ..models.base import AdaptedModel
from ..models.heads import MSTCN
from ..models.heads.contract import Head
from ..models.segmenter import PADDING_LABEL, Padded, Segmenter, segmentation_loss
from ..roles import Choice, Processing, Training
from .base import Benchmark, Folder, StreamOptions
from .clips import seconds_ahead
from .head_choice import HeadChoice
from .needs import Needs
from .predicting import Info, NewInput

PAPER_RATE = 5
TASKS_PICTURED = 8
MAX_LOOKAHEAD = 600


class TimelineSamples(Samples):
    """x is [T, C] at the stride. y is at the stride too in training, and has every frame's label otherwise."""

    def __init__(self, timelines: Sequence[Timeline], stride: int) -> None:
        stored, starts = store_timelines(timelines, stride)
        self.values = stored.values
        self.float_bytes = stored.values.element_size()
        self.checksum = stored.checksum
        self.stride = stride
        self.starts = [starts[timeline.video.features] for timeline in timelines]
        self.labels = [timeline.labels[: stored.lengths[timeline.video.features]] for timeline in timelines]
        self.training = [timeline.split == "train" for timeline in timelines]
        self.differences = [abs(len(t.labels) - stored.lengths[t.video.features]) for t in timelines]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        labels = self.labels[row]
        strided = labels[:: self.stride]
        y = torch.from_numpy((strided if self.training[row] else labels).astype(np.int64))
        return self.values[self.starts[row] : self.starts[row] + len(strided)].float(), y

    def features(self, row: int) -> Tensor:
        return self.values[self.starts[row] :][: -(-len(self.labels[row]) // self.stride)]

    def join(self, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> tuple[Tensor | Padded, Tensor]:
        x = pad_sequence(list(xs), batch_first=True)
        y = pad_sequence(list(ys), batch_first=True, padding_value=PADDING_LABEL)
        lengths = tuple(map(len, xs))
        return (x if len(set(lengths)) == 1 else Padded(x, lengths)), y


def _commonest(labels: np.ndarray) -> int:
    return int(np.bincount(labels[labels != UNLABELLED], minlength=1).argmax())


def _to_last_label(labels: np.ndarray) -> np.ndarray:
    """Without the padding, which looks like unlabelled frames at the end."""
    return labels[: np.flatnonzero(labels != UNLABELLED).max(initial=0) + 1]


def _metrics(background: int | None, last_frame: bool) -> list[Metric]:
    scores = partial(segmentation_scores, background=background, unlabelled=UNLABELLED, last_frame=last_frame)
    return [Metric(name, scores, better="higher") for name in ("acc", "edit", "f1@10", "f1@25", "f1@50", "f1@avg")]


class ContinualSegmentation(Benchmark):
    """Label every frame. x is [B, T, C], y [B, T], and the output [B, stages, T, classes].

    Under `viterbi`, each step of a path scores 10 x p(class) / sqrt(the class's frequency), plus the log probability of
    its transition. The best path is added to the output as a last stage, and training is not affected. On a barely
    trained head, it favours the rare classes. `centre` hurts where a video shows one action.

    :param data: the data folder. None is the simulated demo.
    :param stride: the model sees every stride-th row. The default is the paper's 5; for your own data it is
        whatever comes closest to the paper's 5 rows a second.
    :param background: a class, by name or index, to leave out of Edit and F1. The default is the evaluator's.
    :param evaluator: "mstcn" leaves out the class named background, and counts a video's last frame in its last
        segment. "egoexolearn" does neither. "auto" is the second on EgoExoLearn, and otherwise the first.
    :param overlap: where segments of different classes overlap, whether the one that starts "later" or the
        "shorter" one gives the label. Without it, such data is refused.
    :param lr: the learning rate.
    :param smoothing: the weight of the loss on changes between neighbouring steps.
    :param head: makes a module from [B, T, width] to [B, T, classes] or [B, stages, T, classes]. Every stage is
        trained, and the last is scored. The default is `MSTCN`.
    :param stages: of the default head.
    :param layers: in each of its stages.
    :param channels: inside its stages.
    :param centre: the share of each video's mean feature to subtract before any method sees it. True is all of it.
    :param viterbi: smooth the predictions with the counts of which class followed which in the training so far.
    :param lookahead: the most seconds after a moment that may decide its label, with the encoder's window and the
        decoding. Such a run can go live. The default is the whole video.
    :param windows_in_steps: whether the windows of Horizon and its rivals keep their steps at another `stride` than
        the default. Otherwise they keep their seconds.
    :param options: those of `Benchmark`.
    """

    name = "segmentation"
    metrics = _metrics(background=None, last_frame=False)
    model_class = Segmenter
    epochs = 150
    batch_size = 1
    eval_batch_size = 1
    default_recipe = Recipe(restart=True)
    paper_views = ("ego", "exo", "ego+exo")
    _coarseness = 1.0
    _steps_ahead: Mapping[str, int] = {}

    def __init__(
        self,
        data: Folder = None,
        *,
        stride: int | None = None,
        background: int | str | None = None,
        evaluator: Literal["auto", "mstcn", "egoexolearn"] = "auto",
        overlap: Overlap | None = None,
        lr: float = 5e-4,
        smoothing: Training[float] = 0.15,
        head: Head | None = None,
        stages: Training[int] = 4,
        layers: Training[int] = 10,
        channels: Training[int] = 64,
        centre: Processing[bool | float] = False,
        viterbi: Processing[bool] = False,
        lookahead: float | None = None,
        windows_in_steps: Choice[bool] = False,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("evaluator", evaluator, ("auto", "mstcn", "egoexolearn"))
        require_choice("overlap", overlap or "later", get_args(Overlap))
        require_range(1, stride=stride)
        require_range(0, lr=lr, smoothing=smoothing)
        require_range(0, MAX_LOOKAHEAD, lookahead=lookahead)
        require_range(0, 1, centre=centre)
        self.lr = lr
        self._processing = {"centre": float(centre), "viterbi": viterbi}
        self._stride = stride
        self._lookahead = lookahead
        self._windows_in_steps = windows_in_steps
        self._background = background
        self._evaluator = evaluator
        self._overlap = overlap
        self._smoothing = smoothing
        sizes = {"stages": stages, "layers": layers, "channels": channels}
        self._head = HeadChoice(head, MSTCN, sizes, ContinualSegmentation)
        super().__init__(data, **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(lambda layout: layout.timelines())

    def _read_layout(self) -> Records[Any]:
        self.layout.overlap = self._overlap
        return super()._read_layout()

    def classes_taught(self, item: Timeline) -> Sequence[int]:
        return item.class_ids()

    def _background_index(self) -> int | None:
        background = self.classes.index(self._background) if self._background in self.classes else self._background
        if isinstance(background, str) or not 0 <= (background or 0) < len(self.classes):
            raise InputError(f"background is {background!r}. Name a class.{suggest(str(background), self.classes)}")
        return background

    def _follow(self, usual: str) -> None:
        """Take the evaluator that was asked for, or else the `usual` one."""
        evaluator = usual if self._evaluator == "auto" else self._evaluator
        background = self._background_index()
        if background is None and evaluator == "mstcn":
            background = next((i for i, name in enumerate(self.classes) if name.casefold() == "background"), None)
        self.metrics = _metrics(background, last_frame=evaluator == "mstcn")
        self.conventions = {
            "evaluator": evaluator,
            "background": None if background is None else self.classes[background],
        }
        self.resolved = {"evaluator": evaluator}
        self.official = self.official and evaluator == self.layout.evaluator

    def adopt(self, settings: Mapping[str, Any]) -> None:
        super().adopt(settings)
        self._follow(settings.get("evaluator", self.layout.evaluator))

    def _in_steps(self, items: Sequence[Timeline], stride: int) -> dict[str, int]:
        """The model's part of the lookahead, as its argument."""
        if self._lookahead is None:
            return {}
        if self.earlier:
            return {"lookahead": self.earlier.info["model"]["lookahead"]}
        if not (rate := min(timeline.video.rate or 0 for timeline in items)):
            raise InputError(
                "A lookahead in seconds needs the features' rows a second. Add an fps column to videos.csv."
            )
        if (of_encoder := seconds_ahead(self.layout)) > self._lookahead + 1e-6:
            raise InputError(
                f"Each feature row sees {of_encoder:g} s ahead, and the lookahead is {self._lookahead:g}. "
                "Raise that, or extract with --causal."
            )
        if self.layout.extracted.extraction is None:
            self.notes.append("the lookahead takes it that a feature row has seen nothing after its own time")
        return {"lookahead": math.floor((self._lookahead - of_encoder) * rate / stride + 1e-6)}

    def make_model(self) -> AdaptedModel:
        model: Any = super().make_model()
        model.coarseness = self._coarseness
        return model

    def load(self, items: Sequence[Timeline]) -> TimelineSamples:
        self._follow(self.layout.evaluator)
        rate = min(timeline.video.rate or PAPER_RATE for timeline in items)
        usual = self.layout.stride or max(1, round(rate / PAPER_RATE))
        stride = self.earlier.info["stride"] if self.earlier else self._stride or usual
        knows_usual = self.layout.stride or all(timeline.video.rate for timeline in items)
        self._coarseness = stride / usual if knows_usual and not self._windows_in_steps else 1.0
        self._steps_ahead = self._in_steps(items, stride)
        samples = TimelineSamples(items, stride)
        if cut := np.count_nonzero(samples.differences):
            self.notes.append(
                f"{cut:,} videos differ in length from their labels, by at most {max(samples.differences)} frames, "
                "and were cut to the shorter"
            )
        self.notes += self._head.notes()
        self.official = self.official and not any(self._processing.values()) and self._lookahead is None
        return samples

    def model_arguments(self) -> dict[str, Any]:
        processing = {name: value for name, value in self._processing.items() if value}
        return {
            "width": self.samples.values.shape[1],
            "classes": self.n_outputs,
            **processing,
            **self._steps_ahead,
            **self._head.arguments(),
        }

    def shows(self, row: int) -> tuple[int, ...]:
        return ()

    def sample_class(self, row: int) -> int:
        return _commonest(self.samples.labels[row])

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        labels = y if y.shape[1] == output.shape[2] else y[:, :: self.samples.stride]
        if output.shape[-1] > self.n_outputs:  # Frames of a class that has no weights add nothing.
            output, labels = output[..., : self.n_outputs], labels.where(labels < self.n_outputs, UNLABELLED)
        return segmentation_loss(output, labels, self._smoothing)

    def outcomes(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        stride = 1 if y.shape[1] == output.shape[2] else self.samples.stride
        by_frame = (part.repeat(stride, 1) for part in sureness(output[:, -1]))
        targets = [_to_last_label(labels) for labels in to_numpy(y).astype(np.int32)]
        return [
            (Frames.of(*(part[: len(labels)] for part in video)), labels)
            for *video, labels in zip(*by_frame, targets, strict=True)
        ]

    def pool(self, rows: Sequence[int], outcomes: list[Outcome]) -> list[Outcome]:
        """Under `ByClass`, each task has some of a video's labels. Together, the video is scored once, on them all."""
        by_video: dict[str, Outcome] = {}
        for row, outcome in zip(rows, outcomes, strict=True):
            name = self.items[row].video.name
            (_, fewer), (guess, labels) = sorted([by_video.get(name, outcome), outcome], key=lambda pair: len(pair[1]))
            by_video[name] = guess, np.concatenate([np.maximum(labels[: len(fewer)], fewer), labels[len(fewer) :]])
        return list(by_video.values())

    def picture(self, outcomes: Mapping[str, Sequence[Outcome]]) -> Figure:
        strips = {}
        for task, videos in list(outcomes.items())[:TASKS_PICTURED]:
            predicted, true = videos[0]
            strips[f"{task}: true"] = true[true != UNLABELLED]
            strips[f"{task}: predicted"] = predicted[true != UNLABELLED]
        return figures.timelines(strips, self.classes)

    @cached_property
    def _commonest(self) -> int:
        return _commonest(np.concatenate([self.samples.labels[row] for row in self.training_rows()]))

    def kept_labels(self, outcome: Outcome) -> Outcome:
        return outcome

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The most frequent training class, on every frame."""
        targets = [_to_last_label(self.samples.labels[row]) for row in rows]
        return [(np.full_like(labels, self._commonest), labels) for labels in targets]

    def prediction_info(self) -> Info:
        return super().prediction_info() | {"stride": self.samples.stride}

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """Logits [T, classes]."""
        places = torch.arange(rows.shape[0], device=rows.device)
        # With a slice, torch would rule out the videos that come down to a single row, here or inside the head.
        rows = rows[places % info["stride"] == 0]
        torch._check(rows.shape[0] > 0)  # noqa: SLF001
        return model(rows[None])[0, -1][places // info["stride"]]

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        x = torch.from_numpy(np.array(new.rows[:: info["stride"]], dtype=np.float32))
        last_stage = model(x[None])[0, -1]
        labels, *sure = (part.repeat(info["stride"])[: len(new.rows)] for part in sureness(last_stage))
        unknown = model.slot.unknown(*sure)
        segments = []
        for label, start, end in zip(*(part.tolist() for part in runs(labels)), strict=True):
            seconds = {"start": start / new.rate, "end": end / new.rate} if new.rate else {}
            found = {"label": info["classes"][label], "unknown": float(unknown[start:end].mean())}
            segments.append({**seconds, "start_row": start, "end_row": end, **found})
        return {"segments": segments}
