"""The options of a source of token files."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from shardsmith.options.model import STRING_OR_LIST, Flag
from shardsmith.options.sample_source import SampleSource
from shardsmith.options.source import Count, VocabSize
from shardsmith.options.tokenizer_names import TokenizerName


def _as_texts(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [part.strip() for item in items for part in str(item).split(",")]


class Tokens(SampleSource):
    """Files that each hold one sequence: ids, words, `.opseq` opcodes, or a text for a Hugging Face tokenizer.

    In token files:
    - Brackets around ids are ignored. A file with a cell such as "1,040" is rejected.
    - A first line of numbers is data. If all files of words begin with the same word on a line of its own, the run
      stops and asks for `header`.
    - `drop` can name several tokens, and an id in it does not have to be in the valid range.
    - Hidden files, `*.length` files and `file_lengths/` folders are ignored. READMEs, scripts, images and similar files
      are skipped and listed in the summary.

    With `tokenizer`, a document that would exceed 1 MiB for lack of blank lines is cut at line ends, or else before
    spaces, or else between characters. Workers share a large file in sections of 8 MiB, unless it is compressed or in
    UTF-16.
    """

    implementation = "shardsmith.sources.tokens.kind:TokensKind"
    example = "opcodes/ -o out --vocab-size 257 --drop 0 --split train=0.67,val=0.33"
    may_be_compressed = True
    shared_options = (*SampleSource.shared_options, "vocab_size", "min_count", "format", "tokenizer")

    kind: Literal["tokens"] = "tokens"

    tokenizer: Annotated[TokenizerName | None, Flag("hf:NAME|FILE")] = None
    """Read the files as text, and store the ids of this Hugging Face tokenizer, given by its name or its file."""

    class_folders: Annotated[bool | None, Flag(name="--class-folders/--no-class-folders")] = None
    """Whether a file's first folder is its class. With --tokenizer, the default is yes only if all files have one."""

    vocab_size: VocabSize = None
    """All ids must be below N. For words, only the most frequent are kept. By default the size fits the data."""

    min_count: Count = None
    """Treat words that occur fewer than N times in the train split as unknown."""

    drop: Annotated[tuple[str, ...], BeforeValidator(_as_texts), STRING_OR_LIST, Flag("ID", repeats=True)] = ()
    """An id or word to remove from every sequence, such as 0 if the files are padded with it."""

    format: Annotated[Literal["ids", "words", "opseq"] | None, Flag("ids|words|opseq")] = None
    """What the files hold. By default this is detected from their names and contents."""

    header: Annotated[bool | None, Flag(name="--header/--no-header")] = None
    """Whether to skip each file's first line. By default it is skipped if it has words and the file holds ids."""

    @classmethod
    def implementation_for(cls, sources: Sequence["Tokens"]) -> type | str:
        is_text = any(source.tokenizer for source in sources)
        return "shardsmith.sources.tokens.text_kind:TextKind" if is_text else cls.implementation

    @property
    def uses_class_folders(self) -> bool | None:
        return self.class_folders if self.tokenizer else self.class_folders is not False
