"""Checks that datasets can be mixed, and describes several splits or datasets as one."""

import functools
from collections.abc import Iterator, Sequence

from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.store.manifest import Manifest, Split

_MAX_DIFFERENCES = 8


def require_agreement(first: SelectedSplits, other: SelectedSplits) -> None:
    if found := list(_differences(first, other)):
        listed = " ".join(found[:_MAX_DIFFERENCES])
        if len(found) > _MAX_DIFFERENCES:
            listed += f" There are {len(found) - _MAX_DIFFERENCES:,} more differences."
        raise OptionError(
            "mix",
            f"{first.folder.root} and {other.folder.root} do not agree. "
            f"{listed} "
            "Convert the second dataset again, and give the first as --schema-from.",
        )


def _differences(first: SelectedSplits, other: SelectedSplits) -> Iterator[str]:
    ours, theirs = ({feature.name: feature for feature in each.manifest.features} for each in (first, other))
    for name in ours | theirs:
        shown, files = wording.quote(name), [each.manifest.vocabularies.get(name) for each in (first, other)]
        if name not in ours or name not in theirs:
            yield f"Only the {'first' if name in ours else 'second'} has the feature {shown}."
        elif files[0] and files[1] and files[0] != files[1]:
            words = first.folder.vocabulary(files[0]), other.folder.vocabulary(files[1])
            at = next((i for i, (a, b) in enumerate(zip(*words, strict=False)) if a != b), min(map(len, words)))
            if words[0] != words[1]:
                a, b = (wording.quote(own[at]) if at < len(own) else "unused" for own in words)
                yield f"The vocabularies of {shown} differ: id {at:,} is {a} in the first and {b} in the second."
        elif ours[name] != theirs[name] or bool(files[0]) != bool(files[1]):
            a, b = (
                f"{own[name].describe()} ({own[name].role}{', with a vocabulary' if file else ''})"
                for own, file in zip((ours, theirs), files, strict=True)
            )
            yield f"{shown} is {a} in the first and {b} in the second."


def joint_manifest(sources: Sequence[SelectedSplits]) -> tuple[Manifest, str]:
    """Returns a manifest to bind views to, and the name of a split in it that stands for all selected splits.

    It is the first source's manifest, whose scaling applies. It also has the others' splits, so that shapes fit all.
    """
    manifest, parts = sources[0].manifest, [s.manifest.splits[name] for s in sources for name in s.names]
    if len(parts) == 1:
        return manifest, sources[0].names[0]
    statistics = {
        feature.name: functools.reduce(Statistics.merge, (part.statistics[feature.name] for part in parts))
        for feature in manifest.features
    }
    records, labelled = sum(part.records for part in parts), all(part.labelled for part in parts)
    joint = Split(records=records, labelled=labelled, shards=(), statistics=statistics)
    others = {f"{i}/{name}": split for i, s in enumerate(sources[1:]) for name, split in s.manifest.splits.items()}
    name = " + ".join(name for source in sources for name in source.names)
    return manifest.model_copy(update={"splits": {**manifest.splits, **others, name: joint}}), name
