"""`shardsmith.gc`, `shardsmith.compact` and `shardsmith.rollback`, and what they return."""

import numbers
import typing
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith.messages import wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.options import validation
from shardsmith.options.errors import OptionError
from shardsmith.options.model import LayoutName
from shardsmith.options.validation import StrPath
from shardsmith.store import history
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.history import GcResult


def gc(dataset: StrPath, *, keep_days: float = 7, keep_versions: int = 1, dry_run: bool = False) -> GcResult:
    """Deletes old versions and the files that only they use, and never a file that Shardsmith did not write.

    On a disk, it keeps any version that a reader has open. It deletes a file only if its name matches its hash, so
    it leaves a damaged file for you to remove.

        freed = shardsmith.gc("clicks", keep_days=30).bytes

    Args:
        dataset: The dataset's folder or URL.
        keep_days: Keep a version for this many days after the next one replaced it, because training may still read it.
        keep_versions: Always keep this many of the latest versions.
        dry_run: Delete nothing, and only report what would be deleted.
    """
    if not isinstance(keep_days, numbers.Real):
        raise OptionError("keep_days", f"expected a number, got {wording.shorten(repr(keep_days), 60)}.")
    if not (days := float(keep_days)) >= 0:
        raise OptionError("keep_days", f"expected 0 or more, got {days:g}.")
    kept = validation.whole_number("keep_versions", keep_versions)
    return history.collect(DatasetFolder(validation.path("dataset", dataset)), days, kept, dry_run=bool(dry_run))


@dataclass(frozen=True)
class CompactResult(CommandResult):
    """What `compact` did.

    Attributes:
        path: The dataset, as it was given.
        version: The current version afterwards.
        published: Whether a new version was published. It is False if there was nothing to merge or rewrite.
        layout, shards, bytes: The layout, the number of shards and their total size afterwards.
        previous_layout, previous_shards, previous_bytes: The same three figures before.
    """

    path: str
    version: int
    published: bool
    layout: str
    shards: int
    bytes: int
    previous_layout: str
    previous_shards: int
    previous_bytes: int

    def _lines(self) -> Iterator[str]:
        before, after = wording.count(self.previous_shards, "shard"), wording.count(self.shards, "shard")
        if not self.published:
            yield f"Nothing to merge: {self.path} stays at version {self.version}, with {before}."
        elif self.layout != self.previous_layout:
            yield (
                f"Published version {self.version} of {self.path} in the {self.layout} layout: {after} "
                f"({wording.size(self.bytes)}) instead of {before} ({wording.size(self.previous_bytes)})."
            )
        else:
            yield f"Published version {self.version} of {self.path}: {after} instead of {before}."


def compact(dataset: StrPath, *, layout: str | None = None, workers: int | None = None) -> CompactResult:
    """Publishes the same records, in the same order, in fewer shards or in another layout. It needs no input files.

    Merged tasks stay merged, so a later change to one input converts all inputs of its task again. Tasks that still
    have rows in a moving split are not merged. An adopted dataset is refused.

        shardsmith.compact("clicks", layout="packed")

    Args:
        dataset: The dataset's folder or URL.
        layout: "rows" or "packed" rewrites all shards in that layout. By default only small shards are merged.
        workers: The number of processes that write shards. The default is one for each core.
    """
    from shardsmith.conversion import compact as compaction  # `gc` and `rollback` start faster without the converter

    if layout is not None:
        validation.choice("layout", layout, typing.get_args(LayoutName))
    path, workers = validation.path("dataset", dataset), validation.optional_number("workers", workers)
    old, new = compaction.compact(DatasetFolder(path), workers, typing.cast(LayoutName | None, layout))
    after, before = ((each.layout, len(each.shards), sum(shard.bytes for shard in each.shards)) for each in (new, old))
    return CompactResult(path, new.version, new is not old, *after, *before)


@dataclass(frozen=True)
class RollbackResult(CommandResult):
    """What `rollback` did.

    Attributes:
        path: The dataset, as it was given.
        version: The current version afterwards.
        published: Whether a new version was published. It is False if `to` was the current version already.
        restored: The number of the earlier version whose records the dataset has now.
        records: The number of records in each split.
    """

    path: str
    version: int
    published: bool
    restored: int
    records: dict[str, int]

    def _lines(self) -> Iterator[str]:
        if not self.published:
            yield f"Nothing changed: {self.path} is already at version {self.version}."
            return
        yield (
            f"{self.path} is now at version {self.version}, a return to version {self.restored}, with "
            f"{wording.count(sum(self.records.values()), 'record')}. Fix the input files too, or the next conversion "
            "will bring the same data back."
        )


def rollback(dataset: StrPath, *, to: int | None = None) -> RollbackResult:
    """Publishes an earlier version again under the next version number. No version is changed or deleted.

        shardsmith.rollback("clicks", to=3)

    Args:
        dataset: The dataset's folder or URL.
        to: The version to go back to. By default, each call goes one version further back.
    """
    path, to = validation.path("dataset", dataset), validation.optional_number("to", to)
    new = history.roll_back(DatasetFolder(path), to)
    restored = new.restored_version if new.version != to else None
    records = {name: split.records for name, split in new.splits.items()}
    return RollbackResult(path, new.version, restored is not None, restored or new.version, records)
