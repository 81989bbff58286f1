"""MixUp, with the inputs on which other libraries fail."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from adamix_ext.nn import MixUp, NoisyCopies


def painted(labels, *shape, dtype=torch.float32):
    """Samples filled with their label, so that a mix's mean tells its soft label."""
    return labels.view(-1, *[1] * len(shape)).expand(-1, *shape).to(dtype).contiguous()


def assert_labels_match(x, soft, scale=1, atol=1e-4):
    expected = soft @ torch.arange(soft.size(1), device=soft.device).float() * scale
    assert_close(x.float().reshape(len(x), -1).mean(1), expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    "shape", [(3, 8, 6), (3, 4, 8, 6), (50,), (5, 7)], ids=["image", "video", "audio", "map"]
)
@pytest.mark.parametrize(
    "options", [{}, {"fold": 4}, {"alpha": 2, "per_sample": False}, {"prob": 0.6}]
)
def test_an_odd_batch_of_any_rank_is_mixed_with_its_labels(device, shape, options):
    y = torch.arange(7, device=device)
    x = painted(y, *shape)
    mixed, soft = MixUp(7, **options)(x, y)
    assert_labels_match(mixed, soft)
    assert not torch.equal(mixed, x)
    assert torch.equal(x, painted(y, *shape))


@pytest.mark.parametrize("shape", [(3, 8, 6), (3, 4, 8, 6)])
def test_cutmix_switches_with_mixup_and_cuts_the_last_two_axes(device, shape):
    y = torch.arange(200, device=device) % 7
    x = painted(y, *shape)
    assert_labels_match(*MixUp(7, cutmix_alpha=1.0)(x, y))
    mixed, soft = MixUp(7, alpha=0, cutmix_alpha=1.0)(x, y)
    assert_labels_match(mixed, soft)
    planes = mixed.flatten(1, -3)
    assert torch.equal(planes, planes[:, :1].expand_as(planes))
    assert torch.equal(mixed, mixed.round())
    assert not torch.equal(mixed, x)


def test_one_sample_comes_back_as_it_is(device):
    x = torch.randn(1, 3, 4, 4, device=device)
    mixed, soft = MixUp(3, cutmix_alpha=1.0)(x, torch.tensor([2], device=device))
    assert torch.equal(mixed, x)
    assert soft.tolist() == [[0, 0, 1]]


def test_in_place_on_request(device):
    y = torch.arange(8, device=device)
    x = painted(y, 16)
    mixed, soft = MixUp(8, inplace=True)(x, y)
    assert mixed is x
    assert_labels_match(x, soft)


def test_ignored_labels_carry_no_mass(device):
    x, y = torch.randn(2, 4, device=device), torch.tensor([1, -100], device=device)
    plan = MixUp(3).sample(x)
    soft = MixUp(3, smoothing=0.1)(x, y, plan=plan)[1]
    assert_close(soft.sum(1), plan.weights.diagonal())


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bool, torch.uint8])
def test_one_hot_rows_equal_their_indices(device, dtype, smoothing):
    x, y, mixup = (
        torch.randn(6, 4, device=device),
        torch.arange(6, device=device),
        MixUp(6, smoothing=smoothing),
    )
    plan = mixup.sample(x)
    for same in F.one_hot(y).to(dtype), y[:, None], y.byte():
        assert_close(mixup(x, same, plan=plan), mixup(x, y, plan=plan))


@pytest.mark.parametrize(
    "y",
    [torch.rand(6) * 9, torch.rand(6, 3), torch.randint(2, (6, 5))],
    ids=["number", "numbers", "multi-hot"],
)
def test_real_and_multi_hot_targets_are_mixed_as_numbers(device, y):
    assert torch.equal(*MixUp()(y.float().to(device), y.to(device)))


def test_nested_inputs_and_label_heads_share_one_plan(device):
    y = torch.arange(6, device=device)
    Inputs = collections.namedtuple("Inputs", "table image name")
    mixup = MixUp({"fine": 6, "twice": 11}, cutmix_alpha=1.0)
    x, soft = mixup(Inputs(painted(y, 3), painted(y, 1, 8, 8), "kept"), {"twice": 2 * y, "fine": y})
    assert_labels_match(x.table, soft["fine"])
    assert_labels_match(x.image, soft["twice"], scale=0.5)
    assert x.name == "kept"


def test_a_dict_with_the_label_first(device):
    y = torch.arange(6, device=device)
    batch = MixUp(6)({"label": y, "img": painted(y, 1, 4, 4)})
    assert_labels_match(batch["img"], batch["label"])
    assert batch["label"].max() < 1
    compiled = torch.compile(MixUp(6), fullgraph=True, backend="aot_eager")
    assert_labels_match(*compiled({"img": painted(y, 1, 4, 4), "label": y}).values())


def test_masks_become_per_pixel_soft_labels(device):
    masks = torch.randint(4, (20, 6, 5), device=device)
    x, soft = MixUp(4, cutmix_alpha=1.0)(F.one_hot(masks).movedim(-1, 1).float(), masks)
    assert_close(soft, x)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.uint8, 0.501), (torch.float16, 0.07)])
def test_images_keep_their_dtype_and_are_rounded(device, dtype, atol):
    y = torch.arange(6, device=device)
    mixed, soft = MixUp(6)(painted(y * 50, 3, 4, 4, dtype=dtype), y)
    assert mixed.dtype == dtype
    assert_labels_match(mixed, soft, scale=50, atol=atol)


def test_a_tiny_alpha_mixes_almost_nothing(device):
    own = MixUp(alpha=0.0001).sample(torch.zeros(5000, device=device)).weights
    assert (own.max(1).values > 0.99).float().mean() > 0.995


@pytest.mark.parametrize("module", [MixUp(4), NoisyCopies(2, 1.0)])
def test_eval_passes_through(module):
    x, y = torch.randn(4, 3), torch.arange(4)
    out = module.eval()(x, y)
    assert out[0] is x
    assert out[1] is y


@pytest.mark.parametrize("module", [MixUp(8, cutmix_alpha=1.0), NoisyCopies(2, 1.0)])
def test_a_compiled_step_is_one_graph_and_draws_afresh(device, module):
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    x, y = torch.randn(9, 3, 5, 6, device=device), torch.arange(9, device=device) % 8
    first = compiled(x, y)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert not torch.equal(compiled(x, y)[0], first[0])
        assert len(compiled(x[:7].clone(), y[:7].clone())[0]) == len(first[0]) * 7 // 9


@pytest.mark.parametrize(
    "make", [lambda g: MixUp(generator=g), lambda g: NoisyCopies(1, 1.0, generator=g)]
)
def test_a_generator_repeats_and_refuses_checkpointing(device, make):
    x = torch.randn(8, 4, device=device, requires_grad=True)
    modules = [make(torch.Generator().manual_seed(1)) for _ in range(2)]
    assert torch.equal(modules[0](x), modules[1](x))
    for reentrant in True, False:
        with pytest.raises(RuntimeError, match="doesn't restore a private generator"):
            checkpoint(lambda x: modules[0](x).sin(), x, use_reentrant=reentrant).sum().backward()


@pytest.mark.parametrize(
    ("module", "x", "y", "message"),
    [
        (MixUp(10), torch.zeros(2, 3), torch.tensor([0, 10]), "for 10 classes.* got 10"),
        (MixUp(), torch.zeros(2, 3), torch.tensor([0, 1]), "need num_classes"),
        (MixUp(4), torch.zeros(2, 3), torch.tensor([0, 1, 2]), r"batch's 2 rows, got shape \(3,\)"),
        (MixUp(4), torch.zeros(2, 3), torch.zeros(2, 3).long(), "must have 4 columns"),
        (
            MixUp(4),
            {"x": torch.zeros(2, 3), "id": torch.arange(2)},
            None,
            r"\['id'\] in x must be floating",
        ),
        (MixUp(4, cutmix_alpha=1), torch.zeros(2, 3), None, "CutMix needs x of shape"),
        (
            MixUp({"a": 4}),
            torch.zeros(2, 3),
            {"b": torch.arange(2)},
            r"entry for the tensor at \['b'\]",
        ),
    ],
)
def test_bad_input_names_its_cause(module, x, y, message):
    with pytest.raises(ValueError, match=message):
        module(x, y)


def test_refused_labels_leave_an_in_place_input_whole():
    x = torch.randn(4, 3)
    before = x.clone()
    with pytest.raises(ValueError, match="got 9"):
        MixUp(4, inplace=True)({"x": x, "y": torch.tensor([0, 1, 2, 9])})
    assert torch.equal(x, before)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "options", [{"fold": 3, "prob": 0.7}, {"cutmix_alpha": 0.5, "per_sample": False}], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_the_usual_call_equals_any_other(device, inplace, options, dtype):
    mixup = MixUp(5, smoothing=0.1, ignore_index=4, inplace=inplace, **options)
    x, y = (
        (torch.rand(9, 2, 5, 6, device=device) * 255).to(dtype),
        torch.arange(9, device=device) % 5,
    )
    results = []
    for labels in y, y.int():
        torch.manual_seed(1)
        results.append(mixup(given := x.clone(), labels))
        assert (results[-1][0] is given) == bool(given._version) == inplace
    assert_close(*results, rtol=0, atol=0)
