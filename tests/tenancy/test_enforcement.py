"""The policy holds on the real stack, for callers who start workflows themselves."""

import base64
import json
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from temporalio.client import WorkflowUpdateFailedError

from muster import Client
from orchestrator.sandbox.credentials import Credentials
from tests.support.batch import job, task
from tests.support.steps import step
from tests.support.waiting import wait_for

REFUSED = "does not allow this"


def refusal(batch, name):
    error = batch.error(name)
    assert (error.type, error.non_retryable) == ("InvalidJob", True), error
    return error.message


def test_a_direct_start_is_held_to_the_policy(batch, kube, tenancy, queue, cluster_object):
    ours, namespace = queue(), batch.namespace
    high = cluster_object("scheduling.k8s.io/v1", "PriorityClass", value=1000)
    tenancy.write({namespace: {"queues": [ours], "priorityClasses": [], "maxPodsPerJob": 2}})
    profile = {"template": {"spec": {"hostPID": True}}}
    metadata = {"name": "loose"}
    kube.create(
        {"apiVersion": "muster.sh/v1alpha1", "kind": "Profile", "metadata": metadata}
        | {"spec": profile},
        namespace,
    )
    claim = {"mountPath": "/v", "volumeClaim": {"volumeName": "pv"}}
    cases = {
        "does not manage default": {"namespace": "default"},
        "no jobs in kube-system": {"namespace": "kube-system"},
        "no jobs in muster-system": {"namespace": "muster-system"},
        "queue: 'default'": {"queue": None},
        "priorityClassName": {"priorityClassName": high},
        "maxPriority is 0": {"priority": 1},
        "maxPodsPerJob is 2": {"tasks": [task(replicas=3)]},
        "spec.hostIPC": {"tasks": [task(spec={"hostIPC": True})]},
        "spec.hostPID": {"profile": "loose"},
        "volumes[0].volumeClaim.volumeName": {"volumes": [claim]},
        "dependsOn: default/theirs": {"dependsOn": "done(default/theirs)"},
    }
    for number, fields in enumerate(cases.values()):
        batch.start(job(f"bad-{number}", queue=ours) | fields)
    for number, cause in enumerate(cases):
        assert cause in refusal(batch, f"bad-{number}")
    assert not kube.list("PodGroup", namespace) and not kube.list("Pod", namespace)

    batch.start(job("fine", task("true"), queue=ours, hold=True))
    batch.until("fine", "Held")
    for change in ({"queue": "default"}, {"priority": 1}):
        with pytest.raises(WorkflowUpdateFailedError) as failure:
            batch.call("fine", "execute_update", "modify", change)
        assert REFUSED in failure.value.cause.message
    tenancy.set(namespace, maxActiveJobs=1)
    assert "maxActiveJobs is 1" in refusal(batch, batch.start(job("second")))
    batch.call("fine", "execute_update", "modify", {"priority": -1})
    batch.call("fine", "signal", "release")
    assert batch.result("fine")["phase"] == "Succeeded"


def test_an_allowance_works_until_it_is_withdrawn(batch, tenancy):
    tenancy.set(batch.namespace, privileged=True)
    for name, hold in (("now", False), ("later", True)):
        batch.start(job(name, task("true", spec={"hostIPC": True}), hold=hold))
    assert batch.result("now")["phase"] == "Succeeded"
    batch.until("later", "Held")
    tenancy.set(batch.namespace)
    batch.call("later", "signal", "release")
    assert REFUSED in batch.failure("later")["message"]
    assert not batch.pods("later")


def test_activities_serve_only_the_job_that_was_accepted(batch, kube):
    batch.start(job("a", task("echo ours; exec sleep 600")))
    batch.until("a", "Running")
    other = batch.call("a", "query", "spec")
    other["tasks"][0]["template"]["spec"]["containers"][0]["image"] = "another"
    bound = step(
        batch,
        "bind",
        "a",
        job=other,
        round=batch.stored("a", "request").get("round", 1),
        attempt=1,
        launches=[{"task": "main", "index": 0, "slot": 0, "suffix": "-x"}],
        first=False,
    )
    assert "not the spec that was accepted" in bound["setback"]["message"]
    assert list(batch.pods("a")) == ["a-main-0"]

    spec = task("echo theirs; exec sleep 600", spec={"nodeName": "node-0"})["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bystander"}, "spec": spec}
    kube.create(pod, batch.namespace)
    wait_for(lambda: all(kube.logs(name, batch.namespace) for name in ("bystander", "a-main-0")))
    logs = [step(batch, "read_log_tail", "a", pod=name) for name in ("a-main-0", "bystander")]
    assert logs == ["ours\n", ""]


class _SharesHostIpc(BaseHTTPRequestHandler):
    """Changes the pods of the job `always`, and every preExec pod."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], "allowed": True}
        if {"always", "pre-exec"} & set(request["object"]["metadata"]["labels"].values()):
            patch = json.dumps([{"op": "add", "path": "/spec/hostIPC", "value": True}])
            encoded = base64.b64encode(patch.encode()).decode()
            review["response"] |= {"patchType": "JSONPatch", "patch": encoded}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@pytest.fixture
def webhook(kube, namespace, cluster_object, tmp_path):
    keys = Credentials(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys.server_certificate, keys.server_key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _SharesHostIpc) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "tenancy.test.muster.sh",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{**rule, "operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(keys.ca.read_bytes()).decode(),
            },
        }
        kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
        cluster_object(*kind, webhooks=[hook])
        probe = {"metadata": {"name": "probe", "labels": {"a": "always"}}, **task()["template"]}
        path, dry = kube.path("Pod", None, namespace), {"dryRun": "All"}
        wait_for(lambda: kube.request("POST", path, json=probe, params=dry)["spec"]["hostIPC"])
        yield
        server.shutdown()


def test_what_a_webhook_adds_is_checked_before_it_can_run(webhook, batch, gate):
    batch.start(job("always"))
    batch.start(job("hooked", preExec={"command": ["touch", str(gate.path)]}))
    assert "as admission changes it, spec.hostIPC" in refusal(batch, "always")
    assert "as admission changed it, spec.hostIPC" in batch.failure("hooked")["message"]
    assert not gate.path.exists()
    wait_for(lambda: not batch.pods("hooked"))


@pytest.mark.long
def test_a_pod_that_names_its_node_is_checked_before_it_exists(webhook, service, batch, kube, gate):
    pinned = task(spec={"nodeName": "node-0"})
    version = kube.request("GET", kube.path("Pod", None, batch.namespace))["metadata"]
    with service.reconfigured(ENABLE_VOLCANO_SCHEDULER="false"):
        batch.start(job("hooked", pinned, preExec={"command": ["touch", str(gate.path)]}))
        assert "as admission changed it, spec.hostIPC" in batch.failure("hooked")["message"]
    since = {"watch": "true", "timeoutSeconds": 1, "resourceVersion": version["resourceVersion"]}
    assert "ADDED" not in kube.http.get(kube.path("Pod", None, batch.namespace), params=since).text


def test_a_waiting_job_is_not_told_whose_job_it_waits_behind(batch, kube, user):
    theirs = kube.create_namespace(f"other-{uuid.uuid4().hex[:8]}")
    batch.until(batch.start(job("running", task(cpu="4"), runLimit=600)), "Running")
    batch.start(job("secret-plan", task(replicas=3, cpu="4"), namespace=theirs))
    wait_for(lambda: kube.get("PodGroup", "secret-plan", theirs))
    batch.start(job("small"))
    tenant = user({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    wait_for(lambda: tenant.status("small").reason == "BehindReservation")
    messages = [tenant.status("small").message, tenant.jobs(search="small")[0].message]
    batch.call("secret-plan", "cancel")
    kube.delete("Namespace", theirs)
    assert all("could delay a job in another namespace" in each for each in messages), messages


def test_a_victim_is_not_told_whose_job_displaced_it(batch, kube, user):
    theirs = kube.create_namespace(f"other-{uuid.uuid4().hex[:8]}")
    batch.start(job("victim", task(replicas=3, cpu="4")))
    batch.until("victim", "Running")
    batch.start(job("secret-plan", task(replicas=3, cpu="4"), namespace=theirs, priority=9))
    stored = batch.until("victim", "Queued", preemptions=1)
    assert "Made way for a job in another namespace" in json.dumps(stored)
    wait_for(lambda: len(kube.list("Pod", theirs, fields="status.phase=Running")) == 3)
    readable = {"apiGroups": ["*"], "verbs": ["list"], "resources": ["nodes", "queues"]}
    tenant = user({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, everywhere=[readable])
    seen = [
        kube.list("PodGroup", batch.namespace),
        kube.list("Event", batch.namespace),
        batch.call("victim", "query", "status"),
        tenant.status("victim"),
        tenant.jobs(all_namespaces=True),
        tenant.nodes(),
        tenant.queues(),
    ]
    batch.call("victim", "cancel")
    batch.call("secret-plan", "cancel")
    wait_for(lambda: not kube.list("Pod", theirs, fields="status.phase=Running"))
    kube.delete("Namespace", theirs)
    assert theirs not in str(seen) and "secret-plan" not in str(seen)


def test_a_namespaces_own_queue_never_stands_in_for_a_cluster_wide_one(
    batch, kube, tenancy, queue, service
):
    name, namespace = queue(capability={"cpu": "1"}), batch.namespace
    tenancy.set(namespace, queues=[name])
    batch.until(batch.start(job("first", task(cpu="1"), queue=name)), "Running")
    batch.until(batch.start(job("second", task(cpu="1"), queue=name)), "Queued")
    own = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "Queue", "spec": {}}
    kube.create({**own, "metadata": {"name": name}}, namespace)

    with Client(service.url, service.token) as client:
        reports = wait_for(
            lambda: [q for q in client.queues() if q.name == name][1:] and client.queues()
        )
    jobs = {q.namespace: (q.running_jobs, q.waiting_jobs) for q in reports if q.name == name}
    assert jobs == {None: (1, 1), namespace: (0, 0)}
    batch.start(job("shadowed", queue=name))
    assert f"queue: '{namespace}/{name}'" in refusal(batch, "shadowed")
    batch.until(batch.start(job("explicit", queue=name, queueScope="Cluster")), "Queued")
    tenancy.set(namespace, queues=[f"*/{name}"])
    batch.until(batch.start(job("granted", queue=name)), "Running")
