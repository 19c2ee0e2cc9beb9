import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding, ir

from helpers import frame, run_python
from shardsmith.kernels import machine
from shardsmith.records import checksum, framing


def sound_records(data, count):
    return framing.verify(np.frombuffer(data, np.uint8), 0, len(data), np.empty(count, np.int64), 0)[0]


@given(st.lists(st.binary(max_size=70), min_size=1, max_size=9), st.data())
def test_verify_accepts_sound_records_and_stops_at_a_flipped_bit(payloads, data):
    records = [frame(payload) for payload in payloads]
    assert sound_records(b"".join(records), len(records)) == len(records)
    hit = data.draw(st.integers(0, len(records) - 1))
    damaged = bytearray(records[hit])
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert sound_records(b"".join([*records[:hit], damaged, *records[hit + 1 :]]), len(records)) == hit


def test_long_records_of_every_size_have_the_right_checksum():
    """Some CPUs take 64 or 256 bytes at a time, and the rest in words and bytes."""
    payloads = [np.random.default_rng(size).bytes(size) for size in range(490, 1100, 3)]
    records = [frame(payload) for payload in payloads]
    assert sound_records(b"".join(records), len(records)) == len(records)
    for payload, record in zip(payloads, records, strict=True):
        data = np.frombuffer(payload, np.uint8)
        assert checksum.masked(checksum.extend(data[5:], checksum.extend(data[:5], 0))) == record[-4:]
    for at in range(len(records[-1])):
        damaged = bytearray(records[-1])
        damaged[at] ^= 1 << at % 8
        assert sound_records(records[-2] + damaged, 2) == 1


def test_verify_stops_at_any_cut():
    data = frame(b"first") + frame(b"second")
    assert [sound_records(data[:size], 2) for size in range(len(data))] == [0] * 21 + [1] * 22


def test_a_cpu_without_the_instruction_writes_the_same_bytes(tmp_path):
    code = """
import sys, numpy as np, pyarrow as pa
from shardsmith.records import encode, wire
encoder = encode.Encoder([wire.Key("k", wire.BYTES)])
encoder.bind([pa.array([bytes(range(size)) for size in range(40)])], 40)
print(b"".join(bytes(data) for data, _ in encoder.encode(np.arange(40))).hex())
"""
    generic = run_python(code, env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)})
    assert generic.stdout == run_python(code).stdout
    assert sound_records(bytes.fromhex(generic.stdout), 40) == 40


@pytest.mark.parametrize(
    ("triple", "features", "instructions"),
    [
        ("x86_64-unknown-linux-gnu", "+sse4.2,+crc32", {"crc32q"}),
        ("aarch64-unknown-linux-gnu", "+crc", {"crc32cx"}),
        ("x86_64-unknown-linux-gnu", "", set()),
        ("aarch64-unknown-linux-gnu", "", set()),
    ],
)
def test_each_target_gets_its_own_instruction(triple, features, instructions):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    word = ir.IntType(64)
    function = ir.Function(ir.Module(), ir.FunctionType(word, [word, word]), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(machine.emit_crc(triple, features, builder, *function.args))
    assembly = target.create_target_machine(features=features).emit_assembly(
        binding.parse_assembly(str(function.module))
    )
    assert set(assembly.split()) & {"crc32q", "crc32cx"} == instructions
