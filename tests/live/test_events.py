"""Every job's last Event is written, however many jobs end at once."""

import time
from datetime import UTC, datetime

import pytest

from muster.models.status import JobStatus, Phase, Transition
from scheduler.concurrency import NamespaceLanes
from scheduler.core import Scheduler
from scheduler.kube.errors import ApiError
from scheduler.live import events
from scheduler.live.events import EventRecorder
from scheduler.live.store import JobStore
from scheduler.live.view import ClusterView
from scheduler.protocol import SchedulingRequest
from scheduler.records.record import MODE, Edit, JobRecord

STORY = (Phase.QUEUED, Phase.ADMITTED, Phase.RUNNING, Phase.SUCCEEDED)


def record(name, steps, uid=None):
    now = datetime.now(UTC)
    timeline = [Transition(time=now, phase=p, reason=p.value, message="") for p in STORY[:steps]]
    status = JobStatus(name=name, namespace="ns", phase=STORY[steps - 1], timeline=timeline)
    parts = Edit(status=status, request=SchedulingRequest(submitted_at=0))
    annotations = parts.annotations() | {MODE: "muster"}
    metadata = {"name": name, "namespace": "ns", "uid": uid or name, "annotations": annotations}
    return JobRecord({"apiVersion": "v1beta1", "metadata": metadata})


class Cluster:
    def __init__(self):
        view = ClusterView(None, Scheduler())
        self.recorder = EventRecorder(self, view, JobStore(self, view, False))
        self.written, self.down, self.later = [], False, 0.0

    async def create(self, kind, event):
        if self.down:
            raise ApiError(503, "down")
        self.written.append((event["involvedObject"]["uid"], event["reason"]))

    async def tick(self):
        self.recorder._stirred_at = self.monotonic()
        async with NamespaceLanes() as lanes:
            await self.recorder._send_due(lanes)

    def monotonic(self):
        return 1 + self.later

    time = staticmethod(time.time)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(events, "time", clock := Cluster())
    return clock


async def test_one_tick_tells_every_ending_and_later_ones_tell_the_rest_once(cluster):
    names = [f"j{n}" for n in range(50)]
    for name in names:
        cluster.recorder.job_changed(None, record(name, 4))
    await cluster.tick()
    assert cluster.written == [(name, "Succeeded") for name in names]
    for _ in range(16):
        await cluster.tick()
    assert sorted(cluster.written) == sorted((n, p.value) for n in names for p in STORY)


async def test_a_job_that_keeps_running_has_its_last_event_ahead_of_the_backlog(cluster):
    for number in range(50):
        cluster.recorder.job_changed(None, record(f"j{number}", 3))
    await cluster.tick()
    assert len(cluster.written) == 10
    cluster.later += 31
    await cluster.tick()
    assert sum(reason == "Running" for _, reason in cluster.written) == 50


async def test_it_outlasts_the_record_the_name_and_an_outage(cluster):
    cluster.recorder.job_changed(None, first := record("job", 4, uid="first"))
    cluster.recorder.job_changed(first, None)
    cluster.recorder.job_changed(None, record("job", 1, uid="second"))
    cluster.down = True
    await cluster.tick()
    cluster.down = False
    await cluster.tick()
    assert sorted(cluster.written) == [("first", "Succeeded"), ("second", "Queued")]
    assert not cluster.recorder._untold
