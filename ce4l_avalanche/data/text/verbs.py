"""Verbs in the words of a query. They stand in for transcripts, from which AFD's paper takes its weak labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ..features.containers import MAX_FEATURE_ROWS
from ..records import Narration, Query, Records

_VERBS = """
add apply arrange attach bake blow boil break browse brush build carry catch chop clean climb close collect comb
converse cook count cover cry cut dance dig dismantle draw drill drink drive drop dry eat enter exercise exit fall feed
fight fill fix fly fold fry give grab hang harvest hit hold hug insert interact iron jump keep kick kiss knead laugh
leave lie lift load look make mark measure mix move open pack paint pay peel pick place plant play point pour prepare
press pull push put race rake read remove repair ride rinse roll run scrub see serve sew shake shoot sing sit skate ski
sleep slice smile smoke speak spread squeeze stand stir surf sweep swim take talk taste throw tie touch trim turn use
walk wash watch water wave wear weigh wipe write
"""
_IRREGULAR = """
ate:eat blew:blow broke:break built:build caught:catch drank:drink drew:draw drove:drive dug:dig fed:feed fell:fall
flew:fly fought:fight gave:give held:hold hung:hang kept:keep lying:lie made:make paid:pay ran:run rode:ride sang:sing
sat:sit saw:see shook:shake shot:shoot slept:sleep spoke:speak stood:stand swam:swim swept:sweep taken:take threw:throw
took:take tying:tie wore:wear wrote:write
"""


@cache
def _verb_of_form() -> dict[str, str]:
    """Some of these forms are not English, and so never match."""
    forms: dict[str, str] = {}
    for verb in _VERBS.split():
        stems = (verb, verb.removesuffix("e"), verb + verb[-1], re.sub("y$", "i", verb))
        forms |= {stem + ending: verb for stem in stems for ending in ("es", "ed", "ing")}
    forms |= {verb + ending: verb for verb in _VERBS.split() for ending in ("", "s")}
    return forms | dict(pair.split(":") for pair in _IRREGULAR.split())


def verbs_in(text: str) -> list[str]:
    """The common verbs of action in an English text, in their plain form. Some are nouns there."""
    forms = _verb_of_form()
    return sorted({forms[word] for word in re.findall("[a-z]+", text.lower()) if word in forms})


def _stretches(query: Query) -> Sequence[tuple[float, float]]:
    """The rows that a query's words describe."""
    if query.moments is not None:
        return query.moments
    return [query.moment or (0, MAX_FEATURE_ROWS)]


def narrate_by_their_words(records: Records[Query]) -> None:
    """Make the training queries' verbs the classes, and give each of those queries its own as narrations."""
    said = [verbs_in(f"{q.question} {q.answer}") if q.split == "train" else [] for q in records.items]
    records.classes = sorted({verb for verbs in said for verb in verbs})
    numbers = {verb: number for number, verb in enumerate(records.classes)}
    for index, (query, verbs) in enumerate(zip(records.items, said, strict=True)):
        if labels := tuple(numbers[verb] for verb in verbs):
            heard = tuple(Narration(int(start), int(stop) + 1, labels) for start, stop in _stretches(query))
            records.items[index] = replace(query, narrations=heard)
