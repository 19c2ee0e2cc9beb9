"""A task takes the batches that counting its vocabularies has read, and gives the same result as from its input."""

import random

import pyarrow.compute as pc
import pytest

import shardsmith
from helpers import write_files
from shardsmith import Table
from shardsmith.conversion.execution import vocabularies
from shardsmith.conversion.execution.saved_batches import SavedBatches
from shardsmith.store.folder import DatasetFolder


def drop_odd_rows(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 0))


def table(chance, rows, bad_rows):
    def row(number):
        tags = "|".join(chance.sample("pqrst", chance.randrange(3)))
        n = "x" if number < bad_rows else chance.randrange(1000)
        return f"{n},{chance.choice(['', 'é', f'w{chance.randrange(50)}'])},{tags},{chance.choice('ab')}\n"

    return "n,word,tags,y\n" + "".join(row(number) + chance.choice(["", "", "", "\n"]) for number in range(rows))


@pytest.mark.parametrize("seed", range(8))
def test_saved_batches_give_the_same_version(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    write_files(tmp_path, {f"raw/{n}.csv": table(chance, chance.randrange(500, 3000), n == 2) for n in range(4)})
    write_files(tmp_path, {"held.csv": table(chance, 100, 0)})
    function = {"function": drop_odd_rows, "function_version": "1"} if seed % 2 else {}
    paths = [tmp_path / "raw", f"test={tmp_path / 'held.csv'}"]
    source = Table(paths, label="y", vocab="word,tags", multi={"tags": "|"}, **function)
    options = {"split": "train=0.7,val=0.3", "shard_size": 100_000, "max_bad": 1, "workers": 1}
    options |= {"split_by": chance.choice([None, "word"]), "layout": chance.choice(["rows", "packed"])}

    taken, take = [], SavedBatches.take
    monkeypatch.setattr(SavedBatches, "take", lambda self: taken.append(self) or take(self))
    shardsmith.convert(source, tmp_path / "saved", **options)
    assert taken or options["layout"] == "packed"  # whose one task has the bad row
    monkeypatch.setattr(vocabularies, "_MAX_SAVED_BYTES", 0)
    taken.clear()
    shardsmith.convert(source, tmp_path / "read", **options)
    assert DatasetFolder(tmp_path / "saved").manifest() == DatasetFolder(tmp_path / "read").manifest()
    assert (taken, list(tmp_path.glob("*/staging/*"))) == ([], [])
