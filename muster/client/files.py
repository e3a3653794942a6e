"""Uploads a folder, and downloads what a job has kept."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, quote

import httpx

from muster.client.ignores import Ignores
from muster.client.operations import HttpRequest, Scope, job_path, parse
from muster.errors import InvalidJob, JobConflict, MusterError, Unavailable
from muster.files.folder import Warn, holds, obstacle, walk, with_pieces
from muster.files.listing import MAX_FILES, FileEntry, in_units, total_size, unfinished
from muster.files.transfer import Post, Progress, read_listing, receive, send
from muster.models.files import Downloaded, FileSets, UploadLimits
from muster.models.status import JobStatus
from muster.models.wire import API_ROOT, TooLarge

Send = Callable[[HttpRequest], bytes | MusterError]

_PATIENCE_SECONDS = 30
_BYTES = "application/octet-stream"


def upload(
    scope: Scope,
    call: Send,
    folder: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    progress: Progress | None = None,
    warn: Warn = warnings.warn,
) -> str:
    """Send a folder, less what Git would ignore. Returns the value for a job's `upload`."""
    root = Path(folder).expanduser().resolve()
    if not (os.fspath(folder) and root.is_dir()):
        raise InvalidJob(f"upload: {os.fspath(folder)!r} is not a folder")
    base = f"{API_ROOT}/uploads/{quote(namespace or scope.namespace, safe='')}"
    limit = parse(UploadLimits, _patiently(call, HttpRequest("GET", base))).max_size
    with _file_errors():
        entries = _within_limits(root, walk(root, "", warn, Ignores(root)), limit)
        if not entries:
            warn(f"nothing in {root} is uploaded: it is empty, or .gitignore leaves all of it out")
        entries = [with_pieces(root, entry) for entry in entries]
        return send(_poster(call, base), root, entries, progress)


def download(
    scope: Scope,
    call: Send,
    name: str,
    folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    index: int | None = None,
    uid: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Downloaded:
    """Fetch a job's artifacts. Without `force`, nothing is written if a file here differs."""
    asked = HttpRequest("GET", job_path(scope, name), {"uid": uid})
    status = parse(JobStatus, _patiently(call, asked))
    base = job_path(scope, f"{status.namespace}/{status.name}", "files")
    choice = {"uid": status.uid, "task": task, "index": index}
    kept = parse(FileSets, _patiently(call, HttpRequest("GET", base, choice)))
    post, root = _poster(call, base, uid=status.uid), Path(folder).expanduser().resolve()
    sources = {
        each.source: [
            entry._replace(path=each.folder + entry.path)
            for entry in read_listing(post, each.source, each.listing)
        ]
        for each in kept.items
    }
    everything = [entry for entries in sources.values() for entry in entries]
    with _file_errors():
        new = {entry.path for entry in everything if not holds(root, entry)}
        _check_obstacles(root, sorted(new), force)
        root.mkdir(parents=True, exist_ok=True)
        done, total = 0, total_size(entry for entry in everything if entry.path in new)

        def received(size: int) -> None:
            nonlocal done
            done += size
            if progress:
                progress(done, total)

        for source, entries in sources.items():
            receive(post, source, root, [each for each in entries if each.path in new], received)
    # JSON cannot hold a name that is not Unicode.
    names = [entry.path.encode(errors="backslashreplace").decode() for entry in everything]
    notes = [*kept.warnings, *unfinished(everything)]
    return Downloaded(folder=str(root), files=names, size=total_size(everything), warnings=notes)


def _within_limits(root: Path, found: Iterator[FileEntry], limit: int) -> list[FileEntry]:
    """It stops at the limit, before any file is read."""
    entries: list[FileEntry] = []
    size = 0
    for entry in islice(found, MAX_FILES + 1):
        entries.append(entry)
        if (size := size + entry.size) > limit:
            break
    if size <= limit and len(entries) <= MAX_FILES:
        return entries
    shares = Counter[str]()
    for entry in entries:
        shares[entry.path.partition("/")[0]] += entry.size if size > limit else 1
    over = f"{in_units(limit)} (MUSTER_MAX_UPLOAD_SIZE)" if size > limit else f"{MAX_FILES:,} files"
    raise TooLarge(
        f"upload: {root} has more than {over}, much of it in {shares.most_common(1)[0][0]!r}; "
        "list that in .gitignore or .musterignore, or mount it with --volume"
    )


def _check_obstacles(root: Path, paths: list[str], force: bool) -> None:
    found = {each: path for path in paths if (each := obstacle(root, path))}
    for path in found:
        if (root / path).is_dir() and not (root / path).is_symlink():
            raise JobConflict(f"{root / path} is a folder, where the job has a file")
    if found and not force:
        more = f" and {len(found) - 3:,} more" if len(found) > 3 else ""
        raise JobConflict(
            f"{root} has other content in {', '.join(map(repr, islice(found, 3)))}{more}; "
            "choose another folder, or replace it with --force"
        )


def _poster(call: Send, base: str, **params: str | None) -> Post:
    def post(target: str, body: bytes) -> bytes:
        path, _, query = target.partition("?")
        request = HttpRequest(
            "POST", f"{base}/{path}", params | dict(parse_qsl(query)), body, _BYTES, 300
        )
        return _patiently(call, request)

    return post


def _patiently(call: Send, request: HttpRequest) -> bytes:
    """Each request can be repeated, so a transfer outlives the restart of a replica."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while isinstance(reply := call(request), MusterError):
        unreached = request.method == "GET" and isinstance(reply.__cause__, httpx.ConnectError)
        if unreached or not isinstance(reply, Unavailable) or time.monotonic() > deadline:
            raise reply
        request = replace(request, delay=1.0)
    return reply


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise MusterError(str(error)) from error
