"""Queries as samples."""

import functools
import random
import string
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.audit.features import length_slack
from ..data.features.cache import store_spans
from ..data.fingerprint import narration_text
from ..data.records import Query
from ..engine.loading import Samples
from ..errors import raise_problems
from ..models.language.frozen import FrozenLanguageModel
from ..models.language.model import PAD, Answers, Asked, pad_prompts

LETTERS = string.ascii_uppercase


def _worded(query: Query) -> tuple[str, str]:
    """The prompt and the answer. A multiple-choice question is answered with a letter."""
    if query.options:
        listed = "".join(f"\n({letter}) {option}" for letter, option in zip(LETTERS, query.options, strict=False))
        return query.question + listed, LETTERS[query.options.index(query.answer)]
    return query.question, query.answer or ", ".join(query.steps)


class QuerySamples(Samples):
    """x is `Asked` and y is `Answers`. Outside training, x holds nothing of the answer."""

    def __init__(
        self,
        queries: Sequence[Query],
        language: FrozenLanguageModel,
        frames: int,
        verbs: int,
        max_tokens: int,
        seed: int,
        start_tokens: bool = True,
    ) -> None:
        raise_problems(
            [f"{q.clip.where}: has more than 26 options. Drop some." for q in queries if len(q.options) > 26]
        )
        rng = random.Random(seed)
        self.queries = [replace(q, options=tuple(rng.sample(q.options, len(q.options)))) for q in queries]
        self._wordings, self.texts = zip(*map(_worded, self.queries), strict=True)
        self.tokenize_prompts(language, start_tokens)
        self.answers = list(map(functools.cache(language.answer), self.texts))
        raise_problems(
            [
                f"{query.clip.where}: the query takes {size} tokens, more than the limit of {max_tokens}. "
                "Shorten it, or raise ContinualVideoLanguage.max_tokens."
                for query, prompt, answer in zip(queries, self.prompts, self.answers, strict=True)
                if (size := len(prompt) + len(answer)) > max_tokens
            ]
        )
        stored, places = store_spans((query.clip for query in queries), frames, "average")
        self.values = stored.values
        self.checksum = zlib.crc32(narration_text(queries).encode(), stored.checksum)
        if further := [(query.answers, query.moments) for query in queries if query.answers or query.moments]:
            self.checksum = zlib.crc32(repr(further).encode(), self.checksum)
        self.verbs = verbs
        self.places = [places[query.clip] for query in queries]
        lengths = (stored.lengths[query.clip.file] for query in queries)
        self.bounds = [(q.clip.start, min(q.clip.stop or rows, rows)) for q, rows in zip(queries, lengths, strict=True)]
        raise_problems(
            [
                f"{query.clip.where}: the span (rows {query.moment[0]:g} to {query.moment[1]:g}) lies outside its "
                f"video or clip (rows {first} to {stop}). Correct the times."
                for query, (first, stop) in zip(queries, self.bounds, strict=True)
                if query.moment
                and not (first <= query.moment[0] < stop and query.moment[1] <= stop + length_slack(stop))
            ]
        )

    def tokenize_prompts(self, language: FrozenLanguageModel, start_tokens: bool) -> None:
        self.prompts = list(map(functools.cache(lambda text: language.prompt(text, start_tokens)), self._wordings))

    def __len__(self) -> int:
        return len(self.queries)

    def features(self, row: int) -> Tensor:
        return self.values[self.places[row]]

    def span(self, row: int) -> np.ndarray:
        """The answer's start and end as shares of the clip: [2], or [M, 2] for moments."""
        query = self.queries[row]
        first, stop = self.bounds[row]
        rows = np.array(query.moment) if query.moments is None else np.array(query.moments).reshape(-1, 2)
        return ((rows - first) / (stop - first)).clip(0, 1)

    def words(self, row: int) -> str | tuple[str, ...]:
        """See `Answers.texts`."""
        query = self.queries[row]
        return query.question if query.moments is not None else query.answers or self.texts[row]

    def __getitem__(self, row: int) -> tuple[Asked, Answers]:
        query = self.queries[row]
        first, stop = self.bounds[row]
        frames = self.values.shape[1]
        heard = [n for n in query.narrations if n.start < stop and n.stop > first]
        edges = np.linspace(first, stop, frames + 1)
        windows = np.zeros((len(heard), frames), np.float32)
        verbs = np.zeros((len(heard), self.verbs), np.float32)
        for index, narration in enumerate(heard):
            windows[index] = (edges[:-1] < narration.stop) & (edges[1:] > narration.start)
            verbs[index, list(narration.verbs)] = 1
        in_time = query.moment is not None or query.moments is not None
        target = torch.tensor(self.span(row) if in_time else self.answers[row])[None]
        follow = target if query.split == "train" and not in_time else None
        x = Asked(self.values[self.places[row]][None], torch.tensor([self.prompts[row]]), follow)
        return x, Answers(target, (self.words(row),), torch.from_numpy(windows)[None], torch.from_numpy(verbs)[None])

    def join(self, xs: Sequence[Asked], ys: Sequence[Answers]) -> tuple[Asked, Answers]:
        def padded(field: str, value: int = 0) -> Tensor:
            return pad_sequence([getattr(y, field)[0] for y in ys], batch_first=True, padding_value=value)

        y = Answers(padded("targets", PAD), tuple(y.texts[0] for y in ys), padded("windows"), padded("verbs"))
        prompts = pad_prompts([x.prompts[0] for x in xs])
        return Asked(torch.cat([x.video for x in xs]), prompts, None if xs[0].answers is None else y.targets), y
