"""What runs beside a job's containers: `fetch` before them, and `keep` with them."""

import http.client
import json
import os
import shutil
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from muster.errors import MusterError, Unavailable
from muster.files.folder import obstacle, walk, with_pieces
from muster.files.listing import FOLDER, LINK, MAX_FILES, FileEntry, decode, encode, parents_of
from muster.files.transfer import FileChanged, read_listing, receive, send

_PATIENCE_SECONDS = 900
_SAVE_SECONDS = 60
_TICK_SECONDS = 0.25
_QUIET_SECONDS = 1.0
"""A file that was written more recently than this may be half done."""
_OWN, _INHERITED, _READY, _STOPPING = "own", "inherited", "ready", "stopping"
_FOLLOWER = "follower"
_NOT_SAVED = 74
"""EX_IOERR. Programs seldom use it, so policies for their exit codes do not match."""

# The keeper's hooks, each given the state folder. They import next to nothing, to be quick.
POST_START = f"""\
import os, sys, time
for _ in range(2400):
    if os.path.exists(sys.argv[1] + "/{_READY}"): break
    time.sleep(0.05)
"""
"""Holds the job's containers back until a save could begin at once."""
PRE_STOP = f"import sys; open(sys.argv[1] + '/{_STOPPING}', 'w')"
"""A sidecar gets SIGTERM last, perhaps with two seconds left. This runs as the stop begins."""


def main() -> None:
    command, root, state, *patterns = sys.argv[1:]
    try:
        if command == "fetch":
            fetch(_Server(), Path(root).resolve(), Path(state))
        else:
            _Keeper(Path(root).resolve(), Path(state), patterns).run()
    except (MusterError, OSError) as error:
        sys.exit(f"muster: cannot {command} the job's files: {error}")


def fetch(server: "_Server", root: Path, state: Path) -> None:
    """Each source is laid over the ones before it."""
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.umask(0)  # The job's own image may have another user.
    own: list[FileEntry] = []
    inherited: dict[str, int] = {}
    plan = json.loads(server.post("start", b""))
    for each in plan["items"]:
        folder = each.get("folder", "")
        entries = read_listing(server.post, each["source"], each["listing"])
        entries = [entry._replace(path=folder + entry.path) for entry in entries]
        for entry in entries:  # An earlier attempt may have put a file where a folder was.
            if entry.kind != FOLDER and obstacle(root, entry.path) == entry.path:
                shutil.rmtree(root / entry.path, ignore_errors=True)
        receive(server.post, each["source"], root, entries)
        if each["source"] == plan["own"]:
            own = entries
        elif plan["follower"]:
            inherited |= {entry.path: entry.mtime_ns for entry in entries}
    for entry in own:
        inherited.pop(entry.path, None)
    if plan["follower"]:
        (state / _FOLLOWER).touch()
    (state / _OWN).write_bytes(encode(own))
    (state / _INHERITED).write_text(json.dumps(inherited))


class _Keeper:
    """Saves the artifacts every minute, often while the pod stops, and last after its end."""

    def __init__(self, root: Path, state: Path, patterns: list[str]) -> None:
        self._ended = False
        signal.signal(signal.SIGTERM, self._end)
        self._root, self._state, self._patterns = root, state, patterns
        self._server = _Server()
        self._kept = {entry.path: entry for entry in decode((state / _OWN).read_bytes())}
        # A stale copy of the first pod's checkpoint would hide its next one.
        self._inherited: dict[str, int] = json.loads((state / _INHERITED).read_text())
        self._hashed: dict[str, tuple[int, FileEntry]] = {}
        self._said: set[str] = set()
        self._grace = float(os.environ["MUSTER_GRACE"])

    def run(self) -> None:
        (self._state / _READY).touch()
        tried_at = time.monotonic()
        stopping_since: float | None = None
        while not self._ended:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            if stopping_since is None and (self._state / _STOPPING).exists():
                stopping_since = now
            if not self._ended and (stopping_since or now > tried_at + _SAVE_SECONDS):
                # Past its grace the program will be killed, so its files will get no more whole.
                overdue = stopping_since is not None and now > stopping_since + self._grace
                self._try_to_save(final=False, as_is=overdue)
                tried_at = time.monotonic()
        self._try_to_save(final=True, as_is=True)

    def _end(self, *_: object) -> None:
        self._ended = True

    def _try_to_save(self, final: bool, as_is: bool) -> None:
        try:
            self._save(final, as_is)
        except (MusterError, OSError) as error:
            if final or not isinstance(error, FileChanged):
                self._say(f"cannot keep the job's files: {error}")
            if final:
                with suppress(MusterError):
                    self._server.post(f"problem?{urlencode({'text': str(error)[:500]})}", b"")
                sys.exit(_NOT_SAVED)

    def _save(self, final: bool, as_is: bool) -> None:
        problems: list[str] = []
        found: dict[str, FileEntry] = {}
        unsettled = False
        for entry in self._artifacts(problems, final):
            try:
                settled = self._read(entry, as_is)
            except FileNotFoundError:
                settled = None
            except OSError as error:
                problems.append(f"{entry.path!r} is left out: {error.strerror}")
                continue
            unsettled |= settled is None
            found |= {entry.path: settled} if settled else {}
            if len(found) > MAX_FILES:
                raise MusterError(f"there are more than {MAX_FILES:,}; pack them into one")
        if unsettled and not final:  # What the unfinished file is to replace must stay.
            taken = {parent for path in found for parent in parents_of(path)}
            found = {
                path: entry
                for path, entry in self._kept.items()
                if path not in taken and found.keys().isdisjoint(parents_of(path))
            } | found
        if final or found != self._kept:
            for problem in problems[:20] if final else ():
                self._say(problem)
            query = urlencode({"final": final, "problem": "; ".join(problems)[:500]})
            entries = sorted(found.values())
            send(self._server.post, self._root, entries, query=f"?{query}")
            self._kept = found
            self._hashed = {path: self._hashed[path] for path in found.keys() & self._hashed}
            (self._state / "draft").write_bytes(encode(entries))
            (self._state / "draft").replace(self._state / _OWN)

    def _read(self, entry: FileEntry, as_is: bool) -> FileEntry | None:
        """None if it is still being written."""
        place = self._root / entry.path
        changed = place.lstat().st_ctime_ns
        stamp, known = self._hashed.get(entry.path, (0, entry))
        if stamp == changed:
            return known
        if not as_is and abs(time.time() - changed / 1e9) < _QUIET_SECONDS:
            return None
        entry = with_pieces(self._root, entry)
        after = place.lstat()
        if (after.st_ctime_ns, after.st_size if entry.pieces else 0) != (changed, entry.size):
            return entry if as_is else None
        self._hashed[entry.path] = changed, entry
        return entry

    def _artifacts(self, problems: list[str], final: bool) -> Iterator[FileEntry]:
        root = self._root
        for pattern in self._patterns:
            places = [root / pattern] if os.path.lexists(root / pattern) else [*root.glob(pattern)]
            # In a gang, commonly the first pod alone writes.
            if final and not places and not (self._state / _FOLLOWER).exists():
                problems.append(f"there is no {pattern!r} to keep")
            for place in places:
                # A link, such as `latest`, is no use without what it leads to.
                itself = Path(os.path.realpath(place.parent), place.name)
                real = itself, Path(os.path.realpath(place))
                inside = [each for each in real if each.is_relative_to(root)]
                if not inside:
                    problems.append(f"{pattern!r} is left out: a link leads out of the folder")
                for each in dict.fromkeys(inside):
                    path = "/".join(each.relative_to(root).parts)
                    for entry in walk(root, path, problems.append):
                        if entry.kind == LINK or self._inherited.get(entry.path) != entry.mtime_ns:
                            yield entry

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"muster: {text}", file=sys.stderr, flush=True)


class _Server:
    """Muster's API, as one pod of one job. It waits out an outage."""

    def __init__(self) -> None:
        self._url = urlsplit(os.environ["MUSTER_FILES_URL"])
        self._headers = {
            "Authorization": f"Bearer {os.environ['MUSTER_FILES_TOKEN']}",
            "Muster-Pod": f"{os.environ['MUSTER_POD']}/{os.environ['MUSTER_POD_UID']}",
        }
        self._connection = http.client.HTTPConnection(self._url.netloc, timeout=120)
        if self._url.scheme == "https":
            tls = ssl.create_default_context()
            tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            if certificates := os.environ.get("MUSTER_FILES_CA"):
                tls.load_verify_locations(cadata=certificates)
            self._connection = http.client.HTTPSConnection(
                self._url.netloc, timeout=120, context=tls
            )

    def post(self, path: str, body: bytes) -> bytes:
        deadline, failures = time.monotonic() + _PATIENCE_SECONDS, 0
        while True:
            try:
                return self._post(path, body)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                if failures == 3:
                    print(f"muster: {error}; still trying", file=sys.stderr, flush=True)
            time.sleep(min(failures * 0.25, 2))
            failures += 1

    def _post(self, path: str, body: bytes) -> bytes:
        try:
            self._connection.request("POST", f"{self._url.path}/{path}", body, self._headers)
            response = self._connection.getresponse()
            reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            kind = MusterError if isinstance(error, ssl.SSLCertVerificationError) else Unavailable
            raise kind(f"no answer at {self._url.netloc} (MUSTER_FILES_URL): {error}") from error
        if response.status < 300:
            return reply
        message = f"{self._url.netloc} answered {response.status} {response.reason}"
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(reply)["message"]
        transient = response.status in (408, 429) or response.status >= 500
        raise (Unavailable if transient else MusterError)(message)
