"""The names that `--allow` accepts. docs/checks.md says what each check is for."""

from typing import Annotated

from pydantic import AfterValidator

from shardsmith.messages import wording
from shardsmith.options.model import Names

CHECKS = (
    "alphabetical-split",
    "ambiguous-list",
    "array-chunks",
    "beside-splits",
    "broken-link",
    "carriage-return",
    "damaged-input-list",
    "disk-space",
    "empty-texts",
    "exif-annotations",
    "float32-rounding",
    "function-changed",
    "header-row",
    "id-spelling",
    "join-no-match",
    "json-document",
    "kept-twice",
    "lag-order",
    "libsvm-weights",
    "list-brackets",
    "lost-digits",
    "missing-as-class",
    "missing-shards",
    "mixed-splits",
    "no-shared-class",
    "numbers-as-classes",
    "one-class",
    "one-column",
    "partition-folders",
    "quoted-texts",
    "separate-flow",
    "shrunk-input",
    "side-table-format",
    "similar-classes",
    "skipped-input",
    "sources-differ",
    "split-changed",
    "split-leak",
    "stray-quotes",
    "table-as-text",
    "table-format",
    "time-jump",
    "total-row",
    "uncalculated-formulas",
    "unmatched-split",
)


def _known(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in CHECKS:
            raise ValueError(f"there is no check {wording.quote(name)}. {wording.choices(name, CHECKS)}")
    return names


CheckNames = Annotated[Names, AfterValidator(_known)]
