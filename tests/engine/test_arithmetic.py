"""Sums over all of a model's parameters equal the plain ones."""

import pytest
import torch
from pytest import approx

from ce4l_avalanche.engine.arithmetic import clip_gradients, spring_energy


@pytest.mark.parametrize("limit", [1.0, 4.99, 5.01, 50.0])
def test_clipping_equals_torchs(limit):
    ours, plain = ([torch.zeros(1, requires_grad=True), torch.zeros(1, 1, requires_grad=True)] for _ in range(2))
    for first, second in (ours, plain):
        first.grad, second.grad = torch.tensor([3.0]), torch.tensor([[4.0]])
    clip_gradients([*ours, torch.zeros(2)], limit)
    torch.nn.utils.clip_grad_norm_(plain, limit)
    assert [p.grad.item() for p in ours] == [p.grad.item() for p in plain]
    assert ours[0].grad.item() == approx(0.6 * min(limit, 5))


@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_springs_equal_autograd_even_in_a_second_pass(scale):
    values = [torch.randn(3, 2, requires_grad=True), torch.randn((), requires_grad=True), torch.randn(4)]
    anchors, stiffness = ([torch.rand_like(value) for value in values] for _ in range(2))
    plain = sum((k * (v - a) ** 2).sum() for v, a, k in zip(values, anchors, stiffness, strict=True)) / 2
    ours = spring_energy(values, anchors, stiffness)
    assert ours.item() == approx(plain.item())
    wanted = torch.autograd.grad(scale * plain + values[0].sum(), values[:2])
    for _ in range(2):
        torch.testing.assert_close(
            torch.autograd.grad(scale * ours + values[0].sum(), values[:2], retain_graph=True), wanted
        )
