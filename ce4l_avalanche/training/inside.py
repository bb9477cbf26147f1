"""The common parts of the methods that work inside a frozen backbone."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..engine.strategy import Strategy, model_of
from ..engine.tasks import all_tasks, current_task, trains_on_a_piece, whole_tasks
from ..errors import InputError, require_choice, require_range
from ..models.pictures import Inside, PictureEncoder
from .adapters import task_name
from .base import Method

Boundaries = Literal["tasks", "even"]


def optimise_inside(strategy: Strategy) -> None:
    """Give the strategy's optimiser those parameters inside the backbone that it lacks."""
    inside = model_of(strategy).encoder.inside.to(strategy.device)
    known = {parameter for group in strategy.optimizer.param_groups for parameter in group["params"]}
    strategy.optimizer.param_groups[0]["params"] += [p for p in inside.parameters() if p not in known]


def put_inside(strategy: Strategy, kind: type[Inside], **arguments: Any) -> Any:
    """Returns what is in the backbone, which is made unless it is there."""
    encoder = model_of(strategy).encoder
    if type(encoder.inside) is Inside:
        encoder.inside = kind(**arguments)
        optimise_inside(strategy)
    if type(encoder.inside) is not kind:
        raise InputError("The backbone already holds another method's prompts or LoRA. Use one, on a new model.")
    return encoder.inside


class InsideMethod(Method):
    """What it puts inside is part of the model, and trains with the head under the strategy's optimiser."""

    def require_model(self, model: nn.Module) -> None:
        encoder, name = getattr(model, "encoder", None), type(self).__name__
        if not isinstance(encoder, PictureEncoder):
            raise InputError(f"{name} works inside a backbone. Use recognition, with ContinualRecognition.backbone.")
        if encoder.trained is not None:
            raise InputError(f"{name} needs a frozen backbone. Turn ContinualRecognition.train_backbone off.")

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        optimise_inside(strategy)


class Prompts(Inside):
    """A subclass writes `choose`, and `new_part` if it has parameters for each task. Only the newest of those train."""

    is_read = False
    """Whether the head reads the prompt's own output."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.parts = nn.ModuleList()
        self.penalty: Tensor | float = 0.0
        """Of the last batch in training."""
        for _ in arguments.get("tasks", ()):
            self._grow()

    def new_part(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def choose(self, query: Tensor) -> dict[int, Tensor]:
        """[B, width] -> each block's prompt [B, L, C]. A sample's prompts depend on its own query alone."""
        raise NotImplementedError

    def _grow(self) -> None:
        self.parts.requires_grad_(False).zero_grad()
        with torch.no_grad():
            self.parts.append(nn.ParameterDict(self.new_part()))

    def begin(self, task: str) -> None:
        self.arguments["tasks"].append(task)
        self._grow()

    def every(self, name: str) -> Tensor:
        """One parameter of all the parts, joined on its first axis."""
        return torch.cat([part[name] for part in self.parts])  # type: ignore[index]

    def uniform(self, *shape: int) -> Tensor:
        """Prompts as they start, [*shape, C]."""
        return torch.empty(*shape, self.arguments["token_width"]).uniform_(*self.arguments["start"])

    def forward(self, encoder: PictureEncoder, pictures: Tensor) -> Tensor:
        return encoder.run(pictures, self.choose(encoder.query(pictures)), self.is_read)


def require_prompt_settings(start: Sequence[float] = (0, 0), **lists_of_blocks: Sequence[int]) -> None:
    if len(start) != 2 or start[0] > start[1]:
        raise InputError(f"start is {start!r}. Give the two ends of a range, such as (-1, 1).")
    blocks = [block for listed in lists_of_blocks.values() for block in listed]
    if len(set(blocks)) < len(blocks) or not all(isinstance(block, int) and block >= 0 for block in blocks):
        raise InputError(f"{' and '.join(lists_of_blocks)} must name each block once at most, by its number from 0.")


class PromptMethod(InsideMethod):
    """A subclass names its `prompts`, and gives their `_arguments`. With `boundaries`, each task gets a new part."""

    prompts: type[Prompts]

    def __init__(self, length: int, blocks: Sequence[int], boundaries: Boundaries | None) -> None:
        require_range(1, length=length, **{"The number of blocks": len(blocks)})
        require_choice("boundaries", boundaries or "tasks", ("tasks", "even"))
        super().__init__()
        self.length = length
        self.blocks = list(blocks)
        self.boundaries = boundaries
        self._parts: list[str] = []
        """Under even boundaries, that of each piece of the stream."""

    def _arguments(self, model: Any) -> dict[str, Any]:
        return {}

    def _sites(self) -> list[int]:
        return self.blocks

    def require_model(self, model: Any) -> None:
        super().require_model(model)
        if max(self._sites()) >= (depth := model.encoder.depth):
            raise InputError(f"{type(self).__name__} prompts block {max(self._sites())}; the last is {depth - 1}.")

    def _task(self, strategy: Strategy) -> str:
        """Under even boundaries, the stream's N samples count as T tasks of N / T, wherever its own tasks end."""
        task = current_task(strategy, self)
        if self.boundaries == "tasks" or not trains_on_a_piece(strategy):
            return task_name(task)
        if not self._parts:
            pieces = all_tasks(strategy.experience)
            *starts, total = itertools.accumulate((len(piece.dataset) for piece in pieces), initial=0)
            tasks = len(whole_tasks(pieces))
            self._parts = [f"part {start * tasks // total + 1}" for start in starts]
        return self._parts[strategy.experience.current_experience]

    def after_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        model = model_of(strategy)
        self.require_model(model)
        shape = {"width": model.width, "token_width": model.encoder.token_width, "length": self.length}
        inside = put_inside(strategy, self.prompts, tasks=[], blocks=self.blocks, **shape, **self._arguments(model))
        if self.boundaries and inside.arguments["tasks"][-1:] != [task := self._task(strategy)]:
            self._before_new_task(strategy)
            inside.begin(task)
            optimise_inside(strategy)

    def _before_new_task(self, strategy: Strategy) -> None:
        pass

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        inside = model_of(strategy).encoder.inside
        strategy.loss += inside.penalty
        inside.penalty = 0.0
