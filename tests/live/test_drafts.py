"""What the leader's loop makes of jobs that are not stored yet."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from muster.models.status import JobStatus
from scheduler.core import Scheduler, scheduling_view
from scheduler.live import drafts
from scheduler.live.loop import SchedulerLoop
from scheduler.live.view import ClusterView
from scheduler.protocol import Owner, SchedulingRequest
from scheduler.records.record import MODE, Edit, JobRecord
from tests.core.builders import job, nodes


def record(name, run="1", allocation=None, uid="", **fields):
    """Its job fills the only node."""
    edit = Edit(
        allocation,
        SchedulingRequest(submitted_at=0),
        JobStatus(name=name, namespace="default", phase="Queued"),
        scheduling_view(job(name, cpu=4, **fields)),
        owner=Owner(namespace="default", workflow_id=name, run_id=run, first_run_id=run),
    )
    metadata = {"name": name, "namespace": "default", "uid": uid}
    return JobRecord(
        {"metadata": metadata | {"annotations": {MODE: "muster", **edit.annotations()}}}
    )


@asynccontextmanager
async def leader(monkeypatch):
    """Its loop has no store and no prober, so a write about a draft would end it."""
    for patience in ("_DECISION_SECONDS", "_LIFE_SECONDS"):
        monkeypatch.setattr(drafts, patience, 60)
    view = ClusterView(None, Scheduler())
    view.mirror.core.apply(*nodes(1))
    view.ready.set()
    election = SimpleNamespace(epoch=1, leading=True, require=lambda: None)
    view.observers.append(loop := SchedulerLoop(view, None, election, None))
    async with asyncio.TaskGroup() as tasks:
        term = tasks.create_task(loop.run())
        await asyncio.sleep(0)
        yield view.drafts, election, term
        term.cancel()


async def test_a_granted_draft_keeps_its_room_until_it_is_withdrawn(monkeypatch):
    async with leader(monkeypatch) as (board, _, _):
        with board.proposing(record("first")) as first:
            assert (await first.decision()).claimed
            assert not board.accepts("default/first")
            with board.proposing(record("second")) as second:
                assert await second.decision() is None
        with board.proposing(record("third")) as third:
            assert (await third.decision()).active == first.grant.active


async def test_a_draft_neither_evicts_nor_is_evicted(monkeypatch):
    async with leader(monkeypatch) as (board, _, _):
        with board.proposing(record("low")) as low:
            await low.decision()
            for name in ("urgent", "urgent-too"):
                with board.proposing(record(name, priority=100)) as urgent:
                    assert await urgent.decision() is None
            board.supersede(record("low", allocation=low.grant, uid="1"))
            assert low.kept


@pytest.mark.parametrize("cause", ["lapsed", "lease ran out", "term ended", "another's record"])
async def test_a_grant_is_not_kept_unless_its_own_record_is_stored_in_time(monkeypatch, cause):
    async with leader(monkeypatch) as (board, election, term):
        with board.proposing(record("late")) as late:
            assert await late.decision()
            election.leading = cause != "lease ran out"
            if cause == "lapsed":
                board.withdraw(late)
            if cause == "term ended":
                term.cancel()
                await asyncio.wait([term])
            run = "2" if cause == "another's record" else "1"
            board.supersede(record("late", run, late.grant, uid="1"))
            assert not late.kept
