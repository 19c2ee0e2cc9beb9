"""Lets `--encoding` change from run to run, as long as every file that the dataset was made from decodes as it did."""

import codecs
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import xxhash

from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.provenance import InputRow, stored_path
from shardsmith.conversion.published import PublishedVersion, stored_options
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece
from shardsmith.options.encodings import Encodings, codec_by_glob, codec_for
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import Recipe
from shardsmith.options.source import Source
from shardsmith.parsing import text
from shardsmith.parsing.text import TextFile
from shardsmith.tables.cutting import TextPiece


def check(
    published: PublishedVersion,
    recipe: Recipe,
    found: Sequence[tuple[Input, Source]],
    pieces: Sequence[Piece],
    known: Mapping[str, Sequence[InputRow]],
) -> None:
    """`pieces` are those of the inputs in `found`, and `known` has the published rows by path."""
    old_sources, new_sources = published.manifest.recipe["sources"], stored_options(recipe.data_options())["sources"]
    is_same = [each.get("encoding") for each in old_sources] == [each.get("encoding") for each in new_sources]
    if is_same and not _has_guessed(published):
        return
    texts: dict[str, list[Piece]] = {}
    for piece in (piece.innermost for piece in pieces if piece.innermost.is_text):
        texts.setdefault(piece.input.path, []).append(piece)
    for source, stored in zip(recipe.sources, new_sources, strict=True):
        same_paths = [each for each in old_sources if each["paths"] == stored["paths"]]
        before: list[Encodings] = [each.get("encoding") for each in same_paths or old_sources]
        for path in (input.path for input, spec in found if spec is source and input.path in texts):
            rows = known.get(stored_path(path))
            if rows and _is_named_anew(path, before, source.encodings) and _holds(texts[path], rows, before):
                _check_file(published, path, before, source.encodings, rows[-1].end or None)
        published_ns = 1e9 * published.folder.version_times().get(published.manifest.version, float("inf"))
        if _has_guessed(published) and source.kind != "pairs":  # whose texts were the only side files with the option
            before = [None]
        for side in _side_files(source):
            # No hash of a side file is stored. One that has been saved again may well have another encoding now.
            may_be_same = side.mtime_ns <= published_ns or not any(codec_for(each, side.path) for each in before)
            if may_be_same and _is_named_anew(side.path, before, source.encodings):
                _check_file(published, side.path, before, source.encodings, None)


def check_side_files(recipe: Recipe) -> None:
    """Refuses to apply the codec of the inputs to a side table or list that is plainly UTF-8, and would be garbled."""
    for source in recipe.sources:
        if codec_for(source.encodings, "") in (None, "utf-8"):
            continue
        for side in itertools.islice(_side_files(source), 1000):
            with contextlib.suppress(DataError):  # whoever reads it gives the better message
                file = TextFile.detect(side.path, source.encodings)
                if file.encoding != "utf-8" and not codec_by_glob(source.encodings, side.path) and _is_utf8(file):
                    raise UsageError(
                        f"{shown(side.path)} looks like UTF-8, but --encoding {file.encoding} applies to it too. "
                        f"Name its encoding as well, with {text.encoding_option(side.path, 'utf-8')}."
                    )


def _side_files(source: Source) -> Iterator[Input]:
    finder = InputFinder([])
    with contextlib.suppress(DataError, OSError):  # whoever reads them gives the better message
        for match in finder.matches(source, source.side_paths()):
            yield from Input.of_each(list(finder.walk(match.path)) if match.is_folder else [match.path], None)


def _is_named_anew(path: str, before: Sequence[Encodings], now: Encodings) -> bool:
    return (codec_for(now, path) or "utf-8") not in [codec_for(each, path) or "utf-8" for each in before]


def _holds(pieces: Sequence[Piece], rows: Sequence[InputRow], before: Sequence[Encodings]) -> bool:
    """Whether an input still begins with its published contents, whose hash can depend on the codec."""
    if not isinstance(first := pieces[0], TextPiece):
        return missing_inputs.holds(pieces, rows)
    ranges, path = [(row.start, row.end, row.hash) for row in rows], first.input.path
    try:
        files = [TextFile.detect(path, codec_for(each, path) or "utf-8") for each in before]
    except DataError:  # it has zero bytes, as UTF-16 does, so no other codec can be mistaken for the right one
        return False
    return any(first.replace(file=file).input_holds(ranges) for file in files)


def _check_file(
    published: PublishedVersion, path: str, before: Sequence[Encodings], now: Encodings, limit: int | None
) -> None:
    """Raises unless one of the earlier options gives the same text as the present one, in the first `limit` bytes."""
    try:
        old_files = [_as_it_was_read(TextFile.detect(path, each, limit), published) for each in before]
        old_digests = set(map(_digest, old_files))
    except DataError:  # it is not text, or cannot have been read like this
        return
    new_file = TextFile.detect(path, codec_for(now, path) or "utf-8", limit)
    if _digest(new_file) not in old_digests:
        codec = old_files[0].encoding or "utf-8"
        raise UsageError(
            f"{shown(path)} was read as {codec}, and would give other text as {new_file.encoding}. To keep it as it "
            f"is, add {text.encoding_option(path, codec)}. To read it with the new encoding, use --rebuild."
        )


def _has_guessed(published: PublishedVersion) -> bool:
    return published.manifest.revision == 1


def _as_it_was_read(file: TextFile, published: PublishedVersion) -> TextFile:
    """The first revision read a file as cp1252 if no codec was named and it had no accents in UTF-8."""
    if file.encoding or not _has_guessed(published):
        return file
    with replace(file, encoding="utf-8").open() as stream:
        has_accents = not all(map(str.isascii, codecs.iterdecode(map(bytes, text.chunks(stream)), "utf-8", "ignore")))
    return replace(file, encoding="utf-8" if has_accents else "cp1252")


def _is_utf8(file: TextFile) -> bool:
    """Whether the start of a file is valid UTF-8 with more than ASCII, which text in other encodings hardly ever is."""
    head = replace(file, encoding=None).whole(1 << 24)  # which raises if it is not valid
    return b"\0" not in head and not head.decode("utf-8", "ignore").isascii()


def _digest(file: TextFile) -> str:
    hasher = xxhash.xxh3_128()
    with file.open() as stream:
        for chunk in text.chunks(stream):
            hasher.update(chunk)
    return hasher.hexdigest()
