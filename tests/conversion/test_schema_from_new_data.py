"""`--schema-from` takes one new sample without a label, for every kind."""

import pytest

import shardsmith
from helpers import write_files
from released import samples
from shardsmith import reader
from shardsmith.cli.main import shardsmith as command

JPEG = next(iter(samples.KINDS["frames"][1](1).values()))
NEW = {  # by kind, the files, and the arguments that name the sample
    "table": ({"n.csv": "id,price,city,word,user,tags,day\n7,0.5,Bern,w9,u1,a,2024-01-10\n"}, ["n.csv"]),
    "tokens": ({"n.csv": "5 6 7"}, ["n.csv"]),
    "smali": ({"app/smali/A.smali": ".class LA;\n.method f()V\nnop\n.end method\n"}, ["app"]),
    "sparse": ({"n.svm": "3:2 8:1\n"}, ["n.svm"]),
    "pairs": (
        {"n.txt": "q1 d1\n", "t.tsv": "q1\tred\nd1\tblue fish1\n"},
        ["n.txt", "--queries", "t.tsv", "--documents", "t.tsv"],
    ),
    "frames": ({"clip/1.jpg": JPEG}, ["clip"]),
}


@pytest.mark.parametrize("kind", NEW)
def test_one_unlabelled_sample(kind, tmp_path, monkeypatch, capsys):
    for number in (1, 2):
        samples.add_input(kind, tmp_path / "raw", number)
    samples.convert(kind, tmp_path / "raw", tmp_path / "trained")
    monkeypatch.chdir(write_files(tmp_path / "new", NEW[kind][0]))
    command(["convert", kind, *NEW[kind][1], "-o", "../out", "--schema-from", "../trained"], standalone_mode=False)
    assert capsys.readouterr().out.count('reader.Loader("../out", "train", batch_size=256, training=False)')
    assert reader.open("../out").splits == {"train": 1}
    [features] = reader.Loader("../out", training=False)
    assert features.keys() == next(iter(reader.Loader("../trained", fill=0)))[0].keys()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{0}/v_{0}_g01_c0{1}", {}),
        ("S001C001P00{1}R001A00{1}_rgb", {}),
        ("{0}_by{1}", {"extract": {"action": "([a-z]+)_", "person": r"by(\d)"}, "label": "action"}),
    ],
    ids=["UCF101", "NTU", "extract"],
)
def test_a_new_video_needs_no_name_like_those_of_the_dataset(name, options, tmp_path, build):
    write_files(tmp_path / "raw", {f"{name.format(c, n)}/1.jpg": JPEG for n, c in enumerate(("run", "walk"), 1)})
    trained = build(shardsmith.Frames(tmp_path / "raw", **options))
    video = write_files(tmp_path, {"mine/1.jpg": JPEG}) / "mine"
    new = build(shardsmith.Frames(video), schema_from=trained.path)
    assert new.types == trained.types
    assert {name for name, [value] in new.columns.items() if value is not None} == {"frames", "source"}
    [expected] = reader.Loader(new.path, training=False)
    assert (shardsmith.Preprocessor(reader.Loader(trained.path))([video])["frames"] == expected["frames"]).all()
