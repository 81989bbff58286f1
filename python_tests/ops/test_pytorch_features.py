"""Every op under autograd, torch.compile, torch.func, autocast, checkpointing and CUDA graphs."""

import inspect

import helpers as h
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

import adamix_ext
from adamix_ext import backends, reference


def all_arguments(device, rows=5, dtype=torch.float64, positions=False):
    """Arguments for every op. The floating ones require a gradient where the op gives one."""

    def leaf(*shape, layout=None):
        return h.in_layout(torch.rand(shape, dtype=dtype, device=device), layout).requires_grad_()

    index, key = h.random_plan(rows, rows, 2, device)[0], h.key_of(4, device)
    labels = torch.arange(rows, device=device) % 4
    boxes = torch.tensor([[0, 1, 2, 3], [0, 0, 0, 0]] * rows, device=device)[:rows]
    images = h.random_data((rows, 4, 4, 3), torch.uint8, device)
    per_channel = torch.rand(3, device=device) + 1
    windows = torch.tensor([[0, 0, 3, 4, 0, 0, 4, 4], [1, 1, 3, 3, 2, 2, 5, 5]], device=device)
    arguments = {
        "mix": (leaf(rows, 2, 2, 3, layout="channels_last"), index, leaf(rows, 2)),
        "cutmix": (leaf(rows, 3, 4), index, leaf(rows, 2).detach(), boxes),
        "soft_labels": (labels, index, leaf(rows, 2), 4, 0.1, 3),
        "mix_cross_entropy": (
            leaf(rows, 4),
            labels,
            index,
            leaf(rows, 2),
            0.1,
            3,
            "mean",
            leaf(4).detach(),
        ),
        "mix_binary_cross_entropy": (
            leaf(rows, 4),
            labels,
            index,
            leaf(rows, 2).detach(),
            0.1,
            3,
            "mean",
            leaf(4).detach(),
        ),
        "soft_cross_entropy": (leaf(rows, 4, 3), leaf(rows, 4, 3).detach()),
        "noisy_copies": (leaf(rows, 2, 2, 3, layout="channels_last"), 2, leaf(2, 1, 1), key),
        "sample_gamma": (leaf(rows, 3), key),
        "fold_weights": (leaf(rows, 3),),
        "sample_plan": (rows, 3, 0.5, key),
        "sample_cutmix_plan": (rows, 8, 8, 0.5, key),
        "load_batch": (images, labels, per_channel, per_channel + 1, key, 1, True),
        "paste": (leaf(rows, 2, 3, 4).detach(), index, windows.expand(rows, 2, 8), [4, 5], 0.5),
    }
    if not positions:
        return arguments
    masks = torch.randint(4, (rows, 2, 3), device=device)
    labelled = masks, index, leaf(rows, 2)
    return arguments | {
        "mix": (leaf(rows, 2, 2, 4, layout="channels_last"), index, leaf(rows, 2, 1, 2, 2)),
        "cutmix": (leaf(rows, 3, 4), index, leaf(rows, 2), boxes[:, 1::2]),
        "soft_labels": (*labelled, 4, 0.1, 3, boxes),
        "mix_cross_entropy": (leaf(rows, 4, 2, 3), *labelled, 0.1, 3, "mean", None, boxes),
        "mix_binary_cross_entropy": (
            leaf(rows, 4, 2, 3),
            masks,
            index,
            leaf(rows, 2).detach(),
            0.1,
            3,
            "sum",
            None,
            boxes,
        ),
        "soft_cross_entropy": (
            leaf(rows, 4, 2, 3, layout="channels_last"),
            leaf(rows, 4, 2, 3).detach(),
            "none",
        ),
        "noisy_copies": (leaf(rows, 2, 3), 2, leaf(rows, 1, 1), key),
    }


NAMES = list(all_arguments("cpu"))
DIFFERENTIABLE = NAMES[:9]
INTERFACES = pytest.mark.parametrize(
    "ops", [adamix_ext, torch.ops.adamix], ids=["python", "torch.ops"]
)


def as_function(ops, name, arguments):
    """The op as a function of its differentiable arguments alone, and those arguments."""
    places = [i for i, value in enumerate(arguments) if getattr(value, "requires_grad", False)]

    def function(*values):
        given = dict(zip(places, values, strict=True))
        return getattr(ops, name)(*(given.get(i, value) for i, value in enumerate(arguments)))

    return function, tuple(arguments[i] for i in places)


def with_gradients(outputs, inputs):
    loss = sum(y.square().sum() for y in tree_leaves(outputs) if y.requires_grad)
    leaves = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
    return outputs, torch.autograd.grad(loss, leaves)


def assert_equal_to_float32(got, expected):
    """The kernels' noise has float32's precision, and the reference's has float64's."""
    assert_close(got, expected, rtol=1e-5, atol=1e-5)


def test_every_public_function_is_an_op():
    assert sorted([*NAMES, "new_key"]) == sorted(adamix_ext.__all__)


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name):
    overload = getattr(
        getattr(torch.ops.adamix, name), "Tensor" if name == "noisy_copies" else "default"
    )
    results = torch.library.opcheck(overload, all_arguments(device)[name])
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("dtype", "positions"),
    [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)],
)
def test_fake_kernels_match_the_real_ones(device, dtype, positions):
    checked = set()

    class CheckPrivateOps(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "adamix":
                detached = tree_map(lambda x: x.detach() if torch.is_tensor(x) else x, args)
                torch.library.opcheck(op, detached, test_utils=("test_schema", "test_faketensor"))
                checked.add(op.name())
            return op(*args, **(kwargs or {}))

    arguments = all_arguments(device, dtype=dtype, positions=positions)
    other_mix = all_arguments(device, dtype=dtype, positions=not positions)["mix"]
    with CheckPrivateOps():
        with_gradients([getattr(adamix_ext, name)(*arguments[name]) for name in NAMES], arguments)
        with_gradients(adamix_ext.mix(*other_mix), other_mix)
        with torch.no_grad():
            adamix_ext.mix(*other_mix, out=torch.empty_like(other_mix[0]))
            for name in "mix", "cutmix":
                getattr(adamix_ext, name)(
                    *arguments[name], out=torch.empty_like(arguments[name][0])
                )
    assert checked == {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("adamix::_")
    }


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("positions", [False, True])
def test_gradcheck(backend, name, positions):
    arguments = all_arguments(backend, positions=positions)[name]
    assert torch.autograd.gradcheck(*as_function(adamix_ext, name, arguments))


@INTERFACES
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_double_backward(device, ops, name):
    arguments = all_arguments(device, positions=ops is adamix_ext)[name]
    function, inputs = as_function(ops, name, arguments)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)


@INTERFACES
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_mode_and_torch_func(device, ops, name):
    arguments = all_arguments(device, positions=ops is adamix_ext)[name]
    function, inputs = as_function(ops, name, arguments)
    expected = torch.autograd.functional.jacobian(function, inputs)
    inputs = tuple(x.detach() for x in inputs)
    every = tuple(range(len(inputs)))
    assert_equal_to_float32(torch.func.jacrev(function, every)(*inputs), expected)
    assert_equal_to_float32(torch.func.jacfwd(function, every)(*inputs), expected)

    tangents = tuple(map(torch.randn_like, inputs))
    with forward_ad.dual_level():
        outputs = function(*map(forward_ad.make_dual, inputs, tangents))
        got = tree_map(lambda y: forward_ad.unpack_dual(y).tangent, outputs)
    assert_close(
        got, torch.func.jvp(as_function(reference, name, arguments)[0], inputs, tangents)[1]
    )

    batched = torch.vmap(function)(*(torch.stack((x, x / 2)) for x in inputs))
    assert_equal_to_float32(tree_map(lambda y: y[1], batched), function(*(x / 2 for x in inputs)))


@INTERFACES
def test_compiles_to_one_graph_for_all_sizes(device, ops):
    def everything(arguments):
        rows = arguments["mix"][0].size(0)
        plans = {
            name: (rows, *arguments[name][1:]) for name in ("sample_plan", "sample_cutmix_plan")
        }
        return [getattr(ops, name)(*values) for name, values in (arguments | plans).items()]

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    for rows, stance in (5, "default"), (9, "fail_on_recompile"):
        arguments = all_arguments(device, rows, torch.float32, positions=ops is adamix_ext)
        with torch.compiler.set_stance(stance):
            got = with_gradients(compiled(arguments), arguments)
        assert_close(got, with_gradients(everything(arguments), arguments))


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_both_backends_give_the_same_types_and_layouts(device, dtype, positions):
    arguments = all_arguments(device, dtype=dtype, positions=positions)

    def forms():
        results = [getattr(adamix_ext, name)(*arguments[name]) for name in NAMES]
        return [(y.dtype, y.shape, y.stride(), y.requires_grad) for y in tree_leaves(results)]

    by_kernels = forms()
    with backends.use("reference"):
        assert forms() == by_kernels


@pytest.mark.parametrize(
    "names", [["mix", "mix_cross_entropy"], pytest.param(NAMES, marks=pytest.mark.large)]
)
def test_the_reference_compiles_to_one_graph_for_all_sizes(device, names):
    def everything(arguments):
        rows = arguments["mix"][0].size(0)
        plans = {name: (rows, *arguments[name][1:]) for name in names if name.endswith("plan")}
        return [getattr(adamix_ext, name)(*(arguments | plans)[name]) for name in names]

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in (5, "default"), (9, "fail_on_recompile"):
        arguments = all_arguments(device, rows, torch.float32, positions=True)
        arguments = {name: arguments[name] for name in names}
        with backends.use("reference"), torch.compiler.set_stance(stance):
            got = with_gradients(compiled(arguments), arguments)
        assert_equal_to_float32(got, with_gradients(everything(arguments), arguments))


def test_the_reference_needs_no_float64_off_the_cpu_and_cuda():
    class NoFloat64(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            seen.update(y.dtype for y in tree_leaves(result) if torch.is_tensor(y))
            return result

    seen, arguments = set(), all_arguments("meta", dtype=torch.float32, positions=True)
    with backends.use("reference"), NoFloat64():
        with_gradients([getattr(adamix_ext, name)(*arguments[name]) for name in NAMES], arguments)
    assert torch.float32 in seen
    assert torch.float64 not in seen


def test_export_round_trip(device, tmp_path):
    class Augment(torch.nn.Module):
        def forward(self, x, std, key):
            noisy = adamix_ext.noisy_copies(adamix_ext.noisy_copies(x, 1, 0.5, key), 1, std, key)
            return torch.ops.adamix.noisy_copies(noisy, 1, 0.5, key), torch.ops.adamix.noisy_copies(
                x, 1, std, key
            )

    inputs = torch.randn(3, 4, device=device), torch.rand(4, device=device), h.key_of(1, device)
    torch.export.save(torch.export.export(Augment(), inputs), tmp_path / "augment.pt2")
    assert_close(torch.export.load(tmp_path / "augment.pt2").module()(*inputs), Augment()(*inputs))


def test_compiled_out_writes_in_place(device):
    x, plan = torch.randn(4, 6, device=device), h.random_plan(4, 4, 2, device)
    expected = adamix_ext.mix(x, *plan)
    torch.compile(lambda x: adamix_ext.mix(x, *plan, out=x), fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(x, expected)


@INTERFACES
@pytest.mark.parametrize("how", ["reentrant", "eager", "compiled"])
def test_checkpointing_redraws_the_same_noise_and_twins_differ(device, ops, how):
    def twins(x):
        return ops.noisy_copies(x, 1, 1.0, None, False).sin(), ops.noisy_copies(
            x, 1, 1.0, None, False
        )

    def step(x):
        return checkpoint(
            lambda x: [y.exp() for y in twins(x)][1], x, use_reentrant=how == "reentrant"
        ), twins(x)

    torch.compiler.reset()
    run = torch.compile(step, fullgraph=True) if how == "compiled" else step
    x = torch.zeros(4, 8, device=device, requires_grad=True)
    out, (first, second) = run(x)
    out.sum().backward()
    assert_close(x.grad, out)  # exp is its own derivative, at the same noise
    assert not torch.allclose(first, second.sin())
    assert not torch.equal(run(x)[0], out)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_autocast_and_inference_mode_change_nothing(either_backend, device, name, dtype):
    arguments = all_arguments(device, dtype=dtype)[name]
    options = {"clip": (0.2, 0.8)} if name == "noisy_copies" else {}
    expected = getattr(adamix_ext, name)(*arguments, **options)
    for mode in torch.autocast(device, torch.bfloat16), torch.inference_mode():
        with mode:
            assert_close(getattr(torch.ops.adamix, name)(*arguments, **options), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_side_stream_and_cuda_graph():
    def everything():
        outputs = [getattr(adamix_ext, name)(*arguments[name]) for name in NAMES]
        return tree_map(torch.detach, with_gradients(outputs, arguments))

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        arguments = all_arguments("cuda", dtype=torch.float32)
        on_side = everything()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        replayed = everything()
        noise = adamix_ext.noisy_copies(torch.zeros(4, 4, device="cuda"), 1, 1.0)
    graph.replay()
    first_noise = noise.clone()
    graph.replay()
    assert_close(replayed, on_side, rtol=0, atol=0)
    assert_close(everything(), on_side, rtol=0, atol=0)
    assert not torch.equal(noise, first_noise)


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_takes_every_option(name):
    ours, plain = (inspect.signature(getattr(ops, name)) for ops in (adamix_ext, reference))
    assert ours.parameters == plain.parameters


@pytest.mark.parametrize("name", NAMES)
def test_mixed_devices_are_refused(either_backend, name):
    arguments = all_arguments("cpu", positions=True)[name]
    places = [i for i, value in enumerate(arguments) if torch.is_tensor(value)]
    for place in places if len(places) > 1 else ():
        moved = tree_map(lambda x: x.detach().to("meta") if torch.is_tensor(x) else x, arguments)
        with pytest.raises(ValueError, match=r"adamix: \w+ must be on (meta|cpu), as \w+ is, got"):
            getattr(adamix_ext, name)(*moved[:place], arguments[place], *moved[place + 1 :])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="no second GPU")
def test_a_gpu_that_is_not_the_current_one():
    arguments = all_arguments("cuda:1", dtype=torch.float32)
    with torch.cuda.device(0):
        got, expected = (
            with_gradients([getattr(ops, name)(*arguments[name]) for name in NAMES], arguments)
            for ops in (adamix_ext, reference)
        )
        assert torch.cuda.current_device() == 0
    assert_equal_to_float32(got, expected)
