"""Object stores, through `pyarrow.fs`. Every request is tried a bounded number of times.

A request that keeps failing raises a plain `Error`, so that it is never mistaken for a damaged file or a bad record.
"""

import contextlib
import datetime
import errno
import functools
import io
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import pyarrow as pa

from shardsmith.filesystems.base import AccessDenied, FolderListing, FolderNames, PathInfo, R, T
from shardsmith.messages import wording
from shardsmith.options.errors import Error, UsageError
from shardsmith.system import resources

MAX_BYTES = 5_000_000_000  # the largest object that S3 copies in one request
PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)  # in seconds, between the tries of a request

_REQUESTS_AT_ONCE = 16
_FEW_OBJECTS = 8  # up to this many objects are requested one by one, rather than by listing their folder
_PART_BYTES = 8 << 20
_SMALL_BYTES = 64 << 10  # downloading this much costs less than another request
_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|PERMISSION_DENIED|UNAUTHENTICATED|status 403"
)
_ABSENT = re.compile(r"NO_SUCH_(BUCKET|KEY)|Path does not exist|Bucket '.*' not found")
_NO_FOLDER = re.compile(r"Path does not exist|No such file or directory '|Cannot use file '|Not a directory: ")


_FOLDER = PathInfo(0, 0, "folder")

_cached_listings: ContextVar[dict[str, FolderListing] | None] = ContextVar("listings", default=None)


def settings() -> dict[str, str]:
    """Returns the environment variables that say where the stores are and who asks."""
    return {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "GOOGLE_", "STORAGE_"))}


def _locate(url: str) -> tuple[Any, str]:
    """Returns the file system, and the path in it."""
    scheme, _, path = url.partition("://")
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") if scheme == "s3" else ("STORAGE_EMULATOR_HOST",)
    endpoint = next(filter(None, map(os.environ.get, names)), None)
    return _client(scheme, path.partition("/")[0], endpoint, os.getpid()), path


@functools.cache
def _client(scheme: str, bucket: str, endpoint: str | None, process: int) -> Any:
    """A forked process must not share its parent's connections."""
    from pyarrow import fs

    protocol, _, host = (endpoint or "").rstrip("/").rpartition("://")
    usual = "http" if scheme == "gs" else "https"  # Google's emulators are named without a scheme, and have no TLS
    where = {"scheme": protocol or usual, "endpoint_override": host} if host else {}
    if scheme == "gs":
        return fs.GcsFileSystem(anonymous=bool(host), retry_time_limit=datetime.timedelta(seconds=2), **where)
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        region=region or "us-east-1" if host else fs.resolve_s3_region(bucket),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,
        **where,
    )


def _request(url: str, action: Callable[[Any, str], T]) -> T:
    """`action` takes the file system and the path, and must be safe to repeat."""
    pauses = list(PAUSES)
    while True:
        try:
            return action(*_locate(url))
        except pa.ArrowInvalid as error:
            raise UsageError(wording.printable(f"{url} is not a valid object name: {error}. Check the path.")) from None
        except (OSError, pa.ArrowException) as error:
            if getattr(error, "filename", None):  # the error is about a local file
                raise
            if isinstance(error, FileNotFoundError) or _ABSENT.search(cause := str(error).strip().rstrip(".")):
                raise FileNotFoundError(errno.ENOENT, "No such bucket or object", url) from None
            if _DENIED.search(cause):
                way_out = (
                    "Check the credentials. An input needs permission to list and read, and an output also needs "
                    "permission to write and delete"
                )
                raise AccessDenied(wording.printable(f"{url}: access was refused ({cause}). {way_out}.")) from None
            if not pauses:
                tries = f"the request to the object store failed {len(PAUSES) + 1} times"
                way_out = "Check the network connection and the endpoint, then run the command again"
                raise Error(wording.printable(f"{url}: {tries} ({cause}). {way_out}.")) from None
        time.sleep(pauses.pop(0) * random.uniform(0.5, 1.5))


@contextlib.contextmanager
def cached_listings() -> Iterator[None]:
    """Inside it, a folder is listed once, and that listing answers for its files too."""
    token = _cached_listings.set({})
    try:
        yield
    finally:
        _cached_listings.reset(token)


def _path_info(info: Any) -> PathInfo:
    # A listing gives finer times than a request for one object does, and the two must agree.
    return PathInfo(info.size, (info.mtime_ns or 0) // 10**9 * 10**9, "file") if info.is_file else _FOLDER


def _list(url: str, *, deep: bool) -> list[Any]:
    """Returns nothing only if the store says that no object has the prefix. A missing bucket is an error."""
    from pyarrow.fs import FileSelector

    def attempt(system: Any, path: str) -> Any:
        try:  # Arrow's `allow_not_found` would also take any answer of 404 for the end of the listing
            return system.get_file_info(FileSelector(path, False, deep))
        except OSError as error:
            if _NO_FOLDER.search(str(error)):
                return []
            raise

    try:
        return list(_request(url, attempt))
    except FileNotFoundError:
        raise Error(wording.printable(f"{url}: No such bucket. Check its name and the endpoint.")) from None


def _listings(url: str, *, deep: bool) -> dict[str, FolderListing]:
    """Returns the listing of a folder, and with `deep` of all below it. One that does not exist is empty.

    A folder replaces an empty object of its name. Beside any other such object, its path ends in a slash.
    """
    known = _cached_listings.get()
    if known is not None and url in known:
        found, waiting = {}, [url]
        while waiting and (folder := waiting.pop()) in known:
            found[folder] = known[folder]
            waiting += [path.rstrip("/") for path, each in known[folder].items() if deep and each.kind == "folder"]
        if folder in known:
            return found
    found, scheme = {url: {}}, url.partition("://")[0]
    is_whole = deep or scheme == "gs"  # where Arrow lists only those subfolders that have a marker object
    folders = set()
    for info in _list(url, deep=is_whole):
        if len(path := f"{scheme}://{info.path}".rstrip("/")) > len(url) and info.is_file:
            found.setdefault(os.path.dirname(path), {})[path] = _path_info(info)
            path = os.path.dirname(path)
        while len(path) > len(url) and path not in folders:  # not every store names the folders
            folders.add(path)
            path = os.path.dirname(path)
    for path in folders:
        siblings = found.setdefault(os.path.dirname(path), {})
        siblings[f"{path}/" if siblings.get(path, _FOLDER).size else path] = _FOLDER
    if is_whole:
        found = {path: {} for path in folders} | found
    if known is not None:
        known.update(found)
    return found if deep else {url: found[url]}


def _open(system: Any, path: str) -> Any:
    file = system.open_input_file(path)
    if system.type_name == "gcs":
        if file.closed:
            raise OSError("the download did not begin")
        headers = file.metadata()
        if headers.get("Content-Encoding") == b"gzip" and b"no-transform" not in headers.get("Cache-Control", b""):
            raise Error(
                f"gs://{wording.printable(path)} has Content-Encoding: gzip, so the store decompresses it while "
                "serving it and its listed size is wrong. Remove that header with `gcloud storage objects update "
                "--clear-content-encoding`, and Shardsmith will decompress a text file itself, or convert a copy."
            )
        # Arrow begins to download the whole object, and holds that connection until it is read to its end.
        if start := size - 1 if (size := file.size()) > _SMALL_BYTES else 0:
            file.seek(start)
        if (sent := start + len(file.read(_SMALL_BYTES + 1))) != size:
            raise OSError(f"it sent {'more' if sent > size else 'fewer'} than the {size:,} bytes that it lists")
    return file


class ObjectReader(io.RawIOBase):
    """An object as a file. It fetches further ahead for as long as it is read in order."""

    def __init__(self, url: str) -> None:
        self.name = url
        self._file = _request(url, _open)
        self.size: int = self._file.size()
        self._at = self._ahead = 0
        self._held = memoryview(b"")  # what follows `_at`

    def fetch(self, offset: int, size: int) -> bytes:
        """Returns less only at the end of the object. Threads may call it at once."""
        size = max(min(size, self.size - offset), 0)

        def attempt(*_: object) -> bytes:
            if len(data := self._file.read_at(size, offset)) != size:
                raise OSError(f"it sent {len(data):,} of {size:,} bytes")
            return bytes(data)

        return _request(self.name, attempt) if size else b""

    def readinto(self, buffer: Any, /) -> int:
        out, done = memoryview(buffer).cast("B"), 0
        while done < len(out) and self._at < self.size:
            if not self._held:
                self._ahead = min(max(4 * self._ahead, 64 << 10), _PART_BYTES)
                self._held = memoryview(self.fetch(self._at, max(len(out) - done, self._ahead)))
            size = min(len(self._held), len(out) - done)
            out[done : done + size], self._held = self._held[:size], self._held[size:]
            self._at, done = self._at + size, done + size
        return done

    def readall(self) -> bytes:
        return self.read(max(self.size - self._at, 0))

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        target = offset + (0, self._at, self.size)[whence]
        if target < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        if 0 <= target - self._at <= len(self._held):
            self._held = self._held[target - self._at :]
        else:
            self._held, self._ahead = memoryview(b""), 0
        self._at = target
        return target

    def readable(self) -> bool:
        return True

    seekable = readable


class ObjectStore:
    """The `FileSystem` of `s3://` and `gs://` URLs. A folder is a prefix that some objects share."""

    is_local = False
    open: Any = staticmethod(ObjectReader)

    def entry(self, path: str) -> PathInfo | None:
        if (siblings := (_cached_listings.get() or {}).get(os.path.dirname(path))) is not None:
            return siblings.get(path)
        if (info := _request(path, lambda system, key: system.get_file_info(key))).type.name == "NotFound":
            return None
        # Some tools mark a folder with an empty object of its name.
        return _FOLDER if info.is_file and not info.size and self.listing(path) else _path_info(info)

    def entries(self, paths: Sequence[str]) -> list[PathInfo | None]:
        found: dict[str, PathInfo | None] = {}
        for folder, own in itertools.groupby(sorted(paths, key=os.path.dirname), os.path.dirname):
            if len(members := list(own)) > _FEW_OBJECTS:
                found |= dict.fromkeys(members) | self.listing(folder)
        return [found[path] if path in found else self.entry(path) for path in paths]

    def states(self, paths: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        # An object's time is in seconds, so a fresh one could yet change unseen. This has the next run read it again.
        fresh = time.time_ns() - 5 * 10**9
        for path, info in zip(paths, self.entries(paths), strict=True):
            if info is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            yield info.size, info.mtime_ns, int(info.mtime_ns > fresh)

    def listing(self, folder: str) -> FolderListing:
        return _listings(folder, deep=False)[folder]

    def names(self, folder: str) -> FolderNames:
        return _names(self.listing(folder))

    def prefetch_names(self, top: str) -> dict[str, FolderNames]:
        return {folder: _names(inside) for folder, inside in _listings(top, deep=True).items()}

    def write(self, path: str, data: bytes | os.PathLike[str]) -> None:
        """Uploads bytes or a local file. An interrupted upload can leave a shorter object."""

        def attempt(system: Any, key: str) -> None:
            source = io.BytesIO(data) if isinstance(data, bytes) else io.FileIO(data)
            with source, system.open_output_stream(key, compression=None) as stream:
                while part := source.read(_PART_BYTES):
                    stream.write(part)

        _request(path, attempt)

    def take(self, local_file: os.PathLike[str], target: str) -> None:
        self.write(target, local_file)
        os.unlink(local_file)

    def move(self, path: str, target: str) -> None:
        _request(path, lambda system, key: system.copy_file(key, _locate(target)[1]))
        self.delete(path)

    def sync(self, path: str) -> None:
        """Does nothing, since an object is durable once it has been written."""

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            _request(path, lambda system, key: system.delete_file(key))

    def map(self, job: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return resources.map_in_threads(job, items, _REQUESTS_AT_ONCE)


def _names(listing: FolderListing) -> FolderNames:
    files = [os.path.basename(path) for path, info in listing.items() if info.kind == "file"]
    return files, [os.path.basename(path.rstrip("/")) for path, info in listing.items() if info.kind == "folder"], []
