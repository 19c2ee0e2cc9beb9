"""`shardsmith.report`, and what it returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shardsmith import reader
from shardsmith.filesystems import local
from shardsmith.messages import wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.options import paths, validation
from shardsmith.options.errors import OptionError
from shardsmith.options.validation import StrPath
from shardsmith.tools.report import page


@dataclass(frozen=True)
class ReportResult(CommandResult):
    """The page that `report` wrote.

    Attributes:
        path: The HTML file, as it was given.
        version: The version of the dataset that it shows.
        bytes: The size of the file.
        findings: The warnings at the top of the page, such as duplicates with conflicting labels.
    """

    path: str
    version: int
    bytes: int
    findings: tuple[str, ...]

    def _lines(self) -> Iterator[str]:
        yield f"Wrote {wording.printable(self.path)} ({wording.size(self.bytes)})."
        yield from (f"  {text}" for text in self.findings)


def report(
    dataset: StrPath, output: StrPath, *, sample: int | str = "256MB", version: int | None = None
) -> ReportResult:
    """Writes one self-contained HTML page about a dataset. It overwrites an earlier report, but no other file.

        for finding in shardsmith.report("clicks", "clicks.html").findings:
            print(finding)

    The page has no script and loads nothing. It lists up to 200 groups of records with identical inputs, and up to 10
    records of each, with their split, number, input file and label. A missing label does not conflict with any other.

    Args:
        dataset: The dataset's folder or URL.
        output: The local file to write. It holds real records, so share it as you would share the data.
        sample: Read at most this much of each split, given in bytes or as text.
        version: Use this earlier version instead of the current one.
    """
    output, budget = validation.path("output", output), validation.size("sample", sample)
    data = reader.open(validation.path("dataset", dataset), version=validation.optional_number("version", version))
    path = _checked_output(output)
    html, findings = page.render(data, budget)
    local.write_whole(path, html)
    return ReportResult(output, data.version, len(html), tuple(findings))


def _checked_output(output: str) -> Path:
    paths.local(output, "Write the report to a local file, such as report.html.")
    if output == "-":
        raise OptionError("output", "a report cannot be written to the terminal. Name a file, such as report.html.")
    path, shown = Path(paths.expanded(output)), wording.quote(output, 200)
    if path.is_dir():
        raise OptionError("output", f"{shown} is a folder. Name a file, such as report.html.")
    if path.is_file():
        with path.open("rb") as file:
            if not page.START.startswith(file.read(len(page.START))):
                raise OptionError("output", f"{shown} exists, and is not a report. Choose another name.")
    if blocking := next((each for each in path.parents if each.is_file()), None):
        raise OptionError(
            "output", f"{wording.quote(str(blocking), 200)} is a file, not a folder. Choose another path."
        )
    return path
