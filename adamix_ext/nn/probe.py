"""What one extra call shows of a model: autograd's graph tells where its output comes from."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.nn import nested
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.hooks import Hook, call_with_hooks
from adamix_ext.nn.layers import layers_of
from adamix_ext.nn.roles import Roles
from adamix_ext.nn.supervision import head_outputs
from adamix_ext.tracing import in_function_transform, is_capturing


def can_probe(device: torch.device) -> bool:
    return not (torch.compiler.is_compiling() or in_function_transform() or is_capturing(device))


def output_layers(model: nn.Module, x: Any, roles: Roles, every_output: bool) -> list[str]:
    """The Linear and convolutional layers whose results reach the output through no other.

    It is empty if the graph doesn't tell. A layer also counts if only its weight is read there.
    """
    layers = layers_of(model)
    with _probing(model):
        outputs, results, _ = _run(model, x, roles, layers, every_output)
    reached = _ancestors(outputs, stop=[node for nodes in results.values() for node in nodes])
    leaves = {node.variable for node in reached if hasattr(node, "variable")}
    by_result = [name for name in layers if reached.intersection(results[name])]
    by_weight = [name for name in layers if not results[name] and layers[name].weight in leaves]
    return by_weight or by_result


def bypassed_layers(model: nn.Module, x: Any, roles: Roles, names: list[str]) -> list[str]:
    """Those of `names` that have a path around them, from an input to the output."""
    layers = {name: model.get_submodule(name) for name in names}
    with _probing(model):
        outputs, results, inputs = _run(model, x, roles, layers, every_output=False)
    # Under reentrant checkpointing a layer leaves no node, and nothing can be told.
    return [
        name
        for name, nodes in results.items()
        if nodes and _ancestors(outputs[:1], stop=nodes).intersection(inputs)
    ]


@contextmanager
def _probing(model: nn.Module) -> Iterator[None]:
    """In eval(), so that no statistic moves and no random number is drawn."""
    modes = [(module, module.training) for module in model.modules()]
    for module, _ in modes:
        module.training = False
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def _run(
    model: nn.Module, x: Any, roles: Roles, layers: dict[str, Any], every_output: bool
) -> tuple[list[Tensor], dict[str, list[Any]], list[Any]]:
    """The outputs, the graph's nodes of each layer's results, and those of the inputs."""
    batch = Batch(x, None, roles, use="features", has_targets=False)
    results: dict[str, list[Any]] = {name: [] for name in layers}
    inputs: list[Any] = []

    def marked(tensor: Tensor, nodes: list[Any]) -> Tensor:
        """A copy with a node of its own, which a later op in place leaves in the graph."""
        if not (tensor.is_floating_point() and torch.is_grad_enabled()):
            return tensor
        source = tensor if tensor.requires_grad else tensor.clone().requires_grad_()
        copy = source.clone()
        nodes.append(copy.grad_fn)
        return copy

    def marks(nodes: list[Any]) -> Hook:
        return lambda _layer, _inputs, output: nested.map_leaves(
            output, lambda value: marked(value, nodes) if isinstance(value, Tensor) else value
        )

    def marks_tokens(_layer: nn.Module, given: tuple[Any, ...], output: Tensor) -> Tensor:
        is_tokens = given and given[0].is_set_to(batch.main_input)
        return marked(output, inputs) if is_tokens else output

    embeddings = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
    are_tokens = not (batch.main_input.is_floating_point() or batch.main_input.is_meta)
    hooks: list[tuple[nn.Module, Hook]] = [
        (layer, marks_tokens) for layer in embeddings if are_tokens
    ]
    hooks += [(layer, marks(results[name])) for name, layer in layers.items()]
    x = batch.map(lambda field, value: marked(value, inputs) if field.role == "input" else value)
    output = call_with_hooks(model, x, hooks)
    outputs = nested.tensors_of(output) if every_output else head_outputs(output, model)
    return outputs, results, inputs


def _ancestors(outputs: Iterable[Tensor], stop: Collection[Any]) -> set[Any]:
    """The nodes that `outputs` come from, up to and with those of `stop`."""
    ends, reached = set(stop), set()
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is None or node in reached:
            continue
        reached.add(node)
        if node not in ends:
            waiting += [parent for parent, _ in node.next_functions]
    return reached
