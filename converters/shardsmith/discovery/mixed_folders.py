"""Chooses the data among the files of a folder that has several formats.

Workbooks, JSON files and HDF5 files often lie beside the data, as a codebook, settings, a model's weights or the
original of an export. Their extension alone therefore does not make them inputs.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from shardsmith.discovery.files import Input, InputFinder, has_no_extension
from shardsmith.discovery.skipped_inputs import stem
from shardsmith.messages import wording
from shardsmith.options.errors import Error
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.parsing import names

_DOCUMENTATION = re.compile(r"(?i:readme|licen[cs]e).*|[A-Z_]+")


def inputs(
    finder: InputFinder,
    source: Source,
    formats: Sequence[Callable[[str], bool]],
    columns_of: Callable[[str], Collection[str]],
    side_files: Collection[str] = (),
) -> Iterator[Input]:
    """Yields a source's files. A folder gives those of its first format, and any others that have the same columns.

    `formats` has a test for each format or group of formats. `side_files` are real paths that are never inputs.
    """

    def without_side_files(paths: list[str]) -> list[str]:
        return [path for path in paths if finder.real(path) not in side_files] if side_files else paths

    for match in finder.matches(source):
        paths = without_side_files(finder.walk(match.path) if match.is_folder else [match.path])
        if match.is_folder:
            wanted = set(_data_files(paths, formats, columns_of, finder.notes))
            paths = finder.choose(match, paths, wanted.__contains__)
        yield from Input.of_each(paths, match.split)


def _data_files(
    files: Sequence[str],
    formats: Sequence[Callable[[str], bool]],
    columns_of: Callable[[str], Collection[str]],
    notes: list[Note],
) -> list[str]:
    groups = [list(filter(is_format, files)) for is_format in formats]
    if not groups[0] and any(groups):  # names such as part-00000 stand for the first format
        groups[0] = [path for path in files if has_no_extension(path) and not _is_documentation(path)]
    main, *others = [group for group in groups if group] or [[]]
    if not others:
        return main

    def columns(path: str) -> set[str]:
        with contextlib.suppress(
            Error, OSError
        ):  # an input is refused when it is scanned, and any other file is skipped
            return set(map(names.loose, columns_of(path)))
        return set()

    chosen, unlike = set(map(stem, main)), []
    expected, found = columns(min(main)), list(main)
    for path in (path for group in others for path in sorted(group)):
        if stem(path) in chosen:  # the same data in another format
            continue
        if 2 * len(columns(path) & expected) > len(expected):
            found.append(path)
            chosen.add(stem(path))
        else:
            unlike.append(path)
    if unlike:
        notes.append(_about_unlike(unlike, min(main), are_most=len(unlike) > len(found) + 1))
    return found


def _about_unlike(paths: Sequence[str], example: str, *, are_most: bool) -> Note:
    """If most files are unlike those that were taken, it is probably the latter that are not the data."""
    finding = f"The columns of {shown(example)} were not found in {wording.listing(map(shown, paths), 3)}"
    if are_most:
        fix = "Choose the inputs with a glob, such as 'FOLDER/*.xlsx'."
        return Doubt("skipped-input", f"{finding}, so most of the folder would be skipped.", fix)
    return f"{finding}."


def _is_documentation(path: str) -> bool:
    return bool(_DOCUMENTATION.fullmatch(os.path.basename(path)))
