"""Decides what one save of a pod's artifacts holds, while its program may be writing them."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from muster.errors import MusterError
from muster.files.folder import read_span, walk, with_pieces
from muster.files.listing import (
    DRAFT,
    EARLIER,
    FILE,
    GROWING,
    LINK,
    MAX_FILES,
    PIECE_BYTES,
    PREVIOUS,
    PROGRAM,
    FileEntry,
    digest_of,
    parents_of,
)
from muster.files.transfer import FileChanged, Post, send
from muster.files.versions import (
    NEWER,
    OLDER,
    has_only_grown,
    looks_cut_short,
    name_beside,
    previous_entries,
    replaced_versions,
)

QUIET_SECONDS = 1.0
"""A file that was written more recently than this may be half done."""
_KILL_SECONDS = 5.0
"""How long before its end is known a killed program may have made its last write."""
_FAILURE_SECONDS = 30.0
"""The same for one that fails, and may clean up first."""
_ROUNDING_SECONDS = 2.0
"""A kubelet gives a container's end in whole seconds."""
_REWRITE_SECONDS = 30.0
"""A file that still grows this long after it was replaced is taken for a log."""
_REPLACED_SECONDS = 600
"""How long a deleted file stays while others are unfinished, since one may be its successor."""
_MOST_HELD_BYTES = 32 << 20
_TRIES = 20


class Stage(Enum):
    """Where the pod's program is in its life."""

    RUNNING = auto()
    STOPPING = auto()
    OVERDUE = auto()
    """Past its grace it will be killed, so what it keeps writing will not come to rest."""
    KILLED = auto()
    """It had no chance to finish a write: it crashed, ran out of memory or outstayed its grace."""
    FAILED = auto()
    """It exited with an error, or was stopped: a kubelet then tells no exit code in time."""
    SUCCEEDED = auto()

    @property
    def is_last(self) -> bool:
        return self in (Stage.KILLED, Stage.FAILED, Stage.SUCCEEDED)

    @property
    def is_past_grace(self) -> bool:
        return self in (Stage.OVERDUE, Stage.KILLED)


class End(NamedTuple):
    """How and when one of the pod's containers ended."""

    stage: Stage
    at: float


class Saver:
    """A file that is being written is saved as it stands, but never in place of a whole one."""

    def __init__(
        self,
        post: Post,
        root: Path,
        patterns: Sequence[str],
        kept: Iterable[FileEntry] = (),
        inherited: dict[str, int] | None = None,
        follower: bool = False,
    ) -> None:
        """`inherited` has the time of each file that a follower got from its gang's first pod."""
        self._post, self._root, self._patterns, self._follower = post, root, patterns, follower
        self.kept = {entry.path: entry for entry in kept}
        # A stale copy of the first pod's checkpoint would hide its next one.
        self._inherited = inherited or {}
        self._cut = {
            path: entry
            for path, entry in self.kept.items()
            if entry.state in (DRAFT, GROWING) and not path.endswith(NEWER)
        }
        """What an earlier pod left unfinished. It stays so until this one writes the file."""
        self._hashed: dict[str, tuple[int, FileEntry]] = {}
        self._missed_at: dict[str, float] = {}
        self._busy_since: dict[str, float] = {}
        self._held: dict[str, bytes] = {}
        """Small drafts by digest: a file that is rewritten all the time cannot be read twice."""
        self._origins: dict[str, str] = {}
        """The file of each draft that is listed under another name."""
        self._rewritten: dict[str, float] = {}
        """When each file was first saved in a version that replaced its previous one."""
        self._first_versions: set[str] = set()
        """The files that have had no usable version but the one that is kept."""
        self._ends: Sequence[End] = ()
        self.in_doubt = False
        """A last save has taken a file for torn."""
        self._is_final = False

    def save(self, stage: Stage, ends: Sequence[End] = ()) -> list[str]:
        """Returns what was left out, and why. A last save may come long after the `ends`."""
        problems: list[str] = []
        self._ends = ends or [End(stage, time.time())]
        found, busy = self._look(stage, problems)
        self._held, self._origins = {}, {}
        for entry in () if stage is Stage.STOPPING else busy.values():
            with suppress(OSError):
                if draft := self._as_it_stands(entry, stage):
                    found.setdefault(draft.path, draft)
        keeps_previous = stage is not Stage.SUCCEEDED
        for _ in range(_TRIES):
            listed = self._with_earlier(found, set(busy), stage)
            replaced, previous = {}, {}
            if keeps_previous:
                replaced = replaced_versions(self._root, self.kept, listed, stage.is_last)
                previous = previous_entries(self._root, self.kept, listed, replaced)
            rewritten = {
                path: at
                for path, at in self._rewritten.items()
                if listed.get(path) == self.kept.get(path) or time.time() - at < _REWRITE_SECONDS
            } | dict.fromkeys(replaced, time.time())
            try:
                self._send(listed | previous, stage, problems)
                self._rewritten = {path: at for path, at in rewritten.items() if path in listed}
                return problems
            except FileChanged as error:
                if entry_found := found.pop(error.path, None):
                    busy[error.path] = entry_found
                    problems.append(f"{error.path!r} changed while it was being sent")
                elif error.path in previous:
                    keeps_previous = False  # The archive has lost it.
                else:
                    del self.kept[error.path]  # Likewise.
            except MusterError:
                if previous:
                    keeps_previous = False
                    continue
                # Neither those nor drafts may cost the whole files their room.
                if not any(entry.state == DRAFT for entry in listed.values()):
                    raise
                found, self.kept = _without_drafts(found), _without_drafts(self.kept)
        raise MusterError("they keep changing while they are being sent")

    def _look(
        self, stage: Stage, problems: list[str]
    ) -> tuple[dict[str, FileEntry], dict[str, FileEntry]]:
        """The files that are at rest, with their pieces, and the others."""
        found: dict[str, FileEntry] = {}
        busy: dict[str, FileEntry] = {}
        for entry in self._artifacts(problems, stage):
            try:
                settled = self._read(entry, stage)
            except FileNotFoundError:
                settled = None
            except OSError as error:
                problems.append(f"{entry.path!r} is left out: {error.strerror}")
                continue
            cut = self._cut.pop(entry.path, None)
            if cut and (cut.state, cut.size, cut.mtime_ns) == (GROWING, entry.size, entry.mtime_ns):
                settled = self._cut[entry.path] = cut
            (found if settled else busy)[entry.path] = settled or entry
            if len(found) + len(busy) > MAX_FILES:
                raise MusterError(f"there are more than {MAX_FILES:,}; pack them into one")
        return found, busy

    def _read(self, entry: FileEntry, stage: Stage) -> FileEntry | None:
        """None if it is still being written."""
        place = self._root / entry.path
        changed = place.lstat().st_ctime_ns
        stamp, known = self._hashed.get(entry.path, (0, entry))
        if stage in (Stage.KILLED, Stage.FAILED):
            # A save may have come between the last write and the news of the end.
            saved = stamp == changed and known == self.kept.get(entry.path)
            if self._may_be_torn(entry, changed, saved):
                self.in_doubt = True
                return None
        if stamp == changed:
            return known
        as_is = stage.is_last or (stage.is_past_grace and entry.kind not in (FILE, PROGRAM))
        if not as_is and abs(time.time() - changed / 1e9) < QUIET_SECONDS:
            return None
        entry = with_pieces(self._root, entry)
        after = place.lstat()
        if (after.st_ctime_ns, after.st_size if entry.pieces else 0) != (changed, entry.size):
            return entry if as_is else None
        self._hashed[entry.path] = changed, entry
        return entry

    def _may_be_torn(self, entry: FileEntry, changed: int, saved: bool) -> bool:
        """If so, and if it is `saved` already, the version that it replaced gets its place back."""
        # A write sets both times. A rename or a `utime` after it shows that it was the last.
        if entry.kind not in (FILE, PROGRAM) or (entry.size and changed != entry.mtime_ns):
            return False
        path, written_at = entry.path, changed / 1e9

        def ends_within(seconds: float) -> set[Stage]:
            """What was written after a container's end is another's work."""
            return {
                how for how, at in self._ends if -_ROUNDING_SECONDS <= at - written_at < seconds
            }

        if not ends_within(_FAILURE_SECONDS):
            return False
        same_write = path in self._rewritten and (saved or self._goes_on(entry, changed))
        older = self.kept.get(path + OLDER) if same_write else None
        older = older if older and older.state == PREVIOUS else None
        before = older or self.kept.get(path)
        torn = Stage.KILLED in ends_within(_KILL_SECONDS)
        if not torn and before and before.state != DRAFT:
            torn = looks_cut_short(self._root, before, entry)
        if torn and older:
            self.kept = self.kept | {path: older._replace(path=path, state="")}
            del self.kept[older.path]
            del self._rewritten[path]
        elif torn and saved and path in self._first_versions:
            self.kept = {other: each for other, each in self.kept.items() if other != path}
        return torn

    def _goes_on(self, entry: FileEntry, changed: int) -> bool:
        """Whether the file was saved in a pause of its rewrite, and has grown since."""
        before = self.kept.get(entry.path)
        if not (before and before.size):
            return bool(before)
        soon = changed / 1e9 - self._rewritten[entry.path] < _REWRITE_SECONDS
        return soon and has_only_grown(self._root, before, with_pieces(self._root, entry))

    def _as_it_stands(self, entry: FileEntry, stage: Stage) -> FileEntry | None:
        """A log only grows, and is of use at any length. Half a checkpoint is of none."""
        if entry.kind not in (FILE, PROGRAM):
            return None
        path, before = entry.path, self.kept.get(entry.path)
        head = read_span(self._root, path, 0, PIECE_BYTES)
        if len(head) < PIECE_BYTES:
            entry = entry._replace(size=len(head), pieces=(digest_of(head),) if head else ())
            if head and sum(map(len, self._held.values())) < _MOST_HELD_BYTES:
                self._held[entry.pieces[0]] = head
        else:
            entry = with_pieces(self._root, entry)
        is_text, is_first = (
            b"\0" not in head,
            not (before and before.size and before.state != DRAFT),
        )
        if stage.is_last and is_first and is_text and self._ends_a_line(entry):
            return entry._replace(state=GROWING)  # A retry would start a log afresh, and lose it.
        if not (before and before.size):
            return entry._replace(state=DRAFT)
        if entry.pieces == before.pieces:
            return entry._replace(state=before.state)
        if has_only_grown(self._root, before, entry):
            return entry._replace(state=GROWING if is_text or before.state != DRAFT else DRAFT)
        if before.state in (DRAFT, GROWING) and stage.is_past_grace:
            # It is rewritten all the time, so no better version will come.
            return entry._replace(state=GROWING)
        if before.state == DRAFT or (before.state == GROWING and is_text):
            return entry._replace(state=DRAFT)
        if not (beside := name_beside(self._root, path, NEWER)):
            return None
        self._origins[beside] = path
        return entry._replace(path=beside, state=DRAFT)

    def _ends_a_line(self, entry: FileEntry) -> bool:
        return entry.size > 0 and read_span(self._root, entry.path, entry.size - 1, 1) == b"\n"

    def _with_earlier(
        self, found: dict[str, FileEntry], busy: set[str], stage: Stage
    ) -> dict[str, FileEntry]:
        """With what must stay of the save before."""
        taken, now = {parent for path in found for parent in parents_of(path)}, time.monotonic()
        self._busy_since = {path: self._busy_since.get(path, now) for path in busy}
        replaced_until = self._latest_successor(found, stage)
        self._missed_at = {
            path: self._missed_at.get(path, now) for path in self.kept.keys() - found.keys() - busy
        }
        earlier = {}
        for path in self.kept.keys() - found.keys() - taken:
            entry = self.kept[path]
            if entry.state == PREVIOUS:
                continue
            if path in busy:
                entry = entry._replace(state=entry.state or EARLIER)
                stays = True
            elif entry.state == DRAFT:
                stays = path in self._cut or self._is_newest(entry, found, stage)
            else:
                stays = now - _REPLACED_SECONDS < self._missed_at[path] <= replaced_until
            if stays and found.keys().isdisjoint(parents_of(path)):
                earlier[path] = entry
        return earlier | found

    def _is_newest(self, draft: FileEntry, found: dict[str, FileEntry], stage: Stage) -> bool:
        """A killed program may have finished it, so it stays until a retry does better."""
        path = draft.path.removesuffix(NEWER)
        before, now = self.kept.get(path), found.get(path)
        same = before and now and (before.mtime_ns, before.pieces) == (now.mtime_ns, now.pieces)
        return bool(same) and stage is not Stage.SUCCEEDED

    def _latest_successor(self, found: dict[str, FileEntry], stage: Stage) -> float:
        """A file that went before this time may be giving way to one that is unfinished.

        A checkpoint in text grows like a log, but a log was there before the other file went.
        """
        if stage is Stage.SUCCEEDED:
            return -math.inf
        known = self.kept | found
        begun = (
            since if path in known and known[path].state == GROWING else math.inf
            for path, since in self._busy_since.items()
        )
        return max(begun, default=-math.inf)

    def _send(self, listed: dict[str, FileEntry], stage: Stage, problems: list[str]) -> None:
        final = stage.is_last
        if final != self._is_final or listed != self.kept:
            query = urlencode({"final": final, "problem": "; ".join(problems)[:500]})
            entries = sorted(listed.values())
            send(self._post, self._root, entries, query=f"?{query}", read=self._read_piece)
            usable = _without_drafts(self.kept)
            unchanged = {
                path for path in self._first_versions if listed.get(path) == usable.get(path)
            }
            self._first_versions = unchanged | (listed.keys() - usable.keys())
            self.kept, self._held, self._is_final = listed, {}, final
            self._hashed = {path: self._hashed[path] for path in listed.keys() & self._hashed}

    def _read_piece(self, path: str, piece: str, start: int, size: int) -> bytes:
        origin = self._origins.get(path, path)
        return self._held.get(piece) or read_span(self._root, origin, start, size)

    def _artifacts(self, problems: list[str], stage: Stage) -> Iterator[FileEntry]:
        root = self._root
        for pattern in self._patterns:
            places = [root / pattern] if os.path.lexists(root / pattern) else [*root.glob(pattern)]
            # In a gang, commonly the first pod alone writes.
            if stage.is_last and not places and not self._follower:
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


def _without_drafts(entries: dict[str, FileEntry]) -> dict[str, FileEntry]:
    return {path: entry for path, entry in entries.items() if entry.state != DRAFT}
