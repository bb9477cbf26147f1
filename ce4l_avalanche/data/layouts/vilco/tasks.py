"""ViLCo's rules for its tasks, as its scripts split_nlq.py and split_mq.py apply them."""

from collections import Counter
from collections.abc import Sequence

from sklearn.feature_extraction.text import TfidfVectorizer

from .annotations import Clip

TASKS = 5
CLASSES_A_TASK = 22
FULL_AT = {"train": (450, 250), "val": (650, 350)}
"""The clips, of both splits together, at which a task is full as a clip's first choice and as its second."""
CLIPS_A_CLASS = 5


def nearest_template(question: str, templates: Sequence[str]) -> str:
    """By the cosine of their TF-IDF vectors. Of equals, the last wins."""
    vectors = TfidfVectorizer().fit_transform([question, *templates])
    cosines = (vectors[1:] @ vectors[0].T).toarray()[:, 0]
    return templates[cosines.argsort(kind="stable")[-1]]


def template_name(template: str) -> str:
    """Such as "Where did I put X", for "Place: Where did I put X?"."""
    return " ".join(template.rpartition(":")[2].replace("/", " or ").replace("?", " ").split())


def _choices(clip: Clip) -> list[int]:
    counts = Counter(moment.label // CLASSES_A_TASK for moment in clip.moments)
    return sorted(range(TASKS), key=lambda task: -counts[task])


def _spread(clips: Sequence[Clip]) -> dict[str, int]:
    task_of = {}
    sizes = Counter[int]()
    for clip in sorted(clips, key=lambda clip: _choices(clip)[0]):
        choices = _choices(clip)
        with_room = (task for task, limit in zip(choices, FULL_AT[clip.split], strict=False) if sizes[task] < limit)
        task_of[clip.name] = next(with_room, choices[2])
        sizes[task_of[clip.name]] += 1
    return task_of


def ends_inside(clip: Clip, start: float, end: float) -> bool:
    return clip.seconds is None or max(start, end) < clip.seconds


def moment_tasks(clips: Sequence[Clip]) -> dict[str, int]:
    """Each clip's task: the one with most of its moments, or another if that is full. Rare classes then fetch clips."""
    clips = [clip for clip in clips if clip.moments]
    task_of = _spread(clips)
    shown = Counter[tuple[str, int]]()
    for clip in clips:
        kept = {label for label, start, end in clip.moments if ends_inside(clip, start, end)}
        shown.update((clip.split, label) for label in kept if label // CLASSES_A_TASK == task_of[clip.name])
    for label in range(TASKS * CLASSES_A_TASK):
        task = label // CLASSES_A_TASK
        having = [clip for clip in clips if any(moment.label == label for moment in clip.moments)]
        for split in FULL_AT:
            elsewhere = [clip.name for clip in having if clip.split == split and task_of[clip.name] != task]
            task_of |= dict.fromkeys(elsewhere[: max(0, CLIPS_A_CLASS - shown[split, label])], task)
    return task_of
