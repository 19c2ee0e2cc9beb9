"""The rows of text for language models: tokenizing it, and reading packed samples."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.meter import measure, repeated
from shardsmith import reader

MODEL = "openai-community/gpt2"

_END_OF_TEXT, _LENGTH, _BATCH = 50256, 1024, 32


def _tokenizer() -> Any:
    import tokenizers
    from huggingface_hub import hf_hub_download

    return tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()


def _documents(count: int) -> Iterator[str]:
    """About 3 kB each, with a long tail. The words follow Zipf's law, and one in ten is not in the vocabulary."""
    random, tokenizer = np.random.default_rng(0), _tokenizer()
    known = [word for word in (tokenizer.decode([i]) for i in range(_END_OF_TEXT)) if word[1:].isalpha()]
    words = np.array([word for word in known if word[0] == " "], object)
    endings = np.array([""] * 80 + [","] * 5 + ["."] * 4 + [".\n\n", *known[:100:10]], object)
    for length in random.lognormal(6, 1, count).astype(int) + 1:
        chosen = words[(len(words) ** random.random(length)).astype(int) - 1]
        yield "".join(chosen + random.choice(endings, length)) + ".\n\n"


def write_data(place: str, count: int) -> dict[str, Any]:
    """Writes the same text as one file, as books of 100 documents, and as a file for each document."""
    for name in ("one", "books", "many", "small"):
        Path(place, name).mkdir()
    with open(Path(place, "one", "all.txt"), "w", encoding="utf-8") as whole:
        for number, text in enumerate(_documents(count)):
            Path(place, "many", f"{number}.txt").write_text(text, "utf-8")
            whole.write(text)
            with open(Path(place, "books", f"{number // 100}.txt"), "a", encoding="utf-8") as book:
                book.write(text)
    Path(place, "small", "0.txt").write_text(text, "utf-8")
    return {}


def rows(bench: Bench) -> Iterator[Row]:
    measure("text.write_data", bench.folder, bench.scaled(30_000))
    for name, title in (("one", "one large file"), ("books", "files of 300 kB"), ("many", "files of 3 kB")):
        ours = bench.convert("Tokens", bench.folder / name, bench.folder / "small", {"tokenizer": f"hf:{MODEL}"})
        peer = bench.peer("text.tokenizer_alone", bench.folder / name)
        require_same("The tokens", measure("text.stored_ids", bench.folder)["ids"], peer["ids"])
        ours["items"] = peer["items"]
        yield rates(f"Convert {title} with GPT-2's tokenizer, against `tokenizers` alone", "tokens", ours, peer)
        ours = measure("text.packed", bench.folder, bench.repeats)
        for is_tuned, way in ((False, "as nanoGPT slices it"), (True, "tuned to make no temporary arrays")):
            peer = measure("text.memory_map", bench.folder, is_tuned, bench.repeats)
            require_same("The packed tokens", ours["total"], peer["total"])
            yield rates(f"Read packed samples of {_LENGTH:,}, against a memory map {way}", "samples", ours, peer)
        shutil.rmtree(bench.folder / name)


def _texts(folder: str) -> Iterator[str]:
    """Yields each small file, and a large one in parts that end after a blank line."""
    for path in Path(folder).iterdir():
        text, start = path.read_bytes(), 0
        step = 32 << 10 if len(text) > 1 << 20 else len(text)
        while start < len(text):
            end = text.find(b"\n\n", start + step) + 2
            yield text[start : (start := end if end > 1 else len(text))].decode()


def tokenizer_alone(folder: str, workers: int, repeats: int) -> dict[str, Any]:
    """It reads the files, encodes them on all cores and takes the ids out as arrays, but stores nothing.

    Loading the tokenizer is start-up, as it is for Shardsmith.
    """
    tokenizer = _tokenizer()

    def ids() -> Iterator[np.ndarray]:
        texts = _texts(folder)
        while batch := list(itertools.islice(texts, 1024)):
            yield from (np.from_dlpack(each.ids_dlpack) for each in tokenizer.encode_batch(batch))

    counts = sum(np.bincount(each, minlength=_END_OF_TEXT) for each in ids())
    return repeated(repeats, lambda: sum(map(len, ids()))) | {"ids": _digest(counts)}


def _digest(counts: np.ndarray) -> int:
    """A cut changes how the line ends before it are encoded, so the ids of those do not count."""
    return int(np.delete(counts * np.arange(len(counts)), [198, 628]).sum())


def stored_ids(place: str) -> dict[str, Any]:
    """Also writes the ids end to end, as nanoGPT stores them."""
    column = reader.open(Path(place, "out")).read(features=["tokens"])["tokens"].combine_chunks()
    ids = column.flatten().to_numpy().astype(np.uint16)
    np.insert(ids, column.offsets.to_numpy()[1:], _END_OF_TEXT).tofile(Path(place, "train.bin"))
    return {"ids": _digest(np.bincount(ids, minlength=_END_OF_TEXT))}


def packed(place: str, repeats: int) -> dict[str, Any]:
    loader = reader.Loader(Path(place, "out"), batch_size=_BATCH, views={"tokens": reader.Pack(_LENGTH)})
    total = sum(int(batch["tokens"].sum()) for batch in loader)
    return repeated(repeats, lambda: sum(len(each["tokens"]) for _ in range(5) for each in loader)) | {"total": total}


def memory_map(place: str, is_tuned: bool, repeats: int) -> dict[str, Any]:
    """It has no checksums, segments or positions. nanoGPT widens each slice to int64, and then stacks them."""
    mapped, random = np.memmap(Path(place, "train.bin"), np.uint16, "r"), np.random.default_rng(0)
    ids, count = np.asarray(mapped), len(mapped) // _LENGTH

    def stacked(starts: list[int]) -> np.ndarray:
        if is_tuned:
            return np.stack([ids[start : start + _LENGTH] for start in starts], dtype=np.int32)
        return np.stack([mapped[start : start + _LENGTH].astype(np.int64) for start in starts])

    def epoch() -> Iterator[np.ndarray]:
        starts = (random.permutation(count) * _LENGTH).tolist()
        for at in range(0, count, _BATCH):
            yield stacked(starts[at : at + _BATCH])

    total = sum(int(batch.sum()) for batch in epoch()) + int(ids[count * _LENGTH :].sum())
    return repeated(repeats, lambda: sum(len(batch) for _ in range(5) for batch in epoch())) | {"total": total}
