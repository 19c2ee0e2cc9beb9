"""The layouts by name."""

from shardsmith.kernels import jit
from shardsmith.layouts.base import Layout
from shardsmith.layouts.packed.layout import PackedLayout
from shardsmith.layouts.rows import RowsLayout
from shardsmith.options.model import LayoutName

LAYOUTS: dict[LayoutName, type[Layout]] = {"rows": RowsLayout, "packed": PackedLayout}
DEFAULT_LAYOUT: LayoutName = "rows"

_BY_INDEX_EXTENSION = {layout.index_extension: name for name, layout in LAYOUTS.items()}


def layout_of_index(path: str) -> LayoutName:
    """Returns the layout of the shard that has this index file."""
    return _BY_INDEX_EXTENSION.get(path.rpartition(".")[2], DEFAULT_LAYOUT)


def expect_encoding(name: LayoutName) -> None:
    """Lets spare cores compile the kernels that write this layout, while a first run compiles those that parse."""
    jit.expect(LAYOUTS[name].encoder_module, "shardsmith.features.gathering", "shardsmith.records.checksum")
