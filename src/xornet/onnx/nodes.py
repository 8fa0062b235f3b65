"""A model's nodes in one list, with its functions written out where they are called."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

import onnx
from onnx import helper

from xornet.graph.layers import require

MOST_ONNX_NODES = 100_000
MOST_DEPTH = 100


class Call(NamedTuple):
    node: onnx.NodeProto
    opset: int
    """Of its domain, where the node stands; 0 if that names none."""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _versions(opsets: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    versions = {_domain(opset.domain): opset.version for opset in opsets}
    known = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    for domain, newest in known.items():
        require(
            versions.get(domain, 0) <= newest,
            f"it uses opset {versions.get(domain)} of {domain or 'ONNX'}, and the installed onnx "
            f"package knows them up to {newest}. Upgrade onnx, or export for an older opset",
        )
    return versions


def list_nodes(model: onnx.ModelProto) -> list[Call]:
    """ONNX's own inliner drops the defaults of a function's attributes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    serial = count()

    def written_out(
        nodes: Iterable[onnx.NodeProto], versions: dict[str, int], depth: int
    ) -> Iterator[Call]:
        require(depth <= MOST_DEPTH, f"its functions are nested over {MOST_DEPTH} deep")
        for node in nodes:
            require((number := next(serial)) < 2 * MOST_ONNX_NODES, too_many)
            if function := functions.get((node.domain, node.op_type, node.overload)):
                own = versions | _versions(function.opset_import)
                yield from written_out(_body(function, node, f"{number}/"), own, depth + 1)
            else:
                node.domain = _domain(node.domain)
                yield Call(node, versions.get(node.domain, 0))

    too_many = f"it has over {MOST_ONNX_NODES:,} nodes"
    versions = _versions(model.opset_import)
    require(versions, "it names no opset")
    calls = list(islice(written_out(model.graph.node, versions, 0), MOST_ONNX_NODES + 1))
    require(len(calls) <= MOST_ONNX_NODES, too_many)
    return calls


def _body(
    function: onnx.FunctionProto, call: onnx.NodeProto, prefix: str
) -> Iterator[onnx.NodeProto]:
    """Copies of a function's nodes, with a call's inputs, outputs and attributes put in."""
    attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    known = {*function.attribute, *(each.name for each in function.attribute_proto)}
    for name in attributes:
        require(name in known, f"{call.op_type}: its attribute {name!r} is not known")
    arguments = dict.fromkeys(["", *function.input], "")
    arguments.update(zip(function.input, call.input, strict=False))

    def renamed(names: Sequence[str]) -> list[str]:
        return [arguments.get(name, f"{prefix}{function.name}/{name}") for name in names]

    for node in function.node:
        copy = helper.make_node(
            node.op_type, renamed(node.input), renamed(node.output), node.name, domain=node.domain
        )
        copy.overload = node.overload
        _fill_attributes(copy, node, attributes)
        yield copy
    for inner, outer in zip(renamed(function.output), call.output, strict=False):
        if outer:
            yield helper.make_node("Identity", [inner], [outer])


def _fill_attributes(
    copy: onnx.NodeProto, node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]
) -> None:
    for attribute in node.attribute:
        source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            copy.attribute.append(source)
            copy.attribute[-1].name = attribute.name
