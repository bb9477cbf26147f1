"""Continual video question answering, grounding, moment retrieval and step prediction."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from ..data.descriptions import described_queries
from ..data.layout import Layout
from ..data.questions import moment_question
from ..data.records import Query, Records
from ..errors import InputError, require_choice, require_range
from ..evaluation import moments
from ..evaluation.metrics import grounding_scores
from ..evaluation.scoring import Metric, Outcome, to_numpy
from ..models.base import AdaptedModel
from ..models.language.frozen import language_model as load_language_model
from ..models.language.model import Answers, Asked, Form, Reply, VideoLanguageModel, span_loss, token_loss
from ..models.language.spans import best_moments, best_spans, moments_loss
from ..roles import Choice
from .base import Benchmark, Folder, StreamOptions
from .blind import BlindModel
from .needs import Needs
from .predicting import Info, NewInput
from .queries import QuerySamples

MAX_FRAMES = 4096
MOMENTS_PREDICTED = 10


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _credit(guess: str, truth: str | tuple[str, ...]) -> float:
    if isinstance(truth, str):
        return _plain(guess) == _plain(truth)
    return min(sum(_plain(guess) == _plain(answer) for answer in truth) / 2, 1)


def text_accuracy(predictions: Sequence[str], targets: Sequence[str | tuple[str, ...]]) -> float:
    """Exact match, but for case and spacing. Among several people's answers, as in iVQA, each match counts half."""
    return 100 * float(np.mean([_credit(guess, truth) for guess, truth in zip(predictions, targets, strict=True)]))


def step_similarity(predictions: Sequence[str], targets: Sequence[str]) -> float:
    """100 x (1 - Levenshtein distance / the longer length), over the steps between commas."""

    def steps(text: str) -> list[str]:
        return [_plain(step) for step in text.split(",")]

    pairs = zip(predictions, targets, strict=True)
    return 100 * float(np.mean([Levenshtein.normalized_similarity(steps(guess), steps(true)) for guess, true in pairs]))


NAMES = {"text": "qa", "span": "grounding", "moments": "moments", "steps": "steps"}
METRICS = {
    "text": [Metric("acc", text_accuracy, better="higher")],
    "span": [Metric(name, grounding_scores, better="higher") for name in ("r1@0.5", "r1@0.3", "r5@0.5", "r5@0.3")],
    "moments": [Metric(name, moments.moment_scores, better="higher") for name in moments.NAMES],
    "steps": [Metric("edit", step_similarity, better="higher")],
}


class ContinualVideoLanguage(Benchmark):
    """Answer questions about video with AFD's model. It needs the `afd` extra.

    x holds the `video` [B, frames, C] and the tokens of the `prompts`, y the true answers, and the output `logits`
    and, in evaluation, the `texts` that the model wrote.

    :param data: the data folder. None is the simulated demo.
    :param answers: "text", "span", "moments" (any number of spans) or "steps".
    :param language_model: a hub name or folder of a Llama-family model, or "tiny" for a random one.
    :param frames: a clip is averaged down to this many rows, at most 4,096.
    :param max_tokens: the longest query, with its answer.
    :param hidden: the channels of the video's tokens.
    :param top: L, the affordances kept for each frame.
    :param temperature: of the softmax over affordances.
    :param affordances: False feeds the frames straight to the language model.
    :param routed: False weighs the experts equally.
    :param experts: low-rank experts in each layer.
    :param rank: each expert's first rank.
    :param max_rank: to which AFD may grow it.
    :param overlap_weight: of 1 - IoU in a span's loss.
    :param lr: the learning rate.
    :param attention_divisor: what the attention to the video adds to a layer is divided by this.
    :param start_tokens: begin a prompt as its tokenizer does, as with Llama's BOS token.
    :param steered_layers: adapt only so many of the language model's last layers. What the others make of each text is
        then computed once, and kept in up to 1 GB of memory. None adapts all.
    :param centred_router: the router reads how a question differs from the first batch's. Otherwise it cannot tell
        questions apart.
    :param questions: "labels" takes the data's own, or else words them with the segments' labels. "descriptions"
        always makes them: it seeks a segment's `text` in its whole video, or names its task and asks for its label.
    :param options: those of `Benchmark`.
    """

    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {name: {"answers": form} for form, name in NAMES.items()}
    model_class = VideoLanguageModel
    epochs = 5
    eval_batch_size = 32
    scores_training_samples = False

    def __init__(
        self,
        data: Folder = None,
        *,
        answers: Form = "text",
        language_model: Choice[str] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        frames: Choice[int] = 128,
        max_tokens: Choice[int] = 512,
        hidden: Choice[int] = 64,
        top: Choice[int] = 4,
        temperature: Choice[float] = 1.0,
        affordances: Choice[bool] = True,
        routed: Choice[bool] = True,
        experts: Choice[int] = 4,
        rank: Choice[int] = 4,
        max_rank: Choice[int] = 16,
        overlap_weight: Choice[float] = 1.0,
        lr: float = 1e-3,
        attention_divisor: Choice[float] = 4.0,
        start_tokens: Choice[bool] = True,
        steered_layers: Choice[int | None] = None,
        centred_router: Choice[bool] = True,
        questions: Literal["labels", "descriptions"] = "labels",
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("answers", answers, NAMES)
        require_choice("questions", questions, ("labels", "descriptions"))
        require_range(1, MAX_FRAMES, frames=frames)
        require_range(1, steered_layers=steered_layers)
        require_range(1, max_tokens=max_tokens, hidden=hidden, top=top, experts=experts, rank=rank)
        require_range(rank, max_rank=max_rank)
        require_range(0.01, temperature=temperature, attention_divisor=attention_divisor)
        require_range(0, lr=lr, overlap_weight=overlap_weight)
        self.name = NAMES[answers]
        self.metrics = METRICS[answers]
        self.variant = {"answers": answers}
        self.lr = lr
        self._form = answers
        self._questions = questions
        self._start_tokens = start_tokens
        self._max_tokens = max_tokens
        self._overlap_weight = overlap_weight
        self._model: dict[str, Any] = {
            "language": language_model,
            "form": answers,
            "frames": frames,
            "hidden": hidden,
            "top": top,
            "temperature": temperature,
            "affordances": affordances,
            "routed": routed,
            "experts": experts,
            "rank": rank,
            "cap": max_rank,
            "attention_divisor": attention_divisor,
            "steered_layers": steered_layers,
            "centred_router": centred_router,
        }
        super().__init__(data, **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(lambda layout: layout.queries(variant["answers"]))

    def read(self, layout: Layout) -> Records[Any]:
        if self._questions == "descriptions":
            return described_queries(self._form, layout.segments())
        return super().read(layout)

    def classes_taught(self, item: Query) -> list[int]:
        return [verb for narration in item.narrations for verb in narration.verbs]

    def load(self, items: Sequence[Query]) -> QuerySamples:
        language = load_language_model(self._model["language"])
        sizes = self._model["frames"], self.n_outputs, self._max_tokens
        return QuerySamples(items, language, *sizes, self.seed, self._start_tokens)

    def adopt(self, settings: Mapping[str, Any]) -> None:
        super().adopt(settings)
        self._start_tokens = settings.get("start_tokens", self._start_tokens)
        self.samples.tokenize_prompts(load_language_model(self._model["language"]), self._start_tokens)

    def model_arguments(self) -> dict[str, Any]:
        longest = max(len(self.samples.answers[row]) for row in self.training_rows())
        return self._model | {"width": self.samples.values.shape[2], "verbs": self.n_outputs, "max_answer": longest}

    def loss(self, output: Reply, y: Answers) -> Tensor:
        if self._form == "span":
            return span_loss(output, y, self._overlap_weight).float()
        if self._form == "moments":
            return moments_loss(output.logits, y.targets)
        return token_loss(output, y)

    def outcomes(self, output: Reply, y: Answers, rng: np.random.Generator) -> list[Outcome]:
        if self._form == "span":
            return list(zip(to_numpy(best_spans(output.logits)), to_numpy(y.targets), strict=True))
        if self._form == "moments":
            truths = [(name, true[true[:, 0] >= 0]) for name, true in zip(y.texts, to_numpy(y.targets), strict=True)]
            return list(zip(map(to_numpy, best_moments(output.logits)), truths, strict=True))
        if output.texts is None:
            raise InputError(
                "Training samples carry their answers, so they cannot be scored. Use a val or test stream."
            )
        return list(zip(output.texts, y.texts, strict=True))

    @cached_property
    def _blind(self) -> BlindModel:
        return BlindModel(self.samples, sorted(self.training_rows()))

    def _truth(self, row: int) -> Any:
        if self._form == "moments":
            return self.samples.words(row), self.samples.span(row)
        return self.samples.span(row) if self._form == "span" else self.samples.words(row)

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        return [(self._blind.answer(row), self._truth(row)) for row in rows]

    def as_scored(self, held_out: Records[Any]) -> Records[Any]:
        if self._form == "moments":
            held_out.notes.append("held-out training clips are asked for only some absent classes, which flatters map")
        return held_out

    def prediction_info(self) -> Info:
        info = super().prediction_info() | {"max_tokens": self._max_tokens, "start_tokens": self._start_tokens}
        if self._form == "moments":
            info["questions"] = sorted({query.question for query in self.items})
        return info

    @classmethod
    def predict(
        cls, model: AdaptedModel, inputs: Sequence[NewInput], info: Info, question: str | None
    ) -> list[dict[str, Any]]:
        if not question:
            raise InputError("This run answers questions. Ask one with --question.")
        if info["model"]["form"] == "moments":
            question = moment_question(question, info["questions"])
        prompt = load_language_model(info["model"]["language"]).prompt(question, info["start_tokens"])
        if len(prompt) > info["max_tokens"]:
            raise InputError(f"The question takes {len(prompt)} tokens, more than {info['max_tokens']}. Shorten it.")
        answers: list[dict[str, Any]] = []
        for new in inputs:
            reply = model(Asked(new.clip(info["model"]["frames"])[None], torch.tensor([prompt])))
            length, unit = len(new.rows) / (new.rate or 1), "seconds" if new.rate else "rows"
            if info["model"]["form"] == "moments":
                found = best_moments(reply.logits)[0][:MOMENTS_PREDICTED]
                spans, scores = found[:, :2] * length, found[:, 2].exp()
                answers.append({"spans": spans.tolist(), "scores": scores.tolist(), "unit": unit})
            elif reply.texts is None:
                spans = best_spans(reply.logits)[0] * len(new.rows) / (new.rate or 1)
                answers.append({"spans": spans.tolist(), "unit": unit})
            else:
                answers.append({"answer": reply.texts[0]})
        return answers
