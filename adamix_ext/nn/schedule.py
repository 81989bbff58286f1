from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from adamix_ext.nn.batch_augment import BatchAugment
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.wrapper import Wrapper

_FADE_START, _FADE_END = 0.6, 0.9  # as shares of the run
_GAIN = 200  # how far prob would move in a whole run, for each unit of error that it is off
_NEARLY_CLEAN = 0.9  # the least weight of such a row's heaviest source


class MixingSchedule:
    """Mixes only as much as the model overfits, by driving a module's `prob`.

    Call `step(logits, y, plan)` after each training step. `prob` starts at 0, and rises while the
    error on nearly clean rows is under a line that falls to 0 at the run's end. It never waits for
    the GPU, and all DDP ranks get one value.

    Args:
        module: a `Mixer`, a `BatchAugment` that has one, `ManifoldMixUp` or `AdaMixUp`.
        pace: where that line starts, as a share of the error of guessing. None only fades.
        fade: whether mixing tapers off from 60% of the run, and ends at 90%.
    """

    def __init__(
        self,
        module: Mixer | BatchAugment | Wrapper,
        total_steps: int,
        pace: float | None = 0.6,
        *,
        fade: bool = True,
    ) -> None:
        mixer = module.mixer if isinstance(module, BatchAugment | Wrapper) else module
        if not isinstance(mixer, Mixer):
            raise TypeError(f"adamix: module must be or hold a Mixer, got {type(module).__name__}")
        if total_steps < 1 or not (pace is None or 0 < pace <= 1):
            raise ValueError(
                "adamix: total_steps must be at least 1, and pace None or in (0, 1]; got "
                f"{total_steps} and {pace}"
            )
        self.mixer, self.total_steps, self.pace, self.fade = mixer, total_steps, pace, fade
        self._steps = torch.zeros((), dtype=torch.int64)
        self._paced = torch.tensor(float(pace is None))
        self._set_prob()

    @torch.no_grad()
    def step(
        self,
        logits: Tensor | None = None,
        y: Tensor | None = None,
        plan: Plan | None = None,
        *,
        partner: Tensor | None = None,
    ) -> None:
        """Takes the step's logits (B, C), the class ids before the mix, and the plan.

        Other targets get the fade alone. With `pace=None` it needs no argument.
        """
        if self.pace is not None and (logits is None or y is None):
            raise ValueError("adamix: step needs the logits, y and the plan, unless pace is None")
        if logits is not None:
            self.to(logits.device)
        if self.pace is None or logits is None or not _are_classes(logits, y):
            self._paced.fill_(1)
        else:
            wrong, clean = _clean_errors(logits, y, plan, partner, self.mixer.ignore_index)
            target = self.pace * (1 - 1 / logits.size(1)) * (1 - self._steps / self.total_steps)
            gap = torch.where(clean > 0, target - wrong / clean, 0)
            self._paced.add_(gap, alpha=_GAIN / self.total_steps).clamp_(0, 1)
        self._steps += 1
        self._set_prob()

    def to(self, device: torch.device) -> None:
        """Moves its state, as the first `step` would."""
        if self._steps.device != device:
            self._steps, self._paced = self._steps.to(device), self._paced.to(device)
            self._set_prob()

    def state_dict(self) -> dict[str, Tensor]:
        return {"steps": self._steps.clone(), "paced": self._paced.clone()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._steps.copy_(state["steps"])
        self._paced.copy_(state["paced"])
        self._set_prob()

    def _set_prob(self) -> None:
        prob = self._paced
        if self.fade:
            left = (_FADE_END - self._steps / self.total_steps) / (_FADE_END - _FADE_START)
            prob = prob.minimum(left.clamp(min=0))
        self.mixer.follow_prob(prob)


def _are_classes(logits: Tensor, y: Any) -> bool:
    is_ids = isinstance(y, Tensor) and not y.is_floating_point() and y.shape[1:] in ((), (1,))
    return is_ids and logits.dim() == 2 and logits.size(1) > 1


def _clean_errors(
    logits: Tensor, y: Any, plan: Plan | None, partner: Tensor | None, ignore_index: int
) -> Tensor:
    """Over all ranks: how many nearly clean rows are wrong, and how many there are."""
    if plan is None:
        raise ValueError(
            "adamix: step needs the plan of the logits. For those of an unmixed batch, as AdaMixUp "
            "has in two passes, give Plan.identity(len(y), y.device)"
        )
    plan = plan.to(logits.device, non_blocking=True)
    share, heaviest = plan.weights.max(1, keepdim=True)
    labels = plan.sources(y, partner).to(logits.device, non_blocking=True).flatten()
    labels = labels[plan.index.gather(1, heaviest)[:, 0]]
    clean = (share[:, 0] > _NEARLY_CLEAN) & (labels != ignore_index)
    counts = torch.stack((clean & (logits.argmax(1) != labels), clean)).sum(1)
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(counts)
    return counts
