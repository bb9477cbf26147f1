"""Which samples go into which stream."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...data.columns import Columns
from ...data.layout import Layout
from ...data.records import SPLITS, Item, Records
from ...errors import InputError, UnavailableError
from ...results import StreamKey
from .base import chosen, natural
from .by_class import ByClass, require_classes
from .design import Design
from .earlier import Earlier
from .sampling import ByTask, blurred, few_shots

Rows = dict[StreamKey, ByTask]
"""stream -> task -> places in a list of items."""
TRAIN = StreamKey("train")
SHARED = "held out"
"""Names the one column of a split whose samples belong to no task. It counts from the first task on."""


@dataclass
class Plan:
    tasks: list[str]
    views: list[str]
    task_views: dict[str, list[str]]
    items: list[Item]
    """Every sample that a run on these tasks can use, whatever views it trains on."""
    streams: Rows
    shared_splits: list[str]
    """Those whose samples belong to no task."""
    held_out_tasks: dict[int, str]
    """For each place in those splits, the task that the stream gave it, which is never trained on."""
    has_usual_tasks: bool
    """Whether the tasks are those of the data's default stream, in any order."""
    notes: list[str] = field(default_factory=list)


def _views(wanted: str, known: list[str], source: object) -> list[str]:
    names = chosen("view", [view.strip().lower() for view in wanted.split("+")], known, source)
    return [view for view in known if view in names]


def _training_views(records: Records[Item], source: object, views: str | None) -> list[str]:
    known = sorted({item.view for item in records.items if item.split == "train"}, key=natural)
    if not known:
        raise UnavailableError(f"{source}: has no training sample for this scenario. Mark some videos as train.")
    return known if views is None else _views(views, known, source)


def _task_name(task: str | int, known: list[str]) -> str:
    """3 means "task3", unless a task is called "3"."""
    return f"task{task}" if isinstance(task, int) and str(task) not in known else str(task)


def _order(assigned: Records[Item], design: Design, views: list[str], source: object) -> list[str]:
    known = sorted({item.task for item in assigned.items}, key=natural)
    if design.tasks is not None:
        return chosen("task", [_task_name(task, known) for task in design.tasks], known, source)
    order = list(assigned.tasks or ())
    if len(set(order)) < len(order) or not order:
        raise InputError(f"The stream {design.stream.title} gives the tasks {order}. Give at least one, each once.")
    return [task for task in order if task in views] if design.by_view else order


def _shared_splits(records: Records[Item], earlier: Earlier | None) -> list[str]:
    """Where no task has samples of a held-out split, as when tasks are people, all tasks share that split."""
    tasks_of = {split: {item.task for item in records.items if item.split == split} for split in SPLITS}
    tasks_of["train"].update(earlier.tasks if earlier else ())
    return [split for split in SPLITS if tasks_of[split] and tasks_of[split].isdisjoint(tasks_of["train"])]


def _with_shared_splits(records: Records[Item], shared: list[str], earlier: Earlier | None) -> Records[Item]:
    trained = {item.task for item in records.items if item.split == "train"}.union(earlier.tasks if earlier else ())
    items = [replace(item, task=SHARED) if item.split in shared else item for item in records.items]
    return replace(records, items=items, tasks=[task for task in records.tasks or () if task in trained])


def _places(items: Sequence[Item], views_of: Mapping[str, Sequence[str]], shared: list[str]) -> Rows:
    """`views_of` has the tasks in the stream, each with the views that it trains on."""
    places: Rows = defaultdict(lambda: defaultdict(list))
    for place, item in enumerate(items):
        if item.split != "train":
            included = item.task in views_of or item.split in shared
            places[StreamKey(item.split, item.view, None if included else "excluded")][item.task].append(place)
        elif item.view in views_of[item.task]:
            places[TRAIN][item.task].append(place)
    return places


def _streams(places: Rows, order: list[str], shared: list[str], source: object) -> Rows:
    keys = sorted(places, key=lambda key: (bool(key.kind), str(key)))
    if [key for key in keys if not key.kind] == [TRAIN]:
        raise UnavailableError(f"{source}: has no val or test sample for this scenario. Hold out some videos.")
    streams = {}
    for key in keys:
        tasks = sorted(places[key], key=natural) if key.kind or key.split in shared else order
        streams[key] = {task: places[key][task] for task in tasks}
    return streams


def _gaps(streams: Rows) -> list[str]:
    return [
        f"{key} has no sample of {', '.join(empty)}, so its means cover the other tasks"
        for key, by_task in streams.items()
        if key != TRAIN and (empty := [task for task, rows in by_task.items() if not rows])
    ]


def across_views(streams: Rows) -> Rows:
    """`val` and `test`: each task's samples of all views together."""
    joined: Rows = {}
    for key, by_task in streams.items():
        if key.view and not key.kind:
            for task, rows in by_task.items():
                joined.setdefault(StreamKey(key.split), {}).setdefault(task, []).extend(rows)
    return joined


def plan_streams(
    records: Records[Item],
    layout: Layout,
    design: Design | None = None,
    earlier: Earlier | None = None,
    files_of: Callable[[Item], list[Path]] = lambda _: [],
) -> Plan:
    """`files_of` is asked for the samples of an `earlier` run's tasks, whose files may be gone."""
    design = design or Design()
    source = layout.root
    if strange := {item.split for item in records.items} - set(SPLITS):
        raise InputError(f"{source}: has the split {min(strange)!r}. Write train, val or test.")
    views = _training_views(records, source, design.views)
    later_views = views if design.later_views is None else _views(design.later_views, views, "later_views")
    stream = design.stream.after(earlier.tasks).with_videos(earlier.videos_by_task()) if earlier else design.stream
    notes: list[str] = []
    usable = records
    if records.official and records.tasks and not design.has_own_tasks:
        usable = replace(records, items=[item for item in records.items if item.task in records.tasks])
        notes.append(f"the stream has only the samples of the benchmark's {', '.join(records.tasks)}")
    columns = Columns(layout)
    assigned = stream.assign(usable, columns, design.order_seed)
    if earlier and isinstance(stream, ByClass) and stream.revisit:
        assigned = earlier.with_new_samples(assigned, columns)
    notes += [note for note in assigned.notes if note not in records.notes]
    given_tasks = [item.task for item in assigned.items]
    if shared := _shared_splits(assigned, earlier):
        notes.append(
            f"no task has {' or '.join(shared)} samples of its own, so all of those are scored after each task"
        )
        assigned = _with_shared_splits(assigned, shared, earlier)
    task_of = {id(item): task for item, task in zip(assigned.items, given_tasks, strict=True) if item.split in shared}

    order = new = _order(assigned, design, views, source)
    items = assigned.items
    if earlier:
        new = earlier.new_among(order, source)
        order = [*earlier.tasks, *new]
        items, gone = earlier.kept(items, shared, columns, files_of)
        notes += gone
    items = [item for item in items if item.split != "train" or item.task in order]
    views_of = {task: later_views if number else views for number, task in enumerate(order)}
    views_of |= {task: list(trained) for task, trained in (earlier.views if earlier else {}).items()}
    places = _places(items, views_of, shared)
    if empty := [task for task in new if not places[TRAIN].get(task)]:
        raise InputError(
            f"{source}: task {empty[0]!r} has no training video in {'+'.join(views_of[empty[0]])}. Add one to the "
            "training split, or list the tasks to use with --bind 'Run.tasks=[...]' (in Python, tasks=[...])."
        )

    streams = _streams(places, order, shared, source)
    notes += _gaps(across_views(streams) if design.by_view else streams)
    if design.shots:
        require_classes(replace(records, items=items), "shots")
        streams[TRAIN], short = few_shots(streams[TRAIN], items, design.shots, design.seed)
        notes += short
    if design.blur:
        streams[TRAIN] = blurred(streams[TRAIN], design.blur, design.seed)
    if design.by_view:
        views = sorted(order, key=natural)
        views_of = {task: [task] for task in order}
    usual_tasks = records.tasks or {item.task for item in records.items}
    is_usual = design.is_usual and set(order) == set(usual_tasks)
    held_out_tasks = {place: task_of[id(item)] for place, item in enumerate(items) if item.split in shared}
    return Plan(order, views, views_of, items, streams, shared, held_out_tasks, is_usual, notes)
