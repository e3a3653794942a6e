"""The watch against a real API server."""

import asyncio

import pytest

from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import CONFIG_MAP, Kind
from scheduler.kube.watch import Watch
from tests.support.waiting import async_wait_for


@pytest.fixture
async def client(sandbox):
    connected = await KubeClient.connect(str(sandbox.kubeconfig))
    yield connected
    await connected.close()


@pytest.mark.long
async def test_a_watch_catches_up_after_its_version_has_expired(client, kube, namespace, sandbox):
    seen = {}

    def handle(obj, deleted):
        if obj["metadata"]["namespace"] == namespace and "kube-root" not in obj["metadata"]["name"]:
            seen[obj["metadata"]["name"]] = None if deleted else obj["data"]["value"]

    def put(name, value):
        body = {"metadata": {"name": name}, "data": {"value": value}}
        kube.apply({"apiVersion": "v1", "kind": "ConfigMap", **body}, namespace)

    put("kept", "1"), put("dropped", "1")
    watch = Watch(client, CONFIG_MAP, handle)
    task = asyncio.create_task(watch.run())
    try:
        await async_wait_for(lambda: seen == {"kept": "1", "dropped": "1"})
        # These calls block the event loop, so the watch sleeps through all of them. A new API
        # server's cache starts after the watch's version, and answers it with 410 Gone.
        sandbox.stop_component("kube-apiserver", kill=True)
        sandbox.start_component("kube-apiserver")
        put("kept", "2"), kube.delete("ConfigMap", "dropped", namespace)
        sandbox.stop_component("kube-apiserver", kill=True)
        sandbox.start_component("kube-apiserver")
        await async_wait_for(lambda: seen == {"kept": "2", "dropped": None})
        put("new", "1")
        await async_wait_for(lambda: seen.get("new"))
    finally:
        task.cancel()


async def test_a_404_for_the_whole_kind_is_not_a_missing_object(client, namespace):
    assert await client.get(CONFIG_MAP, namespace, "absent") is None
    with pytest.raises(ApiError):
        await client.get(Kind("example.com/v1", "Thing", "things"), namespace, "absent")
