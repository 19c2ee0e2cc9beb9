"""Turns text into the ids of a Hugging Face tokenizer. This is the only module that uses the `tokenizers` package."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.features.base import Feature
from shardsmith.features.tokens import TokenizerInfo, TokensFeature
from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import DataError, DatasetError, UsageError
from shardsmith.options.paths import shown
from shardsmith.store.manifest import File
from shardsmith.system import resources

_MIN_PARALLEL_BYTES = 1 << 16
_PART_BYTES = 256 << 10  # of text for each core, so that the 64-bit ids of a part are still in a cache when narrowed
# A tokenizer.json names its padding token only if it was saved with padding switched on.
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|padding|>", "<PAD>", "[pad]")
# It never names its end-of-text token.
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "<EOS>", "[EOS]")


@dataclass(frozen=True)
class TokenizerConfig:
    """What a tokenizer_config.json adds to the tokenizer.json beside it. Where they disagree, it applies."""

    pad_token: str | None = None
    truncation_side: str | None = None
    eos_token: str | None = None


def library() -> Any:
    return extras.library("tokenizers", "a Hugging Face tokenizer")


class TextEncoder:
    """A loaded tokenizer.json without its truncation, padding and dropout. Threads may share one."""

    def __init__(self, data: bytes, name: str) -> None:
        """`name` says in an error where the data is from."""
        tokenizers = library()
        try:
            settings = json.loads(data)
            truncation = settings.get("truncation") or {}
            self.truncation: int | None = truncation.get("max_length")
            self._truncation_side = truncation.get("direction", "right").lower()
            self._pad_token = (settings.get("padding") or {}).get("pad_token")
            settings |= {"truncation": None, "padding": None}
            if settings["model"].get("dropout"):  # which would give other ids each time
                settings["model"]["dropout"] = None
            loaded = tokenizers.Tokenizer.from_str(json.dumps(settings))
            self._has_arrays = hasattr(loaded, "compile")  # both are new in version 1.0
            self._tokenizer = loaded.compile() if self._has_arrays else loaded
            self._around = self._tokenizer.encode("").ids
        except Exception as error:  # versions before 1.0 raise a plain Exception
            problem = wording.shorten(f"{type(error).__name__}: {error}", 200)
            raise UsageError(
                f"{name} is not a tokenizer that tokenizers {tokenizers.__version__} can load ({problem}). "
                "Give the tokenizer.json of a model, or upgrade that package."
            ) from None

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text).ids
        return ids

    def encode(self, texts: list[str], *, on_all_cores: bool) -> list[NDArray[Any]]:
        """Returns the ids of each text."""
        tokenizer = self._tokenizer
        if self._has_arrays:
            encodings = tokenizer.encode_batch(texts) if on_all_cores else map(tokenizer.encode, texts)
            return [np.from_dlpack(each.ids_dlpack) for each in encodings]
        encodings = tokenizer.encode_batch_fast(texts) if on_all_cores else map(tokenizer.encode, texts)
        return [np.array(each.ids, np.int64) for each in encodings]

    @functools.cached_property
    def tokens(self) -> list[str]:
        """The token of each id. An id that is not used has an empty one."""
        by_id = {number: token for token, number in sorted(self._tokenizer.get_vocab().items())}
        return [by_id.get(number, "") for number in range(max([0, *by_id, *self._around]) + 1)]

    @functools.cached_property
    def vocabulary(self) -> pa.Array:
        return arrays.from_strings(self.tokens)

    def feature(self, digest: str, config: TokenizerConfig) -> TokensFeature:
        """Returns the feature that holds its ids, without a name. `digest` is that of its file."""
        opening = self._opening()
        info = TokenizerInfo(
            hash=digest,
            pad_id=self._first_id(config.pad_token, self._pad_token, *_PAD_TOKENS),
            end_id=self._first_id(config.eos_token, *_END_TOKENS),
            opening=self._around[:opening],
            closing=self._around[opening:],
        )
        cuts_left = (config.truncation_side or self._truncation_side) == "left"
        feature = TokensFeature.of("", len(self.tokens), "tail" if cuts_left else "head")
        return feature.model_copy(update={"tokenizer": info})

    def _first_id(self, *tokens: str | None) -> int | None:
        return next((each for each in map(self._tokenizer.token_to_id, filter(None, tokens)) if each is not None), None)

    def _opening(self) -> int:
        """Returns how many of the special tokens around a text come before it. A sample text shows that."""
        for token in reversed(self.tokens):
            try:
                inner, whole = self._tokenizer.encode(token, add_special_tokens=False).ids, self.ids(token)
            except Exception:  # a tokenizer without an unknown token refuses some texts
                continue
            around = self._around
            places = [at for at in range(len(around) + 1) if whole == [*around[:at], *inner, *around[at:]]]
            if len(places) == 1:
                return places[0]
        return len(self._around)


@dataclass(frozen=True)
class PretrainedTokenizer:
    """A dataset's tokenizer. It is small enough to send with each task, and a worker loads its file once."""

    file: File
    template: TokensFeature  # the feature of its ids, with any name
    path: str  # where workers find it
    encoder: TextEncoder | None = field(default=None, compare=False)  # if its owner keeps it, and `path` is not read
    notes: tuple[str, ...] = ()
    uses_all_cores: bool = False  # which pays where there are too few tasks to keep the workers busy

    @classmethod
    def in_memory(cls, file: File, data: bytes) -> "PretrainedTokenizer":
        encoder = TextEncoder(data, file.path)
        return cls(file, encoder.feature(file.hash, TokenizerConfig()), "", encoder)

    @property
    def info(self) -> TokenizerInfo:
        assert self.template.tokenizer
        return self.template.tokenizer

    @property
    def tokens(self) -> pa.Array:
        return self._encoder().vocabulary

    def _encoder(self) -> TextEncoder:
        return self.encoder or loaded_encoder(self.path, self.file.hash)

    def feature(self, name: str) -> TokensFeature:
        return self.template.model_copy(update={"name": name})

    def store(self, feature: Feature, texts: pa.Array) -> pa.Array:
        """Returns the stored values of a column of texts. A missing text counts as an empty one."""
        if not self.uses_all_cores or texts.nbytes <= _MIN_PARALLEL_BYTES:
            return self._encoded(feature, texts, on_all_cores=False)
        # The cores encode one part while Python makes the strings and copies the ids of another.
        count = 1 if _has_repeats(texts) else -(-texts.nbytes // (_PART_BYTES * resources.cpu_count()))
        step = -(-len(texts) // count)
        parts = (texts.slice(at, step) for at in range(0, len(texts), step))
        encode = functools.partial(self._encoded, feature, on_all_cores=True)
        return pa.concat_arrays(list(resources.map_in_threads(encode, parts, 2)))

    def _encoded(self, feature: Feature, texts: pa.Array, *, on_all_cores: bool) -> pa.Array:
        cells, encoder = [text or "" for text in texts.to_pylist()], self._encoder()
        distinct = list(dict.fromkeys(cells)) if _has_repeats(texts) else cells  # a document occurs in many pairs
        try:
            rows = encoder.encode(distinct, on_all_cores=on_all_cores)
        except Exception:
            _name_bad_text(encoder, distinct, feature)
            raise
        if len(distinct) < len(cells):
            rows = list(map(dict(zip(distinct, rows, strict=True)).__getitem__, cells))
        bounds = arrays.bounds_of(np.fromiter(map(len, rows), np.int32, len(rows)))
        ids = np.concatenate(rows or [np.empty(0)], dtype=f"u{self.template.width}", casting="unsafe")
        return self.template.pack(bounds, ids)


def _has_repeats(texts: pa.Array) -> bool:
    """Compares only the ends of the texts, since hashing long ones would take a tenth of the time of encoding them."""
    spans = Spans.of(texts)
    sizes = np.minimum(spans.sizes, 64)
    ends = lexicon.hashes(
        Spans(spans.data, (spans.starts + spans.sizes - sizes).astype(np.int32), sizes.astype(np.int32))
    )
    return len(set((ends + spans.sizes).tolist())) < len(texts)


def _name_bad_text(encoder: TextEncoder, texts: list[str], feature: Feature) -> None:
    for text in texts:
        try:
            encoder.ids(text)
        except Exception as error:
            raise DataError(
                f"the tokenizer cannot encode {wording.quote(text)} in {wording.quote(feature.name)}: "
                f"{wording.printable(str(error))}. Fix the text, or give the tokenizer an unknown token."
            ) from None


_last_loaded: dict[str, TextEncoder] = {}  # by the digest of its file


def encoder_of(digest: str, load: Callable[[], TextEncoder]) -> TextEncoder:
    """Returns the encoder of the file with this digest. A process keeps the last one, since loading is slow."""
    if not (encoder := _last_loaded.get(digest)):
        _last_loaded.clear()
        encoder = _last_loaded[digest] = load()
    return encoder


def loaded_encoder(path: str, digest: str) -> TextEncoder:
    def load() -> TextEncoder:
        if xxhash.xxh3_128_hexdigest(data := filesystems.read(path)) != digest:
            raise DatasetError(f"{shown(path)}, the tokenizer, is damaged. Run `shardsmith verify --repair`.")
        return TextEncoder(data, shown(path))

    return encoder_of(digest, load)
