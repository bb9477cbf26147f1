"""The answers of a model that reads the question and sees no video."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from ..data.records import Query
from ..models.language.spans import MOMENTS, SPANS
from .queries import LETTERS, QuerySamples

SPANS_WEIGHED = 200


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
        self._by_word = self.words.fit_transform(list(self.rows)).T.tocsr()
        self._groups = list(self.rows.values())
        self._answers: dict[str, str | np.ndarray] = {}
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
        if query.question not in self._answers:
            self._answers[query.question] = self._from_similar(query)
        return self._answers[query.question]

    def _from_similar(self, query: Query) -> str | np.ndarray:
        likeness = (self.words.transform([query.question]) @ self._by_word).toarray()[0]
        if query.moment:
            ranked = [self._groups[index] for index in np.argsort(-likeness, kind="stable")[:SPANS]]
            similar = ranked[0] if len(ranked[0]) >= SPANS else [row for group in ranked for row in group]
            return _covering(np.stack([self.samples.span(row) for row in similar[:SPANS_WEIGHED]]), SPANS)
        nearest = self._groups[likeness.argmax()]
        if query.moments is None:
            return Counter(self.samples.texts[row] for row in nearest).most_common(1)[0][0]
        seen = np.concatenate([self.samples.span(row) for row in nearest])[:SPANS_WEIGHED]
        spans = np.array(list(dict.fromkeys(map(tuple, _covering(seen, MOMENTS))))) if len(seen) else seen
        return np.column_stack([spans, -np.arange(len(spans))])


def _covering(spans: np.ndarray, count: int) -> np.ndarray:
    """So many of the spans, each in turn the one that overlaps most of those not yet matched."""
    shared = (np.minimum.outer(spans[:, 1], spans[:, 1]) - np.maximum.outer(spans[:, 0], spans[:, 0])).clip(min=0)
    lengths = spans[:, 1] - spans[:, 0]
    matches = 3 * shared > np.add.outer(lengths, lengths)  # An IoU above 0.5.
    chosen = []
    for _ in range(count):
        chosen.append(matches.sum(1).argmax())
        matches = matches & ~matches[chosen[-1]]
    return spans[chosen]
