"""Whom the leader wakes, as pure code."""

from types import SimpleNamespace

import pytest

from muster.models.status import JobStatus
from scheduler.core import Place, Slot
from scheduler.live.waker import Waker
from scheduler.protocol import SchedulingRequest
from scheduler.records.allocation import Allocation
from scheduler.records.record import MODE, Edit, JobRecord
from tests.support.waiting import async_wait_for


def test_the_job_whose_wait_closes_a_cycle_is_woken():
    class Recording(Waker):
        def _behind(self, record):
            return False

        def _nudge(self, key):
            woken.append(key)

    woken, waker = [], Recording(None, None)
    for key, awaited in ("ab", "db", "bc", "ca"):
        request = SimpleNamespace(awaits={awaited: "Waiting"}, outlasted={})
        old = SimpleNamespace(
            key=key,
            progress="Waiting",
            request=SimpleNamespace(awaits={}, outlasted={}),
            fault=None,
        )
        new = SimpleNamespace(
            key=key, progress="Waiting", request=request, finished=False, fault=None
        )
        waker.job_changed(old, new)
    assert woken == ["c"]


def record(allocation=None):
    edit = Edit(
        allocation=allocation,
        request=SchedulingRequest(submitted_at=0),
        status=JobStatus(name="a", namespace="n", phase="Queued"),
    )
    annotations = {MODE: "muster", **edit.annotations()}
    return JobRecord(
        {"metadata": {"name": "a", "namespace": "n", "uid": "1", "annotations": annotations}}
    )


@pytest.mark.parametrize(("passes_before", "at_once"), [(0, False), (1, True)])
async def test_only_an_offer_of_the_first_pass_waits_for_its_signal(
    monkeypatch, passes_before, at_once
):
    monkeypatch.setattr("scheduler.live.waker._SECONDS_TO_ANSWER", 0)
    new, offered = record(), record(Allocation().with_offer({Slot("main", 0): Place("n1")}, 0))
    woken, waker = [], Waker(SimpleNamespace(jobs={"n/a": offered}), None)
    waker._nudge = woken.append
    waker.job_changed(None, new)
    for _ in range(passes_before):
        waker.pass_began()
        waker.pass_ended()
    waker.pass_began()
    waker.job_changed(new, offered)
    assert bool(woken) is at_once
    await async_wait_for(lambda: woken == ["n/a"], what="a signal about the unclaimed offer")
