import json

import made_up
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import shardsmith
from helpers import write_files
from pictures import painted
from shardsmith.cli.main import shardsmith as command


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process. With --json it returns each line or object parsed."""

    def run(*arguments):
        done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "100"})
        assert done.exit_code == 0, done.output
        if "--json" not in arguments:
            return done.stdout
        return list(map(json.loads, done.stdout.splitlines())) if arguments[0] == "head" else json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def kinds(tmp_path_factory):
    """A small dataset of each kind, by its name. Some of the tokens' records are long."""
    raw, random = tmp_path_factory.mktemp("kinds"), np.random.default_rng(0)
    rows = {
        "price": random.gamma(2, 10, 500).astype(np.float32),
        "city": [None if i % 9 == 0 else "Zürich" * (i % 4) for i in range(500)],
        "tags": [[f"tag{k}" for k in range(i % 5)] for i in range(500)],
        "ad": [f"ad{k}" for k in random.zipf(1.5, 500)],
        "user": [f"user{k}" for k in range(500)],
        "y": ["no", "no", "no", "yes"] * 125,
    }
    lengths = [*random.lognormal(4, 1, 78).astype(int) + 1, 40_000, 50_000]
    files = {f"words/c{i % 2}/{i}": " ".join(f"w{k % 300}" for k in random.zipf(1.3, n)) for i, n in enumerate(lengths)}
    method = ".class LA;\n.method f()V\n{}return-void\n.end method\n"
    files |= {f"apps/c{i % 2}/{i}.smali": method.format("nop\n" * i**2) for i in range(24)}
    files |= {f"videos/c{i % 2}/v{i}/{k + 1}.jpg": painted(k + i) for i in range(14) for k in range(2 + i)}
    files["rows.txt"] = "".join(f"{i % 3} {' '.join(f'{k * 7 + i}:0.5' for k in range(i % 6))}\n" for i in range(90))
    write_files(raw, files)
    relations, queries, documents = made_up.matching(raw / "pairs", 30, 4)
    sources = {
        "table": shardsmith.Table(pd.DataFrame(rows), label="y", vocab="ad", hash={"user": 2**26}),
        "tokens": shardsmith.Tokens(raw / "words"),
        "smali": shardsmith.Smali(raw / "apps"),
        "sparse": shardsmith.Sparse(raw / "rows.txt"),
        "pairs": shardsmith.Pairs(relations, queries=queries, documents=documents),
        "frames": shardsmith.Frames(raw / "videos"),
    }
    options = {"split": {"train": 0.7, "val": 0.3}, "workers": 1}
    return {kind: shardsmith.convert(source, raw / f"{kind}.out", **options).path for kind, source in sources.items()}
