"""One Avalanche plugin for each method, and for most a strategy. Joint and fine-tuning are Avalanche's own."""

from .afd import AFD, AFDPlugin
from .balanced_er import BalancedERPlugin
from .base import Budget, Method, MethodStrategy
from .buffer import ReplayBuffer
from .derpp import DERpp, DERppPlugin
from .er import ER, ERPlugin
from .er_ace import ERACEPlugin
from .ewc import EWC, EWCPlugin
from .fecam import FeCAMPlugin
from .horizon import Horizon, HorizonPlugin
from .l2p import L2P, L2PPlugin
from .lwf import LwF, LwFPlugin
from .ncm import NCMPlugin
from .ranpac import RanPACPlugin
from .slda import SLDAPlugin
from .sprompt import SPrompt, SPromptPlugin
from .vista import VISTA, VISTAPlugin

BUILT_IN: dict[str, type[Method]] = {
    "ERPlugin": ERPlugin,
    "DERppPlugin": DERppPlugin,
    "EWCPlugin": EWCPlugin,
    "LwFPlugin": LwFPlugin,
    "L2PPlugin": L2PPlugin,
    "SPromptPlugin": SPromptPlugin,
    "VISTAPlugin": VISTAPlugin,
    "HorizonPlugin": HorizonPlugin,
    "AFDPlugin": AFDPlugin,
    "BalancedERPlugin": BalancedERPlugin,
    "ERACEPlugin": ERACEPlugin,
    "NCMPlugin": NCMPlugin,
    "SLDAPlugin": SLDAPlugin,
    "FeCAMPlugin": FeCAMPlugin,
    "RanPACPlugin": RanPACPlugin,
}
"""By the names that gin files and stored runs use."""

__all__ = [
    "AFD",
    "ER",
    "EWC",
    "L2P",
    "VISTA",
    "AFDPlugin",
    "BalancedERPlugin",
    "Budget",
    "DERpp",
    "DERppPlugin",
    "ERACEPlugin",
    "ERPlugin",
    "EWCPlugin",
    "FeCAMPlugin",
    "Horizon",
    "HorizonPlugin",
    "L2PPlugin",
    "LwF",
    "LwFPlugin",
    "Method",
    "MethodStrategy",
    "NCMPlugin",
    "RanPACPlugin",
    "ReplayBuffer",
    "SLDAPlugin",
    "SPrompt",
    "SPromptPlugin",
    "VISTAPlugin",
]
