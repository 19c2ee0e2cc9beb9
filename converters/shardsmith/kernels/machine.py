"""Raw memory access and CPU instructions for kernels. `lanes.py` and `scaling.py` add vector instructions.

A `base` is an array or an address, and `at` an offset from it in bytes. Nothing here checks bounds: the
caller has. All integers are int64, and all supported CPUs are little-endian.
"""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
CASTAGNOLI = 0x82F63B78


def instruction(result: Any, arity: int, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an intrinsic of `emit(context, builder, *arguments)`. Arrays arrive as their addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            builder.ptrtoint(context.make_array(kind)(context, builder, value).data, _I64)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        value = emit(context, builder, *arguments)
        return context.get_dummy_value() if result is types.none else value

    def typed(*kinds: Any) -> Any:
        widened = (types.int64 if isinstance(kind, types.Integer | types.Boolean) else kind for kind in kinds)
        return result(*widened), generate

    # Numba reads an intrinsic's arity from its Python signature.
    definitions = {
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
        4: lambda _, a, b, c, d: typed(a, b, c, d),
        5: lambda _, a, b, c, d, e: typed(a, b, c, d, e),
        6: lambda _, a, b, c, d, e, f: typed(a, b, c, d, e, f),
    }
    made: Callable[..., Any] = intrinsic(definitions[arity])
    return made


def pointer(builder: Any, base: Any, at: Any, item: Any) -> Any:
    return builder.bitcast(builder.gep(builder.inttoptr(base, _I8.as_pointer()), [at]), item.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def has_features(context: Any, *features: str) -> bool:
    return {f"+{name}" for name in features} <= {*context.codegen().magic_tuple()[2].split(",")}


def _loader(bits: int) -> Callable[..., int]:
    def emit(_: Any, builder: Any, base: Any, at: Any) -> Any:
        return builder.zext(builder.load(pointer(builder, base, at, ir.IntType(bits)), align=1), _I64)

    return instruction(types.int64, 2, emit)


def _storer(bits: int) -> Callable[..., None]:
    def emit(_: Any, builder: Any, base: Any, at: Any, value: Any) -> None:
        item = ir.IntType(bits)
        builder.store(builder.trunc(value, item), pointer(builder, base, at, item), align=1)

    return instruction(types.none, 3, emit)


def _copy16(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any) -> None:
    vector = ir.VectorType(_I8, 16)
    value = builder.load(pointer(builder, source, at, vector), align=1)
    builder.store(value, pointer(builder, target, to, vector), align=1)


def _move(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> None:
    cgutils.raw_memmove(builder, pointer(builder, target, to, _I8), pointer(builder, source, at, _I8), size, 1)


def _prefetch(_: Any, builder: Any, base: Any, at: Any) -> None:
    read, keep_in_l2, data = _I32(0), _I32(2), _I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, base, at, _I8), read, keep_in_l2, data)


def _pread(_: Any, builder: Any, descriptor: Any, base: Any, at: Any, size: Any, offset: Any) -> Any:
    target = pointer(builder, base, at, _I8)
    return call(builder, "pread", _I64, builder.trunc(descriptor, _I32), target, size, offset)


def _open(_: Any, builder: Any, base: Any, at: Any) -> Any:
    flags = _I32(os.O_RDONLY | os.O_CLOEXEC)
    return builder.sext(call(builder, "open", _I32, pointer(builder, base, at, _I8), flags), _I64)


def _close(_: Any, builder: Any, descriptor: Any) -> None:
    call(builder, "close", _I32, builder.trunc(descriptor, _I32))


def _opaque(_: Any, builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", [value], side_effect=False)


def _matcher(comparison: str) -> Callable[..., int]:
    def emit(_: Any, builder: Any, base: Any, at: Any, byte: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        first = builder.insert_element(ir.Constant(vector, ir.Undefined), builder.trunc(byte, _I8), _I32(0))
        wanted = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, 64), None))
        found = builder.load(pointer(builder, base, at, vector), align=1)
        return builder.bitcast(builder.icmp_unsigned(comparison, found, wanted), _I64)

    return instruction(types.int64, 3, emit)


def emit_crc(triple: str, features: str, builder: Any, crc: Any, word: Any) -> Any:
    """Emits one CRC-32C step over 8 bytes, the best way that the target has."""
    enabled = features.split(",")
    if triple.startswith("x86_64") and "+crc32" in enabled:
        return call(builder, "llvm.x86.sse42.crc32.64.64", _I64, crc, word)
    if triple.startswith(("aarch64", "arm64")) and "+crc" in enabled:
        return builder.zext(call(builder, "llvm.aarch64.crc32cx", _I32, builder.trunc(crc, _I32), word), _I64)
    return builder.zext(_emit_table_crc(builder, builder.xor(crc, word)), _I64)


def _emit_table_crc(builder: Any, word: Any) -> Any:
    """Slicing: one look-up for each byte, in the table of that byte's distance from the end."""
    table = builder.module.globals.get("crc32c_table")
    if table is None:
        entries = list(range(256))
        for _ in range(8):
            entries = [(entry >> 1) ^ (CASTAGNOLI if entry & 1 else 0) for entry in entries]
        for i in range(7 * 256):
            entries.append((entries[i] >> 8) ^ entries[entries[i] & 0xFF])
        table = cgutils.global_constant(builder, "crc32c_table", ir.Constant(ir.ArrayType(_I32, 2048), entries))
    result = _I32(0)
    for i in range(8):
        byte = builder.and_(builder.lshr(word, _I64(8 * i)), _I64(0xFF))
        index = builder.add(byte, _I64(256 * (7 - i)))
        result = builder.xor(result, builder.load(builder.gep(table, [_I64(0), index])))
    return result


def _crc_word(context: Any, builder: Any, crc: Any, word: Any) -> Any:
    triple, cpu, features = context.codegen().magic_tuple()
    # LLVM lists no features for Apple's processors, all of which have the instruction.
    return emit_crc(triple, "+crc" if cpu.startswith("apple") else features, builder, crc, word)


def _bit_counter(name: str, *flags: Any) -> Callable[..., int]:
    return instruction(types.int64, 1, lambda _, builder, value: call(builder, name, _I64, value, *flags))


# load(base, at) gives an unsigned value, but for the 64 bits of load64. store(base, at, value) truncates.
load8, load16, load32, load64 = _loader(8), _loader(16), _loader(32), _loader(64)
store8, store16, store32, store64 = _storer(8), _storer(16), _storer(32), _storer(64)
# copy16(target, to, source, at) and move(target, to, source, at, size); a move may overlap.
copy16: Callable[..., None] = instruction(types.none, 4, _copy16)
move: Callable[..., None] = instruction(types.none, 5, _move)
prefetch: Callable[..., None] = instruction(types.none, 2, _prefetch)
# (descriptor, base, at, size, offset) is the C library's, and gives the bytes read or -1.
pread: Callable[..., int] = instruction(types.int64, 5, _pread)
# (base, at) opens the path there for reading, and gives a descriptor or -1.
open_file: Callable[..., int] = instruction(types.int64, 2, _open)
close_file: Callable[..., None] = instruction(types.none, 1, _close)
# (base, at, byte) gives one bit for each of the 64 bytes from `at`.
bytes_equal, bytes_above = _matcher("=="), _matcher(">")
# A mask as the compiler cannot trace it. It would mix a shifted mask with others as vectors again, which without
# AVX-512 takes an instruction for each bit.
opaque: Callable[..., int] = instruction(types.int64, 1, _opaque)
# (crc, word) folds 8 bytes into a running CRC-32C.
crc_word: Callable[..., int] = instruction(types.int64, 2, _crc_word)
# Of zero, both counts of zeros are 64.
trailing_zeros = _bit_counter("llvm.cttz.i64", ir.IntType(1)(0))
leading_zeros = _bit_counter("llvm.ctlz.i64", ir.IntType(1)(0))
count_ones = _bit_counter("llvm.ctpop.i64")
swap_bytes: Callable[..., int] = instruction(types.int64, 1, lambda _, builder, value: builder.bswap(value))
# An array's narrower integer as an int64. `int()` would keep its width.
widen: Callable[..., int] = instruction(types.int64, 1, lambda _, builder, value: value)
# Numba shifts int64 by its sign, and lets the compiler assume that its sums do not overflow.
shift_right: Callable[..., int] = instruction(types.int64, 2, lambda _, builder, a, b: builder.lshr(a, b))
wrapping_add: Callable[..., int] = instruction(types.int64, 2, lambda _, builder, a, b: builder.add(a, b))
wrapping_mul: Callable[..., int] = instruction(types.int64, 2, lambda _, builder, a, b: builder.mul(a, b))
bits_of: Callable[..., int] = instruction(types.int64, 1, lambda _, builder, x: builder.bitcast(x, _I64))
double_of: Callable[..., float] = instruction(
    types.float64, 1, lambda _, builder, bits: builder.bitcast(bits, ir.DoubleType())
)
