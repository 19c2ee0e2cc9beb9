"""Oracles and tools that share no code with Shardsmith."""

import struct
import subprocess
import sys
from unittest import mock

import numpy as np

MASK = (1 << 64) - 1


def storing_nan():
    """Makes a conversion in this process store NaN as a value, as it does for a dataset from before format 3."""
    return mock.patch("shardsmith.parsing.typed.without_nan", lambda array: array)


def shardsmith_command(*arguments):
    return [sys.executable, "-m", "shardsmith", *map(str, arguments)]


def run_cli(*arguments, **options):
    return subprocess.run(shardsmith_command(*arguments), capture_output=True, text=True, timeout=300, **options)


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def numbered_csv(path, rows, start=0):
    path.write_text("id,word,label\n" + "".join(f"{i},w{i % 97},{i % 2}\n" for i in range(start, start + rows)))
    return path


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload):
    size = struct.pack("<Q", len(payload))
    return size + masked_crc(size) + payload + masked_crc(payload)


def splitmix(state):
    x = (state + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)


def exact(value):
    """Makes values compare by their bits, so that NaN equals NaN and -0.0 differs from 0.0."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    if isinstance(value, float | np.floating):
        return "nan" if value != value else float(value).hex()
    return value


def example_values(payload):
    """Returns {key: (kind, values)} as protobuf parses it."""
    from tensorflow.core.example import example_pb2

    features = example_pb2.Example.FromString(payload).features.feature
    kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
    return {key: (kind, list(getattr(features[key], kind).value)) for key, kind in kinds.items() if kind}


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
