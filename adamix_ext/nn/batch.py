"""The arguments of a module's call, with a role for each of their values."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from adamix_ext.nn import nested, tv_types
from adamix_ext.nn.detection_targets import stacked
from adamix_ext.nn.roles import Roles
from adamix_ext.nn.schema import Classes, Field, Schema, Suspects, Use, decide

# Deciding on roles takes longer than mixing a small batch, so each signature gets it once.
_SCHEMAS: dict[Hashable, Schema] = {}
_MOST_SCHEMAS = 1024


class Batch:
    """`x` and `y`, or one dict that holds its targets under telling keys.

    Args:
        has_targets: whether a lone `x` may hold targets.
    """

    __slots__ = "fields", "is_flat", "main_input", "main_number", "parts", "values"

    def __init__(
        self,
        x: Any,
        y: Any,
        roles: Roles,
        num_classes: Classes = None,
        use: Use = "blend",
        has_targets: bool = True,
        suspects: Suspects = "none",
    ) -> None:
        if type(x) is not Tensor:
            x = stacked(x, y)
        self.parts = parts = (x,) if y is None else (x, y)
        self.is_flat = type(x) is Tensor and (y is None or type(y) is Tensor)
        options = use, has_targets, suspects
        values: Sequence[Any] = parts
        signature: Hashable
        if is_dynamo_compiling() or (not self.is_flat and torch.compiler.is_compiling()):
            schema, values = decide(x, y, roles, num_classes, *options)
        else:
            if self.is_flat:
                signature = x.dtype, x.shape, None if y is None else (y.dtype, y.shape)
            else:
                values = []
                signature = tuple([nested.signature(part, values) for part in parts])
            classes = num_classes if isinstance(num_classes, int) else repr(num_classes)
            signature = signature, options, classes, *roles.items()
            if (known := _SCHEMAS.get(signature)) is not None:
                schema = known
            else:
                given, (schema, values) = values, decide(x, y, roles, num_classes, *options)
                # What a list or an array turns into depends on its values.
                if all(old is new for old, new in zip(given, values, strict=True)):
                    if len(_SCHEMAS) >= _MOST_SCHEMAS:
                        _SCHEMAS.clear()
                    _SCHEMAS[signature] = schema
        self.fields, self.main_number = schema
        self.values = values
        self.main_input: Tensor = x if self.is_flat else tv_types.plain(values[self.main_number])

    @property
    def rows(self) -> int:
        return self.main_input.size(0)

    def map(self, visit: Callable[[Field, Any], Any]) -> Any:
        """The batch with visit(field, value) in place of each value."""
        return self.rebuilt([visit(*pair) for pair in zip(self.fields, self.values, strict=True)])

    def rebuilt(self, values: list[Any]) -> Any:
        """(x, y), or without `y` x alone, with other values."""
        if not self.is_flat:
            each = iter(values)
            values = [nested.map_leaves(part, lambda _: next(each)) for part in self.parts]
        return values[0] if len(values) == 1 else tuple(values)

    def repeat(self, field: Field, value: Any, times: int) -> Any:
        """The value, `times` over. What has no entry for each sample stays as it is."""
        if isinstance(value, Tensor):
            kind = tv_types.kind_of(value)
            if value.shape[:1] != (self.rows,) or kind in tv_types.COORDINATES:
                return value
            repeated = torch.cat([value] * times) if times else value[:0]
            return repeated.as_subclass(type(value)) if kind else repeated
        if isinstance(value, np.ndarray) and value.shape[:1] == (self.rows,):
            return value[np.tile(np.arange(self.rows), times)]
        if isinstance(value, tuple | list) and len(value) == self.rows:
            # Collating makes tensors of numbers, so those that it left are settings.
            are_numbers = all(isinstance(item, int | float) for item in value)
            return value * times if field.given or not are_numbers else value
        return value
