"""Checks that MUSTER_AUTOSCALER suits the autoscaler that the cluster has."""

from muster.values.base import Json
from orchestrator.controllers.autoscaler.provisioning_requests import PROVISIONING_REQUEST
from orchestrator.doctor.finding import Finding
from orchestrator.settings import Settings
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.protocol import Mode

_CHECK = "autoscaler"
_KARPENTER, _CLUSTER_AUTOSCALER = "Karpenter", "the cluster autoscaler"
_STATUS = "kube-system", "cluster-autoscaler-status"
"""The ConfigMap that shows an autoscaler which the cloud runs out of sight."""


async def autoscaler(kube: KubeClient, settings: Settings) -> list[Finding]:
    """Nothing is reported of a cluster of fixed size."""
    groups = (await kube.request("GET", "/apis"))["groups"]
    takes_requests = await _serves_requests(kube, groups)
    seen, setting = await _seen(kube, groups, takes_requests), settings.autoscaler
    suitable = (
        "provisioning-request" if takes_requests and seen != _KARPENTER else "placeholder-pods"
    )
    fix = f"Set MUSTER_AUTOSCALER={suitable}, or the chart's scheduler.autoscaler."
    if setting is None:
        if not (seen and settings.mode is Mode.MUSTER):  # In the other modes pods wait in sight.
            return []
        message = f"{seen} is installed, but cannot see waiting jobs: MUSTER_AUTOSCALER is off"
        return [Finding.warning(_CHECK, message, fix)]
    if setting == "provisioning-request" and not takes_requests:
        message = (
            f"the cluster serves no ProvisioningRequests in {PROVISIONING_REQUEST.api_version}"
        )
        fix = (
            "Install their CRD and run the autoscaler with --enable-provisioning-requests, "
            "or set MUSTER_AUTOSCALER=placeholder-pods."
        )
        return [Finding.failed(_CHECK, message, fix)]
    if setting == "provisioning-request" and seen == _KARPENTER:
        return [Finding.warning(_CHECK, "Karpenter does not read ProvisioningRequests", fix)]
    return [Finding.ok(_CHECK, f"{setting}, for {seen or 'an autoscaler that is not in sight'}")]


async def _serves_requests(kube: KubeClient, groups: list[Json]) -> bool:
    version = PROVISIONING_REQUEST.api_version
    if not any(each["groupVersion"] == version for group in groups for each in group["versions"]):
        return False
    resources = (await kube.request("GET", f"/apis/{version}"))["resources"]
    return any(each["name"] == PROVISIONING_REQUEST.plural for each in resources)


async def _seen(kube: KubeClient, groups: list[Json], takes_requests: bool) -> str | None:
    deployments, _ = await kube.list(kinds.DEPLOYMENT)
    names = [each["metadata"]["name"] for each in deployments]
    try:
        has_status = bool(await kube.get(kinds.CONFIG_MAP, *_STATUS))
    except ApiError as error:
        if error.code != 403:  # The check of permissions reports that.
            raise
        has_status = False
    if has_status or any("cluster-autoscaler" in name for name in names):
        return _CLUSTER_AUTOSCALER
    if any(group["name"] == "karpenter.sh" for group in groups) or "karpenter" in names:
        return _KARPENTER
    return _CLUSTER_AUTOSCALER if takes_requests else None
