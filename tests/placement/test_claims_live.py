"""Resource claims on the real stack, beside the real kube-scheduler."""

import asyncio
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from activities.devices.checks import check_resource_claims
from muster.errors import InvalidJob
from muster.models.job import Job
from orchestrator.sandbox import Sandbox
from scheduler.core import Scheduler
from scheduler.core.model.claims import ALLOCATED_FOR, FINALIZER
from scheduler.kube.client import KubeClient
from scheduler.live.view import ClusterView
from scheduler.protocol import Mode
from tests.placement import dra
from tests.support.batch import job, task
from tests.support.waiting import wait_for

CONFIG = [{"opaque": {"driver": dra.DRIVER, "parameters": {"sharing": "none"}}}]


@pytest.fixture
def devices(kube, batch):
    """Two GPUs on node-1 and one on node-2. Returns who has each."""
    published = [
        dra.device_class(config=CONFIG),
        dra.gpus("node-1", *"aa"),
        dra.gpus("node-2", "a"),
    ]
    for each in (*published, dra.template("one", dra.request(), namespace=batch.namespace)):
        kube.create(each)

    def holders():
        pairs = [
            (device, sorted(each["name"] for each in claim["status"].get("reservedFor", ())))
            for claim in kube.list("ResourceClaim", batch.namespace)
            for device in dra.devices_of(claim)
        ]
        return sorted(pairs)

    yield holders
    kube.delete("Pod", namespace=batch.namespace, grace=0)
    for each in published:
        kube.delete(each["kind"], each["metadata"]["name"])


def claiming(name, replicas=1, claims=None, **fields):
    spec = {"resourceClaims": claims or dra.from_template("one")}
    return job(name, task(replicas=replicas, spec=spec), **fields)


def create_pod(batch, name, scheduler, script="exec sleep 3600", **spec):
    spec |= {"schedulerName": scheduler, "resourceClaims": dra.from_template("one")}
    spec |= task(script)["template"]["spec"] | {"restartPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    return batch.kube.create(pod, batch.namespace)


def lone_pod(batch, name, scheduler):
    create_pod(batch, name, scheduler)
    return wait_for(lambda: batch.kube.get("Pod", name, batch.namespace)["spec"].get("nodeName"))


def test_a_gang_waits_for_kube_schedulers_device_and_is_preempted_for_its_own(
    devices, batch, sandbox, service
):
    lone_pod(batch, "theirs", "default-scheduler")
    batch.start(claiming("gang", 3))
    batch.until("gang", "Queued")
    assert [pods for _, pods in devices()] == [["theirs"]] and not batch.pods("gang")
    batch.kube.delete("Pod", "theirs", batch.namespace, grace=0)
    nodes = wait_for(lambda: len(running := batch.running("gang")) == 3 and running)
    assert sorted((pool, pod) for (pool, _), (pod,) in devices()) == sorted(
        (n, p) for p, n in nodes.items()
    )
    for claim in batch.kube.list("ResourceClaim", batch.namespace):
        if dra.devices_of(claim):
            (config,) = claim["status"]["allocation"]["devices"]["config"]
            assert config == CONFIG[0] | {"source": "FromClass", "requests": ["gpu"]}

    command = [sys.executable, "-m", "orchestrator", "gpus", "-o", "json"]
    listed = subprocess.check_output(
        command,
        env=os.environ
        | sandbox.env
        | {"MUSTER_SERVER": service.url, "MUSTER_TOKEN": service.token},
    )
    assert [(row["node"], row["resource"], row["used"]) for row in json.loads(listed)] == [
        ("node-1", dra.GPU, 2),
        ("node-2", dra.GPU, 1),
    ]

    batch.start(claiming("urgent", priority=10))
    (pod,) = wait_for(lambda: batch.running("urgent"))
    wait_for(lambda: [pods for _, pods in devices()] == [[pod]])


@pytest.mark.long
def test_a_sweep_hands_its_device_from_one_element_to_the_next(devices, batch):
    each = task("true", spec={"resourceClaims": dra.from_template("one")})
    batch.start(job("a", each, sweep={"count": 8, "maxParallel": 3}, preExec={"command": ["true"]}))
    status = batch.result("a")
    assert (status["phase"], status["attempts"]) == ("Succeeded", 1)
    wait_for(lambda: not devices())


@pytest.mark.long
def test_a_snapshot_simulates_with_its_devices_taken(devices, batch, service, tmp_path):
    lone_pod(batch, "theirs", "default-scheduler")
    batch.start(claiming("a", 2))
    batch.until("a", "Running")
    batch.start(claiming("b"))
    batch.until("b", "Queued")
    env = os.environ | {"MUSTER_SERVER": service.url, "MUSTER_TOKEN": service.token}

    def muster(*arguments):
        command = [sys.executable, "-m", "orchestrator", *arguments]
        return subprocess.check_output(command, env=env, text=True)

    (tmp_path / "now.yaml").write_text(muster("snapshot"))
    assert f"insufficient {dra.GPU}" in muster("simulate", str(tmp_path / "now.yaml"), "-o", "json")


def test_a_shared_claim_is_allocated_once_and_freed_by_kubernetes(devices, batch):
    batch.kube.create(dra.claim("ours", dra.request(2), namespace=batch.namespace))
    batch.start(claiming("a", 2, dra.sharing("ours")))
    running = wait_for(lambda: len(found := batch.running("a")) == 2 and found)
    assert set(running.values()) == {"node-1"}
    assert devices() == [(("node-1", f"gpu-{n}"), sorted(running)) for n in range(2)]
    batch.call("a", "cancel")
    wait_for(lambda: not devices())
    wait_for(
        lambda: (
            ALLOCATED_FOR
            not in str(
                batch.kube.get("ResourceClaim", "ours", batch.namespace)["metadata"].get(
                    "annotations"
                )
            )
        )
    )


def test_muster_gives_way_if_its_device_is_allocated_again(devices, batch):
    batch.start(claiming("a"))
    wait_for(lambda: batch.running("a"))
    ((device, _),) = devices()
    late = dra.claim("late", dra.request(), namespace=batch.namespace, has=[device])
    batch.kube.create(late)
    change = {"status": late["status"]}
    batch.kube.patch("ResourceClaim", "late", change, batch.namespace, subresource="status")
    wait_for(
        lambda: (
            len(held := dict(devices())) == 2 and held[device] == ["someone"] and batch.running("a")
        )
    )
    batch.kube.delete("ResourceClaim", "late", batch.namespace)


@pytest.mark.long
def test_no_pod_starts_while_another_scheduler_may_be_choosing_its_device(devices, batch):
    """That scheduler chose before Muster did, and stores its choice two seconds after."""
    kube, namespace = batch.kube, batch.namespace
    pod = create_pod(batch, "theirs", "slow-scheduler")
    (late,) = wait_for(lambda: kube.list("ResourceClaim", namespace))
    batch.start(claiming("a"))
    ((device, (ours,)),) = wait_for(devices)
    stored_at = time.monotonic() + 2
    wait_for(lambda: time.monotonic() > stored_at)
    assert not kube.get("Pod", ours, namespace)["spec"].get("nodeName")
    status = dra.claim("late", dra.request(), has=[device])["status"]
    status["reservedFor"] = [{"resource": "pods", "name": "theirs", "uid": pod["metadata"]["uid"]}]
    name = late["metadata"]["name"]
    kube.patch("ResourceClaim", name, {"status": status}, namespace, subresource="status")
    reasons = [entry["reason"] for entry in batch.until("a", "Running")["timeline"]]
    assert "DeviceUnavailable" in reasons and "PodEvicted" not in reasons
    wait_for(lambda: len(held := dict(devices())) == 2 and held[device] == ["theirs"])


def test_another_controllers_pod_gets_its_device(devices, batch):
    node = lone_pod(batch, "lone", "muster")
    assert devices() == [((node, "gpu-0"), ["lone"])]


def test_a_claim_that_muster_cannot_allocate_is_refused_by_name(batch):
    everything = dra.request(None, allocationMode="All")
    batch.kube.create(dra.template("all", everything, namespace=batch.namespace))
    batch.start(claiming("a", claims=dra.from_template("all")))
    assert "allocationMode: All in request gpu" in batch.error("a").message


def test_devices_are_taken_back_from_another_controllers_pod_that_did_not_start(devices, batch):
    kube, namespace = batch.kube, batch.namespace
    pod = create_pod(batch, "lone", "muster", schedulingGates=[{"name": "example.com/wait"}])
    name = wait_for(lambda: kube.list("ResourceClaim", namespace))[0]["metadata"]["name"]
    marks = {"annotations": {ALLOCATED_FOR: "earlier"}, "finalizers": [FINALIZER]}
    kube.patch("ResourceClaim", name, {"metadata": marks}, namespace)
    status = dra.claim(name, dra.request(), has=[("node-2", "gpu-0")])["status"]
    status["reservedFor"] = [{"resource": "pods", "name": "lone", "uid": pod["metadata"]["uid"]}]
    kube.patch("ResourceClaim", name, {"status": status}, namespace, subresource="status")
    wait_for(lambda: not devices())


@pytest.mark.long
def test_racing_with_kube_scheduler_every_pod_runs_on_a_device_of_its_own(devices, batch):
    kube, namespace, shared = batch.kube, batch.namespace, []
    for number in range(12):
        batch.start(
            job(f"j{number}", task("sleep 1", spec={"resourceClaims": dra.from_template("one")}))
        )
        create_pod(batch, f"k{number}", "default-scheduler", "sleep 1")

    def all_ended():
        held = devices()
        pods = {p["metadata"]["name"]: p["status"]["phase"] for p in kube.list("Pod", namespace)}
        running = [device for device, names in held if pods.get(names[0]) == "Running"]
        shared.extend(device for device in running if running.count(device) > 1)
        return list(pods.values()).count("Succeeded") == 24

    wait_for(all_ended, 240)
    assert not shared
    assert {batch.result(f"j{number}")["phase"] for number in range(12)} == {"Succeeded"}


@pytest.mark.long
async def test_a_cluster_without_the_api_is_watched_as_before_and_refuses_claims(tmp_path):
    flags = {"kube-apiserver": [f"--runtime-config={dra.API}=false"]}
    idle = ["temporal", "kube-controller-manager", "kube-scheduler", "agent"]
    with Sandbox(tmp_path, nodes=0, flags=flags, without=idle) as sandbox:
        kube = await KubeClient.connect(str(sandbox.kubeconfig))
        view = ClusterView(kube, Scheduler())
        watching = asyncio.create_task(view.run())
        try:
            while not view.healthy:
                await asyncio.sleep(0.05)
            context = SimpleNamespace(kube=kube, view=view)
            with pytest.raises(InvalidJob, match=f"does not serve {dra.API}"):
                await check_resource_claims(context, Job.model_validate(claiming("a")), Mode.MUSTER)
            await check_resource_claims(context, Job.model_validate(claiming("a")), Mode.NATIVE)
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)
            await kube.close()
