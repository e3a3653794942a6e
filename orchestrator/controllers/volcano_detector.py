"""Notices a Volcano in the cluster, wherever and whenever it is installed."""

import asyncio
import logging
import time
from contextlib import suppress

from activities.context import Context
from orchestrator.settings import Settings
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 15.0
_FRESH_SECONDS = 1.0
_OWN_API = "bus.volcano.sh/v1alpha1"
"""Volcano's job controller cannot start without it, and `muster setup` does not install it."""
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
        try:
            await kube.request("GET", f"/apis/{_OWN_API}")
            return f"the cluster serves {_OWN_API}"
        except ApiError as error:
            if error.code != 404:
                raise
        page = await kube.request("GET", kinds.DEPLOYMENT.path(), params=_DEPLOYMENTS)
        for metadata in (each["metadata"] for each in page["items"] or ()):
            # A tenant's labels must not turn off everybody's Volcano Jobs.
            if not self._context.tenancy.lists(metadata["namespace"]):
                return f"Deployment {metadata['namespace']}/{metadata['name']} is Volcano's"
        return None
