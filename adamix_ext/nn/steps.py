"""AdaMixUp's two steps: which batches the model sees, and what the discriminator learns of them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext.nn.learned_mixer import LearnedMixer
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan


class Draw(NamedTuple):
    plans: list[Plan | None]  # of each batch that the model sees; None for the clean one
    mixed: Tensor  # (B,): the rows that the policy mixed


class TwoPasses:
    """The paper's: the clean batch, and then the mixes of each fold."""

    # The intrusion loss is a sum of two means, as the class loss is.
    intrusion_share = 0.5

    def draw(self, mixer: Mixer, x: Tensor) -> Draw:
        assert isinstance(mixer, LearnedMixer)
        plans, mixed = mixer.sample_folds(x)
        return Draw([None, *plans], mixed)

    def intrusion_loss(self, outside: Tensor, mixed: Tensor) -> Tensor:
        """`outside` is (batches, B): the discriminator's logits that a row is a mix."""
        by_row = F.softplus(outside[0]) + F.softplus(-outside[1:]).mean(0)
        # A row that stays unmixed has nothing to be told from.
        return torch.where(mixed, by_row, 0).mean()


class OnePass:
    """One batch, in which mixes replace most samples."""

    intrusion_share = 1.0

    def draw(self, mixer: Mixer, x: Tensor) -> Draw:
        plan = mixer.draw_with_prob(x, None, *mixer.key_and_prob(x.device))
        mixed = plan.weights[:, 0] < 1
        return Draw([plan], mixed if plan.boxes is None else mixed & ~plan.boxes.any())

    def intrusion_loss(self, outside: Tensor, mixed: Tensor) -> Tensor:
        loss = F.softplus(torch.where(mixed, -outside[0], outside[0])).mean()
        # A batch that is cut, or all clean, has no blend to tell the clean rows from.
        return torch.where(mixed.any(), loss, 0)
