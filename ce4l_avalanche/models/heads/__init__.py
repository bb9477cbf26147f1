"""One module for each head. Those named here follow the contract of `head=`; RAAN serves skill alone."""

from .asformer import ASFormer
from .attentive_probe import AttentiveProbe
from .edtcn import EDTCN
from .linear_probe import LinearProbe
from .mlp import MLP
from .mstcn import MSTCN
from .mstcn_plus import MSTCNPlus
from .relation import RelationNetwork

BUILT_IN = {
    "MSTCN": MSTCN,
    "MSTCNPlus": MSTCNPlus,
    "EDTCN": EDTCN,
    "ASFormer": ASFormer,
    "RelationNetwork": RelationNetwork,
    "LinearProbe": LinearProbe,
    "AttentiveProbe": AttentiveProbe,
    "MLP": MLP,
}
"""By the names that gin files and stored runs use."""

__all__ = [
    "BUILT_IN",
    "EDTCN",
    "MLP",
    "MSTCN",
    "ASFormer",
    "AttentiveProbe",
    "LinearProbe",
    "MSTCNPlus",
    "RelationNetwork",
]
