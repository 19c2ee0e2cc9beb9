"""Matches a recipe's transforms to the features of a schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options import tokenizer_names
from shardsmith.options.columns import clean, lags_of, matches
from shardsmith.options.recipe import DataOptions
from shardsmith.store.schema import Schema
from shardsmith.transforms.counting import RESERVED, VocabularyLimits
from shardsmith.transforms.function import UserFunction
from shardsmith.transforms.lags import LagOptions

Crosses = dict[str, tuple[tuple[str, ...], int]]  # by name, the features that are crossed and the number of buckets


@dataclass(frozen=True)
class TransformSteps:
    """The transforms that apply to each feature. They do not depend on the kind of source."""

    features: tuple[Feature, ...]  # as they come out of the source and the function
    function: UserFunction | None
    counted: dict[str, str]  # by feature, the vocabulary that is counted for it
    limits: VocabularyLimits
    hashed: dict[str, int]
    crosses: Crosses
    tokenized: tuple[str, ...] = ()  # the texts that become the ids of a Hugging Face tokenizer
    # The hashed columns that a file may lack. A missing value stays missing in them, and is not hashed as the empty
    # text, so that it is stored alike in the shards from before and after the column was added.
    keeps_missing: tuple[str, ...] = ()
    lagged: dict[str, str] = field(default_factory=dict)  # by list of lags, the column whose ids it shares
    # A mistake in an option. It is raised only once the schema is final, because a column can appear late in the input.
    problem: str | None = None

    @classmethod
    def of(cls, options: DataOptions, schema: Schema) -> "TransformSteps":
        lags, function = LagOptions.of(options), None
        features = lags.features(schema.features) if lags else list(schema.features)
        if version := options.transform("function_version"):
            function = UserFunction(options.shared("function"), version, schema.has_old_rules)
            features = function.features(features)
        known, problems = {feature.name: feature for feature in features}, list[str]()
        sources = {lags_of(name): name for name, _ in lags.counts} if lags else {}
        lagged = {name: column for name, column in sources.items() if name in known and known[name].element.is_string}
        known = {name: feature for name, feature in known.items() if name not in lagged}
        sizes = dict(options.transform("hash") or ())
        hashed = _texts("--hash", sizes, known, problems)
        shared = _shared(options, known, problems)
        counted = _texts("--vocab", dict.fromkeys(vocabulary_patterns(options)), known, problems)
        for name in sorted(hashed.keys() & counted.keys()):
            if (by_hash := clean(hashed[name]) == name) == (clean(counted[name]) == name):
                problems.append(f"{wording.quote(name)} is in both --hash and --vocab. Remove it from one.")
            del (counted if by_hash else hashed)[name]
        crossed = [(tuple(map(clean, names.split(","))), size) for names, size in options.transform("cross") or ()]
        crosses = {"_x_".join(parts): (parts, size) for parts, size in crossed}
        size = options.transform("vocab_size")
        top_k = size - len(RESERVED) if size else options.transform("top_k")
        limits = VocabularyLimits(options.transform("min_count") or 1, top_k)
        tokenized = _tokenized(options, known, hashed | counted, problems)
        for column in sorted(set(lagged.values()) - hashed.keys() - counted.keys()):
            problems.append(
                f"--lags: {wording.quote(column)} is text. Make ids of it with --vocab or --hash, or use --type."
            )
        if problem := next(iter(problems or _cross_problems(crosses, known)), None):
            return cls(tuple(features), function, {}, limits, {}, {}, problem=problem)
        vocabularies = dict.fromkeys(schema.words, "words") | {name: shared.get(name, name) for name in counted}
        buckets = {name: sizes[pattern] for name, pattern in hashed.items()}
        vocabularies |= {name: vocabularies[column] for name, column in lagged.items() if column in counted}
        buckets |= {name: buckets[column] for name, column in lagged.items() if column in hashed}
        keeps_missing = tuple(name for name in schema.optional if name in buckets and known[name].is_scalar)
        return cls(tuple(features), function, vocabularies, limits, buckets, crosses, tokenized, keeps_missing, lagged)


def _tokenized(
    options: DataOptions, known: dict[str, Feature], taken: Mapping[str, str], problems: list[str]
) -> tuple[str, ...]:
    """Returns the features that `tokenize` names, or else all texts that are inputs and are not `taken` as ids."""
    if not tokenizer_names.is_pretrained(options.transform("tokenizer")):
        return ()
    if not (patterns := options.transform("tokenize")):
        found = [name for name, each in known.items() if each.is_text and each.role == "input" and name not in taken]
        if not found:
            problems.append("--tokenizer: there is no column of text to apply it to. Name one with --tokenize.")
        return tuple(found)
    chosen = _texts("--tokenize", dict.fromkeys(patterns), known, problems)
    for name in list(chosen):
        if known[name].is_list:
            problems.append(f"--tokenize: {wording.quote(name)} is a list, and a tokenizer takes one text in each row.")
        elif name in taken and clean(taken[name]) == name != clean(chosen[name]):
            del chosen[name]
        elif name in taken:
            problems.append(f"{wording.quote(name)} is in --tokenize and in --vocab or --hash. Remove it from one.")
    return tuple(name for name in known if name in chosen)


def _texts(flag: str, patterns: Mapping[str, object], known: dict[str, Feature], problems: list[str]) -> dict[str, str]:
    """Returns the pattern that takes each feature. Its own name wins over a glob, and no glob takes the label."""
    taken: dict[str, str] = {}
    named = set(map(clean, patterns))
    for pattern in sorted(patterns, key=lambda each: clean(each) in known):
        globbed = (name for name, feature in known.items() if feature.role != "label" and matches(name, pattern))
        if not (fitting := [clean(pattern)] if clean(pattern) in known else list(globbed)):
            problems.append(f"{flag}: there is no column {wording.quote(pattern)}. {wording.choices(pattern, known)}")
        for name in fitting:
            if patterns[taken.get(name, pattern)] != patterns[pattern] and name not in named:
                both = wording.listing([taken[name], pattern])
                problems.append(f"{flag}: the globs {both} disagree on {wording.quote(name)}. Give it its own entry.")
            if known[name].element.is_text or (flag == "--hash" and known[name].element.is_string):
                taken[name] = pattern
            elif known[name].role == "label":
                problems.append(
                    f"{flag}: {wording.quote(name)} is the label, but only text inputs can become ids. To predict its "
                    "ids, leave out --label, and make it the label of the loader, as in Loader(data, label=...)."
                )
            else:
                what = known[name].describe()
                problems.append(f"{flag}: {wording.quote(name)} is {what}, but only text inputs can become ids.")
    return taken


def _cross_problems(crosses: Crosses, known: dict[str, Feature]) -> Iterator[str]:
    for made, (parts, _) in crosses.items():
        for name in parts:
            if not (part := known.get(name)):
                yield f"--cross: there is no column {wording.quote(name)}. {wording.choices(name, known)}"
            elif part.role == "label" or not (part.is_string or (part.has_mean and part.dtype.kind != "f")):
                yield (
                    f"--cross takes inputs that are text or integers, and {wording.quote(name)} is neither. See --type."
                )
        if made in known:
            yield f"--cross would make {wording.quote(made)}, which is already a column. Exclude that column."


def vocabulary_patterns(options: DataOptions) -> list[str]:
    """Returns the names and globs of the columns that get a vocabulary, whether it is their own or shared."""
    shared = (pattern for _, patterns in options.transform("shared_vocab") or () for pattern in patterns)
    return [*(options.transform("vocab") or ()), *shared]


def _shared(options: DataOptions, known: dict[str, Feature], problems: list[str]) -> dict[str, str]:
    """Returns for each feature of `--shared-vocab` the first one with its vocabulary, which names that."""
    groups: dict[str, str] = {}
    for group, patterns in options.transform("shared_vocab") or ():
        for name in _texts("--shared-vocab", dict.fromkeys(patterns), known, problems):
            if groups.setdefault(name, group) != group:
                both = wording.listing([groups[name], group])
                problems.append(f"--shared-vocab: {wording.quote(name)} is in both {both}. Remove it from one.")
    firsts = {group: name for name, group in reversed(groups.items())}
    return {name: firsts[group] for name, group in groups.items()}
