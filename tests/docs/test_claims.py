"""The claims of docs/results.md about Horizon, through the script that makes its tables."""

from types import SimpleNamespace

import pytest
from result_tables import CLOSED_FORM, HORIZON, TABLES, with_aids
from results import markdown

from helpers import SHARED, shared


def figures(name, rows, out):
    """For each row of a table, its scores under seed 0."""
    table = TABLES[name]._replace(rows=rows)
    for data in table.data:
        shared(data.folder)
    lines = markdown(table, SimpleNamespace(data=SHARED, out=out, seeds=[0])).splitlines()[2:]
    return [[float(cell) for cell in line.split("|")[2:-3]] for line in lines]


@pytest.mark.slow
def test_horizon_is_ahead_of_the_published_ed_tcn(tmp_path):
    [(accuracy, edit, f1)] = figures("segmentation", [HORIZON], tmp_path)
    assert accuracy > 65.8 and edit > 67.3 and f1 > 54.2


@pytest.mark.slow
def test_horizon_is_near_ranpac_and_ahead_of_the_other_rivals_on_nucla(tmp_path):
    horizon, *others, ranpac = (top1 for top1, _ in figures("nucla", [HORIZON, *CLOSED_FORM], tmp_path))
    assert horizon > ranpac - 3 and horizon > max(others) and min(others) > 40


@pytest.mark.slow
def test_the_bridge_lifts_the_missing_camera_above_30(tmp_path):
    without, bridged = figures("later-views", TABLES["later-views"].rows[-2:], tmp_path)
    assert bridged[0] > 30 > without[0]


@pytest.mark.slow
def test_the_aids_help_the_nearest_class_mean_too(tmp_path):
    ncm = CLOSED_FORM[0]
    plain, aided = figures("gtea", [ncm, with_aids(ncm)], tmp_path)
    assert aided[0] > plain[0] + 3 and aided[1] > plain[1]
