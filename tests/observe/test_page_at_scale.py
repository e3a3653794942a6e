"""The page and its routes with 5,000 nodes and 10,000 jobs, in a sandbox of their own."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from muster.models.job import Job
from muster.models.status import JobStatus, Transition
from orchestrator.sandbox import Sandbox
from orchestrator.settings import Settings
from orchestrator.setup import run_setup
from scheduler.compression import pack
from scheduler.core.model.plan import Place, Slot
from scheduler.protocol import Owner, SchedulingRequest
from scheduler.records import record
from scheduler.records.allocation import Allocation
from tests.support.batch import job, task
from tests.support.service import Replica
from tests.support.stack import Kube

pytestmark = pytest.mark.long

NODES, JOBS, RUNNING, QUEUED = 5000, 10_000, 3000, 5000
QUEUES = ("default", "research", "production")
VOLCANO = "scheduling.volcano.sh/v1beta1"


def node(index):
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    labels = {"rack": f"rack-{index // 40:03}", "kubernetes.io/hostname": f"node-{index}"}
    ready = {"type": "Ready", "status": str(index % 613 != 612)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": f"node-{index}", "labels": labels},
        "spec": {"unschedulable": index // 40 == 100},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    }


def pod_group(index):
    """As a workflow in another Temporal namespace would store it. The queued ones never fit."""
    name, queue, submitted = f"job-{index}", QUEUES[index % 3], time.time() - JOBS + index
    phase = "Running" if index < RUNNING else "Queued" if index < RUNNING + QUEUED else "Held"
    cpu = 4 + index * 7 % 29 + 32 * (phase != "Running")
    place = {Slot("main", 0): Place(f"node-{index * 3 // 2}")}
    when = datetime.fromtimestamp(submitted, UTC)
    change = {"phase": phase, "reason": phase, "message": ""}
    edit = record.Edit(
        gang=Job.model_validate(job(name, task(cpu=str(cpu)), queue=queue)),
        request=SchedulingRequest(submitted_at=submitted, eligible=phase != "Held"),
        allocation=Allocation(active=place, claimed=True, started_at=submitted)
        if phase == "Running"
        else None,
        status=JobStatus(
            name=name,
            namespace="default",
            queue=queue,
            submitted_at=when,
            pods={"total": 1, "running": int(phase == "Running")},
            timeline=[Transition(time=when, **change)],
            **change,
        ),
    )
    owner = Owner(namespace="elsewhere", workflow_id=name, run_id="1", first_run_id="1")
    fixed = {record.FORMAT: "1", record.MODE: "muster", record.TTL: "60", record.OWNER: pack(owner)}
    metadata = {"name": name, "annotations": fixed | edit.annotations()}
    return {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": metadata, "spec": {}}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """Without the controllers, which would find that these nodes have no kubelets."""
    with Sandbox(
        tmp_path_factory.mktemp("large"),
        nodes=0,
        flags={"kube-apiserver": ["--disable-admission-plugins=TaintNodesByCondition"]},
    ) as running:
        for name in ("kube-controller-manager", "kube-scheduler", "agent"):
            running.stop_component(name)
        yield running


@pytest.fixture(scope="module")
def shared_replica(sandbox):
    asyncio.run(run_setup(Settings(**sandbox.env)))
    kube = Kube(sandbox)
    queues = [
        {"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": name}, "spec": {}}
        for name in QUEUES[1:]
    ]
    with kube.http, ThreadPoolExecutor(16) as pool:
        for objects in (queues, map(node, range(NODES)), map(pod_group, range(JOBS))):
            list(pool.map(kube.create, objects))
    return Replica(sandbox, MUSTER_LEASE_SECONDS="60").start()


def test_the_page_stays_usable(page, sandbox, shared_replica, tmp_path):
    url, token = shared_replica.url, sandbox.token
    page.goto(f"{url}/#token={token}")
    rows, cells = page.locator("#job-rows a"), page.locator("#node-map > *")
    expect(cells).to_have_count(NODES)
    expect(page.locator("#pager")).to_contain_text("50 of 10,000 jobs")
    expect(page.locator("#node-legend")).to_contain_text("40 cordoned")
    expect(rows.first).to_have_text("default/job-9999")

    page.locator("#phases").get_by_text("Queued").click()
    expect(rows.first).to_have_text("default/job-7999")
    page.get_by_role("link", name="Older").click()
    expect(rows.first).to_have_text("default/job-7949")
    expect(page.locator("#job-rows tr").first).not_to_contain_text("Running")
    assert page.locator("#job-rows .why").first.inner_text(), "any page has live reasons"
    page.screenshot(path=tmp_path / "light.png")

    cells.nth(1500).click()
    expect(page.locator("#node-map .chosen")).to_have_attribute("title", "node-1500, 47%")
    page.locator("#node").get_by_role("link", name="default/job-1000").click()
    page.get_by_role("link", name="Show on the map").click()
    expect(cells).to_have_text(["node-1500"])
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=tmp_path / "dark.png")
    page.get_by_label("Filter nodes").fill("rack-007")
    expect(cells).to_have_count(40)
    page.close()

    # For `pytest -s`: what one poll costs the replica, with its idle work included.
    process = psutil.Process(sandbox.component(shared_replica.name).pid)
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
        jobs = "/api/v1/jobs?order=newest&limit=50"
        for path in (jobs, f"{jobs}&phase=Queued", "/api/v1/queues", "/api/v1/nodes", "/metrics"):
            before = sum(process.cpu_times()[:2])
            size = [http.get(path).raise_for_status().num_bytes_downloaded for _ in range(10)][-1]
            print(f"{path}: {(sum(process.cpu_times()[:2]) - before) * 100:.0f} ms, {size} bytes")
    print(f"Screenshots are in {tmp_path}")
