"""`muster setup` leaves a cluster in which a user's rights on PodGroups forge nothing."""

import pytest

from orchestrator import admission, rbac
from orchestrator.doctor import cluster
from scheduler.kube.client import KubeClient
from scheduler.records import record
from tests.support.batch import job
from tests.support.rights import grant, kubeconfig_of
from tests.support.stack import Kube, KubeError

GROUP = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}


@pytest.fixture
def tenant(sandbox, kube, service, namespace):
    everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    grant(kube, "default", namespace, [everything], "owner", namespace)
    client = Kube(sandbox, kube.token_for("default", namespace))
    with client.http:
        yield client


def test_a_tenant_cannot_write_any_part_of_a_record(tenant, batch):
    def patch(**change):
        tenant.patch("PodGroup", "real", change, batch.namespace)

    batch.until(batch.start(job("real", hold=True)), "Held")
    for name in {text for text in map(str, vars(record).values()) if text.startswith("muster.sh/")}:
        forged = {"annotations": {name: "99"}}
        with pytest.raises(KubeError, match=f"only Muster may write the annotation {name}"):
            patch(metadata=forged)
        with pytest.raises(KubeError, match="only Muster may write"):
            tenant.create({**GROUP, "metadata": {"name": "new", **forged}}, batch.namespace)
    with pytest.raises(KubeError, match="only Muster may write"):
        patch(metadata={"annotations": None})
    for field in ("queue", "priorityClassName"):
        with pytest.raises(KubeError, match="only Muster may change"):
            patch(spec={field: "better"})

    patch(metadata={"annotations": {"team": "a"}})
    own = {"name": "own", "annotations": {"muster.sh/run-limit": "1h"}}
    tenant.create({**GROUP, "metadata": own, "spec": {"minMember": 2}}, batch.namespace)
    tenant.patch("PodGroup", "own", {"spec": {"queue": "other"}}, batch.namespace)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (admission.POLICY, None),
        (admission.BINDING, {"validationActions": ["Audit"]}),
        (admission.POLICY, {"validations": [{"expression": "true"}]}),
    ],
)
async def test_doctor_fails_until_setup_has_put_it_right(
    sandbox, kube, service, namespace, kind, change
):
    grant(kube, "default", namespace, rbac.rules("setup"), "setup")
    client = await KubeClient.connect(kubeconfig_of(sandbox, kube, "default", namespace))
    try:
        if change:
            kube.patch(kind.name, admission.RECORDS, {"spec": change})
        else:
            kube.delete(kind.name, admission.RECORDS)
        before = await cluster.admission(client)
    finally:
        await admission.install_policy(client, admission.RECORDS)
        after = await cluster.admission(client)
        await client.close()
    assert [each.status for each in (*before, *after)] == ["failed", "ok"]
