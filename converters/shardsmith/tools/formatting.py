"""Values and statistics in a few words, for the terminal and the report alike."""

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.features.preview import ImagePreview, ListPreview, VideoPreview
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording


def brief(value: object, width: int) -> str:
    """Returns about `width` printable characters. A value that is shortened comes with its full length."""
    if isinstance(value, ImagePreview):
        return f"{value['width']} x {value['height']} {value['format']}, {wording.size(int(value['bytes']))}"
    if isinstance(value, VideoPreview):
        return f"{wording.count(value['frames'], 'frame')}, {wording.size(value['bytes'])}"
    if isinstance(value, dict):  # a sparse row
        pairs = zip(value["indices"], value["values"], strict=True)
        return _series([f"{index}:{weight:g}" for index, weight in pairs], value["indices"].total, width, "{}")
    if isinstance(value, ListPreview):
        return _series([_item(item, width // 2) for item in value], value.total, width, "[]")
    if isinstance(value, str):
        is_plain = value.strip() == value and value not in ("", "null")
        return wording.printable(wording.shorten(value, width)) if is_plain else wording.quote(value, width - 2)
    if isinstance(value, bytes):
        whole = repr(value[:width])
        return whole if len(whole) <= width else f"{wording.shorten(whole, width - 10)} ({wording.size(len(value))})"
    return "null" if value is None else str(value)


def _item(value: object, width: int) -> str:
    has_gaps = isinstance(value, str) and " " in value[:width]
    return wording.quote(value, width) if has_gaps else brief(value, max(width, 16))


def _series(items: list[str], total: int, width: int, brackets: str) -> str:
    if len(items) == total and len(whole := " ".join(items)) + 2 <= width:
        return brackets[0] + whole + brackets[1]
    end = f" ...{brackets[1]} ({total:,})"
    fitting = max(int(np.searchsorted(np.cumsum([len(item) + 1 for item in items]), width - len(end), "right")), 1)
    return brackets[0] + " ".join(items[:fitting]) + (end if fitting < total else brackets[1])


def number(value: float, is_time: bool = False) -> str:
    if is_time:
        return str(np.datetime64(int(value), "us").astype("datetime64[s]")).removesuffix("T00:00:00").replace("T", " ")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def share(part: float) -> str:
    """Formats a share as a percentage, without ever rounding it to 0% or 100%."""
    if part in (0, 1):
        return f"{part:.0%}"
    return "<0.1%" if part < 0.0005 else ">99.9%" if 0.9995 <= part < 1 else f"{part:.1%}"


def summary(feature: Feature, found: Statistics) -> list[str]:
    """Returns the lengths, range and mean, as far as they say something about this type."""
    parts, element = [], feature.element
    if found.max_length is not None:
        parts.append(wording.count(found.max_length, feature.length_unit))
        if found.min_length != found.max_length:
            parts[0] = f"{found.min_length:,} to {parts[0]} (mean {(found.total_length or 0) / found.present:,.1f})"
    if element.dtype.kind == "b" and found.mean is not None:
        parts.append(f"{share(found.mean)} true")
    elif found.min is not None and found.max is not None and (prefix := element.range_prefix) is not None:
        low, high = number(found.min, element.is_time), number(found.max, element.is_time)
        same = f"{low} where finite" if found.not_finite else f"always {low}"
        parts.append(same if found.min == found.max and not prefix else f"{prefix}{low} to {high}")
        if found.mean is not None and element.has_mean and found.min != found.max:
            parts.append(f"mean {found.mean:.4g}" if abs(found.mean) < 1e3 else f"mean {number(found.mean)}")
    if found.unknown:
        parts.append(f"{found.unknown:,} unknown")
    if found.not_finite:
        parts.append(f"{found.not_finite:,} NaN or infinite")
    return parts
