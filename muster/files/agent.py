"""What runs beside a job's containers: `fetch` before them, and `keep` with them."""

import http.client
import json
import math
import os
import shutil
import signal
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from muster.errors import MusterError, Unavailable
from muster.files.folder import obstacle
from muster.files.listing import DRAFT, FOLDER, FileEntry, decode, encode, unfinished
from muster.files.outcomes import NOT_SAVED, SAVE_DELAYED, SAVE_RESUMED
from muster.files.saving import Saver, Stage
from muster.files.transfer import read_listing, receive

_PATIENCE_SECONDS = 900
"""For an address at which nobody answers, since it may be wrong."""
_SAVE_SECONDS, _SECOND_LOOK_SECONDS = 60, 5
_OUTAGE_SECONDS = 5
_TICK_SECONDS = 0.25
_KILL_MARGIN_SECONDS = 5
"""The kubelet counts from before the hook that tells of the stop."""
_SENT_BYTES = 256 << 10
_OWN, _INHERITED, _READY, _STOPPING = "own", "inherited", "ready", "stopping"
_FOLLOWER = "follower"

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
            fetch(_Server(_PATIENCE_SECONDS), Path(root).resolve(), Path(state))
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
        usable = [entry for entry in entries if entry.state != DRAFT]
        for note in unfinished(usable):
            _say(note)
        for note in unfinished(entry for entry in entries if entry.state == DRAFT):
            _say(f"{note}, so only `muster download` gives it")
        for entry in usable:  # An earlier attempt may have put a file where a folder was.
            if entry.kind != FOLDER and obstacle(root, entry.path) == entry.path:
                shutil.rmtree(root / entry.path, ignore_errors=True)
        receive(server.post, each["source"], root, usable)
        if each["source"] == plan["own"]:
            own = entries
        elif plan["follower"]:
            inherited |= {entry.path: entry.mtime_ns for entry in usable}
    for entry in own:
        inherited.pop(entry.path, None)
    if plan["follower"]:
        (state / _FOLLOWER).touch()
    (state / _OWN).write_bytes(encode(own))
    (state / _INHERITED).write_text(json.dumps(inherited))


class _Keeper:
    """Saves the artifacts every minute, often while the pod stops, and last after its end."""

    def __init__(self, root: Path, state: Path, patterns: list[str]) -> None:
        self._ended = self._killed = False
        signal.signal(signal.SIGTERM, self._end)
        self._state = state
        # The fetch has shown that the address is right, so any silence is an outage.
        self._server = _Server(patience=math.inf)
        kept = decode((state / _OWN).read_bytes())
        inherited = json.loads((state / _INHERITED).read_text())
        follower = (state / _FOLLOWER).exists()
        self._saver = Saver(self._server.post, root, patterns, kept, inherited, follower)
        self._said: set[str] = set()
        self._grace = float(os.environ["MUSTER_GRACE"])
        self._kill_after = float(os.environ["MUSTER_KILL_AFTER"])

    def run(self) -> None:
        # No daemon: one that wakes while Python exits can crash it, and so fail the pod.
        done = threading.Event()
        watcher = threading.Thread(target=self._tell_of_outages, args=[done])
        watcher.start()
        try:
            self._keep()
        finally:
            done.set()
            watcher.join()

    def _keep(self) -> None:
        (self._state / _READY).touch()
        due, second_look = time.monotonic() + _SAVE_SECONDS, False
        stopping_since: float | None = None
        while not self._ended:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            if stopping_since is None and (self._state / _STOPPING).exists():
                stopping_since = now
            if self._ended:
                break
            if stopping_since:
                self._save(Stage.OVERDUE if now > stopping_since + self._grace else Stage.STOPPING)
            elif now > due:
                self._save(Stage.RUNNING)
                # A second look tells a log from a file that was about to be finished.
                drafts = any(entry.state == DRAFT for entry in self._saver.kept.values())
                second_look = drafts and not second_look
                due = time.monotonic() + (_SECOND_LOOK_SECONDS if second_look else _SAVE_SECONDS)
        self._save(Stage.KILLED if self._killed else Stage.ENDED)

    def _end(self, *_: object) -> None:
        with suppress(OSError):
            stopping_for = time.time() - (self._state / _STOPPING).stat().st_mtime
            self._killed = stopping_for > self._kill_after - _KILL_MARGIN_SECONDS
        self._ended = True

    def _save(self, stage: Stage) -> None:
        before = self._saver.kept
        try:
            problems = self._saver.save(stage)
            if self._saver.kept is not before:
                (self._state / "draft").write_bytes(encode(self._saver.kept.values()))
                (self._state / "draft").replace(self._state / _OWN)
        except (MusterError, OSError) as error:
            self._say(f"cannot keep the job's files: {error}", again=stage.is_last)
            if stage.is_last:
                with suppress(MusterError):
                    self._server.post(f"problem?{urlencode({'text': str(error)[:500]})}", b"")
                sys.exit(NOT_SAVED)
        else:
            for problem in problems[:20] if stage.is_last else ():
                self._say(problem)

    def _tell_of_outages(self, done: threading.Event) -> None:
        """If the kubelet then kills this container, its log's end says whose fault that was."""
        delayed = False
        while not done.wait(1):
            if delayed != (self._ended and self._server.waited() > _OUTAGE_SECONDS):
                delayed = not delayed
                _say(SAVE_DELAYED if delayed else SAVE_RESUMED)

    def _say(self, text: str, again: bool = False) -> None:
        if again or text not in self._said:
            self._said.add(text)
            _say(text)


def _say(text: str) -> None:
    sys.stderr.write(f"muster: {text}\n")
    sys.stderr.flush()


class _Server:
    """Muster's API, as one pod of one job. It waits out an outage."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._heard_at = time.monotonic()
        self._asked_at: float | None = None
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

    def waited(self) -> float:
        """For the request that is under way, since its first try last made progress."""
        asked_at = self._asked_at
        return 0.0 if asked_at is None else time.monotonic() - asked_at

    def post(self, path: str, body: bytes) -> bytes:
        self._asked_at = self._heard_at = time.monotonic()
        failures = 0
        try:
            while True:
                try:
                    return self._post(path, body, first_try=not failures)
                except Unavailable as error:
                    if time.monotonic() > self._heard_at + self._patience:
                        raise
                    if failures == 3:
                        _say(f"{error}; still trying")
                time.sleep(min(failures * 0.25, 2))
                failures += 1
        finally:
            self._asked_at = None

    def _post(self, path: str, body: bytes, first_try: bool) -> bytes:
        def parts() -> Iterator[bytes]:
            for start in range(0, len(body), _SENT_BYTES):
                if first_try:  # A slow link is no outage.
                    self._asked_at = time.monotonic()
                yield body[start : start + _SENT_BYTES]

        headers = self._headers | {"Content-Length": str(len(body))}
        try:
            self._connection.request("POST", f"{self._url.path}/{path}", parts(), headers)
            response = self._connection.getresponse()
            reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            kind = MusterError if isinstance(error, ssl.SSLCertVerificationError) else Unavailable
            raise kind(f"no answer at {self._url.netloc} (MUSTER_FILES_URL): {error}") from error
        self._heard_at = time.monotonic()
        if response.status < 300:
            return reply
        message = f"{self._url.netloc} answered {response.status} {response.reason}"
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(reply)["message"]
        transient = response.status in (408, 429) or response.status >= 500
        raise (Unavailable if transient else MusterError)(message)
