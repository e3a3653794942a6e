"""The svc plugin shuts other pods out of a job, as under Volcano."""

from tests.support.batch import job, task


def test_svc_admits_only_the_jobs_own_pods_unless_told_otherwise(batch, kube):
    theirs = {"podSelector": {}, "policyTypes": ["Egress"]}
    header = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    kube.create({**header, "metadata": {"name": "own"}, "spec": theirs}, batch.namespace)
    options = {"shut": [], "open": ["--disable-network-policy=true"], "own": []}
    for name, arguments in options.items():
        batch.start(job(name, task("true"), plugins={"svc": arguments}))
    for name in options:
        batch.result(name)

    own, shut = kube.list("NetworkPolicy", batch.namespace)
    assert own["spec"] == theirs
    labels = {"volcano.sh/job-name": "shut", "volcano.sh/job-namespace": batch.namespace}
    members = {"podSelector": {"matchLabels": labels}}
    assert shut["spec"] == {**members, "ingress": [{"from": [members]}], "policyTypes": ["Ingress"]}
    assert [(o["kind"], o["name"]) for o in shut["metadata"]["ownerReferences"]] == [
        ("PodGroup", "shut")
    ]
