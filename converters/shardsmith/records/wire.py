"""The three kinds of list that an Example holds, and the bytes that introduce them.

    Example   0A size Features
    Features  (0A size entry)*
    entry     0A size key  12 size Feature
    Feature   (0A | 12 | 1A) size list          bytes_list, float_list or int64_list
    list      (0A size bytes)*                  for bytes_list
              0A size (4 bytes | varint)*       for the numbers, packed; an empty list has no bytes

A size is a varint. Other writers may also leave numbers unpacked: (0D 4 bytes)* or (08 varint)*.
"""

from dataclasses import dataclass

# Each kind is the tag that its list has inside a Feature.
BYTES = 0x0A
FLOAT = 0x12
INT = 0x1A

FIELD_1 = 0x0A
FIELD_2 = 0x12

# TensorFlow parses a record of 2 GiB as if it were empty, and Arrow's offsets have 31 bits.
MAX_RECORD = 1 << 30


@dataclass(frozen=True)
class Key:
    """One entry of an Example: a list of `kind` that holds exactly one value, unless `many`."""

    name: str
    kind: int
    many: bool = False
