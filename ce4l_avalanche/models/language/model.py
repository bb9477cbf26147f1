"""Answering a question about a clip with text, a time span or a list of steps."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..base import AdaptedModel, Features, moved
from .affordance import AffordanceHead, Scheduler
from .frozen import language_model

Form = Literal["text", "span", "steps"]
PAD = -100
SPANS = 5


class Asked(NamedTuple):
    """`video` [B, L, C] and `prompts` [B, P], padded on the left. Training also has `answers` [B, A] to follow."""

    video: Tensor
    prompts: Tensor
    answers: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "Asked":
        return moved(self, *args, **kwargs)


class Answers(NamedTuple):
    targets: Tensor
    """Tokens [B, A], or spans [B, 2] as shares of the clip."""
    texts: tuple[str, ...]
    windows: Tensor
    """[B, S, L]: the frames of each narration."""
    verbs: Tensor
    """[B, S, V]: its verbs."""

    def to(self, *args: Any, **kwargs: Any) -> "Answers":
        return moved(self, *args, **kwargs)


class Reply(NamedTuple):
    logits: Tensor
    """[B, A, vocabulary] for tokens, or [B, 2, L] for a span's first and last frame."""
    affordances: Tensor
    """log P [B, L, V]"""
    texts: tuple[str, ...] | None = None
    """What was generated, when there was no answer to follow."""


def pad_prompts(prompts: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(prompts), batch_first=True, padding_value=PAD, padding_side="left")


class VideoLanguageModel(AdaptedModel):
    """The affordance head (`encoder`) turns frames into tokens, and the scheduler (`head`) steers the language model.

    With `isolated`, which AFD sets, the answer's loss stops at the tokens. Otherwise it trains both parts.
    """

    solvable = False
    classifies = False

    def __init__(
        self,
        language: str,
        form: Form,
        width: int,
        verbs: int,
        frames: int,
        max_answer: int,
        hidden: int,
        top: int,
        temperature: float,
        affordances: bool,
        routed: bool,
        **ranks: int,
    ) -> None:
        frozen = language_model(language)
        # Without verbs the head has nothing to name, and learns an arbitrary vocabulary from the answers.
        vocabulary = verbs or 16
        scheduler = Scheduler(frozen, vocabulary if affordances else width, frames, hidden, **ranks)
        super().__init__(AffordanceHead(width, hidden, vocabulary, temperature), scheduler, width)
        self.language = frozen
        self.form = form
        self.max_answer = max_answer
        self.verbs = verbs
        self.top = min(top, vocabulary)
        self.affordances = affordances
        self.routed = routed
        self.isolated = False
        if form == "span":
            self.head.boundaries = nn.Conv1d(hidden, 2 * hidden, 3, padding=1)
            self.head.wanted = nn.Sequential(nn.LayerNorm(frozen.width), nn.Linear(frozen.width, 2 * hidden))

    def encode(self, x: Asked) -> Features:
        return Features(x.video)

    def decode(self, features: Features, x: Asked) -> Reply:
        scheduler: Any = self.head
        _, log_p = self.encoder(features.values)
        if self.affordances:
            best, which = (log_p.detach() if self.isolated else log_p).topk(self.top)
            evidence = torch.zeros_like(best[..., :1].expand_as(log_p)).scatter(
                -1, which, best.softmax(-1).to(best.dtype)
            )
        else:
            evidence = F.normalize(features.values, dim=-1)
        tokens = evidence @ scheduler.table + scheduler.time
        with scheduler.steering(self.language, tokens, x.prompts, self.routed):
            if self.form == "span":
                wanted = scheduler.wanted(self._states(x.prompts).last_hidden_state[:, -1]).unflatten(1, (2, -1, 1))
                boundaries = scheduler.boundaries(tokens.mT).unflatten(1, (2, -1))
                return Reply((wanted * boundaries).sum(2) / tokens.shape[-1] ** 0.5, log_p)
            if x.answers is None:
                return self._generate(x.prompts, log_p)
            states = self._states(torch.cat([x.prompts, x.answers[:, :-1]], 1)).last_hidden_state
            logits = self.language.model.get_output_embeddings()(states[:, -x.answers.shape[1] :])
            return Reply(logits * (x.answers != PAD)[..., None], log_p)

    def _states(self, ids: Tensor, cache: Any = None, generating: bool = False) -> Any:
        real, new = ids != PAD, slice(None if cache is None else -1, None)
        return self.language.model.base_model(
            input_ids=ids.clamp(min=0)[:, new],
            attention_mask=real.long(),
            position_ids=(real.cumsum(1) - 1).clamp(min=0)[:, new],
            cache=cache,
            use_cache=generating,
        )

    def _generate(self, prompts: Tensor, log_p: Tensor) -> Reply:
        """Greedy, up to the length of the longest training answer."""
        ids, cache, end = prompts, None, self.language.tokenizer.eos_token_id
        for _ in range(self.max_answer):
            output = self._states(ids, cache, generating=True)
            logits = self.language.model.get_output_embeddings()(output.last_hidden_state[:, -1:])
            ids, cache = torch.cat([ids, logits.argmax(-1)], 1), output.cache
            if (ids[:, prompts.shape[1] :] == end).any(1).all():
                break
        return Reply(logits, log_p, tuple(map(self.language.text, ids[:, prompts.shape[1] :].tolist())))

    def distilled(self, output: Reply) -> tuple[Tensor, ...]:
        return (output.logits,)


def token_loss(output: Reply, y: Answers) -> Tensor:
    """Cross-entropy over the answers' tokens. Generated text has none."""
    if output.texts is not None:
        return output.logits.new_zeros(())
    return F.cross_entropy(output.logits.flatten(0, 1), y.targets.flatten(), ignore_index=PAD)


def span_loss(output: Reply, y: Answers, overlap_weight: float = 1.0) -> Tensor:
    """Cross-entropy on the first and last frame, plus `overlap_weight` x (1 - IoU) of the expected span."""
    frames = output.logits.shape[-1]
    start, end = (y.targets * frames).unbind(1)
    bounds = torch.stack([(start + 1e-3).floor(), (end - 1e-3).ceil() - 1], 1).long().clamp(0, frames - 1)
    first, last = (output.logits.softmax(-1) @ torch.arange(frames).to(output.logits)).unbind(1)
    shared = (torch.minimum(last + 1, end) - torch.maximum(first, start)).clamp(min=0)
    overlap = shared / ((last + 1 - first).clamp(min=0) + end - start - shared)
    entropy = F.cross_entropy(output.logits.flatten(0, 1), bounds.flatten())  # A GPU repeats only the flat form.
    return 2 * entropy + overlap_weight * (1 - overlap).mean()


def best_spans(logits: Tensor) -> Tensor:
    """[B, 2, L] -> the five likeliest spans [B, 5, 2] as shares of the clip, no two with an IoU above 0.5."""
    frames = logits.shape[-1]
    first, last = torch.triu_indices(frames, frames, device=logits.device)
    scores, chosen = logits[:, 0, first] + logits[:, 1, last], []
    for _ in range(SPANS):
        best = scores.argmax(1, keepdim=True)
        chosen.append(torch.cat([first[best], last[best] + 1], 1))
        shared = (torch.minimum(last, last[best]) + 1 - torch.maximum(first, first[best])).clamp(min=0)
        scores = scores.masked_fill(3 * shared > last - first + last[best] - first[best] + 2, -torch.inf)
    return torch.stack(chosen, 1).double() / frames
