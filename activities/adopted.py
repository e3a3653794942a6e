"""An adopted gang's steps. Each starts from the record and the pods, so any may run again.

A workflow calls them as activities. For a lone pod, the leader calls them itself.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from temporalio import activity

from activities.context import Context, heartbeating, not_yet
from activities.devices.binder import (
    DEVICE_PATIENCE_SECONDS,
    DeviceBinder,
    DeviceError,
    grant_mark,
    not_allocated,
)
from activities.payloads import AdoptedStepInput, Progress
from activities.podgroups.offers import offer_suits
from activities.pods.adopted import bind_pod, stop_pod
from activities.validation.adopted_spec import AdoptedSpecReader
from activities.volumes.binder import (
    BIND_PATIENCE_SECONDS,
    VolumeBinder,
    VolumeError,
    claims_of,
    not_bound,
)
from muster.models.status import JobStatus
from muster.values.base import Json
from scheduler.adoption.members import GangMembers, slot_of
from scheduler.adoption.reconciler import AdoptedReconciler
from scheduler.concurrency import map_concurrently
from scheduler.core.model.plan import Place, Slot
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.protocol import Step
from scheduler.records.pods import JobPod
from scheduler.records.record import Edit, JobRecord

_CATCH_UP_SECONDS = 2.0
_TRIES_BEFORE_LASTING = 5

Act = Callable[[AdoptedReconciler, JobRecord], None]


class AdoptedSteps:
    """The activities that monitor, admit, bind and preempt another controller's pods."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._pods = context.view.watches[kinds.POD]
        self._nodes = context.view.objects[kinds.NODE]
        self.spec_reader = AdoptedSpecReader(context)
        self.by_name: dict[Step, Callable[[AdoptedStepInput], Awaitable[Progress]]] = {
            Step.MONITOR: self.monitor_adopted,
            Step.ADMIT: self.admit_adopted,
            Step.BIND: self.bind_adopted,
            Step.PREEMPT: self.preempt_adopted,
        }
        self.activities = list(self.by_name.values())

    @activity.defn(name="monitor_adopted")
    async def monitor_adopted(self, step_input: AdoptedStepInput) -> Progress:
        """Bring the record's demand and status in line with the pods."""
        return await self._reconcile(step_input, await self._known(step_input))

    @activity.defn(name="admit_adopted")
    async def admit_adopted(self, step_input: AdoptedStepInput) -> Progress:
        """Claim the current leader's offer, and name the pod that takes each of its slots."""
        context = self._context
        checked = await context.read(step_input.ticket)
        epoch = await context.election.current_epoch()
        if checked.allocation.offered and checked.allocation.epoch != epoch:
            # The new leader renews or revokes an old one's offer.
            progress = await self._reconcile(step_input, checked)
            if progress.step is Step.ADMIT:
                progress.step = None
            return progress
        suits = bool(checked.allocation.offered) and await offer_suits(context.view, checked)

        def answer(reconciler: AdoptedReconciler, record: JobRecord) -> None:
            if record.allocation == checked.allocation:
                (reconciler.claim if suits else reconciler.decline)()

        return await self._reconcile(step_input, checked, answer)

    @activity.defn(name="bind_adopted")
    async def bind_adopted(self, step_input: AdoptedStepInput) -> Progress:
        """Bind each pod that was given a slot.

        After a lasting failure those slots are given up, or the whole gang is rolled back.
        """
        async with heartbeating():
            record, failed = await self._known(step_input), dict[Slot, str]()
            if waiting := await self._await_volumes(step_input, record):
                return waiting
            for tried in range(_TRIES_BEFORE_LASTING):
                # Read the pods before the record. Whoever withdraws a slot changes the record and
                # then the pod, so either this read shows the withdrawal, or the bind fails on a
                # changed pod.
                members = await self._current_members(step_input, record)
                record = await self._context.read(step_input.ticket)
                errors = await self._bind(record, members)
                failed = {slot: text for slot, (text, _) in errors.items()}
                if not (errors and all(passing for _, passing in errors.values())):
                    break
                await asyncio.sleep(0.1 * 2**tried)
        seats = record.adoption.seats

        def give_up(reconciler: AdoptedReconciler, current: JobRecord) -> None:
            if failed and current.adoption.seats == seats:
                reconciler.set_back(set(failed), "BindFailed", next(iter(failed.values())))

        return await self._reconcile(step_input, record, give_up)

    @activity.defn(name="preempt_adopted")
    async def preempt_adopted(self, step_input: AdoptedStepInput) -> Progress:
        """Stop the ordered pods with their grace period. Their owner replaces them."""
        async with heartbeating():
            record = await self._context.read(step_input.ticket)
            members = await self._current_members(step_input, record)
            slots = set(record.allocation.draining)
            pods = members.bound | _seated(record, members)
            versions = await map_concurrently(
                lambda pod: stop_pod(self._context.kube, record, pod),
                [pods[slot] for slot in slots & pods.keys()],
            )
        fence = max([members.version, *versions])

        def hand_over(reconciler: AdoptedReconciler, current: JobRecord) -> None:
            # A call that runs late may meet a later order for slots with the same numbers.
            if current.allocation.number == record.allocation.number:
                reconciler.hand_over(slots, fence)

        return await self._reconcile(
            AdoptedStepInput(ticket=step_input.ticket, pods_version=fence), record, hand_over
        )

    def members_of(self, key: str) -> GangMembers:
        return GangMembers(self._context.view.pods_of(key).values(), self._pods.newest)

    async def is_behind(self, record: JobRecord) -> bool:
        """Whether a look at the gang would change anything. It writes nothing."""
        members = self.members_of(record.key)
        spec = await self.spec_reader.read(record.key, record.raw, members)
        reconciler = AdoptedReconciler(record, members, spec, time.time())
        return bool(reconciler.conclude() or reconciler.step or reconciler.again_at)

    async def _known(self, step_input: AdoptedStepInput) -> JobRecord:
        cached = self._context.view.jobs.get(step_input.ticket.key)
        if cached and cached.uid == step_input.ticket.uid and not cached.finished:
            return cached
        return await self._context.read(step_input.ticket)

    async def _current_members(
        self, step_input: AdoptedStepInput, record: JobRecord
    ) -> GangMembers:
        needed = max(step_input.pods_version, record.adoption.seen_pods, record.allocation.fence)
        if not await self._pods.reach(needed, _CATCH_UP_SECONDS):
            raise not_yet("this replica's view of pods is behind")
        members = self.members_of(record.key)
        members.version = max(members.version, needed)
        return members

    async def _reconcile(
        self, step_input: AdoptedStepInput, known: JobRecord, act: Act | None = None
    ) -> Progress:
        members = await self._current_members(step_input, known)
        spec = await self.spec_reader.read(known.key, known.raw, members)
        reconcilers: list[AdoptedReconciler] = []

        def change(record: JobRecord) -> Edit | None:
            respecified = record.raw.get("spec") != known.raw.get("spec")
            if respecified or record.adoption.seen_pods > members.version:
                raise not_yet("the gang changed meanwhile")
            reconcilers.append(reconciler := AdoptedReconciler(record, members, spec, time.time()))
            if act:
                act(reconciler, record)
            return reconciler.conclude()

        await self._context.update(step_input.ticket, change)
        reconciler = reconcilers[-1]
        return Progress(
            status=reconciler.status if reconciler.status.phase.final else _brief(reconciler),
            step=reconciler.step,
            again_at=reconciler.again_at,
        )

    async def _await_volumes(
        self, step_input: AdoptedStepInput, record: JobRecord
    ) -> Progress | None:
        """Returns None once every claim is bound or allocated, and the pods can be bound.

        It never waits, since the leader runs it for all lone pods. It asks to be called again.
        """
        seated = _seated(record, await self._current_members(step_input, record))
        placed: list[tuple[Json, Json]] = []
        places: list[tuple[Json, Place]] = []
        for slot, pod in seated.items():
            place = None if pod.place else record.allocation.active.get(slot)
            if place and (node := self._nodes.get(f"/{place.node}")):
                placed.append((pod.raw, node))
                places.append((pod.raw, place))
        binder = VolumeBinder(self._context.kube, record.namespace, placed)
        grant = grant_mark(record.key, record.adoption.seated_at)
        waited = time.time() - record.adoption.seated_at
        devices = DeviceBinder(self._context, record.namespace, grant, places, waited)
        try:
            if pending := await binder.advance():
                if waited > BIND_PATIENCE_SECONDS:
                    raise VolumeError(not_bound(pending, waited))
            elif not (pending := await devices.advance()):
                return None
            elif waited > DEVICE_PATIENCE_SECONDS + BIND_PATIENCE_SECONDS * any(
                any(claims_of(pod)) for pod, _ in places
            ):
                raise DeviceError(not_allocated(pending, waited))
        except (VolumeError, DeviceError) as error:
            reason = "DeviceUnavailable" if isinstance(error, DeviceError) else "VolumeUnavailable"
            cause = str(error)

            def give_up(reconciler: AdoptedReconciler, current: JobRecord) -> None:
                if current.adoption.seats == record.adoption.seats:
                    reconciler.set_back(set(seated), reason, cause)

            return await self._reconcile(step_input, record, give_up)
        progress = await self._reconcile(step_input, record)
        if progress.step is Step.BIND:
            progress.step, progress.again_at = None, time.time() + min(0.2 + waited / 2, 10)
        return progress

    async def _bind(self, record: JobRecord, members: GangMembers) -> dict[Slot, tuple[str, bool]]:
        """Returns what went wrong by slot, and whether it may pass."""
        context, seated = self._context, _seated(record, members)
        intact = len(seated) == len(record.adoption.seats) and not record.allocation.draining
        if not intact or any(pod.deleting and not pod.place for pod in seated.values()):
            return {}  # The reconciler decides what becomes of the rest.
        unbound = [(slot, pod) for slot, pod in seated.items() if not pod.place]
        errors: dict[Slot, tuple[str, bool]] = {}

        async def bind(seat: tuple[Slot, JobPod]) -> None:
            slot, pod = seat
            try:
                await bind_pod(context.kube, context.view, record, slot, pod)
            except ApiError as error:
                if error.code == 404:
                    return
                node = record.allocation.active[slot].node
                text = f"Binding pod {pod.name} to node {node} failed: {error}"
                errors[slot] = text, error.transient or error.code == 409

        await map_concurrently(bind, unbound)
        # A binding's reply has no version, so wait for the view to show it.
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        waiting = [pod for slot, pod in unbound if slot not in errors]
        while waiting and (left := deadline - time.monotonic()) > 0:
            now = context.view.pods_of(record.key).get(waiting[-1].name)
            if now and now.uid == waiting[-1].uid and not now.place:
                await self._pods.reach(self._pods.version + 1, left)
            else:
                waiting.pop()
        return errors


def _seated(record: JobRecord, members: GangMembers) -> dict[Slot, JobPod]:
    seats = record.adoption.seats.items()
    return {
        slot_of(seat): members.by_seat_id[uid] for seat, uid in seats if uid in members.by_seat_id
    }


def _brief(reconciler: AdoptedReconciler) -> JobStatus:
    """The status without its timeline, which would bloat the history and is on the record."""
    return reconciler.status.model_copy(update={"timeline": []})
