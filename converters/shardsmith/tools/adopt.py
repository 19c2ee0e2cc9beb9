"""Publishes TFRecord files that another program wrote as a dataset. It only ever reads them.

One pass over all files infers the features. A second decodes them as the reader will, and makes the indexes.
"""

import fnmatch
import functools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from shardsmith import filesystems
from shardsmith.conversion.commit import assemble, row_origins, scaling
from shardsmith.conversion.commit.version import publish_version
from shardsmith.conversion.context import explaining
from shardsmith.conversion.execution.shards import ShardOptions, ShardWriter
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.provenance import InputRow, TaskRecord, stored_path, to_rows
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.published_splits import PublishedSplits
from shardsmith.conversion.results import SplitOutput
from shardsmith.conversion.summary import Summary, summarize
from shardsmith.conversion.workers import progress
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.split_folders import SplitContext
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.layouts.rows import RowsLayout
from shardsmith.messages import wording
from shardsmith.options import validation
from shardsmith.options.adoption import ADOPTED, Adoption
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Doubt, Note, enforce
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.validation import StrPath
from shardsmith.store import publish, source_names
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Split
from shardsmith.store.staging import Staging
from shardsmith.system import resources
from shardsmith.tools import external_records
from shardsmith.tools.infer_features import FeatureInference

T = TypeVar("T")
Chunks = Iterator[external_records.RecordChunk]

_NAME = re.compile(r"(?is).*\.(tfrec|tfr|(tf[-_]?)?records?)([-_][0-9]+(-of-[0-9]+)?)?(\.gz|\.gzip)?")
_NUMBERED = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})([^/]*)", re.DOTALL)
_MAX_THREADS = 16


@dataclass(frozen=True)
class _AdoptedFile:
    """An adopted file with its shards. They are the file itself if it `is_in_place`, and otherwise copies."""

    input: Input
    output: SplitOutput | None  # None for a file without records
    is_in_place: bool

    @property
    def hash(self) -> str:
        return self.output.shards[0].hash if self.output else ""


def adopt(
    paths: StrPath | Sequence[StrPath] | Mapping[str, StrPath | Sequence[StrPath]],
    output: StrPath,
    *,
    label: str | None = None,
    exclude: Sequence[str] = (),
    on_missing: str = "fail",
    allow: Sequence[str] = (),
    refit: bool = False,
) -> Summary:
    """Publishes TFRecord files that another tool wrote as a dataset, and never changes those files.

        shardsmith.adopt({"train": "train-*.tfrecord", "val": "val.tfrecord"}, "adopted", label="clicked")

    Each call reads all files twice, and publishes a new version if anything differs. A key that never holds a list
    becomes no feature. Keras refuses "/" in a name, so `keras_inputs` leaves the input of such a key unnamed, which
    works but causes a warning.

    Args:
        paths: Files, folders or globs of `tf.train.Example` records, plain or gzip. A dict gives them by split.
        output: A new or empty folder, or an adopted dataset to update. It links to plain local files, so keep them.
        label: The key to predict. Either all records of a split must have it, or none.
        exclude: The keys to leave out, as names or globs.
        on_missing: What to do if a file of the previous version is not among `paths`: "fail" or "drop".
        allow: The named checks to accept. The error of a failed check gives its name.
        refit: Compute the figures of `Standardize` and `Quantiles` again. They are otherwise frozen.

    Returns:
        The same summary as `convert`.
    """
    options = Adoption(paths=paths, label=label, exclude=exclude, on_missing=on_missing, allow=allow, refit=refit)
    folder = DatasetFolder(output := validation.path("output", output))
    started = time.perf_counter()
    notes: list[Note] = []
    with explaining(folder):
        found = _find(options, folder, notes)
        with publish.writing(folder) as staging:
            if (published := PublishedVersion.find(folder)) and published.kind != ADOPTED:
                raise UsageError(
                    f"{folder.root} is a converted dataset of kind {published.kind}. Choose another folder."
                )
            features = _features(options, found, notes)
            enforce(notes, options.allow)
            done = list(_each("Indexing", found, functools.partial(_index, features, staging)))
            rows = [InputRow(stored_path(e.input.path), *e.input[1:3], end=e.input.size, hash=e.hash) for e in done]
            earlier = to_rows(published.provenance.of_task("")) if published else []
            if published and options.on_missing == "fail":
                _check_none_is_gone(published.manifest.version, earlier, rows)
                enforce(_shrunk(published, done), options.allow)
            splits = _splits(done, next((feature for feature in features if feature.role == "label"), None))
            _link(folder, staging, done)
            before = published and (published.manifest.features, published.manifest.splits, earlier)
            is_same = before == (tuple(features), splits, rows)
            if published and is_same and scaling.is_current(published, None, refit=options.refit):
                publish.refresh(folder, staging, (new := published).manifest)
            else:
                new = publish_version(
                    staging,
                    published,
                    [TaskRecord("", None, rows)],
                    origin="adoption",
                    recipe={"sources": [options.model_dump(mode="json", include={"kind", "label", "exclude"})]},
                    features=tuple(features),
                    vocabularies={},
                    spelling=Spelling(),
                    splits=splits,
                    frozen_scaling=scaling.frozen(None if options.refit else published, features, splits, staging),
                    arrivals=row_origins.of_adoption(published, splits, staging),
                    skipped=0,
                    notes=notes + _storage_notes(done),
                    doubts=assemble.limited_doubts(notes),
                )
    return summarize(output, (published, new), started, new.manifest.notes, tasks=len(found), tasks_run=len(found))


def _link(folder: DatasetFolder, staging: Staging, done: Sequence[_AdoptedFile]) -> None:
    """Links to the adopted files. A hard link would change the original's status, so the links are symbolic."""
    links = {folder.locate(e.output.shards[0]): e.input.path for e in done if e.output and e.is_in_place}
    for path, original in links.items():
        (draft := staging.scratch()).symlink_to(os.path.realpath(original))
        folder.filesystem.move(str(draft), path)
    if links:
        folder.filesystem.sync(f"{folder.root}/shards")


def _find(options: Adoption, folder: DatasetFolder, notes: list[Note]) -> list[Input]:
    finder = InputFinder(notes, splits=SplitContext(PublishedSplits(folder)))
    listed = finder.files(options, lambda path: bool(_NAME.fullmatch(os.path.basename(path))))
    named = finder.with_named_splits(finder.in_order((input, options) for input in listed))
    found = [input._replace(split=input.split or "train") for input, _ in named]
    numbers: dict[tuple[str, str, str], set[int]] = {}
    for input in found:
        if os.path.realpath(input.path).startswith(os.path.join(os.path.realpath(folder.root), "")):
            raise UsageError(f"{shown(input.path)} is inside the output folder. Choose another output.")
        if shard := _NUMBERED.fullmatch(input.path):
            numbers.setdefault((shard[1], shard[3], shard[4]), set()).add(int(shard[2]))
    for (start, count, end), there in numbers.items():
        if len(there) < int(count):
            pattern = f"{shown(start)}-?????-of-{count}{wording.printable(end)}"
            cause = f"Only {len(there):,} of the files {pattern} would be adopted."
            notes.append(Doubt("missing-shards", cause, "Add the others."))
    return found


def _each(title: str, found: Sequence[Input], job: Callable[[Input, Chunks], T]) -> Iterator[T]:
    """Runs a job over the records of each file, in threads, because the work does not hold the GIL."""
    stop = threading.Event()

    def chunks(input: Input) -> Chunks:
        for chunk in external_records.chunks(input.path):
            if stop.is_set():
                raise InterruptedError
            yield chunk
        input.check_unchanged()

    with (
        progress.bar(title, sum(input.size for input in found)) as bar,
        ThreadPoolExecutor(min(resources.cpu_count(), _MAX_THREADS)) as pool,
    ):
        try:
            for input, made in zip(found, pool.map(lambda input: job(input, chunks(input)), found), strict=True):
                bar.update(input.size)
                yield made
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _count(_: Input, chunks: Chunks) -> FeatureInference:
    seen = FeatureInference()
    for chunk in chunks:
        seen.add(chunk)
    return seen


def _features(options: Adoption, found: Sequence[Input], notes: list[Note]) -> list[Feature]:
    seen = FeatureInference()
    for each in _each("Inferring", found, _count):
        seen.merge(each)
    if not seen.names:
        raise DataError("the files hold no record with a feature, so nothing was published.")
    names, left_out = seen.names, set()
    for pattern in options.exclude:
        if not (named := {name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)}):
            raise UsageError(f"--exclude: there is no key {wording.quote(pattern)}. {wording.choices(pattern, names)}")
        left_out |= named
    features = seen.features(left_out)
    known = [feature.name for feature in features]
    if untyped := sorted(set(names) - set(known) - left_out):
        notes.append(f"Left out {wording.listing(untyped)}: no record has a typed list for it, so its type is unknown.")
    if not features:
        raise DataError("no key with values is left, so nothing was published.")
    if options.label is None:
        return features
    if options.label not in known:
        raise UsageError(
            f"--label: there is no feature {wording.quote(options.label)}. {wording.choices(options.label, known)}"
        )
    if (label := features[place := known.index(options.label)]).element.dtype.hasobject:
        notes.append(
            f"The label {wording.quote(label.name)} stays {label.element.type}, because adopting changes no record. "
            "Turn it into ids with keras.layers.StringLookup."
        )
    features[place] = label.model_copy(update={"role": "label"})
    return features


def _index(features: Sequence[Feature], staging: Staging, input: Input, chunks: Chunks) -> _AdoptedFile:
    """Indexes a file. It is copied if it is compressed, which rules out seeking, or if it cannot be linked to."""
    is_compressed = external_records.compression(input.path) is not None
    is_in_place = not is_compressed and filesystems.of(input.path).is_local and staging.filesystem.is_local
    size = input.size if is_in_place else DataOptions.model_fields["shard_size"].default
    writer = ShardWriter(staging, ShardOptions(size, "gzip" if is_compressed else None), (), keep=not is_in_place)
    layout, gatherers = RowsLayout(features), [feature.gatherer() for feature in features]
    try:
        for chunk in chunks:
            for columns in chunk.columns(layout):
                for gatherer, column in zip(gatherers, columns, strict=True):
                    gatherer.add(column, arrays.present(column), len(column))
            writer.write(chunk.data, chunk.bounds[1:])
        shards = tuple(writer.finish())
    finally:
        writer.discard()
    found = {feature.name: each.result() for feature, each in zip(features, gatherers, strict=True)}
    return _AdoptedFile(
        input, SplitOutput(shards=shards, statistics=found, records=[]) if shards else None, is_in_place
    )


def _check_none_is_gone(version: int, earlier: Sequence[InputRow], rows: Sequence[InputRow]) -> None:
    paths, hashes = {row.path for row in rows}, {"", *(row.hash for row in rows)}
    if gone := [row.path for row in earlier if row.path not in paths and row.hash not in hashes]:
        raise DataError(
            f"{shown(gone[0])} is in version {version}, but is not among these files "
            f"({wording.count(len(gone), 'file')} missing in all). List all files each time, or use --on-missing drop."
        )


def _shrunk(published: PublishedVersion, done: Sequence[_AdoptedFile]) -> list[Doubt]:
    before = Counter[str | None]()
    for name, split in published.manifest.splits.items():
        sizes = [shard.records for shard in split.shards]
        files = source_names.shown_paths(published.folder, published.manifest, name, np.cumsum(sizes) - 1)
        for file, records in zip(files, sizes, strict=True):
            before[file] += records
    doubts = []
    for each in done:
        now = sum(shard.records for shard in each.output.shards) if each.output else 0
        if 2 * now < (had := before[shown(stored_path(each.input.path))]):
            doubts.append(replace(missing_inputs.shrunk(each.input.path, published, now, had), fix="Restore it."))
    return doubts


def _splits(done: Sequence[_AdoptedFile], label: Feature | None) -> dict[str, Split]:
    splits = {}
    for name in dict.fromkeys(str(each.input.split) for each in sorted(done, key=lambda e: e.input.split != "train")):
        outputs = {each.input.path: each.output for each in done if each.input.split == name and each.output}
        if not outputs:
            raise DataError(
                f"split {wording.quote(name)} would be empty, so nothing was published. Its files hold no records."
            )
        splits[name] = split = assemble.split(list(outputs.values()), label, 0)
        if label and split.labelled and (missing := split.statistics[label.name].missing):
            first = next(path for path, output in outputs.items() if output.statistics[label.name].missing)
            raise DataError(
                f"{shown(first)}: the label {wording.quote(label.name)} is missing in {missing:,} of the "
                f"{split.records:,} records of split {name}. Either all or none must have it. Leave out --label."
            )
    return splits


def _storage_notes(done: Sequence[_AdoptedFile]) -> list[Note]:
    notes: list[Note] = []
    if empty := [shown(each.input.path) for each in done if not each.output]:
        notes.append(f"There are no records in {wording.listing(empty, 3)}.")
    if linked := sum(each.is_in_place for each in done if each.output):
        notes.append(f"The dataset links to {wording.count(linked, 'original file')}, which must stay in place.")
    if copied := len(done) - len(empty) - linked:
        notes.append(f"Copied the records of {wording.count(copied, 'file')}, so that they can be read in any order.")
    return notes
