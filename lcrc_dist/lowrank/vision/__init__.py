"""Low-rank + sparse models of images: video separation, batch alignment and rectification."""

from lcrc_dist.lowrank.vision.rasl import Alignment, align
from lcrc_dist.lowrank.vision.tilt import Rectification, rectify
from lcrc_dist.lowrank.vision.video import Separation, separate

__all__ = ["Alignment", "Rectification", "Separation", "align", "rectify", "separate"]
