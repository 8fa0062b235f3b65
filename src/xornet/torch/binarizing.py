"""Turning an ordinary module's layers into binary ones."""

import copy
from collections.abc import Collection
from typing import TypeVar

from torch import fx, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList

from xornet.errors import SettingError
from xornet.torch.layers import BinaryConv1d, BinaryConv2d, BinaryLinear, few_bits

Module = TypeVar("Module", bound=nn.Module)
_KEEPS_SIGN = ("pool", "flatten", "view", "reshape", "dropout")
_TWINS = {nn.Linear: BinaryLinear, nn.Conv1d: BinaryConv1d, nn.Conv2d: BinaryConv2d}
_PRODUCTS = (*_TWINS, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def binarize(
    module: Module, precision: str = "xnor", *, keep: Collection[str] = (), k_factor: bool = False
) -> Module:
    """A copy with layers of `precision` for every `Linear`, `Conv1d` and `Conv2d` but the first and the last.

    First and last go by the order in which the layers were assigned. The layers and blocks that
    `keep` names keep their real weights. Any other layer whose weights have no binary form is refused.

    The copy starts from the same weights, and needs training. The sign of a ReLU's output is always
    +1, so for XNOR the ReLU modules become `Hardtanh`; one that `forward` calls as a function before
    such a layer is refused.
    """
    _, activation_bits = few_bits(precision)
    names = _names_to_binarise(module, keep)
    module = copy.deepcopy(module)
    swaps = {
        layer: _binary_twin(layer, precision, k_factor)
        for layer in map(module.get_submodule, names)
    }
    if activation_bits == 1:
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


def _names_to_binarise(module: nn.Module, keep: Collection[str]) -> list[str]:
    parts = dict(module.named_modules(remove_duplicate=False))
    if unknown := set(keep) - parts.keys():
        raise SettingError(f"keep names layers that this module lacks: {sorted(unknown)}.")
    kept = {layer for name in keep for layer in parts[name].modules()}
    weighted = [layer for layer in module.modules() if _has_weights(layer)]
    products = [layer for layer in weighted if isinstance(layer, _PRODUCTS)]
    kept.update(weighted[:1], weighted[-1:], products[:1], products[-1:])
    inner = {
        name: layer
        for name, layer in module.named_modules()
        if layer in weighted and layer not in kept and not isinstance(layer, tuple(_TWINS.values()))
    }
    if refused := [name for name, layer in inner.items() if not _has_binary_form(layer)]:
        listed = ", ".join(f"{name!r} ({type(inner[name]).__name__})" for name in refused)
        raise SettingError(
            f"Cannot binarise {listed}: only a plain Linear, Conv1d or Conv2d has a form of few bits. "
            f"To leave those weights real, pass keep={[*keep, *refused]}."
        )
    if not inner:
        raise SettingError(
            "There is no Linear, Conv1d or Conv2d to binarise between the module's first and last."
        )
    return list(inner)


def _has_weights(layer: nn.Module) -> bool:
    """Weights form a matrix at least. The scales and shifts of norms and activations do not count."""
    if isinstance(layer, _PRODUCTS):
        return True
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm | ParametrizationList):
        return False
    # Weight norm and its like move a layer's weights into a child, which is no layer itself.
    owners = [layer, *getattr(layer, "parametrizations", {}).values()]
    return any(
        not is_lazy(values) and values.squeeze().ndim > 1
        for owner in owners
        for values in owner.parameters(recurse=False)
    )


def _has_binary_form(layer: nn.Module) -> bool:
    """A subclass may compute anything, and pruning or weight norm makes the weights anew each pass."""
    return type(layer) in _TWINS and isinstance(layer.weight, nn.Parameter)


def _binary_twin(layer: nn.Module, precision: str, k_factor: bool) -> nn.Module:
    names: tuple[str, ...] = ("in_features", "out_features")
    if not isinstance(layer, nn.Linear):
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
    options = {name: getattr(layer, name) for name in names}
    twin = _TWINS[type(layer)](**options, precision=precision, k_factor=k_factor, device="meta")
    twin.weight, twin.bias = layer.weight, layer.bias
    twin.configure(precision, k_factor)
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
