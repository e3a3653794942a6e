"""A new leader catches up with a backlog without listing it again."""

import asyncio

import pytest

from scheduler.core import Scheduler
from scheduler.kube import client as kube_client
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD_GROUP
from scheduler.live import takeover
from scheduler.live.view import ClusterView
from tests.support.batch import job, task


@pytest.mark.parametrize("writable", [True, False])
async def test_it_sees_what_was_written_while_its_watch_lagged(
    sandbox, batch, kube, monkeypatch, writable
):
    for name in "abc":
        batch.start(job(name, task("true"), hold=True))
        batch.until(name, "Held")
    monkeypatch.setattr(kube_client, "PAGE", 2)
    monkeypatch.setattr(takeover, "PAGE", 2)
    monkeypatch.setattr(takeover, "_PATIENCE_SECONDS", 60)
    api = await KubeClient.connect(str(sandbox.kubeconfig))
    view, lists = ClusterView(api, Scheduler()), []
    watch, keys = view.watches[POD_GROUP], [f"{batch.namespace}/{name}" for name in "abc"]
    await watch.relist()
    view.jobs = {key: view.jobs[key] for key in keys}  # Other tests' jobs may still change.
    kube.patch("PodGroup", "c", {"metadata": {"labels": {"missed": "yes"}}}, batch.namespace)

    async def refuse(*_):
        raise ApiError(403, "refused")

    relist = watch.relist
    watch.relist = lambda: lists.append(1) or relist()
    if not writable:
        api.patch = refuse
    catching_up = asyncio.create_task(takeover.catch_up(api, view, epoch=7))
    await asyncio.wait([catching_up], timeout=0.2)
    assert not (writable and catching_up.done())
    following = asyncio.create_task(watch._follow())
    try:
        await catching_up
        assert view.jobs[keys[2]].raw["metadata"]["labels"]["missed"] == "yes"
        assert len(lists) == (not writable)
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)
        await api.close()


async def test_a_view_does_not_take_a_starting_api_server_for_an_empty_cluster():
    asked, repeated = [], asyncio.Event()

    class Starting:
        def pages(self, kind, *_):
            asked.append(kind)
            if len(asked) > 1:
                repeated.set()
            raise ApiError(404, "no such CRD")

    running = asyncio.create_task(ClusterView(Starting(), Scheduler()).run())
    await repeated.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert set(asked) == {POD_GROUP}
