"""torchvision.transforms.v2's MixUp, CutMix and GaussianNoise, on the kernels.

MixUp and CutMix draw from torch's CPU generator in torchvision's order, so one seed gives
torchvision's batches.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from adamix_ext import noisy_copies, sample_plan
from adamix_ext.compat.host_plan import mix_by_one_draw, mixed_labels, suits_plain_ops, two_row_plan
from adamix_ext.private_torch import tree_flatten, tree_unflatten

__all__ = ["CutMix", "GaussianNoise", "MixUp"]

Box = tuple[int, int, int, int]  # top, left, bottom, right

_PICTURES = tv_tensors.Image, tv_tensors.Video
_UNSUPPORTED = PIL.Image.Image, tv_tensors.BoundingBoxes, tv_tensors.Mask, tv_tensors.KeyPoints


def _is_plain(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, tv_tensors.TVTensor)


def _expect_batch(image: Tensor, rows: int) -> None:
    """A plain tensor may also be a batch of vectors, signals or videos."""
    dims = 5 if isinstance(image, tv_tensors.Video) else 4
    if not (2 <= image.dim() <= 5 if _is_plain(image) else image.dim() == dims):
        raise ValueError(
            f"adamix: Expected a batched input with {dims} dims, got shape {tuple(image.shape)}"
        )
    if image.size(0) != rows:
        raise ValueError(
            f"adamix: the batch size of the image, {image.size(0)}, does not match the batch size "
            f"of the labels, {rows}"
        )


def _keeping_type(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if _is_plain(x):
        return function(x)
    return tv_tensors.wrap(function(x.as_subclass(Tensor)), like=x)


class _RolledMix(v2.Transform):
    """Mixes a batch with itself rolled by one. torchvision's own class reads the arguments."""

    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: Any = "default"
    ) -> None:
        super().__init__(alpha=float(alpha), num_classes=num_classes, labels_getter=labels_getter)

    def forward(self, *inputs: Any) -> Any:
        batch = inputs if len(inputs) > 1 else inputs[0]
        leaves, structure = tree_flatten(batch)
        if any(isinstance(leaf, _UNSUPPORTED) for leaf in leaves):
            raise ValueError(
                f"adamix: {type(self).__name__}() does not support PIL images, bounding boxes, "
                "keypoints and masks"
            )
        labels = self._checked_labels(batch)
        # Without an Image or a Video, the first plain tensor other than the labels is the image.
        images = [leaf for leaf in leaves if isinstance(leaf, _PICTURES)]
        images = images or [leaf for leaf in leaves if _is_plain(leaf) and leaf is not labels][:1]
        for image in images:
            _expect_batch(image, len(labels))
        partners = np.arange(-1, len(labels) - 1) % max(len(labels), 1)
        own, box = self._draw(images)
        plan = two_row_plan(partners, own, labels.device, box, images[0].shape if box else ())

        def mixed_image(image: Tensor) -> Tensor:
            if suits_plain_ops(image):
                return mix_by_one_draw(image, partners, own, box)
            return plan.to(image.device).apply(image)

        def mixed(leaf: Any) -> Any:
            if leaf is labels:
                numbers = leaf.float() if leaf.dim() == 2 and not leaf.is_floating_point() else leaf
                return mixed_labels(plan.blend(), numbers, self.num_classes)
            if not any(leaf is image for image in images):
                return leaf
            return _keeping_type(mixed_image, leaf)

        return tree_unflatten([mixed(leaf) for leaf in leaves], structure)

    def _checked_labels(self, batch: Any) -> Tensor:
        """The refusals have the phrases by which torchvision's are known."""
        labels = self._labels_getter(batch)
        if not isinstance(labels, Tensor):
            raise ValueError(f"adamix: The labels must be a tensor, but got {type(labels)}")
        if labels.dim() not in (1, 2):
            raise ValueError(
                "adamix: labels should be index based, (B,), or probability based, (B, C), "
                f"but got a tensor of shape {tuple(labels.shape)}"
            )
        if labels.dim() == 2 and self.num_classes not in (None, labels.size(1)):
            raise ValueError(
                f"adamix: When passing 2D labels, they must have num_classes = {self.num_classes} "
                f"columns, got {labels.size(1)}"
            )
        if labels.dim() == 1 and self.num_classes is None and not labels.is_floating_point():
            raise ValueError("adamix: num_classes must be passed for labels that are class indices")
        return labels

    def _draw_share(self) -> float:
        own = float(self._dist.sample())
        # torch's Beta gives exactly 0.5 where both its Gamma variates underflow.
        if own == 0.5 and self.alpha < 0.1:
            return float(sample_plan(1, 2, self.alpha)[1][0, 0])
        return own

    def _draw(self, images: list[Any]) -> tuple[float, Box | None]:
        """λ, and any box."""
        raise NotImplementedError


class MixUp(_RolledMix, v2.MixUp):
    """As torchvision.transforms.v2.MixUp."""

    def _draw(self, images: list[Any]) -> tuple[float, Box | None]:
        return self._draw_share(), None


class CutMix(_RolledMix, v2.CutMix):
    """As torchvision.transforms.v2.CutMix."""

    def _draw(self, images: list[Any]) -> tuple[float, Box | None]:
        sizes = {image.shape[-2:] for image in images}
        if len(sizes) != 1 or images[0].dim() < 3:
            shapes = [tuple(image.shape) for image in images]
            raise ValueError(
                f"adamix: CutMix needs images (B, ..., H, W) of one size, got {shapes}"
            )
        height, width = sizes.pop()
        half_side = math.sqrt(1 - self._draw_share()) / 2
        (left, right), (top, bottom) = (_draw_span(size, half_side) for size in (width, height))
        own = 1 - (right - left) * (bottom - top) / (width * height)
        return own, (top, left, bottom, right)


def _draw_span(size: int, half_side: float) -> tuple[int, int]:
    centre, reach = int(torch.randint(size, (1,))), int(half_side * size)
    return max(centre - reach, 0), min(centre + reach, size)


class GaussianNoise(v2.GaussianNoise):
    """As torchvision.transforms.v2.GaussianNoise; uint8 is rounded, and always saturates."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, PIL.Image.Image):
            raise ValueError("adamix: Gaussian Noise is not implemented for PIL images")
        if _is_plain(inpt) or isinstance(inpt, _PICTURES):
            return _keeping_type(self._add_noise, inpt)
        return inpt

    def _add_noise(self, x: Tensor) -> Tensor:
        if self.sigma < 0:
            raise ValueError(f"adamix: sigma shouldn't be negative, got {self.sigma}")
        if not (x.is_floating_point() or x.dtype == torch.uint8):
            raise ValueError(
                f"adamix: Input tensor is expected to be in uint8 or float dtype, got {x.dtype}"
            )
        white = 255.0 if x.dtype == torch.uint8 else 1.0
        # One image becomes a batch of one, which keeps a channels-last image as it lies.
        batch = x if x.dim() > 3 else x.unsqueeze(0)
        clip = (0.0, white) if self.clip else None
        out = noisy_copies(
            batch, 1, self.sigma * white, original=False, mean=self.mean * white, clip=clip
        )
        return out if x.dim() > 3 else out.squeeze(0)
