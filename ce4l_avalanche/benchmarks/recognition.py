"""Continual action recognition."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.audit.features import FeatureAudit
from ..data.footage import image_problems
from ..data.layout import Layout
from ..data.layouts.bases.stills import no_features_of
from ..data.records import Records, Segment
from ..data.video.preprocessing import Preprocessing
from ..engine.recipe import Recipe
from ..errors import InputError, require_choice, require_range
from ..evaluation.confidence import Predicted, sureness
from ..evaluation.metrics import accuracy, class_scores, detection_scores
from ..evaluation.scoring import Metric, Outcome
from ..models.base import AdaptedModel, only_classes
from ..models.heads import LinearProbe, RelationNetwork
from ..models.heads.contract import Head
from ..roles import Choice, Incidental, Training
from .backbones import BackboneChoice, picture_model, picture_settings
from .base import Folder, StreamOptions
from .clips import ClipBenchmark, ClipSamples, likeliest_classes, whole_clip
from .head_choice import HeadChoice
from .needs import Needs
from .pictures import PictureSamples, Transform, of_file
from .predicting import Info, NewInput


class OneOfTwo(Predicted):
    """0 or 1, with the model's `odds`: the logarithm of those for class 1."""

    odds: float


def _are_images(items: Sequence[Segment], layout: Layout) -> bool:
    return any(isinstance(item, Segment) and layout.image(item.video) is not None for item in items[:1])


def _find_problems(layout: Layout, records: Records[Segment], audit: FeatureAudit) -> list[str]:
    return (
        image_problems(records.items, layout) if _are_images(records.items, layout) else audit.problems(records.items)
    )


class ContinualRecognition(ClipBenchmark):
    """Classify a segment from the means of its five parts. It is not in the paper, so the settings are ours.

    x is [B, 5, C], y [B], and the output [B, classes]. The metrics are `top1`, `balanced_acc` and `macro_f1`, and
    with two classes `auc` and `ap`. With a `backbone`, x is images [B, T, 3, H, W] as uint8.

    Ridge regression has no loss, and multiplies each class's estimate by its `class_weights`. Horizon's cosine, NCM,
    SLDA and FeCAM ignore them.

    With a backbone, a clip gives an image model five frames, evenly spread, and a video model its window. Augmentation
    comes after the centre crop, must keep the image's size, and draws once for all the frames of a clip. Only
    training steps see it: routers, memories and closed-form methods get the plain image. The position embedding is
    interpolated to `image_size`. Choose a multiple of the patch, since pixels past the last whole one are not seen.

    :param data: the data folder. None is the simulated demo.
    :param lr: the learning rate.
    :param head: makes a module from [B, 5, width] to [B, classes]. The default is `RelationNetwork`, or with a
        backbone `LinearProbe`.
    :param hidden: the default head's channels for each frame.
    :param relation: its channels for each tuple of frames.
    :param class_weights: how much a sample counts in training, by the name of its class. Any other counts 1.
        "balanced" gives all classes of the stream the same total.
    :param positive: of two classes, the name of the one that `ap` looks for. The default is the second.
    :param backbone: learn from images or raw clips, through a ViT that is named as for `ce4l extract`, or through
        a `models.Backbone` class. The next six settings need one.
    :param weights: its file, as for `ce4l extract --weights`.
    :param image_size: the side of its images, in pixels. The default is the backbone's.
    :param preprocessing: a `data.Preprocessing` in place of the backbone's own.
    :param augment: torchvision's v2 transforms for training. They get uint8 images, and must keep their size.
    :param augment_batches: draw each of those once for a whole batch, and not for each sample.
    :param train_backbone: train all its weights. Otherwise it is frozen, and runs do not store it.
    :param options: those of `Benchmark`.
    """

    name = "recognition"
    metrics: Sequence[Metric] = (Metric("top1", accuracy, better="higher"),)
    default_recipe = Recipe(restart=True)
    masks_classes = True

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 0.001,
        head: Head | None = None,
        hidden: Training[int] = 256,
        relation: Training[int] = 128,
        class_weights: Choice[Literal["balanced"] | Mapping[str, float] | None] = None,
        positive: str | int | None = None,
        backbone: BackboneChoice | None = None,
        weights: Incidental[str | Path | None] = None,
        image_size: int | None = None,
        preprocessing: Preprocessing | None = None,
        augment: Training[Sequence[Transform] | None] = None,
        augment_batches: Training[bool] = False,
        train_backbone: Training[bool] = False,
        **options: Unpack[StreamOptions],
    ) -> None:
        self._class_weights = class_weights
        self._positive = positive
        self._pictures = picture_settings(
            backbone, weights, image_size, preprocessing, augment, augment_batches, train_backbone
        )
        head = head or (LinearProbe if self._pictures else None)
        sizes = {"hidden": hidden, "relation": relation}
        super().__init__(data, lr, HeadChoice(head, RelationNetwork, sizes, ContinualRecognition), **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(lambda layout: layout.segments(), _find_problems)

    def files_of(self, item: Segment) -> list[Path]:
        return [item.video.footage] if self._pictures else super().files_of(item)

    def load(self, items: Sequence[Segment]) -> ClipSamples | PictureSamples:
        if self.metrics is ContinualRecognition.metrics and type(self).outcomes is ContinualRecognition.outcomes:
            by_class = [Metric(name, class_scores, better="higher") for name in ("balanced_acc", "macro_f1")]
            self.metrics = [*self.metrics, *by_class, *self._detection_metrics()]
        if self._pictures:
            return self._pictures.load(items, self.layout, dict(self.earlier.info) if self.earlier else {})
        if _are_images(items, self.layout):
            raise no_features_of(self.layout.root)
        return self._clips(items, torch.tensor([segment.label for segment in items]), "average")

    def _detection_metrics(self) -> list[Metric]:
        if len(self.classes) != 2:
            if self._positive is not None:
                raise InputError(f"positive names one of two classes, and this data has {len(self.classes):,}.")
            return []
        positive = self.classes[1] if self._positive is None else str(self._positive)
        require_choice("positive", positive, self.classes)
        if self._positive is None:
            self.notes.append(f"ap looks for the class {positive!r}. ContinualRecognition.positive can name the other")
        scores = partial(self._detection, positive)
        return [Metric(name, scores, better="higher") for name in ("auc", "ap")]

    def _detection(self, positive: str, predictions: Sequence[int], targets: Sequence[int]) -> dict[str, float]:
        """A guess that saw no video has no odds, and so ranks all samples alike."""
        sign = 1 if positive == self.classes[1] else -1
        odds = [sign * getattr(predicted, "odds", 0.0) for predicted in predictions]
        return detection_scores(odds, [self.classes[target] == positive for target in targets])

    def _class_counts(self) -> Counter[str]:
        """Of the training samples, with those of the runs that this one goes on from."""
        counts = Counter(self.earlier.info.get("class_counts", {}) if self.earlier else {})
        new = (rows for task, rows in self.rows["train"].items() if not (self.earlier and task in self.earlier.tasks))
        return counts + Counter(self.classes[self.items[row].label] for rows in new for row in rows)

    def prediction_info(self) -> Info:
        counts = {"class_counts": dict(self._class_counts())} if self._class_weights == "balanced" else {}
        pictures = {"reads_video": True, "extraction": None, "pictures": self.samples.facts} if self._pictures else {}
        return super().prediction_info() | counts | pictures

    @cached_property
    def _weights(self) -> Tensor | None:
        """[classes]"""
        if self._class_weights is None:
            return None
        if self._class_weights == "balanced":
            counts = self._class_counts()
            weights = {name: counts.total() / (len(counts) * count) for name, count in counts.items()}
        elif isinstance(self._class_weights, Mapping):
            weights = {str(name): weight for name, weight in self._class_weights.items()}
        else:
            raise InputError(f"class_weights is {self._class_weights!r}. Give 'balanced', or a dict by class name.")
        for name, weight in weights.items():
            require_choice("A class in class_weights", name, self.classes)
            require_range(0, **{f"The weight of {name!r}": weight})
        if not any(weights.get(name, 1) for name in self.classes):
            raise InputError("Every class has the weight 0, so nothing would be learned. Raise one.")
        return torch.tensor([float(weights.get(name, 1)) for name in self.classes])

    def model_arguments(self) -> dict[str, Any]:
        weights = {} if self._weights is None else {"class_weights": self._weights[: self.n_outputs].tolist()}
        return super().model_arguments() | weights | (self._pictures.arguments(self.samples) if self._pictures else {})

    @classmethod
    def model_from(cls, arguments: dict[str, Any]) -> AdaptedModel:
        return picture_model(arguments) if "backbone" in arguments else super().model_from(arguments)

    def _new_model(self) -> AdaptedModel:
        return picture_model(self.model_arguments(), self.samples.backbone) if self._pictures else super()._new_model()

    def sample_class(self, row: int) -> int:
        return self.items[row].label

    def shows(self, row: int) -> tuple[int, ...]:
        return (self.items[row].label,)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        if self.design.stream.one_pass and output.requires_grad:
            output = only_classes(output, y)
        if self._weights is None:
            return self._cross_entropy(output, y)
        self._weights = self._weights.to(output.device)
        return self._cross_entropy(output, F.one_hot(y, len(self._weights)) * self._weights)

    def outcomes(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        kind = OneOfTwo if output.shape[1] == 2 else Predicted
        predicted = [kind.of(*sample) for sample in zip(*sureness(output), strict=True)]
        if kind is OneOfTwo:
            for sample, odds in zip(predicted, (output[:, 1] - output[:, 0]).tolist(), strict=True):
                vars(sample)["odds"] = odds
        return list(zip(predicted, y.tolist(), strict=True))

    def make_model(self) -> AdaptedModel:
        model = super().make_model()
        model.one_class = self.samples[0][1].ndim == 0  # A subclass may have other targets.
        return model

    def kept_labels(self, outcome: Outcome) -> Outcome:
        return outcome

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The most frequent training class of the whole stream."""
        counts = Counter(self.sample_class(row) for row in sorted(self.training_rows()))
        commonest, _ = counts.most_common(1)[0]
        return [(commonest, self.sample_class(row)) for row in rows]

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """Logits [classes]."""
        if info.get("pictures"):
            raise InputError("A run with a backbone takes pictures, and cannot be exported. Use load_run(RUN).model.")
        return model(whole_clip(rows))[0]

    @classmethod
    def sample_of(cls, new: NewInput, info: Info) -> Tensor:
        """The x of one `new` file: rows [5, C], or images [T, 3, H, W]. `info` is what `prediction_info` gave."""
        return of_file(new.path, new.rate, info["pictures"]) if info.get("pictures") else new.clip()

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        logits = model(cls.sample_of(new, info)[None])[0]
        return likeliest_classes(logits, info["classes"]) | {
            "unknown": float(model.slot.unknown(*sureness(logits)[1:]))
        }
