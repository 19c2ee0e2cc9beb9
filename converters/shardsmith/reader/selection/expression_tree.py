"""A pyarrow expression as a tree of plain values.

pyarrow has no public way to walk an expression. Substrait takes only expressions that Arrow has already typed by its
own inexact rules, and lacks most functions. So this module reads Arrow's serialized form, and pyproject.toml caps
pyarrow at the newest version that it was tested with. No other module depends on that form.

The form is an IPC file with one row, which has a column for each constant and for the options of each call. The
schema's metadata lists the nodes in order:

    literal: COLUMN     field_ref: NAME     call: FUNCTION, its arguments, [options: COLUMN,] end: FUNCTION
"""

import ctypes
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T")

_BY_NAME = "refer to each feature by its name."


@dataclass(frozen=True, eq=False)
class ExpressionNode:
    """A part of an expression."""

    arguments: tuple["ExpressionNode", ...] = dataclasses.field(default=(), kw_only=True, repr=False)


@dataclass(frozen=True, eq=False)
class FeatureReference(ExpressionNode):
    name: str


@dataclass(frozen=True, eq=False)
class Constant(ExpressionNode):
    value: pa.Scalar


@dataclass(frozen=True, eq=False)
class FunctionCall(ExpressionNode):
    """A call of a compute function. The values of `is_in` are its second argument, as a constant list."""

    function: str
    options: pc.FunctionOptions | None = None


def parse(expression: pc.Expression) -> ExpressionNode:
    try:
        _, (serialized,) = expression.__reduce__()
    except pa.ArrowNotImplementedError:  # as for pc.field(0)
        raise ValueError(_BY_NAME) from None
    batch = pa.ipc.open_file(serialized).get_batch(0)
    levels: list[list[ExpressionNode]] = [[]]  # the arguments so far of each call that has not ended
    options: pa.Array | None = None
    for key, value in _metadata(batch.schema):
        if key == "call":
            levels.append([])
        elif key == "literal":
            levels[-1].append(Constant(batch[int(value)][0]))
        elif key == "field_ref":
            levels[-1].append(FeatureReference(value))
        elif key == "options":
            options = batch[int(value)]
        elif key == "end":
            call, options = _call(value, tuple(levels.pop()), options), None
            levels[-1].append(call)
        else:
            raise ValueError(_BY_NAME)
    return levels[0][0]


def fold(root: ExpressionNode, visit: Callable[[ExpressionNode, list[T]], T]) -> T:
    """Calls `visit` with each node and the results for its arguments. A long chain of `|` is too deep to recurse."""
    waiting, nodes = [root], []
    while waiting:
        nodes.append(waiting.pop())
        waiting += nodes[-1].arguments
    results: list[T] = []
    for node in reversed(nodes):
        first = len(results) - len(node.arguments)
        results[first:] = [visit(node, results[first:])]
    return results[0]


def _call(function: str, arguments: tuple[ExpressionNode, ...], options: pa.Array | None) -> FunctionCall:
    if options is None:
        return FunctionCall(function, arguments=arguments)
    if function == "is_in":
        return FunctionCall(function, arguments=(*arguments, Constant(options[0]["value_set"])))
    batch = pa.record_batch([options], [""])
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return FunctionCall(function, pc.FunctionOptions.deserialize(sink.getvalue()), arguments=arguments)


def _metadata(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """Returns the pairs through Arrow's C data interface, because `schema.metadata` is a dict and keys repeat.

    The third pointer of an ArrowSchema leads to the number of pairs, and then to each key and value after its size.
    All three are int32.
    """
    capsule = schema.__arrow_c_schema__()  # which owns the memory
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")[2]
    count, address = ctypes.c_int32.from_address(address).value, address + 4
    texts = []
    for _ in range(2 * count):
        size = ctypes.c_int32.from_address(address).value
        texts.append(ctypes.string_at(address + 4, size).decode())
        address += 4 + size
    return zip(texts[::2], texts[1::2], strict=True)
