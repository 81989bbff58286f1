"""What AdaMixUp and ManifoldMixUp share: any model, any output, and a schedule."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from adamix_ext.nn import AdaMixUp, ManifoldMixUp, MixUp

WRAPPERS = pytest.mark.parametrize(
    "wrap",
    [
        AdaMixUp,
        lambda model, **options: ManifoldMixUp(model, [next(model.named_children())[0]], **options),
    ],
    ids=["ada", "manifold"],
)
X, IDS = torch.randn(6, 5), torch.tensor([0, 1, 2, 2, 1, 0])
TAGS = torch.tensor([[1, 1, 0], [0, 1, 0], [0, 0, 0]] * 2)
BCE = F.binary_cross_entropy_with_logits


def mlp(outputs=3, *more):
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, outputs), *more)


def segmenter(classes):
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, classes, 1))


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, vectors, mask, scale=1):
        self.seen = vectors, mask
        features = self.encoder(vectors).tanh() * mask[..., None]
        return scale * self.head(features.sum(1) / mask.sum(1, keepdim=True))


class TwoTasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.age, self.kind = nn.Linear(5, 8), nn.Linear(8, 1), nn.Linear(8, 3)

    def forward(self, x):
        features = self.trunk(x)
        return {"kind": self.kind(features), "age": self.age(features)[:, 0]}


def both_losses(output, y):
    return F.cross_entropy(output["kind"], y["kind"]) + F.mse_loss(output["age"], y["age"])


IMAGES, MASKS = torch.randn(6, 2, 7, 9), torch.randint(4, (6, 7, 9))
TOKENS = torch.tensor([[0, 1, 2, -100]] * 6)
TASKS = {
    "classes": (mlp, X, IDS, {}, F.cross_entropy),
    "float ids": (
        mlp,
        X,
        IDS.float(),
        {"roles": {"y": "classes"}},
        lambda z, y: F.cross_entropy(z, IDS),
    ),
    "one-hot": (mlp, X, F.one_hot(IDS), {}, lambda z, y: F.cross_entropy(z, IDS)),
    "binary": (lambda: mlp(1), X, IDS % 2, {}, lambda z, y: BCE(z[:, 0], y.float())),
    "flat binary": (
        lambda: mlp(1, nn.Flatten(0)),
        X,
        IDS % 2.0,
        {"roles": {"y": "multilabel"}},
        BCE,
    ),
    "tags": (mlp, X, TAGS, {"roles": {"y": "multilabel"}}, lambda z, y: BCE(z, y.float())),
    "regression": (
        lambda: mlp(1),
        X,
        X[:, 0],
        {"criterion": F.mse_loss},
        lambda z, y: F.mse_loss(z[:, 0], y),
    ),
    "segmentation": (lambda: segmenter(4), IMAGES, MASKS, {}, F.cross_entropy),
    "own segmentation loss": (
        lambda: segmenter(4),
        IMAGES,
        MASKS,
        {"criterion": F.cross_entropy},
        F.cross_entropy,
    ),
    "binary masks": (
        lambda: segmenter(1),
        IMAGES,
        MASKS > 1,
        {},
        lambda z, y: BCE(z[:, 0], y.float()),
    ),
    "tokens": (mlp, torch.randn(6, 4, 5), TOKENS, {}, lambda z, y: F.cross_entropy(z.mT, y)),
    "two tasks": (
        TwoTasks,
        X,
        {"kind": IDS, "age": X[:, 0]},
        {"criterion": both_losses, "num_classes": 3},
        both_losses,
    ),
}


@WRAPPERS
@pytest.mark.parametrize("task", TASKS)
def test_any_task_mixes_and_at_prob_0_trains_on_the_clean_batch(wrap, task):
    make, x, y, options, plain = TASKS[task]
    wrapper = wrap(model := make(), **options)
    expected = plain(model(x), y)
    mixed = wrapper(x, y)
    mixed.backward()
    assert all(parameter.grad.isfinite().all() for parameter in wrapper.parameters())
    assert not torch.isclose(mixed, expected)
    wrapper.prob = 0
    losses = wrapper(x, y), expected
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))
    wrapper.prob = 1
    assert_close(wrapper.eval()(x, y), expected)


@WRAPPERS
@pytest.mark.parametrize(
    ("outputs", "x", "y", "message"),
    [
        (1, X, IDS % 2.0, "pass a criterion.*'multilabel'"),
        (1, X, X[:, :1], "pass a criterion.*'multilabel'"),
        (3, X, TAGS, "role 'multilabel'"),
        (3, X, X[:, :3], "pass a criterion"),
        (3, X, IDS.float(), "'classes' for class ids"),
        (1, X, IDS, r"tags in \[0, 1\]"),
        (3, X, (IDS, IDS), "nested targets need a criterion"),
        (4, torch.randn(6, 4, 5), TOKENS, "on axis 1 or on the last"),
    ],
)
def test_an_unclear_task_is_refused(wrap, outputs, x, y, message):
    with pytest.raises(ValueError, match=message):
        wrap(mlp(outputs))(x, y)


@WRAPPERS
def test_void_pixels_do_not_count(wrap):
    model, x, masks = segmenter(3), torch.randn(6, 2, 4, 5), torch.randint(3, (6, 4, 5))
    masks[:, 0] = 255
    module = wrap(model, ignore_index=255)
    assert module(x, masks).isfinite()
    module.prob = 0
    assert_close(module(x, masks), F.cross_entropy(model(x), masks, ignore_index=255))


@WRAPPERS
@pytest.mark.parametrize("keywords", [True, False])
def test_nested_inputs_get_the_union_of_their_masks(wrap, keywords):
    mask = (torch.arange(4) < torch.tensor([[1], [3]])).long()
    vectors = torch.randn(2, 4, 5)
    x = {"mask": mask, "scale": 2, "vectors": vectors} if keywords else (vectors, mask)
    with pytest.raises(ValueError, match="'union'"):
        wrap(Pooled())(x if keywords else (vectors, mask), IDS[:2])
    model = Pooled()
    wrap(model, roles={"mask": "union"} if keywords else {"x": ("input", "union")})(x, IDS[:2])
    assert model.seen[1][-2:].tolist() == [[1, 1, 1, 0]] * 2


@WRAPPERS
def test_the_model_is_held_as_it_is(wrap):
    model = mlp(3, nn.Dropout())
    wrapper = wrap(model)
    wrapper(X, IDS).backward()
    assert wrapper.model is model
    assert {f"model.{key}" for key in model.state_dict()} <= wrapper.state_dict().keys()
    wrapper.stats = None
    twin, before = copy.deepcopy(wrapper), copy.deepcopy([p.grad for p in model.parameters()])
    twin(X, IDS).backward()
    assert_close([p.grad for p in model.parameters()], before)
    assert not wrapper.eval().model[-1].training

    torch.save(model, saved := io.BytesIO())
    assert b"adamix" not in saved.getvalue()
    assert_close(torch.export.export(model, (X,)).module()(X), model(X))
    with pytest.raises(ValueError, match=r"call torch\.compile on the wrapper"):
        wrap(torch.compile(model))


@WRAPPERS
def test_a_failed_call_leaves_no_hook(wrap):
    model = mlp()
    with pytest.raises(RuntimeError):
        wrap(model)(X[:, :4], IDS)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MixUp(4, cutmix_alpha=1.0),
        lambda: AdaMixUp(segmenter(4), fold=3),
        lambda: ManifoldMixUp(segmenter(4), ["0", "1"], cutmix_alpha=1.0),
    ],
    ids=["mixup", "ada", "manifold"],
)
def test_prob_changes_with_no_recompile(device, make):
    module, batch = make().to(device), (IMAGES.to(device), MASKS.to(device))
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    compiled(*batch)
    for prob in 0, 0.5, 1:
        module.prob, results = prob, []
        for run in module, compiled:
            torch.manual_seed(1)
            with torch.compiler.set_stance("fail_on_recompile"):
                results.append(run(*batch))
        assert_close(*results)
    assert not any("prob" in key for key in module.state_dict())
    for layer in module.modules():
        layer.register_forward_hook(print).remove()
        layer.register_forward_pre_hook(print).remove()
    with pytest.raises(ValueError, match="prob must lie in"):
        module.prob = 2


def test_prob_survives_copies_and_casts():
    mixup = copy.deepcopy(MixUp(prob=0.3)).half()
    unmixed = mixup.sample(torch.zeros(20_000)).weights[:, 0] == 1
    assert unmixed.float().mean().item() == pytest.approx(0.7, abs=0.015)


def test_a_state_dict_of_release_0_1_gives_its_results():
    stored = torch.load(Path(__file__).with_name("release_0_1") / "adamixup.pt")
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    fresh = nn.Sequential(AdaMixUp(model, intrusion_weight=1))
    assert "model.2.layer.weight" in stored["state"]
    fresh.load_state_dict({f"0.{key}": value for key, value in stored["state"].items()})
    torch.manual_seed(1)
    assert_close(fresh[0](*stored["batch"]), stored["loss"])


@WRAPPERS
def test_another_threads_call_is_not_mixed(wrap):
    model, seen = mlp(), []

    def call_elsewhere(_layer, _inputs):
        if threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor() as pool:
                seen.append(pool.submit(model, X).result())

    expected = model(X)
    wrapper = wrap(model, **({"hidden": True} if wrap is AdaMixUp else {"mix_input": False}))
    model[0].register_forward_pre_hook(call_elsewhere)
    wrapper(X, IDS).backward()
    assert seen
    assert all(torch.equal(output, expected) for output in seen)


@WRAPPERS
def test_a_generator_and_the_last_logits(wrap):
    model = mlp()
    first = wrap(model, generator=torch.Generator().manual_seed(3))
    second = copy.deepcopy(first)
    assert first(X, IDS) == second(X, IDS)
    assert torch.equal(first.logits, second.logits)
    assert (first.logits.shape, first.logits.requires_grad) == ((6, 3), False)


@WRAPPERS
def test_the_first_calls_check_leaves_no_trace(wrap):
    norm = nn.BatchNorm1d(8)
    model = nn.Sequential(
        nn.Linear(5, 8), norm, nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 3)
    )
    model[3].eval()
    wrap(model)(X, IDS)
    assert norm.num_batches_tracked == 1
    assert [layer.training for layer in model] == [True, True, True, False, True]
