"""Stops a run whose function is not the one that made the published records, although its version is the same."""

from collections.abc import Callable, Sequence
from typing import Any

from shardsmith.conversion.planning import function_digests
from shardsmith.conversion.published import PublishedVersion
from shardsmith.messages import wording
from shardsmith.options.model import flag_of
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.options.recipe import Recipe

_CHECK = "function-changed"


class SourceFunctions:
    """The functions of a run's sources, with the texts of those that have source code."""

    def __init__(self, recipe: Recipe) -> None:
        function_option, self._version_option = recipe.sources[0].function_options
        self._model = type(recipe.sources[0])
        given = (getattr(source, function_option, None) for source in recipe.sources)
        self.functions: tuple[Callable[..., Any], ...] = tuple(filter(callable, given))
        self._version = recipe.shared(self._version_option) if self.functions else None
        self._texts = [text for text in map(function_digests.text_of, self.functions) if text]
        self.digests = tuple(sorted({text.digest for text in self._texts}))

    def to_record(self, published: PublishedVersion | None) -> tuple[str, ...]:
        """Returns the digests for the next version. A run without source code passes the published ones on."""
        return self.digests or self._digests_in(published)

    def doubts(self, earlier: Sequence[PublishedVersion | None]) -> list[Doubt]:
        """Takes the versions whose records the new ones must match. A function that was only added is no change."""
        doubts = [
            Doubt(
                _CHECK,
                f"{shown(text.path)} was edited after Python loaded the function {wording.quote(text.name)} from it, "
                "so this process would run the old code.",
                "Reload the module, or start the program again.",
            )
            for text in self._texts
            if not text.is_loaded
        ]
        for other in filter(None, earlier):
            before = self._digests_in(other)
            if set(before) - set(self.digests):
                doubts += [self._edited(text, other) for text in self._texts if text.digest not in before]
        return doubts

    def _digests_in(self, other: PublishedVersion | None) -> tuple[str, ...]:
        """Returns the digests that a dataset has for this version of the functions."""
        if other and any(each.get(self._version_option) == self._version for each in other.manifest.recipe["sources"]):
            return other.manifest.function_digests
        return ()

    def _edited(self, text: function_digests.FunctionText, other: PublishedVersion) -> Doubt:
        flag = flag_of(self._model, self._version_option)
        return Doubt(
            _CHECK,
            f"The function {wording.quote(text.name)} in {shown(text.path)} differs from the one that converted "
            f"{shown(other.folder.root)}, but its version is still {wording.quote(self._version)}.",
            f"If it gives other results, restore it, or convert that dataset again with a new {flag}.",
        )
