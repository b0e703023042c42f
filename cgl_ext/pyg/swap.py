"""accelerate: puts our layers in the place of PyG's, in a model that exists already."""

from typing import Any

import torch
from torch import nn

from cgl_ext._errors import InputError
from cgl_ext.pyg.layers import GCNConv, GINConv, SAGEConv, SGConv
from cgl_ext.pyg.linear import Linear
from cgl_ext.pyg.passing import Layer

_SIZES = ("in_channels", "out_channels")
# For each of PyG's classes, these are ours and the arguments that PyG keeps as attributes.
_LAYERS: dict[str, tuple[type[Layer], tuple[str, ...]]] = {
    "conv.gcn_conv.GCNConv": (
        GCNConv,
        (*_SIZES, "improved", "cached", "add_self_loops", "normalize"),
    ),
    "conv.sg_conv.SGConv": (SGConv, (*_SIZES, "K", "cached", "add_self_loops")),
    "conv.sage_conv.SAGEConv": (SAGEConv, (*_SIZES, "normalize", "root_weight", "project")),
    "conv.gin_conv.GINConv": (GINConv, ()),
}
_AGGREGATIONS = {"aggr.basic.SumAggregation": "sum", "aggr.basic.MeanAggregation": "mean"}
_METHODS = ("forward", "message", "aggregate", "message_and_aggregate", "update")


def accelerate[Model: nn.Module](model: Model) -> Model | Layer:
    """Replace PyG's GCNConv, SAGEConv, GINConv and SGConv inside `model` with ours, in place.

    The new layers hold the same Parameter objects, so an optimizer and a `state_dict` stay valid.
    A layer that ours might not match is left alone: a subclass, one with an option that we lack,
    and one with hooks, parametrised weights or replaced parts.

    Returns:
        `model`, or its replacement if it is itself one such layer.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    # A layer that is used in two places must stay one layer.
    modules = dict(model.named_modules(remove_duplicate=False))
    twins = {module: _twin(module) for module in model.modules()}
    for path, module in modules.items():
        if path and (twin := twins[module]) is not None:
            parent, _, name = path.rpartition(".")
            owner = modules[parent]
            setattr(twins[owner] or owner, name, twin)
    return twins[model] or model


def _name_in_pyg(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix(
        "torch_geometric.nn."
    )


def _twin(layer: Any) -> Layer | None:
    """Return our layer with the options and parameters of `layer`, or None to leave it alone."""
    if _name_in_pyg(layer) not in _LAYERS or not _is_untouched(layer):
        return None
    ours, names = _LAYERS[_name_in_pyg(layer)]
    options = {name: getattr(layer, name) for name in (*names, "flow", "node_dim")}
    aggr = _AGGREGATIONS.get(_name_in_pyg(layer.aggr_module))
    options |= {"aggr": aggr, "decomposed_layers": layer.decomposed_layers}
    if ours is GINConv:
        # The real `nn` is put in later, since the constructor would draw its weights again.
        options |= {"nn": nn.Identity(), "eps": layer.initial_eps}
    try:
        with torch.device("meta"):  # This allocates nothing, and draws no random numbers.
            twin = ours(**options)
    except InputError:
        return None

    for name, part in twin.named_children():
        if isinstance(part, Linear):
            theirs = getattr(layer, name)
            if not _is_plain_linear(theirs, part):
                return None
            part.weight, part.bias = theirs.weight, theirs.bias
    twin.train(layer.training)
    if ours is GINConv:
        del twin.nn  # The real one may be a plain function, which cannot replace a module.
        twin.nn = layer.nn
    for name in ("bias", "eps", "_cached_edge_index", "_cached_x"):
        if hasattr(twin, name):
            setattr(twin, name, getattr(layer, name))
    # Any other state was added by the user, and would be lost.
    return twin if _state_names(twin) == _state_names(layer) else None


def _state_names(module: nn.Module) -> set[str]:
    return {name for name, _ in (*module.named_parameters(), *module.named_buffers())}


def _hook_count(module: nn.Module) -> int:
    return sum(len(hooks) for name, hooks in vars(module).items() if name.endswith("_hooks"))


def _is_untouched(layer: Any) -> bool:
    return not (
        _hook_count(layer)
        or (layer.aggr_module is not None and _hook_count(layer.aggr_module))
        or layer.explain
        or any(method in vars(layer) for method in _METHODS)
        or getattr(layer, "_cached_adj_t", None) is not None
    )


def _is_plain_linear(theirs: Any, ours: Linear) -> bool:
    return (
        _name_in_pyg(theirs) == "dense.linear.Linear"
        # A lazy one has a hook of its own, which sets its size.
        and _hook_count(theirs) == hasattr(theirs, "_hook")
        and "forward" not in vars(theirs)
        and (theirs.weight_initializer == "glorot") == ours.glorot
        and theirs.out_channels == ours.out_channels
    )
