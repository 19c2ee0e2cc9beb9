"""`shardsmith.verify`: reads all of a version, and reports the files that differ from what was written."""

import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from shardsmith.conversion import repair as repairing
from shardsmith.conversion.workers import progress
from shardsmith.filesystems import hash_of
from shardsmith.messages import wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.options import validation
from shardsmith.options.errors import DamagedFile, DatasetError, OptionError
from shardsmith.records import checksum, framing
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File, Manifest, Shard
from shardsmith.system import resources

_STEP_BYTES = 4 << 20


@dataclass(frozen=True)
class VerifyResult(CommandResult):
    """What `verify` found. It is true if the version is sound, and false if a file is still damaged.

    Attributes:
        ok: Whether no file is damaged, or all damaged files were repaired.
        version: The version that was checked.
        records: The number of records in it.
        damaged: The first fault of each file that is still damaged, by its path inside the dataset.
        repaired: The paths of the files that were written again.
        notes: The faults that were found, including repaired ones, and what to do about those that remain.
    """

    ok: bool
    version: int
    records: int
    damaged: dict[str, str]
    repaired: tuple[str, ...]
    notes: tuple[str, ...] = field(repr=False)

    def __bool__(self) -> bool:
        return self.ok

    def _lines(self) -> list[str]:
        return [*self.notes, self._verdict()]

    def _verdict(self) -> str:
        state = f"has {wording.count(len(self.damaged), 'damaged file')}"
        if self.ok:
            state = f"is sound: {wording.count(self.records, 'record')}"
        repaired = f" Repaired {wording.count(len(self.repaired), 'file')}." if self.repaired else ""
        return f"Version {self.version} {state}.{repaired}"


def verify(
    dataset: validation.StrPath, *, repair: bool = False, version: int | None = None, workers: int | None = None
) -> VerifyResult:
    """Checks every byte of a version, and returns all damaged files. It writes nothing unless `repair` is true.

        result = shardsmith.verify("clicks")
        if not result.ok:
            print(result.damaged)

    Damaged files do not raise an error. A dataset whose manifest cannot be read raises `DatasetError`.

    Args:
        dataset: The dataset's folder or URL.
        repair: Rewrite damaged files from the original inputs, which must be unchanged. The version stays the same.
            Inputs that were moved together with the dataset are found. A file must get exactly its original bytes,
            so this fails for data in memory, your own function or kind, or shards that another release wrote
            differently. Compressed shards need the same release of `isal` on the same kind of CPU.
        version: Check this earlier version instead of the current one.
        workers: The number of processes that rewrite shards. The default is one for each core.
    """
    version, workers = validation.optional_number("version", version), validation.optional_number("workers", workers)
    if repair and version:
        raise OptionError("version", "only the current version can be repaired. Leave out the version or the repair.")
    folder = DatasetFolder(validation.path("dataset", dataset))
    repaired = repairing.restore_manifests(folder) if repair else []
    manifest = folder.open_version(version)
    found = problems(folder, manifest)
    faults = {file.path: problem for file, problem in found.items()}
    if problem := copy_problem(folder, manifest):
        faults[f"versions/{manifest.version}.json"] = problem
    notes = [error.finding if repair and isinstance(error, DamagedFile) else str(error) for error in faults.values()]
    reason = "Only unchanged inputs give the same bytes again."
    if any(file in manifest.rejects for file in found):
        reason += " A rejects file also differs if another release worded its reasons differently."
    if repair and found:
        try:
            repaired += [file.path for file in repairing.repair(folder, list(found), workers)]
        except repairing.CannotRepair as error:
            reason = str(error)
    damaged = {path: str(error) for path, error in faults.items() if path not in repaired}
    if damaged and repair:
        left = [file for file in found if file.path in damaged]
        notes += [f"Could not repair {wording.listing(damaged, 3)}. {reason}", repairing.advice(folder, manifest, left)]
    return VerifyResult(not damaged, manifest.version, manifest.records, damaged, tuple(repaired), tuple(notes))


def problems(folder: DatasetFolder, manifest: Manifest) -> dict[File, DatasetError]:
    """Returns the first fault of each damaged file."""
    files = list(dict.fromkeys(manifest.files()))
    with contextlib.suppress(DatasetError):  # a damaged list of further files is among those above
        files = folder.files(manifest)
    found, bar = {}, progress.bar("Verifying", sum(file.bytes for file in files))
    with bar, ThreadPoolExecutor(resources.cpu_count()) as pool:
        # An interruption closes this iterator, which cancels the files that have not begun.
        for file, problem in zip(files, pool.map(lambda file: _problem(folder, manifest, file), files), strict=True):
            bar.update(file.bytes)
            if problem:
                found[file] = problem
    return found


def copy_problem(folder: DatasetFolder, manifest: Manifest) -> DatasetError | None:
    """Returns what is wrong with the manifest's copy in `versions/`, which serves as its checksum."""
    try:
        folder.manifest_at(folder.version_path(manifest.version))
    except DatasetError as error:
        return error
    return None


def _problem(folder: DatasetFolder, manifest: Manifest, file: File) -> DatasetError | None:
    try:
        folder.check_sizes([file])
        if isinstance(file, Shard) and not _problem(folder, manifest, file.index):
            _check_records(Blocks(folder, [file], [f.name for f in manifest.features if f.can_be_long]), manifest)
        if hash_of(folder.locate(file)) != file.hash:
            raise folder.damaged(file, "its hash differs from the manifest's")
    except DatasetError as error:
        return copy.copy(error)  # without its traceback, which holds the blocks that were read
    return None


def _check_records(blocks: Blocks, manifest: Manifest) -> None:
    is_whole = (blocks.offset == np.cumsum(blocks.size) - blocks.size).all()
    if not is_whole or any(len(lengths) != blocks.first[-1] for lengths in blocks.lengths.values()):
        raise blocks.folder.damaged(blocks.shards[0], "its index does not cover it")
    for fetched in blocks.scan(manifest.decoder()):
        fetched.decode()
    for block in np.flatnonzero(blocks.is_long).tolist():
        _check_long(blocks, block)


def _check_long(blocks: Blocks, block: int) -> None:
    """Checks a long record in parts, because it may not fit in memory."""
    offset, size = int(blocks.offset[block]), int(blocks.size[block])
    start, end, crc = offset + framing.HEADER, offset + size - framing.FOOTER, 0
    for data in blocks.stream(0, start, end):
        crc = checksum.extend(data, crc)
    [header], [footer] = blocks.stream(0, offset, start), blocks.stream(0, end, offset + size)
    is_sound = header.tobytes() == checksum.header(end - start) and footer.tobytes() == checksum.masked(crc)
    if not is_sound or framing.chain(footer, np.array([len(footer)]), 0) != blocks.digest[block]:
        raise blocks.damaged(block, 0, "fails its checksum")
    for name, segments in blocks.segments.items():
        for some in np.array_split(segments.of_block(block), size // _STEP_BYTES + 1):
            blocks.read_segments(name, some)
