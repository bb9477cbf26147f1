"""`ce4l doctor`, on the pretend GPU and with the mark `gpu` on a real one."""

import pytest
import torch

from ce4l_avalanche.models import heads


@pytest.mark.slow
def test_doctor_compares_every_scenario(any_gpu, ce4l):
    printed = ce4l("doctor", "--speed-ups")
    assert printed.count("ok: the") == 10 and "cuda + joint" in printed
    assert "GPU 0: " in printed and f"torch {torch.__version__[:4]}" in printed
    printed = ce4l("doctor", "--scenarios", "planning", "--speed-ups", "resident", "fused")
    assert "cuda + resident" in printed and "cuda + fused" in printed


@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "MISMATCH"), (torch.nan, "MISMATCH"), (None, "FAILED")])
@pytest.mark.slow
def test_doctor_fails_on_a_gpu_that_computes_wrongly(gpu, ce4l, monkeypatch, factor, verdict):
    forward = heads.RelationNetwork.forward
    monkeypatch.setattr(heads.RelationNetwork, "forward", lambda net, x: forward(net, x * factor if x.is_cuda else x))
    printed = ce4l("doctor", "--scenarios", "planning", "skill", "--speed-ups", code=1)
    assert printed.count("MISMATCH") + printed.count("FAILED") == 2 and verdict in printed
    assert printed.count("ok: the") == 1


@pytest.mark.slow
def test_doctor_without_a_gpu(ce4l):
    assert "nothing is compared" in ce4l("doctor", "--device=cpu", "--scenarios", "planning")
    assert "planning" in ce4l("doctor", "--scenarios", "planing", code=2)
