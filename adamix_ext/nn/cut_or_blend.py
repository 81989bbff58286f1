from typing import Any

import torch
from torch import Tensor

from adamix_ext.keys import subkey
from adamix_ext.nn.geometry import CutAxes
from adamix_ext.nn.mixer import OWN_SUBKEYS, Mixer
from adamix_ext.nn.mixup import MixUp
from adamix_ext.nn.plan import Plan

_COIN_FACES = 2**31


class CutOrBlend(Mixer):
    """Gives a whole batch CutMix with the chance `switch_prob`, and else the pairs of `blender`.

    Each sample has a box or weights of its own. The coin is tossed on the device, so that one graph
    serves both outcomes. The options are those of `Mixer`.
    """

    def __init__(
        self,
        blender: Mixer,
        cutmix_alpha: float,
        switch_prob: float,
        cut_axes: CutAxes = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.blender, self.switch_prob = blender, switch_prob
        self.cutter = MixUp(
            alpha=0, cutmix_alpha=cutmix_alpha, switch_prob=switch_prob, cut_axes=cut_axes
        )

    @property
    def reads_samples(self) -> bool:
        return self.blender.reads_samples

    def draw_with_prob(self, x: Tensor, y: Any, key: Tensor, prob: Tensor) -> Plan:
        cut = self.cutter.draw_with_prob(x, y, subkey(key, OWN_SUBKEYS - 1), prob)
        blend = self.blender.draw_with_prob(x, y, key, prob)
        assert cut.boxes is not None
        # A key is itself a random number, and Philox hides its bits from the other draws.
        is_cut = key % _COIN_FACES < round(self.switch_prob * _COIN_FACES)
        return cut.replace(
            index=torch.where(is_cut, cut.index, blend.index),
            weights=torch.where(is_cut, cut.weights, blend.weights),
            boxes=cut.boxes * is_cut,
        )
