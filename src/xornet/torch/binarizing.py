"""Turning an ordinary module's layers into binary ones."""

import copy
from collections.abc import Collection
from typing import Any, TypeVar

from torch import fx, nn

from xornet.errors import SettingError
from xornet.torch.layers import PRECISIONS, BinaryConv2d, BinaryLinear
from xornet.training.architecture import check_choice

Module = TypeVar("Module", bound=nn.Module)
_KEEPS_SIGN = ("pool", "flatten", "view", "reshape", "dropout")


def binarize(
    module: Module, precision: str = "xnor", *, keep: Collection[str] = (), k_factor: bool = False
) -> Module:
    """A copy with binary layers for every `Conv2d` and `Linear` but the first, the last and `keep`.

    First and last go by the order in which the layers were assigned. The copy starts from the same
    weights, and needs training. The sign of a ReLU's output is always +1, so for XNOR the ReLU
    modules become `Hardtanh`; one that `forward` calls as a function before such a layer is refused.
    """
    check_choice("precision", precision, PRECISIONS)
    module = copy.deepcopy(module)
    layers = {
        name: layer
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    }
    if unknown := set(keep) - layers.keys():
        raise SettingError(
            f"keep names layers that are no Conv2d or Linear of this module: {sorted(unknown)}."
        )
    inner = [layer for name, layer in list(layers.items())[1:-1] if name not in keep]
    swaps: dict[nn.Module, nn.Module] = {
        layer: _binary_twin(layer, precision, k_factor)
        for layer in inner
        if type(layer) in (nn.Conv2d, nn.Linear)
    }
    if not swaps:
        raise SettingError(
            "There is no Conv2d or Linear to binarise between the module's first and last."
        )
    if precision == "xnor":
        _refuse_relu_calls(module, swaps)
        swaps |= {
            layer: nn.Hardtanh()
            for layer in module.modules()
            if isinstance(layer, nn.ReLU | nn.ReLU6)
        }
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if layer in swaps:
            module.set_submodule(name, swaps[layer].train(layer.training))
    return module


def _binary_twin(layer: nn.Module, precision: str, k_factor: bool) -> nn.Module:
    options: Any = {"precision": precision, "k_factor": k_factor, "device": "meta"}
    twin: nn.Module
    if isinstance(layer, nn.Conv2d):
        names = (
            "in_channels",
            "out_channels",
            "kernel_size",
            "stride",
            "padding",
            "dilation",
            "groups",
            "padding_mode",
        )
        twin = BinaryConv2d(**{name: getattr(layer, name) for name in names}, **options)
    else:
        twin = BinaryLinear(layer.in_features, layer.out_features, **options)
    twin.weight, twin.bias = layer.weight, layer.bias  # type: ignore[assignment]
    return twin


def _refuse_relu_calls(module: nn.Module, binary: Collection[nn.Module]) -> None:
    """After a ReLU that is no module, and so cannot be swapped, an XNOR layer would see only +1."""
    try:
        nodes = fx.Tracer().trace(copy.deepcopy(module)).nodes
    except Exception:
        return  # Not every forward can be traced.

    def operation(node: fx.Node) -> str:
        called = (
            type(module.get_submodule(str(node.target)))
            if node.op == "call_module"
            else node.target
        )
        return "" if node.op == "placeholder" else getattr(called, "__name__", str(called)).lower()

    for node in nodes:
        if node.op == "call_module" and module.get_submodule(node.target) in binary:
            source = node.all_input_nodes[0]
            while source.all_input_nodes and any(word in operation(source) for word in _KEEPS_SIGN):
                source = source.all_input_nodes[0]
            if source.op != "call_module" and operation(source).rstrip("_6") == "relu":
                raise SettingError(
                    f"forward calls ReLU as a function before {node.target!r}, whose inputs would all "
                    "have the sign +1. Use an nn.ReLU module there, or remove the call."
                )
