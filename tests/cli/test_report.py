import base64
import functools
import http.server
import os
import re
import subprocess
import threading
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import shardsmith
from helpers import numbered_csv, write_files
from pictures import decoded, numbers_in, painted
from shardsmith import reader

MARKUP = '"><img src=/seen onerror=alert(1)><script src=/seen></script>&amp;'
TAGS = (
    "html head meta title link style body header nav main section article h1 h2 h3 h4 p a b i em strong code small "
    "span div ul li table thead tbody tr th td figure figcaption svg rect polyline img"
)


class Page(HTMLParser):
    """Its elements, and the text and table rows of each section."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text, self.rows, self._section, self._in_cell = [], {}, {}, None, False
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._section = dict(attributes)["id"] if tag == "section" else self._section
        if tag == "tr":
            self.rows.setdefault(self._section, []).append([])
        if tag in ("td", "th"):
            self.rows[self._section][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text[self._section] = self.text.get(self._section, "") + data + " "
        if self._in_cell:
            self.rows[self._section][-1][-1] += data

    def check_is_closed(self):
        assert {tag for tag, _ in self.elements} <= set(TAGS.split())
        for _, attributes in self.elements:
            assert not [name for name in attributes if name.startswith("on")]
            assert all(attributes.get(name, "#").startswith(("#", "data:")) for name in ("src", "href"))
        assert not re.search(r"url\(|@import", self.text[None])


@pytest.fixture
def report(cli, tmp_path):
    def run(path, *options):
        cli("report", path, "-o", tmp_path / "pages" / "report.html", *options)
        return Page((tmp_path / "pages" / "report.html").read_text("utf-8"))

    return run


@pytest.mark.parametrize("kind", ["table", "tokens", "smali", "sparse", "pairs", "frames"])
def test_every_kind_gives_a_closed_page_with_its_own_figures(report, kinds, kind):
    page, data = report(kinds[kind]), reader.open(kinds[kind])
    page.check_is_closed()
    assert {row[0]: int(row[1]) for row in page.rows["splits"][1:]} == data.splits
    label = next(name for name, feature in data.features.items() if feature.role == "label")
    counts = data.to_pandas("val")[label].value_counts()
    assert {row[0]: int(row[4]) for row in page.rows["class-balance"][1:]} == {str(k): n for k, n in counts.items()}
    assert all(name in page.text["features"] for name in data.features)
    longest = max(
        data.statistics(name, s).get("max_length", 0) for name in list(data.features)[:3] for s in data.splits
    )
    assert kind == "table" or f"max {longest:,}" in page.text["lengths"]
    assert len(page.rows["bytes-per-feature"]) == len(data.features) + 2


def test_bytes_per_feature_are_what_leaving_it_out_saves(report, convert):
    rows = pd.DataFrame({"n": np.arange(50) ** 5, "text": ["x" * i for i in range(50)], "f": np.float32(0.5)})
    whole, less = (convert(each, workers=1) for each in (rows, rows.drop(columns="text")))
    [saved] = np.diff([os.path.getsize(each.data.files()[0]) for each in (less, whole)])
    found = {row[0]: float(row[2]) for row in report(whole.path).rows["bytes-per-feature"][1:]}
    assert (found["text"], found["framing and checksums"]) == (pytest.approx(saved / 50, abs=0.05), 18)


def test_a_histogram_has_the_shares_of_its_bins_and_says_what_it_leaves_out(report, convert):
    text = report(convert(pd.DataFrame({"n": [*range(20)] * 19 + [7] * 19 + [10**9]}), workers=1).path).text["features"]
    assert re.findall(r"(\d+): ([\d.]+)%", text) == [(str(n), "9.5" if n == 7 else "4.8") for n in range(20)]
    assert "0.2% lie outside" in text


def test_no_bin_names_or_holds_a_value_past_its_end(report, convert):
    rows = pd.DataFrame({"steps": np.arange(1000) % 201, "cut": [*[*range(20)] * 49, *[0] * 18, 20, 10**9]})
    steps, cut = report(convert(rows, workers=1).path).text["features"].split(" cut ")
    assert ("195 to 199: 2.1% 200: 0.4%" in steps, "204" in steps) == (True, False)
    assert ("19: 4.9%" in cut, "0.2% lie outside" in cut) == (True, True)


def test_a_value_that_train_lacks_has_its_own_splits_share_and_a_lone_class_is_named(report, build, tmp_path):
    write_files(tmp_path, {"a.csv": "x,y\nold,cat\nold,cat\n", "b.csv": "x,y\nold,cat\n" + "new,cat\n" * 3})
    page = report(build(shardsmith.Table([f"train={tmp_path}/a.csv", f"val={tmp_path}/b.csv"], label="y")).path)
    assert "old 100% new 75.0%" in page.text["features"]
    assert 'train shows only one class, "cat"' in page.text["worth-a-look"]


@pytest.mark.parametrize("kind", ["table", "tokens", "frames"])
def test_identical_inputs_in_two_splits_are_found_whatever_their_labels(report, cli, build, tmp_path, kind):
    def files(split, label, number):
        if kind == "table":
            return {f"{split}/{number}.csv": f"x,label\n{number},{label}\n"}
        if kind == "frames":
            return {f"{split}/{label}/v{number}/{k}.jpg": painted(number * k) for k in (0, 1)}
        return {f"{split}/{label}/{number}": "7 " * 40_000 * (number % 2) + f"{number} 1"}  # they differ at the end

    for split, label, numbers in (("train", "a", [1, 2, 3, 4]), ("val", "b", [3, 4, 5, 6, 7])):
        for number in numbers:
            write_files(tmp_path, files(split, label, number))
    paths = [f"{split}={tmp_path / split}" for split in ("train", "val")]
    source = getattr(shardsmith, kind.title())(paths, **{"label": "label"} if kind == "table" else {})
    path = build(source, allow=["no-shared-class"]).path
    [row] = report(path).rows["identical-records"][1:]
    assert row[:4] == ["val", "train", "2", "40.0%"]
    ours, theirs = (reader.open(path).record(int(n), split) for split, n in re.findall(r"(\w+) record (\d+)", row[4]))
    assert next(iter(ours.values())) == next(iter(theirs.values()))


def test_rejects_and_versions(report, tmp_path):
    source = shardsmith.Table(numbered_csv(tmp_path / "1.csv", 300).parent / "*.csv", label="label")
    shardsmith.convert(source, tmp_path / "out", workers=1)
    write_files(tmp_path, {"2.csv": "id,word,label\n" + "5,,1\n" * 100 + "12 EUR,w,1\n" * 2})
    shardsmith.convert(source, tmp_path / "out", workers=1, max_bad=2)
    page = report(tmp_path / "out")
    [reject], [new, old] = page.rows["rejects"][1:], page.rows["versions"][1:]
    assert (reject[:2], reject[3][-9:], reject[4]) == (["2", "id"], "2.csv:102", "12 EUR")
    assert (new[2:4], old[2], '"word": missing 0% → 25.0%' in new[6]) == (["400", "+100"], "300", True)
    assert "versions" not in report(tmp_path / "out", "--version", 1).rows


def test_a_sample_says_so_and_its_record_numbers_are_the_splits(report, convert):
    made = convert(pd.DataFrame({"n": np.arange(60_000) // 2, "y": np.arange(60_000) % 5 == 0}), label="y", workers=1)
    page = report(made.path, "--sample", "600kB")
    assert 10 < float(page.rows["splits"][1][6][:-1]) < 30
    assert ("This page samples" in page.text["splits"], "Only" in page.text["identical-records"]) == (True, True)
    assert [row[1] for row in page.rows["class-balance"][1:]] == ["48,000", "12,000"]
    later, first = map(int, re.findall(r"record (\d+)", page.rows["identical-records"][1][4]))
    assert (later - first, first % 2) == (1, 0)


def test_a_strip_runs_from_a_videos_first_frame_to_its_last(report, build, tmp_path):
    raw = write_files(tmp_path / "raw", {f"c/v/{k}.jpg": painted(k, 240, 320) for k in range(15)})
    sources = [each["src"] for tag, each in report(build(shardsmith.Frames(raw)).path).elements if tag == "img"]
    frames = [decoded(base64.b64decode(source.partition(",")[2])) for source in sources]
    assert (numbers_in(frames), frames[0].shape) == (list(range(0, 15, 2)), (96, 128, 3))


def test_a_wide_table_still_shows_its_label(report, convert):
    rows = pd.DataFrame(np.ones((3, 210), np.int64), columns=[f"c{i}" for i in range(210)]).assign(target=0.25)
    page = report(convert(rows, label="target", workers=1).path)
    assert ("target" in page.text["features"], "c209" in page.text["features"]) == (True, False)
    assert [row[-1] for row in page.rows["sample-records"][:2]] == ["target", "0.25"]


def test_extreme_values_are_charted(report, convert):
    steps = np.arange(40)
    rows = {
        "huge": np.linspace(-1, 1, 40) * 1.7e308,
        "close": 2**64 - 1 - steps.astype(np.uint64),
        "nan": np.where(steps % 2, np.inf, steps),
        "none": pd.array([None] * 40, "Int64"),
        "empty": [[]] * 39 + [[1]],
    }
    page = report(convert(pd.DataFrame(rows), workers=1).path)
    shapes = [each for tag, each in page.elements if tag == "rect"]
    assert (len(shapes) > 32, all(0 <= float(each["height"]) <= 100 for each in shapes)) == (True, True)
    assert 'Missing in most records: "none"' in page.text["worth-a-look"]


@pytest.fixture
def marked_up(convert, report, tmp_path):
    name, cell = MARKUP.replace("/", ""), '"' + MARKUP.replace('"', '""') + '\x1b\u202e"'
    rows = f'{cell.replace("/", "")[:-3]}",n,y\n' + f"{cell},1,{cell}\nb,2,c\n" * 200 + f"a,{cell},c\n"
    made = convert(rows, "<b>.csv", label="y", max_bad=1, workers=1)
    assert name in made.types
    return report(made.path.rename(tmp_path / "<i id=x>"))


def test_markup_and_control_characters_stay_text(marked_up):
    marked_up.check_is_closed()
    for section in ("class-balance", "features", "rejects", "sample-records"):
        assert MARKUP[:40] in marked_up.text[section]
    assert ("<i id=x>" in marked_up.text[None], "\\x1b\\u202e" in marked_up.text["features"]) == (True, True)
    assert "".join(marked_up.text.values()).replace("\n", "").isprintable()


@pytest.mark.needs("chromium")
def test_chromium_shows_the_same_page_and_asks_for_nothing_else(marked_up, tmp_path):
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "pages")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        off = ["gpu", "quic", "background-networking", "component-update", "sync"]
        command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{each}" for each in off), "--dump-dom"]
        command += [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += ["--no-proxy-server", *["--no-sandbox"] * (os.geteuid() == 0)]
        url = f"http://127.0.0.1:{server.server_port}/report.html"
        done = subprocess.run([*command, url], capture_output=True, timeout=120)
        server.shutdown()
    shown = Page(done.stdout.decode())
    assert (asked, shown.elements, shown.rows) == (["/report.html"], marked_up.elements, marked_up.rows)


def test_only_a_report_is_replaced(cli, kinds, tmp_path):
    mine = write_files(tmp_path, {"notes.html": "mine"}) / "notes.html"
    for taken in (mine, tmp_path, mine / "below" / "page.html", "-"):
        with pytest.raises(shardsmith.UsageError, match=r"not a report|is a folder|is a file|Name a file"):
            cli("report", kinds["sparse"], "-o", taken)
    assert (tmp_path / "notes.html").read_text() == "mine"
