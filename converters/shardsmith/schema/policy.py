"""What an earlier version has settled about the schema."""

from dataclasses import dataclass

from shardsmith.store.schema import Schema


@dataclass(frozen=True)
class SchemaPolicy:
    """What an earlier version has settled, and how far this run may go beyond it."""

    frozen: Schema | None = None
    rebuild: bool = False  # columns may come and go, and forms may widen
    grow: bool = False  # vocabularies, classes and widths may grow

    @property
    def is_open(self) -> bool:
        """Whether the input decides the features."""
        return self.frozen is None or self.rebuild

    @property
    def has_old_rules(self) -> bool:
        """Whether the ids and splits of a dataset from before format 3 must be kept."""
        return bool(self.frozen and self.frozen.has_old_rules)

    @property
    def may_grow(self) -> bool:
        return self.is_open or self.grow
