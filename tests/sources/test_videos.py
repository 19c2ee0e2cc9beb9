"""Video files: whole ones of every container convert as they are displayed, and cut ones are rejects."""

import io
import itertools
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from movies import encode
from pictures import decoded, numbers_in, painted
from shardsmith import DataError, Frames
from shardsmith.media import video
from shardsmith.parsing.rejects import Rejected

FORMS = {
    "mkv": {"form": "matroska"},
    "live mkv": {"form": "matroska", "live": "1"},
    "webm": {"form": "webm", "codec": "libvpx"},
    "mp4": {"form": "mp4", "movflags": "faststart"},
    "fragmented mp4": {"form": "mp4", "movflags": "frag_keyframe+empty_moov+skip_trailer"},
    "avi": {"form": "avi"},
    "avi with reordered frames": {"form": "avi", "codec": "libx264"},
    "avi with a fine time base": {"form": "avi", "ticks": 600},
    "program stream": {"form": "mpeg", "codec": "mpeg2video"},
    "transport stream": {"form": "mpegts", "codec": "mpeg2video"},
}


@pytest.fixture
def read(tmp_path):
    def run(data, fps=None):
        (path := tmp_path / "video").write_bytes(data)
        return [pixels for pixels, times in video.frames(str(path), fps) for _ in range(times)]

    return run


def assert_shows(frames, numbers):
    """The codecs shift each picture's number by a little, so the steps between frames are compared too."""
    reds = np.array([frame[..., 0].mean() / 4 for frame in frames])
    np.testing.assert_allclose(reds, numbers, atol=1)
    np.testing.assert_allclose(np.diff(reds), np.diff(numbers), atol=0.9)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("fps", "wanted"), [(None, range(30)), (30, range(30)), (10, range(0, 30, 3))])
def test_a_whole_file_gives_its_frames(read, name, fps, wanted):
    assert_shows(read(encode(**FORMS[name]), fps), wanted)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "webm"])
def test_pauses_and_longer_audio_are_not_damage(read, name):
    numbers = [0, 1, 2, 3, 20, 21, 22, 50]
    assert numbers_in(read(encode(numbers=numbers, audio_seconds=4, **FORMS[name]))) == pytest.approx(numbers, abs=1)


@pytest.mark.parametrize("form", ["matroska", "mp4", "avi"])
def test_a_rate_repeats_the_frame_that_is_on_screen_during_a_pause(read, form):
    assert_shows(read(encode(form, [0, 1, 2, *range(12, 30)]), 10), [0, 2, 2, 2, *range(12, 30, 3)])


@pytest.mark.parametrize("name", FORMS)
def test_a_file_that_is_cut_anywhere_is_a_reject(read, name):
    data = encode(**FORMS[name])
    accepted = []
    for size in np.random.default_rng(0).integers(1, len(data), 40).tolist():
        try:
            accepted += [size] * (0 < len(read(data[:size])) < 30)
        except Rejected:
            continue
    # A stream that announces no total size can be cut between two packets, and is then a shorter whole stream.
    assert len(accepted) <= (1 if name in ("live mkv", "program stream", "transport stream") else 0)


@pytest.mark.parametrize("name", ["mkv", "webm", "mp4", "avi"])
def test_a_cut_between_frames_and_a_preallocated_download_are_rejects(read, name):
    data = encode(**FORMS[name])
    with av.open(io.BytesIO(data.replace(b"\xe9\xff", b"??", 1))) as container:
        end = data.index(last := bytes(list(container.demux())[27])) + len(last)
    for damaged in (data[:end], data[:end].ljust(len(data), b"\0")):
        with pytest.raises(Rejected):
            read(damaged)


@pytest.mark.parametrize("name", ["mkv", "mp4", "fragmented mp4", "avi", "avi with a fine time base", "program stream"])
@pytest.mark.parametrize("more", [b"appended by a camera", bytes(101)])
def test_bytes_after_a_whole_file_are_ignored(read, name, more):
    assert len(read(encode(**FORMS[name]) + more)) == 30


def test_an_avi_whose_last_frame_is_held(read):
    data = bytearray(encode("avi", ticks=600))
    struct.pack_into("<I", data, data.index(b"strh") + 40, 600)  # a whole second, where the last frame begins at 580
    assert len(read(data)) == len(read(data + bytes(101))) == 30


def test_an_edit_list_hides_frames(read):
    data = bytearray(encode("mp4", range(60)))
    at = data.index(b"elst") + 12
    scale = struct.unpack_from(">I", data, data.index(b"mdhd") + 16)[0]
    struct.pack_into(">II", data, at, 500, scale * 25 // 30)  # half a second, from frame 25
    assert_shows(read(data), range(25, 40))


def with_matrix(data, a, b, c, d):
    data, one = bytearray(data), 1 << 16
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a * one, b * one, 0, c * one, d * one)
    return data


@pytest.mark.parametrize(("swaps", "first", "second"), list(itertools.product((False, True), (1, -1), (1, -1))))
def test_every_rotation_and_mirror_is_applied(read, swaps, first, second):
    a, b, c, d = (0, first, second, 0) if swaps else (first, 0, 0, second)
    data = encode("mp4", [9])
    [plain], [turned] = read(data), read(with_matrix(data, a, b, c, d))
    y, x = np.mgrid[:48, :64]
    across, down = a * x + c * y, b * x + d * y
    np.testing.assert_array_equal(turned[down - down.min(), across - across.min()], plain)


@pytest.mark.parametrize("form", ["mp4", "matroska", "avi"])
def test_pixels_are_made_square(build, tmp_path, form):
    (tmp_path / "wide.mp4").write_bytes(encode(form, [9], aspect=Fraction(3, 2)))
    result = build(Frames(tmp_path / "wide.mp4"))
    assert np.abs(decoded(result.columns["frames"][0][0]) - decoded(painted(9, 48, 96)).astype(int)).mean() < 5
    assert "1 video with non-square pixels" in result.notes


def test_pixels_are_made_square_before_the_rotation(read):
    assert read(with_matrix(encode("mp4", [9], aspect=Fraction(2)), 0, 1, -1, 0))[0].shape == (128, 48, 3)


def test_a_cut_file_stops_the_conversion(build, tmp_path):
    data = encode("matroska")
    (tmp_path / "cut.mkv").write_bytes(data[: len(data) // 2])
    with pytest.raises(DataError, match=r"cut\.mkv: the video is cut short"):
        build(Frames(tmp_path / "cut.mkv"))
