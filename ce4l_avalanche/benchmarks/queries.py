"""Queries as samples, and the answers of a model that sees no video."""

import random
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.features.audit import length_slack
from ..data.features.cache import store_spans
from ..data.fingerprint import narration_text
from ..data.records import Query
from ..engine.loading import Samples
from ..errors import raise_problems
from ..models.language.frozen import FrozenLanguageModel
from ..models.language.model import PAD, SPANS, Answers, Asked, pad_prompts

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
    ) -> None:
        raise_problems(
            [f"{q.clip.where}: has more than 26 options. Drop some." for q in queries if len(q.options) > 26]
        )
        rng = random.Random(seed)
        self.queries = [replace(q, options=tuple(rng.sample(q.options, len(q.options)))) for q in queries]
        prompts, self.texts = zip(*map(_worded, self.queries), strict=True)
        self.prompts = [language.prompt(text) for text in prompts]
        self.answers = [language.answer(text) for text in self.texts]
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

    def __len__(self) -> int:
        return len(self.queries)

    def span(self, row: int) -> np.ndarray:
        """The answer's start and end as shares of the clip."""
        first, stop = self.bounds[row]
        return ((np.array(self.queries[row].moment) - first) / (stop - first)).clip(0, 1)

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
        target = torch.tensor(self.span(row) if query.moment else self.answers[row])[None]
        follow = target if query.split == "train" and not query.moment else None
        x = Asked(self.values[self.places[row]][None], torch.tensor([self.prompts[row]]), follow)
        return x, Answers(target, (self.texts[row],), torch.from_numpy(windows)[None], torch.from_numpy(verbs)[None])

    def join(self, xs: Sequence[Asked], ys: Sequence[Answers]) -> tuple[Asked, Answers]:
        def padded(field: str, value: int = 0) -> Tensor:
            return pad_sequence([getattr(y, field)[0] for y in ys], batch_first=True, padding_value=value)

        y = Answers(padded("targets", PAD), tuple(y.texts[0] for y in ys), padded("windows"), padded("verbs"))
        prompts = pad_prompts([x.prompts[0] for x in xs])
        return Asked(torch.cat([x.video for x in xs]), prompts, None if xs[0].answers is None else y.targets), y


class BlindModel:
    """Answers from the words alone.

    It ranks options by logistic regression on their TF-IDF and relative length. Other questions get what is
    commonest among the training questions most like them.
    """

    def __init__(self, samples: QuerySamples, train: Sequence[int]) -> None:
        self.samples = samples
        queries = samples.queries
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row in train:
            self.rows[queries[row].question].append(row)
        self.words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]")
        self.known = self.words.fit_transform(list(self.rows))
        if choices := [queries[row] for row in train if len(set(queries[row].options)) > 1]:
            self.option_words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2))
            self.option_words.fit([option for query in choices for option in query.options])
            correct = [option == query.answer for query in choices for option in query.options]
            self.ranker = LogisticRegression(max_iter=1000).fit(self._describe(choices), correct)

    def _describe(self, queries: Sequence[Query]) -> object:
        lengths = [np.log([1 + len(option) for option in query.options]) for query in queries]
        relative = np.concatenate([np.stack([size - size.mean(), size == size.max()], 1) for size in lengths])
        return hstack([self.option_words.transform([o for query in queries for o in query.options]), relative])

    def answer(self, row: int) -> str | np.ndarray:
        query = self.samples.queries[row]
        if query.options and hasattr(self, "ranker"):
            return LETTERS[self.ranker.decision_function(self._describe([query])).argmax()]
        likeness = (self.known @ self.words.transform([query.question]).T).toarray()[:, 0]
        groups = list(self.rows.values())
        ranked = [groups[index] for index in np.argsort(-likeness, kind="stable")[:SPANS]]
        if not query.moment:
            return Counter(self.samples.texts[similar] for similar in ranked[0]).most_common(1)[0][0]
        similar = ranked[0] if len(ranked[0]) >= SPANS else [row for group in ranked for row in group]
        return _covering(np.stack([self.samples.span(row) for row in similar[:200]]))


def _covering(spans: np.ndarray) -> np.ndarray:
    """Five of the spans, each in turn the one that overlaps most of those not yet matched."""
    shared = (np.minimum.outer(spans[:, 1], spans[:, 1]) - np.maximum.outer(spans[:, 0], spans[:, 0])).clip(min=0)
    lengths = spans[:, 1] - spans[:, 0]
    matches = 3 * shared > np.add.outer(lengths, lengths)  # An IoU above 0.5.
    chosen = []
    for _ in range(SPANS):
        chosen.append(matches.sum(1).argmax())
        matches = matches & ~matches[chosen[-1]]
    return spans[chosen]
