"""A step of DualPrompt through our strategy, and in a plain PyTorch loop over the same ViT-S."""

import argparse
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from avalanche.training import Naive
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from ce4l_avalanche.benchmarks import ByClass, ContinualRecognition
from ce4l_avalanche.training import DualPromptPlugin

import workloads
from timing import race

NAME, SIDE, BATCH, CLASSES = "vit_small_patch16_224", 112, 16, 4
AUGMENT = v2.RandomResizedCrop(SIDE)


def _plain_step(device: str, augmented: bool) -> Any:
    """The pictures are on the device already, at their size."""
    vit: Any = timm.create_model(NAME, img_size=SIDE, num_classes=0).to(device).eval().requires_grad_(False)
    shapes = (2, 5, 384), (2, 3, 20, 384), (2, 384), (CLASSES, 384)
    shared, experts, keys, head = trained = [torch.rand(shape, device=device).requires_grad_() for shape in shapes]
    optimizer = torch.optim.Adam(trained)
    stored = torch.randint(256, (BATCH, 3, SIDE, SIDE), dtype=torch.uint8, device=device)
    y = torch.randint(CLASSES, (BATCH,), device=device)

    def prompted(x: Tensor, prompts: list[Tensor]) -> Tensor:
        tokens = torch.cat([vit.cls_token.expand(BATCH, -1, -1), vit.patch_embed(x)], 1) + vit.pos_embed
        own = tokens.shape[1]
        for block, prompt in itertools.zip_longest(vit.blocks, prompts):
            tokens = block(tokens if prompt is None else torch.cat([tokens, prompt + vit.pos_embed[:, :1]], 1))[:, :own]
        return vit.norm(tokens)[:, 0]

    def step() -> None:
        x = (torch.stack([AUGMENT(picture) for picture in stored]) if augmented else stored) / 127.5 - 1
        with torch.no_grad():
            query = vit(x)
        cosines, chosen = (F.normalize(query) @ F.normalize(keys).T).max(1)
        features = prompted(x, [*shared[:, None].expand(-1, BATCH, -1, -1), *experts[chosen].unbind(1)])
        optimizer.zero_grad()
        (F.cross_entropy(features @ head.T, y) + (1 - cosines).mean()).backward()
        optimizer.step()

    return step


def prompts(root: Path, options: argparse.Namespace) -> None:
    """Each task is one batch of random pictures, and the weights are random too."""
    for file in ("train.bin", "test.bin"):
        records = np.random.default_rng(0).integers(256, size=(2 * BATCH, 3074), dtype=np.uint8)
        records[:, 1] = np.arange(2 * BATCH) % CLASSES
        records.tofile(root / file)
    (root / "fine_label_names.txt").write_text("\n".join(map(str, range(CLASSES))))
    torch.save(timm.create_model(NAME).state_dict(), root / "vit.pt")
    for title, augment in (("with augmentation", [AUGMENT]), ("without", None)):
        backbone: Any = {"backbone": f"timm/{NAME}", "weights": root / "vit.pt", "image_size": SIDE}
        benchmark = ContinualRecognition(root, **backbone, augment=augment, stream=ByClass(step=2))
        kind = partial(Naive, plugins=[DualPromptPlugin()])
        ours = workloads.second_task_epoch(kind, benchmark, options.device, options.accelerate)
        ms = race({"plain": _plain_step(options.device, bool(augment)), "ours": ours}, options.rounds)
        print(f"DualPrompt {title}: {ms['ours']:.0f} ms a step, against {ms['plain']:.0f} ms in a plain loop.")
