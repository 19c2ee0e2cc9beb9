"""Raw pixels are PNGs to other programs, and give the batches that lossless images give."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import shardsmith
from shardsmith import reader
from shardsmith.store.blocks import Blocks
from shardsmith.tools.head import first_records
from shardsmith.tools.plan import measure

SIZES = [
    (1, 1),
    (32, 32),
    (104, 105),
    (105, 104),
    (300, 90),
    (70, 900),
    (260, 330),
    (200, 250),
    (15, 800),
    (16, 801),
    (17, 700),
]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def photos(folder, sizes=SIZES, first=0):
    random = np.random.default_rng(first)
    names = (f"c{i % 2}/{first + i}.png" for i in range(len(sizes)))
    return {
        n: save(folder / n, random.integers(0, 256, (*size, 3), np.uint8)) for n, size in zip(names, sizes, strict=True)
    }


def convert(source, out, **options):
    return shardsmith.convert(source, out, workers=1, **options)


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def by_source(path, name, view, **options):
    loader = reader.Loader(path, batch_size=3, views={name: view}, features=[name, "source"], **options)
    return {source: pixels for batch, _ in loader for source, pixels in zip(batch["source"], batch[name], strict=True)}


@pytest.mark.parametrize("options", [{}, {"layout": "packed"}, {"compression": "gzip"}, {"shard_size": "200kB"}])
def test_raw_images_give_the_batches_of_pngs(tmp_path, options):
    originals = photos(tmp_path / "in")
    raw = convert(shardsmith.Images(tmp_path / "in", pixels="raw"), tmp_path / "raw", **options).path
    plain = convert(shardsmith.Images(tmp_path / "in"), tmp_path / "plain").path
    for row in reader.open(raw).read().to_pylist():
        np.testing.assert_array_equal(decoded(row["image"]), originals[row["source"]])
    for view in (reader.Image(24, flip=True), reader.Image((150, 90), flip=True), reader.Image(128, True, fit="pad")):
        for training in (True, False):
            found, expected = (by_source(path, "image", view, training=training) for path in (raw, plain))
            np.testing.assert_equal(found, expected)


def test_only_the_rows_of_a_crop_are_read_and_they_are_checked(tmp_path, monkeypatch):
    photos(tmp_path / "in", [(2000, 100)])
    path, sizes = convert(shardsmith.Images(tmp_path / "in", pixels="raw"), tmp_path / "out").path, []
    read = Blocks.read_segments
    monkeypatch.setattr(Blocks, "read_segments", lambda *given: sizes.append(len((found := read(*given))[0])) or found)
    by_source(path, "image", reader.Image(64), training=False)
    assert sum(sizes) <= 9 * 16 * 306  # 100 rows of 306 bytes, in segments of 16
    [shard] = path.glob("shards/*")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.chmod(0o644)
    shard.write_bytes(data)
    with pytest.raises(shardsmith.DatasetError, match="fails its checksum"):
        by_source(path, "image", reader.Image(64), training=False)


def test_the_tools_and_the_next_night_work_on_raw_images(tmp_path):
    originals, source = photos(tmp_path / "in"), shardsmith.Images(tmp_path / "in", short_side=200, pixels="raw")
    path = convert(source, tmp_path / "out").path
    originals |= photos(tmp_path / "in", [(150, 150)], first=100)
    assert convert(source, path).records == {"train": len(originals)}
    shardsmith.compact(path)
    shardsmith.verify(path)
    shardsmith.plan(path, batch_size=2)
    shardsmith.report(path, tmp_path / "report.html")
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    shown = {row["source"]: row["image"] for row in first_records(str(path), None, 20, 0, (), None, None)}
    assert (shown["c0/6.png"]["height"], shown["c0/6.png"]["width"]) == (200, 254)
    expected = by_source(path, "image", view := reader.Image(80), training=False)
    shardsmith.Preprocessor(reader.Loader(path, views={"image": view})).save(tmp_path / "saved")
    prepare = shardsmith.Preprocessor.load(tmp_path / "saved")
    for name, pixels in expected.items():
        np.testing.assert_array_equal(prepare([tmp_path / "in" / name])["image"][0], pixels)


def test_one_source_or_a_donor_makes_all_images_raw_and_their_bytes_are_no_batch(tmp_path):
    photos(tmp_path / "a", [(200, 200)] * 2)
    photos(tmp_path / "b", [(200, 200)] * 2, first=2)
    sources = [shardsmith.Images(tmp_path / "a"), shardsmith.Images(tmp_path / "b", pixels="raw")]
    both = convert(sources, tmp_path / "both").path
    for path in (both, convert(sources[0], tmp_path / "new", schema_from=both).path):
        assert {len(data) for data in reader.open(path).read()["image"].to_pylist()} == {63 + 200 * 606}
    with pytest.raises(shardsmith.UsageError, match="raw pixels"):
        reader.Loader(both, views={"image": reader.Fill()})


def test_the_size_is_known_ahead_and_a_full_disk_stops_the_run(tmp_path, monkeypatch):
    photos(tmp_path / "in", [(300, 400)] * 4)
    source, usage = shardsmith.Images(tmp_path / "in", short_side=150, pixels="raw"), shutil.disk_usage(tmp_path)
    assert "take about 363.9 kB" in str(
        convert(source, tmp_path / "out", dry_run=True)
    )  # 4 x 150 x 200 x 3 and headers
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=300_000))
    with pytest.raises(shardsmith.DataError, match=r"has 300.0 kB free.*--allow disk-space"):
        convert(source, tmp_path / "out")
    assert not list(tmp_path.glob("out/**/*.tfrecord"))
    assert convert(source, tmp_path / "out", allow=["disk-space"]).published


@pytest.mark.parametrize("pixels", ["raw", None])
def test_plan_advises_raw_pixels_where_decoding_is_the_slowest_stage(tmp_path, monkeypatch, pixels):
    photos(tmp_path / "in")
    path = convert(shardsmith.Images(tmp_path / "in", pixels=pixels), tmp_path / "out").path
    monkeypatch.setattr(measure, "SECONDS", 0.01)
    monkeypatch.setattr(measure, "_stages", lambda _: {"fetch": 1.0, "views": 9.0})
    text = " ".join(str(shardsmith.plan(path, batch_size=2, measure=True)).split())
    assert ("--pixels raw" in text) == (pixels is None)


def test_an_image_that_is_too_wide_is_rejected(tmp_path):
    photos(tmp_path / "in", [(2, 21_845), (2, 21_844)])
    with pytest.raises(shardsmith.DataError, match="limit for raw pixels"):
        convert(shardsmith.Images(tmp_path / "in", pixels="raw"), tmp_path / "out")
    assert convert(shardsmith.Images(tmp_path / "in", pixels="raw"), tmp_path / "out", max_bad=1).rejected == 1


def test_png_frames_and_flow_keep_their_pixels_and_raw_clips_equal_theirs(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "in" / "class" / "video"
    frames = [save(folder / f"img_{i}.png", random.integers(0, 256, (45, 61, 3), np.uint8)) for i in range(5)]
    names = (f"flow_{axis}_{i}.png" for i in range(5) for axis in "xy")
    flows = [save(folder / name, random.integers(0, 256, (45, 61), np.uint8)) for name in names]
    paths = [
        convert(shardsmith.Frames(tmp_path / "in", flow=True, pixels=p), tmp_path / str(p)).path for p in ("raw", None)
    ]
    for path in paths:
        [row] = reader.open(path).read().to_pylist()
        np.testing.assert_equal([*map(decoded, row["frames"] + row["flow"])], frames + flows)
        [(whole, _)] = reader.Loader(path, views={"frames": reader.Clip(5, (45, 61))}, training=False)
        np.testing.assert_array_equal(whole["frames"][0], frames)
        np.testing.assert_array_equal(whole["flow"][0].transpose(0, 3, 1, 2).reshape(10, 45, 61), flows)
    for view in (reader.Clip(3, 32, flip=True, clips=6), reader.Clip(8, 8, [10, 30], flip=True, clips=6)):
        np.testing.assert_equal(*(list(reader.Loader(path, views={"frames": view})) for path in paths))
    source = shardsmith.Frames(tmp_path / "in", flow=True, pixels="raw")
    assert "take about 73.6 kB" in str(convert(source, tmp_path / "dry", dry_run=True))


@pytest.mark.parametrize("pixels", ["raw", None])
def test_clips_of_jpegs_and_pngs_in_one_video_have_the_same_box(tmp_path, pixels):
    picture = np.asarray(Image.radial_gradient("L").resize((320, 240)).convert("RGB"))
    for number, extension in enumerate(["jpg", "png", "png", "jpg"]):
        save(tmp_path / "in" / "class" / "video" / f"{number}.{extension}", picture)
    path = convert(shardsmith.Frames(tmp_path / "in", pixels=pixels), tmp_path / "out").path
    [(batch, _)] = reader.Loader(path, views={"frames": reader.Clip(4, 40, 50, flip=True, clips=4)})
    assert np.ptp(batch["frames"], axis=1).mean() < 2 < np.ptp(batch["frames"], axis=0).mean()
