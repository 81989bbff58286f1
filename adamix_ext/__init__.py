"""Mixing and noise augmentation for PyTorch, as CUDA and CPU kernels."""

import pkgutil

# In a source checkout this folder shadows the installed package, which has the binaries.
__path__ = pkgutil.extend_path(__path__, __name__)

from adamix_ext import backends as backends
from adamix_ext.keys import new_key
from adamix_ext.ops.cutmix import cutmix
from adamix_ext.ops.fold_weights import fold_weights
from adamix_ext.ops.load_batch import load_batch
from adamix_ext.ops.mix import mix
from adamix_ext.ops.mix_binary_cross_entropy import mix_binary_cross_entropy
from adamix_ext.ops.mix_cross_entropy import mix_cross_entropy
from adamix_ext.ops.noisy_copies import noisy_copies
from adamix_ext.ops.paste import paste
from adamix_ext.ops.sample_gamma import sample_gamma
from adamix_ext.ops.sample_plan import sample_cutmix_plan, sample_plan
from adamix_ext.ops.soft_cross_entropy import soft_cross_entropy
from adamix_ext.ops.soft_labels import soft_labels

__all__ = [
    "cutmix",
    "fold_weights",
    "load_batch",
    "mix",
    "mix_binary_cross_entropy",
    "mix_cross_entropy",
    "new_key",
    "noisy_copies",
    "paste",
    "sample_cutmix_plan",
    "sample_gamma",
    "sample_plan",
    "soft_cross_entropy",
    "soft_labels",
]
