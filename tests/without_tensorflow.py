"""Uses an installation that has neither TensorFlow nor Keras. `scripts/check-install` runs it.

Its argument is a folder to work in.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np

import shardsmith
from released import samples
from shardsmith import reader


def check_kind(kind, folder):
    samples.write(kind, folder, 2)
    dataset = folder / "dataset"
    labels = [label for _, label in reader.Loader(dataset, batch_size=3, fill=0)]
    assert sum(map(len, labels)) == len(reader.open(dataset).read(split="train")), kind
    assert shardsmith.verify(dataset).ok, kind
    assert "from shardsmith import reader" in str(shardsmith.plan(dataset)), kind
    shardsmith.report(dataset, folder / "report.html")


def check_table(folder):
    rows = [{"price": float(n), "y": n % 2} for n in range(50)]
    dataset = shardsmith.convert(shardsmith.Table(rows, label="y"), folder / "dataset").path
    loader = reader.Loader(dataset, shuffle=False, batch_size=50)
    shardsmith.Preprocessor(loader).save(folder / "inputs")
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    np.testing.assert_equal(prepare(rows), next(iter(loader))[0])
    shardsmith.plan(dataset, measure=True)
    shardsmith.export(dataset, folder / "export", format="tfds")

    calls = {
        "tensorflow": (loader.tf, loader.tf_stream, prepare.keras, lambda: reader.open(dataset).parse(b"")),
        "keras": (loader.keras, loader.keras_inputs, lambda: reader.Checkpoint),
        "torch": (loader.torch,),
    }
    for package, own in calls.items():
        for call in own:
            assert f"pip install {package}" in error_of(call), call
    done = subprocess.run([sys.executable, "-m", "shardsmith", "demo"], capture_output=True, text=True)
    assert "pip install tensorflow" in done.stderr, done.stderr


def error_of(call):
    try:
        call()
    except shardsmith.UsageError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    assert not any(map(importlib.util.find_spec, ("tensorflow", "keras")))
    root = Path(sys.argv[1]).resolve()
    for kind in samples.PACKED_KINDS:
        check_kind(kind, root / kind)
    check_table(root / "rows")
    print("Every kind was converted and read, and each call that needs a framework named it.")
