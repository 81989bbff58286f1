"""Decides the role of a tensor that was given none: from its type, shape and key, never its values.

Where there is one reading, that is the answer. Otherwise the error names the roles to choose from.
"""

import string
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from adamix_ext.nn import tv_types
from adamix_ext.nn.geometry import in_proportion

Role = Literal["input", "classes", "values", "multilabel", "union", "dominant", "keep"]
Roles = Mapping[Any, Any]  # by key: a Role, or a tuple that fits a tuple of tensors

_MASKS = "mask", "seg", "segmentation", "annotation", "trimap"
_LENGTHS = "length", "len", "size"
_COORDINATES = "box", "boxe", "bbox", "bboxe", "keypoint", "kpt", "landmark", "polygon"
_IDS = "id", "idx", "index", "indice"


class Where(NamedTuple):
    """A place in a batch."""

    argument: str  # "x" or "y"
    path: tuple[Any, ...] = ()
    keys: tuple[str, ...] = ()  # of the dicts and named tuples on the path

    def __str__(self) -> str:
        steps = "".join(f"[{key!r}]" for key in self.path)
        return f"the tensor at {steps} in {self.argument}" if steps else self.argument

    def has_target_key(self) -> bool:
        return any(
            key.lower() == "y" or any(word.endswith(("label", "target")) for word in _words(key))
            for key in self.keys
        )

    def words(self) -> list[str]:
        return _words(self.keys[-1]) if self.keys else []


def _words(key: str) -> list[str]:
    """In lower case, with no plural and no number: gtLabels_2 has gt and label."""
    spaced = ""
    for before, letter in zip(" " + key, key, strict=False):
        if letter.isupper() and before.islower():
            spaced += " "
        spaced += letter if letter.isalnum() else " "
    stems = [word.rstrip(string.digits).removesuffix("s") for word in spaced.lower().split()]
    return [stem for stem in stems if stem]


def checked_roles(roles: Roles | None) -> dict[Any, Any]:
    def check(key: Any, role: Any) -> Any:
        if isinstance(role, tuple | list):
            return tuple(check(key, part) for part in role)
        if role not in get_args(Role):
            raise ValueError(
                f"adamix: the role of {key!r} must be one of {', '.join(get_args(Role))}, "
                f"got {role!r}"
            )
        return role

    if not isinstance(roles, Mapping | None):
        raise TypeError(f'adamix: roles must be a dict, such as {{"y": "classes"}}, got {roles!r}')
    return {key: check(key, role) for key, role in (roles or {}).items()}


def named_roles(roles: Roles) -> list[Role]:
    return [
        name
        for role in roles.values()
        for name in (named_roles(dict(enumerate(role))) if isinstance(role, tuple) else [role])
    ]


def refusal(where: Where, problem: str, **choices: str) -> ValueError:
    """An error that names the roles that the tensor could have."""
    key = where.keys[-1] if where.keys else where.argument
    options = "; ".join(f"{role!r} for {meaning}" for role, meaning in choices.items())
    how = f"roles={{{key!r}: ROLE}}"
    if where.path and isinstance(where.path[-1], int):
        how += ", or a tuple of roles for a tuple of tensors"
    return ValueError(f"adamix: {where} {problem}. Give it a role, as {how}: {options}")


def described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"


def is_map_of(tensor: Tensor, main_input: Tensor | None) -> bool:
    """Whether `tensor` has one value for each position of the input (B, C, ...)."""
    return (
        main_input is not None
        and main_input.dim() >= 3
        and tensor.shape[1:] == main_input.shape[2:]
    )


def expect_no_coordinates(
    tensor: Tensor, where: Where, main_input: Tensor, has_role: bool, is_repeated: bool
) -> None:
    """The average of two boxes, or of two points, lies on neither object."""
    if kind := tv_types.kind_of(tensor):
        if kind in tv_types.COORDINATES:
            raise refusal(
                where,
                f"is {kind}, which can't follow as one tensor. Boxes follow in detection targets: "
                "a list with a dict for each image",
                keep="leaving it as it is",
            )
        return
    if has_role or is_repeated or tensor.dim() < 2 or tensor is main_input:
        return
    # Corners or points, with perhaps a class and a score.
    is_named = tensor.size(-1) <= 6 and any(word in _COORDINATES for word in where.words())
    is_padded = tensor.dim() == 3 and tensor.size(2) == 4 and main_input.dim() >= 4
    is_small_map = is_padded and in_proportion(tensor.shape[1:], main_input.shape[-2:])
    if is_named or (is_padded and not is_small_map):
        raise refusal(
            where,
            f"may hold boxes or points, which must not be averaged: it is {described(tensor)}",
            keep="leaving it as it is",
            dominant="those of the heavier source",
            values="numbers that can be averaged",
        )


def input_role(tensor: Tensor, where: Where, main_input: Tensor, noisy: bool, tokens: bool) -> Role:
    """The role of a tensor that is not among the targets.

    Args:
        noisy: whether inputs get noise, which no mask should.
        tokens: whether integers may enter the model unmixed, as it mixes further in.
    """
    words = where.words()
    named_mask = any(word.endswith("mask") or word in _MASKS for word in words)
    if tensor.is_floating_point():
        unclear = named_mask and (noisy or "attention" in words or "padding" in words)
    elif tensor.dtype == torch.uint8:
        unclear = named_mask or tensor.dim() == 1 or is_map_of(tensor, main_input)
    elif (
        tokens
        and not main_input.is_floating_point()
        and not named_mask
        and tensor.dtype != torch.bool
        and tensor.dim() > 1
    ):
        return "keep"
    else:
        raise refusal(
            where,
            f"must be floating or uint8 to be an input, got {described(tensor)}. Pass labels as y, "
            "and mix tokens after their embedding",
            classes="class ids",
            union="a mask or a length",
            dominant="a category",
            keep="an id",
        )
    if unclear:
        raise refusal(
            where,
            f"may be data or a mask: it is {described(tensor)}",
            input="pixels or features",
            classes="class ids",
            values="a soft mask",
            union="an attention mask",
        )
    return "input"


def target_role(
    tensor: Tensor, where: Where, classes: int | None, main_input: Tensor | None
) -> Role:
    """The role of a target under a mix. Integers that are called values must be 0 or 1."""
    if tensor.is_floating_point():
        return "values"
    *others, last = where.words() or [""]
    names_classes = any(word.endswith(("label", "target", "clas", "category")) for word in others)
    if last in _LENGTHS or (last in _IDS and not names_classes):
        raise refusal(
            where,
            "is among the targets, but its key doesn't name labels",
            classes="class ids",
            union="a length",
            keep="an id",
        )
    width = tensor.size(1) if tensor.dim() > 1 else None
    if tensor.dim() == 2 and (width == classes or (classes is None and width != 1)):
        return "values"
    if tensor.dim() == 2 and width != 1:
        raise refusal(
            where,
            f"must have {classes} columns to be one-hot, got shape {tuple(tensor.shape)}",
            classes="a class id for each frame or token",
            multilabel="tags",
        )
    beside_input = (
        main_input is not None
        and tensor.dim() == main_input.dim()
        and tensor.shape != main_input.shape
    )
    if tensor.dim() > 2 and width == classes and beside_input:
        raise refusal(
            where,
            f"may hold class ids or one-hot maps: it is {described(tensor)}",
            classes="class ids",
            values="one-hot maps",
            multilabel="tags at each position",
        )
    return "classes"
