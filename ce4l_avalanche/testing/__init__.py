"""Contract checks for your own parts. Each returns nothing, or raises an `AssertionError` that says what to change.

Call them from your tests::

    def test_my_head():
        check_head(BiGRU, dense=True)
"""

from .heads import check_head
from .layouts import check_layout
from .methods import check_method
from .scenarios import check_scenario

__all__ = ["check_head", "check_layout", "check_method", "check_scenario"]
