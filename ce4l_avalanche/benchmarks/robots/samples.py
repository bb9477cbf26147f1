"""The samples of imitation: the steps of demonstrations, and the starts of roll-outs."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...data.audit.features import survey
from ...data.demonstrations import Demonstration, Start, Step
from ...data.features.containers import open_features
from ...data.layout import Layout
from ...data.records import Item, Records
from ...engine.loading import Samples
from ...errors import InputError, raise_problems
from .policy import Senses

HELD_OUT = 10
"""Without a simulator, one in so many of a task's demonstrations is for testing."""


def _require_alike(demonstrations: Sequence[Demonstration]) -> None:
    first = demonstrations[0]
    traits = {
        "cameras": lambda found: list(found.cameras),
        "size of pictures": lambda found: list(found.picture_size),
        "number of actions at a step": lambda found: found.actions.shape[1],
        "simulator": lambda found: (found.recording or {}).get("simulator"),
    }
    for name, trait in traits.items():
        if other := next((found for found in demonstrations if trait(found) != trait(first)), None):
            raise InputError(
                f"{first.video.name} and {other.video.name} differ in their {name}: {trait(first)} and {trait(other)}. "
                "Keep one robot in a folder."
            )


def starts(demonstrations: Iterable[Demonstration], split: str, count: int) -> list[Item]:
    """So many for each task. They are given the instruction of its last demonstration."""
    items: list[Item] = []
    for task, last in {found.video.task: found for found in demonstrations}.items():
        for number in range(count):
            video = replace(last.video, split=split, name=f"{task}/{split} start {number}")
            items.append(Start(*video.place, video, number, last.instruction))
    return items


def read_steps(layout: Layout, episodes: int | None) -> Records[Item]:
    """The test split is so many `episodes` of each task, or else its last demonstrations."""
    demonstrations = layout.demonstrations()
    _require_alike(demonstrations)
    left = Counter(demonstration.video.task for demonstration in demonstrations)
    tested = {task: 0 if episodes or count == 1 else max(1, count // HELD_OUT) for task, count in left.items()}
    records = Records[Item]([], tasks=list(left), ordered=True)
    for demonstration in demonstrations:
        task = demonstration.video.task
        video = replace(demonstration.video, split="test" if left[task] <= tested[task] else "train")
        left[task] -= 1
        records.items += [
            Step(*video.place, video, row, demonstration) for row in range(len(demonstration.actions) - 1)
        ]
    records.items += starts(demonstrations, "test", episodes or 0)
    return records


def _features(demonstrations: Iterable[Demonstration]) -> Iterable[dict[str, np.ndarray]]:
    steps = {video.features: len(found.actions) for found in demonstrations for video in found.cameras.values()}
    shapes, problems = survey(steps, values=True)
    problems += [
        f"{file}: has {shape[0]} rows for {steps[file]} steps. Run `ce4l extract`."
        for file, shape in shapes.items()
        if shape[0] != steps[file]
    ]
    raise_problems(problems)
    for found in demonstrations:
        yield {view: open_features(video.features)[:] for view, video in found.cameras.items()}


class PolicySamples(Samples):
    """x [1, width] is a scene and an instruction, and y [chunk x A] the actions that follow. A start's y is zeros.

    :param items: steps and starts.
    :param senses: make the inputs.
    :param instructions: of each item.
    :param first_sights: the scenes [starts, ...] of the starts, in their order.
    """

    one_row = True

    def __init__(
        self,
        items: Sequence[Item],
        senses: Senses,
        chunk: int,
        instructions: Sequence[str],
        first_sights: Tensor | None,
    ) -> None:
        texts = {text: number for number, text in enumerate(dict.fromkeys(instructions))}
        self.words = torch.stack([senses.words(text) for text in texts])
        self.text_of = torch.tensor([texts[text] for text in instructions])
        self._read_steps(items, senses, chunk)
        if first_sights is not None:
            self.scenes[[isinstance(item, Start) for item in items]] = first_sights
        self.width = self.scenes.shape[1] + self.words.shape[1]

    def _read_steps(self, items: Sequence[Item], senses: Senses, chunk: int) -> None:
        """Fill in `scenes` and `targets`, from one demonstration at a time."""
        places: dict[Demonstration, list[int]] = defaultdict(list)
        rows: dict[Demonstration, list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            if isinstance(item, Step):
                places[item.demonstration].append(place)
                rows[item.demonstration].append(item.row)
        for number, (found, features) in enumerate(zip(places, _features(places), strict=True)):
            scenes = senses.scene(features, found.states)
            chunks = torch.from_numpy(found.chunks(chunk))
            if number == 0:
                self.scenes = torch.zeros(len(items), scenes.shape[1])
                self.targets = torch.zeros(len(items), chunks.shape[1])
            self.scenes[places[found]] = scenes[rows[found]]
            self.targets[places[found]] = chunks[rows[found]]
            self._add_to_checksum(found, features.values())

    def _add_to_checksum(self, found: Demonstration, features: Iterable[np.ndarray]) -> None:
        """Of all cameras and no start, so that runs with other views and seeds share a table."""
        for values in (*features, found.actions, *found.states.values(), np.array(found.instruction)):
            self.checksum = zlib.crc32(values.tobytes(), self.checksum)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return torch.cat([self.scenes[row], self.words[self.text_of[row]]])[None], self.targets[row]

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([self.scenes[rows], self.words[self.text_of[rows]]], 1)[:, None], self.targets[rows]
