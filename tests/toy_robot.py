"""A point that must reach a mark, or its mirror image. Only the pictures' upper halves show where the mark is."""

import json

import h5py
import numpy as np
from gymnasium.spaces import Box
from torch.nn import functional as F
from transformers import BertConfig, BertModel, BertTokenizer

from ce4l_avalanche.benchmarks import Simulator
from ce4l_avalanche.data import Encoder, Preprocessing

GOALS = {"away": lambda mark: -mark, "to": lambda mark: mark, "up": lambda mark: mark[::-1] * [-1, 1]}
SIZE = 8
PLAYED = []
"""The task and the seed of each episode in which an action was taken."""


class Quarters(Encoder):
    preprocessing = Preprocessing(size=SIZE, interpolation="nearest")

    def forward(self, pixels):
        return F.adaptive_avg_pool2d(pixels, 2).flatten(1)


class Point:
    action_space = Box(-1, 1, (2,))

    def __init__(self, task):
        self.task = task

    def reset(self, seed):
        self.mark = np.random.default_rng(seed).uniform([0.5, -0.4], [0.8, 0.4])
        self.goal, self.place, self.seed = GOALS[self.task](self.mark), np.zeros(2), seed
        return self.place, {}

    def step(self, action):
        assert np.abs(action).max() <= 1
        if not self.place.any():
            PLAYED.append((self.task, self.seed))
        self.place = self.place + 0.1 * action
        return self.place, 0, False, False, {"success": np.linalg.norm(self.place - self.goal) < 0.3}

    def expert(self):
        return 2 * (self.goal - self.place) / max(1, 2 * np.abs(self.goal - self.place).max())


def words(task):
    """Repeated, so that an untrained text model tells the tasks well apart."""
    return " ".join([task] * 8)


def picture(point):
    pixels = np.full((SIZE, SIZE, 3), [0, 128, 255], np.uint8)
    pixels[: SIZE // 2] = (128 + 60 * np.repeat(point, SIZE // 2).clip(-2, 2))[:, None]
    return pixels


class Toy(Simulator):
    steps = 24

    def make(self, task):
        return Point(task)

    def show(self, environment, observation, views):
        pictures = {"exo": picture(environment.mark), "ego": picture(environment.mark - observation)}
        return {"ee_pos": observation} | {view: pictures[view] for view in views}


def write_demonstrations(root, tasks=tuple(GOALS), count=20):
    """As LIBERO's writer does it: upside down, and each observation after its action."""
    root.mkdir(exist_ok=True)
    for task in tasks:
        with h5py.File(root / f"{task}_demo.hdf5", "w") as file:
            file.create_group("data").attrs["problem_info"] = json.dumps({"language_instruction": f'"{words(task)}"'})
            for number in range(count):
                point, rows = Point(task), []
                point.reset(number)
                for step in range(14):
                    action = point.expert() * (step > 0)
                    rows.append(Toy().show(point, point.step(action)[0], ["ego", "exo"]) | {"action": action})
                file[f"data/demo_{number}/actions"] = [row["action"] for row in rows]
                file[f"data/demo_{number}/obs/ee_pos"] = [row["ee_pos"] for row in rows]
                file[f"data/demo_{number}/obs/agentview_rgb"] = [row["exo"][::-1] for row in rows]
                file[f"data/demo_{number}/obs/eye_in_hand_rgb"] = [row["ego"][::-1] for row in rows]
    return root


def write_text_model(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOALS]
    BertTokenizer(vocab={word: number for number, word in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)
    return str(folder)
