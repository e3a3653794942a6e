"""A node that fails every pod, among eight, under two replicas that may be killed."""

import json
import subprocess
import sys
import uuid
from contextlib import closing

import pytest

from muster.client import Client
from muster.models.wire import Forbidden
from orchestrator.sandbox import NodeSpec, Sandbox
from tests.reliability.proxy import Hold
from tests.reliability.rig import Rig
from tests.support.batch import Batch
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

NODES = [NodeSpec(f"node-{number}", cpu="2") for number in range(8)]
BAD = "node-0"
ON_BAD = f"${{NODE#node-}} == {BAD.removeprefix('node-')}"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with (
        Sandbox(tmp_path_factory.mktemp("bad-nodes"), nodes=NODES) as sandbox,
        closing(Rig(sandbox)) as running,
    ):
        running.restore()
        yield running


def client(rig, replica, namespace="default", token=None):
    return Client(rig.replicas[replica].url, token or rig.sandbox.token, namespace=namespace)


def muster(rig, replica, *arguments):
    env = {"MUSTER_SERVER": rig.replicas[replica].url, "MUSTER_TOKEN": rig.sandbox.token}
    command = [sys.executable, "-m", "orchestrator", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def set_aside(rig, replica):
    with client(rig, replica) as api:
        found = [each for node in api.nodes() for each in node.exclusions or ()]
    return {each.node for each in found if each.state == "SetAside"}


def events(rig):
    found = rig.kube.list("Event", "default", fields="source=muster,involvedObject.kind=Node")
    return [(event["involvedObject"]["name"], event["reason"]) for event in found]


def start(rig, batch, count, exit_code, seconds=1, **fields):
    """All at once, as one user in one namespace."""
    prefix = f"j{uuid.uuid4().hex[:4]}x"
    tasks = [rig.watcher.task(1, seconds, exit_code(number)) for number in range(count)]
    documents = [{"name": f"{prefix}{n}", "tasks": [task]} for n, task in enumerate(tasks)]
    return [batch.start({"maxRetry": 1} | document | fields) for document in documents]


def test_a_third_of_the_jobs_broken_sets_no_node_aside(rig, batch):
    before = events(rig)
    names = start(rig, batch, 80, lambda number: int(number % 3 == 0))
    for number, name in enumerate(names):
        status = batch.result(name) if number % 3 else batch.failure(name)
        assert status["attempts"] == (1 if number % 3 else 2)
    assert (set_aside(rig, rig.leader()), events(rig)) == (set(), before)


def test_one_bad_node_in_eight_gets_few_pods_and_fails_no_job(rig, batch):
    leader, follower = rig.restore()
    for name in start(rig, batch, 80, lambda _: ON_BAD):
        batch.result(name)
    pods = sum(process.node == BAD for process in rig.watcher.processes)
    print(f"the bad node got {pods} pods")
    assert 0 < pods <= 10
    wait_for(lambda: set_aside(rig, follower) == {BAD} and (BAD, "NodeSetAside") in events(rig))
    listing = muster(rig, follower, "nodes")
    print(listing)
    assert "SetAside" in listing and "then succeeded on other nodes" in listing
    with client(rig, leader) as api:
        metrics = rig.kube.http.get(f"{rig.replicas[leader].url}/metrics").text
        assert 'muster_bad_nodes{state="SetAside"} 1.0' in metrics
        [pinned] = start(rig, batch, 1, lambda _: 0, candidateNodes=[BAD])
        batch.until(pinned, "Queued")
        assert "is set aside" in muster(rig, leader, "why", f"{batch.namespace}/{pinned}")
        elsewhere = rig.kube.create_namespace(f"{batch.namespace}-b")
        other = Batch(rig.temporal, rig.kube, elsewhere, rig)
        other.result(*start(rig, other, 1, lambda _: 0, candidateNodes=[BAD]))
        assert api.nodes()
    tenant = client(rig, follower, token=rig.kube.token_for("default", batch.namespace))
    with tenant, pytest.raises(Forbidden):
        tenant.put_back(BAD)
    assert json.loads(muster(rig, follower, "put-back", BAD, "-o", "json"))["name"] == BAD
    assert set_aside(rig, follower) == set()
    batch.result(pinned)


def crash_at(rig, wanted, after, provoke):
    """Kill the replica that makes the first such write, just before or just after it lands."""
    hold, held = Hold(after=after), []

    def rule(call):
        if call.writes and not held and wanted(call):
            held.append(call.replica)
            return hold
        return None

    rig.restore()
    with rig.proxy.applying(rule):
        provoked = provoke()
        wait_for(lambda: hold.reached, 120, explain=rig.log_tail)
        rig.kill(held[0])
        hold.drop()
    return provoked, rig.other(held[0])


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_the_write_that_sets_a_node_aside_and_at_the_one_that_puts_it_back(
    rig, batch, after
):
    def stored(call, key):
        return (call.body.get("data") or {}).get(key, "") if "/configmaps" in call.path else ""

    names, survivor = crash_at(
        rig,
        lambda call: "SetAside" in stored(call, "exclusions"),
        after,
        lambda: start(rig, batch, 24, lambda _: ON_BAD, seconds=8, maxRetry=3),
    )
    for name in names:
        batch.result(name)
    wait_for(lambda: set_aside(rig, survivor) == {BAD})

    def ask():
        request = {"data": {"putBack": json.dumps({"nodes": {uuid.uuid4().hex: BAD}})}}
        rig.kube.patch("ConfigMap", "muster-nodes", request, "muster-system")

    def puts_back(call):
        return stored(call, "exclusions") and "SetAside" not in stored(call, "exclusions")

    _, survivor = crash_at(rig, puts_back, after, ask)
    wait_for(lambda: rig.leader() == survivor and not set_aside(rig, survivor))


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_the_write_that_ends_a_hung_pod_costs_one_retry(rig, batch, after):
    task = rig.watcher.task(2, "$(( MUSTER_ATTEMPT == 1 ? 3600 : 0 )).2")
    hung = {"name": "hung", "tasks": [task], "maxRetry": 1, "silenceLimit": "4s"}
    crash_at(
        rig,
        lambda call: (
            call.method == "PATCH" and "activeDeadlineSeconds" in call.body.get("spec", {})
        ),
        after,
        lambda: batch.start(hung),
    )
    status = batch.result("hung")
    assert (status["attempts"], status["retries"]) == (2, 1)


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_the_write_that_gives_up_a_slot_to_move(rig, batch, after):
    task = rig.watcher.task(1, 1, ON_BAD)
    lone = {"name": "lone", "tasks": [task], "maxRetry": 1, "onPodFailure": "RestartPod"}

    def releases(call):
        marks = call.body.get("metadata", {}).get("annotations", {}) if call.body else {}
        moving = BAD in marks.get("muster.sh/request", "")
        return moving and "active" not in marks.get("muster.sh/allocation", "active")

    crash_at(rig, releases, after, lambda: batch.start(lone))
    assert batch.result("lone")["retries"] == 1
    assert [process.node == BAD for process in rig.watcher.processes] == [True, False]
