"""Finds the optical flow images of a video, and brings each to its stored form, which is a grey JPEG or PNG."""

import os
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import simplejpeg

from shardsmith.features import jpeg, raw_pixels
from shardsmith.media import checking, png
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected
from shardsmith.sources.frames import folders

_AXIS = re.compile(r"(?i).*?(?:([xyuv])[-_]?[0-9]+|([xy]))\.[a-z]+", re.DOTALL)
_FLOW_FOLDER = re.compile(r"(?i)(?:.*[-_])?(?:optical[-_]?)?flows?[-_]?(?P<flow>[xyuv]?)|(?P<bare>[xyuv])")
_QUALITY = 95
_MOST_MISSING = 2  # tools compute the flow between frames, and some also drop the first frame's


def ordered(folder: str, own: Sequence[str], frames: int, counts: Counter[str]) -> list[str]:
    """Returns the x image and the y image for each frame in turn. The last pair repeats for the last frames."""
    axes: dict[str, list[str]] = {"x": [], "y": []}
    for path in own:
        if not (match := _AXIS.fullmatch(os.path.basename(path))):
            raise Rejected(path, "its name does not say whether it is the x or the y flow, as flow_x_1.jpg does")
        axes["x" if (match[1] or match[2]).lower() in "xu" else "y"].append(path)
    if not all(axes.values()):
        lacking = "y" if axes["x"] else "x"
        reason = f"--flow is given, and it has no {lacking} flow images, such as flow_{lacking}_1.jpg"
        raise Rejected(folder, reason if own else f"{reason} ({folders.FLOW_PLACE})")
    x, y = (folders.series(folder, paths) for paths in axes.values())
    if (x[0][0], len(x)) != (y[0][0], len(y)):
        raise Rejected(
            folder, f"its x flow has the numbers {x[0][0]} to {x[-1][0]}, and its y flow {y[0][0]} to {y[-1][0]}"
        )
    if not 0 <= frames - len(x) <= _MOST_MISSING:
        raise Rejected(folder, f"it has {frames} frames, and {len(x)} pairs of flow images")
    counts["flow repeated"] += len(x) < frames
    return [axis[min(frame, len(x) - 1)][1] for frame in range(frames) for axis in (x, y)]


def separate_folder_notes(videos: Sequence[str]) -> list[Note]:
    """Raises a doubt if some videos lie in a pair of folders such as `flow_x/` and `flow_y/`, or `u/` and `v/`."""
    axes: dict[str, dict[str, str]] = {}  # for each parent folder, its subfolder for each axis
    above = {path.rsplit("/", levels)[0] for path in videos for levels in range(3)}  # as in u/CLASS/VIDEO
    for folder in sorted(above):
        parent, _, name = folder.rpartition("/")
        if match := _FLOW_FOLDER.fullmatch(name):
            axes.setdefault(parent, {})[(match["flow"] or match["bare"] or "").lower()] = folder
    for found in axes.values():
        pair = [found[axis] for axis in sorted(found) if axis]
        if set(found) - {""} in ({"x", "y"}, {"u", "v"}) and _are_twins(pair, videos):  # and not the classes a to z
            first, second = map(shown, pair)
            cause = (
                f"{first} and {second} look like optical flow, but would be read as separate videos, because "
                f"{folders.FLOW_PLACE}."
            )
            fix = "Move them there with names like flow_x_1.jpg and use --flow, or leave them out of the source."
            return [Doubt("separate-flow", cause, fix)]
    return []


def _are_twins(pair: Sequence[str], videos: Sequence[str]) -> bool:
    """Folders that are called just x and y may be classes, unless they hold the same videos."""
    first, second = ({path[len(folder) :] for path in videos if path.startswith(f"{folder}/")} for folder in pair)
    return len(os.path.basename(pair[0])) > 1 or bool(first and first == second)


def stored(
    path: str, data: bytes, short_side: int | None, counts: Counter[str], is_raw: bool
) -> tuple[bytes, tuple[int, int]]:
    """Returns a grey JPEG or PNG, which is `data` itself if that needs no change, and the size of the image."""
    if (size := checking.grey_jpeg_size(path, data)) and checking.scaled_size(size, short_side) == size and not is_raw:
        return data, size
    is_grey_jpeg = size is not None
    if size:
        grey = simplejpeg.decode_jpeg(data, "GRAY")
    else:
        pixels, _ = checking.upright_pixels(path, data, counts)
        if np.ptp(pixels, axis=2).max() > 8:  # a colour JPEG of a grey picture is not exactly grey
            raise Rejected(path, "it is in colour, and a flow image must be grey")
        grey, size = np.ascontiguousarray(pixels[..., 1:2]), (pixels.shape[0], pixels.shape[1])
    jpeg.resize(grey, out := np.empty((*checking.scaled_size(size, short_side), 1), np.uint8))
    if is_raw:
        checking.check_raw_size(path, out.shape[:2])
        return raw_pixels.encode(out), size
    if checking.is_lossless(data) and out.shape[:2] == size:
        return png.encode(out), size
    counts["flow recoded"] += not is_grey_jpeg
    return simplejpeg.encode_jpeg(out, _QUALITY, "GRAY", "Gray", fastdct=False), size
