"""Lines that describe a version, for the summary of a conversion, for `inspect` and for notebooks."""

from shardsmith.messages import text_layout, wording
from shardsmith.store.manifest import Manifest


def splits(manifest: Manifest) -> list[str]:
    rows = []
    for name, split in manifest.splits.items():
        records, shards = wording.count(split.records, "record"), wording.count(len(split.shards), "shard")
        rows.append(["", name, records, f"{split.records / manifest.records:.1%}", shards, wording.size(split.bytes)])
    return text_layout.table(rows, right=(2, 3, 4, 5))


def skipped(manifest: Manifest) -> str:
    return f"Skipped lines or files that give no record, such as blank lines and headers: {manifest.skipped:,}."


def left_out(manifest: Manifest, output: str) -> list[str]:
    lines = []
    if manifest.rejected:
        lines.append(
            f"Rejected {wording.count(manifest.rejected, 'record')}. The Parquet files in {output}/rejects list them, "
            "and `shardsmith report` groups them by cause."
        )
    if manifest.skipped:
        lines.append(skipped(manifest))
    return lines


def features(manifest: Manifest, limit: int = 40) -> list[str]:
    rows = [["", wording.shorten(each.name, 40), each.role, each.describe()] for each in manifest.features[:limit]]
    lines = text_layout.table(rows)
    if (more := len(manifest.features) - limit) > 0:
        lines.append(f"  and {more:,} more")
    return lines
