"""Checks an installation, and says how to fix what is wrong. It changes nothing."""

import asyncio
from collections.abc import Awaitable

from temporalio.service import RPCError

from muster.errors import MusterError
from orchestrator.doctor import autoscaler, cluster, permissions, services, workflows
from orchestrator.doctor.finding import Finding, Status
from orchestrator.settings import Settings, replica_url
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError

_PATIENCE_SECONDS = 60
_OF_THE_CLUSTER = ("crds", "admission", "tenancy", "permissions", "leader", "queues", "workflows")


async def examine(
    settings: Settings, server: str | None, account: str | None = None
) -> list[Finding]:
    """`account` is the replicas' `namespace/name`, if these credentials are not theirs."""
    # A replica's certificate need not name its own address, and no token goes with these requests.
    verify = bool(server)
    server = (server or "").rstrip("/") or replica_url(
        *settings.address, tls=bool(settings.tls_cert_file)
    )
    parts = await asyncio.gather(
        _examine_cluster(settings, account),
        _guarded("temporal", services.temporal_server(settings)),
        _guarded("api", services.api(server, verify)),
        _guarded("metrics", services.metrics(server, verify)),
    )
    return [finding for part in parts for finding in part]


async def _examine_cluster(settings: Settings, account: str | None) -> list[Finding]:
    kube = None
    try:
        kube = await KubeClient.connect(settings.kubeconfig)
        version = (await kube.request("GET", "/version")).get("gitVersion")
    except (MusterError, OSError) as error:
        if kube:
            await kube.close()
        fix = "Set KUBECONFIG to credentials with which `kubectl version` works."
        return [
            Finding.failed("kubernetes", str(error), fix),
            *(
                Finding(check=check, status=Status.SKIPPED, message="needs Kubernetes")
                for check in _OF_THE_CLUSTER
            ),
        ]
    checks = (
        cluster.crds(kube),
        cluster.admission(kube),
        cluster.tenancy(kube, settings),
        permissions.permissions(kube, settings, account),
        cluster.leader(kube, settings),
        cluster.queues(kube),
        workflows.workflows(kube, settings),
    )
    try:
        parts = await asyncio.gather(*map(_guarded, _OF_THE_CLUSTER, checks))
        parts.append(await _guarded("autoscaler", autoscaler.autoscaler(kube, settings)))
    finally:
        await kube.close()
    return [Finding.ok("kubernetes", f"{version} at {kube.host}"), *(f for p in parts for f in p)]


async def _guarded(name: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    """One check's failure to run must not hide the others' findings."""
    fix = "Run `muster doctor` again once the other findings are fixed."
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await check
    except (MusterError, RPCError, TimeoutError) as error:
        if isinstance(error, ApiError) and error.code == 403:
            fix = "Run it with the replicas' rights, or with an administrator's."
        cause = str(error) or f"no answer within {_PATIENCE_SECONDS} s"
        return [Finding.failed(name, f"cannot be checked: {cause}", fix)]
