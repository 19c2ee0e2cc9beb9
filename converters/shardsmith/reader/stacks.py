"""The loader's `stack` option, which delivers many columns as one matrix."""

import functools
import glob
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import pool
from shardsmith.messages import text_layout, wording
from shardsmith.options.columns import matches
from shardsmith.options.errors import OptionError
from shardsmith.reader.views.base import ArraySpec

StackOption = Mapping[str, str | Sequence[str]]


class InexactInteger(OptionError):
    """An integer would have another value in the type of its matrix."""

    def __init__(self, name: str, sample: int, value: int, matrix: ArraySpec) -> None:
        self.name, self.sample, self.value, self.matrix = name, sample, value, matrix
        super().__init__(
            "stack",
            f"{wording.quote(name)} has {self.finding}. Leave it out of this stack, or scale it with "
            f"views={{{text_layout.literal(name)}: reader.Standardize()}}.",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.sample, self.value, self.matrix)

    @property
    def finding(self) -> str:
        matrix = f"{self.matrix.dtype} matrix {wording.quote(self.matrix.name)}"
        return f"the value {self.value}, which would change in the {matrix}"


class ColumnStack:
    """One matrix of a batch. Its `members` are the arrays that lie side by side in it, each in its own columns."""

    def __init__(self, name: str, members: Sequence[ArraySpec]) -> None:
        self.name, self.members = name, members
        *starts, width = itertools.accumulate((math.prod(member.shape) for member in members), initial=0)
        self.first_columns = {member.name: start for member, start in zip(members, starts, strict=True)}
        self.field = ArraySpec(name, _common_type({member.dtype for member in members}), (width,))

    @functools.cached_property
    def runs(self) -> list[tuple[list[str], slice]]:
        """The names and the columns of neighbouring single numbers of one type, and of each other member."""
        found, start = [], 0
        for _, run in itertools.groupby(self.members, lambda member: member.name if member.shape else member.dtype.num):
            members = list(run)
            stop = start + sum(math.prod(member.shape) for member in members)
            found.append(([member.name for member in members], slice(start, stop)))
            start = stop
        return found

    def empty(self, rows: int) -> NDArray[Any]:
        return pool.empty((rows, *self.field.shape), self.field.dtype)

    def exact_range(self) -> tuple[int, int]:
        """Returns the lowest and the highest integer between which the matrix can hold every one."""
        if self.field.dtype.kind != "f":
            return -(1 << 63), (1 << 63) - 1
        limit = 2 << np.finfo(self.field.dtype).nmant
        return -limit, limit

    def require_exact(self, names: Sequence[str], values: NDArray[Any]) -> None:
        """Checks the values of one member, or those of several as [row, member]."""
        if values.dtype.kind not in "iu" or values.dtype == self.field.dtype or not values.size:
            return
        low, high = self.exact_range()
        if low <= int(values.min()) and int(values.max()) <= high:
            return
        converted = values.astype(self.field.dtype)
        if self.field.dtype.kind == "f":
            with np.errstate(invalid="ignore"):  # a number may have been rounded up beyond the range of its type
                is_changed = converted.astype(values.dtype) != values
            is_changed |= converted >= float(np.iinfo(values.dtype).max + 1)
        else:
            is_changed = converted < 0  # only a uint64 can be too large
        if is_changed.any():
            place = np.argwhere(is_changed)[0].tolist()
            raise InexactInteger(names[place[-1] % len(names)], place[0], int(values[*place]), self.field)

    def write(self, matrix: NDArray[Any], name: str, values: NDArray[Any]) -> None:
        self.require_exact([name], values)
        first = self.first_columns[name]
        matrix[:, first if values.ndim == 1 else slice(first, first + values.shape[1])] = values


def _common_type(types: Collection[np.dtype[Any]]) -> np.dtype[Any]:
    kinds = {each.kind for each in types}
    if "f" in kinds:
        return np.dtype(np.float64 if np.dtype(np.float64) in types else np.float32)
    return np.dtype(np.bool_ if kinds == {"b"} else np.int64)


def joined(stacks: Sequence[ColumnStack], arrays: dict[str, Any]) -> dict[str, Any]:
    """Returns the arrays of a batch with the matrices in place of their members."""
    if not stacks:
        return arrays
    matrices = {stack.name: stack.empty(len(arrays[stack.members[0].name])) for stack in stacks}
    for stack in stacks:
        for names, columns in stack.runs:
            values = arrays[names[0]] if len(names) == 1 else np.array([*map(arrays.__getitem__, names)]).T
            stack.require_exact(names, values)
            matrices[stack.name][:, columns] = values.reshape(len(values), -1)
    return in_place_of_members(stacks, matrices, arrays)


def in_place_of_members(
    stacks: Sequence[ColumnStack], matrices: dict[str, Any], arrays: Mapping[str, Any]
) -> dict[str, Any]:
    stacked = set[str]().union(*(stack.first_columns for stack in stacks))
    return matrices | {name: values for name, values in arrays.items() if name not in stacked}


def checked(option: object) -> dict[str, list[str]]:
    """Returns the names and globs of each matrix."""
    usage = 'such as {"numbers": "I*", "ids": ["C1", "C2"]}'
    if not isinstance(option, Mapping | None):
        raise OptionError("stack", f"expected a dict {usage}, got {wording.quote(option)}.")
    found = {}
    for name, given in (option or {}).items():
        if not (isinstance(name, str) and name):
            raise OptionError("stack", f"the name of a matrix must be text that is not empty, got {name!r}.")
        is_list = isinstance(given, Collection) and not isinstance(given, str | Set | Mapping)  # a set has no order
        found[name] = list(given) if is_list else [given]
        if not found[name] or not all(isinstance(pattern, str) for pattern in found[name]):
            raise OptionError(
                "stack",
                f"{wording.quote(name)} needs a feature's name, a glob or a list of them, {usage}. "
                f"Got {wording.quote(given)}.",
            )
    return found


def resolve(
    option: Mapping[str, Sequence[str]], inputs: Mapping[str, Sequence[ArraySpec]], features: Sequence[Feature]
) -> list[ColumnStack]:
    """Finds the members of each matrix.

    `inputs` has the arrays that the view of each input feature makes, and `features` are all those of the dataset.
    """
    if not option:
        return []
    ordered = [inputs[feature.name] for feature in features if feature.name in inputs]
    values = {fields[0].name: fields[0] for fields in ordered}
    extras = {field.name: field for fields in ordered for field in fields[1:]}
    stacks = []
    for name, patterns in option.items():
        members = {field.name: field for each in patterns for field in _matching(each, values, extras, features)}
        for member in members.values():
            _require_columns(member)
        stacks.append(ColumnStack(name, list(members.values())))
    return stacks


def _matching(
    pattern: str, values: Mapping[str, ArraySpec], extras: Mapping[str, ArraySpec], features: Sequence[Feature]
) -> Iterator[ArraySpec]:
    """A glob matches masks only if it ends in "_mask", so that "I*" is the same columns with and without masks."""
    if exact := values.get(pattern) or extras.get(pattern):
        yield exact
        return
    candidates = {**values, **extras} if pattern.endswith("_mask") else values
    if found := [field for name, field in candidates.items() if matches(name, pattern)]:
        yield from found
        return
    shown = wording.quote(pattern)
    if others := [feature.name for feature in features if matches(feature.name, pattern)]:
        raise OptionError(
            "stack",
            f"{shown} matches only features that are not inputs of this loader: {wording.listing(others, 4)}. "
            "Add them to features=. A label cannot be stacked.",
        )
    problem = f"{shown} matches no input" if glob.has_magic(pattern) else f"there is no input {shown}"
    raise OptionError("stack", f"{problem}. {wording.choices(pattern, [*values, *extras])}")


def _require_columns(field: ArraySpec) -> None:
    """Refuses an array that is not a fixed number of numbers in each row."""
    view = f"views={{{text_layout.literal(field.name)}: reader."
    if field.dtype.hasobject:
        problem = "is text. Leave it out of the stack, or convert it with --vocab or --hash"
    elif field.entries is not None:
        problem = f"is sparse. Leave it out of the stack, or use {view}Padded(N)}}"
    elif len(field.shape) > 1:
        problem = f"has the shape {list(field.shape)}, and a matrix takes only one axis. Leave it out of the stack"
    elif field.varies or field.can_grow:
        problem = f"has no fixed length. Give it one, as in {view}Fill(length=N)}} or, for tokens, reader.Window(N)"
    else:
        return
    raise OptionError("stack", f"{wording.quote(field.name)} {problem}.")
