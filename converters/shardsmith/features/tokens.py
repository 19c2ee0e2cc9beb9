"""A sequence of ids, as one value in `bytes_list`: little-endian integers, as narrow as the vocabulary allows."""

from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from shardsmith.features import tfds
from shardsmith.features.base import DefaultPart, Feature, SegmentReader
from shardsmith.features.preview import ListPreview
from shardsmith.kernels import arrays
from shardsmith.records import wire

_TF_TYPES = {1: "uint8", 2: "uint16", 4: "int32"}  # TensorFlow decodes no uint32, and no id needs the last bit


class TokenizerInfo(BaseModel):
    """What a reader must know of the tokenizer that made a feature's ids."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hash: str
    """Of its tokenizer.json."""

    pad_id: NonNegativeInt | None = None
    """The id of its padding token, if it has one."""

    end_id: NonNegativeInt | None = None
    """The id of its end-of-text token, if it has one."""

    opening: tuple[NonNegativeInt, ...] = ()
    """The special tokens that it puts before each text, such as [CLS]."""

    closing: tuple[NonNegativeInt, ...] = ()
    """Those that it puts after each text, such as [SEP]."""


class TokensFeature(Feature):
    """A sequence of token ids, which can be longer than a batch or than memory."""

    type: Literal["tokens"] = "tokens"

    vocab_size: PositiveInt
    """Every id is below this."""

    width: Literal[1, 2, 4]
    """The bytes of one id."""

    keep: DefaultPart
    """The part that a window takes by default."""

    tokenizer: TokenizerInfo | None = None
    """Only if the ids are those of a Hugging Face tokenizer."""

    dtype = np.dtype(np.int32)
    kind = wire.BYTES
    can_be_long = is_sequence = True
    views, default_view = ("Window", "Windows", "Buckets", "Pack"), ("Buckets", {})
    length_unit, range_prefix = "token", "ids "

    @classmethod
    def of(cls, name: str, vocab_size: int, keep: DefaultPart) -> Self:
        width = 1 if vocab_size <= 1 << 8 else 2 if vocab_size <= 1 << 16 else 4
        return cls(name=name, vocab_size=max(vocab_size, 1), width=width, keep=keep)

    @property
    def stored_type(self) -> pa.DataType:
        return pa.list_(pa.from_numpy_dtype(self._item))

    @property
    def _item(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.width}")

    @property
    def id_count(self) -> int:
        return self.vocab_size

    @property
    def padding(self) -> int:
        return (self.tokenizer and self.tokenizer.pad_id) or 0

    @property
    def default_keep(self) -> DefaultPart:
        return self.keep

    @property
    def special_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (self.tokenizer.opening, self.tokenizer.closing) if self.tokenizer else ((), ())

    def takes_fill(self, *, has_vocabulary: bool) -> bool:
        """The vocabularies of words and of opcodes set 0 aside. That of a tokenizer may have no padding token."""
        return self.tokenizer.pad_id is None if self.tokenizer else not has_vocabulary

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        ids = arrays.from_ints(read(1 if limit else len(sizes)).view(self._item)[:limit])
        return ListPreview(self.preview(ids, names), int(sizes.sum()) // self.width)

    def describe(self) -> str:
        return f"tokens below {self.vocab_size:,}"

    def as_ids(self, size: int, is_hashed: bool) -> Feature:
        return self.of(self.name, size, self.keep)

    def store_ids(self, texts: pa.Array, ids: NDArray[np.int64]) -> pa.Array:
        return self.pack(arrays.offsets(texts), ids)

    def form(self) -> dict[str, Any]:
        return self.model_dump(exclude={"vocab_size"}, exclude_none=True)

    def is_wider_than(self, other: Feature) -> bool:
        old = other.form()
        return old | {"width": self.width} == self.form() and old["width"] < self.width

    def pack(self, bounds: NDArray[Any], ids: NDArray[Any]) -> pa.Array:
        """Makes the stored values of sequences that lie end to end in `ids`."""
        items = arrays.from_values(self.stored_type.value_type, ids.astype(self._item, copy=False))
        return arrays.from_items(bounds, items)

    def to_wire(self, array: pa.Array) -> pa.Array:
        data = arrays.values(array.values, self._item).view(np.uint8)
        return arrays.from_heap(pa.binary(), arrays.offsets(array) * np.int32(self.width), data)

    def from_wire(self, array: pa.Array) -> pa.Array:
        bounds = arrays.offsets(array)
        if (bounds % self.width).any():
            raise ValueError(f"a value of {self.name!r} is not a whole number of ids")
        return self.pack(bounds // np.int32(self.width), arrays.heap(array)[: bounds[-1]].view(self._item))

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        return [tf.io.FixedLenFeature([], tf.string)]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        ids = tf.io.decode_raw(tf.strings.reduce_join(parsed[0]), _TF_TYPES[self.width])
        lengths = tf.strings.length(parsed[0]) // self.width
        ragged = tf.RaggedTensor.from_row_lengths(tf.cast(ids, tf.int32), lengths, validate=False)
        return ragged.to_tensor(int(fill))

    def tfds_form(self) -> tfds.Json:
        return tfds.tensor(_TF_TYPES[self.width], "-1", encoding="bytes")
