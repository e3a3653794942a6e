"""A replica that is short of CPU takes fewer workflow tasks, and one that only waits does not."""

import asyncio
from types import SimpleNamespace

import pytest

from orchestrator.temporal import slots
from orchestrator.temporal.slots import LEAST, MOST, WorkflowTaskSlots


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(slots, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


async def run_task(supplier, clock, seconds, seconds_a_turn=0.0):
    used = SimpleNamespace(permit=await supplier.reserve_slot(None))
    supplier.mark_slot_used(used)
    clock.now += seconds
    supplier.release_slot(used)
    for _ in range(100):
        await asyncio.sleep(0)
        clock.now += seconds_a_turn


async def test_slots_follow_the_cpu(clock):
    supplier = WorkflowTaskSlots()
    await run_task(supplier, clock, 30)
    assert supplier.limit == MOST
    for _ in range(5):
        await run_task(supplier, clock, 9, seconds_a_turn=0.05)
    assert supplier.limit == LEAST
    for _ in range(MOST):
        await run_task(supplier, clock, 0.1)
    assert supplier.limit == MOST


async def test_a_poller_waits_for_a_free_slot():
    supplier = WorkflowTaskSlots()
    permits = [supplier.try_reserve_slot(None) for _ in range(MOST)]
    assert all(permits)
    assert supplier.try_reserve_slot(None) is None
    waiting = asyncio.create_task(supplier.reserve_slot(None))
    await asyncio.sleep(0)
    assert not waiting.done()
    await asyncio.to_thread(supplier.release_slot, SimpleNamespace(permit=permits[0]))
    assert await waiting
