"""Our further heads, against naive versions and their published sizes."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models import EDTCN, ASFormer, AttentiveProbe, LinearProbe, MSTCNPlus
from ce4l_avalanche.models.heads.asformer import local_attention
from ce4l_avalanche.testing import check_head

from helpers import results, run_arguments

SMALL = {
    "EDTCN": (EDTCN, {"channels": [16, 16], "length": 3, "dropout": 0.1}),
    "MSTCNPlus": (MSTCNPlus, {"first_layers": 3, "refinements": 1, "layers": 2, "channels": 16}),
    "ASFormer": (ASFormer, {"decoders": 1, "layers": 3, "channels": 16}),
    "LinearProbe": (LinearProbe, {}),
    "AttentiveProbe": (AttentiveProbe, {"channels": 16, "heads": 2}),
}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_a_head_keeps_the_contract_learns_and_predicts(data, tmp_path, ce4l, name):
    kind, sizes = SMALL[name]
    dense = not name.endswith("Probe")
    check_head(partial(kind, **sizes), dense=dense)
    scenario = "segmentation" if dense else "recognition"
    owner = f"Continual{scenario.title()}"
    binds = [f"{owner}.head=@{name}", f"{owner}.lr=0.01", *(f"{name}.{size}={value}" for size, value in sizes.items())]
    ce4l(*run_arguments(scenario, "joint", data, tmp_path, *(f"--bind={bind}" for bind in binds), epochs=20))
    headline, *_ = results(tmp_path)["scores"]["test_ego"].values()
    assert headline["final"] > 50
    assert type(load_run(tmp_path).model.head) is kind
    if dense:
        assert kind(4, 3, **sizes)(torch.ones(1, 1, 4)).isfinite().all()


@pytest.mark.parametrize("window", ["released", "sliding", "whole"])
@pytest.mark.parametrize(("steps", "block"), [(1, 1), (7, 1), (7, 2), (21, 4), (16, 8), (5, 8), (8, 8)])
def test_local_attention_step_by_step(steps, block, window):
    query, key, value = torch.randn(3, 2, steps, 6)
    found = local_attention(query, key, value, block, window)
    for step in range(steps):
        first, place = step // block * block - block // 2, step % block
        keys = {
            "whole": range(block + 2 * (block // 2)),
            "released": {key for query in range(block) for key in range(query, query + block)},
            "sliding": range(place, place + block),
        }
        near = [first + key for key in keys[window] if 0 <= first + key < steps]
        weights = (torch.einsum("bc,btc->bt", query[:, step], key[:, near]) / 6**0.5).softmax(1)
        assert_close(found[:, step], torch.einsum("bt,btc->bc", weights, value[:, near]))


def test_edtcn_step_by_step():
    head = EDTCN(3, 2, channels=[4], length=3).eval()
    x = torch.randn(1, 6, 3)

    def level(rows, convolution):
        padded = np.pad(rows, ((1, 1), (0, 0)))
        filters = convolution.weight.detach().numpy()
        active = np.maximum([np.einsum("oct,tc->o", filters, padded[t : t + 3]) for t in range(len(rows))], 0)
        return active / (active.max(1, keepdims=True) + 1e-5)

    pooled = level(x[0].numpy(), head.down[0]).reshape(3, 2, 4).max(1)
    expected = level(pooled.repeat(2, 0), head.up[0]) @ head.last.weight.detach().numpy().T
    assert_close(head(x)[0], torch.tensor(expected), atol=1e-4, rtol=0)


def test_the_sizes_that_the_papers_give():
    def millions(head):
        return sum(parameter.numel() for parameter in head.parameters()) / 1e6

    assert millions(MSTCNPlus(2048, 19)) == pytest.approx(0.99, abs=0.01)
    assert millions(ASFormer(2048, 19)) == pytest.approx(1.134, abs=0.001)


def test_the_first_stage_of_ms_tcn_plus_looks_far_in_its_first_layer():
    layer = MSTCNPlus(2, 2, first_layers=4).eval().first[1]
    h = torch.randn(1, 64, 41, requires_grad=True)
    layer(h)[0, :, 20].sum().backward()
    assert h.grad[0].any(0).nonzero().flatten().tolist() == [12, 19, 20, 21, 28]


def test_only_the_attentive_probe_sees_the_order_of_a_clip():
    x = torch.randn(2, 5, 4)
    linear, attentive = LinearProbe(4, 3), AttentiveProbe(4, 3)
    assert_close(linear(x), linear(x.flip(1)))
    assert not torch.allclose(attentive(x), attentive(x.flip(1)), atol=1e-6)
