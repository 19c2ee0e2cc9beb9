import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardsmith.kernels import string_views

TEXTS = st.lists(st.none() | st.text(max_size=14) | st.just("long " * 40), min_size=1, max_size=20)
FORMS = {
    "views": lambda array: array.cast(pa.string_view()),
    "views in several buffers": lambda array: pa.concat_arrays([pa.array(array.to_pylist(), pa.string_view())] * 2),
    "dictionary": lambda array: array.dictionary_encode(),
    "narrow dictionary": lambda array: array.dictionary_encode().cast(pa.dictionary(pa.uint8(), pa.large_string())),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25)
@given(texts=TEXTS, offset=st.integers(0, 70))
def test_strings_are_those_that_arrow_sees(form, texts, offset):
    chosen = np.random.default_rng(offset).integers(0, len(texts), 1200)
    array = FORMS[form](pa.array([texts[i] for i in chosen], pa.string()))[offset:]
    strings = string_views.expanded(array)
    strings.validate(full=True)
    assert strings.to_pylist() == array.to_pylist()


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_its_dictionary_is_left_to_arrow(index):
    indices = pa.array([0] * 2000 + [index], pa.int32())
    assert string_views.expanded(pa.DictionaryArray.from_arrays(indices, ["a", "b"], safe=False)) is None
