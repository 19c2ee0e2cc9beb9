"""Converting ordinary tables to the packed layout, against Polars, DuckDB, pandas and pyarrow writing Parquet."""

import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather

import shardsmith
from benchmarks import ordinary_inputs as inputs
from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.meter import measure, repeated
from benchmarks.ordinary_inputs import LABEL


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[int], pa.Table]
    rows: int
    form: str = "csv"  # the file extension, or what holds the table in memory
    options: dict[str, Any] = field(default_factory=dict)  # of the source
    split: dict[str, float] | None = None


_ORDERS = inputs.orders, 2_000_000
_VOCABULARIES = {"vocab": ["country", "device", "product"]}
CASES = {
    "mixed": Case("CSV of 13 mixed columns", *_ORDERS),
    "vocabularies": Case(
        "The same with three vocabularies and a split", *_ORDERS, "csv", _VOCABULARIES, {"train": 0.9, "val": 0.1}
    ),
    "join": Case("The same joined to 100,000 users", *_ORDERS),
    "gzip": Case("The same gzipped", *_ORDERS, "csv.gz"),
    "parquet": Case("The same as Parquet", *_ORDERS, "parquet"),
    "feather": Case("The same as Feather", *_ORDERS, "feather"),
    "pandas": Case("The same as a pandas frame", *_ORDERS, "pandas"),
    "polars": Case("The same as a Polars frame", *_ORDERS, "polars"),
    "jsonl": Case("The same as JSON Lines", inputs.orders, 1_000_000, "jsonl"),
    "json": Case("The same as a JSON array", inputs.orders, 500_000, "json"),
    "dicts": Case("The same as dicts", inputs.orders, 300_000, "dicts"),
    "small-files": Case("The same as CSV files of 20 rows", inputs.orders, 80_000, "files"),
    "floats": Case("CSV of 28 floats with 17 digits", inputs.floats, 500_000),
    "pixels": Case("CSV of 785 small integers", inputs.pixels, 60_000),
    "text": Case("CSV of quoted text with commas and line ends", inputs.reviews, 400_000),
    "multi": Case(
        "CSV with a `--multi` column and its vocabulary",
        inputs.tagged,
        2_000_000,
        options={"multi": {"tags": "|"}, "vocab": ["tags"]},
    ),
}
_BESIDE_THE_MEAN = ("feather", "json")  # which repeat the cases of Parquet and JSON Lines
_PEERS_IN_MEMORY = {"pandas": ["pandas"], "polars": ["polars"], "dicts": ["pyarrow"]}


def rows(bench: Bench) -> Iterator[Row]:
    ratios = []
    for name, case in CASES.items():
        shutil.rmtree(folder := bench.folder / "case", ignore_errors=True)
        measure("ordinary_tables.write_input", name, folder, bench.scaled(case.rows))
        ours = measure("ordinary_tables.convert", name, folder, bench.repeats)
        peers = {
            peer: measure("ordinary_tables.write_parquet", peer, name, folder, bench.repeats)
            for peer in _PEERS_IN_MEMORY.get(case.form, ["polars"] if name == "feather" else ["polars", "duckdb"])
        }
        for peer in peers.values():
            require_same("The rows and their labels", (ours["items"], ours["total"]), (peer["items"], peer["total"]))
        fastest = min(peers, key=lambda peer: peers[peer]["wall"])
        if name not in _BESIDE_THE_MEAN:
            ratios.append(peers[fastest]["wall"] / ours["wall"])
        yield rates(f"{case.title}, against {fastest}", "rows", ours, peers[fastest])
    mean = statistics.geometric_mean(ratios)
    yield "The geometric mean, without Feather and the JSON array", "", "", f"{mean:.2f}x faster"


def write_input(name: str, place: str, count: int) -> dict[str, Any]:
    case, folder = CASES[name], Path(place)
    folder.mkdir()
    table = case.make(count)
    if case.form == "files":
        for start in range(0, count, 20):
            inputs.write_csv(table.slice(start, 20), folder / f"part{start:07d}.csv")
    elif case.form in ("jsonl", "json"):
        import polars as pl

        write = pl.DataFrame.write_ndjson if case.form == "jsonl" else pl.DataFrame.write_json
        write(pl.from_arrow(table), folder / f"part.{case.form}")
    elif case.form == "feather":
        feather.write_feather(table, folder / "part.feather")
    elif case.form.startswith("csv"):
        inputs.write_csv(table, folder / f"part.{case.form}", has_quotes=name == "text")
    else:
        pq.write_table(table, folder / "part.parquet", row_group_size=1 << 17)
    if name == "join":
        inputs.write_csv(inputs.users(), folder / "users.csv")
    return {}


def load_input(case: Case, folder: Path) -> Any:
    """Returns the table in memory, or a glob of its files."""
    if case.form not in _PEERS_IN_MEMORY:
        return str(folder / "part*")
    table = pq.read_table(folder / "part.parquet")
    if case.form == "polars":
        import polars as pl

        return pl.from_arrow(table)
    return table.to_pandas(date_as_object=False) if case.form == "pandas" else table.to_pylist()


def convert(name: str, place: str, repeats: int, workers: int | None = None) -> dict[str, Any]:
    """Times whole calls after a first one, with the default number of workers."""
    case, folder = CASES[name], Path(place)
    given, output = load_input(case, folder), folder / "out"
    options = case.options | ({"join": {folder / "users.csv": "user"}} if name == "join" else {})

    def run() -> int:
        source = shardsmith.Table(given, label=LABEL, **options)
        summary = shardsmith.convert(source, output, layout="packed", split=case.split, workers=workers)
        return sum(summary.records.values())

    shutil.rmtree(output, ignore_errors=True)
    run()
    figures = repeated(repeats, run, lambda: shutil.rmtree(output))
    data = shardsmith.reader.open(output)
    labels = (data.read(split, features=[LABEL])[LABEL] for split in data.splits)
    return figures | {"total": sum(pc.sum(each).as_py() for each in labels)}


def write_parquet(peer: str, name: str, place: str, repeats: int) -> dict[str, Any]:
    """The peers infer types too. They build no vocabularies and make no split."""
    folder = Path(place)
    given, output = load_input(CASES[name], folder), folder / "peer.parquet"

    def run() -> int:
        _PEERS[peer](name, given, output)
        return pq.read_metadata(output).num_rows

    run()
    return repeated(repeats, run, output.unlink) | {"total": pc.sum(pq.read_table(output)[LABEL]).as_py()}


def _polars(name: str, given: Any, output: Path) -> None:
    import polars as pl

    if name == "polars":
        return given.write_parquet(output, compression="snappy", statistics=False)
    scans = {"parquet": pl.scan_parquet, "feather": pl.scan_ipc, "jsonl": pl.scan_ndjson}
    scan = (scans | {"json": lambda _: pl.read_json(output.with_name("part.json")).lazy()}).get(name)
    frame = scan(given) if scan else pl.scan_csv(given, try_parse_dates=True)
    if name == "join":
        frame = frame.join(pl.scan_csv(output.with_name("users.csv")), on="user", how="left")
    if name == "multi":
        frame = frame.with_columns(pl.col("tags").str.split("|"))
    frame.sink_parquet(output, compression="snappy", statistics=False)


def _duckdb(name: str, given: str, output: Path) -> None:
    import duckdb

    read = {"parquet": "read_parquet", "jsonl": "read_ndjson", "json": "read_json"}.get(name, "read_csv")
    query = f"FROM {read}('{given}')"
    if name == "join":
        query += f" LEFT JOIN read_csv('{output.with_name('users.csv')}') AS users USING (user)"
    if name == "multi":
        query = f"SELECT * REPLACE (string_split(tags, '|') AS tags) {query}"
    duckdb.sql(f"COPY ({query}) TO '{output}' (FORMAT parquet, COMPRESSION snappy)")


_PEERS = {
    "polars": _polars,
    "duckdb": _duckdb,
    "pandas": lambda _, frame, output: frame.to_parquet(output, compression="snappy"),
    "pyarrow": lambda _, dicts, output: pq.write_table(pa.Table.from_pylist(dicts), output, compression="snappy"),
}
