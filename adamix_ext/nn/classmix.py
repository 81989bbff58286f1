import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext.keys import subkey
from adamix_ext.nn import checks, nested, tv_types
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import normals
from adamix_ext.nn.roles import described
from adamix_ext.nn.schema import Suspects
from adamix_ext.ops.sample_plan import sample_plan


class ClassMix(Mixer):
    """Takes the pixels of half of the classes that the partner shows (Olsson et al., 2021).

    The label map is `y`, or the batch's one `Mask`, and it comes back as ids. An ignored pixel,
    which in uint8 may also be 255, is never taken. The options are those of `Mixer`.
    """

    num_classes: int

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(num_classes, **options)
        if not (isinstance(num_classes, int) and num_classes >= 1):
            raise ValueError(f"adamix: num_classes must be a whole number, got {num_classes}")

    @property
    def blends(self) -> bool:
        return False

    def read(self, x: Any, y: Any, suspects: Suspects = "all") -> Batch:
        batch = super().read(x, y, suspects)
        batch.fields = [
            field._replace(role="dominant")
            if field.role == "classes" and not field.given and value.dim() > 1
            else field
            for field, value in zip(batch.fields, batch.values, strict=True)
        ]
        return batch

    def targets_to_draw_from(self, x: Any, y: Any) -> Any:
        if isinstance(y, Tensor) and y.dim() > 1:
            return y
        maps = [t for t in nested.tensors_of((x, y)) if tv_types.kind_of(t) == "Mask"]
        if len(maps) != 1:
            raise ValueError(
                "adamix: ClassMix needs a label map as y, or one tv_tensors.Mask in the batch, "
                f"which has {len(maps)}"
            )
        return maps[0]

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        rows, classes = x.size(0), self.num_classes
        ids = self._ids(tv_types.plain(y).to(x.device), x)
        present = ids.new_zeros(rows, classes + 1, dtype=torch.bool).scatter_(1, ids, True)
        present[:, classes] = False
        scores = normals(present.shape, subkey(key, 1)).masked_fill(~present, math.inf)
        chosen = 2 * scores.argsort(1).argsort(1) < present.sum(1, keepdim=True)
        index, _ = sample_plan(rows, 2, 1.0, key)
        shown = chosen.gather(1, ids)[index[:, 1]].view(rows, 1, *x.shape[2:])
        return Plan.from_masks(index, torch.stack((~shown, shown), 1))

    def _ids(self, labels: Tensor, x: Tensor) -> Tensor:
        """(B, positions), with num_classes where a label is ignored."""
        shapes = (x.size(0), *x.shape[2:]), (x.size(0), 1, *x.shape[2:])
        if labels.is_floating_point() or labels.shape not in shapes:
            raise ValueError(
                f"adamix: ClassMix needs an integer label map of shape {shapes[0]}, got "
                f"{described(labels)}"
            )
        ids, classes = labels.flatten(1).long(), self.num_classes
        ignored = ids == self.ignore_index
        if labels.dtype == torch.uint8 and classes <= 255:
            ignored |= ids == 255
        checks.expect_all(
            ignored | ((ids >= 0) & (ids < classes)),
            f"a label map must hold ids in [0, {classes}), or ignore_index={self.ignore_index}",
        )
        return ids.masked_fill(ignored, classes)
