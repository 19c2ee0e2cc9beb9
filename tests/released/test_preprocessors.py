"""The preprocessors in the preprocessor-N folders were saved by a release. They are never written again.

`python -m released.test_preprocessors FOLDER [NAME...]` saves those of the current format, with their values.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from shardsmith import Preprocessor, reader
from shardsmith.prediction.snapshot import FORMAT_VERSION

HERE = Path(__file__).parent

# By the name of a pinned dataset, the views, and an input beside it.
CASES = {
    "table": ({"price": reader.Standardize(mask=True), "word": reader.OneHot(), "city": reader.Fill("?")}, "raw/2.csv"),
    "tokens": ({"tokens": reader.Window(4, pad="left", mask=True)}, "raw"),
    "sparse": ({"features": reader.Padded()}, "raw"),
    "images": ({"image": reader.Image(4)}, "raw"),
    "arrays": ({"x": reader.Standardize()}, "raw"),
    "reviews": ({"text": reader.Window(6, mask=True), "age": reader.Quantiles(2), "score": reader.Log()}, "raw/logs"),
}
LATER_CASES = {  # from format 2 on
    "annotated": ({"image": reader.Image(4, fit="pad")}, "raw/images"),
    "histories": ({"item_lags": reader.Fill(length=2, keep="tail")}, "raw"),
    "text": ({"tokens": reader.Pack(4, separator=0)}, "raw/texts"),
}
ALL_CASES = CASES | LATER_CASES


def pinned_folder(kind):
    return min(HERE.glob(f"format-*/{kind}"))


def plain(features):
    return {name: np.asarray(values).tolist() for name, values in features.items()}


@pytest.mark.parametrize(
    ("version", "kind"),
    [(version, kind) for version in range(1, FORMAT_VERSION + 1) for kind in (ALL_CASES if version > 1 else CASES)],
)
def test_it_loads_and_gives_the_same_values(version, kind):
    folder = HERE / f"preprocessor-{version}"
    prepare, pinned = Preprocessor.load(folder / kind), json.loads((folder / f"{kind}.json").read_text())
    assert {"classes": prepare.classes, "features": plain(prepare(pinned_folder(kind) / ALL_CASES[kind][1]))} == pinned


if __name__ == "__main__":
    for kind in sys.argv[2:] or ALL_CASES:
        views, path = ALL_CASES[kind]
        prepare = Preprocessor(reader.Loader(pinned_folder(kind) / "dataset", views=views, fill=0))
        prepare.save(Path(sys.argv[1], kind))
        values = {"classes": prepare.classes, "features": plain(prepare(pinned_folder(kind) / path))}
        Path(sys.argv[1], f"{kind}.json").write_text(json.dumps(values) + "\n")
