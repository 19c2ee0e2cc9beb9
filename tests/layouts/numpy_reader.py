"""A reader of packed datasets that follows docs/format.md, and uses only NumPy and the standard library."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np

COLUMN_ENTRY = np.dtype([("start", "<u4"), ("size", "<u4"), ("crc", "<u4"), ("missing", "<u4"), ("ends", "V8", 2)])
ITEM_TYPES = {"uint64": "<u8", "float32": "<f4", "float64": "<f8", "bool": "?"}


def payloads(data):
    at = 0
    while at < len(data):
        [size] = struct.unpack_from("<Q", data, at)
        yield data[at + 12 : at + 12 + size]
        at += size + 16


def fields(data):
    """Yields the contents of each field of a protobuf message whose fields all have a length."""
    at = 0
    while at < len(data):
        size = shift = 0
        while data[at := at + 1] & 0x80:
            size, shift = size | (data[at] & 0x7F) << shift, shift + 7
        size, at = size | data[at] << shift, at + 1
        yield data[at : (at := at + size)]


def columns(payload):
    [features] = fields(payload)
    entries = (tuple(fields(entry)) for entry in fields(features))
    return {key.decode(): next(fields(next(fields(feature)))) for key, feature in entries}


def bit_array(data):
    """Returns the values as uint64, and the bytes after the array."""
    count, bits, has_base = struct.unpack_from("<IBB", data)
    base, start = np.frombuffer(data[8:16] if has_base else bytes(8), "<u8"), 8 + 8 * has_base
    end = start + (count * bits + 63) // 64 * 8
    digits = np.unpackbits(np.frombuffer(data[start:end], np.uint8), bitorder="little")[: count * bits]
    return base + digits.reshape(count, bits) @ (np.uint64(1) << np.arange(bits, dtype=np.uint64)), data[end:]


def rows(data, item, is_list):
    """Returns the value of each row in one column."""
    missing, data = bit_array(data)
    lengths, data = bit_array(data) if is_list else (None, data)
    coded, data = bit_array(data)
    codes, data = bit_array(data)
    entries, heap = bit_array(data)
    if item in ("text", "bytes", "float64", "tokens"):
        entries = [
            heap[end - size : end] for size, end in zip(entries.tolist(), entries.cumsum().tolist(), strict=True)
        ]
        convert = {"text": bytes.decode, "float64": lambda each: struct.unpack("<d", each)[0]}.get(item, bytes)
        entries = list(map(convert, entries))
    else:
        kind = np.dtype(ITEM_TYPES.get(item, "<i8"))
        entries = entries.astype(f"<u{kind.itemsize}").view(kind).tolist()
    fresh, codes = iter(entries), iter(codes.tolist())
    values = items = iter([entries[next(codes)] if flag else next(fresh) for flag in coded])
    if is_list:
        values = ([next(items) for _ in range(length)] for length in lengths.tolist())
    return [None if flag else next(values) for flag in missing]


def feature_rows(block, feature):
    name, kind = feature["name"], feature["type"]
    if kind == "sparse":
        indices = rows(block[f"{name}/indices"], "int64", True)
        ones = [[1.0] * len(row) for row in indices]
        values = ones if feature["binary"] else rows(block[f"{name}/values"], "float32", True)
        return [{"indices": own, "values": weights} for own, weights in zip(indices, values, strict=True)]
    found = rows(block[name], feature.get("item", kind), kind == "list")
    return [np.frombuffer(row, f"<u{feature['width']}").tolist() for row in found] if kind == "tokens" else found


def read(folder, split="train"):
    """Returns the values of each feature. A timestamp is its microseconds."""
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    assert (manifest["format_version"], manifest["recipe"]["layout"]) == (3, "packed")
    table = {feature["name"]: [] for feature in manifest["features"]}
    for shard in manifest["splits"][split]["shards"]:
        data = Path(folder, shard["path"]).read_bytes()
        for payload in payloads(gzip.decompress(data) if "unpacked_bytes" in shard else data):
            block = columns(payload)
            for feature in manifest["features"]:
                table[feature["name"]] += feature_rows(block, feature)
    return table


def column_entries(folder, shard):
    """Returns what the index of a shard says of each key in each block."""
    _, *keys = payloads(Path(folder, shard["index"]["path"]).read_bytes())
    return [np.frombuffer(key, COLUMN_ENTRY) for key in keys]
