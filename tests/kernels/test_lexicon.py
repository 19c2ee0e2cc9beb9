import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardsmith.kernels import lexicon
from shardsmith.kernels.spans import Spans

WORDS = st.lists(st.lists(st.sampled_from([b"a", b"\0", b"seven b"]), max_size=8).map(b"".join), max_size=60)


@given(WORDS, WORDS, st.sampled_from([1, 200]))
def test_words_are_numbered_as_a_dict_numbers_them(known, sought, repeats):
    """Thousands of words take a shortcut for those that repeat."""
    known, sought = known * repeats, sought * repeats
    numbers = {word: number for number, word in enumerate(dict.fromkeys(known))}
    table = lexicon.Lexicon.empty()
    assert table.add(Spans.of_bytes(known)).tolist() == [numbers[word] for word in known]
    assert table.find(Spans.of_bytes(sought)).tolist() == [numbers.get(word, -1) for word in sought]


@given(WORDS)
def test_a_hash_does_not_depend_on_the_room_after_a_word(words):
    among_others = lexicon.hashes(Spans.of_bytes([*words, bytes(16)]))[:-1]
    assert among_others.tolist() == [lexicon.hashes(Spans.of_bytes([word]))[0] for word in words]


def test_words_that_share_a_place_among_the_recent_ones_stay_apart():
    random = np.random.default_rng(0)
    words = [b"w%d" % number * (1 + number % 4) for number in (200_000 ** random.random(60_000)).astype(int)]
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    assert lexicon.Lexicon.empty().add(Spans.of_bytes(words)).tolist() == [numbers[word] for word in words]
