"""Chooses the data in a folder of several formats, where a workbook may be a codebook and an HDF5 file a model."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.skipped_inputs import stem
from shardsmith.messages import wording
from shardsmith.options.errors import Error
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.parsing import names

_BARE_PART = re.compile(r"/[^/.]*\d[^/.]*(\.gz)?$")  # such as part-00000, which has the first format


def inputs(
    finder: InputFinder,
    source: Source,
    formats: Sequence[Callable[[str], bool]],
    columns_of: Callable[[str], Collection[str]],
    side_files: Collection[str] = (),
) -> Iterator[Input]:
    """Yields a source's files. A folder gives those of its first format, and any others that have their columns.

    `formats` has a test for each format or group of formats. `side_files` are real paths that are never inputs.
    """

    def columns(path: str) -> set[str]:
        with contextlib.suppress(Error, OSError):  # if it is an input, its scan reports that
            return set(map(names.loose, columns_of(path)))
        return set()

    for match in finder.matches(source):
        paths = finder.walk(match.path) if match.is_folder else [match.path]
        paths = [path for path in paths if finder.real(path) not in side_files] if side_files else paths
        if match.is_folder:
            groups = [list(filter(is_format, paths)) for is_format in formats]
            groups[0] = groups[0] or (list(filter(_BARE_PART.search, paths)) if any(groups) else [])
            wanted, *later = [group for group in groups if group] or [[]]
            if later:
                stems, expected = set(map(stem, wanted)), columns(example := min(wanted))
                others = [path for group in later for path in group if stem(path) not in stems]  # not another export
                unlike = [path for path in others if 2 * len(columns(path) & expected) <= len(expected)]
                wanted += set(others).difference(unlike)
                if len(unlike) > len(wanted) + 1:
                    skipped = wording.listing(map(shown, unlike), 3)
                    cause = f"{skipped} lack the columns of {shown(example)}, so most of the folder would be skipped."
                    finder.notes.append(Doubt("skipped-input", cause, "Choose the inputs with a glob."))
            paths = finder.choose(match, paths, set(wanted).__contains__)
        yield from Input.of_each(paths, match.split)
