"""The methods of `adamix train`. One that draws its mixes is a line here and a name in Config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from adamix_ext.nn import FMix, Mixer, MixUp, PatchMix, ResizeMix
from adamix_ext.nn.cut_or_blend import CutOrBlend
from adamix_ext.train.config import Config


@dataclass(frozen=True)
class Method:
    title: str
    options: tuple[str, ...] = ()  # that only some methods use
    # From the options, and whether the samples are vectors.
    new_mixer: Callable[[Config, bool], Mixer | None] = lambda config, is_table: None
    recipe: Mapping[str, Any] = field(default_factory=dict)  # its own defaults
    least_side: int = 0  # of an image; 0 where vectors will do
    learns_mixes: bool = False  # by a gradient that goes through the whole model, even a frozen one
    one_pass: bool = True  # or else the model sees the clean batch and each fold of mixes

    def rows_for_each(self, config: Config) -> int:
        """How many rows go through the model at once, for each sample of a batch."""
        return (config.copies + 1) * (1 if self.one_pass or config.hidden else config.fold)

    def describe(self, config: Config) -> str:
        cuts = config.cut_share
        parts = {
            "fold": f" of {config.fold} samples",
            "hidden": "' last features" if config.hidden else "",
            "alpha": f", α = {config.alpha:g}",
            "intrusion_weight": f", intrusion weight {config.intrusion_weight:g}",
            "cut_share": f", CutMix in {cuts:.0%} of the batches" if cuts else "",
            "pace": ", as far as the model overfits" if config.pace else "",
            "fade": ", fading out" if config.fade else "",
        }
        return self.title + "".join(text for name, text in parts.items() if name in self.options)


def _cutmix(config: Config, is_table: bool) -> Mixer:
    return MixUp(alpha=0, cutmix_alpha=config.alpha, cut_axes=2)


def _mixup(config: Config, is_table: bool) -> Mixer:
    if (share := config.cut_share) == 1:
        return _cutmix(config, is_table)
    blender = MixUp(alpha=config.alpha, fold=config.fold)
    return CutOrBlend(blender, config.alpha, share, cut_axes=2) if share else blender


def _patchmix(config: Config, is_table: bool) -> Mixer:
    patch, axes = (1, 1) if is_table else (None, 2)
    return PatchMix(alpha=config.alpha, patch=patch, cut_axes=axes)


def _fmix(config: Config, is_table: bool) -> Mixer:
    return FMix(alpha=config.alpha, cut_axes=2)


_SCHEDULED = "pace", "fade"
_DRAWN = "alpha", *_SCHEDULED
_BLENDED = "fold", "hidden", "cut_share", *_DRAWN
_LEARNED = "fold", "hidden", "policy", "alternate", "intrusion_weight", *_SCHEDULED
# These make a method what it is, so a file's values stay with the method that it names.
DEFINING_OPTIONS = "cut_share", *_SCHEDULED
_PLUS = {"cut_share": 0.5, "pace": True, "fade": True}

METHODS = {
    "adamixup": Method("AdaMixUp", _LEARNED, learns_mixes=True, one_pass=False),
    "adamixup+": Method(
        "AdaMixUp in one pass",
        (*_LEARNED, "cut_share", "clean_share"),
        recipe=_PLUS | {"intrusion_weight": 0.1},
        learns_mixes=True,
    ),
    "mixup": Method("MixUp", _BLENDED, _mixup),
    "mixup+": Method("MixUp", _BLENDED, _mixup, _PLUS),
    "cutmix": Method("CutMix", _DRAWN, _cutmix, least_side=4),
    "patchmix": Method("PatchMix", _DRAWN, _patchmix),
    "fmix": Method("FMix", _DRAWN, _fmix, least_side=4),
    "resizemix": Method("ResizeMix", _SCHEDULED, lambda *_: ResizeMix(), least_side=4),
    "noisy": Method("no mixing", recipe={"copies": 1}),
    "none": Method("no mixing"),
}


def options_of_other_methods(name: str) -> set[str]:
    """A file or a comparison may list them too."""
    every = {option for method in METHODS.values() for option in method.options}
    return every - {*METHODS[name].options}
