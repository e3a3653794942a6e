"""A pass that does not end holds up no question."""

import asyncio
import threading

import pytest

from scheduler.core import Config, Scheduler
from scheduler.kube import kinds
from scheduler.live.view import ClusterView
from tests.core.builders import node


def stored(obj, version):
    obj["metadata"] |= {"uid": obj["metadata"]["name"], "resourceVersion": str(version)}
    del obj["metadata"]["namespace"]
    return obj


@pytest.fixture
def go_on():
    event = threading.Event()
    yield event
    event.set()


async def test_a_query_is_answered_once_and_from_the_latest_state(go_on):
    view, calls = ClusterView(None, Scheduler(Config())), []
    view.ready.set()

    def cordoned(core):
        calls.append(core)
        return [each.cordoned for each in core.nodes()]

    view.watches[kinds.NODE].offer(stored(node("n1"), 1))
    assert await view.query(cordoned) == [False]
    long_pass = asyncio.create_task(view.ask(lambda core: go_on.wait()))
    await asyncio.sleep(0)
    view.watches[kinds.NODE].offer(stored(node("n1", unschedulable=True), 2))
    assert await view.query(cordoned) == [True]
    with pytest.raises(ZeroDivisionError):
        await view.query(lambda core: 1 / 0)
    assert not long_pass.done()
    go_on.set()
    assert await view.ask(cordoned) == [True]
    assert len(calls) == 3
