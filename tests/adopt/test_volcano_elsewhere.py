"""A Volcano is noticed outside volcano-system, and after Muster has started."""

from types import SimpleNamespace

import pytest

from orchestrator.controllers.volcano_detector import VolcanoDetector
from orchestrator.settings import Settings
from scheduler.kube.client import KubeClient
from scheduler.tenancy.policy import Tenancy
from tests.adopt.conftest import VOLCANO_JOB, volcano_job
from tests.support.waiting import async_wait_for, wait_for

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def install_controller(kube, namespace, cluster_object):
    def install(with_rights=False):
        if with_rights:
            rule = {"apiGroups": ["scheduling.volcano.sh"], "resources": ["*"], "verbs": ["*"]}
            role = cluster_object(f"{RBAC}/v1", "ClusterRole", rules=[rule])
            cluster_object(
                f"{RBAC}/v1",
                "ClusterRoleBinding",
                roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
            )
        labels = {"app": "volcano-controller"}
        pod = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "c", "image": "c"}]},
        }
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
        metadata = {"name": "batch-controllers", "labels": labels}
        body = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        kube.apply(body, namespace)

    yield install
    kube.delete("Deployment", "batch-controllers", namespace)


@pytest.fixture(autouse=True)
def forgotten(shared_replica):
    """The replica remembers a Volcano until it stops. The next test that needs it starts it."""
    yield
    shared_replica.stop()


def test_a_job_that_follows_a_new_volcano_is_left_to_it(service, owners, install_controller):
    install_controller()
    owners.kube.create(volcano_job("theirs"), owners.namespace)
    wait_for(lambda: f"{owners.namespace}/batch-controllers is Volcano's" in service.log_tail())
    owners.pod("later", "true")
    owners.until(lambda: owners.bound("later"))
    assert not owners.get("PodGroup", "theirs")
    assert "status" not in owners.get(VOLCANO_JOB, "theirs")


async def test_leftover_crds_and_a_tenants_label_are_no_volcano(
    sandbox, kube, namespace, install_controller, cluster_object, tmp_path
):
    async def noticed(**settings):
        store = SimpleNamespace(volcano_installed=False)
        context = SimpleNamespace(kube=client, store=store, view=SimpleNamespace(), tenancy=tenancy)
        return await VolcanoDetector(context, Settings(**settings)).check()

    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "bus.volcano.sh",
        "scope": "Namespaced",
        "names": {"kind": "Command", "plural": "commands"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    crd = "apiextensions.k8s.io/v1", "CustomResourceDefinition", "commands.bus.volcano.sh"
    tenancy = Tenancy("muster-system")
    grant = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "tenant"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    client = await KubeClient.connect(str(sandbox.kubeconfig))
    try:
        cluster_object(*crd, spec=spec)
        wait_for(lambda: kube.http.get("/apis/bus.volcano.sh/v1alpha1").status_code == 200)
        assert not await noticed()
        install_controller()
        assert await noticed()
        kube.create(grant, namespace)
        assert not await noticed()
        kube.delete("RoleBinding", "tenant", namespace)
        (tmp_path / "tenancy.yaml").write_text(f"namespaces: {{{namespace}: {{}}}}")
        tenancy = Tenancy("muster-system", tmp_path / "tenancy.yaml")
        assert not await noticed()
        install_controller(with_rights=True)
        await async_wait_for(noticed)
        assert not await noticed(volcano_installed=False)
    finally:
        await client.close()
