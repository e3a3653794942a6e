"""The order in which requests that wait for a place are sent."""

import asyncio

from scheduler.concurrency import Bulkhead


async def waiting(bulkhead, sent, *requests):
    async def send(name, namespace, due):
        async with bulkhead.place(namespace, due):
            sent.append(name)

    tasks = [asyncio.create_task(send(*request)) for request in requests]
    await asyncio.sleep(0)
    return tasks


async def test_a_namespaces_request_that_is_due_first_goes_first():
    bulkhead, sent = Bulkhead(1), []
    async with bulkhead.place("a"):
        tasks = await waiting(bulkhead, sent, ("late", "a", 9), ("one", "a", 1), ("two", "a", 1))
    await asyncio.gather(*tasks)
    assert sent == ["one", "two", "late"]


async def test_an_early_due_time_does_not_pass_another_namespace():
    bulkhead, sent = Bulkhead(1), []
    async with bulkhead.place("a"):
        tasks = await waiting(bulkhead, sent, ("early", "a", 1), ("other", "b", 9))
    await asyncio.gather(*tasks)
    assert sent == ["other", "early"]


async def test_a_request_that_is_cancelled_before_or_at_its_turn_passes_it_on():
    bulkhead, sent = Bulkhead(1), []
    async with bulkhead.place("a"):
        before, at, last = await waiting(bulkhead, sent, *((due, "a", due) for due in (1, 2, 3)))
        before.cancel()
    at.cancel()
    await last
    assert sent == [3]
