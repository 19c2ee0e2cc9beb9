"""Finds apps, and reads their smali, APK or dex files."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.discovery import chunks, files, split_folders, split_names
from shardsmith.discovery.chunks import ChunkReader
from shardsmith.discovery.files import Input, InputFinder, PathMatch
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.encodings import codec_for
from shardsmith.options.errors import UnreadableInput
from shardsmith.parsing.rejects import Rejected
from shardsmith.parsing.text import TextFile
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.sample_labels import SampleOrigin
from shardsmith.sources.sample_kind import SampleKind
from shardsmith.sources.sample_reading import SamplePiece
from shardsmith.sources.sequences import MAX_TOKENS, SequenceRules
from shardsmith.sources.smali import apk, apps, dex, scanner
from shardsmith.sources.smali.options import Smali
from shardsmith.sources.smali.scanner import AT, COUNT, EXCLUDED, INSIDE
from shardsmith.store.schema import Schema

_CHUNK = 1 << 20
_SMALL = 1 << 19
_MAX_LISTING_BYTES = 32 << 20  # of all apps together; the other apps are listed a second time
_CLASS_NAME = re.compile(rb"[^\r\n]*?\sL([^\s;]+);")
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


@dataclass(frozen=True, kw_only=True)
class AppPiece(SamplePiece):
    """One app: a folder of smali or dex files, or one file."""

    listing: apps.AppListing | None = field(default=None, repr=False, compare=False)

    def member_files(self) -> list[str]:
        return self.listing.members(self.input.path) if self.listing else apps.members(self.input.path)

    @property
    def estimated_cost(self) -> int:
        """A byte of an APK takes several times as long as a byte of smali."""
        return super().estimated_cost + (self.input_bytes if apps.has_app_name(self.input.path) else 0)


class SmaliKind(SampleKind):
    """Android apps as smali, APK or dex files."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._listings: dict[str, apps.AppListing] = {}
        self._spare_bytes = _MAX_LISTING_BYTES

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        """Overlapping sources, and a glob that ends in `**`, can name an app and also a part of it.

        An APK that lies beside its own smali is also read once.
        """
        found = super().list_inputs(finder)
        by_path = {finder.real(input.path): input for input, _ in found}
        for path, part in by_path.items():
            if app := next(filter(None, map(by_path.get, paths.ancestors(os.path.dirname(path)))), None):
                if app.split != part.split:
                    raise files.named_twice(app, part)
                del self.origins[part.path]
        if twice := [path for path in self.origins if not self.origins.keys().isdisjoint(apps.decompiled_paths(path))]:
            self.skipped += len(twice)
            self.notes.append(
                f"Skipped apps whose smali lies beside them: {wording.listing(map(paths.shown, twice), 3)}."
            )
            for path in twice:
                del self.origins[path]
        return [pair for pair in found if pair[0].path in self.origins]

    def discover(self, match: PathMatch, spec: Smali, finder: InputFinder, passed_over: list[str]) -> Iterator[Input]:
        if match.is_folder:
            found, others = apps.find(match.path, functools.partial(self._folder_of_classes, match, spec), finder)
            if not finder.has_old_rules:
                compiled, others = apps.gather_compiled(others, functools.partial(self._is_class, match, spec))
                found += compiled
            passed_over += others
            # A store's listing is already here, and a worker would have to ask for it again.
            is_local = filesystems.of(match.path).is_local
            spread = finder.spread if is_local else map
            max_bytes = self._spare_bytes // max(len(found), 1) if is_local else -1
            for input, listing in spread(functools.partial(apps.describe, match.split, max_bytes), found):
                if listing:
                    self._listings[input.path] = listing
                    self._spare_bytes -= listing.size
                yield input
        elif (
            match.base is None
            or apps.is_smali(match.path)
            or (not finder.has_old_rules and apps.is_app_file(match.path))
        ):
            yield Input.of(match.path, match.split)

    def check_format(self, path: str) -> None:
        if not apps.is_app_file(path):
            super().check_format(path)

    def _is_class(self, match: PathMatch, spec: Smali, folder: str) -> bool:
        has_classes = self._has_class_folders(SampleOrigin(match.root, None, spec))
        return has_classes and os.path.dirname(folder) == self._folder_of_classes(match, spec, f"{folder}/classes.dex")

    def _folder_of_classes(self, match: PathMatch, spec: Smali, path: str) -> str:
        """Apps are found before the splits are, so this goes by the name of the top folder alone."""
        top = split_folders.top_folder(path, match.root)
        is_split = not match.split and (name := split_names.read(top)) and name.is_plain
        has_classes = self._has_class_folders(SampleOrigin(match.root, None, spec))
        return os.path.join(match.root, top) if is_split and has_classes else match.root

    def cut(self, input: Input, spec: Smali, scan: Scan) -> list[AppPiece]:
        # The record is about a fortieth of the text. A larger estimate keeps each task from running for too long.
        size = input.size
        options = spec.exclude, codec_for(spec.encoding, input.path) or "utf-8"
        piece = AppPiece(input=input, estimated_bytes=size // 4 + 100, input_bytes=size, options=options)
        return [piece.replace(listing=self._listings.get(input.path))]

    @staticmethod
    def read(piece: AppPiece, reader: InputReader) -> Iterator[tuple[NDArray[Any], str]]:
        app, members, excluded = piece.input.path, piece.member_files(), _pattern(piece.options[0])
        if members and apps.is_compiled(members[0]):
            ids, digest = reader.kept(_DexReader).read(piece, members, excluded)
        else:
            ids, digest = reader.kept(_SmaliReader).read(piece, members, excluded)
        if not len(ids):
            why = "no instructions outside --exclude" if excluded else "no instructions"
            raise Rejected(app, f"it is empty: it has {why if members else 'no .smali files'}")
        yield ids, digest

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        return SchemaInference.sample([], SequenceRules(read=self.read, labels=labels, common=common, form="smali"))


class _DexReader:
    """Reads the opcodes of APK and dex files."""

    def __init__(self, _: InputReader) -> None:
        self._scanner = dex.DexScanner()

    def read(self, piece: AppPiece, members: list[str], excluded: re.Pattern[bytes] | None) -> tuple[NDArray[Any], str]:
        app, digest = piece.input.path, files.digest(members)
        self._scanner.start_app(excluded)
        try:
            for path in members:
                for name, data in apk.dex_files(path):
                    if not self._scanner.add(data, name):
                        raise _too_long(app)
        except dex.DexError as error:
            raise Rejected(path, str(error)) from None
        except UnreadableInput as error:
            raise Rejected(path, error.problem) from None
        finally:  # a file that is still being written is not damaged
            piece.input.check_unchanged(None if members == [app] else members)
        return self._scanner.ids(), digest


class _SmaliReader:
    """Reads the opcodes of smali files, one app after another through the same buffers."""

    def __init__(self, _: InputReader) -> None:
        self._chunker, self._table = ChunkReader(_CHUNK, b"\n\r"), scanner.mnemonics()
        self._out, self._state = np.empty(_CHUNK, np.int32), np.zeros(EXCLUDED + 1, np.int64)

    def read(self, piece: AppPiece, members: list[str], excluded: re.Pattern[bytes] | None) -> tuple[NDArray[Any], str]:
        app, self._excluded, self._codec = piece.input.path, excluded, piece.options[1]
        try:
            digests, size = self._read(app, members, together=members != [app] and self._codec == "utf-8")
        except Rejected:
            digests, size = self._read(app, members, together=False)  # which can name the file and the line
        if members == [app]:
            piece.input.check_unchanged()
        elif size != piece.input.size:  # the next run sees any other change by its times
            raise piece.input.changed()
        return np.concatenate([*self._parts, self._take()]), files.combine_digests(digests)

    def _read(self, app: str, members: list[str], *, together: bool) -> tuple[list[bytes], int]:
        """Scans the files, and returns their digests and their total size.

        With `together`, small uncompressed files share a chunk, since a kernel call costs more than scanning one.
        """
        self._app, self._total, self._state[:] = app, 0, 0
        self._parts: list[NDArray[Any]] = []
        view, digests, used, total = memoryview(self._chunker.bytes), [], 0, 0
        remote = None if filesystems.of(app).is_local else files.read_heads(members, _SMALL)
        for path in members:
            if together:
                if remote:
                    size = len(top := next(remote))
                    view[used : used + size] = top
                else:
                    descriptor = os.open(path, os.O_RDONLY)
                    try:
                        size = os.readv(descriptor, (view[used : used + _SMALL],))
                    finally:
                        os.close(descriptor)
                if size < _SMALL and self._chunker.bytes.startswith(b".c", used, used + size):
                    digests.append(xxhash.xxh3_128_digest(view[used : used + size]))
                    view[used + size] = 10
                    used, total = used + size + 1, total + size
                    used = self._flush(used) if used > _CHUNK - _SMALL else used
                    continue
            used = offset = self._flush(used)
            for end in self._chunker.ends(path, self._codec):
                self._scan(path, offset, end)
                offset += end
            self._close(path)
            digests.append(self._chunker.digest)
            total += filesystems.size(path)
        self._flush(used)
        return digests, total

    def _flush(self, used: int) -> int:
        if used:
            self._chunker.data[used : used + chunks.PADDING] = 10
            self._scan(None, 0, used)
            self._close(self._app)
        return 0

    def _close(self, path: str) -> None:
        if self._state[INSIDE]:
            raise Rejected(path, "it ends inside a method, so the file is incomplete")
        self._state[EXCLUDED] = 0

    def _take(self) -> NDArray[np.uint16]:
        ids, self._state[COUNT] = self._out[: self._state[COUNT]].astype(np.uint16), 0
        return ids

    def _scan(self, path: str | None, offset: int, end: int) -> None:
        state, source, excluded = self._state, self._chunker.bytes, self._excluded
        state[AT] = 0
        while why := scanner.scan(self._chunker.data, end, self._table, excluded is not None, state, self._out):
            at = int(state[AT])
            line = _REST_OF_LINE.match(source, at, end)[0]  # type: ignore[index]
            if why != scanner.CLASS:
                reason, value = "the mnemonic is unknown", line.split()[0]
                if why == scanner.UNCLOSED:
                    reason, value = "a method or a block above this line does not end", line
                place = TextFile.detect(path, self._codec).line_at(offset + at) if path else 0
                raise Rejected(path or self._app, reason, value.decode("utf-8", "backslashreplace"), line=place)
            name = _CLASS_NAME.match(line)
            state[EXCLUDED], state[AT] = bool(excluded and name and excluded.match(name[1])), at + len(line)
        if state[COUNT] > _CHUNK // 2:
            self._parts.append(self._take())
            self._total += len(self._parts[-1])
            if self._total > MAX_TOKENS:
                raise _too_long(self._app)


def _too_long(app: str) -> Rejected:
    return Rejected(app, f"it has more than {MAX_TOKENS:,} instructions", remedy="--exclude")


def _pattern(globs: tuple[str, ...]) -> re.Pattern[bytes] | None:
    """A glob names a class or a package, with dots or slashes, and perhaps below `smali*/`."""
    names = [re.sub(r"^smali[^/]*/|\.smali$", "", each).replace(".", "/").rstrip("/") for each in globs]
    either = "|".join(fnmatch.translate(name + rest) for name in names for rest in ("", "/*", "$*"))
    return re.compile(either.encode()) if names else None
