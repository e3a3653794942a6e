"""The order in which binds get to write."""

import asyncio

from scheduler.concurrency import Turnstile


async def line_up(turnstile, ranks, passed):
    async def go(rank):
        async with turnstile.turn(rank):
            passed.append(rank)

    tasks = [asyncio.create_task(go(rank)) for rank in ranks]
    await asyncio.sleep(0)
    return tasks


async def test_the_lowest_rank_goes_first():
    turnstile, passed = Turnstile(1), []
    async with turnstile.turn(9):
        tasks = await line_up(turnstile, [3, 1, 2], passed)
        assert passed == []
    await asyncio.gather(*tasks)
    assert passed == [1, 2, 3]


async def test_a_turn_survives_the_cancellation_of_those_who_wait_or_have_just_got_it():
    turnstile, passed = Turnstile(1), []
    async with turnstile.turn(0):
        waiting, granted, last = tasks = await line_up(turnstile, [1, 2, 3], passed)
        waiting.cancel()
    granted.cancel()
    await asyncio.wait(tasks)
    await asyncio.gather(last, *await line_up(turnstile, [4], passed))
    assert passed == [3, 4]
