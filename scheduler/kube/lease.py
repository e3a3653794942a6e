"""Elects one scheduling leader by Kubernetes Lease, and numbers each term with an epoch."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

from muster.values.base import Json
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import LEASE

log = logging.getLogger(__name__)

LEASE_NAME = "muster-scheduler"
_BULLETIN = "muster.sh/bulletin"

# As parts of the Lease's period. A leader stops well before anyone can take over. A follower sees
# a renewal up to one poll late, and still takes over within one period of it.
_LEADS_FOR, _TAKEN_AFTER, _POLL = 0.8, 0.9, 0.05


class LeadershipLost(Exception):
    """This replica may no longer decide anything."""


class Bulletin(Protocol):
    """What the leader tells the other replicas, and so its successor, with each renewal."""

    def dump(self) -> str: ...

    def load(self, text: str) -> None: ...


def _epoch(lease: Json | None) -> int:
    return int(lease["spec"].get("leaseTransitions", 0)) if lease else 0


def _holder(lease: Json | None) -> str | None:
    return lease["spec"].get("holderIdentity") or None if lease else None


def _clock() -> float:
    """Counts time asleep too, where the system can, so that a pause cannot extend a term."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """This replica's part in choosing the leader, and its knowledge of who leads."""

    def __init__(self, kube: KubeClient, namespace: str, identity: str, seconds: int) -> None:
        self._kube = kube
        self._namespace = namespace
        self._identity = identity
        self._seconds = seconds
        self._valid_until = 0.0
        self._lease: Json | None = None
        self._runs_out_at = 0.0
        self._highest_epoch = 0
        self.epoch = 0
        self.bulletin: Bulletin | None = None

    @property
    def leading(self) -> bool:
        return _clock() < self._valid_until

    @property
    def leader(self) -> str | None:
        """Who holds a Lease that has not run out, as far as this replica has seen."""
        return _holder(self._lease) if self._left() > 0 else None

    async def current_epoch(self) -> int:
        """Nobody else can take the Lease while this replica leads, so only others must ask."""
        if self.leading:
            return self.epoch
        return _epoch(await self._kube.get(LEASE, self._namespace, LEASE_NAME))

    def require(self) -> None:
        if not self.leading:
            raise LeadershipLost

    async def run(self, lead: Callable[[], Coroutine[None, None, None]]) -> None:
        """Run `lead` for each term that this replica wins, and cancel it when the term ends."""
        while True:
            await self._acquire()
            log.info("leading as %s in epoch %d", self._identity, self.epoch)
            tasks = [asyncio.create_task(lead()), asyncio.create_task(self._renew())]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            except (LeadershipLost, ApiError) as error:
                log.warning("no longer the leader: %s", str(error) or "the Lease ran out")
            finally:
                self._valid_until = 0.0
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await self._release()
            await asyncio.sleep(0.5)

    async def _acquire(self) -> None:
        while True:
            try:
                self._observe(await self._kube.get(LEASE, self._namespace, LEASE_NAME))
                if self._lease and self.bulletin:
                    annotations = self._lease["metadata"].get("annotations") or {}
                    self.bulletin.load(annotations.get(_BULLETIN, ""))
                still_ours = self.leader == self._identity and not self._went_back(self._lease)
                if self._left() <= 0 or still_ours:
                    epoch = self._highest_epoch + 1
                    await self._write({"leaseTransitions": epoch, "acquireTime": _timestamp()})
                    self.epoch = epoch
                    return
            except ApiError as error:
                if error.code != 409:
                    log.warning("cannot take part in the election: %s", error)
            poll = min(self._seconds * _POLL, 0.5)
            await asyncio.sleep(left if 0 < (left := self._left()) < poll else poll)

    async def _renew(self) -> None:
        pause = self._seconds / 5
        while True:
            await asyncio.sleep(pause)
            self.require()
            try:
                async with asyncio.timeout(self._valid_until - _clock()):
                    if pause < self._seconds / 5:  # The failed write may have landed.
                        self._observe(await self._kube.get(LEASE, self._namespace, LEASE_NAME))
                    if not self._ours():
                        raise LeadershipLost("another replica took the Lease")
                    await self._write({})
                pause = self._seconds / 5
            except (ApiError, TimeoutError):
                pause = self._seconds / 25

    async def _release(self) -> None:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                self._observe(await self._kube.get(LEASE, self._namespace, LEASE_NAME))
                if self._ours():
                    await self._write({"holderIdentity": None})
        self._valid_until = 0.0

    async def _write(self, fields: Json) -> None:
        sent = _clock()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": _timestamp(),
            **fields,
        }
        if self._lease is None:
            metadata = {"name": LEASE_NAME, "namespace": self._namespace}
            self._observe(await self._kube.create(LEASE, {"metadata": metadata, "spec": spec}))
        else:
            known: Json = {"resourceVersion": self._lease["metadata"]["resourceVersion"]}
            if self.bulletin:
                known["annotations"] = {_BULLETIN: self.bulletin.dump()}
            change = {"metadata": known, "spec": spec}
            self._observe(await self._kube.patch(LEASE, self._namespace, LEASE_NAME, change))
        self._valid_until = sent + self._seconds * _LEADS_FOR

    def _observe(self, lease: Json | None) -> None:
        # Age is measured here and not from renewTime, since replicas' clocks may differ.
        # A deleted Lease runs out as it would have: its holder may not have noticed yet.
        if lease and lease != self._lease:
            period = lease["spec"].get("leaseDurationSeconds", 0) if _holder(lease) else 0
            if self._went_back(lease):  # Whoever led before the restore may think that it does.
                period = self._seconds
            self._runs_out_at = _clock() + period * _TAKEN_AFTER
            self._highest_epoch = max(self._highest_epoch, _epoch(lease))
        self._lease = lease

    def _went_back(self, lease: Json | None) -> bool:
        return _epoch(lease) < self._highest_epoch

    def _ours(self) -> bool:
        return _holder(self._lease) == self._identity and _epoch(self._lease) == self.epoch

    def _left(self) -> float:
        return self._runs_out_at - _clock()


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
