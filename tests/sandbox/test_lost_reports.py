"""The agent's part in a restore of etcd, at a moment too short to hit on a real one."""

import asyncio
from unittest.mock import AsyncMock, Mock

from orchestrator.sandbox.agent import pod
from tests.support.waiting import async_wait_for


async def test_an_end_that_the_watch_never_shows_is_reported_again(tmp_path, monkeypatch):
    monkeypatch.setattr(pod, "_REPEAT_SECONDS", 0.01)
    manifest = {
        "metadata": {"uid": "u", "namespace": "a", "name": "p", "resourceVersion": "1"},
        "spec": {"containers": [{"name": "main", "image": "busybox"}]},
        "status": {"phase": "Running", "startTime": "2030-01-01T00:00:00Z"},
    }
    host = pod.Host(api := AsyncMock(), Mock(), Mock(), tmp_path)
    runner = pod.PodRunner(manifest, Mock(), host)
    living = asyncio.create_task(runner.live())
    await async_wait_for(lambda: api.request.await_count >= 3)
    assert {call.args[2]["status"]["phase"] for call in api.request.await_args_list} == {"Failed"}
    runner.vanish()
    await living
