"""A pass that does not end holds up no question."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from muster.models.advice import Verdict
from orchestrator.backend.advice.shadow_runner import ShadowRunner
from scheduler.core import Config, Scheduler, gang_of
from scheduler.core.actions.allocate import Allocate
from scheduler.core.whatif.dry_run import dry_run
from scheduler.kube import kinds
from scheduler.live.loop import SchedulerLoop
from scheduler.live.view import ClusterView
from tests.core.builders import Core, job, node
from tests.live.test_drafts import record


def stored(obj, version):
    obj["metadata"] |= {"uid": obj["metadata"]["name"], "resourceVersion": str(version)}
    del obj["metadata"]["namespace"]
    return obj


@pytest.fixture
def go_on():
    event = threading.Event()
    yield event
    event.set()


async def test_a_query_is_answered_once_and_from_the_latest_state(go_on):
    view, calls = ClusterView(None, Scheduler(Config())), []
    view.ready.set()

    def cordoned(core):
        calls.append(core)
        return [each.cordoned for each in core.nodes()]

    view.watches[kinds.NODE].offer(stored(node("n1"), 1))
    assert await view.query(cordoned) == [False]
    long_pass = asyncio.create_task(view.ask(lambda core: go_on.wait()))
    await asyncio.sleep(0)
    view.watches[kinds.NODE].offer(stored(node("n1", unschedulable=True), 2))
    assert await view.query(cordoned) == [True]
    with pytest.raises(ZeroDivisionError):
        await view.query(lambda core: 1 / 0)
    assert not long_pass.done()
    go_on.set()
    assert await view.ask(cordoned) == [True]
    assert len(calls) == 3


class Stall:
    """An action that does not return for the jobs named slow."""

    def __init__(self, name, go_on):
        self.name, self.go_on, self.stalls = name, go_on, 0

    def attempt(self, cycle, turn):
        if "slow" in turn.job.key:
            self.stalls += 1
            self.go_on.wait()
        return False


def asking(runner, snapshot, new):
    gang = gang_of(new)

    def question(shadow):
        return dry_run(shadow, snapshot, gang).verdict, shadow.left_out

    return asyncio.create_task(runner.run(snapshot, question, gang.key))


@pytest.mark.parametrize(("action", "slow_jobs"), [("preempt", 6), ("plugin", 1)])
async def test_a_dry_run_leaves_out_the_turns_that_do_not_end(go_on, action, slow_jobs):
    stall = Stall(action, go_on)
    waiting = [job(f"slow{n}", cpu=5 + n) for n in range(slow_jobs)]
    snapshot = Core(node("n1"), *waiting, actions=(stall, Allocate())).snapshot(0)
    runner = ShadowRunner("test", {}, 10)
    assert await asking(runner, snapshot, job("new")) == (Verdict.FITS, True)
    assert await asking(runner, snapshot, job("huge", cpu=50)) == (Verdict.NEVER_FITS, True)
    assert stall.stalls == 1


async def test_a_slow_dry_run_gets_its_whole_answer_and_holds_up_no_other(go_on):
    snapshot = Core(node("n1"), actions=(Stall("preempt", go_on), Allocate())).snapshot(0)
    runner = ShadowRunner("test", {}, 10)
    slow = asking(runner, snapshot, job("slow"))
    assert await asking(runner, snapshot, job("new")) == (Verdict.FITS, False)
    assert not slow.done()
    go_on.set()
    assert await slow == (Verdict.FITS, False)


@pytest.mark.parametrize("fails", [False, True])
async def test_the_grants_of_a_pass_that_nobody_stores_are_undone(go_on, fails):
    reached = threading.Event()

    class Interrupt(Stall):
        def attempt(self, cycle, turn):
            if "slow" in turn.job.key:
                reached.set()
                if fails:
                    raise ZeroDivisionError
            return super().attempt(cycle, turn)

    view = ClusterView(None, Scheduler(Config(actions=(Interrupt("stall", go_on), Allocate()))))
    view.ready.set()
    for number, name in enumerate(["first", "slow"], 1):
        view.watches[kinds.NODE].offer(stored(node(f"n{number}"), number))
        view.jobs[f"default/{name}"] = record(name, uid=name)
    view.resync(*view.jobs)
    election = SimpleNamespace(epoch=1, leading=True, require=lambda: None)
    term = asyncio.create_task(SchedulerLoop(view, None, election, None).run())
    await asyncio.to_thread(reached.wait)
    if not fails:
        term.cancel()
    with pytest.raises(ZeroDivisionError if fails else asyncio.CancelledError):
        await term
    go_on.set()
    granted = await view.ask(lambda core: [core.standing(key).members for key in view.jobs])
    assert granted == [{}, {}]
