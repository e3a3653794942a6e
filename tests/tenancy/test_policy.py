"""The policy file, and what a policy allows, as pure code."""

from contextlib import suppress

import pytest

from muster import InvalidJob, Job, MusterError
from muster.models.reasons import JobRef, Phrase, QueueRef
from muster.models.wire import TooManyRequests
from orchestrator.api.rates import BURST_SECONDS, RateLimit
from scheduler.core.model.plan import Checked, Eviction
from scheduler.live.loop import order_for
from scheduler.tenancy.policy import NamespacePolicy, Tenancy, read_policies
from tests.support.batch import job, task

CLASSES = [
    {"metadata": {"name": "low"}, "value": 10},
    {"metadata": {"name": "usual"}, "value": 5, "globalDefault": True},
    {"metadata": {"name": "high"}, "value": 1000},
]


def container(**fields):
    return {"containers": [{"name": "c", **fields}]}


def secured(**context):
    return container(securityContext=context)


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def claim(**spec):
    return volume(ephemeral={"volumeClaimTemplate": {"spec": spec}})


PRIVILEGED, NETWORK = {"privileged": True}, {"hostNetwork": True}


@pytest.mark.parametrize(
    ("spec", "allowance"),
    [
        (secured(privileged=True), PRIVILEGED),
        ({"initContainers": secured(privileged=True)["containers"]}, PRIVILEGED),
        ({"hostPID": True}, PRIVILEGED),
        ({"hostIPC": True}, PRIVILEGED),
        (secured(procMount="Unmasked"), PRIVILEGED),
        (secured(seccompProfile={"type": "Unconfined"}), PRIVILEGED),
        (secured(windowsOptions={"hostProcess": True}), PRIVILEGED),
        (secured(seLinuxOptions={"type": "spc_t"}), PRIVILEGED),
        ({"securityContext": {"appArmorProfile": {"type": "Unconfined"}}}, PRIVILEGED),
        ({"securityContext": {"sysctls": [{"name": "kernel.msgmax"}]}}, PRIVILEGED),
        ({"hostNetwork": True}, NETWORK),
        (container(ports=[{"containerPort": 1, "hostPort": 1}]), NETWORK),
        (container(livenessProbe={"httpGet": {"host": "db.example"}}), NETWORK),
        (container(lifecycle={"preStop": {"httpGet": {"host": "db.example"}}}), NETWORK),
        (secured(capabilities={"add": ["IPC_LOCK"]}), {"capabilities": ["IPC_LOCK"]}),
        ({"serviceAccountName": "ci-1"}, {"serviceAccounts": ["ci-*"]}),
        ({"serviceAccount": "ci"}, {"serviceAccounts": ["ci"]}),
        (volume(hostPath={"path": "/data/set"}), {"hostPaths": ["/data"]}),
        (volume(nfs={"server": "files"}), {"volumeTypes": ["nfs"]}),
        (claim(volumeName="pv-1"), {"persistentVolumes": ["pv-1"]}),
    ],
)
def test_each_way_out_of_a_pod_names_the_setting_that_allows_it(spec, allowance):
    (violation,) = NamespacePolicy().pod_violations({"spec": spec})
    assert violation.endswith(f"({next(iter(allowance))})")
    assert not list(NamespacePolicy(**allowance).pod_violations({"spec": spec}))


def test_an_ordinary_pod_needs_no_allowance():
    spec = {
        **secured(privileged=False, runAsUser=0, capabilities={"add": ["CHOWN"], "drop": ["ALL"]}),
        **claim(storageClassName="fast"),
        "securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem"}], "seLinuxOptions": None},
    }
    assert not list(NamespacePolicy().pod_violations({"spec": spec}))


@pytest.mark.parametrize("path", ["/", "/database", "/data/../etc", "data", ""])
def test_a_host_path_must_lie_in_an_allowed_folder(path):
    pod = {"spec": volume(hostPath={"path": path})}
    assert list(NamespacePolicy(hostPaths=["/data"]).pod_violations(pod))


@pytest.mark.parametrize(
    ("policy", "allowed", "refused"),
    [
        ({}, {"priorityClassName": "high"}, {"priorityClassName": "system-node-critical"}),
        ({}, {"priority": 10**9}, {"priority": 10**9 + 1}),
        ({"priorityClasses": []}, {"priorityClassName": "usual"}, {"priorityClassName": "low"}),
        ({"priorityClasses": ["low"]}, {"priority": 10}, {"priority": 11}),
        ({"maxPriority": 3}, {"priority": 3}, {"priority": 4}),
        (
            {"priorityClasses": ["low"]},
            {"priorityClassName": "low"},
            {"priorityClassName": "low", "tasks": [task(spec={"priorityClassName": "high"})]},
        ),
        ({"reservations": ["ours"]}, {"reservation": "ours"}, {"reservation": "theirs"}),
        ({"maxPodsPerJob": 2}, {"tasks": [task(replicas=2)]}, {"tasks": [task(replicas=3)]}),
        ({}, {}, {"slaWaitingTime": 0}),
        (
            {},
            {"preemption": {"preemptable": True, "delay": 5}},
            {"preemption": {"maxCount": 0}},
        ),
    ],
)
def test_what_a_job_may_ask_of_the_scheduler(policy, allowed, refused):
    def violations(fields):
        document = Job.model_validate(job("a") | fields)
        return list(NamespacePolicy(**policy).job_violations(document, CLASSES))

    assert (len(violations(allowed)), len(violations(refused))) == (0, 1)


def test_a_tenant_must_be_granted_queue_jumping_and_protection(tmp_path):
    file = tmp_path / "tenancy.yaml"
    file.write_text("namespaces: {a: {}, b: {queueJumping: yes, preemptionProtection: true}}")
    for right, fields in (
        ("queueJumping", {"slaWaitingTime": 0}),
        ("preemptionProtection", {"preemption": {"preemptable": False}}),
        ("preemptionProtection", {"tasks": [task(grace=10**9)]}),
    ):
        with pytest.raises(InvalidJob, match=f"{right} is false"):
            Tenancy("ours", file).check_job(Job(**job("j", namespace="a", **fields)), [])
        Tenancy("ours", file).check_job(Job(**job("j", namespace="b", **fields)), [])
        Tenancy("ours").check_job(Job(**job("j", namespace="a", **fields)), [])


@pytest.mark.parametrize(
    ("entry", "scopes"),
    [
        ("team-q", {"Cluster"}),
        ("team*", {"Cluster"}),
        ("team/team-q", {"Namespaced"}),
        ("*/team-*", {"Namespaced"}),
        ("other/team-q", set()),
        ("*", {"Cluster", "Namespaced"}),
    ],
)
def test_the_allow_list_tells_the_two_kinds_of_queue_apart(tmp_path, entry, scopes):
    file = tmp_path / "tenancy.yaml"
    file.write_text(f"namespaces: {{team: {{queues: ['{entry}']}}}}")
    allowed = set()
    for scope in ("Cluster", "Namespaced"):
        with suppress(InvalidJob):
            Tenancy("ours", file).check_queue("team", Checked("team-q", 0, scope))
            allowed.add(scope)
    assert allowed == scopes


def test_without_a_file_only_ordinary_namespaces_are_managed():
    tenancy = Tenancy("ours")
    names = ["default", "team", "kube-system", "kube-public", "ours"]
    assert list(filter(tenancy.manages, names)) == ["default", "team"]
    with pytest.raises(InvalidJob, match="runs no jobs in kube-system"):
        tenancy.policy("kube-system")


def test_the_closest_entry_applies_on_top_of_the_defaults(tmp_path):
    file = tmp_path / "tenancy.yaml"
    file.write_text("""
        defaults: {queues: [standard], maxPodsPerJob: 8}
        namespaces:
          "lab-*": {maxPodsPerJob: 1}
          "lab-gpu-*": {maxPodsPerJob: 2}
          lab-gpu-a: {queues: [gpu]}
          plain:
          kube-system:
    """)
    tenancy = Tenancy("ours", file)
    policies = map(tenancy.policy, ["lab-x", "lab-gpu-x", "lab-gpu-a", "plain"])
    assert [(each.max_pods_per_job, *each.queues) for each in policies] == [
        (1, "standard"),
        (2, "standard"),
        (8, "gpu"),
        (8, "standard"),
    ]
    assert not tenancy.manages("default") and not tenancy.manages("kube-system")


def test_a_broken_file_stops_a_start_and_leaves_a_running_policy_in_force(tmp_path):
    file = tmp_path / "tenancy.yaml"
    with pytest.raises(MusterError, match="MUSTER_TENANCY_FILE"):
        Tenancy("ours", file)
    file.write_text("namespaces: {a: {}}")
    tenancy = Tenancy("ours", file)
    for spoil in (lambda: file.write_text("namespaces: ["), file.unlink):
        spoil()
        assert (tenancy.patterns, bool(tenancy.problem)) == (["a"], True)
    file.write_text("namespaces: {b: {}}")
    assert (tenancy.patterns, tenancy.problem) == (["b"], None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file"),
        ("defaults: {}", "namespaces: Field required"),
        ("namespaces: {a: {privilegd: true}}", "namespaces.a.privilegd"),
        ("namespaces: {a: {hostPaths: [data]}}", "absolute"),
        ("namespaces: {a: {queues: standard}}", "namespaces.a.queues"),
        ("namespaces:\n  a: {maxPodsPerJob: 1}\n  a: {}", "line 3: the key 'a' appears twice"),
        ('{"namespaces": {"a": {"queues": [], "queues": ["*"]}}}', "'queues' appears twice"),
        ("namespaces: {a: {maxPriority: 1, max_priority: 9}}", "namespaces.a.max_priority"),
        ("namespaces: {a: {}}\n---\nnamespaces: {b: {}}", "one YAML document, not 2"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, cause):
    with pytest.raises(MusterError, match=cause):
        read_policies(text.encode())


def test_a_victim_learns_only_names_of_its_own_namespace():
    text = Phrase("Made way for {job} in {queue}.", job=JobRef("a/x"), queue=QueueRef("aa/q"))

    def told(victim, message):
        return order_for(Eviction(victim, (), "Reclaimed", message), "a/x").message

    assert told("a/y", text) == "Made way for a/x in a queue in another namespace."
    assert told("aa/y", text) == "Made way for a job in another namespace in queue aa/q."
    plugins = "Pushed out by a/x."
    assert told("a/y", plugins) == plugins
    assert told("aa/y", plugins) == "Made way for a job in another namespace."


def test_a_user_gets_a_burst_and_then_the_rate():
    now = 0.0
    limit = RateLimit(2, "reads", lambda: now)
    for _ in range(2 * BURST_SECONDS):
        limit.admit("a")
    with pytest.raises(TooManyRequests):
        limit.admit("a")
    limit.admit("b")
    now = 0.5
    limit.admit("a")
    limit.charge("a", 100)
    with pytest.raises(TooManyRequests) as refusal:
        limit.admit("a")
    assert refusal.value.retry_after == 51
    now += refusal.value.retry_after
    limit.admit("a")
