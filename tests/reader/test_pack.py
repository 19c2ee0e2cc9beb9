"""`Pack` delivers each token once an epoch, in full samples whose segments say where the sequences are."""

import itertools
import json
from collections import Counter

import numpy as np
import pyarrow.compute as pc
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DatasetError, Preprocessor, UsageError, reader
from shardsmith.reader import Pack
from small_tokenizer import PAD, oracle, tokenizer_json

END = 1
NAMES = "tokens", "tokens_segments", "tokens_positions"
# No id occurs twice. The longest are stored in segments, and all together need ids of four bytes.
LENGTHS = [*np.random.default_rng(0).geometric(0.02, 300).tolist(), 1, 63, 64, 128, 40_000, 20_000]
SEQUENCES = [list(range(end - length, end)) for length, end in zip(LENGTHS, 2 + np.cumsum(LENGTHS), strict=True)]


@pytest.fixture(scope="module", params=["rows", "packed"])
def data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    files = {f"{'ab'[i % 4 == 0]}/{i}": " ".join(map(str, ids)) for i, ids in enumerate(SEQUENCES)}
    source = shardsmith.Tokens(write_files(folder / "raw", files))
    return reader.open(shardsmith.convert(source, folder / "out", layout=request.param, shard_size="70kB").path)


def loader(rows, length=64, **options):
    views = {"tokens": Pack(length, separator=END)}
    return reader.Loader(rows, **{"batch_size": 8, "views": views, "shuffle_bytes": "60kB", **options})


def samples(batches):
    return [[batch[name][i].tolist() for name in NAMES] for batch in batches for i in range(len(batch["tokens"]))]


def by_hand(sequences, length, padding=0):
    stream, found = [(id, number) for number, ids in enumerate(sequences) for id in ids], []
    for start in range(0, len(stream), length):
        runs = [list(run) for _, run in itertools.groupby(stream[start : start + length], lambda pair: pair[1])]
        places = [(id, segment, at) for segment, run in enumerate(runs, 1) for at, (id, _) in enumerate(run)]
        found.append([list(each) for each in zip(*places, *[(padding, 0, 0)] * (length - len(places)), strict=True)])
    return found


def counted(batches):
    return Counter(id for batch in batches for id in batch["tokens"][batch["tokens_segments"] > 0].tolist())


def stored(rows):
    return [[*ids, END] for ids in rows.read(features=["tokens"])["tokens"].to_pylist()]


@pytest.mark.parametrize("length", [1, 64, 1000, 100_000])
def test_in_order_it_is_the_sequences_end_to_end(data, length):
    packed = loader(data, length, shuffle=False, batch_size=50_000 // length + 1)
    batches = list(packed)
    assert len(batches) == len(packed)
    assert samples(batches) == by_hand(stored(data.select()), length)


def test_without_a_tokenizer_there_is_no_separator_and_fill_pads(data):
    found = samples(reader.Loader(data, views={"tokens": Pack(500)}, shuffle=False, fill=-1))
    assert found == by_hand([ids[:-1] for ids in stored(data.select())], 500, -1)


def test_each_epoch_has_each_token_once_in_other_samples(data):
    packed = loader(data)
    first, second = list(packed), list(packed)
    assert counted(first) == counted(second) == Counter(itertools.chain(*stored(data.select())))
    assert samples(first) == samples(packed.epoch(0))
    joined = [{tuple(tokens) for tokens, segments, _ in samples(each) if 2 in segments} for each in (first, second)]
    assert len(joined[0] & joined[1]) < len(joined[0]) / 10
    assert sum(0 in segments for _, segments, _ in samples(first)) == 1
    for tokens, segments, positions in samples(first):
        for i in range(1, segments.index(0) if 0 in segments else 64):
            is_new = tokens[i - 1] == END
            assert (segments[i], positions[i]) == (segments[i - 1] + is_new, 0 if is_new else positions[i - 1] + 1)
            assert is_new or tokens[i] in (tokens[i - 1] + 1, END)


@pytest.mark.parametrize("world_size", [2, 5])
def test_ranks_take_equal_steps_and_share_the_tokens(data, world_size):
    ranks = [list(loader(data, rank=rank, world_size=world_size)) for rank in range(world_size)]
    assert len({len(batches) for batches in ranks}) == 1
    assert counted(itertools.chain(*ranks)) == counted(loader(data))


def test_resuming_is_exact_also_on_other_ranks(data):
    before = [loader(data, rank=rank, world_size=2, batch_size=12) for rank in range(2)]
    epoch, step = list(before[0].epoch(1)), 17
    assert samples(before[0].epoch(1, step)) == samples(epoch[step:])
    state = json.loads(json.dumps(before[0].state(len(before[0]) + step)))
    after = [loader(data, rank=rank, world_size=3) for rank in range(3)]
    assert {each.resume(state) for each in after} == {len(epoch) + step}
    seen = [batch for each in before for batch in itertools.islice(each.epoch(1), step)]
    assert counted([*seen, *(batch for each in after for batch in each.epoch(1, step))]) == counted(loader(data))
    with pytest.raises(UsageError, match="cannot resume"):
        loader(data, 32, rank=0, world_size=2, batch_size=12).resume(state)


def test_selections_give_their_own_tokens(data):
    whole = data.select()
    for rows in (whole.where(pc.field("label") == "b"), whole.sample(0.3), *whole.folds(3)[1]):
        assert counted(loader(rows)) == Counter(itertools.chain(*stored(rows)))
        assert samples(loader(rows, shuffle=False)) == by_hand(stored(rows), 64)


def test_the_proportions_of_mix_and_balance_apply_to_samples(data):
    a, b = (data.select().where(pc.field("label") == name) for name in "ab")
    in_b = set(itertools.chain(*stored(b))) - {END}
    for rows, share in ((reader.mix([a, b], weights=[0.9, 0.1]), 0.1), (data.select().balance(), 0.5)):
        ids = [set(tokens) - {0, END} for tokens, _, _ in samples(loader(rows))]
        assert all(each <= in_b or each.isdisjoint(in_b) for each in ids)
        assert np.mean([each <= in_b for each in ids]) == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize(
    "options",
    [{"label": "label"}, {"features": ["tokens", "source"]}, {"record_number": True}, {"label": "tokens"}],
    ids=str,
)
def test_what_belongs_to_one_record_is_refused(data, options):
    with pytest.raises(UsageError, match="Pack puts several records into one sample"):
        loader(data, **options)


def test_groups_and_other_features_cannot_be_packed(data):
    with pytest.raises(UsageError, match="cannot be used with groups"):
        loader(data.select().groups("label", size=2))
    with pytest.raises(UsageError, match="Pack is for token sequences"):
        reader.Loader(data, views={"source": Pack(8)})


def test_a_damaged_shard_is_an_error(tmp_path):
    raw = write_files(tmp_path / "raw", {"a/long": "7 300 " * 20_000, "b/short": "1 2 3"})
    [shard] = reader.open(out := shardsmith.convert(shardsmith.Tokens(raw), tmp_path / "out").path).files()
    with open(shard, "r+b") as file:
        file.seek(50_000)
        file.write(b"\xff")
    with pytest.raises(DatasetError, match="damaged"):
        list(loader(out))


def test_a_tokenized_column_gets_the_end_of_text_id_and_the_preprocessor_agrees(convert, tmp_path):
    settings, texts = tokenizer_json(post_processor=None), ["the cat sat", "", "the dogs sat on the mat 123", "cat"]
    (file := tmp_path / "tokenizer.json").write_text(settings)
    table = "tokens,site,y\n" + "".join(f"{text},s{i},{i % 2}\n" for i, text in enumerate(texts))
    out = convert(table, label="y", tokenizer=file, tokenize="tokens").path
    packed = reader.Loader(out, views={"tokens": Pack(4)}, shuffle=False)
    sequences = [[*oracle(settings).encode(text).ids, 2] for text in texts]
    assert samples(packed) == by_hand(sequences, 4, PAD)
    Preprocessor(packed).save(tmp_path / "saved")
    found = Preprocessor.load(tmp_path / "saved")({"tokens": texts})
    assert samples([found]) == [sample for ids in sequences for sample in by_hand([ids], 4, PAD)]


def test_a_tokenizer_that_closes_each_text_needs_no_separator(convert, tmp_path):
    (file := tmp_path / "tokenizer.json").write_text(tokenizer_json())
    out = convert("tokens,y\nthe cat,0\nsat,1\n", label="y", tokenizer=file).path
    found = samples(reader.Loader(out, views={"tokens": Pack(8)}, shuffle=False))
    assert found == [[[0, 4, 5, 2, 0, 8, 2, PAD], [1, 1, 1, 1, 2, 2, 2, 0], [0, 1, 2, 3, 0, 1, 2, 0]]]


def test_tensorflow_gets_the_same_batches(data):
    batches = loader(data).tf()
    assert (len(batches), batches.element_spec["tokens_positions"].shape[1]) == (len(loader(data)), 64)
    assert samples(batches.as_numpy_iterator()) == samples(loader(data))


@pytest.mark.needs("torch")
def test_pytorch_workers_get_the_same_batches(data):
    assert samples(loader(data).torch(num_workers=2)) == samples(loader(data))


@pytest.mark.parametrize("view", [Pack(64, separator=END), reader.Windows(64, mask=True)], ids=["Pack", "Windows"])
def test_plan_counts_the_samples_and_the_padding(data, view, monkeypatch):
    monkeypatch.setattr("shardsmith.tools.plan.measure.SECONDS", 0.01)
    plan = shardsmith.plan(data._folder.root, batch_size=8, views={"tokens": view}, memory="1GB", measure=True)
    batches = list(reader.Loader(data, batch_size=8, views={"tokens": view}))
    arrays = [each if isinstance(each, dict) else each[0] for each in batches]
    is_real = np.concatenate([each.get("tokens_mask", each.get("tokens_segments")) > 0 for each in arrays])
    assert (plan.steps, plan.samples, set(plan.arrays) - {"label"}) == (len(batches), len(is_real), set(arrays[0]))
    assert plan.padding["tokens"].planned.waste == pytest.approx(1 - is_real.mean())
    assert plan.measured.stages["fetch"] > 0
