"""The dual encoder of association, and LaViLa's checkpoint."""

import argparse
import pickle
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from avalanche.training import Naive
from torch.nn import functional as F
from torch.testing import assert_close

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualAssociation
from ce4l_avalanche.models.backbones.timesformer import CLIP, SpaceTimeBlock
from ce4l_avalanche.models.dual_encoder import DualEncoder, Lineup, Narrated, association_loss, load_lavila

from footage import data_folder
from helpers import make, read_csv, write_csv


@pytest.mark.slow
def test_loader_workers_on_a_long_video(tmp_path):
    header, *rows = read_csv(data_folder(tmp_path, ["a", "b", "c"], seconds=60) / "videos.csv")
    write_csv(tmp_path / "videos.csv", [[*header, "fps"], *([*row, 25] for row in rows)])
    benchmark = ContinualAssociation(tmp_path, encoder="small")
    strategy = make(Naive, benchmark, batch=4, epochs=2)
    strategy.train(benchmark.train_stream[0], num_workers=2)
    assert strategy.clock.train_iterations == 4  # Nine clips: the short last batch is dropped.


def test_the_block_equals_a_literal_one():
    block, x = SpaceTimeBlock(8, 2, CLIP).double(), torch.randn(2, 1 + 3 * 4, 8, dtype=torch.double, requires_grad=True)

    def attend(layer, tokens, together):
        q, k, v = (part.unflatten(-1, (2, 4)) for part in layer.qkv(tokens).chunk(3, -1))
        rows = []
        for i in range(13):
            seen = [j for j in range(13) if 0 in (i, j) or together(i - 1, j - 1)]
            shares = (torch.einsum("bhd,bjhd->bhj", q[:, i], k[:, seen]) / 2).softmax(-1)
            rows.append(torch.einsum("bhj,bjhd->bhd", shares, v[:, seen]).flatten(1))
        return layer.proj(torch.stack(rows, 1))

    u = x + attend(block.timeattn, block.norm3(x), lambda i, j: i % 4 == j % 4)
    v = x + attend(block.attn, block.norm1(u), lambda i, j: i // 4 == j // 4)
    hidden = block.mlp.fc1(block.norm2(v))
    literal, ours = v + block.mlp.fc2(hidden * torch.sigmoid(1.702 * hidden)), block(x, 3)
    assert_close(ours, literal)
    assert_close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (ours, literal)))


def lavila_state():
    shapes = {"visual.cls_token": (1, 1, 768), "visual.pos_embed": (1, 197, 768), "visual.temporal_embed": (1, 4, 768)}
    shapes |= {"visual.patch_embed.proj.weight": (768, 3, 16, 16), "token_embedding.weight": (49408, 512)}
    shapes |= {
        "positional_embedding": (77, 512),
        "image_projection": (768, 256),
        "text_projection": (512, 256),
        "logit_scale": (),
    }
    layers = {"visual.ln_pre.": (768,), "visual.norm.": (768,), "ln_final.": (512,)}
    for n in range(12):
        video = {f"norm{i}.": (768,) for i in "123"} | {"mlp.fc1.": (3072, 768), "mlp.fc2.": (768, 3072)}
        video |= {f"{a}.{p}.": (rows, 768) for a in ("attn", "timeattn") for p, rows in (("qkv", 2304), ("proj", 768))}
        text = {"attn.in_proj_": (1536, 512), "attn.out_proj.": (512, 512), "ln_1.": (512,), "ln_2.": (512,)}
        text |= {"mlp.c_fc.": (2048, 512), "mlp.c_proj.": (512, 2048)}
        layers |= {f"visual.blocks.{n}.{k}": s for k, s in video.items()} | {
            f"transformer.resblocks.{n}.{k}": s for k, s in text.items()
        }
    for name, shape in layers.items():
        shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
    noise = 0.03 * torch.randn(49408 * 512)  # One shared storage keeps the file small.
    return {
        f"module.{name}": noise[i:][: int(np.prod(shape))].view(shape)
        for i, (name, shape) in enumerate(shapes.items())
        if "token_e" not in name
    } | {"module.token_embedding.weight": noise.view(49408, 512)}


def save_as_lavila_does(state, path):
    """With paths among its arguments, and a score from NumPy 1, which pickles it under numpy.core."""

    class AsNumpy1(pickle._Pickler):
        def save_global(self, value, name=None):
            if getattr(value, "__name__", None) != "scalar":
                return super().save_global(value, name)
            self.write(pickle.GLOBAL + b"numpy.core.multiarray\nscalar\n")
            return self.memoize(value)

    stored = {"state_dict": state, "args": argparse.Namespace(lr=1, root=Path("/data")), "best_acc1": np.float64(31.5)}
    torch.save(stored, path, pickle_module=SimpleNamespace(Pickler=AsNumpy1, __name__="pickle"))
    assert b"numpy.core.multiarray" in path.read_bytes()[:100_000]


@pytest.mark.slow
def test_the_full_size_encoder_loads_strictly_and_trains(tmp_path):
    model, state, path = DualEncoder("lavila"), lavila_state(), tmp_path / "lavila.pth"
    assert sum(parameter.numel() for parameter in model.parameters()) == 177_662_977
    save_as_lavila_does(state, path)
    load_lavila(model, path)
    probe = torch.randn(768)
    assert_close(model.encoder.projection(probe), probe @ state["module.image_projection"])
    batch = Narrated(torch.randint(256, (2, 4, 3, 224, 224), dtype=torch.uint8), open_clip.tokenize(["cut it", "stir"]))
    association_loss(model(batch), None).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.optim.SGD(model.parameters(), 1e3).step()
    assert not torch.equal(model.encoder.projection.weight.T, state["module.image_projection"])
    del state["module.visual.norm.bias"]
    state = {name: torch.zeros(()).expand(value.shape) for name, value in state.items()}  # A small file.
    for stored, message in (
        ({"state_dict": state}, "visual.norm.bias"),
        ({"state_dict": Fraction(1)}, r"objects other than weights \(fractions.Fraction"),
    ):
        torch.save(stored, path)
        with pytest.raises(InputError, match=message):
            load_lavila(model, path)


def test_a_clip_is_encoded_once_until_the_encoder_changes():
    model, clips, loaded = DualEncoder("features", 3).eval(), torch.randn(4, 5, 3), []
    x = Lineup(torch.tensor([[0, 1, 2], [3, 2, 0]]), lambda ids: loaded.extend(ids) or clips[ids])
    for expected in (4, 8):
        plain = F.normalize(model.encoder(clips), dim=-1)[x.ids]
        for _ in range(2):
            assert_close(model(x), torch.einsum("be,bce->bc", plain[:, 0], plain[:, 1:]))
        assert len(loaded) == expected
        model.encoder[1].weight.data[0, 0] += 1


def test_real_egoexolearn_never_trains_a_random_lavila():
    with pytest.raises(InputError, match="checkpoint go together"):
        ContinualAssociation(encoder="lavila")
