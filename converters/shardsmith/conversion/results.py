"""What a task has produced, and under which conditions that still holds."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import pydantic

from shardsmith.conversion.compressed_mapping import MANY_COLUMNS, CompressedMapping
from shardsmith.features.statistics import Statistics
from shardsmith.parsing.rejects import Reject
from shardsmith.store.manifest import File, LargeFile, Shard, Stored
from shardsmith.transforms.time_ranges import TimeRanges

_STATISTICS = pydantic.TypeAdapter(dict[str, Statistics])


def _as_statistics(values: object) -> dict[str, Statistics]:
    return _STATISTICS.validate_python(values)


def _held_statistics(statistics: Mapping[str, Statistics]) -> Mapping[str, Statistics]:
    if len(statistics) < MANY_COLUMNS:
        return statistics
    return CompressedMapping(_STATISTICS.dump_python(dict(statistics), exclude_defaults=True), _as_statistics)


def _held_report(report: Mapping[str, Any]) -> Mapping[str, Any]:
    return report if len(report.get("columns", ())) < MANY_COLUMNS else CompressedMapping(report, dict)


@pydantic.WrapSerializer
def _expanded(value: object, handler: pydantic.SerializerFunctionWrapHandler) -> Any:
    return value.as_json() if isinstance(value, CompressedMapping) else handler(value)


class SplitOutput(Stored):
    """What a task made of one split."""

    shards: tuple[Shard, ...]
    statistics: Annotated[Mapping[str, Statistics], pydantic.AfterValidator(_held_statistics), _expanded]
    records: list[int]  # by piece


class StoredLog(Stored):
    """A file with the rows that the `--lags` of later rows can need."""

    file: LargeFile
    split: str | None = None  # that its inputs are bound to
    is_cut: bool = False  # whether all series have a gap before it
    piece: int = 0  # the place in its task from which it numbers the pieces


class ResultConditions(Stored):
    """What a result depends on besides its inputs. It is reused only while all of this still holds."""

    basis: str  # a digest of the schema's form and the data options
    reports: list[Annotated[Mapping[str, Any], pydantic.AfterValidator(_held_report), _expanded]]  # of its readers
    unlabelled: dict[str, bool]  # by the splits that its pieces can reach
    vocabularies: dict[str, str]  # by feature, the hash of the vocabulary or classes
    times: TimeRanges | None = None  # where splits begin at some time
    history: str | None = None  # with --lags, a digest of the logs of all tasks before it


class TaskResult(Stored):
    """The files, counts and statistics that a task has produced."""

    key: str
    conditions: ResultConditions
    refuted: bool = False  # it found the schema wrong, and kept only its report
    digests: dict[str, str] = {}  # noqa: RUF012  # of the inputs that came without one, until they are published
    outputs: dict[str, SplitOutput] = {}  # noqa: RUF012
    rejected: list[int] = []  # noqa: RUF012  # by piece
    skipped: list[int] = []  # noqa: RUF012
    rejects: tuple[File, ...] = ()
    first_rejects: tuple[Reject, ...] = ()
    logs: tuple[StoredLog, ...] = ()
    packed_row_bytes: float | None = pydantic.Field(None, exclude=True)  # an estimate for the summary, never stored

    def shards(self) -> list[Shard]:
        return [shard for output in self.outputs.values() for shard in output.shards]

    def small_files(self) -> list[File]:
        indexes = (file for shard in self.shards() for file in shard.index_files)
        return [*indexes, *self.rejects, *(log.file for log in self.logs)]

    @property
    def will_move(self) -> bool:
        """Whether `--split-last` holds out some of its rows, which later nights will take to another split."""
        times = self.conditions.times
        return bool(times and times.clusters and times.is_held_out)

    def could_gain(self, feature: str) -> bool:
        """Whether more entries in the feature's vocabulary or classes could change this result."""
        found = [output.statistics[feature] for output in self.outputs.values()]
        is_class = not found or found[0].classes is not None
        return any(self.rejected) if is_class else any(statistics.unknown for statistics in found)


def merged_statistics(outputs: Iterable[SplitOutput]) -> dict[str, Statistics]:
    """Returns the statistics of each feature over those outputs that have it."""
    merged: dict[str, Statistics] = {}
    for output in outputs:
        for name, statistics in output.statistics.items():
            merged[name] = merged[name].merge(statistics) if name in merged else statistics
    return merged


_RESULTS = pydantic.TypeAdapter(list[TaskResult])


def to_json(results: list[TaskResult]) -> bytes:
    # The standard library can write a path that is not valid UTF-8.
    return json.dumps(_RESULTS.dump_python(results, exclude_defaults=True), separators=(",", ":")).encode()


def from_json(data: bytes) -> list[TaskResult]:
    return _RESULTS.validate_python(json.loads(data))
