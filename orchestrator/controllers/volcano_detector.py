"""Notices a Volcano in the cluster, wherever and whenever it is installed."""

import asyncio
import logging
import time
from contextlib import suppress

from activities.context import Context
from muster.values.base import Json
from orchestrator.settings import Settings
from scheduler.kube import kinds
from scheduler.kube.client import key_of
from scheduler.kube.errors import ApiError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 15.0
_FRESH_SECONDS = 1.0
_DEPLOYMENTS = {
    "labelSelector": "app in (volcano-controller, volcano-scheduler)",
    "resourceVersion": "0",
}


class VolcanoDetector:
    """Sets `store.volcano_installed`. Only a restart unsets it, lest a Volcano Job run twice."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._context = context
        self._settings = settings
        self._absent_until = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            with suppress(ApiError):
                await self.check()

    async def check(self) -> bool:
        """Whether there is a Volcano now."""
        store, settings, now = self._context.store, self._settings, time.monotonic()
        if store.volcano_installed or now < self._absent_until:
            return store.volcano_installed
        if evidence := await self._evidence():
            log.warning(
                "Volcano Jobs, and pods for the scheduler `volcano`, are left to Volcano, since "
                "%s. If there is no Volcano, set MUSTER_VOLCANO_INSTALLED=false.",
                evidence,
            )
            store.volcano_installed = True
            self._context.view.scheduler_names = {*settings.scheduler_names} - {"volcano"}
        self._absent_until = now + _FRESH_SECONDS
        return store.volcano_installed

    async def _evidence(self) -> str | None:
        kube, settings = self._context.kube, self._settings
        if settings.volcano_installed is not None:
            return "MUSTER_VOLCANO_INSTALLED is true" if settings.volcano_installed else None
        if settings.gang_scheduler == "volcano":
            return "MUSTER_GANG_SCHEDULER is volcano"
        if await kube.get(kinds.NAMESPACE, None, "volcano-system"):
            return "namespace volcano-system exists"
        page = await kube.request("GET", kinds.DEPLOYMENT.path(), params=_DEPLOYMENTS)
        for account, each in {_account_of(each): each for each in page["items"] or ()}.items():
            # Anyone can use the label, so an administrator must have had a hand in it.
            namespace = each["metadata"]["namespace"]
            if await self._may_write_groups(account) or not await self._has_tenants(namespace):
                return f"Deployment {key_of(each)} is Volcano's"
        return None

    async def _has_tenants(self, namespace: str) -> bool:
        """Where no RoleBinding is, only those with rights over the whole cluster can write."""
        if self._context.tenancy.lists(namespace):
            return True
        path = kinds.ROLE_BINDING.path(namespace)
        return bool((await self._context.kube.request("GET", path, params={"limit": 1}))["items"])

    async def _may_write_groups(self, account: str) -> bool:
        everywhere = {"verb": "update", "group": "scheduling.volcano.sh", "resource": "podgroups"}
        asked = {"metadata": {}, "spec": {"user": account, "resourceAttributes": everywhere}}
        review = await self._context.kube.create(kinds.ACCESS_REVIEW, asked)
        return bool(review["status"].get("allowed"))


def _account_of(deployment: Json) -> str:
    name = deployment["spec"]["template"]["spec"].get("serviceAccountName") or "default"
    return f"system:serviceaccount:{deployment['metadata']['namespace']}:{name}"
