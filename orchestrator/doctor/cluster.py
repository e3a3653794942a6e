"""Checks of what is in Kubernetes: CRDs, managed namespaces, the Lease and queues."""

import asyncio
from collections import Counter

from muster.errors import MusterError
from muster.values.base import Json
from orchestrator import setup
from orchestrator.admission import RECORDS, policy_in_force
from orchestrator.doctor.finding import Finding, some
from orchestrator.settings import Settings
from scheduler.core import Scheduler
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind
from scheduler.kube.lease import LEASE_NAME
from scheduler.protocol import Mode
from scheduler.records.reading import read_record
from scheduler.records.record import is_job
from scheduler.tenancy.policy import Tenancy

_SET_UP = "Run `muster setup`."


async def crds(kube: KubeClient) -> list[Finding]:
    """Discovery needs no rights, and shows another product's CRD of the same name as well."""
    wanted, findings = setup.crds(), []
    for crd in wanted:
        spec = crd["spec"]
        version = f"{spec['group']}/{spec['versions'][0]['name']}"
        try:
            served = [each["name"] for each in (await _discover(kube, version))]
        except ApiError as error:
            if error.code != 404:
                raise
            served = []
        if spec["names"]["plural"] not in served:
            finding = Finding.failed if spec["group"].endswith("volcano.sh") else Finding.warning
            message = f"the cluster does not serve {spec['names']['plural']} in {version}"
            findings.append(finding("crds", message, _SET_UP))
    return findings or [Finding.ok("crds", f"all {len(wanted)} are served")]


async def admission(kube: KubeClient) -> list[Finding]:
    if name := await policy_in_force(kube, RECORDS):
        return [Finding.ok("admission", f"policy {name} guards jobs' records")]
    message = (
        "this release's admission policy is not in force, "
        "so whoever may write PodGroups can forge a job's record"
    )
    fix = "Run `muster setup`, or upgrade the Helm release with admissionPolicy.enabled."
    return [Finding.failed("admission", message, fix)]


async def tenancy(kube: KubeClient, settings: Settings) -> list[Finding]:
    try:
        policy = Tenancy(settings.system_namespace, settings.tenancy_file)
    except MusterError as error:
        fix = "Correct the file. Running replicas keep its last good version; new ones stop."
        return [Finding.failed("tenancy", str(error), fix)]
    if settings.tenancy_file is None:
        message = "there is no allow-list, so every ordinary namespace is managed"
        fix = "In a shared cluster, list the namespaces in MUSTER_TENANCY_FILE."
        return [Finding.warning("tenancy", message, fix)]
    present = await namespace_names(kube)
    managed = sorted(filter(policy.manages, present))
    named = [each for each in policy.patterns if set(each).isdisjoint("*?[")]
    if unusable := [name for name in named if name not in managed]:
        message = f"listed, but missing or reserved: {some(unusable)}"
        return [Finding.warning("tenancy", message, "Create them, or take them off the list.")]
    if not managed:
        return [Finding.failed("tenancy", "no namespace is managed", "Add one to the policy.")]
    return [Finding.ok("tenancy", f"manages {some(managed)}")]


async def leader(kube: KubeClient, settings: Settings) -> list[Finding]:
    """Waits for a renewal, since the leader's clock may differ from this one."""
    namespace = settings.system_namespace
    if not await kube.get(kinds.NAMESPACE, None, namespace):
        return [Finding.failed("leader", f"namespace {namespace} is missing", _SET_UP)]
    fix = "Start `muster serve`. If it runs, its log says why it cannot take part in the election."
    first = await _lease(kube, namespace)
    if not first.get("holderIdentity"):
        return [Finding.failed("leader", f"nobody holds the Lease {namespace}/{LEASE_NAME}", fix)]
    seconds = min(first.get("leaseDurationSeconds") or settings.lease_seconds, 45)
    for _ in range(seconds * 4):
        await asyncio.sleep(0.25)
        lease = await _lease(kube, namespace)
        if lease.get("holderIdentity") and lease.get("renewTime") != first.get("renewTime"):
            term = lease.get("leaseTransitions", 0)
            return [Finding.ok("leader", f"{lease['holderIdentity']}, in epoch {term}")]
    message = f"{first['holderIdentity']} has not renewed the Lease for {seconds} s"
    return [Finding.failed("leader", message, fix)]


async def queues(kube: KubeClient) -> list[Finding]:
    core, findings = Scheduler(), []
    for kind in (kinds.PRIORITY_CLASS, kinds.QUEUE, kinds.NAMESPACE_QUEUE, kinds.RESERVATION):
        for obj in await _list(kube, kind):
            if problem := core.apply(obj):
                message = f"{kind.name} {key_of(obj).lstrip('/')} is ignored: {problem}"
                findings.append(Finding.failed("queues", message, "Correct it with kubectl edit."))
    reports = {(report.namespace, report.name): report for report in core.queues()}
    for report in reports.values():
        for warning in report.warnings or ():
            message = f"queue {report.name}: {warning}"
            findings.append(Finding.warning("queues", message, "Correct it with kubectl edit."))
    stranded: Counter[tuple[str, str]] = Counter()
    for record in map(read_record, filter(is_job, await _list(kube, kinds.POD_GROUP))):
        if record.fault:
            message = f"job {record.key} is set aside: {record.fault}"
            fix = "Mend its PodGroup with kubectl edit, or run `muster delete`."
            findings.append(Finding.warning("queues", message, fix))
        elif record.mode is Mode.MUSTER and not (record.finished or record.allocation.claimed):
            name = record.status.queue or "default"
            queue = reports.get((record.namespace, name)) or reports.get((None, name))
            if queue is None or queue.state != "Open":
                stranded[name, "closed" if queue else "missing"] += 1
    for (name, state), count in sorted(stranded.items()):
        message = f"queue {name} is {state}, and has waiting jobs: {count}"
        fix = "Create or open the queue, or move them with `muster modify JOB --queue NAME`."
        findings.append(Finding.warning("queues", message, fix))
    names = ["/".join(filter(None, key)) for key in reports]
    return findings or [Finding.ok("queues", some(names))]


async def namespace_names(kube: KubeClient) -> list[str]:
    found, _ = await kube.list(kinds.NAMESPACE)
    metadata = (each["metadata"] for each in found)
    return [each["name"] for each in metadata if "deletionTimestamp" not in each]


async def _discover(kube: KubeClient, version: str) -> list[Json]:
    resources: list[Json] = (await kube.request("GET", f"/apis/{version}"))["resources"]
    return resources


async def _lease(kube: KubeClient, namespace: str) -> Json:
    lease = await kube.get(kinds.LEASE, namespace, LEASE_NAME)
    return (lease or {}).get("spec") or {}


async def _list(kube: KubeClient, kind: Kind) -> list[Json]:
    """A missing CRD is another check's finding."""
    try:
        return (await kube.list(kind))[0]
    except ApiError as error:
        if error.code != 404:
            raise
        return []
