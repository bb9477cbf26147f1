"""Continual video question answering, grounding and step prediction."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn

from ..data.layout import Layout
from ..data.loading import Samples
from ..data.records import Query, Records
from ..data.store import resample
from ..errors import InputError, require_choice, require_range
from ..evaluation.metrics import grounding_scores
from ..evaluation.scorer import Outcome, Scorer, to_numpy
from ..models.base import AdaptedModel
from ..models.language import language_model as load_language_model
from ..models.video_language import Answers, Asked, Form, Reply, best_spans, span_loss, token_loss
from .base import Benchmark, Folder, NewInput, StreamOptions
from .queries import BlindModel, QuerySamples
from .streams import Plan

NAMES = {"text": "qa", "span": "grounding", "steps": "steps"}


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


class TextScorer(Scorer):
    """Exact match, but for case and spacing."""

    metrics = ("acc",)

    def read(self, output: Reply, y: Answers, rng: np.random.Generator) -> list[Outcome]:
        if output.texts is None:
            raise InputError(
                "Training samples carry their answers, so they cannot be scored. Use a val or test stream."
            )
        return list(zip(output.texts, y.texts, strict=True))

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return super().score([*map(_plain, predictions)], [*map(_plain, targets)])


class StepScorer(TextScorer):
    """100 x (1 - Levenshtein distance / the longer length), over the steps between commas."""

    metrics = ("edit",)

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        guesses, truths = ([[*map(_plain, text.split(","))] for text in texts] for texts in (predictions, targets))
        return {"edit": 100 * float(np.mean([*map(Levenshtein.normalized_similarity, guesses, truths)]))}


class SpanScorer(Scorer):
    metrics = ("r1@0.5", "r1@0.3", "r5@0.5", "r5@0.3")

    def read(self, output: Reply, y: Answers, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(to_numpy(best_spans(output.logits)), to_numpy(y.targets), strict=True))

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return grounding_scores(np.stack(predictions), np.stack(targets))


class ContinualVideoLanguage(Benchmark):
    """Answer questions about video with AFD's model. It needs the `afd` extra. For other arguments see `Benchmark`.

    :param answers: "text", "span" or "steps".
    :param language_model: a hub name or folder of a Llama-family model, or "tiny" for a random one.
    :param frames: a clip is averaged down to this many rows.
    :param top: L, the affordances kept for each frame. `temperature` is their softmax's.
    :param affordances: False feeds the frames straight to the language model.
    :param routed: False weighs the experts equally.
    :param rank: each expert's first rank. AFD may grow it to `max_rank`.
    :param overlap_weight: of 1 - IoU in a span's loss.
    """

    epochs, batch_size, eval_batch_size = 5, 16, 32
    _samples: QuerySamples

    def __init__(
        self,
        data: Folder = None,
        *,
        answers: Form = "text",
        language_model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        frames: int = 128,
        max_tokens: int = 512,
        hidden: int = 64,
        top: int = 4,
        temperature: float = 1.0,
        affordances: bool = True,
        routed: bool = True,
        experts: int = 4,
        rank: int = 4,
        max_rank: int = 16,
        overlap_weight: float = 1.0,
        lr: float = 1e-3,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("answers", answers, NAMES)
        require_range(1, frames=frames, max_tokens=max_tokens, hidden=hidden, top=top, experts=experts, rank=rank)
        require_range(rank, max_rank=max_rank)
        require_range(0.01, temperature=temperature)
        require_range(0, lr=lr, overlap_weight=overlap_weight)
        self._language = load_language_model(language_model)
        self._max_tokens, self._overlap_weight, self._lr = max_tokens, overlap_weight, lr
        self.name, self.scorer = (
            NAMES[answers],
            {"text": TextScorer, "span": SpanScorer, "steps": StepScorer}[answers](),
        )
        self.model = {"kind": "VideoLanguageModel", "language": language_model, "form": answers, "frames": frames}
        self.model |= {"hidden": hidden, "top": top, "temperature": temperature, "affordances": affordances}
        self.model |= {"routed": routed, "experts": experts, "rank": rank, "cap": max_rank}
        super().__init__(data, **options)

    def _read(self, layout: Layout) -> Records[Query]:
        return layout.queries(self.model["form"])

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        verbs = len(self.classes)
        samples = QuerySamples(self._items, self._language, self.model["frames"], verbs, self._max_tokens, self.seed)
        longest = max(len(samples.answers[row]) for rows in plan.streams["train"].values() for row in rows)
        self.model |= {"width": samples.values.shape[2], "verbs": verbs, "max_answer": longest}
        return samples, samples.checksum

    def _loss(self, output: Reply, y: Answers) -> Tensor:
        return span_loss(output, y, self._overlap_weight).float() if self.name == "grounding" else token_loss(output, y)

    @cached_property
    def _blind(self) -> BlindModel:
        return BlindModel(self._samples, sorted(self._training_rows()))

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        truth = self._samples.span if self.name == "grounding" else self._samples.texts.__getitem__
        return [(self._blind.answer(row), truth(row)) for row in rows]

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam([{"params": model.parameters(), "protocol": {}}], lr=self._lr)

    def _recipe(self) -> dict[str, Any]:
        return super()._recipe() | {"max_tokens": self._max_tokens}

    @classmethod
    def _predict(
        cls, model: AdaptedModel, recipe: dict[str, Any], inputs: Sequence[NewInput], question: str | None
    ) -> list[dict[str, Any]]:
        if not question:
            raise InputError("This run answers questions. Ask one with --question.")
        prompt, answers = load_language_model(recipe["model"]["language"]).prompt(question), []
        if len(prompt) > recipe["max_tokens"]:
            raise InputError(f"The question takes {len(prompt)} tokens, more than {recipe['max_tokens']}. Shorten it.")
        for new in inputs:
            video = torch.from_numpy(resample(new.rows, recipe["model"]["frames"], "average"))
            reply = model(Asked(video[None], torch.tensor([prompt])))
            if reply.texts is None:
                spans = best_spans(reply.logits)[0] * len(new.rows) / (new.rate or 1)
                answers.append({"spans": spans.tolist(), "unit": "seconds" if new.rate else "rows"})
            else:
                answers.append({"answer": reply.texts[0]})
        return answers
