"""Bilinear scaling of RGB pixels, with the integer arithmetic of `cv2.resize` on x86 and several times its speed.

Each source row that is needed is stretched to the new width once, as 16-bit values, and each row of the result blends
two of those. A plan says how to stretch, in 128 bytes for each 4 pixels: a pair of 16-bit weights for each of their 12
bytes, and the 32-bit offsets of their 4 left neighbours in the source row. For a CPU that can permute 64 bytes at once,
the 12 pairs of neighbours follow as 16-bit distances from the lowest of those offsets, which comes last.
"""

import math
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, IntTable, OutBytes, inline, kernel
from shardsmith.kernels.machine import call, has_features, instruction, move, pointer, store32

# [image, row, column, channel], with any gaps between rows and between images
Images = Annotated[NDArray[np.uint8], types.Array(types.uint8, 4, "A", readonly=True)]
OutImages = Annotated[NDArray[np.uint8], types.Array(types.uint8, 4, "A")]

_ONE = 2048  # as a weight
_ROW_WEIGHTS = 112  # a gap in the plan, which holds the weights of the two rows that are being blended
_SLACK = 64  # after each part of the scratch memory, because whole vectors are read and written
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _offset(builder: Any, scratch: Any, plan: Any, at: int) -> Any:
    return builder.zext(builder.load(pointer(builder, scratch, builder.add(plan, _I64(at)), _I32), align=1), _I64)


def _gathered_pairs(builder: Any, scratch: Any, plan: Any, row: Any) -> Any:
    words = ir.Constant(ir.VectorType(_I64, 4), None)
    for pixel in range(4):
        word = builder.load(pointer(builder, row, _offset(builder, scratch, plan, 48 + 4 * pixel), _I64), align=1)
        words = builder.insert_element(words, word, _I32(pixel))
    order = [8 * pixel + channel + side for pixel in (0, 1, 2, 3, 3, 3) for channel in range(3) for side in (0, 3)]
    pairs = _pick(builder, builder.bitcast(words, ir.VectorType(_I8, 32)), order[:32])
    return builder.zext(pairs, ir.VectorType(_I16, 32))


def _permuted_pairs(builder: Any, scratch: Any, plan: Any, row: Any) -> Any:
    vector, pairs = ir.VectorType(_I8, 64), ir.VectorType(_I16, 32)
    window = builder.load(pointer(builder, row, _offset(builder, scratch, plan, 124), vector), align=1)
    order = builder.load(pointer(builder, scratch, builder.add(plan, _I64(64)), vector), align=1)
    taken = call(builder, "llvm.x86.avx512.permvar.qi.512", vector, window, order)
    return builder.and_(builder.bitcast(taken, pairs), ir.Constant(pairs, 0xFF))


def _emit_stretch(context: Any, builder: Any, scratch: Any, to: Any, plan: Any, source: Any, row: Any) -> None:
    neighbours = _permuted_pairs if has_features(context, "avx512vbmi") else _gathered_pairs
    wide, sums = ir.VectorType(_I32, 32), ir.VectorType(_I32, 16)
    pairs = builder.sext(neighbours(builder, scratch, plan, builder.add(source, row)), wide)
    weights = builder.load(pointer(builder, scratch, plan, ir.VectorType(_I16, 32)), align=1)
    products = builder.mul(pairs, builder.sext(weights, wide))
    total = builder.add(*(_pick(builder, products, [*range(side, 32, 2)]) for side in (0, 1)))
    values = builder.trunc(builder.lshr(total, ir.Constant(sums, 4)), ir.VectorType(_I16, 16))
    builder.store(values, pointer(builder, scratch, to, values.type), align=1)


def _emit_blend(_: Any, builder: Any, target: Any, to: Any, scratch: Any, upper: Any, lower: Any) -> None:
    narrow, wide = ir.VectorType(_I16, 32), ir.VectorType(_I32, 32)
    # Loaded each time, because LLVM finds the 16-bit multiplication only if both factors are widened in the loop.
    both = builder.load(pointer(builder, scratch, _I64(_ROW_WEIGHTS), ir.VectorType(_I16, 2)), align=1)
    total = ir.Constant(narrow, 2)
    for side, at in enumerate((upper, lower)):
        values = builder.zext(builder.load(pointer(builder, scratch, at, narrow), align=1), wide)
        product = builder.mul(values, builder.zext(_pick(builder, both, [side] * 32), wide))
        total = builder.add(total, builder.trunc(builder.lshr(product, ir.Constant(wide, 16)), narrow))
    blended = builder.trunc(builder.lshr(total, ir.Constant(narrow, 2)), ir.VectorType(_I8, 32))
    builder.store(blended, pointer(builder, target, to, blended.type), align=1)


# (scratch, to, plan, source, row) stretches 4 pixels. It reads 64 bytes at an offset, and writes 8 bytes too many.
_stretch4 = instruction(types.none, 5, _emit_stretch)
# (target, to, scratch, upper, lower) blends 32 values of two stretched rows into bytes.
_blend32 = instruction(types.none, 5, _emit_blend)


def can_scale(height: Any, width: Any, rows: Any, columns: Any) -> Any:
    """Whether no source row is left out, and the neighbours of 4 pixels lie within 64 bytes."""
    return (height <= 2 * rows) & (width <= 6 * columns)


def scratch_for(source_width: int, width: int) -> NDArray[np.uint8]:
    """Returns the memory that the kernels need for rows of at most these widths."""
    return np.empty(44 * width + 3 * source_width + 10 * _SLACK, np.uint8)


@inline
def _neighbours(place: int, step: float) -> tuple[int, int]:
    """Returns the source pixel before the centre of a pixel, and the weights of that one and the next as one number."""
    centre = np.float32((place + 0.5) * step - 0.5)
    before = math.floor(centre)
    share = centre - np.float32(before)
    return before, int(np.rint((np.float32(1) - share) * _ONE)) | int(np.rint(share * _ONE)) << 16


@inline
def _plan(width: int, columns: int, is_flipped: bool, scratch: OutBytes) -> None:
    step = 1 / (columns / width)
    for group in range((columns + 3) >> 2):
        first = columns - 4 - 4 * group if is_flipped else 4 * group  # the column that is leftmost in the source
        lowest = 3 * min(max(_neighbours(first, step)[0], 0), width - 1)
        for pixel in range(4):
            left, weights = _neighbours(first + (3 - pixel if is_flipped else pixel), step)
            if left < 0 or left >= width - 1:
                left, weights = min(max(left, 0), width - 1), _ONE
            for channel in range(3):
                at, distance = 128 * group + 12 * pixel + 4 * channel, 3 * left + channel - lowest
                store32(scratch, at, weights)
                store32(scratch, at + 64, distance | (distance + 3) << 16)
            store32(scratch, 128 * group + 48 + 4 * pixel, 3 * left)
        store32(scratch, 128 * group + 124, lowest)


@inline
def _stretch(source: Bytes, row: int, columns: int, scratch: OutBytes, to: int) -> None:
    for group in range((columns + 3) >> 2):
        _stretch4(scratch, to + 24 * group, 128 * group, source, row)


@inline
def _scale(
    source: Bytes, box: tuple[int, ...], out: OutBytes, target: tuple[int, ...], is_flipped: bool, scratch: OutBytes
) -> None:
    """`box` and `target` each have the offset of the first pixel, the stride of rows, the height and the width."""
    start, stride, height, width = box
    to, out_stride, rows, columns = target
    if height == rows and width == columns and not is_flipped:
        for row in range(rows):
            move(out, to + row * out_stride, source, start + row * stride, 3 * width)
        return
    scratch = scratch[-scratch.ctypes.data & 63 :]  # so that no vector spans two cache lines
    _plan(width, columns, is_flipped, scratch)
    stretched, size = (
        (32 * columns + 127) & ~127,
        (6 * columns | 63) + 1 + _SLACK,
    )  # even and odd rows each have their own place
    spare, step, done = stretched + 2 * size, 1 / (rows / height), 0
    for row in range(rows):
        before, weights = _neighbours(row, step)
        first, last = max(before, 0), min(before + 1, height - 1)
        for needed in range(max(first, done), last + 1):
            if (height - 1 - needed) * stride >= 64:
                _stretch(source, start + needed * stride, columns, scratch, stretched + (needed & 1) * size)
            else:  # the source may end with this row
                move(scratch, spare, source, start + needed * stride, 3 * width)
                _stretch(scratch, spare, columns, scratch, stretched + (needed & 1) * size)
        done = last + 1
        store32(scratch, _ROW_WEIGHTS, weights)
        upper, lower, at = stretched + (first & 1) * size, stretched + (last & 1) * size, to + row * out_stride
        if 3 * columns < 32:
            _blend32(scratch, spare, scratch, upper, lower)
            move(out, at, scratch, spare, 3 * columns)
        else:
            for part in range((3 * columns + 31) >> 5):
                byte = min(32 * part, 3 * columns - 32)
                _blend32(out, at + byte, scratch, upper + 2 * byte, lower + 2 * byte)


@kernel
def scale_images(images: Images, out: OutImages, is_flipped: bool, scratch: OutBytes) -> None:
    """Scales each image to its place in `out`, and perhaps mirrors it from left to right."""
    for number in range(len(images)):
        box = number * images.strides[0], images.strides[1], images.shape[1], images.shape[2]
        target = number * out.strides[0], out.strides[1], out.shape[1], out.shape[2]
        _scale(images, box, out, target, is_flipped, scratch)


@kernel
def scale_boxes(data: Bytes, table: IntTable, out: OutBytes, scratch: OutBytes) -> None:
    """Each row of `table` has a box in `data`, its target in `out`, both as `_scale` takes them, and 1 for a flip."""
    for row in table:
        _scale(data, (row[0], row[1], row[2], row[3]), out, (row[4], row[5], row[6], row[7]), row[8] != 0, scratch)
