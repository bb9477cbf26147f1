"""What a scenario needs of a data folder. `ce4l check` and `ce4l simulate` ask this, and make no benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..data.audit.features import FeatureAudit
from ..data.layout import Layout
from ..data.records import Records


def feature_problems(layout: Layout, records: Records[Any], audit: FeatureAudit) -> list[str]:
    return audit.problems(records.items)


@dataclass(frozen=True)
class Needs:
    """What a scenario needs of a data folder.

    :param read: gives its records from a layout, such as `lambda layout: layout.segments()`.
    :param find_problems: (layout, records, audit) -> what is wrong with their files. By default, with their features.
    :param footage: whether some of its models take raw video.
    """

    read: Callable[[Layout], Records[Any]]
    find_problems: Callable[[Layout, Records[Any], FeatureAudit], list[str]] = feature_problems
    footage: bool = False
