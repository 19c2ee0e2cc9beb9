"""The same rows in every format that a table reads, written by pandas, pyarrow and the standard library."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

FORMATS = ["csv", "jsonl", "parquet", "frame", "arrow", "dicts"]


def written(form, rows, folder):
    """Returns what to pass to `Table` for these dicts."""
    path = folder / f"rows.{form}"
    if form == "csv":
        pd.DataFrame(rows, dtype=object).to_csv(path, index=False)
    elif form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=1000)
    else:
        return {"frame": pd.DataFrame, "arrow": pa.Table.from_pylist, "dicts": list}[form](rows)
    return path


def give_old_rules(dataset):
    """Marks a dataset as one whose columns and types were chosen in format 1 or 2."""
    for path in (dataset / "manifest.json", *dataset.glob("versions/*.json")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"has_old_rules": True}))
