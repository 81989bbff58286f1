"""torchvision's detection targets: a list with a dict for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adamix_ext.nn import tv_types

Target = Mapping[Any, Any]

_FORMATS = "XYXY", "XYWH", "CXCYWH"
_BOX_KEYS = "boxes", "bboxes", "bbox"
_IMAGE_KEYS = "image_id", "orig_size"


def is_targets(node: Any) -> bool:
    if not (isinstance(node, tuple | list) and node and isinstance(node[0], Mapping)):
        return False
    return all(isinstance(target, Mapping) for target in node) and any(
        key in (*_BOX_KEYS, "image_id") or tv_types.kind_of(value) == "BoundingBoxes"
        for target in node
        for key, value in target.items()
    )


def stacked(x: Any, y: Any) -> Any:
    """`x` as one tensor, where it is a list of the images of the detection targets `y`."""
    if not (isinstance(x, tuple | list) and is_targets(y) and len(x) == len(y)):
        return x
    if not all(isinstance(image, Tensor) and image.dim() == 3 for image in x):
        return x
    if len(shapes := {tuple(image.shape) for image in x}) > 1:
        raise ValueError(
            f"adamix: the images must have one shape, got {sorted(shapes)[:4]}. Resize or pad each "
            "with its target first, as with torchvision's v2.Resize"
        )
    images = torch.stack([tv_types.plain(image) for image in x])
    return images.as_subclass(type(x[0])) if tv_types.kind_of(x[0]) else images


class Objects:
    """The objects of all images, end to end.

    Args:
        size: of the images.
        kept_keys: of tensors that describe the image, and not its objects.
    """

    def __init__(
        self, targets: Sequence[Target], size: Sequence[int], kept_keys: Sequence[Any]
    ) -> None:
        self.targets, self.counts = targets, [0] * len(targets)
        self.box_key: Any = None
        parts: dict[Any, list[Any]] = {}
        for number, target in enumerate(targets):
            tensors = {
                key: value
                for key, value in target.items()
                if isinstance(value, Tensor | list) and key not in (*kept_keys, *_IMAGE_KEYS)
            }
            self.counts[number] = count = self._count(tensors, size, number)
            for key, value in tensors.items():
                if _describes_objects(value, key, count, size, number):
                    parts.setdefault(key, []).append(value)
        # Empty tensors are often of the wrong dtype or shape, and add nothing.
        parts = {key: [p for p in part if len(p)] or part[:1] for key, part in parts.items()}
        self.examples = {key: part[0] for key, part in parts.items()}
        self.rows = {
            key: torch.cat([tv_types.plain(p) for p in part]) for key, part in parts.items()
        }
        for key, rows in self.rows.items():
            if len(rows) != sum(self.counts):
                raise ValueError(f"adamix: every target that has boxes must also have {key!r}")
        if len({boxes.format for boxes in parts.get(self.box_key, ())}) > 1:
            raise ValueError("adamix: the boxes of all targets must have one format")

    def corners(self) -> Tensor:
        """(objects, 2, 2): the top and left, and then the bottom and right."""
        boxes = self.rows[self.box_key]
        first, second = boxes.to(torch.promote_types(boxes.dtype, torch.float32)).split(2, 1)
        if self._format() != "XYXY":
            first = first - second / 2 if self._format() == "CXCYWH" else first
            second = first + second
        return torch.stack((first, second), 1).flip(2)

    def as_boxes(self, corners: Tensor) -> Tensor:
        """The inverse of `corners`."""
        dtype = self.rows[self.box_key].dtype
        first, second = (corners if dtype.is_floating_point else corners.round()).flip(2).unbind(1)
        if self._format() != "XYXY":
            second = second - first
            first = first + second / 2 if self._format() == "CXCYWH" else first
        return torch.cat((first, second), 1).to(dtype)

    def split(self, rows: dict[Any, Tensor], counts: list[int], size: Sequence[int]) -> list[Any]:
        """Targets with these objects, and what the first of `targets` say of their images."""
        results = [dict(target) for target in self.targets[: len(counts)]]
        for key, values in rows.items():
            like: Any = self.examples[key]
            kind = tv_types.kind_of(like)
            for result, part in zip(results, values.split(counts), strict=True):
                result[key] = part = part.as_subclass(type(like)) if kind else part
                if kind == "BoundingBoxes":
                    vars(part).update(vars(like), canvas_size=tuple(size))
        return results

    def _format(self) -> str:
        return self.examples[self.box_key].format.name

    def _count(self, tensors: dict[Any, Any], size: Sequence[int], number: int) -> int:
        keys = [key for key, value in tensors.items() if tv_types.kind_of(value) == "BoundingBoxes"]
        for key in _BOX_KEYS:
            if key in tensors and key not in keys:
                raise ValueError(
                    f"adamix: {key!r} of target {number} doesn't say its format. Wrap it in "
                    "torchvision.tv_tensors.BoundingBoxes"
                )
        if not keys:
            return 0
        if len(keys) > 1 or self.box_key not in (None, keys[0]):
            raise ValueError(
                "adamix: every target must hold its BoundingBoxes under the same, one key"
            )
        self.box_key, boxes = keys[0], tensors[keys[0]]
        if boxes.format.name not in _FORMATS:
            raise ValueError(
                f"adamix: rotated boxes can't follow a mix, got the format {boxes.format.name}. "
                f"The formats are {', '.join(_FORMATS)}"
            )
        if tuple(boxes.canvas_size) != tuple(size):
            raise ValueError(
                f"adamix: the boxes of target {number} have canvas_size "
                f"{tuple(boxes.canvas_size)}, but the images have size {tuple(size)}"
            )
        return len(tv_types.plain(boxes))


def _describes_objects(value: Any, key: Any, count: int, size: Sequence[int], number: int) -> bool:
    kind, name = tv_types.kind_of(value), f"{key!r} of target {number}"
    keep = f"If it describes the whole image, and may stay as it is, pass roles={{{key!r}: 'keep'}}"
    if kind == "KeyPoints" or key == "keypoints":
        raise ValueError(f"adamix: {name} holds key points, which can't follow a mix. Leave it out")
    if not isinstance(value, Tensor):
        raise ValueError(f"adamix: {name} must be a tensor with a row for each box. {keep}")
    shape = tv_types.plain(value).shape
    if not shape:
        return False
    if shape[0] != count:
        raise ValueError(
            f"adamix: {name} must have a row for each of its {count} boxes, got shape "
            f"{tuple(shape)}. {keep}"
        )
    if count and holds_masks(value, key) and shape[1:] != tuple(size):
        raise ValueError(
            f"adamix: {name} must have shape {(count, *size)} to follow the images, got "
            f"{tuple(shape)}"
        )
    return True


def holds_masks(value: Tensor, key: Any) -> bool:
    return key == "masks" or tv_types.kind_of(value) == "Mask"
