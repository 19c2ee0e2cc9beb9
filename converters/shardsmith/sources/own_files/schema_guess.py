"""Looks at more files before the conversion starts. A schema that turns out wrong makes the function run twice."""

import contextlib
import os
from collections.abc import Sequence

from shardsmith.kernels import hashing
from shardsmith.schema.inference import SchemaInference
from shardsmith.sources.own_files.piece import FunctionPiece

_LEAST_FILES = 50  # with fewer, a second run costs no more than looking would
_MOST_SAMPLES = 2000
_PATIENCE = range(12, 200)  # the files without a new class after which it stops


def improved(guess: SchemaInference, pieces: Sequence[FunctionPiece]) -> SchemaInference:
    """Reads the smallest and the largest file, whose shapes may differ, and others for as long as classes turn up."""
    if len(pieces) < _LEAST_FILES:
        return guess
    chosen = [pick(pieces, key=lambda piece: piece.input.size) for pick in (min, max)]
    if guess.schema.label and guess.schema.label.has_classes:
        mixed = sorted(pieces, key=lambda piece: hashing.digest(os.fsencode(piece.name).hex()))
        folders = {os.path.dirname(piece.input.path): piece for piece in mixed}  # which often are the classes
        chosen += {id(piece): piece for piece in (*folders.values(), *mixed[:_MOST_SAMPLES])}.values()
    reader, known, last = guess.reading(), set(guess.prior.classes), 0
    reader.refuted = True  # only its summary is wanted
    for number, piece in enumerate(chosen[: min(_MOST_SAMPLES, len(pieces) // 2)]):
        with contextlib.closing(reader.batches([piece])) as batches:
            next(batches, None)
        if not known >= reader.summary.classes:
            known, last = known | reader.summary.classes, number
        if number - last > min(max(5 * len(known), _PATIENCE.start), _PATIENCE.stop):
            break
    return guess.revise([reader.report()], is_all=False)
