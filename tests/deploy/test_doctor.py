"""`muster doctor`, on a sound installation and on broken ones."""

import json
import os
import socket
import subprocess
import sys

import pytest

from orchestrator.doctor import cluster, examine
from orchestrator.settings import Settings
from scheduler.kube.client import KubeClient
from tests.support.batch import QUEUE, job
from tests.support.rights import replica_kubeconfig


def by_check(findings):
    found = {}
    for finding in findings:
        assert finding.fix or finding.status in ("ok", "skipped")
        found[finding.check] = f"{found.get(finding.check, '')}{finding.status}: {finding.message};"
    return found


@pytest.mark.long
def test_a_replica_can_check_itself_with_the_charts_rights(sandbox, service):
    env = {**os.environ, **sandbox.env, **service.env, "MUSTER_SERVER": ""}
    command = [sys.executable, "-m", "orchestrator", "doctor", "-o", "json"]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    checks = "kubernetes crds admission tenancy permissions leader queues workflows temporal"
    assert [(each["check"], each["status"]) for each in json.loads(run.stdout)] == [
        (check, "ok") for check in [*checks.split(), "workers", "api", "metrics"]
    ]


async def test_each_fault_is_found(sandbox, service, kube, batch, queue, tmp_path):
    gone, orphan, ours = queue(), queue(parent="nobody"), batch.namespace
    batch.until(batch.start(job("stranded", queue=gone, hold=True)), "Held")
    kube.delete(QUEUE, gone)
    replica_kubeconfig(sandbox, kube, "narrow", ours, managed=[])
    policy = tmp_path / "tenancy.yaml"
    policy.write_text("namespaces: {default: {}, absent: {}}")
    settings = Settings(
        **sandbox.env, system_namespace=ours, tenancy_file=policy, task_queue="unserved"
    )
    found = by_check(await examine(settings, sandbox.temporal_ui_url, f"{ours}/narrow"))
    assert found["tenancy"] == "warning: listed, but missing or reserved: absent;"
    assert found["permissions"].startswith(f"failed: {ours}/narrow may not create podgroups")
    assert found["permissions"].count("failed") == 1 and "namespace default" in found["permissions"]
    assert found["leader"].startswith("failed: nobody holds")
    assert f"queue {gone} is missing" in found["queues"] and f"queue {orphan}:" in found["queues"]
    assert found["workers"].startswith("failed: nobody polls")
    assert "is not Muster" in found["api"] and "none of Muster's" in found["metrics"]


async def test_a_dead_leader_and_a_missing_crd_are_found(sandbox, kube, namespace, monkeypatch):
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    spec = {"holderIdentity": "gone", "leaseDurationSeconds": 1}
    kube.create({**lease, "metadata": {"name": "muster-scheduler"}, "spec": spec}, namespace)
    later = cluster.setup.crds()[0]
    later["spec"]["versions"][0]["name"] = "v9"
    monkeypatch.setattr(cluster.setup, "crds", lambda: [later])
    client = await KubeClient.connect(str(sandbox.kubeconfig))
    findings = await cluster.leader(client, Settings(system_namespace=namespace))
    found = by_check(findings + await cluster.crds(client))
    await client.close()
    assert found["leader"] == "failed: gone has not renewed the Lease for 1 s;"
    assert "does not serve" in found["crds"]


@pytest.fixture
def unheard():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


async def test_with_everything_down_it_still_reports(unheard, tmp_path):
    settings = Settings(KUBECONFIG=str(tmp_path / "absent"), TEMPORAL_HOST=unheard)
    findings = await examine(settings, f"http://{unheard}")
    failed = {check for check, text in by_check(findings).items() if text.startswith("failed")}
    assert failed == {"kubernetes", "temporal", "api", "metrics"}
