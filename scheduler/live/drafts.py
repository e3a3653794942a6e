"""Jobs that the leader's core decides on just before their PodGroups are created."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy

from scheduler.records.allocation import Allocation
from scheduler.records.record import JobRecord

_DECISION_SECONDS = 0.5
"""A submission waits no longer for a pass."""
_LIFE_SECONDS = 3.0
"""A create that hangs, as behind a webhook, keeps its room from other jobs no longer."""


class Draft:
    """A job's record that is not stored yet. It has no UID."""

    def __init__(self, record: JobRecord) -> None:
        self.record = record
        self.decided = asyncio.Event()
        self.grant: Allocation | None = None
        self.kept = False
        """Its record was stored with the grant, in time, and so every later pass charges that."""

    async def decision(self) -> Allocation | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DECISION_SECONDS):
                await self.decided.wait()
        self.decided.set()
        return self.grant


class Drafts:
    """The core has a draft as it has any job, until that is stored or withdrawn."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._drafts: dict[str, Draft] = {}
        self._leading: Callable[[], bool] = lambda: False
        self.passes_are_short = True
        """Otherwise submissions do not wait for one."""

    @contextmanager
    def term(self, leading: Callable[[], bool]) -> Iterator[None]:
        """For the leader's loop. No draft outlasts it."""
        self._leading = leading
        try:
            yield
        finally:
            self._leading = lambda: False
            for draft in list(self._drafts.values()):
                self.withdraw(draft)

    def accepts(self, key: str) -> bool:
        return self._leading() and self.passes_are_short and key not in self._drafts

    @contextmanager
    def proposing(self, record: JobRecord) -> Iterator[Draft]:
        draft = self._drafts[record.key] = Draft(record)
        timer = asyncio.get_running_loop().call_later(_LIFE_SECONDS, self.withdraw, draft)
        self._on_change(record.key)
        try:
            yield draft
        finally:
            timer.cancel()
            self.withdraw(draft)

    def record(self, key: str) -> JobRecord | None:
        return draft.record if (draft := self._drafts.get(key)) else None

    def undecided(self) -> list[Draft]:
        return [draft for draft in self._drafts.values() if not draft.decided.is_set()]

    def grant(self, draft: Draft, allocation: Allocation) -> None:
        if not draft.decided.is_set():
            draft.record = copy(draft.record)  # The core's thread may be reading it.
            draft.record.allocation = draft.grant = allocation

    def withdraw(self, draft: Draft) -> None:
        if self._drafts.get(key := draft.record.key) is draft:
            del self._drafts[key]
            draft.decided.set()
            self._on_change(key)

    def supersede(self, stored: JobRecord) -> None:
        """A stored record, whoever's, ends its name's draft.

        A later leader lists only after this term's end, so it sees whatever is stored by now.
        """
        if draft := self._drafts.get(stored.key):
            mine = stored.owner == draft.record.owner and stored.allocation == draft.grant
            draft.kept = mine and self._leading()
            self.withdraw(draft)
