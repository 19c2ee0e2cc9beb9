"""The Dalvik opcodes, by the names that smali gives them, and the shapes of their instructions."""

_ACCESS = ("", "-wide", "-object", "-boolean", "-byte", "-char", "-short")
_INVOKE = [f"invoke-{how}" for how in ("virtual", "super", "direct", "static", "interface")]
_TESTS = ("eq", "ne", "lt", "ge", "gt", "le")
_NUMBERS = ("int", "long", "float", "double")
_OPERATIONS = ("add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "ushr")
_BINARY = [f"{name}-{kind}" for kind in _NUMBERS for name in _OPERATIONS[: 11 if kind in ("int", "long") else 5]]

_RUNS = {
    0x00: [
        "nop",
        *(f"move{kind}{size}" for kind in _ACCESS[:3] for size in ("", "/from16", "/16")),
        *(f"move-result{kind}" for kind in _ACCESS[:3]),
        "move-exception",
        *(f"return{kind}" for kind in ("-void", *_ACCESS[:3])),
        *(f"const{size}" for size in ("/4", "/16", "", "/high16")),
        *(f"const-wide{size}" for size in ("/16", "/32", "", "/high16")),
        *("const-string", "const-string/jumbo", "const-class", "monitor-enter", "monitor-exit", "check-cast"),
        *("instance-of", "array-length", "new-instance", "new-array", "filled-new-array", "filled-new-array/range"),
        *("fill-array-data", "throw", "goto", "goto/16", "goto/32", "packed-switch", "sparse-switch"),
        *("cmpl-float", "cmpg-float", "cmpl-double", "cmpg-double", "cmp-long"),
        *(f"if-{test}{zero}" for zero in ("", "z") for test in _TESTS),
    ],
    0x44: [*(f"{place}{way}{kind}" for place in "ais" for way in ("get", "put") for kind in _ACCESS), *_INVOKE],
    0x74: [f"{name}/range" for name in _INVOKE],
    0x7B: [
        *("neg-int", "not-int", "neg-long", "not-long", "neg-float", "neg-double"),
        *(f"{old}-to-{new}" for old in _NUMBERS for new in _NUMBERS if old != new),
        *(f"int-to-{new}" for new in ("byte", "char", "short")),
        *_BINARY,
        *(f"{name}/2addr" for name in _BINARY),
        *("rsub-int" if name == "sub" else f"{name}-int/lit16" for name in _OPERATIONS[:8]),
        *("rsub-int/lit8" if name == "sub" else f"{name}-int/lit8" for name in _OPERATIONS),
    ],
    0xFA: [
        *(f"invoke-{how}{size}" for how in ("polymorphic", "custom") for size in ("", "/range")),
        *("const-method-handle", "const-method-type"),
    ],
}

MNEMONICS = {name: first + i for first, names in _RUNS.items() for i, name in enumerate(names)}
_BY_OPCODE = {opcode: name for name, opcode in MNEMONICS.items()}
# By id, which is the opcode plus one.
NAMES = ("", *(_BY_OPCODE.get(opcode, f"unused-{opcode:02x}") for opcode in range(256)))

_WIDTHS = (
    "1123123123111111111232235223211221223331123332222222222222222200"  # from 0x00
    "0000222222222222222222222222222222222222222222333330333330011111"  # from 0x40
    "1111111111111111222222222222222222222222222222221111111111111111"  # from 0x80
    "1111111111111111222222222222222222200000000000000000000000443322"  # from 0xC0
)
# By opcode, the 16-bit units of an instruction, or 0 if the opcode is not in use.
WIDTHS = tuple(map(int, _WIDTHS))
# For each table of a dex file, the opcodes whose instructions have an index into it after their first unit.
TABLE_USERS = {
    "string": [0x1A, 0x1B],
    "type": [0x1C, 0x1F, 0x20, *range(0x22, 0x26)],
    "field": [*range(0x52, 0x6E)],
    "method": [*range(0x6E, 0x73), *range(0x74, 0x79), 0xFA, 0xFB],
    "prototype": [0xFF],
}
