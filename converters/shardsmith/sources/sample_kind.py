"""The shared code of kinds in which each file or folder is one record, such as tokens, images and frames."""

import abc
import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import xxhash

from shardsmith.discovery import files, split_folders, table_formats
from shardsmith.discovery.files import Input, InputFinder, PathMatch
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.features.base import Feature
from shardsmith.features.text import Text
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, OptionError, UsageError
from shardsmith.options.paths import shown
from shardsmith.options.sample_source import SampleSource
from shardsmith.parsing import known_formats
from shardsmith.schema import class_checks, sample_labels
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.inference import FixedSchema, SchemaInference
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import LabelResolver, SampleOrigin
from shardsmith.sources import sample_lists
from shardsmith.sources.kinds import Kind
from shardsmith.sources.sample_reading import SamplePiece, path_features
from shardsmith.store.schema import Schema

_NOT_UTF8 = re.compile("[\\udc80-\\udcff]")  # how Python holds such bytes of a file name


class SampleKind(Kind, abc.ABC):
    """A kind of input in which each file or folder is one sample, with a name and a class taken from its path."""

    is_ordered = False
    remembered: tuple[type, ...] = ()
    content_names: ClassVar[tuple[str, ...]] = ("tokens",)  # of the features that a sample's contents can fill
    names_omit_split: ClassVar[bool] = False  # whether a sample's name starts below its split folder in any case

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.origins: dict[str, SampleOrigin] = {}
        self.lists: list[LabelList] = []  # of --labels, and those that the kind has found itself

    @abc.abstractmethod
    def discover(self, match: PathMatch, spec: Any, finder: InputFinder, passed_over: list[str]) -> Iterable[Input]:
        """Yields the samples at or below a match."""

    @abc.abstractmethod
    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        """Returns a first guess at the schema. `common` has the label and the meta features."""

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        found: list[tuple[Input, Any]] = []
        for spec in self.options.of_kind(SampleSource):
            self.find_in(spec, finder, found)
        return self._without_links(self._in_named_splits(found, finder), finder)

    def with_named_splits(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        """Takes the splits from the lists. `list_inputs` has found the split folders, which decide the classes."""
        lists = sample_lists.read(self.options, self.origins, self.notes)
        self.skipped += sum(len(listed.names) - len(listed.samples) for listed in lists)
        self.lists += lists
        return sample_lists.with_splits(found, self.origins, self.lists, self.options, finder)

    def _in_named_splits(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        assigned = finder.named_splits(found, are_samples=True, skips_loose_files=True)
        for folder, split, paths in assigned.named:
            old = new = None
            for path in paths:
                if (origin := self.origins[path]) is not old:
                    has_classes_below = self.names_omit_split or self._has_class_folders(origin)
                    root = max(origin.root, folder, key=len) if has_classes_below and path != folder else origin.root
                    old, new = origin, origin._replace(root=root, split=split)
                self.origins[path] = new or origin
        for path in assigned.skipped:
            del self.origins[path]
        self._note_skipped(assigned.skipped)
        return files.with_splits(found, assigned)

    def find_in(self, spec: Any, finder: InputFinder, found: list[tuple[Input, Any]]) -> None:
        """Adds the samples of one source to `found`. The source's own label lists and class file are no samples."""
        own = self.own_files(spec)
        passed_over: list[str] = []
        origin: SampleOrigin | None = None
        for match in self.matches(spec, finder):
            is_empty = match.base is None
            if is_empty and not match.is_folder:
                self.check_format(match.path)
            for input in self.discover(match, spec, finder, passed_over):
                if not own or own.isdisjoint((input.path, finder.real(input.path))):
                    root, is_empty = self.root(match, input.path), False
                    if not origin or origin.root != root or origin.split != input.split:
                        origin = SampleOrigin(root, input.split, spec)
                    self.place(found, input, origin)
            if is_empty:
                problem = f"it holds no samples of kind {spec.kind}. Check the path."
                finder.nothing_in(shown(match.path), problem, passed_over)
        if not origin and known_formats.first_by_name(set(passed_over) - own):
            finder.nothing_in(", ".join(spec.paths), f"it matches no samples of kind {spec.kind}.", passed_over)
        self._note_skipped(sorted(set(passed_over) - own))

    def own_files(self, spec: Any) -> set[str]:
        return sample_lists.own_files(spec)

    def matches(self, spec: Any, finder: InputFinder) -> Iterable[PathMatch]:
        return finder.matches(spec)

    def check_format(self, path: str) -> None:
        """Refuses a file that a source names directly if it has a well-known format that the kind does not read."""
        if other := known_formats.first_by_name([path]):
            raise other.error()

    def root(self, match: PathMatch, path: str) -> str:
        """Returns the folder that a sample's name is relative to."""
        return match.base or (os.path.dirname(path) if path == match.path else match.path)

    def place(self, found: list[tuple[Input, Any]], input: Input, origin: SampleOrigin) -> None:
        """Adds a sample, unless an overlapping source has added it already."""
        if (earlier := self.origins.get(input.path)) is None:
            self.origins[input.path] = origin
            found.append((input, origin.spec))
        elif earlier.split != origin.split or earlier.spec is not origin.spec:
            raise files.named_twice(input._replace(split=earlier.split), input)
        elif earlier.root != origin.root and self._has_class_folders(origin):
            outer, inner = sorted((earlier, origin), key=lambda each: len(each.root))
            classes = [split_folders.top_folder(input.path, each.root) for each in (outer, inner)]
            if classes[1]:
                raise DataError(
                    f"{shown(input.path)} has the class {wording.quote(classes[0])} in the source {shown(outer.root)}, "
                    f"and {wording.quote(classes[1])} in the source {shown(inner.root)}. Keep one of the two sources."
                )
            self.origins[input.path] = outer

    def _has_class_folders(self, origin: SampleOrigin) -> bool:
        is_extracted = (self.options.shared("label") or "label") in (self.options.shared("extract") or {})
        return not (is_extracted or origin.spec.has_lists)

    def _without_links(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        """Keeps one path to each sample that links lead to. All its paths must give the same class and split.

        The real path is preferred, unless only a link gives the sample a class.
        """
        groups = [[found[place][0] for place in group] for group in finder.repeats([each.path for each, _ in found])]
        if not groups:
            return found
        said = self._said_by_paths([input.path for group in groups for input in group])
        repeated = []
        for group in groups:
            kept, *others = sorted(group, key=lambda input: said[input.path].get("class") is None)
            for other in others:
                if other.split != kept.split or self.origins[other.path].spec is not self.origins[kept.path].spec:
                    raise files.named_twice(kept, other)
                for name, value in said[other.path].items():
                    if value is not None and value != said[kept.path][name]:
                        is_guess = name == "class" and self.origins[kept.path].spec.uses_class_folders is None
                        raise DataError(
                            f"{shown(kept.path)} and {shown(other.path)} are the same sample, but one has the {name} "
                            f"{wording.quote(said[kept.path][name])} and the other {wording.quote(value)}. "
                            "Remove the link, or name the sources so that only one of the paths is included."
                            + (" If the folders are not classes, use --no-class-folders." if is_guess else "")
                        )
                del self.origins[other.path]
                repeated.append((other.path, kept.path))
        finder.note_repeats(repeated)
        return [pair for pair in found if pair[0].path in self.origins]

    def _said_by_paths(self, paths: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Returns the class that each path would give its sample, and the extracted feature that decides its split."""
        patterns = {name: re.compile(pattern) for name, pattern in (self.options.shared("extract") or {}).items()}
        said: dict[str, dict[str, Any]] = {path: {} for path in paths}
        # A list may name a sample in a way that fits all of its paths. Any other problem shows again in `infer_schema`.
        with contextlib.suppress(DataError, UsageError):
            lists = sample_lists.read(self.options, self.origins, [])
            resolver = LabelResolver(self.options, self.origins, patterns, lists, self._label_rules(SchemaPolicy()), [])
            names = [name for name in patterns if name != resolver.name]
            for path in paths:
                fields = resolver.describe(path, None)
                said[path]["class"] = fields["label"]
                if self.options.split_by in names:
                    said[path]["--split-by value"] = fields["extracted"][names.index(self.options.split_by)]
        return said

    def _note_partitions(self, origins: dict[str, SampleOrigin], patterns: dict[str, re.Pattern[str]]) -> None:
        """A partition folder is stored if it is the class folder, or if an --extract matches its value."""
        left_out = table_formats.partition_folders(origins)
        for name, folder in list(left_out.items()):
            path, origin = next(item for item in origins.items() if item[0].startswith(f"{folder}/"))
            is_class = self._has_class_folders(origin) and os.path.dirname(folder) == origin.root
            matches = (match for each in patterns.values() for match in each.finditer(path, len(origin.root) + 1))
            spans = (match.span(match.re.groups) for match in matches)
            if is_class or name in patterns or any(folder.rfind("/") < a < len(folder) for a, _ in spans):
                del left_out[name]
        self.notes += table_formats.partition_notes(left_out, "To store one, use --extract 'NAME=NAME=([^/]+)'.")

    def described_lists(
        self, pieces: list[SamplePiece], policy: SchemaPolicy
    ) -> tuple[list[SamplePiece], list[LabelList], ClassOrder]:
        """Returns the pieces, all lists, and any order that they give the classes. A kind may know their formats."""
        return pieces, self.lists, ()

    def label_resolver(self, policy: SchemaPolicy) -> Callable[..., LabelResolver]:
        """Returns what makes the resolver from the arguments of `LabelResolver`."""
        return LabelResolver

    def _label_rules(self, policy: SchemaPolicy) -> LabelRules:
        name = sample_labels.label_name(self.options, ("source", *self.content_names))
        return LabelRules(name, self.options.destinations, policy)

    def _note_skipped(self, paths: Sequence[str]) -> None:
        if paths:
            self.skipped += len(paths)
            self.notes.append(f"Skipped files that do not look like samples: {wording.listing(map(shown, paths), 3)}.")

    def patterns(self, paths: list[str], policy: SchemaPolicy) -> dict[str, str]:
        """Returns the regular expression of each feature that is extracted from these paths."""
        return dict(self.options.shared("extract") or {})

    def infer_schema(
        self, pieces: list[SamplePiece], policy: SchemaPolicy
    ) -> tuple[list[SamplePiece], SchemaInference]:
        pieces, lists, class_order = self.described_lists(pieces, policy)
        paths = [piece.input.path for piece in pieces]
        patterns = {name: re.compile(pattern) for name, pattern in self.patterns(paths, policy).items()}
        origins, labels = {path: self.origins[path] for path in paths}, self._label_rules(policy)
        if labels.name in patterns and self.lists:
            raise OptionError("labels", "the label is also extracted from the path. Keep one of the two.")
        resolver = self.label_resolver(policy)(self.options, origins, patterns, lists, labels, self.notes, class_order)
        own = (feature.name for feature in resolver.features)
        listed = resolver.meta_columns({"source", labels.name, *own, *patterns, *self.content_names})
        self._note_partitions(origins, patterns)
        if odd := [path for path in paths if not path.isascii() and _NOT_UTF8.search(path, len(origins[path].root))]:
            self.notes.append(
                f"Found {wording.count(len(odd), 'sample')} whose name is not UTF-8, such as {shown(odd[0])}. Such a "
                "name is stored with escapes like \\udce9 in place of those bytes. Rename the files to avoid that."
            )
        texts = [Text(name=name, role="meta") for name in ("source", *patterns) if name != resolver.name]
        features = (*resolver.features, *texts, *listed.features)
        kept = [f for f in features if f not in listed.features or not policy.frozen or policy.frozen.feature(f.name)]
        if policy.frozen and not policy.rebuild and _forms(kept) != _forms(path_features(policy.frozen)):
            was, now = (
                wording.listing(f"{f.name}: {f.type}" for f in each)
                for each in (path_features(policy.frozen), features)
            )
            raise UsageError(f"the samples had the features {was}, but now have {now}. Use --rebuild to accept that.")
        named = [piece.replace(**resolver.describe(piece.input.path, piece.problem)) for piece in pieces]
        named = sample_lists.with_side_table(named, listed, self.scratch)
        splits = list(Counter(piece.input.split for piece in named))
        if has_donor(self.options) and all(piece.label is None for piece in named):  # so that predictions line up
            named = natural_sorted(named, lambda piece: piece.input.path)
        else:  # an order by hash mixes the classes in every shard, and does not change when samples are added
            named.sort(key=lambda piece: (xxhash.xxh3_64_intdigest(os.fsencode(piece.source)), piece.input.path))
        named.sort(key=lambda piece: splits.index(piece.input.split))
        if not policy.frozen and resolver.feature and resolver.feature.has_classes:
            self.notes += class_checks.single_class(resolver.classes, (piece.source for piece in named))
        common = Schema(features=features, classes=resolver.classes, unlabelled=resolver.unlabelled)
        return named, self.first_guess(named, labels, common)

    def apply_schema(self, pieces: list[SamplePiece], schema: Schema) -> tuple[list[SamplePiece], FixedSchema]:
        """The result lacks the meta features that come from a list, unless the new samples have such a list too."""
        policy, paths = SchemaPolicy(schema), [piece.input.path for piece in pieces]
        patterns = {name: re.compile(pattern) for name, pattern in self.patterns(paths, policy).items()}
        origins, own = {path: self.origins[path] for path in paths}, {"source", *patterns}
        listed = sample_lists.for_prediction(self.options, origins, schema, {*own, *self.content_names})
        own |= {*listed.values, *(f.name for f in schema.features if f.role == "label" or not f.is_scalar)}
        features = [feature for feature in path_features(schema) if feature.name in own]
        extracting = [patterns[f.name] for f in features if f.role == "meta" and f.name in patterns]
        described = (sample_labels.without_label(path, origins[path], extracting) for path in paths)
        named = [piece.replace(**fields) for piece, fields in zip(pieces, described, strict=True)]
        named = sample_lists.with_side_table(named, listed, self.scratch)
        guess = self.first_guess(named, self._label_rules(policy), Schema(features=features))
        return named, FixedSchema(guess.schema, guess.rules, guess.rules.reader)


def _forms(features: Sequence[Feature]) -> list[object]:
    return [feature.form() for feature in features]
