"""The options of `adopt`."""

from typing import Annotated, Literal

from shardsmith.options.check_names import CheckNames
from shardsmith.options.model import Flag, Names
from shardsmith.options.source import Source

ADOPTED = "adopted"


class Adoption(Source):
    """TFRecord files that another program wrote."""

    kind: str = ADOPTED

    label: Annotated[str | None, Flag("KEY")] = None
    """The feature to predict."""

    exclude: Annotated[Names, Flag("KEYS", repeats=True, commas=True)] = ()
    """The keys to leave out, as names or globs separated by commas."""

    on_missing: Annotated[Literal["fail", "drop"], Flag("fail|drop")] = "fail"
    """What to do if a file of the previous version is not among these files. By default the run fails."""

    allow: Annotated[CheckNames, Flag("CHECK", repeats=True, commas=True)] = ()
    """Accept what a named check has stopped the run for. The error gives the name."""

    refit: Annotated[bool, Flag()] = False
    """Compute the means, standard deviations and quantiles that views use again. They are otherwise frozen."""
