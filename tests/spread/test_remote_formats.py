"""The formats that libraries read, in an object store."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from shardsmith import Arrays, Table


def test_tables_and_arrays(bucket, build, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    pd.DataFrame({"x": [0]}).to_feather(raw / "a.feather")
    pd.DataFrame({"x": [1]}).to_excel(raw / "b.xlsx", index=False)
    pd.DataFrame({"x": [2]}).to_json(raw / "c.json", orient="records")
    table = pa.table({"x": range(3, 9000)})
    with pa.ipc.new_stream(str(raw / "d.arrow"), table.schema) as writer:
        writer.write_table(table, 1000)
    with h5py.File(raw / "e.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9000), compression="gzip")
    bucket.mirror(raw, "raw")
    for source in (Table, Arrays):
        assert build(source(f"{bucket.url}/raw"), shard_size="100kB").columns == {"x": list(range(9000))}
