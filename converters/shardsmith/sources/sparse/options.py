"""The options of a sparse source."""

import os
import sys
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from shardsmith.options.encodings import Encoding
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.options.model import Flag
from shardsmith.options.source import Paths, Source


class Sparse(Source):
    """Sparse rows from chunk folders, SciPy matrices, padded index matrices, or libsvm and libffm files.

    - If an index matrix seems to be padded with another value than -1, the run stops and asks for `padding`.
    - In libsvm, the commas between labels may have spaces around them. After a first line of counts, another number of
      rows stops the run, and a row with an index or a label above its count is rejected.
    - With `weights`, every line must begin with a label, and one without a weight gets 1. The weight is float32.
    - Without `weights`, the line `1:0.5 4:1` stops the run with the check libsvm-weights. It is read as a row without a
      label if it begins with a space, as scikit-learn writes it, if the file has a line of counts, or if the lines of a
      held-out split begin with numbers unlike the labels of the other splits.
    - The values of the libffm feature `fields` are the field of each entry.
    - In a chunk folder, an entry for a row that does not exist stops the run. Messages count rows from 1. Other files
      beside the chunks are skipped, but a libsvm file or a stray part of a chunk stops the run with the check
      skipped-input.
    - Input that is not in CSR format and has more than a few million entries is grouped into rows through temporary
      files in the dataset's `staging/` folder. They take 20 bytes for each entry.
    """

    implementation = "shardsmith.sources.sparse.kind:SparseKind"
    example = "chunks/ -o out --width 24576"
    may_be_compressed = True
    path_options = ("paths", "labels")
    shared_options = ("label", "width")

    kind: Literal["sparse"] = "sparse"

    matrix: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)
    targets: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)

    label: Annotated[str | None, Flag("FEATURE")] = None
    """The name under which the label is stored. The default is label."""

    width: Annotated[Annotated[int, Field(ge=1, lt=2**63)] | None, Flag("N")] = None
    """The number of columns. The default is the width of the widest matrix, or the highest index plus one."""

    labels: Annotated[Paths, Flag("FILE", repeats=True)] = ()
    """An .npy or text file with a label for each row. Give one for each .npz or .npy source, in the same order."""

    padding: Annotated[Annotated[int, Field(ge=-(2**63), lt=2**63)] | None, Flag("INDEX")] = None
    """The value that pads the rows of an .npy index matrix. The default is -1."""

    weights: Annotated[bool, Flag(name="--weights")] = False
    """Read label:weight at the start of libsvm lines, as XGBoost does, and store weight as a meta feature."""

    encoding: Encoding = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16. GLOB=CODEC sets it for some files only."""

    def __init__(self, paths: Any = None, **options: Any) -> None:
        """`paths` may also be a SciPy matrix, and `labels` is then an array with a label for each row."""
        scipy = sys.modules.get("scipy.sparse")
        if (own := sorted({"matrix", "targets"} & set(options))) and not (
            scipy and scipy.issparse(options.get("matrix"))
        ):
            raise UsageError(f'there is no option "{own[0]}". Write Sparse(matrix, labels=y).')
        if scipy is not None and scipy.issparse(paths):
            if isinstance(options.get("labels"), str | os.PathLike):
                raise OptionError("labels", "a matrix in memory takes an array of labels, not a path.")
            options.update(matrix=paths, targets=options.pop("labels", None))
            paths = ()
        elif hasattr(paths, "shape"):
            raise UsageError(f"a sparse source takes paths or a SciPy matrix, got {type(paths).__name__}.")
        super().__init__(paths, **options)

    @property
    def in_memory(self) -> bool:
        return self.matrix is not None
