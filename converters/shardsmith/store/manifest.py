"""The manifest: the one file that says what a version of a dataset holds."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from shardsmith.features.base import Feature
from shardsmith.features.catalog import AnyFeature
from shardsmith.features.statistics import Statistics
from shardsmith.layouts.base import Layout
from shardsmith.layouts.catalog import DEFAULT_LAYOUT, LAYOUTS, layout_of_index
from shardsmith.messages import wording
from shardsmith.options import functions
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.model import LayoutName, SplitName
from shardsmith.options.notes import Doubt

FORMAT_VERSION = 3
SOURCE = "source"  # the meta feature that names the file of a sample
CONTENTS = "/contents"  # the split key that is a hash of a sample's contents. No feature's name has a slash.
# Format 2 has files whose names end in .part.parquet and .part.json.
FILE_PATH = r"(shards|index|vocab|inputs|rejects)/[0-9a-f]{32}\.(part\.)?[a-z]+(\.gz)?"


class Stored(pydantic.BaseModel):
    """The base of the frozen models that a dataset stores as JSON."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")


class File(Stored):
    """A file that never changes, named by its content."""

    path: Annotated[str, Field(pattern=f"^{FILE_PATH}$")]
    """The path, relative to the dataset. The pattern keeps it inside the dataset."""

    bytes: NonNegativeInt

    hash: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    """XXH3-128 of the file."""

    @pydantic.model_validator(mode="after")
    def _is_named_by_content(self) -> Self:
        if self.hash not in self.path:
            raise ValueError("a file must be named by its hash")
        return self


class LargeFile(File):
    """A file that grows with the records. Readers and `verify` check its contents, but a run checks only its size."""


class Shard(LargeFile):
    """A TFRecord file."""

    records: PositiveInt
    index: File

    key_hashes: LargeFile | None = None
    """The hash of each row's split key, in 8 bytes. A shard has it only if the stored features do not give the key."""

    unpacked_bytes: PositiveInt | None = None
    """Only a shard that is compressed with gzip has this. Its name ends in .gz."""

    absent: tuple[str, ...] | None = None
    """The features that were added after it was written. It has no keys for them, and they are missing in its rows."""

    @property
    def index_files(self) -> list[File]:
        return [self.index, self.key_hashes] if self.key_hashes else [self.index]

    @property
    def plain_bytes(self) -> int:
        return self.unpacked_bytes or self.bytes

    @property
    def layout(self) -> LayoutName:
        return layout_of_index(self.index.path)


class ProvenanceFiles(Stored):
    """The records of some tasks and of their inputs."""

    inputs: File
    tasks: File


PARTS = pydantic.TypeAdapter(list[ProvenanceFiles])


class StoredJoin(Stored):
    """A side table that --join has added columns from."""

    keys: tuple[str, ...]

    declared: tuple[str, ...] = ()
    """The keys whose type an option gave."""

    columns: tuple[str, ...]
    """The features that come from it."""

    date_order: Literal["dmy", "mdy"] | None = None

    digest: str
    """A digest of the contents of its files."""

    file: File | None = None
    """Its typed rows as a Parquet file, from which a preprocessor joins new rows."""


class Split(Stored):
    """The shards and statistics of one split."""

    records: PositiveInt

    labelled: bool
    """Whether its records have the label. Either all do or none does."""

    shards: tuple[Shard, ...]
    """The shards, in the order of their inputs."""

    statistics: dict[str, Statistics]

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)


class SplitKey(Stored):
    """What keeps rows together, in a split and in a fold."""

    feature: str | None = None
    """The feature whose value does, or "/contents" for the contents of a sample. Without one, the key is `row`."""

    row: tuple[str, ...]
    """The features that identify a row. Columns that are added later are not among them."""

    id_limits: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """For features of `row`, the first id that samples and folds take for unknown. With 0, they ignore the feature."""

    is_alphabetical: bool = False
    """Whether --split-from compares text letter by letter, because the dataset began in format 1 or 2."""


class VersionReference(Stored):
    """A version of another dataset."""

    path: str
    version: PositiveInt


class FrozenScaling(Stored):
    """The figures of `Standardize` for some features, and where `Quantiles` finds their values."""

    moments: dict[str, tuple[float, ...]]
    """By feature, the mean and the standard deviation. It is empty where they overflow."""

    shards: tuple[str, ...] = ()
    """The hashes of the shards of train that hold the values, while the dataset has them all."""

    distributions: File | None = None
    """A Parquet file that summarizes all values instead or, beside `shards`, lists the values that follow theirs.

    It has one row. A summary has each feature's distinct values in rising order as the list NAME/values, and how many
    values each stands for as NAME/counts. Beside `shards`, the counts are empty, and the values are in stored order.
    """

    original: VersionReference | None = None
    """After --schema-from, the dataset that has the values."""


class Arrivals(Stored):
    """In which version each row entered its split."""

    first_version: PositiveInt
    """The version from which on that is known. Its own rows count as having entered with it."""

    file: File | None = None
    """A Parquet file with the serial numbers of the rows. Without one, the rows are still those of `first_version`."""

    undone: dict[int, File | None] = Field(default_factory=dict)
    """The same file of each version that a rollback has undone, or null if its numbers are not comparable."""


class Manifest(Stored):
    """One version of a dataset."""

    format: Literal["shardsmith"] = "shardsmith"

    format_version: Literal[1, 2, 3] = 3
    """Shardsmith writes format 3, and also reads 1 and 2."""

    revision: PositiveInt = 1
    """The revision of the converter that read the inputs. A converter with another one reads them all again."""

    version: PositiveInt

    origin: str | None = None
    """What made this version, in words to show, unless that was a conversion."""

    restored_version: PositiveInt | None = None
    """The earlier version that this one repeats, if a rollback published it."""

    recipe: dict[str, Any]
    """The sources and data options that made it."""

    features: tuple[AnyFeature, ...]

    source_features: tuple[AnyFeature, ...] | None = None
    """The features before the transforms, where those change any."""

    vocabularies: dict[str, File]
    """By feature: a Parquet file whose row number is the id."""

    counted: tuple[str, ...] = ()
    """The features whose vocabularies were counted on train. In those, 0 pads or is missing and 1 is unknown."""

    tokenizer: File | None = None
    """The tokenizer.json that made the ids of the features that name its hash."""

    joins: tuple[StoredJoin, ...] | None = None

    optional_columns: tuple[str, ...] | None = None
    """The columns that only some of a table's files have, because they were added with --add-columns."""

    frozen_scaling: tuple[FrozenScaling, ...] = ()
    """The figures that come from an earlier version or another dataset. Other features take theirs from train."""

    split_key: SplitKey | None = None
    """Adopted datasets and formats 1 and 2 do not record it."""

    split_starts: dict[SplitName, str] | None = None
    """With --split-last, the first time or number of each split, as --split-from would give it."""

    arrivals: Arrivals | None = None
    """Without it, nothing is known of the rows of earlier versions."""

    is_derived: bool = False
    """Whether its schema came from another dataset, with --schema-from."""

    has_old_rules: bool = True
    """Whether its columns and types were chosen before format 3. Later versions keep the rules of that format."""

    spelling: Spelling

    id_spellings: dict[str, str] = {}
    """How columns of text write booleans and numbers: True, TRUE, 0.0, zeros for each digit, or values if typed."""

    splits: dict[SplitName, Split]

    rejected: NonNegativeInt

    rejects: tuple[File, ...]
    """Parquet files with a row for each rejected record."""

    history_logs: tuple[LargeFile, ...] | None = None
    """With --lags, Arrow files with the last rows of each series, from which a later run continues the lists."""

    skipped: NonNegativeInt
    """Lines and files left out on purpose: blank rows, titles, headers, comments and notes."""

    notes: tuple[str, ...]
    """What was detected, renamed or rounded."""

    doubts: tuple[Doubt, ...] = ()
    """The failed checks that --allow has accepted. A later run must allow them too, while their causes last."""

    inputs: File
    """A Parquet file with the fingerprint of each piece of input, or a JSON list of such files and of their tasks."""

    tasks: File
    """A JSON file with what each task produced. Where `inputs` is a list, this is the same file."""

    stamp: str | None = None
    """A digest of the options, and of the paths, sizes and times of the inputs. A run with the same one has no work."""

    function_digests: tuple[str, ...] = ()
    """Digests of the syntax trees of the sources' functions, by which a run notices an edit under the same version."""

    @pydantic.field_validator("recipe")
    @classmethod
    def _names_no_function(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        sources = recipe.get("sources")
        if not (sources and isinstance(sources, list) and all(isinstance(each, dict) for each in sources)):
            raise ValueError("it must have a list of sources")
        if any(each.get("kind") != sources[0].get("kind") for each in sources):
            raise ValueError("its sources must be of one kind")
        return recipe | {"sources": [functions.without_functions(each) for each in sources]}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_formats_1_and_2(cls, fields: object) -> object:
        """Those formats name a restored version only in `origin`, and have the figures of --schema-from in `recipe`."""
        if not isinstance(fields, dict) or fields.get("format_version") not in (1, 2):
            return fields
        if rollback := re.fullmatch("return to version ([0-9]+)", str(fields.get("origin"))):
            fields = fields | {"restored_version": int(rollback[1])}
        if not isinstance(recipe := fields.get("recipe"), dict) or "scaling" not in recipe:
            return fields
        options = {name: value for name, value in recipe.items() if name not in ("scaling", "scaling_from")}
        scaling = {"moments": recipe["scaling"], "original": recipe.get("scaling_from")}
        return fields | {"recipe": options, "frozen_scaling": [scaling], "is_derived": True}

    @property
    def label(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "label"), None)

    @property
    def stores_source(self) -> bool:
        """Whether `source` is one of its features. Otherwise that follows from its list of inputs."""
        return any(feature.name == SOURCE for feature in self.features)

    @property
    def row_arrivals(self) -> Arrivals:
        return self.arrivals or Arrivals(first_version=self.version)

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def layout(self) -> LayoutName:
        return next((name for name in LAYOUTS if name == self.recipe.get("layout")), DEFAULT_LAYOUT)

    def decoder(self, wanted: Sequence[Feature] | None = None) -> Layout:
        """Returns the layout of the shards, set up to decode `wanted`, which by default is all features."""
        return LAYOUTS[self.layout](self.features, wanted, [split.statistics for split in self.splits.values()])

    def split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.splits:
            raise UsageError(f"there is no split {wording.quote(name)}. {wording.choices(str(name), self.splits)}")
        return self.splits[name]

    def overall(self, feature: str) -> Statistics:
        """Returns the statistics of all splits together."""
        return functools.reduce(Statistics.merge, (split.statistics[feature] for split in self.splits.values()))

    def moments(self, feature: str) -> tuple[float, ...]:
        """Returns the mean and the standard deviation that `Standardize` uses, or nothing if the feature has none."""
        for scaling in self.frozen_scaling:
            if feature in scaling.moments:
                return scaling.moments[feature]
        own = self.splits["train"].statistics[feature] if "train" in self.splits else Statistics()
        return () if own.mean is None or own.std is None else (own.mean, own.std)

    def scalings(self) -> list[FrozenScaling]:
        """Returns the frozen figures, and then those of the features that first have values in this version's train."""
        found = list(self.frozen_scaling)
        if train := self.splits.get("train"):
            frozen = {name for scaling in found for name in scaling.moments}
            names = (each.name for each in self.features if each.takes_view("Standardize"))
            if own := {n: self.moments(n) for n in names if n not in frozen and train.statistics[n].finite}:
                found.append(FrozenScaling(moments=own, shards=tuple(shard.hash for shard in train.shards)))
        return found

    def shards_of(self, scaling: FrozenScaling) -> list[Shard]:
        by_hash = {shard.hash: shard for shard in self.shards}
        return [by_hash[name] for name in scaling.shards]

    @property
    def join_files(self) -> list[File]:
        return list(dict.fromkeys(join.file for join in self.joins or () if join.file))

    def files(self) -> list[File]:
        shards = self.shards
        indexes = [file for shard in shards for file in shard.index_files]
        summaries = [scaling.distributions for scaling in self.frozen_scaling]
        arrivals = [self.row_arrivals.file, *self.row_arrivals.undone.values()]
        logs = self.history_logs or ()
        names = dict.fromkeys(filter(None, [*self.vocabularies.values(), self.tokenizer, *summaries, *arrivals]))
        return [*shards, *indexes, *names, *self.join_files, *logs, *self.rejects, self.inputs, self.tasks]

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_none=True).encode() + b"\n"


def parse(data: bytes, place: str) -> Manifest:
    remedy = "Delete it, and run `shardsmith verify --repair` to restore it from its copy."
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        raise DatasetError(f"{place} is damaged: it is not valid JSON. {remedy}") from None
    if not isinstance(fields, dict) or fields.get("format") != "shardsmith":
        raise DatasetError(f"{place} is not a Shardsmith manifest.")
    if isinstance(found := fields.get("format_version"), int) and found > FORMAT_VERSION:
        raise DatasetError(
            f"{place} has format version {found}, and this Shardsmith reads up to {FORMAT_VERSION}. Upgrade Shardsmith."
        )
    try:
        manifest = Manifest.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise DatasetError(f"{place} is damaged at {where}: {problem['msg']}. {remedy}") from None
    for name, split in manifest.splits.items():
        counted = sum(shard.records for shard in split.shards)
        if split.records != counted or set(split.statistics) != {feature.name for feature in manifest.features}:
            raise DatasetError(f"{place} is damaged: the counts or statistics of split {name} do not add up. {remedy}")
        if any(shard.layout != manifest.layout for shard in split.shards):
            raise DatasetError(f"{place} is damaged: split {name} does not have the recipe's layout. {remedy}")
    return manifest
