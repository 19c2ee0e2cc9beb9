"""What a user's type checker and `help` make of the public names."""

import dataclasses
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardsmith
import write_stub
from shardsmith import reader
from shardsmith.options.kinds import BUILT_IN
from shardsmith.reader.views.base import View

ROOT = Path(__file__).parents[1]

# As for an installed package, our own lines are not reported. The examples' helper functions have no annotations, and
# the frameworks are skipped because they take minutes.
CONFIG = f"""
[mypy]
strict = True
allow_untyped_defs = True
allow_untyped_calls = True
check_untyped_defs = False
follow_imports = silent
ignore_missing_imports = True
mypy_path = {ROOT / "converters"}
cache_dir = {ROOT / ".mypy_cache/examples"}

[mypy-tensorflow.*,tensorflow_datasets.*,keras.*,torch.*,jax.*,pandas.*,pyarrow.*,polars.*,scipy.*,sklearn.*,numba.*]
follow_imports = skip
follow_imports_for_stubs = True

[mypy-llvmlite.*,distributed.*,dask.*,av.*,cv2.*,PIL.*,joblib.*,duckdb.*,tokenizers.*,huggingface_hub.*]
follow_imports = skip
follow_imports_for_stubs = True
"""

CALLS = """
from pathlib import Path

import numpy as np

import shardsmith
from shardsmith import reader

def read(path: str) -> dict[str, object]:
    return {}

shardsmith.Table("x.csv", label="y", vocab=["a"], hash={"b": 8}, types={"c": "int"}, label_map={1: "yes"})
shardsmith.Table({"train": [Path("a"), "b"], "val": Path("c")}, vocab="a,b", null="NA", function=len)
shardsmith.Table({"a": i} for i in range(3))
shardsmith.Tokens(Path("raw"), drop=[0], labels=Path("labels.csv"))
shardsmith.Arrays({"x": np.zeros(3)}, label="x")
shardsmith.Files("*.wav", read=read, version="1")
sources = [shardsmith.Images("a", short_side=64), shardsmith.Images(["b"], split="val")]
version: int = shardsmith.convert(sources, Path("out"), split={"train": 0.9, "val": 0.1}).version
shares = {"train": 0.5, "val": 0.5}
shardsmith.convert(shardsmith.Pairs("r", queries="q", documents=Path("d")), "out", split=shares)
widths = {"user": 64}
shardsmith.plan("out", embedding=widths, views={"a": reader.Window(8), "b": reader.Fill()})
rows = reader.open("out").select("train").sample(0.1).balance(weights={0: 0.1, 1: 1})
classes: list[str] | None = shardsmith.Preprocessor(reader.Loader(rows, label=["a", "b"], weight="w")).classes

shardsmith.Table("x.csv", lable="y")  # call-arg
shardsmith.Table("x.csv", min_count="3")  # arg-type
shardsmith.Table("x.csv", vocab=[1])  # list-item
shardsmith.Table("x.csv", format="xlsx")  # arg-type
shardsmith.Table(3)  # arg-type
shardsmith.Images("photos", shortside=256)  # call-arg
shardsmith.Pairs("r", queries="q")  # call-arg
shardsmith.Tabel("x.csv")  # attr-defined
shardsmith.convert("x.csv", "out")  # arg-type
shardsmith.gc("out", keep_days="7")  # arg-type
shardsmith.verify("out").is_ok  # attr-defined
reader.load("out", batchsize=32)  # call-arg
reader.Window("4096")  # arg-type
"""


def test_the_stub_is_up_to_date():
    assert write_stub.PATH.read_text() == write_stub.stub(), "Run: python scripts/write_stub.py"


def test_the_examples_pass_mypy_and_mistakes_do_not(tmp_path):
    """A page's examples continue each other, so they make one file."""
    (tmp_path / "mypy.ini").write_text(CONFIG)
    (tmp_path / "calls.py").write_text(CALLS)
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        lines, text = [], page.read_text()
        for block in re.finditer(r"```python\n(.*?)```", text, re.DOTALL):
            lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines)) + block[1].splitlines()
        (tmp_path / f"page_{page.parent.name}_{page.stem}.py".replace("-", "_")).write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "."]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = re.findall(r"^(\S+):(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    marked = [(number, line.partition("  # ")[2]) for number, line in enumerate(CALLS.splitlines(), 1)]
    assert found == [("calls.py", str(number), code) for number, code in marked if code], done.stdout + done.stderr


VIEWS = [each for name in vars(reader) if isinstance(each := vars(reader)[name], type) and issubclass(each, View)]


@pytest.mark.parametrize("model", [*BUILT_IN.values(), *VIEWS], ids=lambda model: model.__name__)
def test_help_fits_on_two_screens_and_names_every_option(model):
    shown = pydoc.render_doc(model, renderer=pydoc.plaintext)
    assert (len(shown.splitlines()) <= 70, "Annotated" in shown, "__eq__" in shown) == (True, False, False)
    if dataclasses.is_dataclass(model):
        assert [field.name for field in dataclasses.fields(model) if f"{field.name}:" not in shown] == []
    else:
        described = {name: field.description for name, field in model.model_fields.items() if field.description}
        assert [name for name, text in described.items() if f"{name}: {text.splitlines()[0]}" not in shown] == []
        assert getattr(shardsmith, model.__name__) is model
