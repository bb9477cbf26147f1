"""One module for each head. Those named here follow the contract of `head=`; RAAN serves skill alone."""

from .mstcn import MSTCN
from .relation import RelationNetwork

BUILT_IN = {"MSTCN": MSTCN, "RelationNetwork": RelationNetwork}
"""By the names that gin files and stored runs use."""

__all__ = ["BUILT_IN", "MSTCN", "RelationNetwork"]
