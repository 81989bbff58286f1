import subprocess
import sys
from unittest import mock

import pytest
import torch

import adamix_ext as ax
from adamix_ext import reference
from adamix_ext.ops.kernel_errors import raise_documented_error
from adamix_ext.reference import checks

X, LOGITS = torch.zeros(4, 3, 2, 2), torch.zeros(4, 10)
INDEX, WEIGHTS = torch.zeros(4, 2, dtype=torch.int64), torch.ones(4, 2)
LABELS, KEY, BOXES = torch.tensor([0, 1, 2, 3]), torch.tensor([1]), torch.zeros(4, 4).int()
IMAGES, THREE = torch.zeros(4, 2, 2, 3, dtype=torch.uint8), torch.ones(3)

CASES = [
    (reference.mix, (X, INDEX, WEIGHTS.T), r"weights must have shape \(4, 2\), got \(2, 4\)"),
    (reference.cutmix, (LOGITS, INDEX, WEIGHTS, BOXES), r"x must have shape \(N, ..., H, W"),
    (reference.soft_cross_entropy, (LOGITS, LOGITS[:1]), r"target must .* got \(1, 10\)"),
    (ax.mix, (X.long(), INDEX, WEIGHTS), "x must be float32.* got int64"),
    (ax.mix, (X.bool(), INDEX, WEIGHTS), "x must be float32.* got [Bb]ool"),
    (ax.mix, (X.numpy(), INDEX, WEIGHTS), "x must be a tensor, got ndarray"),
    (ax.mix, (X.sum(), INDEX, WEIGHTS), r"x must have shape \(N, ...\), got \(\)"),
    (ax.mix, (X, INDEX.float(), WEIGHTS), "index must be int32 or int64, got float32"),
    (ax.mix, (X, INDEX[0], WEIGHTS[0]), r"index must have shape \(B, k\), got \(2,\)"),
    (ax.mix, (X, INDEX[:, :0], WEIGHTS[:, :0]), "index must have at least one column"),
    (ax.mix, (X, INDEX, WEIGHTS[:3]), r"weights must have shape \(4, 2\), got \(3, 2\)"),
    (ax.mix, (X, INDEX + 4, WEIGHTS), r"index must lie in \[0, 4\).* got 4"),
    (ax.mix, (X, INDEX - 1, WEIGHTS), r"index must lie in \[0, 4\).* got -1"),
    (ax.mix, (X[:0], INDEX, WEIGHTS), "no source rows"),
    (ax.mix, (X.byte(), INDEX, WEIGHTS.clone().requires_grad_()), "weights needs a gradient"),
    (lambda: ax.mix(X, INDEX, WEIGHTS, out=X[:3]), (), r"out must have shape \(4, 3, 2, 2\)"),
    (lambda: ax.mix(X, INDEX, WEIGHTS, out=X.half()), (), "out must be float32, got float16"),
    (lambda: ax.mix(X, INDEX, WEIGHTS, out=X[:1].expand_as(X)), (), "out must not be an expanded"),
    (ax.cutmix, (LOGITS, INDEX, WEIGHTS, BOXES), r"x must have shape \(N, ..., H, W\)"),
    (ax.cutmix, (X, INDEX, WEIGHTS, BOXES[:, :3]), r"boxes must have shape \(4, 4\)"),
    (ax.soft_labels, (LABELS + 10, INDEX, WEIGHTS, 10), "for 10 classes.* got 10"),
    (ax.soft_labels, (LABELS, INDEX, WEIGHTS, 0), "num_classes must be at least 1, got 0"),
    (ax.soft_labels, (LABELS, INDEX, WEIGHTS, 2**62), r"under 2\^63 bytes|num_classes must lie"),
    (ax.soft_labels, (LABELS, INDEX, WEIGHTS, 10, 1.5), r"smoothing must lie in \[0, 1\], got 1.5"),
    (ax.soft_labels, (LABELS[0], INDEX, WEIGHTS, 10), r"labels must have shape \(N, ...\)"),
    (
        ax.soft_labels,
        (LABELS, INDEX, WEIGHTS, 10, 0.0, -100, BOXES),
        r"labels must have shape \(N, ..., H, W",
    ),
    (ax.soft_labels, (INDEX + 10, INDEX, WEIGHTS, 10), "for 10 classes.* got 10"),
    (ax.mix_cross_entropy, (X, INDEX, INDEX, WEIGHTS), r"logits must have shape \(4, 3, 2\)"),
    (ax.soft_cross_entropy, (LOGITS, X), r"target must have shape \(4, 10\)"),
    (ax.soft_cross_entropy, (THREE, THREE), r"logits must have shape \(B, C, ...\)"),
    (lambda: ax.sample_cutmix_plan(4, 2, 5, 1.0, cut_axes=1), (), "a height above 1"),
    (lambda: ax.sample_cutmix_plan(4, 2, 5, 1.0, cut_axes=4), (), "cut_axes must be 1, 2 or 3"),
    (lambda: ax.sample_plan(4, 2, 1.0, prob_scale=THREE), (), r"prob_scale must have shape \(\)"),
    (
        ax.mix_cross_entropy,
        (LOGITS[:3], LABELS, INDEX, WEIGHTS),
        r"logits must have shape \(4, 10\)",
    ),
    (ax.mix_cross_entropy, (LOGITS, LABELS - 1, INDEX, WEIGHTS), "for 10 classes.* got -1"),
    (ax.mix_cross_entropy, (LOGITS, LABELS, INDEX, WEIGHTS, 0.0, -100, "avg"), "reduction.*'avg'"),
    (
        ax.mix_cross_entropy,
        (LOGITS, LABELS, INDEX, WEIGHTS, 0.0, -100, "sum", THREE),
        "class_weight",
    ),
    (ax.noisy_copies, (X, -1, 1.0), "copies must lie in .* got -1"),
    (ax.noisy_copies, (X, 1, -1.0), "std must be finite and at least 0, got -1"),
    (
        ax.noisy_copies,
        (X, 1, THREE),
        r"std must broadcast over a row of x, \(3, 2, 2\), got shape \(3,\)",
    ),
    (ax.noisy_copies, (X.byte(), 1, torch.ones((), requires_grad=True)), "std needs a gradient"),
    (ax.noisy_copies, (X, 1, 1.0, LABELS), r"key must have one element, got shape \(4,\)"),
    (ax.noisy_copies, (X, 1, 1.0, KEY.int()), "key must be int64, got int32"),
    (ax.noisy_copies, (X, 1, 1.0, KEY, True, 2**32), "first_copy"),
    (ax.noisy_copies, (X, 1, 1.0, KEY, True, 0, LABELS - 1), "row_ids must lie in .* got -1"),
    (ax.sample_gamma, (LOGITS,), r"logits must have shape \(4, 3\), got \(4, 10\)"),
    (ax.fold_weights, (THREE,), r"gammas must have shape \(B, k - 1\), got \(3,\)"),
    (ax.sample_plan, (4, 0, 1.0), "fold must lie in .* got 0"),
    (ax.sample_plan, (2**31, 2, 1.0), "n must lie in"),
    (ax.sample_plan, (4, 2, 0.0), "alpha must be above 0, got 0"),
    (ax.sample_plan, (4, 2, float("nan")), "alpha must be above 0, got nan"),
    (ax.sample_cutmix_plan, (4, 0, 5, 1.0), "height and width"),
    (ax.load_batch, (X.long(), LABELS, THREE, THREE), "images must be float32.* got int64"),
    (lambda: ax.load_batch(IMAGES, None, THREE, THREE, index=INDEX), (), "must be given together"),
    (lambda: ax.load_batch(IMAGES, None, THREE, THREE, erase=2), (), "erase must lie in"),
    (
        lambda: ax.load_batch(IMAGES, LABELS[:2], THREE, THREE, index=INDEX + 2, weights=WEIGHTS),
        (),
        r"index must lie in \[0, 2\)",
    ),
    (ax.load_batch, (IMAGES, LABELS + 1, THREE, THREE), r"rows must lie in \[0, 4\).* got 4"),
    (ax.load_batch, (IMAGES, LABELS, THREE[:1], THREE), r"mean must have shape \(3,\)"),
]


@pytest.mark.parametrize(("op", "arguments", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_input_names_its_cause(either_backend, op, arguments, message):
    with pytest.raises(ValueError, match=message):
        op(*arguments)


@pytest.mark.parametrize("ops", [ax, torch.ops.adamix])
def test_an_impossible_size_is_out_of_memory(device, ops):
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        ops.soft_labels(LABELS.to(device), INDEX.to(device), WEIGHTS.to(device), 2**55)


def test_an_allocation_that_fails_for_another_cause_names_it(monkeypatch):
    def broken(*arguments, **options):
        raise RuntimeError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch, "empty", broken)
    with pytest.raises(RuntimeError, match="device-side assert"):
        raise_documented_error(RuntimeError("adamix failed to allocate 8 bytes on cuda:0"))


def test_a_failed_sort_is_not_called_out_of_memory(monkeypatch):
    error = RuntimeError("adamix failed to sort 9 indices on cpu")
    assert raise_documented_error(error) is None
    monkeypatch.setattr(torch.Tensor, "argsort", mock.Mock(side_effect=RuntimeError("an assert")))
    with pytest.raises(RuntimeError, match="an assert"):
        raise_documented_error(error)


def test_a_device_with_no_assert_still_checks_values(monkeypatch):
    monkeypatch.setattr(checks, "assert_async", mock.Mock(side_effect=NotImplementedError))
    checks.expect_all(LABELS >= 0, "labels must not be negative")
    with pytest.raises(ValueError, match="labels must be positive"):
        checks.expect_all(LABELS > 0, "labels must be positive")


@pytest.mark.parametrize("needs_grad", [False, True])
def test_out_whose_rows_overlap_is_refused(either_backend, needs_grad):
    out = torch.zeros(30).unfold(0, 10, 5)[:4]
    with pytest.raises(ValueError, match="share memory"):
        ax.mix(LOGITS.clone().requires_grad_(needs_grad), INDEX, WEIGHTS, out=out)
    assert not out.any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
class TestCuda:
    def test_mixed_devices(self):
        with pytest.raises(ValueError, match="index must be on cuda:0, as x is, got cpu"):
            ax.mix(X.cuda(), INDEX, WEIGHTS.cuda())

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            ("mix(w, i + 7, w)", "index is out of range"),
            ("soft_labels(i[0] + 10, i, w, 10)", "label is out of range"),
        ],
    )
    def test_device_assert(self, call, message):
        setup = "import torch, adamix_ext; w = torch.ones(2, 2).cuda(); i = w.long()"
        script = f"{setup}; adamix_ext.{call}.cpu()"
        run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert run.returncode != 0
        assert message in run.stdout + run.stderr
