"""Each op in plain PyTorch: its definition, and the back end wherever the kernels can't serve.

An op refuses what its kernel refuses. With a key, it draws the kernel's numbers.
"""

from adamix_ext.reference.cutmix import cutmix
from adamix_ext.reference.fold_weights import fold_weights
from adamix_ext.reference.load_batch import load_batch
from adamix_ext.reference.mix import mix
from adamix_ext.reference.mix_binary_cross_entropy import mix_binary_cross_entropy
from adamix_ext.reference.mix_cross_entropy import mix_cross_entropy
from adamix_ext.reference.noisy_copies import noisy_copies
from adamix_ext.reference.paste import paste
from adamix_ext.reference.sample_gamma import sample_gamma
from adamix_ext.reference.sample_plan import sample_cutmix_plan, sample_plan
from adamix_ext.reference.soft_cross_entropy import soft_cross_entropy
from adamix_ext.reference.soft_labels import soft_labels

__all__ = [
    "cutmix",
    "fold_weights",
    "load_batch",
    "mix",
    "mix_binary_cross_entropy",
    "mix_cross_entropy",
    "noisy_copies",
    "paste",
    "sample_cutmix_plan",
    "sample_gamma",
    "sample_plan",
    "soft_cross_entropy",
    "soft_labels",
]
