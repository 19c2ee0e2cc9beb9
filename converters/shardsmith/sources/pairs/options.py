"""The options of a source of query/document pairs."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shardsmith.messages import wording
from shardsmith.options import tokenizer_names
from shardsmith.options.encodings import Encoding
from shardsmith.options.model import Flag, Names, path_as_text
from shardsmith.options.source import Count, Paths, Source, VocabSize

LAYOUTS = (["document", "query"], ["document", "label", "query"], ["negative", "positive", "query"])


def _roles(names: tuple[str, ...]) -> tuple[str, ...]:
    if sorted(name for name in names if name != "_") not in LAYOUTS:
        raise ValueError(
            "expected query, document and perhaps label, or query, positive and negative, with _ for any other "
            f"column. Got {wording.quote(','.join(names))}."
        )
    return names


def _tokenizer(value: str) -> str:
    return tokenizer_names.normalized(value, built_in=("ids", "words", "none"))


_Tokenizer = Annotated[str, BeforeValidator(path_as_text), AfterValidator(_tokenizer)]


class Pairs(Source):
    """Relations between queries and documents, joined to the texts of both.

    - The cells of relations can be separated by tabs, commas, semicolons or spaces. Tabs and spaces can be mixed,
      unless ids contain spaces. Title lines above a header are skipped.
    - A line of relations that begins with `#` is a comment, unless it is a valid relation whose ids exist.
    - Quotes in tab-separated texts are plain characters by default. They are read as in CSV if every id is quoted too,
      if a quoted text spans several lines, or if quotes occur only around cells and one of those holds a tab or a
      doubled quote. If every text is quoted without such a sign, the check quoted-texts stops the run.
    - A file of ids without texts stops the run.
    - For words, only ASCII characters are lower-cased or removed as punctuation. So Keras's
      `TextVectorization(vocabulary=data.vocabulary("query"))` gives new text the same ids.
    - During conversion, the texts are copied to the dataset's `staging/` folder, which needs about as much disk space
      as they do. Only the ids are held in memory.
    """

    implementation = "shardsmith.sources.pairs.kind:PairsKind"
    example = "train=train.txt val=dev.txt -o out --queries queries.tsv --documents corpus.jsonl"
    may_be_compressed = True
    path_options = ("paths", "queries", "documents")
    shared_options = ("label", "tokenizer", "vocab_size", "min_count")

    kind: Literal["pairs"] = "pairs"

    label: Annotated[str | None, Flag("FEATURE")] = None
    """The name of the label feature. The default is label."""

    queries: Annotated[Paths, Field(min_length=1), Flag("PATH", repeats=True)]
    """The query texts: a folder with one file for each id, or a file with an id and a text on each line."""

    documents: Annotated[Paths, Field(min_length=1), Flag("PATH", repeats=True)]
    """The document texts, in the same forms as the queries. Both can be the same path."""

    tokenizer: Annotated[_Tokenizer | None, Flag("ids|words|none|hf:NAME")] = None
    """Read texts as token ids, words or plain text (none), or use a Hugging Face tokenizer. Detected by default."""

    vocab_size: VocabSize = None
    """Token ids must be below this. For words, the most frequent ones are kept. The default comes from the data."""

    min_count: Count = None
    """Words that occur fewer times than this in the train split get the unknown id."""

    columns: Annotated[Annotated[Names, AfterValidator(_roles)] | None, Flag("ROLES")] = None
    """The role of each column, such as label,query,document or query,positive,negative. Use _ to ignore a column."""

    quotes: Annotated[bool | None, Flag(name="--quotes/--no-quotes")] = None
    """Whether quotes enclose cells in tab-separated files. The default is no, unless a file needs them."""

    encoding: Encoding = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16. GLOB=CODEC sets it for some files only."""
