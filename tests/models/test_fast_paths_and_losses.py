"""Each fast path against the plain version, in outputs and gradients, and each loss against a hand-worked case."""

import math

import pytest
import torch
from pytest import approx
from torch.nn import functional as F
from torch.testing import assert_close

from ce4l_avalanche.models import MSTCN, ClipClassifier, RelationNetwork
from ce4l_avalanche.models.base import Features
from ce4l_avalanche.models.dropout import half_mask
from ce4l_avalanche.models.dual_encoder import Embeddings, association_loss
from ce4l_avalanche.models.heads import mstcn
from ce4l_avalanche.models.heads.mstcn import ResidualLayer
from ce4l_avalanche.models.ranker import ClipPairs, Ranking, SkillRanker, skill_loss
from ce4l_avalanche.models.segmenter import Padded, Segmenter, segmentation_loss
from ce4l_avalanche.models.slots.mixing import Adapter, mix

import textbook
from helpers import SCENARIOS


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def copy_weights(source, target):
    for theirs, ours in zip(source.parameters(), target.parameters(), strict=True):
        ours.data.copy_(theirs.view_as(ours))


def assert_same_gradients(losses, inputs):
    assert_close(losses[0], losses[1])
    gradients = [torch.autograd.grad(loss, list(some)) for loss, some in zip(losses, inputs, strict=True)]
    for first, second in zip(*gradients, strict=True):
        assert_close(first.flatten(), second.flatten())


def test_parameter_counts():
    assert count(Segmenter(1024, 28)) == 738_928
    assert count(SkillRanker(1024)) == 1_579_017
    sizes = [count(ClipClassifier(768, *shape)) for shape in ((19,), (31,), (27, 8))]
    assert sizes == [2_234_643, 2_237_727, 2_285_272]
    assert [count(Adapter(width, 64)) for width in (1024, 768, 256)] == [134_209, 100_673, 33_601]


@pytest.mark.parametrize("steps", [2, 70, 600])
def test_mstcn_equals_the_textbook(steps):
    ours, plain = MSTCN(6, 4).double().eval(), textbook.MSTCN(6, 4).double().eval()
    copy_weights(plain, ours)
    x, y = torch.randn(steps, 6, dtype=torch.double, requires_grad=True), torch.randint(4, (1, steps))
    assert_close(ours(x[None])[0], torch.cat(plain(x.T[None])).mT)
    losses = segmentation_loss(ours(x[None]), y), textbook.segmentation_loss(plain(x.T[None]), y)
    assert_same_gradients(losses, [(x, *model.parameters()) for model in (ours, plain)])


@pytest.mark.parametrize("frozen", [False, True])
def test_residual_layer_under_dropout(monkeypatch, frozen):
    layer, h = ResidualLayer(4, 2).double(), torch.randn(9, 4, dtype=torch.double, requires_grad=True)
    mask, inputs = half_mask(h), [h] if frozen else [h, *layer.parameters()]
    layer.requires_grad_(not frozen)
    monkeypatch.setattr(mstcn, "half_mask", lambda like: mask)
    monkeypatch.setattr(mstcn, "dropout", lambda x, *_: x * mask)
    assert_same_gradients([layer.time_major(h).square().sum(), layer(h.T).square().sum()], [inputs, inputs])


def test_dropout_masks_are_fair_in_every_bit():
    masks = half_mask(torch.empty(20_000, 64))
    assert masks.unique().tolist() == [0, 2]
    assert masks.mean(0).tolist() == approx([1] * 64, abs=0.04)
    assert (torch.corrcoef(masks.T) - torch.eye(64)).abs().max() < 0.04


def test_padding_changes_neither_output_nor_route():
    model, long, short = Segmenter(3, 4, layers=3).eval(), torch.randn(9, 3), torch.randn(5, 3)
    batch = Padded(torch.stack([long, F.pad(short, (0, 0, 0, 4), value=99)]), (9, 5))
    assert_close(model(batch)[1, :, :5], model(short[None])[0])
    assert_close(model.encode(batch).routing_vectors(2)[1, 0], torch.cat([short[:2].mean(0), short[2:].mean(0)]))


def test_segmentation_loss_by_hand():
    logits = torch.tensor([[0.5, 0.5], [0.8, 0.2], [0.01, 0.99]]).log()[None, None]
    expected = -(math.log(0.5) + math.log(0.2)) / 2 + 0.15 * (math.log(1.6) ** 2 + math.log(0.4) ** 2) / 2
    assert segmentation_loss(logits, torch.tensor([[0, 1, -100]])).item() == approx(expected)
    assert segmentation_loss(logits[:, :, :1], torch.tensor([[0]])).item() == approx(math.log(2))


def test_relation_network_equals_the_textbook():
    ours, plain = RelationNetwork(6, 4).double().eval(), textbook.RelationNetwork(6, 4).double().eval()
    copy_weights(plain, ours)
    x = torch.randn(3, 5, 6, dtype=torch.double)
    assert_same_gradients([model(x).square().sum() for model in (ours, plain)], [ours.parameters(), plain.parameters()])


@pytest.mark.parametrize("variant", ["raan", "rn", "tl"])
def test_raan_equals_the_textbook(variant):
    ours, plain = SkillRanker(6, variant).double().eval(), textbook.RAAN(6).double()
    filters = [*plain.positive.filters, *plain.negative.filters]
    fused = {
        ours.head.attention_hidden: [f[0] for f in filters],
        ours.head.attention_out: [f[2] for f in filters],
        ours.head.scorer: [plain.positive.scorer, plain.negative.scorer, plain.uniform],
    }
    joined = {
        getattr(a, name): [getattr(b, name) for b in parts] for a, parts in fused.items() for name in ("weight", "bias")
    }
    for parameter, parts in joined.items():
        parameter.data.copy_(torch.cat(parts))
    clips = torch.randn(5, 10, 6, dtype=torch.double, requires_grad=True)
    better, worse, reference = clips[[0, 1, 0]], clips[[1, 2, 3]], clips[[4, 4, 4]]
    if variant == "rn":
        better, worse = torch.cat([better, reference], 1), torch.cat([worse, reference], 1)
    expected = plain(better, worse, reference if variant == "tl" else None)
    loss = skill_loss(ours(ClipPairs(clips, torch.tensor([[0, 1, 4], [2, 1, 4], [0, 3, 4]]))), torch.tensor([0, 1, 0]))
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(value, clips, retain_graph=True)[0] for value in (loss, expected)))
    (loss + expected).backward()
    for parameter, parts in joined.items():
        assert_close(parameter.grad, torch.cat([part.grad for part in parts]))


def test_skill_loss_by_hand():
    # Every filter gives 0.3 against 0.1, and the uniform branch 0.25 against 0. The filters attend to different steps.
    filters = torch.tensor([0.3, 0.1])[None, :, None, None].expand(1, 2, 2, 3)
    output = Ranking(None, filters, torch.tensor([[0.25, 0]]), torch.eye(3).expand(1, 2, 2, 3, 3), torch.ones(1, 2, 2))
    ranking, uniform, disparity, rank_aware, triplet = 2 * 0.8, 0.75, 2 * 0.1, 0.2, 0.1 * 2 * math.log(2)
    assert skill_loss(output, torch.tensor([0])).item() == approx(ranking + uniform + disparity + rank_aware + triplet)


def test_forecasting_losses_by_hand(data):
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert SCENARIOS["anticipation"](data).criterion(logits, torch.tensor([[1.0, 1, 0]])).item() == approx(math.log(8))
    plan = torch.tensor([[0] * 7 + [1]])
    assert SCENARIOS["planning"](data).criterion(logits.expand(1, 8, 3), plan).item() == approx(9 * math.log(2) / 8)


def test_contrastive_loss_by_hand():
    # The logits are [[2, 2], [0, 0]]: the rows are undecided, and the columns favour the first video.
    output = Embeddings(torch.eye(2), torch.tensor([[1.0, 0], [1, 0]]), torch.tensor(2.0))
    columns = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(2))) / 2
    assert association_loss(output, None).item() == approx((math.log(2) + columns) / 2)


def random_adapter():
    adapter = Adapter(6, 3).double()
    for parameter in adapter.parameters():
        parameter.data.normal_()
    return adapter


def test_adapter_equals_equation_1():
    adapter, x = random_adapter(), torch.randn(2, 4, 6, dtype=torch.double, requires_grad=True)
    plain = x + adapter.alpha * adapter.up(F.gelu(adapter.down(adapter.norm(x))))
    assert_same_gradients([adapter(x).square().sum(), plain.square().sum()], [(x, *adapter.parameters())] * 2)
    assert torch.equal(Adapter(6, 3).double()(x), x)


@pytest.mark.parametrize("way", ["sorted", "gathered"])
def test_mixture_equals_equation_2(way, monkeypatch):
    if way == "gathered":
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    adapters, clips = torch.nn.ModuleList(random_adapter() for _ in range(3)), torch.randn(3, 4, 6, dtype=torch.double)
    members, weights = torch.tensor([[0, 1], [1, 2]]), torch.tensor([[0.25, 0.75, 0], [0, 0.5, 0.5]])
    mixed = mix(lambda number: adapters[number].folded(), Features(clips, members), weights, 2, training=False)
    plain = sum(weights[:, t, None, None, None] * adapter(clips[members]) for t, adapter in enumerate(adapters))
    losses = [mixed.values[mixed.members].square().sum(), plain.square().sum()]
    assert_same_gradients(losses, [adapters.parameters(), adapters.parameters()])
