"""A short conversion and read of every kind of input. `scripts/check-versions` runs it with other versions.

It needs only the package's own dependencies, its extras and openpyxl. Its argument is a folder to work in.
"""

import json
import os
import sys
from pathlib import Path

import av
import h5py
import numpy as np
import pandas as pd

import shardsmith
from pictures import decoded, numbers_in, painted
from released import samples
from shardsmith import reader


def check_kind(kind, format_version, folder):
    """Converts the inputs of the released dataset and expects the values that the release stored."""
    released = Path(samples.__file__).parent / f"format-{format_version}" / kind
    samples.write(kind, folder, format_version)
    assert samples.convert(kind, folder / "raw", folder / "dataset").tasks_run == 0
    found, expected = samples.values(folder / "dataset"), json.loads((released / "values.json").read_text())
    for record in (*found["records"], *expected["records"]):
        # The bytes of the input JPEGs depend on the version of Pillow.
        record |= {name: len(record[name]) for name in ("frames", "flow", "image") if name in record}
    assert found == expected, f"{kind}: {found} differs from {expected}"
    if kind == "annotated":
        [(_, label)] = reader.Loader(folder / "dataset", views={"image": reader.Image(16)}, training=False)
        assert label["mask"][:, 8, 8].tolist() == [1, 2]
        return
    labels = np.concatenate([label for _, label in reader.Loader(folder / "dataset", batch_size=3, fill=0)])
    [name] = (name for name, feature in reader.open(folder / "dataset").features.items() if feature.role == "label")
    assert sorted(labels.tolist()) == sorted(record[name] for record in expected["records"] if "in split" not in record)


def check_video(folder):
    (folder / "raw" / "walk").mkdir(parents=True)
    with av.open(str(folder / "raw" / "walk" / "a.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=48, bit_rate=1_000_000)
        for number in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(decoded(painted(number)))))
        container.mux(stream.encode())
    shardsmith.convert(shardsmith.Frames(folder / "raw"), folder / "dataset", workers=1)
    loader = reader.Loader(folder / "dataset", training=False, views={"frames": reader.Clip(4, 32)})
    [(features, _)] = loader
    assert list(numbers_in(features["frames"][0])) == [0, 1, 2, 3]


def check_library_formats(folder):
    folder.mkdir()
    pd.DataFrame({"x": [1, 2]}).to_excel(folder / "a.xlsx", index=False)
    pd.DataFrame({"x": [3]}).to_feather(folder / "b.feather")
    with h5py.File(folder / "c.h5", "w") as file:
        file["x"] = [1, 2, 3]
    for kind in (shardsmith.Table, shardsmith.Arrays):
        dataset = shardsmith.convert(kind(folder), folder / kind.__name__).path
        assert reader.open(dataset).read().to_pydict() == {"x": [1, 2, 3]}


def check_keras(dataset, folder):
    """A run that resumes from a checkpoint ends with the weights of an uninterrupted one."""
    import keras

    def fit(name, epochs):
        keras.utils.set_random_seed(0)
        loader = reader.Loader(dataset, batch_size=4, features=["price"], views={"price": reader.Standardize()})
        inputs = loader.keras_inputs()
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(keras.layers.Reshape([1])(inputs["price"])))
        model.compile("adam", "binary_crossentropy")
        saver = reader.Checkpoint(folder / name, loader)
        model.fit(
            saver.batches(), initial_epoch=saver.epoch, callbacks=[saver], epochs=epochs, shuffle=False, verbose=0
        )
        return [weight.tolist() for weight in model.get_weights()]

    assert fit("resumed", 1) != fit("resumed", 2) == fit("whole", 2)
    cities = [
        city.decode()
        for features, _ in reader.load(dataset, shuffle=False, features=["city"])
        for city in features["city"].numpy()
    ]
    assert cities == reader.open(dataset).read()["city"].to_pylist()


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    root = Path(sys.argv[1]).resolve()
    for number in (1, max(samples.NAMES)):  # which have the rows layout and the packed one
        for kind in samples.NAMES[number]:
            check_kind(kind, number, root / f"{kind}-{number}")
    check_keras(root / "table-1" / "dataset", root / "keras")
    check_video(root / "video")
    check_library_formats(root / "formats")
    print("Every kind was converted and read.")
