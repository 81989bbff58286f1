"""timm's models, as --model timm/NAME. Only their use imports timm."""

import difflib
import functools
from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.errors import UserError

_PREFIX = "timm/"
RECIPE = {"optimizer": "adamw", "epochs": 10, "batch_size": 32}
# The new head has far to go, and the published layers must not lose what they know meanwhile.
FINE_TUNING = {"lr": 0.0001, "head_factor": 30.0}
FROZEN = {"lr": 0.003}


def is_timm(name: str) -> bool:
    return name.startswith(_PREFIX)


@functools.cache
def _pretrained_cfg(name: str) -> Any:
    import timm

    short = name.removeprefix(_PREFIX)
    known = [*timm.list_pretrained(), *timm.list_models()]
    if short not in known:
        close = difflib.get_close_matches(short, known, 1)
        hint = f"; did you mean {_PREFIX + close[0]!r}?" if close else ""
        raise UserError(f"timm {timm.__version__} has no model {short!r}{hint}")
    return timm.get_pretrained_cfg(short) or timm.models.PretrainedCfg()


def input_side(name: str) -> int:
    """0 for a model that isn't timm's."""
    return _pretrained_cfg(name).input_size[-1] if is_timm(name) else 0


def normalisation(name: str, channels: int) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation that the model was trained with, in grey levels."""
    cfg = _pretrained_cfg(name)
    both = 255 * torch.tensor([cfg.mean, cfg.std], dtype=torch.float32)
    mean, std = both if both.size(1) == channels else both.mean(1, True).repeat(1, channels)
    return mean.clone(), std.clone()


def build(
    name: str, shape: tuple[int, ...], outputs: int, width: float = 1, weights: bool = False
) -> nn.Module:
    import timm

    options: dict[str, Any] = {"num_classes": outputs, "in_chans": shape[2]}
    if _pretrained_cfg(name).fixed_input_size:
        options["img_size"] = shape[:2]
    return timm.create_model(name.removeprefix(_PREFIX), pretrained=weights, **options)


def download(name: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """With its published weights, and a new head."""
    if not _pretrained_cfg(name).has_weights:
        raise UserError(f"timm has no published weights for {name}; add --no-pretrained")
    try:
        return build(name, shape, outputs, weights=True)
    except Exception as error:  # the hub's client raises those of whichever HTTP library it has
        cause = error.__cause__ or error
        raise UserError(
            f"could not get the weights of {name} from the Hugging Face hub "
            f"({type(cause).__name__}: {' '.join(str(cause).split())[:300]}). With no network, "
            "copy its folder into $HF_HOME/hub; or train from scratch with --no-pretrained"
        ) from error
