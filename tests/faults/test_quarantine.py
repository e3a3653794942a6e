"""What the core is told of jobs that are set aside, or that failed to start."""

from muster.models.status import JobStatus
from scheduler.core import Hold, scheduling_view
from scheduler.core.model.plan import Place, Slot
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.live.quarantine import UNRESTRICTED, Operation, Quarantine
from scheduler.protocol import SchedulingRequest
from scheduler.records.allocation import Allocation
from scheduler.records.record import MODE, Edit, JobRecord
from tests.core.builders import Core, job, nodes

WHOLE_NODE = {Slot("main", 0): Place("n1")}


def tell(core, spec, allocation, restrictions=UNRESTRICTED, **request):
    status = JobStatus(name=spec.name, namespace="default", phase="Queued")
    edit = Edit(
        allocation, SchedulingRequest(submitted_at=0, **request), status, scheduling_view(spec)
    )
    metadata = {"name": spec.name, "namespace": "default", "uid": "1"}
    record = JobRecord(
        {"metadata": metadata | {"annotations": {MODE: "muster", **edit.annotations()}}}
    )
    Mirror(core).update([], [JobSnapshot(record.key, record, [], restrictions)])


def test_three_jobs_speak_for_their_namespace_on_every_replica():
    leader, follower = Quarantine(len), Quarantine(len)
    for count, name in enumerate("abc", 1):
        leader.refuse(f"lab/{name}", Operation.START, "no")
        follower.load(leader.dump())
        assert not follower.restrictions(f"lab/{name}").may_start
        assert follower.restrictions("lab/other").may_start is (count < 3)
    assert follower.restrictions("lab/other").may_stop
    assert follower.restrictions("else/a") == UNRESTRICTED
    leader.lift("lab/a", Operation.START)
    follower.load(leader.dump())
    assert follower.restrictions("lab/a") == UNRESTRICTED
    follower.load("spoilt")
    assert follower.refusals == {}


def test_an_offer_that_may_still_land_keeps_its_room():
    core, quarantine = Core(*nodes(1), job("next", cpu=4, at=1)), Quarantine(len)
    quarantine.await_answer("default/late", Allocation().with_offer(WHOLE_NODE, 0))
    tell(core, job("late", cpu=4), Allocation(), quarantine.restrictions("default/late"))
    assert core.grants() == {}
    quarantine.answered("default/late")
    quarantine.refuse("default/late", Operation.RECORD, "no")
    tell(core, job("late", cpu=4), Allocation(), quarantine.restrictions("default/late"))
    assert core.grants() == {"next": ["n1"]}


def test_a_hold_outlasts_a_slow_write_but_not_a_refusal():
    core, quarantine = Core(*nodes(1), job("next", cpu=4, at=1)), Quarantine(len)
    holder, held = job("holder", cpu=4), Allocation().with_hold(WHOLE_NODE, 0)
    quarantine.await_answer("default/other", None)
    tell(core, holder, held, quarantine.restrictions("default/holder"))
    assert core.grants() == {}
    quarantine.refuse("default/holder", Operation.START, "no")
    tell(core, holder, held, quarantine.restrictions("default/holder"))
    assert core.grants() == {"next": ["n1"]}


def test_a_start_that_failed_for_no_known_cause_evicts_again_only_much_later():
    def evicts(now, setbacks):
        core = Core(*nodes(1))
        core.add(job("victim", cpu=4), members=WHOLE_NODE)
        tell(core, job("urgent", cpu=4, priority=9), Allocation(evicted_at=100), setbacks=setbacks)
        return any(isinstance(each, Hold) for each in core.schedule(now).decisions)

    assert evicts(now=101, setbacks=0) and evicts(now=700, setbacks=1)
    assert not evicts(now=699, setbacks=1) and not evicts(now=700, setbacks=2)
