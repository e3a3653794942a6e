"""Plays the cluster against the core and checks its promises, with arithmetic of its own."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

from muster.models.reasons import OPERATOR, word
from scheduler.core import Config, Grant, Scheduler, Standing, gang_of
from tests.core import builders as build
from tests.placement import builders as placed

GRACE = 30
_STUCK_AFTER = GRACE + Config().exit_timeout


@dataclass
class Machine:
    name: str
    cpu: int
    gpu: int
    pods: int
    zone: str
    up: bool = True
    cordoned: bool = False
    devices: tuple[int, ...] = ()
    """The memory, in Gi, of each GPU that Muster assigns."""

    def manifest(self):
        labels = {"zone": self.zone}
        sizes = self.cpu, self.gpu, self.pods
        node = build.node(self.name, *sizes, labels, self.up, unschedulable=self.cordoned)
        if self.devices:
            gpus = [{"memory": f"{gi}Gi", "nvlink": n // 2} for n, gi in enumerate(self.devices)]
            node["metadata"]["annotations"] = {"muster.sh/gpus": json.dumps(gpus)}
        return node


@dataclass
class Team:
    name: str
    parent: str | None = None
    weight: int = 1
    capability: int | None = None
    deserved: int | None = None
    guarantee: int | None = None
    reclaimable: bool = True
    order: str = "priority"
    most_jobs: int | None = None
    user_cpu: int | None = None
    zone_cpu: int | None = None
    """Its cap in the pool of zone a."""

    def manifest(self):
        names = "capability", "deserved", "guarantee"
        spec = {n: {"cpu": getattr(self, n)} for n in names if getattr(self, n) is not None}
        spec |= {"parent": self.parent, "weight": self.weight, "reclaimable": self.reclaimable}
        pool = {"name": "a", "nodeSelector": {"zone": "a"}, "capability": {"cpu": self.zone_cpu}}
        settings = {
            "order": self.order,
            "max-running-jobs": self.most_jobs and str(self.most_jobs),
            "user-capability": self.user_cpu and json.dumps({"cpu": self.user_cpu}),
            "pools": self.zone_cpu and json.dumps([pool]),
        }
        annotations = {f"muster.sh/{key}": value for key, value in settings.items() if value}
        return build.queue(self.name, annotations, **spec)


@dataclass
class Part:
    replicas: int
    minimum: int
    cpu: int
    gpu: int = 0
    zone: str | None = None
    percent: int = 0
    """Of one GPU that Muster assigns; 200 is two whole ones, in one NVLink group."""
    gigs: int = 0
    run: int = 0
    """So many consecutive pods share a zone."""
    apart: bool = False
    """No two pods of parts with this rule share a node."""

    def task(self, name):
        task = build.task(
            name,
            self.replicas,
            self.minimum,
            cpu=self.cpu,
            gpu=self.gpu,
            labels={"apart": str(self.apart)},
            nodeSelector={"zone": self.zone} if self.zone else {},
            affinity=placed.apart(placed.term("host", apart="True")) if self.apart else {},
        )
        wanted = {
            "gpu": str(self.percent / 100),
            "gpu-memory": f"{self.gigs}Gi",
            "gpu-nvlink": "true",
        }
        task["template"]["metadata"]["annotations"] = {f"muster.sh/{k}": wanted[k] for k in wanted}
        if self.run:
            task["topology"] = {"partition": {"size": self.run, "required": "zone"}}
        return task

    def part_of(self, gigs):
        return min(1, Fraction(self.percent, 100)) or Fraction(self.gigs, gigs)


@dataclass
class Work:
    name: str
    parts: dict[str, Part]
    queue: str = "default"
    namespace: str = "default"
    priority: int = 0
    at: float = 0
    runs: float = math.inf
    limit: float | None = None
    estimate: float | None = None
    preemptable: bool = True
    exit_takes: float = GRACE
    one_zone: bool = False
    exclusive: bool = False
    user: str = "ann"

    members: dict = field(default_factory=dict)
    leaving: dict = field(default_factory=dict)
    hold: dict = field(default_factory=dict)
    leaving_since: float | None = None
    hold_since: float | None = None
    started_at: float | None = None
    first_start: float | None = None
    done: bool = False

    def __post_init__(self):
        tasks = [part.task(name) for name, part in self.parts.items()]
        fields = {"queue": self.queue, "namespace": self.namespace, "priority": self.priority}
        fields |= {"runLimit": self.limit, "runningEstimate": self.estimate}
        fields |= {"preemption": {"preemptable": self.preemptable}}
        fields |= {"topology": {"required": "zone"} if self.one_zone else None}
        fields |= {"exclusive": self.exclusive}
        self.job = build.job(self.name, tasks=tasks, **fields)
        self.gang = gang_of(self.job, self.user)

    def standing(self):
        return Standing(
            self.at,
            eligible=not self.done,
            members=dict(self.members),
            leaving=dict(self.leaving),
            leaving_since=self.leaving_since,
            hold=dict(self.hold),
            hold_since=self.hold_since,
            started_at=self.started_at,
        )

    def is_whole(self, slots):
        counts = Counter(slot.task for slot in slots)
        split = any(
            (name, other) not in slots
            for name, number in slots
            if (run := self.parts[name].run)
            for other in range(self.parts[name].replicas)
            if other // run == number // run
        )
        sizes = (p.minimum <= counts[name] <= p.replicas for name, p in self.parts.items())
        return all(sizes) and not split


class Referee:
    def __init__(self, machines, teams, quotas, works, *, restarts=False):
        self.machines = {machine.name: machine for machine in machines}
        self.teams = {team.name: team for team in teams}
        self.quotas = quotas
        self.future = sorted(works, key=lambda work: work.at)
        self.works = {}
        self.strangers = {}
        self.restarts = restarts
        self.now = self.last_eviction = self.last_upset = 0
        self.wake_at = None
        self.just_granted = set()
        """The pods that started since anything last happened."""
        self.core = self.rebuilt()

    def rebuilt(self):
        core = Scheduler(Config())
        for work in reversed(self.works.values()):
            core.set_job(work.gang, work.standing())
        for name, (node, cpu) in self.strangers.items():
            core.apply(build.pod(name, node, cpu, namespace="other"))
        for each in (*reversed(self.machines.values()), *self.teams.values()):
            core.apply(each.manifest())
        for namespace, cpu in self.quotas.items():
            core.apply(build.quota({"requests.cpu": cpu}, namespace))
        return core

    def tell(self, work):
        self.core.set_job(work.gang, work.standing())

    def forget(self, work):
        self.core.remove_job(work.gang.key)

    def run(self, until):
        while (now := self._next_time()) <= until:
            self.now = now
            self._catch_up()
            self.settle()
        self.now = until

    def upset(self, kind, name):
        """Something happens to a node."""
        machine, self.last_upset = self.machines[name], self.now
        if kind == "stranger":
            if self.strangers.pop(f"on-{name}", None):
                self.core.delete(build.pod(f"on-{name}", name, namespace="other"))
            else:
                self.strangers[f"on-{name}"] = (name, 1)
                self.core.apply(build.pod(f"on-{name}", name, 1, namespace="other"))
        elif kind == "cordon":
            machine.cordoned = not machine.cordoned
        else:
            machine.up = not machine.up
            for work in self.works.values():
                if any(place.node == name for place in work.members.values()):
                    self._stop(work, list(work.members))
        self.core.apply(machine.manifest())
        self.settle()

    def settle(self):
        self.just_granted.clear()
        for _ in range(50):
            plan = self.core.schedule(self.now)
            for decision in plan.decisions:
                work = self.works[decision.job]
                (self._grant if isinstance(decision, Grant) else self._hold)(work, decision)
                self.tell(work)
            self.wake_at = plan.wake_at
            if plan.wake_at != self.now:
                break
        else:
            raise AssertionError("the core keeps asking for another pass")
        for work in self.works.values():
            if work.hold:
                assert any(w.leaving for w in self.works.values()), f"{work.name} holds for nothing"
        if self.restarts:
            fresh = self.rebuilt()
            fresh.import_usage(self.core.export_usage(self.now))
            missed = fresh.schedule(self.now).decisions
            # Holding room that is coming free anyway changes nobody's start.
            needless = missed and not getattr(missed[0], "evictions", True)
            assert needless or not missed, f"at {self.now} a restarted core also decides {missed}"

    def _next_time(self):
        times = [self.future[0].at] if self.future else []
        times += [self.wake_at] if self.wake_at is not None else []
        for work in self.works.values():
            times += [work.started_at + work.runs] if work.members else []
            times += [work.leaving_since + work.exit_takes] if work.leaving else []
        return min(times, default=math.inf)

    def _catch_up(self):
        while self.future and self.future[0].at <= self.now:
            work = self.future.pop(0)
            self.works[work.gang.key] = work
        for work in list(self.works.values()):
            if work.members and work.started_at + work.runs <= self.now:
                work.members, work.hold, work.done = {}, {}, True
            if work.leaving and work.leaving_since + work.exit_takes <= self.now:
                work.leaving, work.leaving_since = {}, None
            self.tell(work)
            if work.done and not work.leaving:
                self.forget(self.works.pop(work.gang.key))

    def _stop(self, work, slots):
        work.leaving |= {slot: work.members.pop(slot) for slot in slots}
        work.leaving_since = self.now
        self.tell(work)

    def _grant(self, work, grant):
        assert grant.members and not work.done
        assert grant.members.keys().isdisjoint({*work.members, *work.leaving})
        if not work.members:
            assert not work.leaving, f"{work.name} has two attempts alive"
            work.started_at = self.now
            work.first_start = self.now if work.first_start is None else work.first_start
        work.members |= grant.members
        self.just_granted |= {(work.name, slot) for slot in grant.members if not work.hold}
        work.hold, work.hold_since = {}, None
        assert work.is_whole(work.members), f"{work.name} got part of its minimum"
        self._check_room(work, grant.members, "leaving")
        if not any(other.hold_since == self.now for other in self.works.values()):
            self._check_room(work, grant.members, "hold", lenient=True)

    def _hold(self, work, hold):
        if work.hold and not hold.members:
            stuck = any(other.exit_takes > GRACE for other in self.works.values())
            outranked = any(
                other.queue == work.queue and other.priority >= work.priority + (not work.members)
                for other in self.works.values()
                if other is not work
            )
            changed = self.last_upset >= work.hold_since or not work.is_whole(
                work.members | work.hold
            )
            assert stuck or outranked or changed, f"{work.name} lost its hold"
        work.hold, work.hold_since = dict(hold.members), self.now if hold.members else None
        before = {name: self._settled_cpu(name) for name in self.teams}
        for eviction in hold.evictions:
            victim = self.works[eviction.job]
            assert victim.preemptable and work.gang.key in word(eviction.message, OPERATOR)
            if eviction.reason == "Preempted":
                shrinks = len(eviction.slots) < len(victim.members) and not work.members
                assert victim.queue == work.queue and victim.priority < work.priority + shrinks
            elif eviction.reason == "OutranEstimate":
                assert self.now >= victim.started_at + victim.estimate
            if eviction.reason == "Reclaimed" and self.just_granted:
                fresh = {(victim.name, slot) for slot in eviction.slots} <= self.just_granted
                assert not fresh, f"{victim.name} was started only to be evicted"
            self._stop(victim, eviction.slots)
            assert not victim.members or victim.is_whole(victim.members)
            self.last_eviction = self.now
        reclaimed = [self.works[e.job] for e in hold.evictions if e.reason == "Reclaimed"]
        for victim in reclaimed:
            self._check_reclaim(work, victim, before)
        if hold.members:
            assert work.is_whole(work.members | hold.members), (
                f"{work.name} evicts for part of its minimum"
            )
            self._check_room(work, hold.members, "hold")
        else:
            assert not hold.evictions

    def _check_reclaim(self, work, victim, before):
        own, other = self._lineage(work.queue), self._lineage(victim.queue)
        assert victim.queue != work.queue
        lenders = [team for team in other if team not in own]
        top, lender = [team for team in own if team not in other][-1], lenders[-1]
        if lender.deserved is not None:  # Its share lists only CPUs, so those were contested.
            assert before[lender.name] > min(lender.deserved, lender.capability or math.inf)
            if top.deserved is not None:
                assert self._cpu_of(top.name, "hold") <= max(top.deserved, top.guarantee or 0)
        for team in lenders:
            assert team.reclaimable
            if team.guarantee is not None and before[team.name] >= team.guarantee:
                assert self._settled_cpu(team.name) >= team.guarantee

    def _settled_cpu(self, name):
        """Pods that will not exit stay charged."""
        return self._cpu_of(name, "hold", stuck=True)

    def _lineage(self, name):
        team = self.teams.get(name)
        return [team, *self._lineage(team.parent)] if team else []

    def _pods(self, also):
        for work in self.works.values():
            for slot, place in (*work.members.items(), *getattr(work, also).items()):
                yield work, work.parts[slot.task], place.node

    def _cpu_of(self, name, also, *, stuck=False, user=None, zone=None):
        """An exclusive job is charged its whole nodes."""
        team, cpu = self.teams[name], 0
        for work in self.works.values():
            slots = work.members | getattr(work, also)
            if stuck and work.leaving and self.now >= work.leaving_since + _STUCK_AFTER:
                slots = {**slots, **work.leaving}
            slots = {
                s: at for s, at in slots.items() if zone in (None, self.machines[at.node].zone)
            }
            if team not in self._lineage(work.queue) or user not in (None, work.user):
                continue
            if work.exclusive:
                cpu += sum(self.machines[node].cpu for node in {at.node for at in slots.values()})
            else:
                cpu += sum(work.parts[slot.task].cpu for slot in slots)
        return cpu

    def _check_placement(self, work, members, also):
        everyone = [
            (other, other.parts[slot.task], place)
            for other in self.works.values()
            for slot, place in (*other.members.items(), *getattr(other, also).items())
        ]
        whole = work.members | members
        for slot, place in members.items():
            machine, own = self.machines[place.node], work.parts[slot.task]
            here = [each for each in everyone if each[2].node == place.node]
            assert len(set(place.gpus)) == math.ceil(own.percent / 100) + bool(own.gigs)
            assert len({index // 2 for index in place.gpus}) <= 1, "not linked"
            for index in place.gpus:
                gigs = machine.devices[index]
                used = sum(part.part_of(gigs) for _, part, at in here if index in at.gpus)
                assert used <= 1, "GPU overcommitted"
            rivals = sum(p.apart and other.namespace == work.namespace for other, p, _ in here)
            assert not own.apart or rivals == 1, "not apart"
            assert all(w is work or not (w.exclusive or work.exclusive) for w, _, _ in here)
            for (task, number), at in whole.items():
                in_run = own.run and (task, number // own.run) == (
                    slot.task,
                    slot.number // own.run,
                )
                if work.one_zone or in_run:
                    assert self.machines[at.node].zone == machine.zone, "split between zones"

    def _check_room(self, work, members, also, lenient=False):
        """Counting members and `also`, nothing that these slots touch is overcommitted."""
        if lenient and any(w.hold and w.hold_since <= self.last_upset for w in self.works.values()):
            return
        for slot, place in members.items():
            machine, own = self.machines[place.node], work.parts[slot.task]
            assert machine.up and not machine.cordoned and own.zone in (None, machine.zone)
            parts = [part for _, part, node in self._pods(also) if node == machine.name]
            foreign = [cpu for node, cpu in self.strangers.values() if node == machine.name]
            assert sum(part.cpu for part in parts) + sum(foreign) <= machine.cpu, "overcommitted"
            assert sum(part.gpu for part in parts) <= machine.gpu, "overcommitted"
            assert len(parts) + len(foreign) <= machine.pods, "overcommitted"
        self._check_placement(work, members, also)
        for team in self._lineage(work.queue):
            assert team.capability is None or self._cpu_of(team.name, also) <= team.capability
            assert self._cpu_of(team.name, also, user=work.user) <= (team.user_cpu or math.inf)
            assert self._cpu_of(team.name, also, zone="a") <= (team.zone_cpu or math.inf)
            inside = [w for w in self.works.values() if team in self._lineage(w.queue)]
            running = sum(bool(w.members or getattr(w, also)) for w in inside)
            assert running <= (team.most_jobs or math.inf), "too many jobs"
        used = sum(part.cpu for w, part, _ in self._pods(also) if w.namespace == work.namespace)
        assert used <= self.quotas.get(work.namespace, math.inf)
