"""Dataclasses of options, each of which is at once a flag, a TOML key and a checked value."""

import dataclasses
import difflib
import json
import math
import tomllib
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from adamix_ext.errors import UserError, printable

Options = Mapping[str, Any]  # checked values, of only those options that were given
AUTOMATIC: Any = dataclasses.MISSING  # as a default: a recipe chooses


def option(
    default: Any,
    help: str,
    least: float | None = None,
    most: float | None = None,
    *,
    needs: Collection[str] = (),
    many: bool = False,
) -> Any:
    """It has an effect only on a run with one of `needs`. With `many`, it is a list of names."""
    help += " Comma-separated, or repeated." if many else ""
    help += f" Needs {' or '.join(needs)}." if needs else ""
    about = {"help": help, "range": (least, most), "needs": needs, "many": many}
    return dataclasses.field(default=default, metadata=about)


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The type of a value that a user may give."""
    optional = type(None) in typing.get_args(field.type)
    return typing.get_args(field.type)[0] if optional else field.type


def names_in(text: str) -> tuple[str, ...]:
    """Of a comma-separated option."""
    return tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


def defaults(kind: type) -> dict[str, Any]:
    return {f.name: f.default for f in dataclasses.fields(kind) if f.default is not AUTOMATIC}


def checked(kind: type, values: Options) -> dict[str, Any]:
    fields, result = {field.name: field for field in dataclasses.fields(kind)}, {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in fields:
            close = difflib.get_close_matches(name, fields, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise UserError(f"unknown option {key!r}{hint}")
        result[name] = _check(fields[name], value)
    return result


def unused_in(kind: type, traits: Collection[str]) -> dict[str, str]:
    """Why options would have no effect on a run with these traits."""
    needs = {field.name: field.metadata["needs"] for field in dataclasses.fields(kind)}
    lacking = {name: any_of for name, any_of in needs.items() if set(any_of).isdisjoint(traits)}
    return {name: f"without {' or '.join(any_of)}" for name, any_of in lacking.items() if any_of}


def refuse_unused(asked: Collection[str], unused: Mapping[str, str]) -> None:
    """`unused` has the reason why each of its options would have no effect."""
    for name in asked:
        if name in unused:
            flag = "--" + name.replace("_", "-")
            raise UserError(f"{flag} would have no effect {unused[name]}; leave it out")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}") from error


def as_toml(values: Options) -> str:
    """JSON spells numbers, booleans and strings as TOML does."""
    texts = {k: printable(v) if isinstance(v, str) else v for k, v in values.items()}
    return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in texts.items())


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
