"""Results that are too many, and messages that are too large, for one payload."""

import base64
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from activities.payloads import Launch, PodObservation
from muster import Client
from muster.manifests import read_job
from muster.models.status import JobStatus, PodResult, with_results
from scheduler.compression import unpack
from scheduler.protocol import Fate
from tests.support.batch import job, task
from tests.support.kubelet import LONG_AGO
from tests.support.waiting import wait_for
from tests.upgrade.replay import replay
from workflows.batch_job.handover import handed_over
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.state import DelayedAction, PodRun, Tally, WorkflowState


def message(seed):
    """4 KiB that do not compress."""
    return base64.b64encode(random.Random(seed).randbytes(3072)).decode()


def sweep(name, namespace, count):
    script = "printf %04000d $MUSTER_INDEX > /dev/termination-log"
    return job(name, task(script, cpu="10m"), namespace=namespace, sweep={"count": count})


@pytest.fixture
def client(service, namespace):
    with Client(service.url, service.token, namespace=namespace) as client:
        yield client


def test_every_caller_gets_every_result(caller, client, service, kube, namespace):
    expected = [f"{index:04000}" for index in range(80)]
    tuner = caller.begin("Tuner", sweep("tune", namespace, 80))
    assert caller.result(tuner) == {"count": 80, "best": expected[-1], "warnings": []}
    kube.delete("Pod", namespace=namespace, grace=0)
    short = client.status("tune", all_results=False)
    assert len(short.results) + short.results_omitted == 80
    assert short.warnings[0].startswith("results: not all are here")
    assert client.jobs()[0].results_omitted == 80
    status = client.wait("tune")
    assert ([row.message for row in status.results], status.results_omitted) == (expected, 0)
    command = [sys.executable, "-m", "orchestrator", "status", "-n", namespace, "tune", "-ojson"]
    env = {**service.env, "MUSTER_SERVER": service.url, "MUSTER_TOKEN": service.token}
    printed = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
    assert [row["message"] for row in printed["results"]] == expected
    kube.delete(
        "ConfigMap",
        kube.list("ConfigMap", namespace, labels="muster.sh/job=tune")[-1]["metadata"]["name"],
        namespace,
    )
    damaged = client.status("tune")
    assert damaged.results_omitted == 80 - len(damaged.results) > 0 and damaged.warnings


def test_results_come_from_the_pods_where_no_page_could_be_stored(client, kube, namespace):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    kube.create(quota | {"spec": {"hard": {"count/configmaps": "0"}}}, namespace)
    wait_for(lambda: kube.get("ResourceQuota", "none", namespace)["status"]["used"])
    client.submit(sweep("bare", namespace, 20))
    status = client.wait("bare")
    assert [int(row.message) for row in status.results] == list(range(20))
    assert "exceeded quota" in status.warnings[0]


def test_pages_hold_each_result_of_the_largest_sweep_once():
    spec, tally, pages = read_job(job("j", sweep={"count": 100_000}), suffix="")[0], Tally(), []
    indexes = IndexTracker(spec, tally, ())
    for index in range(100_000):
        indexes.finish(PodResult(task="main", index=index, pod=f"j-{index}", succeeded=True))
        while rows := indexes.results.next_page(last=index == 99_999):
            pages.append(rows)
            indexes.results.forget(len(rows))
    assert [row.index for page in pages for row in page] == list(range(100_000))
    omitted = 100_000 - len(tally.results)
    short = JobStatus(
        name="j", namespace="n", phase="Succeeded", results=tally.results, results_omitted=omitted
    )
    assert with_results(short, (row for page in pages for row in page)).results_omitted == 0
    assert with_results(short, pages[0]).results_omitted == 100_000 - len(pages[0])


def test_a_restart_voids_only_its_own_tasks_rows():
    spec, tally = read_job(job("j", task(name="a"), task(name="b")), suffix="")[0], Tally()
    indexes = IndexTracker(spec, tally, ())
    for name in "ab":
        indexes.finish(PodResult(task=name, index=0, pod=name, succeeded=True))
    tally.result_pages.pages = 2
    indexes.restart(spec.task("a"))
    assert (tally.result_pages.first_page, [row.task for row in tally.unstored]) == (
        {"a": 2},
        ["b"],
    )
    indexes.restart(spec.task("b"))
    assert tally.result_pages.pages == 0


@pytest.mark.parametrize("alive", [True, False])
def test_the_state_of_the_largest_gang_fits_in_a_payload(alive):
    state = WorkflowState(status=JobStatus(name="j", namespace="n", phase="Running"))
    for index in range(10_000):
        fate = Fate.RUNNING if alive else Fate.FAILED
        seen = PodObservation(fate=fate, alive=alive, restarts=1, message=message(index))
        run = PodRun(launch=Launch(task="main", index=index, slot=index), since=index, seen=seen)
        state.round.pods[f"j-main-{index}"] = run
        if not alive:
            delayed = DelayedAction(action="RestartPod", event="PodFailed", due=0, run=run)
            state.round.delayed.append(delayed)
    packed = handed_over(state)
    assert len(packed) < 1 << 20
    assert len(WorkflowState.model_validate_json(unpack(packed)).round.pods) == 10_000


@pytest.mark.long
async def test_a_thousand_pods_restart_and_end_with_full_messages(batch, client, kubelet, service):
    def exits(step):
        def report(pod):
            index = int(pod["metadata"]["labels"]["muster.sh/index"])
            end = {"exitCode": 1, "finishedAt": LONG_AGO, "message": message(f"{step}{index}")}
            if step == "restart":
                running = {"state": {"running": {}}, "lastState": {"terminated": end}}
                kubelet._report(pod, "Running", running | {"restartCount": 1}, True)
            else:
                ended = {"state": {"running": None, "terminated": end | {"exitCode": 0}}}
                kubelet._report(pod, "Succeeded", ended | {"restartCount": 1}, False)

        # While no replica runs, so that the workflow meets them all at once.
        service.stop()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(report, pods))
        service.start()

    def bound():
        return [pod for pod in batch.pods("big").values() if pod["spec"].get("nodeName")]

    def latest_run():
        return batch.temporal.run(batch.handles["big"].describe())

    spec = kubelet.here | {"restartPolicy": "OnFailure"}
    batch.start(job("big", task(replicas=1000, cpu="10m", spec=spec), peers=False))
    wait_for(lambda: len(bound()) == 1000, 300)
    pods = bound()
    exits("restart")
    wait_for(lambda: batch.status("big")["pods"].get("running") == 1000, 300)
    first = batch.handles["big"].result_run_id
    assert latest_run().run_id != first, "it continued as new with the pods running"
    exits("end")
    status = client.wait("big", 300)
    assert status.phase == "Succeeded"
    assert [row.message for row in status.results] == [message(f"end{n}") for n in range(1000)]
    assert batch.result("big")["resultsOmitted"] > 0
    for run_id in (first, latest_run().run_id):
        handle = batch.temporal.client.get_workflow_handle(batch.handles["big"].id, run_id=run_id)
        await replay(batch.temporal.run(handle.fetch_history()))
