"""`shardsmith.export`: writes a version as another tool expects it, with one Example for each row.

Shards of the `rows` layout are linked where that is possible, and copied otherwise. Packed shards are rewritten.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import xxhash

from shardsmith.conversion.workers import progress
from shardsmith.filesystems import os_errors
from shardsmith.kernels import arrays
from shardsmith.layouts.catalog import LAYOUTS
from shardsmith.layouts.rows import RowsLayout
from shardsmith.messages import text_layout, wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.options import paths, validation
from shardsmith.options.errors import UsageError
from shardsmith.records.streaming import LongRecord
from shardsmith.store.blocks import Blocks, Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest, Shard
from shardsmith.tools import inspection, tfds
from shardsmith.tools.model_garden import ModelGardenWriter


@dataclass(frozen=True)
class ExportResult(CommandResult):
    """What `export` wrote.

    Attributes:
        dataset: The dataset, as it was given.
        path: The folder that was written, as it was given.
        format: "tfds", "dali" or "model-garden".
        version: The version that was exported.
        linked: The number of shards that are links, and take no disk space.
        copied: The number of shards that were copied or rewritten.
        notes: Sentences on the names and features that had to change for the other tool.
    """

    dataset: str
    path: str
    format: str
    version: int
    linked: int
    copied: int
    notes: tuple[str, ...]

    def _lines(self) -> Iterator[str]:
        shards = f"{wording.count(self.linked, 'shard')} linked, {self.copied:,} copied"
        yield f"Exported version {self.version} of {self.dataset} to {self.path}: {shards}."
        yield from self.notes
        if self.format == "tfds":
            path = text_layout.literal(self.path)
            yield f"import tensorflow_datasets as tfds; builder = tfds.builder_from_directory({path})"


def export(
    dataset: validation.StrPath, destination: validation.StrPath, format: str, *, version: int | None = None
) -> ExportResult:
    """Writes all of a version for TensorFlow Datasets, DALI or Model Garden, or raises and removes what it wrote.

        shardsmith.export("clicks", "for_tfds", format="tfds")

    In TFDS, the dataset is named after its folder, and version N is N.0.0. Its features are:

    - A scalar `Tensor` for a number, boolean, id or bytes. A timestamp is int64 microseconds.
    - `Text` for text, and a `ClassLabel` with its names for a class.
    - A `Sequence` for a list or frames, and a `Tensor` of any length for tokens.
    - A dict of `indices` and, unless the feature is binary, `values` for a sparse row.

    For DALI, each shard is `SPLIT-00000-of-00008.tfrecord`, and its `.idx` has a line `offset size` for each record.

    Args:
        dataset: The dataset's folder or URL.
        destination: A new or empty local folder.
        format: "tfds", "dali" or, for images, "model-garden".
        version: Export this earlier version instead of the current one.
    """
    validation.choice("format", format, ("tfds", "dali", "model-garden"))
    dataset, destination = validation.path("dataset", dataset), validation.path("destination", destination)
    folder, manifest = inspection.open_version(dataset, version)
    notes: list[str] = []
    with os_errors.explained(destination):
        linked = _write(folder, manifest, destination, format, notes)
    copied = len(manifest.shards) - linked
    return ExportResult(dataset, destination, format, manifest.version, linked, copied, tuple(notes))


def _write(folder: DatasetFolder, manifest: Manifest, destination: str, format: str, notes: list[str]) -> int:
    """Writes the files, and returns the number of shards that it could link."""
    root = paths.local(destination, "Export to a local folder, and upload that.")
    if os.path.lexists(root) and (not os.path.isdir(root) or os.listdir(root)):
        raise UsageError(f"{root} is not a new or empty folder. Nothing was changed.")
    folder.check_sizes(manifest.shards)
    linked, made, split_bytes = 0, list[Path](), dict.fromkeys(manifest.splits, 0)
    sizes: Iterable[Ints]  # of a shard's records, in parts

    def new(name: str) -> Path:
        made.append(Path(root, name))
        return made[-1]

    for_tfds = tfds.TfdsFiles(folder, manifest, notes) if format == "tfds" else None
    for_garden = ModelGardenWriter(folder, manifest, notes) if format == "model-garden" else None
    os.makedirs(root, exist_ok=True)
    try:
        with progress.bar("Exporting", sum(shard.bytes for shard in manifest.shards)) as bar:
            for name, split in manifest.splits.items():
                for number, shard in enumerate(split.shards):
                    place = f"{number:05d}-of-{len(split.shards):05d}"
                    target = new(for_tfds.shard_name(name, place) if for_tfds else f"{name}-{place}.tfrecord")
                    if for_garden:
                        for_garden.write(Blocks(folder, [shard]), target)
                    elif not LAYOUTS[manifest.layout].has_row_records:
                        sizes = _write_rows(Blocks(folder, [shard]), manifest, target)
                    else:
                        sizes = _record_sizes(folder, shard)
                        if _link(folder, shard, target):
                            linked += 1
                        else:
                            _copy(folder, shard, target)
                    if format == "dali":
                        _write_dali_index(sizes, new(f"{name}-{place}.idx"))
                    split_bytes[name] += target.stat().st_size
                    bar.update(shard.bytes)
        metadata = for_tfds.files(split_bytes) if for_tfds else for_garden.files() if for_garden else ()
        for name, text in metadata:
            new(name).write_text(text, "utf-8")
    except BaseException:
        for path in made:
            with contextlib.suppress(OSError):
                path.unlink()
        raise
    return linked


def _link(folder: DatasetFolder, shard: Shard, target: Path) -> bool:
    """A hard link outlives `gc`. An adopted shard is a link itself, to a file that is not ours to touch."""
    if shard.unpacked_bytes or not folder.filesystem.is_local:
        return False
    try:
        if os.path.islink(path := folder.locate(shard)):
            target.symlink_to(os.path.realpath(path))
        else:
            target.hardlink_to(path)
    except OSError:  # another file system, or one without links
        return False
    return True


def _copy(folder: DatasetFolder, shard: Shard, target: Path) -> None:
    """Neither tool reads gzip, so compressed shards are decompressed, which also checks them."""
    hasher = xxhash.xxh3_128()
    with target.open("xb") as file:
        for data in Blocks(folder, [shard]).stream(0, 0, shard.plain_bytes):
            hasher.update(data.data)
            file.write(data.data)
    if not shard.unpacked_bytes and hasher.hexdigest() != shard.hash:
        raise folder.damaged(shard, "its hash differs from the manifest's")


def _write_rows(blocks: Blocks, manifest: Manifest, target: Path) -> list[Ints]:
    """Writes the rows of a packed shard as one Example each, and returns the sizes of those records."""
    encoder, sizes = RowsLayout(manifest.features), []
    with target.open("xb") as file:
        for fetched in blocks.scan(manifest.decoder()):
            encoder.bind(fetched.stored(), count := len(fetched.starts))
            for part in encoder.encode(np.arange(count)):
                if isinstance(part, LongRecord):
                    part.write(file.write)
                    sizes.append(np.array([part.size]))
                else:
                    file.write(part[0].data)
                    sizes.append(np.diff(part[1], prepend=0))
    return sizes


def _record_sizes(folder: DatasetFolder, shard: Shard) -> Iterator[Ints]:
    blocks = Blocks(folder, [shard])
    for fetched in blocks.scan(RowsLayout(())):
        chosen, starts = fetched.chosen, fetched.starts
        held = blocks.held[chosen]  # in which a long record is only its stub
        offsets = starts + np.repeat(blocks.offset[chosen] - (np.cumsum(held) - held), blocks.records[chosen])
        yield np.diff(offsets, append=blocks.offset[chosen[-1]] + blocks.size[chosen[-1]])


def _write_dali_index(record_sizes: Iterable[Ints], target: Path) -> None:
    """Each record has a line with its offset and its size, framing included."""
    with target.open("xb") as file:
        done = 0
        for sizes in record_sizes:
            offsets, done = done + np.cumsum(sizes) - sizes, done + int(sizes.sum())
            table = pa.Table.from_arrays([arrays.from_ints(offsets), arrays.from_ints(sizes)], ["offset", "size"])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, delimiter=" "))
