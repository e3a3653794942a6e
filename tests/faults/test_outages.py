"""What operators are told while Temporal or Kubernetes does not answer, or answers 429."""

import asyncio
import json
import os
import signal
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager

import httpx
import pytest
from aiohttp import web

from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from tests.reliability.proxy import Proxy, Refuse
from tests.support.batch import job, task
from tests.support.waiting import wait_for


def get(service, path):
    try:
        return httpx.get(f"{service.url}{path}", trust_env=False, timeout=30)
    except httpx.TransportError as error:
        raise LookupError from error


@contextmanager
def paused(sandbox, component):
    os.kill(pid := sandbox.component(component).pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture(scope="module")
def proxy(sandbox):
    with closing(Proxy(sandbox)) as running:
        running.kubeconfig = running.kubeconfig_for("faults")
        yield running


def test_without_temporal_the_api_stays_and_the_metrics_tell(
    batch, client, service, sandbox, queue, kube, metric
):
    capped = queue(capability={"cpu": "0"})
    batch.until(batch.start(job("waits", task("true"), queue=capped)), "Queued")
    # Until its first task ends, the workflow would claim an offer without Temporal.
    done = "workflow_task_completed_event_attributes"
    wait_for(lambda: any(event.HasField(done) for event in batch.history("waits").events))
    assert metric('muster_dependency_up{dependency="temporal"}') == 1
    assert metric("muster_start_delay_seconds") == 0
    with paused(sandbox, "temporal"):
        kube.patch("Queue.scheduling.volcano.sh", capped, {"spec": {"capability": None}})
        reply = get(service, "/readyz")
        assert (reply.status_code, list(reply.json()["problems"])) == (200, ["temporal"])
        lines = get(service, "/metrics").text.splitlines()
        assert 'muster_dependency_up{dependency="temporal"} 0.0' in lines
        assert "muster_start_delay_seconds 0.0" not in lines
        assert client.status("waits").phase == "Queued"
    assert batch.result("waits")["phase"] == "Succeeded"


@pytest.mark.long
def test_a_replica_that_starts_during_an_outage_waits(batch, service, sandbox, proxy):
    def waits_for(dependency):
        wait_for(lambda: list(get(service, "/readyz").json()["problems"]) == [dependency])
        assert (get(service, "/healthz").status_code, get(service, "/readyz").status_code) == (
            200,
            503,
        )
        assert f'{{dependency="{dependency}"}} 0.0' in get(service, "/metrics").text
        assert dependency.title() in get(service, "/api/v1/jobs").json()["message"]

    service.stop()
    sandbox.stop_component("temporal")
    with proxy.applying(lambda call: Refuse(503)):
        try:
            command = [sys.executable, "-m", "orchestrator", "serve"]
            sandbox.spawn(service.name, command, env=service.env | {"KUBECONFIG": proxy.kubeconfig})
            waits_for("temporal")
        finally:
            sandbox.start_component("temporal")
        waits_for("kubernetes")
    wait_for(service.ready, explain=service.log_tail)
    assert batch.result(batch.start(job("after", task("true"))))["phase"] == "Succeeded"
    service.stop()
    service.start()


@pytest.mark.long
def test_a_gang_starts_at_once_though_every_request_is_throttled_first(batch, service, proxy):
    tries = Counter()

    def throttle(call):
        tries[key := (call.method, call.path, json.dumps(call.body))] += 1
        return Refuse(429) if tries[key] % 2 else None

    with service.reconfigured(KUBECONFIG=proxy.kubeconfig), proxy.applying(throttle):
        status = batch.result(batch.start(job("wide", task("true", replicas=40, cpu="10m"))))
    assert (status["phase"], status["attempts"]) == ("Succeeded", 1)


async def test_a_throttled_request_waits_as_long_as_it_is_told(proxy, namespace):
    async def slow_down(forward):
        return web.Response(status=429, headers={"Retry-After": "1"})

    async def at_once(forward):
        return web.Response(status=429, headers={"Retry-After": "0"})

    kube, began = await KubeClient.connect(proxy.kubeconfig), time.monotonic()

    def calls():
        return [call for call in list(proxy.calls) if call.time > began]

    try:
        with proxy.applying(lambda call: slow_down if len(calls()) == 1 else None):
            await kube.create(kinds.CONFIG_MAP, {"metadata": {"name": "a", "namespace": namespace}})
        first, second = calls()
        assert second.time - first.time >= 1 and second.status == 201
        with proxy.applying(lambda call: at_once), pytest.raises(ApiError) as error:
            await asyncio.wait_for(kube.list(kinds.POD), 60)
        assert (error.value.code, len(calls())) == (429, 12)
    finally:
        await kube.close()
