"""Raw memory access and CPU instructions for kernels. No other file holds a pointer or an intrinsic.

A `base` is an array or an address, and `at` an offset from it in bytes. Nothing here checks bounds: the
caller has. All integers are int64, and all supported CPUs are little-endian.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LANES = ir.VectorType(_I64, 8)
_LANE_NUMBERS = ir.Constant(_LANES, list(range(8)))
_CASTAGNOLI = 0x82F63B78


def _instruction(result: Any, arity: int, emit: Callable[..., Any]) -> Callable[..., Any]:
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


def _pointer(builder: Any, base: Any, at: Any, item: Any) -> Any:
    return builder.bitcast(builder.gep(builder.inttoptr(base, _I8.as_pointer()), [at]), item.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _loader(bits: int) -> Callable[..., int]:
    def emit(_: Any, builder: Any, base: Any, at: Any) -> Any:
        return builder.zext(builder.load(_pointer(builder, base, at, ir.IntType(bits)), align=1), _I64)

    return _instruction(types.int64, 2, emit)


def _storer(bits: int) -> Callable[..., None]:
    def emit(_: Any, builder: Any, base: Any, at: Any, value: Any) -> None:
        item = ir.IntType(bits)
        builder.store(builder.trunc(value, item), _pointer(builder, base, at, item), align=1)

    return _instruction(types.none, 3, emit)


def _copy16(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any) -> None:
    vector = ir.VectorType(_I8, 16)
    value = builder.load(_pointer(builder, source, at, vector), align=1)
    builder.store(value, _pointer(builder, target, to, vector), align=1)


def _move(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> None:
    cgutils.raw_memmove(builder, _pointer(builder, target, to, _I8), _pointer(builder, source, at, _I8), size, 1)


def _prefetch(_: Any, builder: Any, base: Any, at: Any) -> None:
    read, keep_in_l2, data = _I32(0), _I32(2), _I32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), _pointer(builder, base, at, _I8), read, keep_in_l2, data)


def _pread(_: Any, builder: Any, descriptor: Any, base: Any, at: Any, size: Any, offset: Any) -> Any:
    target = _pointer(builder, base, at, _I8)
    return _call(builder, "pread", _I64, builder.trunc(descriptor, _I32), target, size, offset)


def _opaque(_: Any, builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", [value], side_effect=False)


def _matcher(comparison: str) -> Callable[..., int]:
    def emit(_: Any, builder: Any, base: Any, at: Any, byte: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        first = builder.insert_element(ir.Constant(vector, ir.Undefined), builder.trunc(byte, _I8), _I32(0))
        wanted = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, 64), None))
        found = builder.load(_pointer(builder, base, at, vector), align=1)
        return builder.bitcast(builder.icmp_unsigned(comparison, found, wanted), _I64)

    return _instruction(types.int64, 3, emit)


def _lanes(builder: Any, *values: Any) -> Any:
    """Returns a vector of 8 integers, in which each of the values fills an equal run of lanes."""
    vector = ir.Constant(_LANES, None)
    for lane in range(8):
        vector = builder.insert_element(vector, values[lane * len(values) // 8], _I32(lane))
    return vector


def _store_lanes(builder: Any, base: Any, at: Any, vector: Any, item: Any) -> None:
    narrow = ir.VectorType(item, 8)
    builder.store(builder.trunc(vector, narrow), _pointer(builder, base, at, narrow), align=1)


def _unpacker(per_word: int) -> Callable[..., None]:
    def emit(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any, bits: Any, base: Any) -> None:
        skips = [builder.lshr(builder.mul(bits, _I64(lane)), _I64(3)) for lane in range(0, 8, per_word)]
        words = [builder.load(_pointer(builder, source, builder.add(at, skip), _I64), align=1) for skip in skips]
        places = builder.mul(_LANE_NUMBERS, _lanes(builder, bits))
        shifts = builder.sub(places, builder.shl(_lanes(builder, *skips), _lanes(builder, _I64(3))))
        below = builder.sub(builder.shl(_I64(1), builder.and_(bits, _I64(63))), _I64(1))
        mask = builder.select(builder.icmp_signed("==", bits, _I64(64)), _I64(-1), below)
        values = builder.and_(builder.lshr(_lanes(builder, *words), shifts), _lanes(builder, mask))
        _store_lanes(builder, target, to, builder.add(values, _lanes(builder, base)), _I64)

    return _instruction(types.none, 6, emit)


def _cutter(item: Any) -> Callable[..., None]:
    def emit(context: Any, builder: Any, target: Any, to: Any, source: Any, at: Any, table: Any, row: Any) -> None:
        numbers, shifts, masks, bases = (
            builder.load(_pointer(builder, table, builder.add(row, _I64(64 * i)), _LANES), align=1) for i in range(4)
        )
        if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
            words = builder.load(_pointer(builder, source, at, _LANES), align=1)
            words = _call(builder, "llvm.x86.avx512.permvar.di.512", _LANES, words, numbers)
        else:
            first = _pointer(builder, source, at, _I64)
            pointers = (builder.gep(first, [builder.extract_element(numbers, _I32(lane))]) for lane in range(8))
            words = _lanes(builder, *(builder.load(pointer, align=1) for pointer in pointers))
        values = builder.and_(builder.lshr(words, shifts), masks)
        _store_lanes(builder, target, to, (builder.add if item is _I64 else builder.xor)(values, bases), item)

    return _instruction(types.none, 6, emit)


def _narrow8(_: Any, builder: Any, target: Any, to: Any, source: Any, at: Any, count: Any) -> None:
    values = builder.load(_pointer(builder, source, at, _LANES), align=1)
    is_kept = builder.icmp_signed("<", _LANE_NUMBERS, _lanes(builder, count))
    _store_lanes(builder, target, to, builder.select(is_kept, values, ir.Constant(_LANES, None)), _I32)


def emit_crc(triple: str, features: str, builder: Any, crc: Any, word: Any) -> Any:
    """Emits one CRC-32C step over 8 bytes, the best way that the target has."""
    enabled = features.split(",")
    if triple.startswith("x86_64") and "+crc32" in enabled:
        return _call(builder, "llvm.x86.sse42.crc32.64.64", _I64, crc, word)
    if triple.startswith(("aarch64", "arm64")) and "+crc" in enabled:
        return builder.zext(_call(builder, "llvm.aarch64.crc32cx", _I32, builder.trunc(crc, _I32), word), _I64)
    return builder.zext(_emit_table_crc(builder, builder.xor(crc, word)), _I64)


def _emit_table_crc(builder: Any, word: Any) -> Any:
    """Slicing: one look-up for each byte, in the table of that byte's distance from the end."""
    table = builder.module.globals.get("crc32c_table")
    if table is None:
        entries = list(range(256))
        for _ in range(8):
            entries = [(entry >> 1) ^ (_CASTAGNOLI if entry & 1 else 0) for entry in entries]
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
    return _instruction(types.int64, 1, lambda _, builder, value: _call(builder, name, _I64, value, *flags))


# load(base, at) gives an unsigned value, but for the 64 bits of load64. store(base, at, value) truncates.
load8, load16, load32, load64 = _loader(8), _loader(16), _loader(32), _loader(64)
store8, store16, store32, store64 = _storer(8), _storer(16), _storer(32), _storer(64)
# copy16(target, to, source, at) and move(target, to, source, at, size); a move may overlap.
copy16: Callable[..., None] = _instruction(types.none, 4, _copy16)
move: Callable[..., None] = _instruction(types.none, 5, _move)
prefetch: Callable[..., None] = _instruction(types.none, 2, _prefetch)
# (descriptor, base, at, size, offset) is the C library's, and gives the bytes read or -1.
pread: Callable[..., int] = _instruction(types.int64, 5, _pread)
# (base, at, byte) gives one bit for each of the 64 bytes from `at`.
bytes_equal, bytes_above = _matcher("=="), _matcher(">")
# (target, to, source, at, bits, base) reads 8 values of `bits` bits, and stores `base` plus each as an int64. The
# first takes up to 8 bits, the second up to 28 or 32, and the third up to 56 or 64. They read up to 8 bytes too many.
unpack8_small, unpack8_medium, unpack8_large = _unpacker(8), _unpacker(2), _unpacker(1)
# (target, to, source, at, table, row) cuts 8 fields out of the 8 words from `at`. From the byte `row`, the table has
# the 8 numbers of their words, 8 shifts, 8 masks and 8 bases. One stores `field + base` as int64, and the other
# `field ^ base` as a byte.
cut8_words, cut8_bytes = _cutter(_I64), _cutter(_I8)
# (target, to, source, at, count) reads 8 int64 values and stores them as int32, with 0 for all but the first `count`.
narrow8: Callable[..., None] = _instruction(types.none, 5, _narrow8)
# A mask as the compiler cannot trace it. It would mix a shifted mask with others as vectors again, which without
# AVX-512 takes an instruction for each bit.
opaque: Callable[..., int] = _instruction(types.int64, 1, _opaque)
# (crc, word) folds 8 bytes into a running CRC-32C.
crc_word: Callable[..., int] = _instruction(types.int64, 2, _crc_word)
# Of zero, both counts of zeros are 64.
trailing_zeros = _bit_counter("llvm.cttz.i64", ir.IntType(1)(0))
leading_zeros = _bit_counter("llvm.ctlz.i64", ir.IntType(1)(0))
count_ones = _bit_counter("llvm.ctpop.i64")
swap_bytes: Callable[..., int] = _instruction(types.int64, 1, lambda _, builder, value: builder.bswap(value))
# An array's narrower integer as an int64. `int()` would keep its width.
widen: Callable[..., int] = _instruction(types.int64, 1, lambda _, builder, value: value)
# Numba shifts int64 by its sign, and lets the compiler assume that its sums do not overflow.
shift_right: Callable[..., int] = _instruction(types.int64, 2, lambda _, builder, a, b: builder.lshr(a, b))
wrapping_add: Callable[..., int] = _instruction(types.int64, 2, lambda _, builder, a, b: builder.add(a, b))
wrapping_mul: Callable[..., int] = _instruction(types.int64, 2, lambda _, builder, a, b: builder.mul(a, b))
bits_of: Callable[..., int] = _instruction(types.int64, 1, lambda _, builder, x: builder.bitcast(x, _I64))
double_of: Callable[..., float] = _instruction(
    types.float64, 1, lambda _, builder, bits: builder.bitcast(bits, ir.DoubleType())
)
