"""Recognises well-known file formats by their contents, so that one which a source cannot read is refused by name."""

import contextlib
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options.errors import UnreadableInput
from shardsmith.options.paths import shown
from shardsmith.parsing import compression

HEAD_BYTES = 4096

_UNPACK = "Unpack it first, and give the folder or the files in it."
_AS_TABLE = "Convert it as a table: shardsmith convert table, or shardsmith.Table."
_AS_ARRAYS = "Convert it as arrays: shardsmith convert arrays, or shardsmith.Arrays."
_OWN_FUNCTION = "To convert such files, write a function that reads one, and pass it to shardsmith.Files."
_DOCUMENT = "Save its table as CSV, or its text as plain text."


def _load_with(call: str) -> str:
    return f"Read it with {call}, and pass the result to shardsmith.Table or save it as Parquet."


@dataclass(frozen=True)
class FileFormat:
    """A format, and what to do with such a file if a source cannot read it."""

    name: str  # with its article
    advice: str
    is_text: bool = False  # whether it can also be read as plain text, such as a sequence of words


PARQUET = FileFormat("a Parquet file", _AS_TABLE)
ARROW = FileFormat("an Arrow file", _AS_TABLE)
WORKBOOK = FileFormat("a spreadsheet workbook", _AS_TABLE)
NPY = FileFormat("a NumPy .npy array", _AS_ARRAYS)
NPZ = FileFormat("a NumPy .npz file", _AS_ARRAYS)
HDF5 = FileFormat("an HDF5 file", _AS_ARRAYS)
_PICKLE = FileFormat(
    "a pickle, which is never loaded because it can run code",
    "If you trust it, load it yourself, and pass its contents to shardsmith.Table or shardsmith.Arrays.",
)
_OFFICE_DOCUMENT = FileFormat("a Word, PowerPoint or OpenDocument document", _DOCUMENT)

# No signature of a binary format may fit the start of a text, so those that are words also ask for a zero byte.
_SIGNATURES = {
    rb"PAR1\x15": PARQUET,
    rb"ARROW1\0\0|\xff{4}..[\0-\x0f]\0.\0\0\0": ARROW,
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": WORKBOOK,  # the container of all Office files before 2007
    rb"\x93NUMPY": NPY,
    rb"MATLAB \d\.\d MAT-file": FileFormat(
        "a MATLAB file", "Read it with scipy.io.loadmat (h5py for version 7.3), and pass a dict to shardsmith.Arrays."
    ),
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n": HDF5,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb".{257}ustar(\0|  \0)": FileFormat("a tar archive", _UNPACK),
    rb"PK\x03\x04": FileFormat("a workbook or another zip archive", _UNPACK),  # only inside a compressed file
    rb"7z\xbc\xaf\x27\x1c": FileFormat("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": FileFormat("a RAR archive", _UNPACK),
    rb"SQLite format 3\0": FileFormat("an SQLite database", _load_with("pandas.read_sql")),
    rb".{8}DUCK.\0\0\0": FileFormat("a DuckDB database", _load_with("duckdb.connect(PATH).sql(QUERY)")),
    rb"FEA1.*\0": FileFormat("a Feather file of the obsolete version 1", _load_with("pandas.read_feather")),
    rb"ORC.*\0": FileFormat("an ORC file", _load_with("pyarrow.orc.read_table")),
    rb"Obj\x01": FileFormat("an Avro file", _load_with("polars.read_avro")),
    rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0": FileFormat("a Stata file", _load_with("pandas.read_stata")),
    rb"\$FL[23]@\(#\)": FileFormat("an SPSS file", _load_with("pandas.read_spss")),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": FileFormat("a SAS file", _load_with("pandas.read_sas")),
    rb"(RDX[23]\n)?X\n\0\0\0[\x02\x03]": FileFormat("an R data file", "Save it from R with write.csv."),
    rb"CDF[\x01\x02\x05]": FileFormat("a NetCDF file", "Read it with xarray, and pass a dict to shardsmith.Arrays."),
    rb'.{4}\0{4}\{"': FileFormat("a safetensors file", "Load it, and pass a dict of arrays to shardsmith.Arrays."),
    rb".{4}\0{4}.{4}[\n\x12]": FileFormat("a TFRecord file", "Make a dataset of such files with shardsmith adopt."),
    rb"%PDF-\d": FileFormat("a PDF document", _DOCUMENT),
    rb".{128}DICM.\0": FileFormat("a DICOM file", _OWN_FUNCTION),
    rb"RIFF.{4}WAVE|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]\0": FileFormat("an audio file", _OWN_FUNCTION),
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a.*\0|II\*\0|MM\0\*|RIFF.{4}WEBP": FileFormat(
        "an image", "Convert it with shardsmith convert images, or shardsmith.Images."
    ),
    rb"\0\0..ftyp|\x1a\x45\xdf\xa3|RIFF.{4}AVI ": FileFormat(
        "a video or other media file", "Convert videos with shardsmith convert frames, or shardsmith.Frames."
    ),
    rb"version https://git-lfs\.github\.com/spec/": FileFormat(
        "a Git LFS pointer", "Fetch the file that it stands for with git lfs pull."
    ),
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]|table[\s>][^<]*<t[hrb]))": FileFormat(
        "an HTML page",
        f"If it was downloaded in place of the data, get that again. {_load_with('pandas.read_html')}",
        True,
    ),
    rb"(\xef\xbb\xbf)?\s*<\?xml\s": FileFormat("an XML document", _load_with("pandas.read_xml"), True),
}
_ANY_SIGNATURE = re.compile(b"|".join(_SIGNATURES), re.DOTALL)

_ZIP_MEMBERS = {  # the formats that are zip archives, by the name of a file in them
    r"xl/workbook\.(xml|bin)": WORKBOOK,
    r"word/document\.xml|ppt/presentation\.xml|META-INF/manifest\.xml": _OFFICE_DOCUMENT,
    r"[^/]+/data\.pkl": FileFormat("a PyTorch file, which is never loaded because it can run code", _PICKLE.advice),
    r"classes\.dex": FileFormat("an Android app", "Convert it with shardsmith convert smali, or shardsmith.Smali."),
}
_SUSPECT_NAME = re.compile(
    r"\.(zip|tar|tgz|7z|rar|apk|db|sqlite3?|duckdb|pkl|pickle|joblib|pth?|orc|avro|dta|sav|sas7bdat|rds|rdata|mat|nc"
    r"|tfrecords?|safetensors|pdf|docx?|pptx?|dcm|wav|parquet|arrow|feather|xls[xmb]?|ods|np[yz]|h5|hdf5)"
    r"(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FileContents:
    """What the start of a file shows."""

    path: str
    compression: str | None
    head: bytes  # decompressed
    format: FileFormat | None  # None for text, and for whatever is not well known

    def holds(self, format: FileFormat) -> bool:
        """Whether the format's library can open it. Those libraries seek, which a compressed file does not allow."""
        return self.format is format and not self.compression

    def error(self) -> UnreadableInput:
        """Returns the error that names its format, which must be known."""
        assert self.format
        if self.compression and self.format.advice != _UNPACK:
            problem = f"it holds {self.format.name}, compressed with {self.compression}"
            return UnreadableInput(f"{shown(self.path)}:", problem, "Unpack it first.")
        return UnreadableInput(f"{shown(self.path)}:", f"it is {self.format.name}", self.format.advice)

    @property
    def is_binary(self) -> bool:
        """Whether it has a well-known format that cannot be read as text."""
        return bool(self.format and not self.format.is_text)


def of_head(head: bytes) -> FileFormat | None:
    if not _ANY_SIGNATURE.match(head):
        return None
    return next(format for signature, format in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))


def examine(path: str) -> FileContents:
    with filesystems.open(path) as file:
        head = file.read(HEAD_BYTES)
        packing = compression.of_head(head)
        if packing == "zip" and (format := _of_zip(file, head)):
            return FileContents(path, None, head, format)
    if packing:
        with compression.decompressed(path, packing) as stream:
            head = stream.read(HEAD_BYTES)
    format = of_head(head)
    if format is WORKBOOK and path.lower().endswith((".doc", ".ppt")):
        format = _OFFICE_DOCUMENT
    return FileContents(path, packing, head, format)


def first_by_name(paths: Iterable[str]) -> FileContents | None:
    """Returns the first file that has the extension and the contents of a well-known format that is not text.

    Other files are not opened, so this costs nothing for a million images.
    """
    suspects = map(examine, filter(_SUSPECT_NAME.search, paths))
    return next((each for each in suspects if each.is_binary), None)


def _of_zip(file: IO[bytes], head: bytes) -> FileFormat | None:
    """Returns None for an archive of one ordinary file, which counts as compressed, and for a damaged one."""
    with contextlib.suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(file) as archive:
        names = [member.filename for member in compression.zip_members(archive)]
        if "content.xml" in names and b"opendocument.spreadsheet" in head:  # such a file begins with its media type
            return WORKBOOK
        for pattern, format in _ZIP_MEMBERS.items():
            if any(map(re.compile(pattern).fullmatch, names)):
                return format
        if names and all(name.endswith(".npy") for name in names):
            return NPZ
        if len(names) > 1:
            return FileFormat(f"a zip archive of {len(names):,} files ({wording.listing(names, 2)})", _UNPACK)
    return None
