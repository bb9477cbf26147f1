"""Tasks and their pieces. An experience is a whole task or, in an online stream, one piece of it."""

from collections.abc import Iterable, Sequence
from typing import Any

from avalanche.benchmarks import OnlineCLExperience
from avalanche.training import JointTraining

from ..errors import InputError
from .strategy import Strategy


def whole_task(experience: Any) -> Any:
    """None for a piece that mixes several tasks."""
    return experience.origin_experience if isinstance(experience, OnlineCLExperience) else experience


def whole_tasks(stream: Iterable[Any]) -> dict[int, Any]:
    """The tasks behind a stream, by their numbers."""
    return {task.current_experience: task for task in map(whole_task, stream) if task is not None}


def trains_on_a_piece(strategy: Strategy) -> bool:
    return isinstance(strategy.experience, OnlineCLExperience) and not isinstance(strategy, JointTraining)


def _made_so_far(stream: Any) -> Sequence[Any]:
    if isinstance(stream, Sequence):
        return stream
    return getattr(stream.exps_iter, "_already_generated", stream.exps_iter)


def _number_in_task(piece: Any) -> int:
    """Each piece keeps its number once that is known, so that the next one need not count from the start."""
    pieces = _made_so_far(piece.origin_stream)
    here = back = piece.current_experience
    while not hasattr(pieces[back], "number_in_task"):
        if back == 0 or pieces[back].is_first_subexp or whole_task(pieces[back - 1]) is not whole_task(piece):
            pieces[back].number_in_task = 0
        else:
            back -= 1
    pieces[here].number_in_task = pieces[back].number_in_task + here - back
    return pieces[here].number_in_task


def pieces_done(strategy: Strategy) -> int:
    """How many pieces of its task came before the current experience."""
    return _number_in_task(strategy.experience) if trains_on_a_piece(strategy) else 0


def starts_task(strategy: Strategy) -> bool:
    return pieces_done(strategy) == 0


def ends_task(strategy: Strategy) -> bool:
    """Avalanche does not mark a last piece that has the full size, so the pieces are counted too."""
    piece = strategy.experience
    return (
        not trains_on_a_piece(strategy) or piece.is_last_subexp or pieces_done(strategy) + 1 == piece.sub_stream_length
    )


def current_task(strategy: Strategy, method: object) -> Any:
    """The whole task in training, for a `method` that works task by task."""
    task = whole_task(strategy.experience)
    if task is None:
        raise InputError(
            f"{type(method).__name__} works task by task, and this stream's pieces belong to no task. "
            "Use split_online_stream, or a method with no tasks, such as Horizon or Avalanche's ReplayPlugin."
        )
    return task


def all_tasks(task: Any) -> list[Any]:
    """The stream of a `task`, also when training goes on from a slice of it."""
    stream = task.origin_stream
    return list(stream if getattr(stream, "slice_ids", None) is None else stream._make_slice(None))
