"""What runs beside a job's containers: `fetch` before them, and `keep` with them."""

import fcntl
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
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from muster.errors import MusterError, Unavailable
from muster.files.folder import obstacle
from muster.files.hooks import READY, STOPPING, UNSAVED
from muster.files.listing import DRAFT, FOLDER, PREVIOUS, FileEntry, decode, encode, unfinished
from muster.files.outcomes import (
    FAILED,
    KILLED,
    NOT_SAVED,
    RUNNING,
    SAVE_DELAYED,
    SAVE_IN_DOUBT,
    SAVE_RESUMED,
    SUCCEEDED,
)
from muster.files.saving import End, Saver, Stage
from muster.files.transfer import read_listing, receive

_PATIENCE_SECONDS = 900
"""For an address at which nobody answers, since it may be wrong."""
_SAVE_SECONDS, _SECOND_LOOK_SECONDS = 60, 5
_OUTAGE_SECONDS = 5
_TICK_SECONDS = 0.25
_KILL_MARGIN_SECONDS = 5
"""The kubelet counts from before the hook that tells of the stop."""
_SENT_BYTES = 256 << 10
_OWN, _INHERITED, _FOLLOWER = "own", "inherited", "follower"
_LAST_STAGES = {SUCCEEDED: Stage.SUCCEEDED, FAILED: Stage.FAILED, KILLED: Stage.KILLED}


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
    # A kubelet runs this again after a reboot, when the pod's own files are newer than any saved.
    # A power cut soon after the fetch leaves what was written last empty.
    if (state / _INHERITED).exists() and (state / _INHERITED).stat().st_size:
        for mark in (READY, STOPPING):
            (state / mark).unlink(missing_ok=True)
        return
    os.umask(0)  # The job's own image may have another user.
    own: list[FileEntry] = []
    inherited: dict[str, int] = {}
    plan = json.loads(server.post("start", b""))
    for each in plan["items"]:
        folder = each.get("folder", "")
        entries = read_listing(server.post, each["source"], each["listing"])
        entries = [entry._replace(path=folder + entry.path) for entry in entries]
        usable = [entry for entry in entries if entry.state not in (DRAFT, PREVIOUS)]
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
        self._terminated_at = 0.0
        self._ended = False
        signal.signal(signal.SIGTERM, self._note_termination)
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
        self._ending_file = Path(os.environ.get("MUSTER_ENDING_FILE", os.devnull))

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
        with (self._state / UNSAVED).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self._state / READY).touch()
            ends = self._save_until_the_end()
            self._ended = True
            began_early, saved = not self._terminated_at, self._save(ends[0].stage, ends)
        if began_early:
            # A sidecar that exits unasked is restarted. The job's own sidecars write until then.
            while not self._terminated_at:
                time.sleep(_TICK_SECONDS / 5)
            saved = self._save(ends[0].stage, ends)
        if not saved:
            sys.exit(NOT_SAVED)
        if self._saver.in_doubt:
            with suppress(OSError):
                Path(os.environ["MUSTER_TERMINATION_LOG"]).write_text(SAVE_IN_DOUBT)

    def _save_until_the_end(self) -> list[End]:
        due, second_look = time.monotonic() + _SAVE_SECONDS, False
        while True:
            time.sleep(_TICK_SECONDS)
            if ends := self._ends():
                return ends
            if (stopping_for := self._stopping_for(time.time())) is not None:
                self._save(Stage.OVERDUE if stopping_for > self._grace else Stage.STOPPING)
            elif time.monotonic() > due:
                self._save(Stage.RUNNING)
                # A second look tells a log from a file that was about to be finished.
                drafts = any(entry.state == DRAFT for entry in self._saver.kept.values())
                second_look = drafts and not second_look
                due = time.monotonic() + (_SECOND_LOOK_SECONDS if second_look else _SAVE_SECONDS)

    def _ends(self) -> list[End]:
        """The first sets the last save's stage. SIGTERM without Muster's word means a stop."""
        told: list[End] = []
        with suppress(OSError, ValueError, KeyError):
            text = self._ending_file.read_text()
            lines = map(str.split, text.removeprefix(RUNNING).strip().splitlines())
            told = [End(_LAST_STAGES[how], float(when)) for how, when in lines]
            if told and not text.startswith(RUNNING):
                return told
        if not (ended_at := self._terminated_at):
            return []
        killed = (self._stopping_for(ended_at) or 0) > self._kill_after - _KILL_MARGIN_SECONDS
        return [End(Stage.KILLED if killed else Stage.FAILED, ended_at), *told]

    def _stopping_for(self, now: float) -> float | None:
        try:
            return now - (self._state / STOPPING).stat().st_mtime
        except OSError:
            return None

    def _note_termination(self, *_: object) -> None:
        self._terminated_at = self._terminated_at or time.time()

    def _save(self, stage: Stage, ends: Sequence[End] = ()) -> bool:
        before = self._saver.kept
        try:
            problems = self._saver.save(stage, ends)
            if self._saver.kept is not before:
                (self._state / "draft").write_bytes(encode(self._saver.kept.values()))
                (self._state / "draft").replace(self._state / _OWN)
        except (MusterError, OSError) as error:
            self._say(f"cannot keep the job's files: {error}", again=stage.is_last)
            if stage.is_last:
                with suppress(MusterError):
                    self._server.post(f"problem?{urlencode({'text': str(error)[:500]})}", b"")
            return False
        for problem in problems[:20] if stage.is_last else ():
            self._say(problem)
        return True

    def _tell_of_outages(self, done: threading.Event) -> None:
        """If the kubelet then kills this container, its log's end says whose fault that was."""
        delayed = False
        while not done.wait(1):
            ended = self._ended or bool(self._terminated_at)
            if delayed != (ended and self._server.waited() > _OUTAGE_SECONDS):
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
