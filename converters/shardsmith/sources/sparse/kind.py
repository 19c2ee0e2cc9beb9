"""Lists sparse inputs and detects their formats."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith.discovery import table_formats
from shardsmith.discovery.files import Input, InputFinder, PathMatch
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.parsing.text_rows import Syntax
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference, spread
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources.kinds import Kind
from shardsmith.sources.sparse import folders, libsvm, matrices
from shardsmith.sources.sparse.block import QID, WEIGHT, SparseBlock, SparsePiece
from shardsmith.sources.sparse.options import Sparse
from shardsmith.sources.sparse.row_reader import SparseReader, SparseRules
from shardsmith.store.schema import Schema

_MATRICES = (".npz", ".npy")
_LIBSVM = (".svm", ".libsvm", ".svmlight", ".ffm", ".libffm", ".libfm")
_ENDINGS = (*_MATRICES, *_LIBSVM, ".txt", ".dat")


class SparseKind(Kind):
    """Sparse rows from chunk folders, matrices, and libsvm or libffm files."""

    remembered = (libsvm.LibsvmPiece, text.TextFile, Syntax)

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        self._chunks: dict[str, list[str]] = {}
        self._labels: dict[str, str] = {}
        found = []
        paired: dict[str, tuple[str, str]] = {}  # by the real path of each matrix
        for spec in self.options.of_kind(Sparse):
            labels = [match.path for match in InputFinder(self.notes).matches(spec, spec.labels)]
            real_labels = {*labels, *map(os.path.realpath, labels)}
            own = [(path, match.split) for match in finder.matches(spec) for path in self._below(match, finder)]
            own = [(path, split) for path, split in own if not labels or finder.real(path) not in real_labels]
            matrix_paths = [path for path, _ in own if path.lower().endswith(_MATRICES)]
            if labels and len(labels) != len(matrix_paths):
                raise UsageError(
                    f"--labels names {wording.count(len(labels), 'file')} for {len(matrix_paths):,} .npz and .npy "
                    "sources. Give one label file for each source, in the same order."
                )
            _check_pairing(matrix_paths, labels)
            self._labels |= zip(matrix_paths, labels, strict=False)
            for path, label in zip(matrix_paths, labels, strict=False):
                first, its_label = paired.setdefault(finder.real(path), (path, label))
                if os.path.realpath(its_label) != os.path.realpath(label):
                    raise UsageError(
                        f"{shown(first)} and {shown(path)} are the same file, but --labels pairs it with both "
                        f"{shown(its_label)} and {shown(label)}. Name it once."
                    )
            found += [(self._input(path, split, finder), spec) for path, split in own]
        partitions = table_formats.partition_folders(input.path for input, _ in found)
        self.notes += table_formats.partition_notes(partitions, "To store such a value, write it into the files.")
        return list(finder.in_order(found))

    def _below(self, match: PathMatch, finder: InputFinder) -> Iterator[str]:
        if not match.is_folder:
            yield match.path
            return
        loose: list[str] = []
        has_chunks = False
        for folder, inside, _ in finder.levels(match.path):
            if folders.is_chunk(inside):
                self._chunks[folder], has_chunks = folders.members(inside), True
                inside = sorted(set(inside) - set(self._chunks[folder]))
                yield folder
            loose += inside
        if not has_chunks:
            yield from finder.choose(match, loose, _is_data)
        elif loose:
            names = wording.listing(map(shown, natural_sorted(loose)), 3)
            self.notes.append(f"Skipped files that are not part of a chunk: {names}.")
            if rows := natural_sorted(filter(_holds_rows, loose)):
                cause = f"{shown(rows[0])} looks like sparse rows, but would be skipped because it is in no chunk."
                fix = "Complete its chunk, name it as a source, or move it out of the folder."
                self.notes.append(Doubt("skipped-input", cause, fix))

    def _input(self, path: str, split: str | None, finder: InputFinder) -> Input:
        if path in self._chunks:
            return finder.folder_input(path, split, folders.members)
        if path.lower().endswith(_MATRICES):
            return Input.of_all(path, split, [path, *filter(None, [self._labels.get(path)])])
        return Input.of(path, split)

    def cut(self, input: Input, spec: Sparse, scan: Scan) -> Sequence[SparsePiece]:
        if input.path in self._chunks:
            return [folders.piece(input, self._chunks[input.path], spec.encoding)]
        if input.path.lower().endswith(_MATRICES):
            return [matrices.file_piece(input, spec, self._labels.get(input.path))]
        return libsvm.pieces(input, spec, scan)

    @staticmethod
    def read(piece: SparsePiece, reader: InputReader) -> Iterator[SparseBlock]:
        return piece.blocks(reader)

    def in_memory(self, spec: Sparse, scan: Scan) -> Sequence[SparsePiece]:
        return matrices.memory_pieces(spec, scan)

    def infer_schema(
        self, pieces: list[SparsePiece], policy: SchemaPolicy
    ) -> tuple[list[SparsePiece], SchemaInference]:
        rules = self._rules(pieces, policy)
        if rules.has_weights and not any(isinstance(piece, libsvm.LibsvmPiece) for piece in pieces):
            raise UsageError(
                "--weights applies only to libsvm and libffm files, and there are none. Remove the option."
            )
        # To look at the top of a matrix can take reading all of it, so one of those is enough.
        most = 8 if isinstance(pieces[0], libsvm.LibsvmPiece) else 1
        sampled = spread(pieces, most) if policy.is_open else []
        return pieces, SchemaInference.sample(sampled, rules, rules.labels.presumed(pieces))

    def apply_schema(self, pieces: list[SparsePiece], schema: Schema) -> tuple[list[SparsePiece], FixedSchema]:
        return pieces, FixedSchema(schema, self._rules(pieces, SchemaPolicy(schema)), SparseReader)

    def _rules(self, pieces: list[SparsePiece], policy: SchemaPolicy) -> SparseRules:
        old = [f for f in policy.frozen.features if f.id_count] if policy.frozen else []
        is_open = not old or policy.rebuild
        names = pieces[0].names if is_open else tuple(feature.name for feature in old)
        if odd := next((piece for piece in pieces if piece.names != names), None):
            raise DataError(
                f"{shown(odd.input.path)} has the features {wording.listing(odd.names)}, but "
                f"{shown(pieces[0].input.path) if is_open else 'the dataset'} has {wording.listing(names)}. "
                "All sources must have the same features, so convert these separately."
            )
        has_weights = any(spec.weights for spec in self.options.of_kind(Sparse))
        return SparseRules(
            read=self.read,
            size=self.options.shared("width"),
            frozen_size=old[0].id_count if old else None,
            names=names,
            labels=LabelRules.of(self.options, policy, taken=(*names, QID, WEIGHT) if has_weights else (*names, QID)),
            declared_width=max(piece.width for piece in pieces),
            has_weights=has_weights,
            scratch=self.scratch,
        )


def _check_pairing(matrix_paths: list[str], labels: list[str]) -> None:
    """Raises an error if the matrices and label files have the same numbers in their names, but in another order."""
    ours, theirs = ([re.findall(r"[0-9]+", os.path.basename(path)) for path in each] for each in (matrix_paths, labels))
    if labels and ours != theirs and sorted(ours) == sorted(theirs):
        at = next(i for i in range(len(ours)) if ours[i] != theirs[i])
        raise UsageError(
            f"--labels would pair {shown(matrix_paths[at])} with {shown(labels[at])}. "
            "Give the labels as a glob, or list the sources and the labels in the same order."
        )


def _holds_rows(path: str) -> bool:
    """Other arrays and text files beside chunks are usually notes or further facts about the same rows."""
    return text.ending(path) in _LIBSVM or bool(folders.MEMBER.fullmatch(os.path.basename(path)))


def _is_data(path: str) -> bool:
    return text.ending(path) in _ENDINGS and not os.path.basename(path).lower().startswith(("readme", "license"))
