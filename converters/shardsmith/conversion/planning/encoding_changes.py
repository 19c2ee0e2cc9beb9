"""Lets `--encoding` change from run to run, as long as every file that the dataset was made from decodes as it did."""

import codecs
import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence

from shardsmith.conversion.provenance import stored_path
from shardsmith.conversion.published import PublishedVersion, stored_options
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece
from shardsmith.options.encodings import ALL_FILES, Encodings, codec_for
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import Recipe
from shardsmith.options.source import Source
from shardsmith.parsing import text
from shardsmith.parsing.text import TextFile


def check(
    published: PublishedVersion,
    recipe: Recipe,
    found: Sequence[tuple[Input, Source]],
    pieces: Sequence[Piece],
    known: Collection[str],
) -> None:
    """`pieces` are those of the inputs in `found`, and `known` has the paths of the published inputs."""
    old_sources, new_sources = published.manifest.recipe["sources"], stored_options(recipe.data_options())["sources"]
    has_guessed = published.manifest.revision == 1
    if not has_guessed and [s.get("encoding") for s in old_sources] == [s.get("encoding") for s in new_sources]:
        return
    texts = {piece.input.path for piece in pieces if piece.innermost.is_text and stored_path(piece.input.path) in known}
    published_ns = 1e9 * published.folder.version_times().get(published.manifest.version, float("inf"))

    def check_file(file: Input, before: Encodings, now: Encodings) -> None:
        old, new = codec_for(before, file.path) or "utf-8", codec_for(now, file.path) or "utf-8"
        if old == new or (new == "utf-8" and file.mtime_ns > published_ns):  # it may have been saved again as UTF-8
            return
        with contextlib.suppress(DataError):  # it is binary, or has the zero bytes that no other codec gets past
            if old == "utf-8" and not _has_utf8_accents(file.path) and not new.startswith("utf-"):
                if not has_guessed:  # then it was ASCII
                    return
                old = "cp1252"
            if not _is_same_text(TextFile.detect(file.path, old), TextFile.detect(file.path, new)):
                raise UsageError(
                    f"{shown(file.path)} was read as {old}, and would give other text as {new}. To keep it as it is, "
                    f"add {text.encoding_option(file.path, old)}. To read it with the new encoding, use --rebuild."
                )

    for source, stored in zip(recipe.sources, new_sources, strict=True):
        same_paths = [each for each in old_sources if each["paths"] == stored["paths"]]
        before = (same_paths or old_sources)[0].get("encoding")
        for input, spec in found:
            if spec is source and input.path in texts:
                check_file(input, before, source.encodings)
        for side in _side_files(source):
            # The first revision applied the option to no side files but the texts of pairs.
            check_file(side, None if has_guessed and source.kind != "pairs" else before, source.encodings)


def check_side_files(recipe: Recipe) -> None:
    """Refuses to apply the codec of the inputs to a side table or list that is plainly UTF-8, and would be garbled."""
    for source in (source for source in recipe.sources if codec_for(source.encodings, "") not in (None, "utf-8")):
        by_glob = source.encodings | {ALL_FILES: ""} if isinstance(source.encodings, dict) else None
        for side in itertools.islice(_side_files(source), 1000):
            with contextlib.suppress(DataError):  # it is not UTF-8
                file = TextFile.detect(side.path, None)
                if not (codec_for(by_glob, side.path) or file.mark or file.whole(1 << 24).isascii()):
                    raise UsageError(
                        f"{shown(side.path)} looks like UTF-8, but the --encoding of all files applies to it too. "
                        f"Name its encoding as well, with {text.encoding_option(side.path, 'utf-8')}."
                    )


def _side_files(source: Source) -> Iterator[Input]:
    finder = InputFinder([])
    with contextlib.suppress(DataError, OSError):  # whoever reads them gives the better message
        for match in finder.matches(source, source.side_paths()):
            yield from Input.of_each(list(finder.walk(match.path)) if match.is_folder else [match.path], None)


def _has_utf8_accents(path: str) -> bool:
    with TextFile.detect(path, "utf-8").open() as stream:
        return not all(map(str.isascii, codecs.iterdecode(map(bytes, text.chunks(stream)), "utf-8", "ignore")))


def _is_same_text(first: TextFile, second: TextFile) -> bool:
    with first.open() as one, second.open() as other:
        return all(
            bytes(a) == bytes(b) for a, b in itertools.zip_longest(*map(text.chunks, (one, other)), fillvalue=b"")
        )
