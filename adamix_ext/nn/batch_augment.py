import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type, is_channels_last
from adamix_ext.nn import checks, detection, geometry, nested, tv_types
from adamix_ext.nn.augmentation import Augmentation
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.mixer import Mixer, paired_values, split_partner
from adamix_ext.nn.mixing import mix_field
from adamix_ext.nn.moves import Moves
from adamix_ext.nn.normalisation import Normalisation, Numbers
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.roles import Roles, checked_roles
from adamix_ext.nn.schema import Field
from adamix_ext.ops.load_batch import load_batch
from adamix_ext.reference.load_batch import default_dtype


class BatchAugment(Augmentation):
    """From a loader's batch to the model's input, in one pass: `x, y = augment(images, y)`.

    It shifts and flips each sample, mixes, normalises, erases, adds noise, and converts. Every step
    is off by default, and in eval() it only normalises and converts. `plan` holds the last plan.

    Args:
        mean, std: for each channel, or one for all. uint8 is divided by 255 first, and floats are
            taken as they are.
        mixer: draws the mix. Its settings say how the targets follow.
        flip: whether to mirror half of the samples.
        pad: black pixels added on each side, before a random crop back to the same size.
        erase: the chance that a sample loses a box, of 2% to a third of its area.
        erase_value: what fills that box; by default unit Gaussian noise.
        noise_std: of Gaussian noise that is added last.
        dtype: by default float32 for uint8, and else that of the images.
        memory_format: by default that of the images.
        roles, ignore_index, generator: with no mixer, as in `Mixer`.
    """

    def __init__(
        self,
        mean: Numbers = None,
        std: Numbers = None,
        *,
        mixer: Mixer | None = None,
        flip: bool = False,
        pad: int = 0,
        erase: float = 0.0,
        erase_value: float | None = None,
        noise_std: float = 0.0,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
        roles: Roles | None = None,
        ignore_index: int = -100,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(generator)
        if not isinstance(mixer, Mixer | None):
            raise TypeError(
                f"adamix: mixer must be an adamix_ext.nn.Mixer, got {type(mixer).__name__}"
            )
        if mixer is not None and (roles or ignore_index != -100 or generator is not None):
            raise ValueError("adamix: give roles, ignore_index and generator to the mixer itself")
        if not (
            isinstance(pad, int) and pad >= 0 and 0 <= erase <= 1 and 0 <= noise_std < math.inf
        ):
            raise ValueError(
                "adamix: pad must be a whole number and noise_std a number, both at least 0, and "
                f"erase must lie in [0, 1]; got {pad}, {noise_std} and {erase}"
            )
        if dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"adamix: dtype must be floating, got {dtype}")
        formats = torch.preserve_format, torch.contiguous_format, torch.channels_last
        if memory_format not in formats:
            raise ValueError(f"adamix: memory_format must be one of {formats}, got {memory_format}")
        self.normalisation, self.mixer = Normalisation(mean, std), mixer
        self.flip, self.pad = flip, pad
        self.erase, self.erase_value, self.noise_std = erase, erase_value, noise_std
        self.dtype, self.memory_format = dtype, memory_format
        self.roles, self.ignore_index = checked_roles(roles), ignore_index
        self.plan: Plan | None = None

    def forward(
        self, x: Any, y: Any = None, *, rows: Tensor | None = None, partner: Any = None
    ) -> Any:
        """Returns (x, y); without `y`, `x` alone. The images are (B, C, H, W), uint8 or floating.

        Args:
            rows: which samples to take, where `x` and `y` hold a whole data set.
            partner: a second batch to mix this one with, as in `Mixer`.
        """
        training = self._is_training()
        mixer = self.mixer if training else None
        mixer = mixer if mixer is not None and mixer._is_training() else None
        if partner is not None and (self.mixer is None or rows is not None):
            raise ValueError("adamix: partner needs a mixer, and can't be given with rows")
        stored = x
        if rows is not None:
            x, y = _taken(x, y, rows, mixer is not None and mixer.reads_samples)
        is_moved = training and (self.flip or self.pad > 0)
        batch = self._read(x, y, mixer, is_moved)
        images, values = batch.main_input, list(batch.values)
        self._expect_images(images)

        key, plan, others = None, None, None
        if mixer is not None:
            key, prob = mixer.key_and_prob(images.device)
            if partner is not None:
                x2, y2 = split_partner(partner, x, y)
                second = self._read(x2, y2, mixer, is_moved)
                others = paired_values(batch, second)
                y2 = mixer.targets_to_draw_from(x2, y2)
                plan = mixer.draw_for_partner(images, second.main_input, y2, key, prob)
            elif images.shape[0] >= mixer.least_rows:
                plan = mixer.draw_with_prob(images, mixer.targets_to_draw_from(x, y), key, prob)
        elif is_moved or (training and (self.erase or self.noise_std)):
            key = online_key(images.device, (self.mixer or self).generator)
        if plan is None and self.mixer is not None:
            plan = Plan.identity(images.shape[0], images.device)
        self.plan = plan

        given_images = sources = images if rows is None else tv_types.plain(stored)
        if others and plan:
            sources = plan.sources(images, others[batch.main_number])
        if plan is not None and _is_mixed_first(plan):
            sources, rows = _mixed_first(sources if rows is None else sources[rows], plan), None
        moves = None
        if key is not None and is_moved:
            moves = Moves(key, self.pad, self.flip, sources.shape[0], rows)
        for number, field in enumerate(batch.fields):
            if number != batch.main_number and field.role != "keep":
                pair = values[number], others[number] if others else None
                values[number] = self._follow(field, *pair, images, moves, mixer)

        if mixer is None or plan is None or _is_mixed_first(plan):
            out = self._load(sources, rows, key, moves, None, training, like=given_images)
        elif _is_fused(plan, images):
            out = self._load(sources, rows, key, moves, plan, training)
        else:
            mixed = _mixed_apart(sources if rows is None else sources[rows], moves, plan)
            out = self._load(mixed, None, key, None, None, training, like=sources)
        given = values[batch.main_number]
        values[batch.main_number] = out.as_subclass(type(given)) if tv_types.kind_of(given) else out
        return batch.rebuilt(values)

    def _read(self, x: Any, y: Any, mixer: Mixer | None, is_moved: bool) -> Batch:
        if mixer is not None:
            return mixer.read(x, y)
        return Batch(x, y, (self.mixer or self).roles, None, "move" if is_moved else "leave")

    def _expect_images(self, images: Tensor) -> None:
        shape, channels = images.shape, self.normalisation.channels
        if len(shape) != 4:
            raise ValueError(
                f"adamix: images must have shape (B, C, H, W), got {tuple(shape)}. Grey images "
                "need a channel axis too"
            )
        if channels > 1 and shape[1] == channels:
            return
        if geometry.has_colours_last(shape) or shape[3] == channels < shape[1] > 4:
            raise ValueError(
                f"adamix: images must have shape (B, C, H, W), but {tuple(shape)} seems to have "
                "its colours last. Pass images.permute(0, 3, 1, 2), which makes no copy"
            )
        if channels > 1:
            raise ValueError(
                f"adamix: mean and std are for {channels} channels, but the images have "
                f"{shape[1]}: their shape is {tuple(shape)}"
            )

    def _follow(
        self,
        field: Field,
        value: Any,
        partner: Any,
        images: Tensor,
        moves: Moves | None,
        mixer: Mixer | None,
    ) -> Any:
        """A target or a further input, moved and mixed as the images are."""
        size = images.shape[2:]
        if field.role == "objects":
            plan = self.plan or Plan.identity(images.size(0), images.device)
            return detection.follow(field, value, partner, plan, size, moves)
        size = torch.Size((self.plan and self.plan.out_size) or size)
        options = size, (self.mixer or self).ignore_index
        if mixer is not None and self.plan is not None and _is_mixed_first(self.plan):
            value = mix_field(field, value, self.plan, images, mixer.smoothing, options[1], partner)
            field = field._replace(role="values") if field.role == "classes" else field
            return value if moves is None else moves.follow(field, value, *options)
        if moves is not None and value.dim() > 2:
            if partner is None:
                value = moves.follow(field, value, *options)
            else:
                places = torch.arange(moves.stored, device=images.device).chunk(2)
                value = moves._replace(rows=places[0]).follow(field, value, *options)
                partner = moves._replace(rows=places[1]).follow(field, partner, *options)
        if mixer is None or self.plan is None:
            return value
        return mix_field(
            field, value, self.plan, images, mixer.smoothing, mixer.ignore_index, partner
        )

    def _load(
        self,
        images: Tensor,
        rows: Tensor | None,
        key: Tensor | None,
        moves: Moves | None,
        plan: Plan | None,
        training: bool,
        like: Tensor | None = None,
    ) -> Tensor:
        """`like` has the units, the dtype and the layout that the images came in."""
        like = images if like is None else like
        channels_last = self.memory_format is torch.channels_last or (
            self.memory_format is torch.preserve_format and is_channels_last(like)
        )
        return load_batch(
            images.permute(0, 2, 3, 1),
            rows,
            *self.normalisation.tensors_for(like),
            key,
            0 if moves is None else moves.pad,
            moves is not None and moves.flip,
            self.dtype or default_dtype(like),
            index=None if plan is None else plan.index,
            weights=None if plan is None else plan.weights_for(images),
            boxes=None if plan is None else plan.boxes,
            erase=self.erase if training else 0.0,
            erase_value=self.erase_value,
            noise_std=self.noise_std if training else 0.0,
            channels_last=channels_last,
        )

    def extra_repr(self) -> str:
        names = "flip", "pad", "erase", "noise_std", "dtype"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _taken(x: Any, y: Any, rows: Tensor, reads_images: bool) -> tuple[Tensor, Any]:
    """The batch of `rows`. Unless its images are read, they only stand for their shape."""
    if not isinstance(x, Tensor) or x.dim() == 0 or not (x.size(0) and rows.dim() == 1):
        raise ValueError("adamix: with rows (B,), x must be one tensor of images (N, C, H, W)")

    def take(value: Any, is_read: bool = True) -> Any:
        if not isinstance(value, Tensor):
            raise ValueError(f"adamix: with rows, y must hold tensors, got {type(value).__name__}")
        plain = tv_types.plain(value)
        checks.expect_rows(plain, x.size(0))
        if is_read:
            taken = plain.index_select(0, rows.to(plain.device))
        else:
            taken = plain[:1].expand(rows.size(0), *plain.shape[1:])
        return taken.as_subclass(type(value)) if tv_types.kind_of(value) else taken

    return take(x, reads_images), None if y is None else nested.map_leaves(y, take)


def _is_fused(plan: Plan, images: Tensor) -> bool:
    """The kernel blends, and cuts along the height and the width."""
    if plan.boxes is None:
        return True
    return plan.boxes.shape[1] == 4 and plan.axes is None and plan.size in (None, images.shape[2:])


def _is_mixed_first(plan: Plan) -> bool:
    """Masks and windows may follow what the images show, so their result moves, not each source."""
    return plan.masks is not None or plan.windows is not None


def _mixed_first(sources: Tensor, plan: Plan) -> Tensor:
    if not plan.shows_one_source:
        sources = sources.to(accumulation_type(sources.dtype))
    return plan.apply_to_sources(sources)


def _mixed_apart(sources: Tensor, moves: Moves | None, plan: Plan) -> Tensor:
    """Any other plan is an op of its own, between the moves and the rest."""
    moved = sources if moves is None else moves.apply(sources)
    return plan.apply_to_sources(moved.to(accumulation_type(moved.dtype)))
