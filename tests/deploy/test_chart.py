"""The Helm chart, rendered and installed in the real API server."""

import asyncio
import base64
import json
import subprocess
import uuid

import pytest
import yaml

from muster import Client, InvalidJob, Phase
from muster.models.wire import TooManyRequests
from orchestrator import rbac
from orchestrator.settings import Settings
from orchestrator.setup import run_setup
from scheduler.records import record
from scheduler.tenancy.policy import NamespacePolicy, read_policies
from tests.support.batch import job, task
from tests.support.rights import grant, kubeconfig_of
from tests.support.service import ROOT, Replica
from tests.support.stack import KubeError
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stack

CHART = ROOT / "infra/helm/muster"
LEAST = {"image": {"digest": "sha256:" + "a" * 64}, "tenancy": {"namespaces": {"team": {}}}}
EVERYTHING = {
    "temporal": {
        "uiUrl": "https://temporal.example",
        "tls": True,
        "serverName": "temporal",
        "caSecret": "ca",
        "clientCertificateSecret": "client",
        "apiKeySecret": "key",
    },
    "scheduler": {"enabled": False, "names": ["muster", "volcano"]},
    "tenancy": {"defaults": {"maxPriority": 1_000_000}, "namespaces": {"lab-*": {}}},
    "rbac": {"allNamespaces": True},
    "tls": {"hosts": ["muster.example", "192.0.2.1"]},
    "admissionPolicy": {"exemptUsers": ["backup"]},
    "env": [{"name": "MUSTER_LOG_LEVEL", "value": "DEBUG"}],
    "allowFrom": [{"namespaceSelector": {}}],
    "tolerations": [{"operator": "Exists"}],
    "commonLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
    "podLabels": {"cost": "1", "app.kubernetes.io/component": "other"},
    "envFrom": [{"secretRef": {"name": "keys"}}],
    "extraVolumes": [{"name": "codec", "configMap": {"name": "codec"}}],
    "extraVolumeMounts": [{"name": "codec", "mountPath": "/codec"}],
    "service": {"annotations": {"internal": "true"}},
    "podSecurityContext": {"runAsUser": None, "fsGroup": 7},
}


@pytest.fixture
def helm(program, tmp_path):
    def run(*arguments, values=None, namespace="muster-system", kubeconfig=tmp_path / "none"):
        if values is not None:
            (tmp_path / "values.json").write_text(json.dumps(LEAST | values))
            arguments = (*arguments, CHART, "--values", tmp_path / "values.json")
        command = [program("helm"), *arguments, "--namespace", namespace]
        env = {"HOME": str(tmp_path), "KUBECONFIG": str(kubeconfig)}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stdout + result.stderr)
        return result.stdout

    return run


def render(helm, values, **options):
    text = helm("template", "muster", "--kube-version=1.34.0", values=values, **options)
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


def test_the_roles_are_the_rules_that_the_tests_run_under(helm):
    helm("lint", "--strict", "--kube-version=1.34.0", values={})
    objects = render(helm, {})
    for scope in ("cluster", "managed", "system", "setup"):
        kind = "Role" if scope == "system" else "ClusterRole"
        assert objects[kind, f"muster-{scope}"]["rules"] == rbac.rules(scope)
        assert "*" not in str(rbac.rules(scope))
    bindings = {
        name: each["metadata"].get("namespace")
        for (kind, name), each in objects.items()
        if kind.endswith("RoleBinding")
    }
    assert bindings == {
        "muster-cluster": None,
        "muster-setup": None,
        "muster-system": "muster-system",
        "muster-managed": "team",
    }


def test_only_placeholder_pods_bring_the_right_to_create_pods_beside_the_replicas(helm):
    objects = render(helm, {"scheduler": {"autoscaler": "placeholder-pods"}})
    rules = rbac.rules("system") + rbac.rules("placeholders")
    assert objects["Role", "muster-system"]["rules"] == rules
    [server] = objects["Deployment", "muster"]["spec"]["template"]["spec"]["containers"]
    assert {"name": "MUSTER_AUTOSCALER", "value": "placeholder-pods"} in server["env"]


def test_the_chart_keeps_up_with_the_code(helm):
    objects = render(helm, EVERYTHING)
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["definitions"]["policy"]["properties"].keys() == (
        NamespacePolicy().model_dump().keys()
    )
    policies = read_policies(objects["ConfigMap", "muster"]["data"]["tenancy.yaml"].encode())
    assert policies["lab-*"].max_priority == 1_000_000

    (container,) = objects["Deployment", "muster"]["spec"]["template"]["spec"]["containers"]
    fields = Settings.model_fields.items()
    known = {field.validation_alias or f"MUSTER_{name.upper()}" for name, field in fields}
    assert {variable["name"] for variable in container["env"]} <= known
    assert container["image"] == f"muster@{LEAST['image']['digest']}"

    policy = objects["ValidatingAdmissionPolicy", "muster-records"]["spec"]
    assert '"backup"' in policy["matchConditions"][0]["expression"]
    source = yaml.safe_load((ROOT / "orchestrator/admission/records.yaml").read_text())
    assert policy | {"matchConditions": None} == source | {"matchConditions": None}
    source = yaml.safe_load((ROOT / "orchestrator/admission/deadlines.yaml").read_text())
    assert objects["ValidatingAdmissionPolicy", "muster-deadlines"]["spec"] == source


@pytest.mark.parametrize(
    ("tls", "scheme", "secret"),
    [
        ({}, "https", "muster-tls"),
        ({"secretName": "own"}, "https", "own"),
        ({"enabled": False}, "http", None),
    ],
)
def test_probes_and_ports_follow_tls(helm, tls, scheme, secret):
    objects = render(helm, {"tls": tls})
    pod = objects["Deployment", "muster"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for kind in ("startup", "liveness", "readiness"):
        probe = container[f"{kind}Probe"]["httpGet"]
        assert (probe["scheme"], probe["port"]) == (scheme.upper(), container["ports"][0]["name"])
    assert objects["Service", "muster"]["spec"]["ports"][0]["targetPort"] == scheme
    secrets = [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each]
    assert secrets == ([secret] if secret else [])
    assert (("Secret", "muster-tls") in objects) == (secret == "muster-tls")
    assert ("MUSTER_PLAIN_HTTP" in str(container["env"])) == (scheme == "http")


@pytest.mark.parametrize(
    ("archive", "servers", "secret"),
    [
        ({}, {"database", "store"}, {"PGPASSWORD", "AWS_SECRET_ACCESS_KEY"}),
        ({"storeUrl": "gs://logs"}, {"database"}, {"PGPASSWORD"}),
        ({"storeUrl": "s3://logs", "databaseUrl": "postgresql://db/muster"}, set(), set()),
    ],
)
def test_the_archive_has_a_server_for_each_url_that_is_not_given(helm, archive, servers, secret):
    objects = render(helm, {"archive": archive})
    settings = objects["ConfigMap", "muster-archive"]["data"]
    assert {name for kind, name in objects if kind == "StatefulSet"} == {
        f"muster-{part}" for part in servers
    }
    assert objects.get(("Secret", "muster-archive"), {"data": {}})["data"].keys() == secret
    (container,) = objects["Deployment", "muster"]["spec"]["template"]["spec"]["containers"]
    assert len(container["envFrom"]) == 1 + bool(secret)
    assert settings["MUSTER_STORE_URL"] == archive.get("storeUrl", "s3://muster")
    replicas = objects["Deployment", "muster"]["spec"]["selector"]
    for part in servers:
        name = f"muster-{part}"
        assert f"{name}.muster-system" in str(settings)
        labels = objects["StatefulSet", name]["spec"]["template"]["metadata"]["labels"]
        assert objects["Service", name]["spec"]["selector"] == labels != replicas["matchLabels"]
        assert objects["NetworkPolicy", name]["spec"]["ingress"][0]["from"] == [
            {"podSelector": replicas}
        ]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "image.digest"),
        ({"image": {"digest": "latest"}}, "digest"),
        ({"tenancy": {}}, "tenancy.namespaces"),
        ({"tenancy": {"namespaces": {"lab-*": {}}}}, "rbac.allNamespaces"),
        ({"tenancy": {"namespaces": {"kube-system": {}}}}, "no jobs in kube-system"),
        ({"tenancy": {"namespaces": {"a": {"privilegd": True}}}}, "privilegd"),
    ],
)
def test_a_bad_value_is_refused_by_name(helm, values, cause):
    with pytest.raises(RuntimeError, match=cause):
        render(helm, values)


def test_the_api_server_accepts_every_object_and_the_pods_are_restricted(helm, kube, namespace):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.patch("Namespace", namespace, {"metadata": {"labels": labels}})
    options = {"dryRun": "All", "fieldValidation": "Strict"}
    for (kind, _), each in render(helm, EVERYTHING, namespace=namespace).items():
        path = kube.path(f"{kind}.{each['apiVersion']}", None, namespace)
        kube.request("POST", path, json=each, params=options)
        if kind in ("Deployment", "Job", "StatefulSet"):
            spec = each["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
            spec["volumes"] += [{"name": "data", "emptyDir": {}}]
            pod = {"metadata": {"name": "probe"}, "spec": spec}
            kube.request("POST", kube.path("Pod", None, namespace), json=pod, params=options)


def test_setup_needs_no_more_than_its_role(sandbox, kube, namespace):
    grant(kube, "default", namespace, rbac.rules("setup"), "setup")
    credentials = {"KUBECONFIG": kubeconfig_of(sandbox, kube, "default", namespace)}
    settings = Settings(**sandbox.env | credentials, system_namespace=namespace)
    assert any("Queue default" in line for line in asyncio.run(run_setup(settings)))


@pytest.fixture
def installation(helm, sandbox, kube, service, namespace, tmp_path, monkeypatch):
    """A release that manages one namespace, with a process in place of its Deployment's pods."""
    system = kube.create_namespace(f"system-{uuid.uuid4().hex[:8]}")
    target = {"namespace": system, "kubeconfig": sandbox.kubeconfig}
    values = {"replicas": 0, "tenancy": {"namespaces": {namespace: {}}}}
    # Two installations may not share a task queue.
    settings = {"MUSTER_WRITE_RATE_LIMIT": "0.25", "MUSTER_TASK_QUEUE": system}
    values["env"] = [{"name": name, "value": value} for name, value in settings.items()]
    service.stop()
    replica = None
    try:
        helm("install", "muster", "--no-hooks", values=values, **target)
        keys = kube.get("Secret", "muster-tls", system)["data"]
        passwords = kube.get("Secret", "muster-archive", system)["data"]
        helm("upgrade", "muster", "--no-hooks", values=values, **target)
        assert kube.get("Secret", "muster-tls", system)["data"] == keys
        assert kube.get("Secret", "muster-archive", system)["data"] == passwords
        for name in ("tls.crt", "tls.key"):
            (tmp_path / name).write_bytes(base64.b64decode(keys[name]))
        (tmp_path / "ca.crt").write_text(
            kube.get("ConfigMap", "muster-ca", system)["data"]["ca.crt"]
        )
        monkeypatch.setenv("MUSTER_CA_FILE", str(tmp_path / "ca.crt"))
        policy = tmp_path / "tenancy.yaml"
        policy.write_text(kube.get("ConfigMap", "muster", system)["data"]["tenancy.yaml"])
        pod = kube.get("Deployment", "muster", system)["spec"]["template"]["spec"]
        env = {variable["name"]: variable["value"] for variable in pod["containers"][0]["env"]}
        del env["MUSTER_LISTEN"]
        env = {name: value.replace("/etc/muster/tls", str(tmp_path)) for name, value in env.items()}
        env |= sandbox.env | {"MUSTER_TENANCY_FILE": str(policy)}
        env["KUBECONFIG"] = kubeconfig_of(sandbox, kube, pod["serviceAccountName"], system)
        replica = Replica(sandbox, "muster-chart", **env).start()
        yield replica
    finally:
        if replica:
            replica.stop()
        helm("uninstall", "muster", "--ignore-not-found", **target)
        kube.delete("Namespace", system)


def test_an_installed_release_runs_the_sample_for_a_tenant(installation, sandbox, kube, namespace):
    queues = list(yaml.safe_load_all((ROOT / "infra/queues.yaml").read_text()))
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "users"},
        "roleRef": {"kind": "ClusterRole", "name": "muster-user"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
    }
    token = kube.token_for("default", namespace)
    tenant = Client(installation.url, token, namespace=namespace)
    admin = Client(installation.url, sandbox.token, namespace=namespace)
    try:
        for each in (binding, *queues):
            kube.create(each, namespace)
        tenant.submit_all((ROOT / "infra/sample-job.yaml").read_text())
        status = tenant.wait("sample", timeout=90)
        assert (status.phase, status.queue) == (Phase.SUCCEEDED, "standard"), status
        assert "member 2 of 3" in tenant.logs("sample")
        with pytest.raises(InvalidJob, match="does not manage default"):
            admin.submit(job("elsewhere", namespace="default"))

        forged = {"metadata": {"annotations": {record.APPLIED: "99"}}}
        with pytest.raises(KubeError, match="only Muster may write the annotation"):
            kube.patch("PodGroup", "sample", forged, namespace)
        kube.patch("PodGroup", "sample", {"metadata": {"annotations": {"a": "b"}}}, namespace)
        group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
        kube.create({**group, "metadata": {"name": "plain"}}, namespace)
        with pytest.raises(KubeError, match="only Muster"):
            kube.create({**group, "metadata": {"name": "new", **forged["metadata"]}}, namespace)

        with pytest.raises(TooManyRequests) as refusal:
            for _ in range(100):
                tenant.cancel("sample")
        assert 1 <= refusal.value.retry_after <= 5 and tenant.status("sample")

        # The namespace's RoleBinding goes with it, and the job's finalizer must still come off.
        admin.submit(job("running", task()))
        wait_for(lambda: admin.status("running").phase is Phase.RUNNING)
        kube.delete("RoleBinding", "muster-managed", namespace)
        kube.delete("PodGroup", "running", namespace)
        kube.delete("Pod", namespace=namespace)
        wait_for(lambda: not kube.get("PodGroup", "running", namespace))
        assert installation.url.startswith("https:") and installation.ready()
    finally:
        tenant.close()
        admin.close()
        for each in queues:
            kube.delete("Queue.scheduling.volcano.sh", each["metadata"]["name"])


def test_operators_values_reach_every_object_and_pod(helm):
    monitor = {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}
    objects = render(helm, EVERYTHING | monitor)
    for each in objects.values():
        labels = each["metadata"]["labels"]
        assert (labels["team"], labels["app.kubernetes.io/name"]) == ("platform", "muster")
    for key, component in (
        (("Deployment", "muster"), "server"),
        (("Job", "muster-setup"), "setup"),
    ):
        pod = objects[key]["spec"]["template"]
        labels = {"team": "platform", "cost": "1", "app.kubernetes.io/component": component}
        assert labels.items() <= pod["metadata"]["labels"].items()
        spec, (container,) = pod["spec"], pod["spec"]["containers"]
        assert (spec["securityContext"].get("runAsUser"), spec["securityContext"]["fsGroup"]) == (
            None,
            7,
        )
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["envFrom"][-1:] == EVERYTHING["envFrom"]
        assert EVERYTHING["extraVolumes"][0] in spec["volumes"]
        assert EVERYTHING["extraVolumeMounts"][0] in container["volumeMounts"]
    service, monitor = objects["Service", "muster"], objects["ServiceMonitor", "muster"]
    assert service["metadata"]["annotations"] == {"internal": "true"}
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    (endpoint,) = monitor["spec"]["endpoints"]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert ("ConfigMap", endpoint["tlsConfig"]["ca"]["configMap"]["name"]) in objects


@pytest.mark.parametrize("folder", ["rbac", "admission"])
def test_the_chart_has_its_own_copy_of_the_services_rules(folder):
    def files(root):
        return {path.name: path.read_text() for path in (root / folder).glob("*.yaml")}

    assert not [path for path in CHART.rglob("*") if path.is_symlink()]
    assert files(CHART) == files(ROOT / "orchestrator"), "run `make chart`"
