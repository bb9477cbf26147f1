"""A small ViT with random weights, and data sets of pictures that it can tell apart."""

import numpy as np
import timm
import torch
from PIL import Image
from timm.models import VisionTransformer

from ce4l_avalanche.benchmarks import ByClass, ContinualRecognition
from ce4l_avalanche.data import Preprocessing
from ce4l_avalanche.models import Backbone

CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox"]


class SmallViT(Backbone):
    preprocessing = Preprocessing(size=16, mean=0.5, std=0.25)

    def __init__(self):
        super().__init__()
        self.vit = VisionTransformer(16, 8, num_classes=0, embed_dim=24, depth=5, num_heads=2, mlp_ratio=1)
        for weight in (weight for weight in self.vit.blocks.parameters() if weight.ndim == 2):
            torch.nn.init.normal_(weight, std=0.15)
        self.blocks = list(self.vit.blocks)
        self.position = self.vit.pos_embed[0, 0].detach()

    def forward(self, pixels):
        return self.vit(pixels)


def picture(label, rng):
    """[32, 32, 3]: its class's colour, with noise."""
    colour = 40 + 170 * ((label + 1) >> np.arange(3) & 1)
    return (colour + rng.normal(0, 8, 3) + rng.normal(0, 20, (32, 32, 3))).clip(0, 255).astype(np.uint8)


def write_cifar(root, train=8, test=3):
    rng = np.random.default_rng(0)
    root.mkdir(exist_ok=True)
    for name, count in (("train.bin", train), ("test.bin", test)):
        labels = list(range(len(CLASSES))) * count
        (root / name).write_bytes(
            b"".join(bytes([0, n]) + picture(n, rng).transpose(2, 0, 1).tobytes() for n in labels)
        )
    (root / "fine_label_names.txt").write_text("\n".join(CLASSES) + "\n\n")
    return root


def write_images(root, labels, counts=(("train", 4), ("test", 2))):
    for label in labels:
        rng = np.random.default_rng(label)
        for split, count in counts:
            (root / split / CLASSES[label]).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(picture(label, rng)).save(root / split / CLASSES[label] / f"{number}.png")
    return root


def on_pictures(data, **options):
    usual = {"backbone": SmallViT, "stream": ByClass(step=2, order=CLASSES), "lr": 0.02}
    return ContinualRecognition(data, **usual | options)


def timm_binds(folder, seed=0):
    """For timm's smallest ViT, from a file."""
    torch.manual_seed(seed)
    torch.save(timm.create_model("test_vit").state_dict(), folder / "vit.pt")
    settings = {"backbone": "timm/test_vit.r160_in1k", "weights": str(folder / "vit.pt"), "image_size": 32}
    return [f"--bind=ContinualRecognition.{name}={value!r}" for name, value in settings.items()]
