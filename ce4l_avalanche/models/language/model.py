"""Answering a question about a clip with text, a time span, several moments or a list of steps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..base import AdaptedModel, Features, moved
from ..team import shared_out
from .affordance import AffordanceHead, Scheduler
from .frozen import language_model
from .spans import one_span_loss

Form = Literal["text", "span", "moments", "steps"]
PAD = -100
SCORES_A_FRAME = {"span": 2, "moments": 3}


class Asked(NamedTuple):
    """`video` [B, L, C] and `prompts` [B, P], padded on the left. Training also has `answers` [B, A] to follow."""

    video: Tensor
    prompts: Tensor
    answers: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "Asked":
        return moved(self, *args, **kwargs)


class Answers(NamedTuple):
    targets: Tensor
    """Tokens [B, A], or as shares of the clip, spans [B, 2] or padded moments [B, M, 2]."""
    texts: tuple[Any, ...]
    """Each answer, or a tuple of several people's. For moments, the question."""
    windows: Tensor
    """[B, S, L]: the frames of each narration."""
    verbs: Tensor
    """[B, S, V]: its verbs."""

    def to(self, *args: Any, **kwargs: Any) -> "Answers":
        return moved(self, *args, **kwargs)


class Reply(NamedTuple):
    logits: Tensor
    """[B, A, vocabulary] for tokens. [B, 2, L] for a span's first and last frame; moments add the frames between."""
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
        attention_divisor: float = 4.0,
        steered_layers: int | None = None,
        centred_router: bool = False,
        **ranks: int,
    ) -> None:
        frozen = language_model(language)
        # Without verbs the head has nothing to name, and learns an arbitrary vocabulary from the answers.
        vocabulary = verbs or 16
        inputs = vocabulary if affordances else width
        scheduler = Scheduler(
            frozen, steered_layers, centred_router, inputs, frames, hidden, attention_divisor, **ranks
        )
        super().__init__(AffordanceHead(width, hidden, vocabulary, temperature), scheduler, width)
        self.language = frozen
        self.form = form
        self.max_answer = max_answer
        self.verbs = verbs
        self.top = min(top, vocabulary)
        self.affordances = affordances
        self.routed = routed
        self.isolated = False
        if rows := SCORES_A_FRAME.get(form):
            self.head.boundaries = nn.Conv1d(hidden, rows * hidden, 3, padding=1)
            self.head.wanted = nn.Sequential(nn.LayerNorm(frozen.width), nn.Linear(frozen.width, rows * hidden))

    def encode(self, x: Asked) -> Features:
        return Features(x.video)

    def _tokens(self, video: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens [B, L, d] that the language model attends to, and log P."""
        scheduler: Any = self.head
        _, log_p = self.encoder(video)
        if self.affordances:
            best, which = (log_p.detach() if self.isolated else log_p).topk(self.top)
            shares = best.softmax(-1).to(best.dtype)
            evidence = torch.zeros_like(best[..., :1].expand_as(log_p)).scatter(-1, which, shares)
        else:
            evidence = F.normalize(video, dim=-1)
        return evidence @ scheduler.table + scheduler.time, log_p

    def decode(self, features: Features, x: Asked) -> Reply:
        scheduler: Any = self.head
        tokens, log_p = self._tokens(features.values)
        asked = scheduler.asked(self.language.pooled(x.prompts))

        def steered(work: Callable[..., Any], *inputs: Tensor) -> Any:
            def on_some(own: slice) -> Any:
                with scheduler.steering(self.language, tokens[own], asked[own], self.routed):
                    return work(*(tensor[own] for tensor in inputs))

            return shared_out(on_some, len(tokens))

        if rows := SCORES_A_FRAME.get(self.form):
            last = steered(lambda prompts: self._states(prompts)[0][:, -1], x.prompts)
            wanted = scheduler.wanted(last).unflatten(1, (rows, -1, 1))
            boundaries = scheduler.boundaries(tokens.mT).unflatten(1, (rows, -1))
            return Reply((wanted * boundaries).sum(2) / tokens.shape[-1] ** 0.5, log_p)
        if x.answers is None:
            written, logits = steered(self._write, x.prompts)
            return Reply(logits, log_p, tuple(map(self.language.text, written.tolist())))
        length, ids = x.answers.shape[1], torch.cat([x.prompts, x.answers[:, :-1]], 1)
        states = steered(lambda own: self._states(own)[0][:, -length:], ids)
        return Reply(self.language.logits(states) * (x.answers != PAD)[..., None], log_p)

    def _write(self, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """`_generate`, with every answer filled up to the same length."""
        written, logits = self._generate(prompts, self.max_answer)
        return F.pad(
            written, (0, self.max_answer - written.shape[1]), value=self.language.tokenizer.eos_token_id
        ), logits

    def shared_out_parts(self) -> list[nn.Module]:
        return [self.head]

    def own_answers(self, video: Tensor, prompts: Tensor, most: int) -> Tensor:
        """The first tokens [B, at most `most`] that it would write, padded after an answer's end."""
        scheduler: Any = self.head
        asked = scheduler.asked(self.language.pooled(prompts))
        with scheduler.steering(self.language, self._tokens(video)[0], asked, self.routed):
            written, _ = self._generate(prompts, min(most, self.max_answer))
        ends = (written == self.language.tokenizer.eos_token_id).long()
        return written.masked_fill(ends.cumsum(1) > ends, PAD)

    def _states(self, ids: Tensor, cache: Any = None, generating: bool = False) -> tuple[Tensor, Any]:
        """The last layer's [B, P, width], and the keys and values to go on from. Given those, P is 1."""
        scheduler: Any = self.head
        if scheduler.steered is not None:
            return self.language.halves(scheduler.steered).states(ids), None
        real, new = ids != PAD, slice(None if cache is None else -1, None)
        output = self.language.model.base_model(
            input_ids=ids.clamp(min=0)[:, new],
            attention_mask=real.long(),
            position_ids=(real.cumsum(1) - 1).clamp(min=0)[:, new],
            cache=cache,
            use_cache=generating,
        )
        return output.last_hidden_state, output.cache

    def _generate(self, prompts: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Greedy: the new tokens, and the logits of the last. An answer that has ended repeats its end."""
        ids, cache, end = prompts, None, self.language.tokenizer.eos_token_id
        ended = torch.zeros_like(prompts[:, :1], dtype=torch.bool)
        for _ in range(most):
            states, cache = self._states(ids, cache, generating=True)
            logits = self.language.logits(states[:, -1:])
            token = logits.argmax(-1).masked_fill(ended, end)
            ids, ended = torch.cat([ids, token], 1), token == end
            if ended.all():
                break
        return ids[:, prompts.shape[1] :], logits

    def distilled(self, output: Reply) -> tuple[Tensor, ...]:
        return (output.logits,)


def token_loss(output: Reply, y: Answers) -> Tensor:
    """Cross-entropy over the answers' tokens. Generated text has none."""
    if output.texts is not None:
        return output.logits.new_zeros(())
    return F.cross_entropy(output.logits.flatten(0, 1), y.targets.flatten(), ignore_index=PAD)


def span_loss(output: Reply, y: Answers, overlap_weight: float = 1.0) -> Tensor:
    """Cross-entropy on the first and last frame, plus `overlap_weight` x (1 - IoU) of the expected span."""
    return one_span_loss(output.logits, y.targets, overlap_weight)
