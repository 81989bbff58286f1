"""torchvision's tv_tensors, recognised without importing it."""

from typing import Literal

from torch import Tensor

Kind = Literal["Image", "Video", "Mask", "BoundingBoxes", "KeyPoints"]
COORDINATES = "BoundingBoxes", "KeyPoints"


def kind_of(value: object) -> Kind | None:
    if type(value) is Tensor or not isinstance(value, Tensor):
        return None
    for base in type(value).__mro__:
        is_known = base.__name__ in ("Image", "Video", "Mask", *COORDINATES)
        if is_known and base.__module__.startswith("torchvision.tv_tensors"):
            return base.__name__  # type: ignore[return-value]
    return None


def plain(value: Tensor) -> Tensor:
    return value.as_subclass(Tensor) if kind_of(value) else value
