"""Dataclasses of options, each of which is at once a flag, a TOML key and a checked value."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from adamix_ext.errors import UserError

Options = TypeVar("Options")


def option(default: Any, help: str, least: float | None = None, most: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, most)})


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The type of an option without its None, which stands for a choice still to be made."""
    optional = type(None) in typing.get_args(field.type)
    return typing.get_args(field.type)[0] if optional else field.type


def build(kind: type[Options], values: Mapping[str, Any]) -> Options:
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    checked = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in fields:
            close = difflib.get_close_matches(name, fields, 1)
            raise UserError(
                f"unknown option {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        checked[name] = _check(fields[name], value)
    return kind(**checked)


def _check(field: dataclasses.Field[Any], value: Any) -> Any:
    kind, (least, most) = value_type(field), field.metadata["range"]
    if kind is float and type(value) is int:
        value = float(value)
    if typing.get_origin(kind) is Literal:
        if value not in typing.get_args(kind):
            raise UserError(
                f"{field.name} must be one of {', '.join(typing.get_args(kind))}, got {value!r}"
            )
    elif type(value) is not kind:
        raise UserError(f"{field.name} must be of type {kind.__name__}, got {value!r}")
    elif kind is float and not math.isfinite(value):
        raise UserError(f"{field.name} must be finite, got {value}")
    if least is not None and value < least:
        raise UserError(f"{field.name} must be at least {least}, got {value}")
    if most is not None and value > most:
        raise UserError(f"{field.name} must be at most {most}, got {value}")
    return value
