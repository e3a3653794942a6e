"""The referee again, with every decision stored on a record and read back through `Mirror`."""

from muster.models.status import JobStatus, Phase
from scheduler.core import scheduling_view
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.protocol import SchedulingRequest, StopOrder
from scheduler.records import record
from scheduler.records.allocation import Allocation
from scheduler.records.record import Edit, JobRecord
from tests.core.referee import Referee

_ORDER = StopOrder(reason="Preempted", message="")


class StoredReferee(Referee):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.mirror, self.allocations, self.stored = Mirror(self.core), {}, {}

    def tell(self, work):
        allocation = self.allocations.get(work.name, Allocation())
        if work.done:
            allocation = allocation.released(set(allocation.active), 0).stopped(self.now)
        if not work.leaving:
            allocation = allocation.released(set(allocation.draining), 0).changed(
                draining_since=None
            )
            if allocation.stopping and not work.done:
                allocation = allocation.cleared()
        self.allocations[work.name] = allocation
        self._store(work, allocation)
        standing = self.core.standing(work.gang.key)
        assert (standing.members, standing.leaving) == (work.members, work.leaving)
        work.hold = {slot: at for slot, at in work.hold.items() if slot in standing.hold}

    def forget(self, work):
        self.mirror.update([], [JobSnapshot(work.gang.key, None, [])])

    def _store(self, work, allocation):
        if work.name not in self.stored:
            self.stored[work.name] = Edit(
                request=SchedulingRequest(submitted_at=work.at),
                status=JobStatus(name=work.name, namespace=work.namespace, phase=Phase.QUEUED),
                gang=scheduling_view(work.job),
            ).annotations() | {record.MODE: "muster", record.SUBMITTER: work.user}
        annotations = self.stored[work.name] | Edit(allocation=allocation).annotations()
        if annotations != self.stored[work.name]:
            self.stored[work.name] = annotations
            metadata = {"name": work.name, "namespace": work.namespace, "uid": work.name}
            stored = JobRecord({"metadata": metadata | {"annotations": annotations}})
            self.mirror.update([], [JobSnapshot(work.gang.key, stored, [])])

    def _grant(self, work, grant):
        super()._grant(work, grant)
        offered = self.allocations[work.name].with_offer(grant.members, self.now)
        self.allocations[work.name] = offered.with_claim()

    def _hold(self, work, hold):
        self.allocations[work.name] = self.allocations[work.name].with_hold(hold.members, self.now)
        super()._hold(work, hold)

    def _stop(self, work, slots):
        self.allocations[work.name] = self.allocations[work.name].with_eviction(
            slots, _ORDER, self.now
        )
        super()._stop(work, slots)
