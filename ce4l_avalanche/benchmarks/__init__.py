"""One benchmark generator for each scenario."""

from .anticipation import ContinualAnticipation
from .association import ContinualAssociation
from .criterion import Acceleration
from .planning import ContinualPlanning
from .recognition import ContinualRecognition
from .segmentation import ContinualSegmentation
from .skill import ContinualSkill
from .video_language import ContinualVideoLanguage

__all__ = [
    "Acceleration",
    "ContinualAnticipation",
    "ContinualAssociation",
    "ContinualPlanning",
    "ContinualRecognition",
    "ContinualSegmentation",
    "ContinualSkill",
    "ContinualVideoLanguage",
]
