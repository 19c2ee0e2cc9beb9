"""What every feature type provides, so that the writer and the reader cannot drift apart."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from shardsmith.features import tfds
from shardsmith.features.gathering import Gatherer, SequenceGatherer, ValueGatherer
from shardsmith.features.preview import ListPreview
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.records import wire

MAX_UNASKED_BYTES = 256 << 20  # of a batch of sequences for which the user has not chosen a view
_WIRE_TYPES = {wire.INT: pa.int64(), wire.FLOAT: pa.float32(), wire.BYTES: pa.binary()}

Role = Literal["input", "label", "meta"]
DefaultPart = Literal["head", "tail", "random"]
Items = NDArray[Any] | Spans
SegmentReader = Callable[[int], NDArray[np.uint8]]  # returns the bytes of the first so many segments of a value


class Feature(pydantic.BaseModel):
    """A named, typed value of a record. The fields are its JSON form.

    Code outside this folder does not test for a feature's class. It uses the attributes and methods below, whose
    defaults describe a scalar that is stored as an int64. For a list, `element` describes the items.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str
    role: Role = "input"
    type: str

    arrow_type: ClassVar[pa.DataType] = pa.int64()
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.int64)  # of one item in a batch
    kind: ClassVar[int] = wire.INT
    is_list: ClassVar[bool] = False
    is_always_long: ClassVar[bool] = False
    can_be_long: ClassVar[bool] = False  # whether the index has its lengths, and the segments of long values
    is_sequence: ClassVar[bool] = False  # whether it is a run of ids or other steps, of which a view takes a window
    is_tensor: ClassVar[bool] = False  # whether it is an array that keeps its own shape and dtype
    is_text: ClassVar[bool] = False  # whether it is UTF-8
    is_time: ClassVar[bool] = False
    is_hashed: ClassVar[bool] = False  # whether different values can share an id
    is_quantity: ClassVar[bool] = False  # whether its values lie on a scale, so that a histogram shows them
    has_mean: ClassVar[bool] = False  # whether its mean is worth showing as a number
    has_classes: ClassVar[bool] = False  # whether it is a label's class id, whose statistics count each class
    has_raw_pixels: ClassVar[bool] = False  # whether its images are stored decoded
    is_annotation: ClassVar[bool] = False  # whether it lies on an image, and follows the view of that
    parts: ClassVar[tuple[str, ...]] = ()  # the names of its arrays, if a batch has several for it
    images_per_frame: ClassVar[int] = 1  # of a video, the stored items that make one step of a clip
    channels: ClassVar[int] = 3  # of each stored image
    axes: ClassVar[int] = 0  # of one value that is given as an array or as nested lists

    # The reader lies above this folder, so views are given by the names of their classes.
    views: ClassVar[tuple[str, ...]] = ("Fill", "OneHot")
    default_view: ClassVar[tuple[str, dict[str, Any]]] = ("Fill", {})  # with its keyword arguments

    expected_cell: ClassVar[str] = "a whole number"  # what a cell must hold, for messages

    padded_view: ClassVar[str | None] = None  # that pads its lists to one length
    cropping_view: ClassVar[str] = "Window(4096)"  # to suggest if its values are too long for a batch

    # What a report shows of it: its most frequent values, a histogram of its numbers or frames' sizes, or examples.
    chart: ClassVar[Literal["values", "numbers", "frame_sizes", "examples"]] = "values"

    # The words in which its statistics are described.
    length_unit: ClassVar[str] = "item"
    values_noun: ClassVar[str] = "values"
    range_prefix: ClassVar[str | None] = ""  # None if the range of its values means nothing

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(self.name, self.kind)]

    @property
    def measured_keys(self) -> list[wire.Key]:
        """The keys whose values its statistics describe. They have equally many items in a row."""
        return self.keys

    @property
    def element(self) -> "Feature":
        """The type of one item: for all but lists, the feature itself."""
        return self

    @property
    def drawn_as(self) -> str:
        """The name that seeds its random crops. Features with the same one share a view by default."""
        return "image" if self.is_annotation else self.name

    @property
    def array_names(self) -> dict[str, str]:
        """The name of each of its arrays in a batch, by the key that the array has in a dict of labels."""
        names = {part: f"{self.name}_{part}" for part in self.parts} or {self.name: self.name}
        return names if self.role == "label" else {name: name for name in names.values()}

    @property
    def source_ids(self) -> tuple[int | str | None, ...]:
        """By class id, the id that the input gives each class, if the input has ids of its own."""
        return ()

    @property
    def is_string(self) -> bool:
        """Whether it is text or bytes."""
        return self.dtype.hasobject

    @property
    def is_read_as_text(self) -> bool:
        """Whether its cells, or the items of its lists, are kept as they are written instead of being parsed."""
        return self.element.is_string or self.has_classes

    @property
    def as_read(self) -> "Feature":
        """The feature as which a source yields its values. A class is still text there."""
        return self

    @property
    def is_scalar(self) -> bool:
        """Whether it has one value in each row."""
        return not pa.types.is_nested(self.stored_type)

    @property
    def is_number(self) -> bool:
        return self.is_quantity and not self.is_time

    @property
    def stored_type(self) -> pa.DataType:
        return self.arrow_type

    @property
    def item_dtype(self) -> np.dtype[Any]:
        """Of a sequence or a tensor, the type of the numbers in its stored bytes."""
        return np.dtype(f"u{self.stored_type.value_type.byte_width}")

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The axes that are the same in every record. Of a sequence, they are the shape of one step."""
        return ()

    @property
    def step_bytes(self) -> int:
        """Of a sequence or a tensor, the stored bytes of the numbers in `fixed_shape`."""
        return self.item_dtype.itemsize * math.prod(self.fixed_shape)

    @property
    def delivered_step_bytes(self) -> int:
        """The bytes that one step of a sequence takes in a batch."""
        return self.dtype.itemsize * math.prod(self.fixed_shape)

    @property
    def default_keep(self) -> DefaultPart:
        """The part of a long sequence that a window takes by default."""
        return "head"

    @property
    def is_lags(self) -> bool:
        """Whether it holds the earlier values of a series."""
        return False

    @property
    def gap_item(self) -> float | None:
        """The stored item that stands for a missing value in its lists, if any does."""
        return None

    def item_gaps(self, items: Items) -> arrays.Mask | None:
        """Returns which items of its lists stand for missing values, or None if none can."""
        if (gap := self.gap_item) is None:
            return None
        return np.asarray(np.isnan(np.asarray(items)) if math.isnan(gap) else np.asarray(items) == gap)

    @property
    def special_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The ids before and after each text, which a window that crops the sequence must keep."""
        return (), ()

    @property
    def length_unit_bytes(self) -> int:
        """The stored bytes of what its lengths count. The items of a list are not stored as bytes, and count as 1."""
        return self.step_bytes if self.is_sequence else 1

    @property
    def fixed_bytes(self) -> int | None:
        """The size of every value, if it is stored in `bytes_list` and always has the same one."""
        return self.dtype.itemsize if self.kind == wire.BYTES and self.is_number else None

    @property
    def id_count(self) -> int | None:
        """If it holds ids, the number that all of them are below, which is the number of rows of their embedding."""
        return None

    @property
    def padding(self) -> int:
        """The default value of its padding."""
        return 0

    def takes_view(self, name: str) -> bool:
        return name in self.element.views

    def takes_fill(self, *, has_vocabulary: bool) -> bool:
        """Whether a reader must be given a value for its padding and missing values, because none is reserved."""
        return self.has_mean or self.is_time

    def holds(self, value: object) -> bool:
        """Whether an item of a batch can be this number. A floating-point type may round it."""
        try:
            with np.errstate(all="raise"):
                item = np.array(value, self.dtype)
        except (ArithmeticError, ValueError):
            return False
        return self.dtype.kind == "f" or (not self.is_string and bool(item == value))

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        """Returns the collector of its statistics. `unknown_id` stands for a value that its vocabulary lacks."""
        if self.can_be_long:
            return SequenceGatherer(unknown_id)
        return ValueGatherer(self.element.dtype, self.is_list, self.has_classes, unknown_id)

    def measured(self, column: pa.Array) -> pa.Array:
        """Returns the part of its stored values whose lengths and items the statistics describe."""
        return column

    def lengths(self, column: pa.Array) -> NDArray[np.int32]:
        """Returns the length of each stored value, in `length_unit`. That of a missing value is 0."""
        column = self.measured(column)
        return np.diff(arrays.offsets(column)) * arrays.present(column)

    def items(self, column: pa.Array) -> pa.Array:
        """Returns all items of its stored values in one flat array, without those that are missing."""
        column = self.measured(column)
        return column.flatten() if pa.types.is_list(column.type) else column.drop_null()

    def flat_numbers(self, column: pa.Array) -> NDArray[Any]:
        """Returns the `items` of a feature that holds numbers as a NumPy array."""
        return arrays.values(self.items(column), self.item_dtype if self.is_sequence else self.element.dtype)

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        """Returns stored values as Python values to show. Ids become their `names`, and a list keeps `limit` items."""
        if not pa.types.is_list(column.type):
            return list((column if names is None else names.take(column)).to_pylist())
        show = self.element.preview
        return [ListPreview(show(row.values[:limit], names), len(row)) if row.is_valid else None for row in column]

    def segment_bytes(self, value: NDArray[np.uint8]) -> int | None:
        """Returns the size of the parts in which a long value can be read, if it is not the layout's usual one."""
        return None

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        """Does what `preview` does for one long value, given the sizes of its segments."""
        raise NotImplementedError

    def describe(self) -> str:
        return self.type

    def family(self) -> str:
        """Returns the words under which a summary counts it together with similar features."""
        return self.describe()

    def as_ids(self, size: int, is_hashed: bool) -> "Feature":
        """Returns the feature that is stored once its text has become ids below `size`."""
        raise NotImplementedError

    def store_ids(self, texts: pa.Array, ids: NDArray[np.int64]) -> pa.Array:
        """Returns the stored values of a result of `as_ids`, given its column of text and the id of each item."""
        return arrays.from_values(pa.int64(), ids, None if self.is_hashed else arrays.present(texts))

    def form(self) -> dict[str, Any]:
        """Returns the fields that decide the bytes of a record."""
        return self.model_dump()

    def is_wider_than(self, other: "Feature") -> bool:
        """Whether this is `other` with more bytes for each value, so that its stored values can be cast."""
        return False

    def to_columns(self, array: pa.Array) -> list[pa.Array]:
        """Turns stored values into one column for each of `keys`."""
        return [self.to_wire(array)]

    def from_columns(self, columns: Sequence[pa.Array]) -> pa.Array:
        return self.from_wire(columns[0])

    def to_wire(self, array: pa.Array) -> pa.Array:
        """Turns stored values into int64, float32 or binary."""
        return array if array.type == (wired := _WIRE_TYPES[self.kind]) else array.view(wired)

    def from_wire(self, array: pa.Array) -> pa.Array:
        return array.view(self.arrow_type)

    def to_batch(self, items: Items) -> Items:
        """Turns decoded items into those of a batch. Text stays as spans until a framework takes it."""
        return items if isinstance(items, Spans) else items.view(self.dtype)

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        """Returns how TensorFlow is to parse each of `keys`. A missing value becomes `fill`."""
        # A record of a split without labels must not pass for one of class 0.
        absent = fill if self.role != "label" else math.nan if self.dtype.kind == "f" else -1
        return [tf.io.FixedLenFeature([], self.tf_type(tf), default_value=self.wire_value(absent))]

    def tf_type(self, tf: Any) -> Any:
        return {wire.INT: tf.int64, wire.FLOAT: tf.float32, wire.BYTES: tf.string}[self.kind]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        """Makes a batch of what `tf_specs` gave, padded with `fill`. No stored value is longer than `longest`."""
        return self.from_tensor(tf, parsed[0])

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        """Does with TensorFlow's operations what `to_batch` does."""
        return parsed

    def wire_value(self, value: float) -> float | bytes:
        """Returns the item in an Example that stands for this number."""
        return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)  # an unsigned one keeps its bits

    def tfds_form(self) -> tfds.Json:
        """Returns the description by which TensorFlow Datasets reads its stored values."""
        return tfds.tensor("string" if self.dtype.hasobject else self.dtype.name)
