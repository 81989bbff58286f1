"""Modules for one's own training loop, thin over the ops."""

from adamix_ext.keys import subkey
from adamix_ext.nn.adamixup import AdaMixUp, AdaMixUpStats
from adamix_ext.nn.batch_augment import BatchAugment
from adamix_ext.nn.classmix import ClassMix
from adamix_ext.nn.loss import MixBinaryCrossEntropyLoss, MixCrossEntropyLoss, mixed_accuracy
from adamix_ext.nn.manifold import ManifoldMixUp
from adamix_ext.nn.mask_mixers import FMix, PatchMix
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.mixup import MixUp
from adamix_ext.nn.noisy_copies import NoisyCopies
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.ridge import RidgeEquivalent, ridge_equivalent
from adamix_ext.nn.schedule import MixingSchedule
from adamix_ext.nn.window_mixers import Mosaic, ResizeMix

__all__ = [
    "AdaMixUp",
    "AdaMixUpStats",
    "BatchAugment",
    "ClassMix",
    "FMix",
    "ManifoldMixUp",
    "MixBinaryCrossEntropyLoss",
    "MixCrossEntropyLoss",
    "MixUp",
    "Mixer",
    "MixingSchedule",
    "Mosaic",
    "NoisyCopies",
    "PatchMix",
    "Plan",
    "ResizeMix",
    "RidgeEquivalent",
    "mixed_accuracy",
    "ridge_equivalent",
    "subkey",
]
