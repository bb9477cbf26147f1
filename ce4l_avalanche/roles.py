"""What a setting is for. It is declared once, on the argument, as in `stride: Annotated[int, Role.PROBLEM] = 5`."""

from enum import Flag, auto
from typing import Annotated, Any, TypeVar

from .parts import constructors


class Role(Flag):
    """What a setting is for. Declare it on the argument, as in `hidden: Annotated[int, Role.CHOICE] = 64`.

    Without one, a scenario's, stream's or layout's argument is `PROBLEM`, and any other part's is `CHOICE`.
    Whatever the part, `head` is `CHOICE | TRAINING`, and `lr` and `max_lr` are that and `GOES_ON`.

    - `PROBLEM` defines the data, the stream or the scoring. Only runs that agree in it share a table.
    - `CHOICE` is a choice of model or training. Only these can be tuned.
    - `REPEAT` is a seed, an order or the training views, by which reports average and pair the runs.
    - `RECORD` changes how much is recorded, and neither the model nor its final scores.
    - `INCIDENTAL` changes no result, so it may change when a run resumes.

    Add any of these with `|`:

    - `GOES_ON` may be set anew by `ce4l run --from`.
    - `ROUTING` may change after training, in `ce4l routers`.
    - `PROCESSING` is pre- or post-processing. Reports name a method that has it where its scenario has it off.
    - `TRAINING` matters only to gradient steps, so reports do not list it for a method that takes none.
    - `METHOD` belongs to the method, and not to what all methods share. A run adds it by itself.
    """

    PROBLEM = auto()
    CHOICE = auto()
    REPEAT = auto()
    RECORD = auto()
    INCIDENTAL = auto()
    GOES_ON = auto()
    ROUTING = auto()
    PROCESSING = auto()
    TRAINING = auto()
    METHOD = auto()

    def words(self) -> list[str]:
        """As run.json has it."""
        return [str(part.name).lower() for part in self]


T = TypeVar("T")
Choice = Annotated[T, Role.CHOICE]
Training = Annotated[T, Role.CHOICE | Role.TRAINING]
Incidental = Annotated[T, Role.INCIDENTAL]
Routing = Annotated[T, Role.CHOICE | Role.ROUTING]
Processing = Annotated[T, Role.CHOICE | Role.PROCESSING]

LEARNING_RATE = Role.CHOICE | Role.GOES_ON | Role.TRAINING
_RESERVED = {"lr": LEARNING_RATE, "max_lr": LEARNING_RATE, "head": Role.CHOICE | Role.TRAINING}
"""Arguments that mean one thing in every part, also in torch's, which cannot declare it."""


def role_of(part: Any, argument: str, usual: Role) -> Role:
    """That which the `part` or its nearest base class declares, or else the `usual` one for its kind."""
    hints = (own[argument].annotation for own, _ in constructors(part) if argument in own)
    declared = (note for hint in hints for note in getattr(hint, "__metadata__", ()) if isinstance(note, Role))
    role = next(declared, _RESERVED.get(argument, usual))
    if not role & (Role.PROBLEM | Role.CHOICE | Role.REPEAT | Role.RECORD | Role.INCIDENTAL):
        role |= usual
    return role | (usual & Role.METHOD)
