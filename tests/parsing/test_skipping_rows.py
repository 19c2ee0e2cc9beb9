"""Skipping, which cuts a file into pieces, finds the same rows as the tokenizer."""

import io
import random

import pytest

from shardsmith.parsing.text_rows import RowScanner, Syntax
from shardsmith.parsing.tokenizer import LINE, START

CELLS = ["", "word", "x" * 70, '""', '"a,b"', '"a\nb"', '"a\r\n\nb"', '"say ""hi"""', '""""', '"' + "y\n" * 50 + '"']
FAULTS = ['5"', '"open', '"a"b', '"a" ', ' "a"', '"a\rb"', "\r", "\r\r\n", 'a""', '"a\\"']


@pytest.mark.parametrize("seed", range(40))
def test_a_skip_ends_at_the_start_of_a_row_and_knows_its_line(seed):
    rng = random.Random(seed)
    share, end = rng.choice([0, 0.002, 0.05]), rng.choice(["\n", "\r\n"])
    cells = [rng.choice(FAULTS if rng.random() < share else CELLS) for _ in range(1500)]
    data = "".join(cell + rng.choice([",", ",", end]) for cell in cells).encode()
    syntax = Syntax(",", quotes=seed % 8 > 0, trim=seed % 8 == 1, escapes=seed % 8 == 2)
    [rows] = RowScanner(io.BytesIO(data), "", syntax, size=len(data) + 1).rows(1, len(data))
    lines = dict(zip(rows.notes[START].tolist(), (rows.notes[LINE] + 1).tolist(), strict=True))

    scanner, goal = RowScanner(io.BytesIO(data), "", syntax, size=rng.choice([500, 4000])), 0
    while scanner.skip((goal := goal + rng.randrange(1, 3000)) - scanner.offset, lambda _: None):
        assert scanner.offset == min(start for start in lines if start >= goal)
        assert scanner.line == lines[scanner.offset]
        goal = scanner.offset
    assert scanner.offset == len(data)
