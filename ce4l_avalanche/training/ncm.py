"""The nearest class mean (Mensink et al., 2013), on unit vectors as in iCaRL (Rebuffi et al., 2017)."""

from typing import Any

from torch.nn import functional as F

from ..models.base import AdaptedModel
from ..models.slots.prototypes import LinearReadout
from .class_means import ClassMeans


class NCMPlugin(ClassMeans):
    """Predicts the class whose mean is nearest. Descriptions and means are both scaled to unit length.

    After Mensink et al., TPAMI 2013, with unit vectors as in iCaRL, and no learned metric.

    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param adapt_encoder: whether the encoder trains on task 1, before it freezes. A frozen backbone gets LoRA.
    """

    slot = LinearReadout

    def __init__(self, chunks: int = 5, reach: int = 1, growth: int = 2, adapt_encoder: bool = False) -> None:
        super().__init__(chunks, reach, growth, adapt_encoder)

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        return {"unit": True}

    def _solve(self, slot: LinearReadout) -> None:
        """The logits are those of round Gaussians, with the spread that the training samples have around their means.

        That scale changes no ranking. But Viterbi decoding weighs probabilities, and would ignore flat ones.
        """
        counts = self.sums["counts"]
        cosine = self.sums["rows"].norm(dim=0).sum() / counts.sum().clamp(min=1)
        sharpness = slot.length / 2 / (1 - cosine).clamp(min=1e-3)
        slot.set_classes(sharpness * F.normalize(self._means, dim=0), -sharpness.expand(len(counts)), counts > 0)
