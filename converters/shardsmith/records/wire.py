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

SHORT_KEY = 60  # the longest key for which the kernels use the short form
SIZES = 0x0100010001000000  # times a value's size, what the last word of a short form lacks


@dataclass(frozen=True)
class Key:
    """One entry of an Example: a list of `kind` that holds exactly one value, unless `many`."""

    name: str
    kind: int
    many: bool = False


def short_form(key: Key) -> bytes:
    """Returns `0A n 0A k key 12 n kind n 0A n`: an entry up to its one value, where each size takes one byte.

    The first n is left at zero, and the others are those for an empty value.
    """
    name = key.name.encode()
    return bytes([FIELD_1, 0, FIELD_1, len(name) & 0x7F, *name, FIELD_2, 4, key.kind, 2, FIELD_1, 0])
