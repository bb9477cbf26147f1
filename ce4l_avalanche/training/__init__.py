"""One Avalanche plugin for each method, and for most a strategy. Joint and fine-tuning are Avalanche's own."""

from ..models.pictures import Inside
from .afd import AFD, AFDPlugin
from .balanced_er import BalancedERPlugin
from .base import Budget, Method, MethodStrategy
from .buffer import ReplayBuffer
from .coda_prompt import CODAPromptPlugin, ComposedPrompts
from .derpp import DERpp, DERppPlugin
from .dualprompt import DualPromptPlugin, DualPrompts
from .er import ER, ERPlugin
from .er_ace import ERACEPlugin
from .ewc import EWC, EWCPlugin
from .fecam import FeCAMPlugin
from .horizon import Horizon, HorizonPlugin
from .l2p import L2P, L2PPlugin
from .l2p_prompt import L2PPromptPlugin, PromptPool
from .lora import LoRAPlugin, LowRankUpdates
from .lwf import LwF, LwFPlugin
from .ncm import NCMPlugin
from .ranpac import RanPACPlugin
from .slda import SLDAPlugin
from .sprompt import SPrompt, SPromptPlugin
from .vista import VISTA, VISTAPlugin
from .vista_prompt import RoutedPrompts, VISTAPromptPlugin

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
    "VISTAPromptPlugin": VISTAPromptPlugin,
    "L2PPromptPlugin": L2PPromptPlugin,
    "DualPromptPlugin": DualPromptPlugin,
    "CODAPromptPlugin": CODAPromptPlugin,
    "LoRAPlugin": LoRAPlugin,
}
"""By the names that gin files and stored runs use."""
INSIDE: dict[str, type[Inside]] = {
    "RoutedPrompts": RoutedPrompts,
    "PromptPool": PromptPool,
    "DualPrompts": DualPrompts,
    "ComposedPrompts": ComposedPrompts,
    "LowRankUpdates": LowRankUpdates,
}
"""What they put into a backbone, by the names that checkpoints use."""

__all__ = [
    "AFD",
    "ER",
    "EWC",
    "L2P",
    "VISTA",
    "AFDPlugin",
    "BalancedERPlugin",
    "Budget",
    "CODAPromptPlugin",
    "DERpp",
    "DERppPlugin",
    "DualPromptPlugin",
    "ERACEPlugin",
    "ERPlugin",
    "EWCPlugin",
    "FeCAMPlugin",
    "Horizon",
    "HorizonPlugin",
    "L2PPlugin",
    "L2PPromptPlugin",
    "LoRAPlugin",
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
    "VISTAPromptPlugin",
]
