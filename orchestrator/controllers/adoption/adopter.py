"""Gives other controllers' pods a record, and each gang of them a control workflow."""

import asyncio
import logging
import time
from contextlib import suppress

from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from activities.adopted import AdoptedSteps
from activities.context import Context
from activities.payloads import JOB_ENDED, AdoptedStepInput, Ticket
from activities.podgroups.owners import RPC_TIMEOUT
from muster.errors import InvalidJob, Unavailable
from muster.manifests.readers.podgroup import GROUP_KEYS
from muster.models.status import Phase
from muster.values.base import Json
from orchestrator.controllers.adoption.records import open_record
from scheduler.adoption.members import GangMembers, controller_of
from scheduler.adoption.spec import gives_size, marks
from scheduler.concurrency import Bulkhead, map_concurrently
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.live.waker import Signal, Waker
from scheduler.protocol import WAITING, WAKE_SIGNAL, Step, StopOrder, Wake
from scheduler.records.pods import JobPod, name_after, named_group
from scheduler.records.reading import UNREADABLE
from scheduler.records.record import FORMAT, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_RECHECK_SECONDS = 10.0
_GROUP_PATIENCE_SECONDS = 3.0
_NAMED_KINDS = ("Queue", "PriorityClass", "Reservation", "Namespace")


class Adopter(Observer):
    """Finds the pods that other controllers leave to Muster, and sets their scheduling going."""

    def __init__(self, context: Context, task_queue: str, signal_job: Signal) -> None:
        self._context = context
        self._view = context.view
        self._task_queue = task_queue
        self._signal_job = signal_job
        self._steps = AdoptedSteps(context)
        self.waker = Waker(context.view, self._signal)
        self.obstacles: dict[str, StopOrder] = {}
        """Why pods that wait have no record."""
        self._missing_since: dict[str, float] = {}
        self._due: set[str] = set()
        self._adopting: dict[str, asyncio.Task[None]] = {}
        self._turns = Bulkhead(16)
        self._vanished: list[JobRecord] = []
        self._recheck_at = 0.0
        self._changed = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def run(self) -> None:
        self._due.update(self._view.jobs_with_live_pods())
        await self._wake_those_behind(list(self._view.jobs.values()))
        try:
            while True:
                self._changed.clear()
                for key in sorted(self._due - self._adopting.keys()):
                    self._due.remove(key)
                    self._adopting[key] = asyncio.create_task(self._adopt_in_turn(key))
                if time.monotonic() >= self._recheck_at:
                    await self._recheck()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PERIOD_SECONDS):
                        await self._changed.wait()
        finally:
            for timer in self._timers.values():
                timer.cancel()
            for task in self._adopting.values():
                task.cancel()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old and new is None and old.adopted and old.owner.workflow_id and not old.finished:
            self._vanished.append(old)
        if old and (new is None or new.finished or old.fault):
            self.group_changed(old.key)
        elif old and new and new.adopted and _inputs_of(old) != _inputs_of(new):
            self.waker.pod_changed(new.key, True)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        record = self._view.jobs.get(job)
        if newsworthy and not (record and record.adopted and not record.finished):
            self.group_changed(job)

    def group_changed(self, key: str) -> None:
        self._due.add(key)
        self._changed.set()

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] in _NAMED_KINDS:
            self._recheck_at = min(self._recheck_at, time.monotonic() + _PERIOD_SECONDS)

    async def _recheck(self) -> None:
        """Owners are not watched, so look at refused gangs now and then."""
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        self._due.update(self.obstacles)
        vanished, self._vanished = self._vanished, []
        await map_concurrently(self._dismiss, vanished)
        await self._wake_those_behind(
            [
                record
                for record in self._view.jobs.values()
                if record.adopted
                and not record.request.eligible
                and record.status.reason != WAITING[0]
                and record.status.phase in (Phase.QUEUED, Phase.RUNNING)
            ]
        )

    async def _dismiss(self, record: JobRecord) -> None:
        """Nothing would wake the workflow of a record that its PodGroup's owner has wiped."""
        handle = self._context.temporal.get_workflow_handle(record.owner.workflow_id)
        with suppress(RPCError):  # It has usually ended by itself.
            await handle.cancel(rpc_timeout=RPC_TIMEOUT)

    async def _wake_those_behind(self, records: list[JobRecord]) -> None:
        for record in records:
            if record.adopted and not (record.finished or record.fault):
                try:
                    behind = await self._steps.is_behind(record)
                except Unavailable:
                    behind = True
                except Exception:
                    log.exception("cannot reconcile %s", record.key)
                    continue
                self.waker.pod_changed(record.key, behind)

    async def _adopt_in_turn(self, key: str) -> None:
        try:
            async with self._turns.place(key.partition("/")[0]):
                await self._try_to_adopt(key)
        finally:
            del self._adopting[key]
            if key in self._due:
                self._changed.set()

    async def _try_to_adopt(self, key: str) -> None:
        try:
            obstacle = await self._adopt(key)
        except InvalidJob as error:
            obstacle = StopOrder(reason="InvalidGang", message=str(error))
        except ApiError as error:
            if not error.refused:
                return self._after(key, 0.2 if error.code else _PERIOD_SECONDS)
            obstacle = StopOrder(
                reason="PodGroupRefused", message=f"Kubernetes refuses it: {error}"
            )
        except Exception:  # One owner's odd pod must not stop the scheduler.
            log.exception("cannot adopt %s", key)
            obstacle = StopOrder(
                reason="InvalidGang", message="Muster cannot read it; see its log."
            )
        if obstacle:
            self.obstacles[key] = obstacle
        else:
            self.obstacles.pop(key, None)
            self._missing_since.pop(key, None)
        return None

    async def _adopt(self, key: str) -> StopOrder | None:
        if not any(pod.adopted for pod in self._view.live_pods_of(key).values()):
            return None
        record, members = self._view.jobs.get(key), self._steps.members_of(key)
        name = key.split("/")[1]
        if record and record.fault:
            return StopOrder(reason=UNREADABLE, message=f"PodGroup {name}: {record.fault}.")
        if len(members.live) == len(members.outside) or (
            record and record.adopted and not record.finished
        ):
            return None
        self._context.tenancy.policy(key.split("/")[0])
        group = record.raw if record else self._view.other_groups.get(key)
        if group and FORMAT in marks(group) and not (record and record.adopted):
            return StopOrder(reason="PodGroupTaken", message=f"PodGroup {name} is a Muster job's.")
        if group and "deletionTimestamp" in group["metadata"]:
            return StopOrder(
                reason="PodGroupNotFound", message=f"PodGroup {name} is being deleted."
            )
        pod = members.live[0]
        owner = await self._steps.spec_reader.owner_of(pod.raw)
        named = named_group(pod.raw["metadata"])
        if named != name and not pod.place:
            if named:
                return StopOrder(
                    reason="InvalidGang", message=f"{named!r} is no name for a PodGroup."
                )
            if gang := _gang_name(pod, owner):
                await self._enrol(pod, gang)
                return None
        if named and not group and (obstacle := self._await_group(key, members, owner)):
            return obstacle
        spec = await self._steps.spec_reader.read(key, group, members)
        await open_record(self._context, key, group, members, spec, lone=not named)
        # Waking a gang starts its workflow. A lone pod needs no look until it gets an offer, unless
        # it has changed meanwhile.
        changed = self._steps.members_of(key).pods != members.pods
        self.waker.pod_changed(key, bool(named) or changed)
        return None

    def _await_group(self, key: str, members: GangMembers, owner: Json | None) -> StopOrder | None:
        """Muster makes a missing PodGroup only if annotations say what it would."""
        pod, name = members.live[0].raw, key.split("/")[1]
        if gives_size(marks(pod) | marks(owner)):
            if name == name_after(controller_of(pod) or pod["metadata"]):
                return None
            # It may be the next object of the same `kubectl create`.
            since = self._missing_since.setdefault(key, time.monotonic())
            if (left := since + _GROUP_PATIENCE_SECONDS - time.monotonic()) <= 0:
                return None
            self._after(key, left)
        return StopOrder(reason="PodGroupNotFound", message=f"There is no PodGroup {name} yet.")

    async def _enrol(self, pod: JobPod, gang: str) -> None:
        """Name the group on the pod, as Volcano does, so that every replica can tell."""
        metadata = {"uid": pod.uid, "annotations": {GROUP_KEYS[0]: gang}}
        namespace = pod.raw["metadata"]["namespace"]
        await self._context.kube.patch(kinds.POD, namespace, pod.name, {"metadata": metadata})

    def _after(self, key: str, seconds: float) -> None:
        def ring() -> None:
            del self._timers[key]
            self.group_changed(key)
            self.waker.pod_changed(key, True)

        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, ring)

    async def _signal(self, record: JobRecord, wake: Wake) -> None:
        if not record.adopted:
            return await self._signal_job(record, wake)
        indexed = self._context.search_attributes
        ticket = Ticket(key=record.key, uid=record.uid, mode=record.mode, search_attributes=indexed)
        turn = AdoptedStepInput(ticket=ticket, pods_version=wake.pods_version)
        if not record.owner.workflow_id:
            return await self._serve_lone_pod(turn)
        try:
            await self._context.temporal.start_workflow(
                "PodGang",
                turn,
                id=record.owner.workflow_id,
                task_queue=self._task_queue,
                start_signal=WAKE_SIGNAL,
                start_signal_args=[wake],
                static_summary=f"Another controller's pods in {record.namespace}",
                rpc_timeout=RPC_TIMEOUT,
            )
        except RPCError as error:
            raise Unavailable(str(error)) from error
        return None

    async def _serve_lone_pod(self, turn: AdoptedStepInput) -> None:
        step: Step | None = Step.MONITOR
        try:
            while step:
                progress = await self._steps.by_name[step](turn)
                step = progress.step
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, ApplicationError):
                log.exception("cannot serve %s", turn.ticket.key)
            elif error.type == JOB_ENDED:
                return
            raise Unavailable(str(error)) from error
        if progress.again_at:
            self._after(turn.ticket.key, progress.again_at - time.time())


def _gang_name(pod: JobPod, owner: Json | None) -> str | None:
    """The group that annotations put a pod in, when it names none itself."""
    if owner and (named := named_group(owner["metadata"])):
        return named
    controller = controller_of(pod.raw)
    return (
        name_after(controller) if controller and gives_size(marks(pod.raw) | marks(owner)) else None
    )


def _inputs_of(record: JobRecord) -> tuple[object, ...]:
    others = {k: v for k, v in marks(record.raw).items() if not k.startswith("muster.sh/")}
    return record.raw.get("spec"), others, record.deleting
