"""Ask of a finished AFD run on CaptainCook4D whether each of its parts does what the paper says, on held-out videos."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from ce4l_avalanche.data.descriptions import described_queries
from ce4l_avalanche.data.features.cache import resample
from ce4l_avalanche.data.features.containers import open_features
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.records import Segment
from ce4l_avalanche.experiment import load_run


def seen(model: Any, step: Segment, frames: int) -> tuple[Tensor, Tensor, Tensor]:
    """The means over a step of the features, the head's probabilities, and the top few that make the tokens."""
    rows = open_features(step.span.file)[:]
    first, stop = step.span.start, step.span.stop or len(rows)
    whole_video = model.form == "span"
    video = torch.from_numpy(resample(rows if whole_video else rows[first:stop], frames, "average")).float()
    inside = slice(first * frames // len(rows), -(-stop * frames // len(rows))) if whole_video else slice(None)
    log_p = model.encoder(video[None])[1][0, inside]
    best, which = log_p.topk(model.top)
    tokens = torch.zeros_like(log_p).scatter(-1, which, best.softmax(-1))
    return F.normalize(video[inside].mean(0), dim=0), log_p.exp().mean(0), tokens.mean(0)


def probe(x: Tensor, labels: np.ndarray, train: np.ndarray, held_out: np.ndarray) -> float:
    """The accuracy of a linear classifier that sees all tasks at once."""
    fitted = LogisticRegression(C=100, max_iter=2000).fit(x[train], labels[train])
    return 100 * fitted.score(x[held_out], labels[held_out])


def router_distance(model: Any, questions: list[list[int]]) -> float:
    """The share of the experts' weight in which two questions differ, as the mean over pairs and layers."""
    asked = model.head.asked(torch.cat([model.language.pooled(torch.tensor([tokens])) for tokens in questions]))
    return 100 * float(
        np.mean([torch.pdist(layer.router(asked).softmax(-1), 1).mean() / 2 for layer in model.head.layers])
    )


@torch.no_grad()
def measure(folder: Path, data: Path, split: str) -> dict[str, float]:
    run = load_run(folder)
    model: Any = run.model
    records = open_layout(data, label="verb").segments()
    steps = records.items
    features, named, tokens = map(
        torch.stack, zip(*(seen(model, s, run.info["model"]["frames"]) for s in steps), strict=True)
    )
    verbs = np.array([records.classes[step.label] for step in steps])
    texts = np.array([step.text for step in steps])
    train, held_out = (np.array([step.split == name for step in steps]) for name in ("train", split))
    is_last = np.array([step.task == run.results["tasks"][-1] for step in steps])
    right = np.array(run.classes)[named.argmax(1)] == verbs
    wordings = {query.question for query in described_queries(model.form, records).items}
    ranks = torch.cat([layer.ranks for layer in model.head.layers])
    return {
        "the head's verb, last recipe": 100 * right[held_out & is_last].mean(),
        "the head's verb, earlier recipes": 100 * right[held_out & ~is_last].mean(),
        "verb from features": probe(features, verbs, train, held_out),
        "verb from tokens": probe(tokens, verbs, train, held_out),
        "step from features": probe(features, texts, train, held_out),
        "step from tokens": probe(tokens, texts, train, held_out),
        "router distance": router_distance(model, [model.language.prompt(text) for text in sorted(wordings)]),
        "experts that grew": 100 * float((ranks > run.info["model"]["rank"]).float().mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="their folders; the figures are means over them")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="test", choices=["val", "test"])
    arguments = parser.parse_args()
    found = [measure(folder, arguments.data, arguments.split) for folder in arguments.runs]
    for name in found[0]:
        print(f"{name}: {np.mean([figures[name] for figures in found]):.1f}%")


if __name__ == "__main__":
    main()
