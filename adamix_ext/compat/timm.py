"""The drop-ins for timm. Only FastCollateMixup needs timm itself."""

from typing import Any

from adamix_ext.compat.timm_mixup import Mixup, SoftTargetCrossEntropy, mixup_target

__all__ = ["Mixup", "SoftTargetCrossEntropy", "mixup_target"]


def __getattr__(name: str) -> Any:
    if name != "FastCollateMixup":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from adamix_ext.compat.timm_collate import FastCollateMixup

    return FastCollateMixup
