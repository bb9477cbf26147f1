"""Continual robot imitation."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Literal, Unpack, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.demonstrations import Start, Step
from ...data.layout import Layout
from ...data.records import Item, Records
from ...data.video.pipeline import Pipeline
from ...errors import InputError, require_choice, require_range
from ...evaluation.episodes import Episode, action_error, success_rate
from ...evaluation.scoring import Metric, Outcome, to_numpy
from ...models.base import AdaptedModel
from ...models.clips import StepRegressor
from ...models.heads import MLP
from ...models.heads.contract import Head
from ...roles import Choice, Incidental
from ..base import Benchmark, Folder, StreamOptions
from ..needs import Needs
from ..predicting import Info
from ..streams.base import chosen
from .meta_world import MetaWorld
from .policy import Policy, Senses
from .roll_outs import MAX_EPISODES, RollOuts
from .samples import PolicySamples, read_steps, starts
from .simulator import Simulator

EPISODES = 20
SIGHTS_AT_ONCE = 16


def _read(layout: Layout) -> Records[Item]:
    return read_steps(layout, EPISODES if layout.demonstrations()[0].recording else None)


def _imported_encoder(module: str, name: str) -> object:
    if module not in sys.modules:
        raise InputError(f"Roll-outs need the features' encoder {module}:{name}. Add --import {module}.")
    return getattr(sys.modules[module], name, None)


class ContinualImitation(Benchmark):
    """Predict a robot's next actions from its cameras, its state and the instruction.

    x is [B, 1, width], and y and the output are [B, chunk x A]. `views` chooses the cameras, which are seen at once.

    :param data: a folder of demonstrations with their features.
    :param lr: the learning rate.
    :param head: makes a module from [B, 1, width] to [B, chunk x A]. The default is `MLP`.
    :param chunk: how many actions are predicted, and then played.
    :param states: the arm's readings that the policy gets, by their names in the demonstrations.
    :param text_model: encodes the instruction: a hub name or a folder, for transformers.
    :param simulator: plays the roll-outs. "auto" is the one that the folder names. With None, or if it names none,
        the score is the actions' error on a tenth of the demonstrations.
    :param episodes: the roll-outs of each task, each time that it is scored.
    :param side_by_side: how many of them run together.
    :param options: those of `Benchmark`.
    """

    name = "imitation"
    metrics: Sequence[Metric] = (Metric("action_error", action_error, better="lower"),)
    model_class = StepRegressor
    batch_size = 64

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 1e-3,
        head: Head | None = None,
        chunk: int = 8,
        states: Choice[Sequence[str]] = ("ee_pos", "joint_states", "gripper_states"),
        text_model: Choice[str] = "sentence-transformers/all-MiniLM-L6-v2",
        simulator: Simulator | Literal["auto"] | None = "auto",
        episodes: int = EPISODES,
        side_by_side: Incidental[int] = 4,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_range(0, lr=lr)
        require_range(1, 1000, chunk=chunk, side_by_side=side_by_side)
        require_range(1, MAX_EPISODES, episodes=episodes)
        if simulator not in (None, "auto") and not isinstance(simulator, Simulator):
            raise InputError(f"simulator is {simulator!r}. Give a Simulator, such as MetaWorld(), with the brackets.")
        if data is None:
            raise InputError("Imitation has no demo. Give --data with demonstrations, such as `ce4l record` writes.")
        self.lr = lr
        self.head = head or MLP
        self.chunk = chunk
        self.states = [states] if isinstance(states, str) else states
        self.text_model = text_model
        self.simulator = simulator
        self.episodes = episodes
        self.side_by_side = side_by_side
        super().__init__(data, **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(_read)

    def _read_records(self) -> Records[Any]:
        if self.design.later_views or not self.design.has_own_tasks:
            raise InputError(
                "Imitation has a task for each file, all on the same cameras. Remove stream and later_views."
            )
        first = self.layout.demonstrations()[0]
        if self.simulator == "auto":
            self.simulator = MetaWorld(first.recording["size"]) if first.recording else None
        self.senses = self._choose_senses()
        if (self.layout.extracted.extraction or {}).get("window"):
            raise InputError(f"{self.layout.features_folder}: a policy needs the features of single pictures.")
        if self.simulator:
            self.metrics = (Metric("success", success_rate, better="higher"),)
            self.scores_training_samples = False
            self.conventions = {"simulator": type(self.simulator).__name__, "episodes": self.episodes}
        return super()._read_records()

    def _choose_senses(self) -> Senses:
        demonstrations = self.layout.demonstrations()
        first = demonstrations[0]
        asked = chosen("view", self.design.named_views or list(first.cameras), list(first.cameras), self.layout.root)
        for name in self.states:
            for found in demonstrations:
                require_choice(f"{found.video.name}: a name in states", name, found.states)
                if found.states[name].shape[1] != first.states[name].shape[1]:
                    raise InputError(f"{first.video.name} and {found.video.name} differ in the width of {name}.")
        widths = {name: first.states[name].shape[1] for name in self.states}
        return Senses(sorted(asked), list(first.picture_size), widths, self.text_model)

    def load_only(self, *_: Any, **__: Any) -> None:
        raise InputError("A policy cannot forget demonstrations. Remove them, and run it anew.")

    def read(self, layout: Layout) -> Records[Any]:
        return read_steps(layout, self.episodes if self.simulator else None)

    def _plan(self, records: Records[Any]) -> None:
        """A sample has all the cameras, so the views choose no samples."""
        self.design = replace(self.design, views=None)
        super()._plan(records)
        self.chosen_views = list(self.senses.cameras)

    @property
    def views_title(self) -> str:
        return "+".join(self.senses.cameras)

    def as_scored(self, held_out: Records[Any]) -> Records[Any]:
        if not self.simulator:
            return held_out
        items = starts((step.demonstration for step in held_out.items), "val", self.episodes)
        return Records(
            items, notes=["val is roll-outs from starts of its own, so the held-out demonstrations go unused"]
        )

    @cached_property
    def _pipeline(self) -> Pipeline:
        if (extraction := self.layout.extracted.extraction) is None:
            raise InputError(f"{self.layout.root}: roll-outs need the features' encoder. Run `ce4l extract` on it.")
        return Pipeline.of_extraction(extraction, torch.device("cpu"), _imported_encoder)

    def policy(self, model: nn.Module) -> Policy:
        """The `model` as an object with `reset(instruction)`, `step(observations)` and `finish()`."""
        return Policy(model, self.senses, self._pipeline, self.chunk)

    def _first_sights(self, roll_outs: RollOuts, items: Sequence[Item]) -> Tensor:
        """They also show, before training, that the simulator fits the demonstrations."""
        pipeline, actions = self._pipeline, self.layout.demonstrations()[0].actions.shape[1]
        todo, scenes = [item for item in items if isinstance(item, Start)], []
        roll_outs.try_a_step(todo[0], actions)
        for first in range(0, len(todo), SIGHTS_AT_ONCE):
            sights = [roll_outs.first_sight(start, self.senses.cameras) for start in todo[first:][:SIGHTS_AT_ONCE]]
            scenes.append(self.senses.observed(sights, pipeline))
        seen = torch.cat(scenes)
        if self.episodes > 1 and torch.allclose(seen[: self.episodes], seen[0], atol=1e-4):
            self.notes.append(f"every start of {todo[0].task} looks the same. Does the simulator's reset use its seed?")
        return seen

    def load(self, items: Sequence[Item]) -> PolicySamples:
        instructions = [
            item.instruction if isinstance(item, Start) else cast(Step, item).demonstration.instruction
            for item in items
        ]
        sights = None
        if isinstance(self.simulator, Simulator):
            self.scorer = RollOuts(self.simulator, items, self.policy, self.seed, self.side_by_side)
            sights = self._first_sights(self.scorer, items)
        return PolicySamples(items, self.senses, self.chunk, instructions, sights)

    def model_arguments(self) -> dict[str, Any]:
        return {"width": self.samples.width, "outputs": self.samples.targets.shape[1], "head": self.head}

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return F.l1_loss(output, y)

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The task's median chunk. It is not rolled out."""
        if self.simulator:
            return []
        targets = to_numpy(self.samples.targets)
        median = np.median(targets[train], 0)
        return [(median, targets[row]) for row in rows]

    def kept_outcome(self, outcome: Outcome) -> Outcome:
        predicted, true = outcome
        if isinstance(predicted, Episode):
            return {"success": predicted.success, "steps": predicted.steps}, None
        return {"action_error": action_error([predicted], [true])}, None

    def prediction_info(self) -> Info:
        senses = asdict(self.senses)
        inputs = senses | {"order of states": list(self.states), "chunk": self.chunk}
        return super().prediction_info() | {"senses": senses, "chunk": self.chunk, "acts": True, "inputs": inputs}

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        raise InputError("A policy cannot be exported. Use load_run(RUN).policy().")

    @classmethod
    def policy_from(cls, model: AdaptedModel, info: Info, pipeline: Callable[[], Pipeline]) -> Policy:
        return Policy(model, Senses(**info["senses"]), pipeline(), info["chunk"])
