"""Lists token files, and detects whether they hold ids, words or opcodes."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shardsmith.discovery.files import Input, InputFinder, PathMatch
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.encodings import codec_for
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import opcodes, text
from shardsmith.parsing.token_ids import holds_ids
from shardsmith.schema.inference import InputReader, SchemaInference, spread
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources.sample_kind import SampleKind
from shardsmith.sources.sample_reading import SamplePiece
from shardsmith.sources.sequences import SequenceRules
from shardsmith.sources.tokens.options import Tokens
from shardsmith.sources.tokens.token_file import TokenFileReader, lone_first_word
from shardsmith.store.schema import Schema

_SIDE_FOLDER = "file_lengths"
_OTHER_NAMES = {name + ending for name in ("readme", "licence", "license") for ending in ("", ".txt", ".md")}
OTHER_ENDINGS = (
    *(".md", ".json", ".toml", ".yml", ".yaml", ".py", ".ipynb", ".sh", ".log"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ico"),
    *(".pdf", ".xls", ".xlsx", ".bak", ".apk", ".pyc", ".so", "~"),
)


class TokenFilePiece(SamplePiece):
    """One token file. Its options are the tokens to drop, whether it has a header, and its codec."""

    is_text = True


class TokensKind(SampleKind):
    """Files that each hold one sequence of ids, words or opcodes."""

    def other_endings(self, spec: Tokens) -> tuple[str, ...]:
        """Returns the endings of the files that are skipped, unless they are named one by one."""
        return OTHER_ENDINGS

    def discover(self, match: PathMatch, spec: Tokens, finder: InputFinder, passed_over: list[str]) -> Iterator[Input]:
        if match.base is None and not match.is_folder:
            yield Input.of(match.path, match.split)
            return
        levels = finder.levels(match.path) if match.is_folder else [(match.path.rpartition("/")[0], [match.path], [])]
        others = self.other_endings(spec)
        for folder, inside, folders in levels:
            folders[:] = [each for each in folders if os.path.basename(each) != _SIDE_FOLDER]
            if folder.endswith(f"/{_SIDE_FOLDER}"):
                continue
            samples = []
            for path in sorted(inside):
                if (name := path.rpartition("/")[2].lower()).endswith(others) or name in _OTHER_NAMES:
                    passed_over.append(path)
                elif not path.endswith(".length"):
                    samples.append(path)
            yield from Input.of_each(samples, match.split)

    def cut(self, input: Input, spec: Tokens, scan: Scan) -> list[SamplePiece]:
        options = spec.drop, spec.header, codec_for(spec.encoding, input.path) or "utf-8"
        size = input.size
        return [TokenFilePiece(input=input, estimated_bytes=size * 2 // 3 + 100, input_bytes=size, options=options)]

    @staticmethod
    def read(piece: SamplePiece, reader: InputReader) -> Iterator[tuple[Any, str]]:
        yield reader.kept(TokenFileReader).read(piece)

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        policy = labels.policy
        old = policy.frozen.features[0] if policy.frozen else None
        form = self.options.shared("format") or self._detect(pieces, policy)
        size = self.options.shared("vocab_size")
        drop = [each for piece_options in {piece.options for piece in pieces} for each in piece_options[0]]
        if form != "words" and (wrong := [each for each in drop if not re.fullmatch(r"-?[0-9]{1,18}", each)]):
            raise UsageError(
                f"--drop: {wording.quote(wrong[0])} is not an id, but the files hold ids. Give an integer."
            )
        if form != "words" and self.options.shared("min_count"):
            raise UsageError(
                "--min-count applies only to words, but the files hold ids. Remove it, or use --format words."
            )
        if form == "opseq" and size not in (None, len(opcodes.NAMES)):
            raise UsageError(f"--vocab-size: opcodes always have {len(opcodes.NAMES)} ids. Remove the option.")
        frozen_size = old.id_count if old and form == "ids" else None
        size = size if form == "ids" else None
        rules = SequenceRules(
            read=self.read, labels=labels, common=common, form=form, size=size, frozen_size=frozen_size
        )
        return SchemaInference.sample(spread(pieces, 8 if form == "ids" and rules.limit is None else 0), rules)

    def _detect(self, pieces: list[SamplePiece], policy: SchemaPolicy) -> str:
        are_opseq = Counter(".opseq" in p.source.lower() and text.ending(p.source) == ".opseq" for p in pieces)
        if len(are_opseq) > 1:
            raise DataError(
                f"{are_opseq[True]:,} of the files are .opseq and {are_opseq[False]:,} are not. "
                "Select one type of file with a glob, or use --format to say what all of them hold."
            )
        if are_opseq[True]:
            return "opseq"
        if policy.frozen:
            is_words = bool(policy.frozen.words)
        else:
            heads = [_head(piece) for piece in pieces[:: -(-len(pieces) // 32)]]
            votes = Counter(map(holds_ids, heads))
            is_words = votes[False] > votes[True]
            firsts = set(map(lone_first_word, heads))
            word = firsts.pop() if len(heads) > 1 and len(firsts) == 1 else None
            if is_words and word and pieces[0].options[1] is None:
                raise DataError(
                    f"every file begins with a line that holds only {wording.quote(word.decode('utf-8', 'replace'))}. "
                    "Use --header to skip it, or --no-header if it is a token."
                )
        if is_words:
            self.notes.append("The tokens are read as words. Use --format to change that.")
        return "words" if is_words else "ids"


def _head(piece: SamplePiece) -> bytes:
    try:
        return text.TextFile.detect(piece.input.path, piece.options[2]).head(1024)
    except DataError:  # its task rejects it
        return b""
