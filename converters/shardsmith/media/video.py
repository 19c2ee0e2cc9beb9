"""Decodes video files, with PyAV."""

import contextlib
import io
import math
from collections import Counter, deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from shardsmith import filesystems
from shardsmith.features import raw_pixels
from shardsmith.features.jpeg import Pixels
from shardsmith.media import checking, containers
from shardsmith.media.orientation import UPRIGHT, Orientation
from shardsmith.options import extras
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected

ENDINGS = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg")

# A playlist under a video's name could make FFmpeg open other files and URLs.
_OPTIONS = {"format_whitelist": "mov,mp4,avi,matroska,webm,mpeg,mpegts,mpegvideo", "protocol_whitelist": "file"}
_SLACK = 2  # headers often count a frame or two that hold no picture
_MILLISECOND = Fraction(1, 1000)


def is_video(path: str) -> bool:
    return path.lower().endswith(ENDINGS)


def require(path: str) -> None:
    extras.require("video", f"{shown(path)} is a video file, which")


class _FailingOnce:
    """FFmpeg reads on after a failure. PyAV raises only the last error, and prints a traceback for each other."""

    def __init__(self, file: Any) -> None:
        self.name, self.seek, self.tell = file.name, file.seek, file.tell
        self._file, self._has_failed = file, False

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._has_failed else self._file.read(size)
        except BaseException:
            self._has_failed = True
            raise


@contextlib.contextmanager
def _opened(path: str, **options: str) -> Iterator[Any]:
    """Yields the first video stream of a file."""
    import av

    # Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with (
            filesystems.open(path) as file,
            av.open(_FailingOnce(file), "r", container_options=_OPTIONS | options, **lenient) as container,
        ):
            if not container.streams.video:
                raise Rejected(path, "it has no video stream")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise Rejected(path, f"the video is cut short or damaged ({error.strerror})") from None


def frame_count(path: str) -> int:
    """Counts the frames in a file without decoding them, including any that an edit list hides."""
    with _opened(path, ignore_editlist="1") as stream:
        return sum(packet.size > 0 for packet in stream.container.demux(stream))


def raw_bytes(path: str, short_side: int | None, fps: float | None) -> int:
    """Returns about what the frames of a file take as raw pixels. It is 0 if the file will be rejected."""
    with contextlib.suppress(Rejected), _opened(path) as stream:
        if codec := stream.codec_context:
            seconds = (stream.container.duration or 0) / 1e6 or frame_count(path) / _rate(stream)
            size = codec.height, round(codec.width * (stream.sample_aspect_ratio or 1))
            count = seconds * fps if fps else frame_count(path)
            return round(count * raw_pixels.stored_bytes(*checking.scaled_size(size, short_side)))
    return 0


def frames(path: str, fps: float | None, counts: Counter[str] | None = None) -> Iterator[tuple[Pixels, int]]:
    """Yields RGB frames as a player displays them, each with the number of times that `fps` repeats it."""
    with _opened(path) as stream:
        if stream.codec_context is None:
            raise Rejected(path, "its codec is unknown")
        checking.check_size(path, stream.codec_context.height, stream.codec_context.width)
        stream.codec_context.options = {"err_detect": "explode", "max_pixels": str(2 * checking.MAX_PIXELS)}
        stream.codec_context.thread_count = 1  # the other cores have workers of their own
        aspect, orientation = stream.sample_aspect_ratio or 1, None
        timed = _decoded(path, stream)
        for frame, times in ((frame, 1) for frame, _ in timed) if fps is None else _at_rate(timed, stream, fps):
            width = max(round(frame.width * aspect), 1)
            checking.check_size(path, frame.height, width)
            if orientation is None:
                orientation = _orientation(frame)
                if counts is not None:
                    counts["stretched"] += width != frame.width
            yield orientation.apply(frame.to_ndarray(width=width, format="rgb24")), times


def _orientation(frame: Any) -> Orientation:
    """Reads the whole display matrix, because `frame.rotation` takes a mirror image for half a turn."""
    try:
        matrix = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # the frame also has a kind of side data that is newer than PyAV's list of them
        return Orientation.from_exif((1, 8, 3, 6)[round(frame.rotation / 90) % 4])
    return UPRIGHT if matrix is None else Orientation.from_display_matrix(bytes(matrix))


def _decoded(path: str, stream: Any) -> Iterator[tuple[Any, float]]:
    """Yields each frame with its time in seconds, and then checks that the file did not end early."""
    form = stream.container.format.name
    decoded = packets = ticks = 0
    # AVI stores only the times of packets. For these codecs, FFmpeg's guess at those of frames can be out of order.
    is_reordered = form == "avi" and stream.codec_context.name in ("h264", "hevc")
    packet_times: deque[float] = deque()
    for packet in stream.container.demux(stream):
        packets += packet.size > 0
        if form == "avi" and packet.size and packet.dts is not None:
            ticks = packet.dts + 1  # which counts dropped frames too, as the header does
            if is_reordered:
                packet_times.append(float(packet.dts * stream.time_base))
        pictures = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in pictures):
            raise Rejected(path, f"the video is cut short or damaged at frame {decoded + 1}")
        for frame in pictures:
            time = packet_times.popleft() if packet_times else frame.time
            yield frame, decoded / _rate(stream) if time is None else time
            decoded += 1
    if form == "avi" and ticks >= stream.frames > 0:
        return  # every frame is there, so careless sizes or a damaged index after them do no harm
    with io.BufferedReader(filesystems.open(path), 1 << 18) as file:  # or each small step could be a request to a store
        if not containers.is_whole(file, form):
            raise Rejected(path, f"the video is cut short or damaged: only {decoded:,} of its frames can be read")
    # An AVI header counts ticks of its time base, which can be many for each frame.
    if form != "avi" and packets < stream.frames - _SLACK and frame_count(path) < stream.frames - _SLACK:
        raise Rejected(path, f"the video is cut short: it has {decoded:,} of its {stream.frames:,} frames")


def _rate(stream: Any) -> float:
    return float(stream.average_rate or 25)


def _at_rate(timed: Iterator[tuple[Any, float]], stream: Any, fps: float) -> Iterator[tuple[Any, int]]:
    """Yields the frame that is on screen at each multiple of 1 / `fps` seconds, with how often in a row it is."""
    if (first := next(timed, None)) is None:
        return
    (showing, start), taken = first, 0
    since, shortest = start, math.inf
    rounding = float(_MILLISECOND) if stream.time_base == _MILLISECOND else 0  # as in Matroska

    def due(until: float) -> int:
        return math.ceil((until - start - rounding) * fps - 1e-3)

    for frame, time in timed:
        if due(time) > taken:
            yield showing, due(time) - taken
            taken = due(time)
        shortest = min(shortest, time - since) if time > since else shortest
        showing, since = frame, time
    # The header's rate says less about the last frame: it averages over pauses, and in AVI it counts ticks.
    last = shortest if shortest < math.inf else 1 / _rate(stream)
    if (times := max(due(since + last), 1) - taken) > 0:
        yield showing, times
