"""The periods of `--split-last`, such as `7d`, or a plain number for a key that is one."""

import datetime
import re

from shardsmith.messages import wording

_SECONDS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}


def as_text(period: object) -> str:
    """Returns a period as a recipe has it, or raises `ValueError`."""
    text = f"{period.total_seconds():f}s" if isinstance(period, datetime.timedelta) else str(period).strip()
    parse(text)
    return text


def parse(text: str) -> tuple[int | float, bool]:
    """Returns the length of a period, and whether it is a duration. A duration is in microseconds."""
    match = re.fullmatch(r"([0-9]{1,20}(\.[0-9]*)?|\.[0-9]+) ?([a-z]*)", text.lower())
    if not match or (match[3] and match[3] not in _SECONDS) or not float(match[1]):
        raise ValueError(
            f"expected a period above 0, such as 7d, or a number, got {wording.quote(text)}. "
            "The units are s, min, h, d and w."
        )
    number = int(match[1]) if match[1].isdigit() else float(match[1])
    return (max(round(number * _SECONDS[match[3]] * 1_000_000), 1), True) if match[3] else (number, False)
