"""Brings an adopted gang's record in line with its pods, and says which step is due."""

from collections import Counter
from datetime import UTC, datetime

from muster.models import timeline
from muster.models.job import Job
from muster.models.status import Counts, Phase
from scheduler.adoption.demand import Need
from scheduler.adoption.members import GangMembers, Shapes, seat_id, seat_of, slot_of
from scheduler.adoption.spec import AdoptedSpec
from scheduler.compression import pack
from scheduler.core import scheduling_view
from scheduler.core.model.plan import Slot
from scheduler.protocol import EVICTION_REASONS, WAITING, Fate, Step, StopOrder
from scheduler.records.pods import JobPod
from scheduler.records.record import Edit, JobRecord

WAITING_FOR_PODS = "WaitingForPods"

_LARGEST_GANG_BYTES = 96 * 1024
_TIME_TO_REPLACE = 600.0
"""Longer than the Job controller's longest back-off."""
_NODES_TO_AVOID = 16
# How long a gang with no pods waits for its owner to make more.
_LINGER_AFTER_SUCCESS, _LINGER = 2.0, 90.0


class AdoptedReconciler:
    """A draft of the record's next version. Call what applies, then `conclude`."""

    def __init__(
        self, record: JobRecord, members: GangMembers, spec: AdoptedSpec, now: float
    ) -> None:
        self._record, self._members, self._spec, self._now = record, members, spec, now
        self._allocation = record.allocation
        self._adoption = record.adoption.model_copy(deep=True)
        self._request = record.request.model_copy(deep=True)
        self.status = record.status.model_copy(deep=True)
        self.step: Step | None = None
        self.again_at: float | None = None
        self._follow_pods()

    def claim(self) -> None:
        """Give the offered slots to the oldest waiting pods, or decline if too few are left."""
        allocation, adoption = self._allocation, self._adoption
        shapes = self._shapes()
        need = self._need(shapes)
        if adoption.seats or allocation.stopping:
            return None
        queues = {task: iter(pods) for task, pods in shapes.waiting.items()}
        seated = {
            slot: pod
            for slot in sorted(allocation.offered)
            if (pod := next(queues.get(slot.task, iter(())), None))
        }
        slots = [*allocation.active, *seated]
        whole = len(slots) >= need.minimum and all(
            sum(slot.task == task for slot in slots) >= wanted.minimum
            for task, wanted in need.demand.items()
        )
        if not (seated and whole and self._eligible(need)):
            return self.decline()
        self.status.attempts += not allocation.active
        offered = {slot: allocation.offered[slot] for slot in seated}
        self._allocation = allocation.changed(offered=offered).with_claim()
        adoption.seated_at = self._now
        adoption.seats = {seat_of(slot): seat_id(pod.uid) for slot, pod in seated.items()}
        return None

    def decline(self) -> None:
        self._allocation = self._allocation.without_offer()

    def set_back(self, failed: set[Slot], reason: str, message: str) -> None:
        """Give up these slots. If that leaves the gang short, undo the bind that they were in."""
        allocation, adoption = self._allocation, self._adoption
        failed &= allocation.active.keys()
        if not failed:
            return
        nodes = [allocation.active[slot].node for slot in sorted(failed)]
        self._request.avoid = list(dict.fromkeys(nodes + self._request.avoid))[:_NODES_TO_AVOID]
        adoption.setbacks += 1
        adoption.not_before = self._now + min(2.0 ** min(adoption.setbacks - 1, 6), 60)
        if self._short(len(allocation.active) - len(failed)):
            starting = self.status.phase is not Phase.RUNNING
            failed |= allocation.active.keys() if starting else set(map(slot_of, adoption.seats))
        order = StopOrder(reason=reason, message=message[:1000])
        self._allocation = allocation.with_eviction(failed, order, self._now)

    def hand_over(self, slots: set[Slot], fence: int) -> None:
        """Give up the slots of pods that were told to stop. Each pod counts until it has gone."""
        allocation, adoption = self._allocation, self._adoption
        slots &= allocation.draining.keys()
        if slots and (order := allocation.order):
            self.status.preemptions += allocation.stopping and order.reason in EVICTION_REASONS
            if order.reason in EVICTION_REASONS and not allocation.stopping:
                had = Counter(slot.task for slot in (*allocation.active, *allocation.draining))
                adoption.expected = dict(had | Counter(adoption.expected))
                adoption.expected_until = self._now + _TIME_TO_REPLACE
            phase = Phase.STOPPING if allocation.stopping else self.status.phase
            self._enter(phase, order.reason, order.message)
        self._allocation = allocation.released(slots, fence)
        adoption.seats = {s: uid for s, uid in adoption.seats.items() if slot_of(s) not in slots}
        adoption.seen_pods = max(adoption.seen_pods, fence)

    def conclude(self) -> Edit | None:
        """Returns None if the record is right as it is."""
        record, members, adoption = self._record, self._members, self._adoption
        shapes = self._shapes()
        need = self._need(shapes)
        gang, refusal = self._gang(need), self._spec.refusal
        if len(pack(gang)) > _LARGEST_GANG_BYTES:
            cause = f"Its pods have {len(gang.tasks)} shapes, too many to store on a PodGroup."
            gang, refusal = record.gang, StopOrder(reason="TooManyShapes", message=cause)
        else:
            self._request.demand, self._request.minimum = need.demand, need.minimum
        self._request.eligible = self._eligible(need) and not refusal
        self._request.preemptions = self.status.preemptions
        self._request.setbacks = adoption.setbacks
        self.status.queue, self.status.priority = gang.queue, gang.priority
        if not refusal:
            self.status.run_limit = self._spec.run_limit
        self.status.warnings = [*self._spec.warnings, *shapes.refused[:3]]
        self._choose_step()
        self._describe(need, shapes, refusal)
        adoption.lsf = self._spec.lsf or (adoption.lsf and not members.live)
        if adoption.not_before > self._now:
            self.again_at = adoption.not_before
        self._await_replacements(need)
        allocation = self._allocation
        if self.status.phase.final:
            allocation = allocation.cleared().changed(fence=max(allocation.fence, members.version))
        edit = Edit(allocation, self._request, self.status, gang, adoption=adoption)
        if not (allocation.offered or allocation.draining):
            edit.applied = allocation.number
        if all(record.annotations.get(name) == text for name, text in edit.annotations().items()):
            return None
        adoption.seen_pods = max(adoption.seen_pods, members.version)
        return edit

    def _await_replacements(self, need: Need) -> None:
        """Stop expecting evicted pods once their owner has made new ones, or seems not to."""
        adoption, until = self._adoption, self._adoption.expected_until
        sizes = Counter({task: len(wanted.slots) for task, wanted in need.demand.items()})
        if (
            until
            and self._now < until
            and self._members.live
            and Counter(adoption.expected) - sizes
        ):
            self.again_at = min(until, self.again_at or until)
        else:
            adoption.expected = adoption.expected_until = None

    def _follow_pods(self) -> None:
        members, adoption = self._members, self._adoption
        adoption.succeeded = max(adoption.succeeded, len(members.succeeded))
        self._settle_seats()
        rejected = [
            pod
            for pod in members.pods
            if pod.fate is Fate.REJECTED and self._fills_its_slot(pod) and self._is_new(pod)
        ]
        if rejected:
            pod = rejected[0]
            cause = f"Node {pod.place and pod.place.node} rejected pod {pod.name}: {pod.problem}"
            self.set_back({pod.slot for pod in rejected}, "PodRejected", cause)
        allocation, seats = self._allocation, set(map(slot_of, adoption.seats))
        if ended := allocation.active.keys() - members.bound.keys() - seats:
            allocation = allocation.released(ended, members.version)
        if allocation.stopping and not (allocation.draining or members.leaving):
            allocation = allocation.cleared()
        # Pods outlive a PodGroup that their owner replaces, and the new record takes them in.
        if found := members.bound.keys() - allocation.active.keys() - allocation.draining.keys():
            places = {slot: place for slot in found if (place := members.bound[slot].place)}
            if not allocation.stopping:
                allocation = allocation.changed(
                    active=allocation.active | places,
                    offered={} if found & allocation.offered.keys() else allocation.offered,
                    claimed=True,
                    started_at=allocation.started_at or self._now,
                )
        if not (allocation.members or allocation.draining or allocation.stopping):
            allocation = allocation.changed(claimed=False, started_at=None)
        if not (allocation.draining or members.leaving):
            allocation = allocation.changed(draining_since=None)
        self._allocation = allocation

    def _settle_seats(self) -> None:
        adoption = self._adoption
        pods = {slot_of(s): self._members.by_seat_id.get(uid) for s, uid in adoption.seats.items()}
        if all(pod and pod.place for pod in pods.values()):
            adoption.seats = {}
        elif lost := {s for s, pod in pods.items() if not (pod and (pod.place or _waits(pod)))}:
            self.set_back(lost, "PodLost", "A pod was deleted while its gang was being bound.")

    def _fills_its_slot(self, pod: JobPod) -> bool:
        """Slot numbers are used again, so an ended pod may be an earlier holder of this one."""
        seated = self._adoption.seats.get(seat_of(pod.slot)) in (None, seat_id(pod.uid))
        same_place = self._allocation.active.get(pod.slot) == pod.place
        return seated and same_place and pod.slot not in self._members.bound

    def _is_new(self, pod: JobPod) -> bool:
        return int(pod.raw["metadata"]["resourceVersion"]) > self._record.adoption.seen_pods

    def _short(self, count: int) -> bool:
        elsewhere = self._adoption.succeeded + len(self._members.outside)
        return count + elsewhere < self._spec.minimum

    def _shapes(self) -> Shapes:
        allocation = self._allocation
        slots = (
            *allocation.members,
            *allocation.draining,
            *allocation.hold,
            *self._members.leaving,
        )
        used = {slot.task for slot in slots}
        kept = [task for task in self._record.gang.tasks if task.name in used]
        return Shapes(self._members, self._spec, kept)

    def _need(self, shapes: Shapes) -> Need:
        seated, succeeded = set(self._adoption.seats.values()), self._adoption.succeeded
        return Need(self._members, self._spec, shapes, self._allocation, seated, succeeded)

    def _eligible(self, need: Need) -> bool:
        blocked = need.shortfall or self._spec.refusal or self._record.deleting
        return not blocked and self._now >= self._adoption.not_before

    def _gang(self, need: Need) -> Job:
        """A gang that has room keeps its queue and priority, even if its annotations change."""
        stored = self._record.gang
        keeps = stored.tasks and (self._allocation.members or self._allocation.draining)
        job = stored if keeps else self._spec.job
        parts = {"tasks": need.tasks(), "min_available": self._spec.minimum}
        return scheduling_view(job.model_copy(update=parts))

    def _choose_step(self) -> None:
        if self._allocation.draining:
            self.step = Step.PREEMPT
        elif self._adoption.seats:
            self.step = Step.BIND
        elif self._allocation.offered:
            self.step = Step.ADMIT

    def _describe(self, need: Need, shapes: Shapes, refusal: StopOrder | None) -> None:
        members, status, allocation = self._members, self.status, self._allocation
        adoption, order = self._adoption, allocation.order
        running, failed = members.count(Fate.RUNNING), members.count(Fate.FAILED, Fate.REJECTED)
        total = len(members.live) + adoption.succeeded + failed
        status.pods = Counts(
            total=total, running=running, succeeded=adoption.succeeded, failed=failed
        )
        empty = not (members.live or members.leaving or self.step)
        adoption.empty_since = (adoption.empty_since or self._now) if empty else None
        if (empty or self._record.deleting) and self._end():
            return
        if allocation.stopping and order:
            self._enter(Phase.STOPPING, order.reason, order.message)
        elif allocation.active:
            self._describe_running(need)
        elif refusal:
            self._enter(Phase.QUEUED, refusal.reason, refusal.message)
        elif empty or (members.leaving and not members.live):
            pass  # Leave the status as it is until the owner makes new pods, or does not.
        elif need.shortfall and shapes.refused:
            self._enter(Phase.QUEUED, "UnsupportedPod", shapes.refused[0])
        elif self._now < adoption.not_before:
            self._enter(Phase.QUEUED, status.reason, status.message)
        elif need.shortfall:
            self._enter(Phase.QUEUED, WAITING_FOR_PODS, need.shortfall)
        else:
            self._enter(Phase.QUEUED, *WAITING)

    def _describe_running(self, need: Need) -> None:
        status, pods = self.status, self._members.bound.values()
        started = sum(pod.fate is Fate.RUNNING for pod in pods)
        phase = status.phase if status.phase is Phase.RUNNING else Phase.ADMITTED
        if started >= min(need.minimum, len(self._allocation.active)):
            phase = Phase.RUNNING
            status.started_at = status.started_at or self._time
            if self._now >= self._adoption.not_before and started == need.size:
                self._adoption.setbacks, self._request.avoid = 0, []
        if stuck := next((pod for pod in pods if pod.problem), None):
            self._enter(phase, stuck.problem.split(":")[0], f"Pod {stuck.name}: {stuck.problem}")
        elif phase is Phase.RUNNING:
            message = f"{status.pods.running} of {len(self._members.live)} pods are running."
            self._enter(phase, "Running", f"{message} {need.shortfall or ''}".strip())
        else:
            self._enter(phase, "Admitted", "Its pods are starting.")

    def _end(self) -> bool:
        """End the job, if its owner has had the time to make more pods."""
        record, members, status = self._record, self._members, self.status
        if self.step or (record.deleting and record.adoption.seats):
            # Wait until every replica has seen its last bind.
            self.step = self.step or Step.MONITOR
            return False
        last = members.pods[-1] if members.pods else None
        went_well = not members.live and status.pods.succeeded >= self._spec.minimum
        went_well = went_well and not (last and last.fate in (Fate.FAILED, Fate.REJECTED))
        linger = (
            0.0 if not record.owner.workflow_id else _LINGER_AFTER_SUCCESS if went_well else _LINGER
        )
        due = (self._adoption.empty_since or self._now) + linger
        if self._now < due and not record.deleting:
            self.again_at = due
            if not went_well:
                self._enter(
                    Phase.QUEUED, WAITING_FOR_PODS, "Its owner has yet to replace its pods."
                )
            return False
        if went_well:
            self._enter(Phase.SUCCEEDED, "Completed", "Its pods succeeded.")
        elif members.live:
            self._enter(Phase.CANCELLED, "Deleted", "Its PodGroup was deleted; its pods remain.")
        elif failed := [pod for pod in members.pods if pod.fate in (Fate.FAILED, Fate.REJECTED)]:
            self._enter(Phase.FAILED, "PodFailed", f"Pod {failed[-1].name} failed.")
        elif status.phase is Phase.STOPPING:
            self._enter(Phase.CANCELLED, status.reason, status.message)
        else:
            self._enter(Phase.CANCELLED, "Deleted", "Its pods were deleted.")
        if status.phase is not Phase.CANCELLED:
            status.started_at = status.started_at or self._time
        status.finished_at = self._time
        return True

    @property
    def _time(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    def _enter(self, phase: Phase, reason: str, message: str) -> None:
        timeline.enter(self.status, self._time, phase, reason, message)


def _waits(pod: JobPod) -> bool:
    return pod.alive and not pod.deleting
