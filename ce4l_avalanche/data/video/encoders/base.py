"""The base of every encoder."""

from torch import Tensor, nn

from ..preprocessing import Preprocessing

WEIGHTS_OPTION = "--weights FILE, or in a run ContinualRecognition.weights"


class Encoder(nn.Module):
    """Turns images into one row of features, for `ce4l extract` and `ce4l predict`.

    A subclass loads its weights in `__init__`, which takes no argument, or only `weights`: the path from
    `--weights`. It sets `preprocessing`, and writes `forward`. It is run in evaluation mode, without gradients.

    `forward` gets (pixel / 255 - mean) / std. A video model sets `window`. It must give equal rows for equal images,
    whatever else is in the batch, or it is refused.
    """

    preprocessing: Preprocessing = Preprocessing()
    window: int | None = None
    """For a video model, how many frames it takes unless `--window` says otherwise. None for an image model."""
    fixed_window: bool = False
    """Whether it can take no other number of frames."""
    assumption: str | None = None
    """Anything that it had to assume about its weights. `ce4l extract` prints it."""

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W], or for a video model [B, window, 3, H, W] -> features [B, C]."""
        raise NotImplementedError
