"""One benchmark generator for each scenario, and the parts to build another from."""

from ..engine import Acceleration
from .anticipation import ContinualAnticipation
from .association import ContinualAssociation
from .base import Benchmark
from .clips import ClipSamples
from .needs import Needs
from .planning import ContinualPlanning
from .predicting import NewInput
from .recognition import ContinualRecognition
from .robots.imitation import ContinualImitation
from .robots.meta_world import MetaWorld
from .robots.simulator import Simulator
from .segmentation import ContinualSegmentation
from .skill import ContinualSkill
from .streams import ByClass, ByColumn, ByTime, ByView, SiBlurry, Stream
from .video_language import ContinualVideoLanguage

BUILT_IN: dict[str, type[Benchmark]] = {
    "ContinualSegmentation": ContinualSegmentation,
    "ContinualRecognition": ContinualRecognition,
    "ContinualSkill": ContinualSkill,
    "ContinualAnticipation": ContinualAnticipation,
    "ContinualPlanning": ContinualPlanning,
    "ContinualAssociation": ContinualAssociation,
    "ContinualVideoLanguage": ContinualVideoLanguage,
    "ContinualImitation": ContinualImitation,
}
"""By the names that gin files and stored runs use."""

__all__ = [
    "Acceleration",
    "Benchmark",
    "ByClass",
    "ByColumn",
    "ByTime",
    "ByView",
    "ClipSamples",
    "ContinualAnticipation",
    "ContinualAssociation",
    "ContinualImitation",
    "ContinualPlanning",
    "ContinualRecognition",
    "ContinualSegmentation",
    "ContinualSkill",
    "ContinualVideoLanguage",
    "MetaWorld",
    "Needs",
    "NewInput",
    "SiBlurry",
    "Simulator",
    "Stream",
]
