"""Files by address, local or s3://. Local files need nothing beyond the standard library."""

from __future__ import annotations

import glob
import io
import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from osdsc.errors import InputError, OsdscError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_WILDCARD = re.compile(r"[*?[]")
_session: Any = None
_drafts: ContextVar[list[tuple[str, Path]]] = ContextVar("drafts")


class StorageError(OsdscError):
    """S3 or the disk failed; a retry may work."""


class S3Error(StorageError):
    exit_code = 3


class File(NamedTuple):
    uri: str
    size: int
    modified: int


def is_remote(uri: str) -> bool:
    return uri.startswith("s3://")


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def use_session(session: Any) -> None:
    """Reach S3 with the credentials, region and endpoint of this botocore session."""
    global _session
    _session = session
    _locate_bucket.cache_clear()


def _aws_session() -> Any:
    if _session is None:
        import botocore.session

        use_session(botocore.session.Session())
    return _session


@cache
def _locate_bucket(bucket: str) -> tuple[str, str | None]:
    """The bucket's region, and its endpoint if that is not AWS's own. Arrow follows no redirect between regions."""
    from botocore.exceptions import ClientError

    client = _aws_session().create_client("s3")
    region = _aws_session().get_config_variable("region") or "us-east-1"
    if not re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com(\.cn)?", client.meta.endpoint_url):
        return region, client.meta.endpoint_url
    try:
        reply = client.head_bucket(Bucket=bucket)
    except ClientError as refusal:  # Even a refusal names the region.
        reply = refusal.response
    return reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", region), None


@lru_cache(maxsize=8)
def _s3(key: str, secret: str, token: str | None, region: str, endpoint: str | None) -> FileSystem:
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(
        access_key=key, secret_key=secret, session_token=token, region=region, endpoint_override=endpoint,
        connect_timeout=10, request_timeout=60,
    )  # fmt: skip


def filesystem(uri: str) -> tuple[FileSystem, str]:
    """Arrow's file system for an address, and the path within it.

    botocore resolves the credentials, afresh when they near expiry, so profiles, SSO and roles all work.
    """
    if not is_remote(uri):
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem(), str(Path(uri).absolute())
    from botocore.exceptions import BotoCoreError, ClientError

    path = uri.removeprefix("s3://").rstrip("/")
    try:
        credentials = _aws_session().get_credentials()
        if credentials is None:
            raise InputError(f"no AWS credentials to reach {uri}: run `aws configure` or set AWS_PROFILE")
        keys = credentials.get_frozen_credentials()
        return _s3(keys.access_key, keys.secret_key, keys.token, *_locate_bucket(path.partition("/")[0])), path
    except (BotoCoreError, ClientError) as error:
        raise S3Error(f"cannot reach {uri}: {error} (if a login has expired, run `aws sso login`)") from error


@contextmanager
def explained(action: str, uri: str) -> Iterator[None]:
    """Turn the system's errors into ones that name the file."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot {action} {uri}: {os.strerror(error.errno) if error.errno else error}") from error
    except OSError as error:
        # Without an errno, it comes from S3, or else from a library that found the file damaged.
        s3_failed = "AWS Error" in str(error) and "NO_SUCH_BUCKET" not in str(error)
        kind = S3Error if s3_failed else StorageError if error.errno else InputError
        raise kind(f"cannot {action} {uri}: {error.strerror or error}") from error


def stat(uri: str) -> File | None:
    """The file at this address, if there is one. A folder is not a file."""
    if not is_remote(uri):
        return File(uri, (found := Path(uri).stat()).st_size, found.st_mtime_ns) if Path(uri).is_file() else None
    system, path = filesystem(uri)
    with explained("read", uri):
        info = system.get_file_info(path)
    return File(uri, info.size, info.mtime_ns) if info.is_file else None


def exists(uri: str) -> bool:
    return stat(uri) is not None


def walk(folder: str) -> list[File]:
    """Every file under a folder, at any depth; none if it does not exist."""
    if not is_remote(folder):
        return [file for path in Path(folder).rglob("*") if (file := stat(str(path)))]
    from pyarrow.fs import FileSelector

    system, path = filesystem(folder)
    with explained("list", folder):
        listing = system.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
    return [File(f"s3://{info.path}", info.size, info.mtime_ns) for info in listing if info.is_file]


def find(pattern: str) -> list[File]:
    """The data files that a file, folder or glob stands for, with part-2 before part-10."""
    if "://" in pattern and not is_remote(pattern):
        raise InputError(f"cannot read {pattern}: give a local path or an s3:// address")
    with explained("read", pattern):
        if file := stat(pattern):
            return [file]
        files = _present(_visible(pattern) or (matching(pattern) if _WILDCARD.search(pattern) else []))
    if not files:
        if not is_remote(pattern) and Path(pattern).exists():
            raise InputError(f"{pattern} " + ("holds no data files" if Path(pattern).is_dir() else "is not a file"))
        raise InputError(f"{pattern}: no such file or folder")
    return sorted(set(files), key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.uri) + file.uri)


def _present(files: list[File]) -> list[File]:
    """Without the files that a table's log has removed."""
    tables = {
        file: re.sub(r"(^|/)([^/=]+=[^/]*/)*[^/]*$", r"\1", file.uri) for file in files if file.uri.endswith(".parquet")
    }
    for table in set(tables.values()):
        if exists(f"{table}.hoodie/hoodie.properties") or (
            table.endswith("data/")
            and any(file.uri.endswith(".metadata.json") for file in walk(f"{table[:-5]}metadata"))
        ):
            raise InputError(
                f"{table} is a Hudi or Iceberg table, which keeps old files: save its rows as plain Parquet"
            )
        if log := [file.uri for file in walk(f"{table}_delta_log")]:
            from osdsc.io.delta import live_files

            live = {table + path for path in live_files(table, log, read_bytes)}
            if lost := sorted(uri for uri in live - {file.uri for file in files} if not exists(uri)):
                raise InputError(f"{lost[0]} is part of a Delta table, and is missing")
            files = [file for file in files if tables.get(file) != table or file.uri in live]
    return files


def _visible(folder: str) -> list[File]:
    """Leaves out what Spark and file managers put beside data: _SUCCESS, _temporary/, .crc files."""
    top = len(folder.rstrip("/") if is_remote(folder) else str(Path(folder)))
    return [file for file in walk(folder) if not re.search(r"(^|/)[._]", file.uri[top if folder != "." else 0 :])]


def matching(pattern: str) -> list[File]:
    """The files that a glob stands for, if any."""
    if not is_remote(pattern):
        matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
        matches = [match for match in matches if not Path(match).name.startswith("_")]
        return [file for match in matches for file in (stat(match), *_visible(match)) if file]
    wanted = pattern.rstrip("/").split("/")
    top = _WILDCARD.split(pattern)[0].rpartition("/")[0]

    def matches_pattern(uri: str) -> bool:
        if "**" in wanted:
            return fnmatchcase(uri, pattern.replace("**/", "*"))
        return len(parts := uri.split("/")) >= len(wanted) and all(map(fnmatchcase, parts, wanted))

    return [file for file in _visible(top) if matches_pattern(file.uri)]


def open_file(uri: str) -> IO[bytes]:
    """A seekable stream of the file's bytes."""
    with explained("read", uri):
        if not is_remote(uri):
            return Path(uri).open("rb")
        system, path = filesystem(uri)
        return io.BufferedReader(system.open_input_file(path), 1 << 18)


def read_bytes(uri: str) -> bytes:
    with open_file(uri) as stream, explained("read", uri):
        return stream.read()


@contextmanager
def together() -> Iterator[None]:
    """The files written inside all appear at the end, or none does. Ctrl-C then waits until the last is in place."""
    drafts: list[tuple[str, Path]] = []
    token = _drafts.set(drafts)
    try:
        yield
        with _signals_held() if len(drafts) > 1 else nullcontext():
            for uri, draft in sorted(drafts, key=lambda pair: not is_remote(pair[0])):  # An upload may well fail.
                with explained("write", uri):
                    _publish(draft, uri)
    finally:
        _drafts.reset(token)
        for _, draft in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def _signals_held() -> Iterator[None]:
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _publish(draft: Path, uri: str) -> None:
    if is_remote(uri):
        from pyarrow.fs import copy_files

        system, path = filesystem(uri)
        copy_files(str(draft), path, destination_filesystem=system, chunk_size=1 << 24)
    else:
        draft.replace(Path(uri).resolve())


@contextmanager
def replacing(uri: str) -> Iterator[IO[bytes]]:
    """A stream whose bytes replace the file once all are written. A failure or Ctrl-C leaves what was there."""
    with together() if _drafts.get(None) is None else nullcontext(), explained("write", uri):
        if is_remote(uri):  # Arrow completes an upload when its stream closes, error or not.
            import tempfile

            target = Path(tempfile.gettempdir(), "osdsc-upload")
        else:
            target = Path(uri).resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
        _drafts.get().append((uri, draft))
        # Given a write-only file, np.save goes round the stream through C's stdio, and misses a full disk.
        with open(draft, "x+b", opener=partial(os.open, mode=0o600 if is_remote(uri) else 0o666)) as stream:
            if target.exists() and not is_remote(uri):
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())


def write_bytes(uri: str, content: bytes) -> None:
    with replacing(uri) as stream:
        stream.write(content)


def delete(uri: str) -> None:
    with explained("delete", uri):
        if is_remote(uri):
            system, path = filesystem(uri)
            system.delete_file(path)
        else:
            Path(uri).unlink()
