"""The leader's loops go on while a call hangs in one namespace."""

import asyncio

import pytest

from scheduler.concurrency import NamespaceLanes


async def test_a_namespace_that_hangs_gets_no_more_calls_and_holds_up_no_other():
    answered, called = asyncio.Event(), []

    async def write(key):
        called.append(key)
        if key == "slow/first":
            await answered.wait()

    async with NamespaceLanes() as lanes:
        await lanes.each(write, ["slow/first", "slow/second", "quick/first"], limit=1)
        assert called == ["slow/first", "quick/first"]
        answered.set()
    assert lanes.is_free("slow/second")


async def test_a_slow_call_that_fails_ends_the_loop():
    answered = asyncio.Event()

    async def write():
        await answered.wait()
        raise KeyError

    async def loop():
        async with NamespaceLanes() as lanes:
            await lanes.run("slow/job", write())
            answered.set()
            await asyncio.Event().wait()

    with pytest.RaisesGroup(KeyError):
        await loop()
