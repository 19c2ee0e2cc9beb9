import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardsmith.parsing import rewriting
from shardsmith.parsing.tally import CellTally

PARTS = st.sampled_from(["a", "é", " ", "\t", "|", ";", "long item " * 7])


@given(st.lists(st.none() | st.lists(PARTS).map("".join)), st.sampled_from(["|", "||", "|;|", " ", "é"]))
def test_cells_are_cut_as_python_cuts_them(cells, separator):
    def items(cell):
        return None if cell in (None, "a") else [item.strip() for item in cell.split(separator) if item.strip()]

    found = rewriting.split(pa.array(cells, pa.string()), separator, ("a",), CellTally(), has_literals=False)
    assert found.array.to_pylist() == list(map(items, cells))
