"""The indexes and shortcuts that spare a scan give the answer that the scan would."""

import math
import random
from dataclasses import replace
from statistics import median_high

from scheduler.core import Scheduler
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import CAPABILITY, clamp_to_limits, headroom
from scheduler.core.model.resources import total
from scheduler.core.placement import EVERYWHERE
from scheduler.core.placement.filters.interface import Pod
from scheduler.core.placement.request import PartitionGap
from tests.core.builders import Core, job, nodes
from tests.core.games import play_with_upsets, some_game


def check_running(running):
    priorities = [each.filing.priority for each in running]
    assert running.usual_priority() == median_high(priorities or [math.inf])
    assert running.usual_priority(5) == median_high([*priorities, 5])
    for queue in running.priorities:
        jobs = running.by_queue.get(queue, {}).values()
        assert running.use_by_priority(queue) == {
            priority: total(e.running.amounts for e in jobs if e.filing.priority == priority)
            for priority in {each.filing.priority for each in jobs}
        }
        by_start = sorted(jobs, key=lambda each: (each.started_at, each.key), reverse=True)
        assert list(running.newest_first(queue)) == by_start


def check_nodes(cache, now):
    cluster, inventory = cache.cluster, cache.cluster._inventory
    usable = [bool(n and n.ready and not n.cordoned) for n in inventory.table.nodes]
    assert list(cluster.regions._usable(EVERYWHERE)) == usable
    for pod in {Pod(task.shape, ()) for each in cache.jobs.values() for task in each.gang.tasks}:
        assert list(inventory.passing(pod)) == list(inventory._through_filters(pod))
    assert list(SchedulingContext(cache, now).holds) == [
        key
        for key, each in cache.holding.items()
        if all(cluster.has_node(place.node) for place in each.standing.hold.values())
    ]


def test_the_indexes_agree_with_a_scan_as_jobs_and_nodes_come_and_go(monkeypatch):
    schedule = Scheduler.schedule

    def checked(self, now):
        check_nodes(self._cache, now)
        plan = schedule(self, now)
        check_running(self._cache.running)
        return plan

    monkeypatch.setattr(Scheduler, "schedule", checked)
    dice = random.Random(0)
    for _ in range(12):
        play_with_upsets(dice, some_game(dice, [50, 200, 900, math.inf]))


def test_one_task_is_cut_to_its_limits_as_if_each_pod_were_a_partition():
    cache, dice = Core(*nodes(1), job("j", 6, cpu=2))._cache, random.Random(0)
    want, sizes = cache.jobs["default/j"].want, set()
    for _ in range(200):
        task = want.request.tasks[0]._replace(minimum=dice.randrange(4))
        whole = replace(want.request, tasks=(task,), minimum=dice.randint(max(1, task.minimum), 5))
        parted = replace(whole, tasks=(task._replace(gaps=(PartitionGap(1, None),) * 6),))
        limits = [
            headroom(CAPABILITY, "q", {name: dice.randrange(most)}, {name: most // 10})
            for name, most in (("cpu", 20_000), ("pods", 10))
        ]
        one, other = (clamp_to_limits(cache.cluster, want, r, limits) for r in (whole, parted))
        assert (one and one.maximum) == (other and other.maximum)
        sizes.add(one and one.maximum)
    assert sizes >= {None, 3, 6}
