"""What a cell can turn out to be. Each cell gets one byte, a kind with flags, and 64 bits of value."""

(
    EMPTY,
    MARKER,  # NA, ? and the like: missing among numbers, and text among text
    INT,
    UINT,  # 2^63 or more
    WHOLE,  # a decimal without a fraction, such as 260.0; its value is an integer
    DECIMAL,  # its value is the bits of a double
    LONG_DECIMAL,  # one that is too hard to round in a kernel; none remains after `cells.classify`
    BOOL,
    YES_NO,  # a boolean only where the user says so, since it is a common pair of classes
    DATE,  # dates' values are microseconds
    DAY_FIRST,
    MONTH_FIRST,
    EITHER_FIRST,
    OTHER_MARK,  # a number only under the other decimal mark
    WORD,
    SHEET_ERROR,  # such as #DIV/0!, which a spreadsheet writes in place of a value
) = range(16)
KIND = 0x0F

CODE = 0x10  # digits that a number would not keep: leading zeros, a dialling prefix, more than 64 bits
OWN_MARK = 0x20  # a number only under this decimal mark
EITHER_MARK = 0x40  # 1,234 or 1.234
GROUPED = 0x80  # has thousands separators
