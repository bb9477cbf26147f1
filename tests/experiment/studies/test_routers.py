"""`ce4l routers`."""

import pytest

from helpers import results, run_arguments


@pytest.mark.slow
def test_routers_are_compared_without_training_again(data, tmp_path, ce4l):
    for router in ("subspace", "gmm", "oracle"):
        ce4l(
            *run_arguments(
                "recognition", "vista", data, tmp_path / router, f"--bind=VISTAPlugin.router='{router}'", epochs=4
            )
        )
    assert "top-2 average" in ce4l("routers", tmp_path / "subspace")
    compared = results(tmp_path / "subspace", "routers.json")["routers"]
    for router in ("subspace", "gmm", "oracle"):
        trained = results(tmp_path / router)
        expected = {
            "top1": trained["scores"]["test_ego"]["top1"]["final"],
            "router": trained["router"]["test_ego"]["accuracy"],
        }
        assert compared[router]["test_ego"] == expected
