"""Moves a PodGroup that has no pods yet to Inqueue, which is what its operator waits for."""

import asyncio
import logging
from contextlib import suppress

from activities.context import Context
from activities.pods.adopted import unchanged
from activities.validation.adopted_spec import AdoptedSpecReader
from muster.values.base import Json
from scheduler.adoption.gate import group_phase, inqueue_obstacle
from scheduler.adoption.spec import marks
from scheduler.concurrency import NamespaceLanes
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.records.record import FORMAT

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.2
_RECHECK_SECONDS = 15.0
_RULE_KINDS = ("Queue", "PriorityClass", "ResourceQuota", "Namespace")


class GroupGate(Observer):
    """The leader's loop that moves PodGroups to Inqueue, or says why it does not.

    Inqueue promises no room, only that the pods can be created and then wait as a gang.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._view = context.view
        self._spec_reader = AdoptedSpecReader(context)
        self._changed = asyncio.Event()

    async def run(self) -> None:
        async with NamespaceLanes() as lanes:
            while True:
                self._changed.clear()
                pending = [] if self._context.store.volcano_installed else self._pending()
                for key in pending:
                    if lanes.is_free(key):
                        await lanes.run(key, self._try_to_admit(key))
                    else:
                        self._changed.set()
                with suppress(TimeoutError):  # The tenancy policy changes without an event.
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await self._changed.wait()
                await asyncio.sleep(_GATHER_SECONDS)

    def group_changed(self, key: str) -> None:
        self._changed.set()

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] in _RULE_KINDS:
            self._changed.set()

    def _pending(self) -> list[str]:
        """The oldest first."""
        groups = self._view.other_groups.items()
        pending = [(g["metadata"]["creationTimestamp"], k) for k, g in groups if _waits(g)]
        return [key for _, key in sorted(pending)]

    async def _try_to_admit(self, key: str) -> None:
        group, (namespace, name) = self._view.other_groups.get(key), key.split("/")
        if not (group and _waits(group) and self._context.tenancy.manages(namespace)):
            return
        try:
            spec = await self._spec_reader.read(key, group)
            obstacle = spec.refusal or inqueue_obstacle(
                group,
                spec.job.queue or "default",
                self._view.objects,
                self._view.other_groups.values(),
            )
            status: Json = {"phase": "Inqueue", "conditions": None}
            if obstacle:
                condition = {"type": "Unschedulable", "status": "True", **obstacle.to_json()}
                status = {"phase": "Pending", "conditions": [condition]}
            if not status.items() <= (group.get("status") or {}).items():
                change = {"metadata": unchanged(group), "status": status}
                stored = await self._context.kube.patch(kinds.POD_GROUP, namespace, name, change)
                self._view.watches[kinds.POD_GROUP].offer(stored)
        except ApiError as error:
            log.debug("cannot admit PodGroup %s yet: %s", key, error)
            if error.transient:
                self._changed.set()
        except Exception:
            log.exception("cannot read PodGroup %s", key)


def _waits(group: Json) -> bool:
    return group_phase(group) == "Pending" and FORMAT not in marks(group)
