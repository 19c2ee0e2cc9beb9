"""Finds the sample that a line of a label list refers to."""

import os
import re
from collections.abc import Mapping

from shardsmith.options.paths import join, normal


class SampleNames:
    """An index of samples by every name that a list may use for them: with or without folders and extension."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        """`sources` has the path of each sample, with the part of it that is below the source's folder."""
        self._indexes: list[dict[str, list[str]]] = [{}, {}, {}, {}, {}, {}]  # the most exact first
        for path, source in sources.items():
            base = os.path.basename(source)
            with_folder = os.sep.join(path.split(os.sep)[-2 - source.count(os.sep) :])  # such as train/cat/1.jpg
            names = path, source, os.path.splitext(source)[0], base, os.path.splitext(base)[0], with_folder
            for index, name in zip(self._indexes, names, strict=True):
                index.setdefault(name, []).append(path)

    def find(self, name: str, folder: str) -> list[str]:
        """Returns the paths of the samples that match a name best. The name may be relative to the list's `folder`."""
        name = name.replace("\\", os.sep)
        stem, extension = os.path.splitext(name)
        stem = name if re.search(r"[\s,;]", extension) else stem  # `a.mp4 0` is a name and a label
        spellings = (normal(name), join(folder, name), stem)
        return next((index[spelling] for spelling in spellings for index in self._indexes if spelling in index), [])
