"""One Avalanche plugin and one strategy for each method. Joint and fine-tuning are Avalanche's own."""

from .afd import AFD, AFDPlugin
from .base import Method, MethodStrategy
from .buffer import ReplayBuffer
from .derpp import DERpp, DERppPlugin
from .er import ER, ERPlugin
from .ewc import EWC, EWCPlugin
from .horizon import Horizon, HorizonPlugin
from .l2p import L2P, L2PPlugin
from .lwf import LwF, LwFPlugin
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
}
"""By the names that gin files and stored runs use."""

__all__ = [
    "AFD",
    "ER",
    "EWC",
    "L2P",
    "VISTA",
    "AFDPlugin",
    "DERpp",
    "DERppPlugin",
    "ERPlugin",
    "EWCPlugin",
    "Horizon",
    "HorizonPlugin",
    "L2PPlugin",
    "LwF",
    "LwFPlugin",
    "Method",
    "MethodStrategy",
    "ReplayBuffer",
    "SPrompt",
    "SPromptPlugin",
    "VISTAPlugin",
]
