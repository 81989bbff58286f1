"""How detection targets follow a plan, and the shift and flip of `BatchAugment`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from adamix_ext.nn import windows as window_geometry
from adamix_ext.nn.detection_targets import Objects, Target, holds_masks
from adamix_ext.nn.moves import Moves
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.schema import Field
from adamix_ext.ops.paste import paste

# An object goes where less than this stays visible of it, as in YOLO.
_LEAST_SHARE, _LEAST_SIDE = 0.1, 2


def follow(*arguments: Any) -> Any:
    """Outside any compiled graph, since the number of objects that stay depends on the draw."""
    return (torch.compiler.disable(_follow) if is_compiling() else _follow)(*arguments)


def _follow(
    field: Field,
    targets: Sequence[Target],
    partner: Sequence[Target] | None,
    plan: Plan,
    size: Sequence[int],
    moves: Moves | None = None,
) -> Any:
    """Each box becomes the bounds of what stays visible of it, in images of that `size`."""
    if plan.has_partner and partner is None:
        raise ValueError("adamix: this plan was drawn with a partner, so pass partner=")
    objects = Objects([*targets, *(partner or ())], size, field.kept_keys)
    if objects.box_key is None:
        return targets
    corners = objects.corners()
    device, out_size = corners.device, plan.out_size or tuple(size)
    plan = plan.to(device)
    windows, is_overlaid = _as_windows(plan, size)
    # Sources move before a blend or a cut, and the result of windows moves as a whole.
    before, after = (moves, None) if plan.windows is None else (None, moves)

    # Each object comes once for each use of its image.
    counts = torch.tensor(objects.counts, device=device)
    sources = plan.index.flatten().long()
    used = counts[sources]
    entry = torch.repeat_interleave(used)
    ends = counts.cumsum(0)[sources] - used.cumsum(0)
    chosen = torch.arange(len(entry), device=device) + ends[entry]
    row, given = entry // windows.size(1), corners[chosen]

    boxes = given.clamp(min=0).minimum(window_geometry.pair(size, device))
    area = _area(boxes)
    if before is not None:
        boxes = before.move_boxes(boxes, sources[entry], size)
    source_box, out_box = windows.view(-1, 2, 2, 2)[entry].to(boxes.dtype).unbind(1)
    scale = out_box.diff(dim=1) / source_box.diff(dim=1).clamp(min=1)
    boxes = (boxes.clamp(*source_box.split(1, 1)) - source_box[:, :1]) * scale + out_box[:, :1]

    canvas = window_geometry.whole_box(out_size, device)
    if after is not None:
        canvas = after.kept_boxes(out_size).to(canvas)
    edges, covers = window_geometry.cells_of(windows, canvas)
    shown = torch.where(is_overlaid.view(-1, 1, 1, 1), window_geometry.uppermost(covers), covers)
    boxes, visible = _visible_part(boxes, edges[row], shown.flatten(0, 1)[entry])
    if after is not None:
        boxes = after.move_boxes(boxes, row, out_size)

    growth = visible / area
    is_large = (boxes.diff(dim=1) >= _LEAST_SIDE).all(2)[:, 0]
    stays = (growth >= _LEAST_SHARE * scale.prod(2)[:, 0]) & is_large
    stays = (stays | (boxes == given).flatten(1).all(1)).nonzero()[:, 0]
    entry, row, chosen = entry[stays], row[stays], chosen[stays]

    results = {}
    for key, values in objects.rows.items():
        values = values[chosen.to(values.device)]
        if key == objects.box_key:
            values = objects.as_boxes(boxes[stays])
        elif key == "area":
            values = (values * growth[stays].to(values.device)).to(values.dtype)
        elif holds_masks(objects.examples[key], key):
            masks = values.to(device).reshape(len(values), *size)
            masks = masks if before is None else before.of(sources[entry]).apply(masks)
            masks = _pasted(
                masks, windows[row], is_overlaid[row], entry % windows.size(1), out_size
            )
            values = (masks if after is None else after.of(row).apply(masks)).to(values.device)
        results[key] = values
    counted = torch.bincount(row, minlength=len(windows)).tolist()
    return type(targets)(objects.split(results, counted, out_size))  # type: ignore[call-arg]


def _as_windows(plan: Plan, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Any plan as windows, and for each row whether those cover each other, or are blended."""
    if plan.windows is not None:
        return plan.windows, plan.index.new_ones(len(plan.index), dtype=torch.bool)
    if plan.masks is not None or (
        plan.boxes is not None and (plan.boxes.size(1) != 4 or plan.axes)
    ):
        raise ValueError(
            "adamix: detection targets follow Mosaic, ResizeMix, MixUp, and CutMix along the "
            "height and the width, but not masks or another cut"
        )
    whole = window_geometry.whole_box(size, plan.index.device)
    boxes = whole * (plan.weights[..., None] > 0)
    is_cut = plan.index.new_zeros(len(plan.index), dtype=torch.bool)
    if plan.boxes is not None:
        cut = plan.boxes.clamp(min=0).minimum(whole[2:].repeat(2))
        is_cut = (cut[:, 2:] > cut[:, :2]).all(1)
        boxes = torch.where(
            is_cut[:, None, None], torch.stack((whole.expand_as(cut), cut), 1), boxes
        )
    return boxes.repeat(1, 1, 2), is_cut


def _area(boxes: Tensor) -> Tensor:
    return boxes.diff(dim=1).clamp(min=0).prod(2)[:, 0]


def _visible_part(boxes: Tensor, edges: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """The bounds and the area of each box, within the cells that show its source."""
    edges = edges.to(boxes.dtype).clamp(*boxes.split(1, 1))
    lengths = edges.diff(dim=1)
    areas = lengths[..., 0, None] * lengths[..., None, :, 1] * shown
    is_empty = torch.stack((areas.sum(2), areas.sum(1)), 2) <= 0
    starts = edges[:, :-1].masked_fill(is_empty, torch.inf).amin(1)
    ends = edges[:, 1:].masked_fill(is_empty, -torch.inf).amax(1)
    return torch.stack((starts, ends), 1), areas.sum((1, 2))


def _pasted(
    masks: Tensor, windows: Tensor, is_overlaid: Tensor, column: Tensor, size: Sequence[int]
) -> Tensor:
    """Each mask through its own window, and an empty one through those that cover it."""
    is_own = torch.arange(windows.size(1), device=masks.device) == column[:, None]
    index = is_own * torch.arange(1, len(masks) + 1, device=masks.device)[:, None]
    windows = windows * (is_own | is_overlaid[:, None])[..., None]
    sources = torch.cat((masks.new_zeros(1, *masks.shape[1:]), masks))
    return paste(sources, index, windows, size, nearest=True)
