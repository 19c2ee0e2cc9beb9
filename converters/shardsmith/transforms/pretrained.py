"""Turns text into the ids of a Hugging Face tokenizer. This is the only module that uses the `tokenizers` package."""

import functools
import itertools
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardsmith import filesystems
from shardsmith.features.base import Feature
from shardsmith.features.tokens import TokenizerInfo, TokensFeature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import DataError, DatasetError, UsageError
from shardsmith.options.paths import shown
from shardsmith.store.manifest import File

# A tokenizer.json names its padding token only if it was saved with padding switched on.
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|padding|>", "<PAD>", "[pad]")


@dataclass(frozen=True)
class TokenizerConfig:
    """What a tokenizer_config.json adds to the tokenizer.json beside it. Where they disagree, it applies."""

    pad_token: str | None = None
    truncation_side: str | None = None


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
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # from version 1.0 on
            self._around = self._tokenizer.encode("").ids
        except Exception as error:  # versions before 1.0 raise a plain Exception
            problem = wording.shorten(f"{type(error).__name__}: {error}", 200)
            raise UsageError(
                f"{name} is not a tokenizer that tokenizers {tokenizers.__version__} can load ({problem}). "
                "Give the tokenizer.json of a model, or upgrade that package."
            ) from None

    def ids(self, text: str) -> list[int]:
        """Texts are encoded one by one, since `encode_batch` would start a thread for each core in every worker."""
        ids: list[int] = self._tokenizer.encode(text).ids
        return ids

    @functools.cached_property
    def tokens(self) -> list[str]:
        """The token of each id. An id that is not used has an empty one."""
        by_id = {number: token for token, number in sorted(self._tokenizer.get_vocab().items())}
        return [by_id.get(number, "") for number in range(max([0, *by_id, *self._around]) + 1)]

    def feature(self, digest: str, config: TokenizerConfig) -> TokensFeature:
        """Returns the feature that holds its ids, without a name. `digest` is that of its file."""
        pad_tokens = filter(None, (config.pad_token, self._pad_token, *_PAD_TOKENS))
        pad_id = next((each for each in map(self._tokenizer.token_to_id, pad_tokens) if each is not None), None)
        opening = self._opening()
        info = TokenizerInfo(hash=digest, pad_id=pad_id, opening=self._around[:opening], closing=self._around[opening:])
        cuts_left = (config.truncation_side or self._truncation_side) == "left"
        feature = TokensFeature.of("", len(self.tokens), "tail" if cuts_left else "head")
        return feature.model_copy(update={"tokenizer": info})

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

    @classmethod
    def in_memory(cls, file: File, data: bytes) -> "PretrainedTokenizer":
        encoder = TextEncoder(data, file.path)
        return cls(file, encoder.feature(file.hash, TokenizerConfig()), "", encoder)

    @property
    def info(self) -> TokenizerInfo:
        assert self.template.tokenizer
        return self.template.tokenizer

    @property
    def tokens(self) -> list[str]:
        return self._encoder().tokens

    def _encoder(self) -> TextEncoder:
        return self.encoder or loaded_encoder(self.path, self.file.hash)

    def feature(self, name: str) -> TokensFeature:
        return self.template.model_copy(update={"name": name})

    def store(self, feature: Feature, texts: pa.Array) -> pa.Array:
        """Returns the stored values of a column of texts. A missing text counts as an empty one."""
        encoder, found = self._encoder(), dict[str | None, list[int]]()
        cells = texts.to_pylist()
        for text in dict.fromkeys(cells):  # a document occurs in many pairs
            try:
                found[text] = encoder.ids(text or "")
            except Exception as error:
                raise DataError(
                    f"the tokenizer cannot encode {wording.quote(text)} in {wording.quote(feature.name)}: "
                    f"{wording.printable(str(error))}. Fix the text, or give the tokenizer an unknown token."
                ) from None
        rows = [found[text] for text in cells]
        bounds = arrays.bounds_of(np.fromiter(map(len, rows), np.int32, len(rows)))
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32, int(bounds[-1]))
        return self.template.pack(bounds, ids)


@functools.lru_cache(1)
def loaded_encoder(path: str, digest: str) -> TextEncoder:
    if xxhash.xxh3_128_hexdigest(data := filesystems.read(path)) != digest:
        raise DatasetError(f"{shown(path)}, the tokenizer, is damaged. Run `shardsmith verify --repair`.")
    return TextEncoder(data, shown(path))
