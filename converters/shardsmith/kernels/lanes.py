"""Vectors of 8 int64 values for kernels, which LLVM turns into the widest instructions that the CPU has.

The operators `+ - & | ^ << >>` work lane by lane, with a vector or an integer on the right. Sums wrap around, and
`>>` fills with zeros. A mask is an integer whose lowest 8 bits stand for the lanes. As in `machine.py`, a `base` is
an array or an address, `at` is an offset in bytes, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from shardsmith.kernels.jit import Bytes, OutBytes, inline
from shardsmith.kernels.machine import call, has_features, instruction, pointer, prefetch

Lanes = int  # for type checkers, since a vector has the operators of an integer

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_VECTOR, _BYTES, _MASK = ir.VectorType(_I64, 8), ir.VectorType(_I8, 64), ir.VectorType(ir.IntType(1), 8)
_ZEROS = ir.Constant(_VECTOR, None)
_OPERATORS = {"add": "add", "sub": "sub", "and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"}


class _LanesType(types.Type):  # type: ignore[misc]
    """The type that Numba gives a vector."""


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define_operator(function: Callable[..., Any], name: str) -> None:
    def typed(left: Any, right: Any) -> Any:
        return _LANES if left == _LANES else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (left, right), kind = values, signature.args[1]
        if kind != _LANES:
            right = _splat(context, builder, context.cast(builder, right, kind, types.int64))
        return getattr(builder, name)(left, right)

    type_callable(function)(lambda _: typed)
    lower_builtin(function, _LanesType, types.Any)(emit)


for _python_name, _llvm_name in _OPERATORS.items():
    _define_operator(getattr(operator, _python_name), _llvm_name)


def _vector_of(builder: Any, values: list[Any]) -> Any:
    vector = _ZEROS
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


def _splat(_: Any, builder: Any, value: Any) -> Any:
    return builder.shuffle_vector(_vector_of(builder, [value]), _ZEROS, ir.Constant(ir.VectorType(_I32, 8), None))


def _read(builder: Any, base: Any, at: Any, item: Any) -> Any:
    return builder.load(pointer(builder, base, at, item), align=1)


def _loader(item: Any) -> Callable[..., Lanes]:
    def emit(_: Any, builder: Any, base: Any, at: Any) -> Any:
        vector = _read(builder, base, at, ir.VectorType(item, 8))
        return vector if item is _I64 else builder.zext(vector, _VECTOR)

    return instruction(_LANES, 2, emit)


def _storer(item: Any) -> Callable[..., None]:
    def emit(_: Any, builder: Any, base: Any, at: Any, vector: Any) -> None:
        narrow = vector if item is _I64 else builder.trunc(vector, ir.VectorType(item, 8))
        builder.store(narrow, pointer(builder, base, at, narrow.type), align=1)

    return instruction(types.none, 3, emit)


def _store_pairs(_: Any, builder: Any, base: Any, at: Any, firsts: Any, seconds: Any) -> None:
    order = ir.Constant(ir.VectorType(_I32, 16), [lane // 2 + lane % 2 * 8 for lane in range(16)])
    pairs = builder.shuffle_vector(firsts, seconds, order)
    builder.store(pairs, pointer(builder, base, at, pairs.type), align=1)


def _flags(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, _I8), _MASK)


def _keep(_: Any, builder: Any, vector: Any, mask: Any) -> Any:
    return builder.select(_flags(builder, mask), vector, _ZEROS)


def _above(_: Any, builder: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.bitcast(builder.icmp_unsigned(">", left, right), _I8), _I64)


def _expand(context: Any, builder: Any, base: Any, at: Any, mask: Any) -> Any:
    if has_features(context, "avx512f"):
        vector = _read(builder, base, at, _VECTOR)
        return call(builder, "llvm.x86.avx512.mask.expand.v8i64", _VECTOR, vector, _ZEROS, _flags(builder, mask))
    words = []
    for lane in range(8):
        words.append(_read(builder, base, at, _I64))
        at = builder.add(at, builder.shl(builder.and_(builder.lshr(mask, _I64(lane)), _I64(1)), _I64(3)))
    return _keep(context, builder, _vector_of(builder, words), mask)


def _pick(context: Any, builder: Any, base: Any, at: Any, numbers: Any) -> Any:
    if has_features(context, "avx512f"):
        return call(builder, "llvm.x86.avx512.permvar.di.512", _VECTOR, _read(builder, base, at, _VECTOR), numbers)
    offsets = (builder.shl(builder.extract_element(numbers, _I32(lane)), _I64(3)) for lane in range(8))
    return _vector_of(builder, [_read(builder, base, builder.add(at, offset), _I64) for offset in offsets])


def _unpack(context: Any, builder: Any, base: Any, at: Any, bits: Any) -> Any:
    places = builder.mul(ir.Constant(_VECTOR, list(range(8))), _splat(context, builder, bits))
    offsets = builder.lshr(places, ir.Constant(_VECTOR, 3))
    if has_features(context, "avx512vbmi"):
        firsts = builder.bitcast(builder.mul(offsets, ir.Constant(_VECTOR, 0x0101010101010101)), _BYTES)
        order = builder.add(firsts, ir.Constant(_BYTES, list(range(8)) * 8))
        taken = call(builder, "llvm.x86.avx512.permvar.qi.512", _BYTES, _read(builder, base, at, _BYTES), order)
        words = builder.bitcast(taken, _VECTOR)
    else:
        starts = (builder.add(at, builder.extract_element(offsets, _I32(lane))) for lane in range(8))
        words = _vector_of(builder, [_read(builder, base, start, _I64) for start in starts])
    below = builder.sub(builder.shl(_I64(1), builder.and_(bits, _I64(63))), _I64(1))
    mask = builder.select(builder.icmp_signed("==", bits, _I64(64)), _I64(-1), below)
    shifted = builder.lshr(words, builder.and_(places, ir.Constant(_VECTOR, 7)))
    return builder.and_(shifted, _splat(context, builder, mask))


def _can_fold(context: Any, *_: Any) -> Any:
    return _I64(int(has_features(context, "avx512f", "vpclmulqdq")))


def _fold(context: Any, builder: Any, vector: Any, even: Any, odd: Any) -> Any:
    if not _can_fold(context).constant:
        return _ZEROS
    factors = _vector_of(builder, [even, odd] * 4)
    name = "llvm.x86.pclmulqdq.512"
    return builder.xor(*(call(builder, name, _VECTOR, vector, factors, _I8(halves)) for halves in (0x00, 0x11)))


# load(base, at) reads 8 unsigned values of 16, 32 or 64 bits. store(base, at, lanes) truncates.
load16, load32, load64 = _loader(_I16), _loader(_I32), _loader(_I64)
store8, store16, store32, store64 = _storer(_I8), _storer(_I16), _storer(_I32), _storer(_I64)
# (base, at, firsts, seconds) stores 16 values, from the two vectors in turn.
store_pairs: Callable[..., None] = instruction(types.none, 4, _store_pairs)
# (value) has it in every lane, and lane(lanes, number) gives that of one lane.
splat: Callable[..., Lanes] = instruction(_LANES, 1, _splat)
lane: Callable[..., int] = instruction(types.int64, 2, lambda _, builder, *values: builder.extract_element(*values))
# (lanes, mask) has 0 in the lanes that are not in the mask.
keep: Callable[..., Lanes] = instruction(_LANES, 2, _keep)
# (left, right) gives the mask of the lanes in which `left` is the higher unsigned number.
above: Callable[..., int] = instruction(types.int64, 2, _above)
# (base, at, mask) reads consecutive values into the lanes of the mask, and has 0 in the others. It reads 64 bytes.
expand: Callable[..., Lanes] = instruction(_LANES, 3, _expand)
# (base, at, numbers) gives each lane the word of its number, of the 8 words from `at`.
pick: Callable[..., Lanes] = instruction(_LANES, 3, _pick)
# (base, at, bits) reads 8 values that each take 0 to 56 bits, or 64. It reads 64 bytes.
unpack: Callable[..., Lanes] = instruction(_LANES, 3, _unpack)
# (lanes, even, odd) multiplies the even and the odd lanes by these factors without carries, and gives the XOR of the
# two products of each pair. It works only if can_fold(0), which is a constant that depends on the CPU.
fold: Callable[..., Lanes] = instruction(_LANES, 3, _fold)
can_fold: Callable[..., int] = instruction(types.int64, 1, _can_fold)


@inline
def first(count: int) -> int:
    """Returns the mask of the first `count` lanes, or of all if there are fewer. `count` must not be negative."""
    return (1 << min(count, 8)) - 1


@inline
def load(data: Bytes, at: int, size: int) -> Lanes:
    """Reads 8 unsigned values of 2, 4 or 8 bytes."""
    return load16(data, at) if size == 2 else load32(data, at) if size == 4 else load64(data, at)


@inline
def store(out: OutBytes, at: int, size: int, values: Lanes) -> None:
    """Writes 8 values of 2, 4 or 8 bytes."""
    if size == 2:
        store16(out, at, values)
    elif size == 4:
        store32(out, at, values)
    else:
        store64(out, at, values)


@inline
def copy(out: OutBytes, to: int, data: Bytes, at: int, size: int, upcoming: Bytes, later: int) -> None:
    """Copies bytes, and up to 63 too many. Meanwhile it prefetches as many from `later` in `upcoming`.

    That keeps more requests to memory in flight than prefetching before a copy does.
    """
    for done in range(0, size, 64):
        prefetch(upcoming, later + done)
        store64(out, to + done, load64(data, at + done))
