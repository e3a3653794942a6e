"""What a job costs Temporal, and what a long scheduling pass costs everyone else."""

import asyncio
import os
import threading

import pytest
from temporalio.api.enums.v1 import EventType

from muster import Client
from scheduler.core import Scheduler
from scheduler.live.view import ClusterView
from tests.support.batch import job, task
from tests.support.waiting import async_wait_for, wait_for

PATIENT_REPLICA = """
from activities.podgroups import offers
from scheduler.live import drafts

offers._PATIENCE_SECONDS = (30,)
drafts._DECISION_SECONDS = 0  # As on a follower, the job needs an offer.
"""
STALLING_PLUGIN = """
import pathlib, time

class Stall:
    name = "stall"

    def attempt(self, cycle, turn):
        here = pathlib.Path(__file__).parent
        while turn.job.gang.name == "slow" and not (here / "go on").exists():
            (here / "stalled").touch()
            time.sleep(0.05)
        return False
"""


def test_a_job_that_fits_is_bound_in_its_first_workflow_task(batch, service, tmp_path):
    # On a busy machine the offer may take longer than a replica usually waits for it.
    (tmp_path / "sitecustomize.py").write_text(PATIENT_REPLICA)
    path = os.pathsep.join([service.env["PYTHONPATH"], str(tmp_path)])
    with service.reconfigured(PYTHONPATH=path):
        batch.result(batch.start(job("once-it-leads", task("true"))))
        batch.result(batch.start(job("quick", task("true"))))
    kinds = [event.event_type for event in batch.history("quick").events]
    starts = [at for at, k in enumerate(kinds) if k == EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED]
    steps = kinds[: starts[1]].count(EventType.EVENT_TYPE_MARKER_RECORDED)
    assert steps == len(["queue", "admit_gang", "bind"])


@pytest.mark.long
def test_a_long_pass_stalls_neither_the_api_nor_the_lease_nor_workflows(
    batch, service, gate, tmp_path
):
    (tmp_path / "stalling.py").write_text(STALLING_PLUGIN)
    (info := tmp_path / "stalling-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stalling\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[muster.plugins]\nstall = stalling:Stall\n")
    path = os.pathsep.join([service.env["PYTHONPATH"], str(tmp_path)])

    def lease():
        return batch.kube.get("Lease", "muster-scheduler", "muster-system")["spec"]

    with (
        service.reconfigured(MUSTER_PLUGINS="stall", PYTHONPATH=path),
        Client(service.url, service.token, namespace=batch.namespace) as client,
    ):
        try:
            batch.start(job("running", task(gate.script)))
            batch.until("running", "Running")
            batch.start(job("slow", task("true")))
            wait_for((tmp_path / "stalled").exists)
            before = lease()

            assert client.submit(job("new", task("true"))).phase == "Queued"
            assert "long pass" in client.status("new").message
            assert {status.name for status in client.jobs()} == {"running", "slow", "new"}
            assert len(client.nodes()) == 3
            assert sum(queue.waiting_jobs for queue in client.queues()) >= 2
            advice = client.why("new")
            assert advice.verdict == "Fits"
            assert "leaves out" in advice.notes[-1]
            assert client.dry_run(job("tried", task("true"))).verdict == "Fits"
            gate.open()
            assert batch.result("running")["phase"] == "Succeeded"
            wait_for(lambda: lease()["renewTime"] != before["renewTime"])
            assert lease()["leaseTransitions"] == before["leaseTransitions"]
        finally:
            (tmp_path / "go on").touch()
        assert batch.result("slow")["phase"] == "Succeeded"
        batch.until("new", "Succeeded")


async def test_a_long_question_is_waited_for_and_those_behind_it_are_not(monkeypatch):
    monkeypatch.setattr("scheduler.live.view._LONG_SECONDS", 0.5)
    view, begun, go_on = ClusterView(None, Scheduler()), threading.Event(), threading.Event()
    view.ready.set()
    first = asyncio.create_task(view.ask_unless_busy(lambda core: begun.set() or go_on.wait()))
    await async_wait_for(begun.is_set)
    assert await view.ask_unless_busy(lambda core: "second") is None
    go_on.set()
    assert await first is True
