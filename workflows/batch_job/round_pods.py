"""One round's slots and pods: what to launch, what to stop, and what to ask for."""

from collections.abc import Callable
from typing import Literal

from activities.payloads import Launch, PodObservation, Seen
from muster.models.job import Job, Task
from scheduler.protocol import Fate, Slots, TaskDemand
from workflows.batch_job.bad_nodes.failures import NodeFailures
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.state import PodRun, Round, Tally

_SECONDS_TO_REGROUP = 30.0


class RoundPods:
    """The pods and slots that a job has from one admission until those pods are gone."""

    def __init__(
        self, job: Job, this_round: Round, tally: Tally, epilogue: bool, legacy: bool = False
    ) -> None:
        """In the `epilogue` the gang has ended, and the round runs only the postExec pod."""
        self.job = job
        self.round = this_round
        self.epilogue = epilogue
        self.legacy = legacy
        """The job follows the rules of release 0.1: see `Ticket.edition`."""
        members = (run.launch for run in this_round.pods.values() if not run.launch.hook)
        self.indexes = IndexTracker(job, tally, ((launch.task, launch.index) for launch in members))
        self.doomed: list[str] = []
        """Pods that the next preempt step is to delete."""
        self.surrendered: Slots = {}
        """Slots that the next write gives back."""
        self.failures = NodeFailures(job, tally)
        self.slots_on: dict[str, Slots] = {}
        self.room_elsewhere: list[str] = []
        """With `slots_on`: as `monitor` last saw them."""

    @property
    def active(self) -> list[PodRun]:
        return [run for run in self.round.pods.values() if not run.stopping]

    @property
    def running(self) -> int:
        return sum(run.seen.fate is Fate.RUNNING for run in self.active)

    @property
    def has_room(self) -> bool:
        return any(self.round.slots.values())

    @property
    def preparing(self) -> bool:
        """Whether the gang waits for its preExec pod. A legacy job took that pod for its start."""
        return bool(self.job.pre_exec) and not (self.round.prepared or self.epilogue or self.legacy)

    def busy_slots(self) -> Slots:
        busy: Slots = {task.name: set() for task in self.job.tasks}
        for run in self.active:
            busy[run.launch.task].add(run.launch.slot)
        return busy

    def demand(self) -> dict[str, TaskDemand]:
        if self.epilogue:
            host = self._hook_host().name
            return {
                task.name: TaskDemand(slots={0} if task.name == host else set(), minimum=0)
                for task in self.job.tasks
            }
        busy = self.busy_slots()
        return {
            task.name: self.indexes.demand(task, busy[task.name], self._held(task.name))
            for task in self.job.tasks
        }

    def minimum(self) -> int:
        return 1 if self.epilogue else self.indexes.minimum()

    def below_minimum(self) -> bool:
        if self.job.independent_pods and self.round.running:
            return not self.has_room  # They need to be a gang only to start.
        demand = self.demand()
        held = {task: len(self._held(task) & wanted.slots) for task, wanted in demand.items()}
        short = any(held[task] < wanted.minimum for task, wanted in demand.items())
        return short or sum(held.values()) < self.minimum()

    def take_in_nodes(self, seen: Seen) -> None:
        if not self.legacy:
            self.slots_on, self.room_elsewhere = seen.slots_on or {}, seen.room_elsewhere or []

    def failed_to_regroup(self, now: float) -> bool:
        """Whether the time to move a retry to another node has just run out, with too few slots."""
        if self.round.regroup_by is None or now < self.round.regroup_by:
            return False
        self.round.regroup_by = None
        return self.below_minimum()

    def surrender(self, task: str, slot: int) -> None:
        self._held(task).discard(slot)
        self.surrendered.setdefault(task, set()).add(slot)

    def surrender_idle_slots(self) -> None:
        for task, wanted in self.demand().items():
            for slot in self._held(task) - wanted.slots:
                self.surrender(task, slot)

    def launch(self, attempt: int, now: float) -> list[Launch]:
        """Add to the round, and return, every pod that can be created or started now."""
        if self.epilogue or (self.job.pre_exec and not self.round.prepared):
            launches = self._hook("post" if self.epilogue else "pre", attempt)
        else:
            launches = self._released() + self._members(attempt, now)
        for launch in launches:
            self.round.pods[launch.unique_name(self.job.name)] = PodRun(launch=launch, since=now)
        return launches

    def stop(self, run: PodRun, keep_slot: bool) -> None:
        """Delete a pod, and run its index again once it has gone."""
        if not keep_slot:
            self.surrender(run.launch.task, run.launch.slot)
        if not run.stopping:
            run.stopping = True
            if run.seen.alive:
                self.doomed.append(run.launch.unique_name(self.job.name))

    def shrink(self, draining: Slots) -> None:
        for task, slots in draining.items():
            for slot in slots:
                self.surrender(task, slot)
        for run in self.active:
            if run.launch.slot in draining.get(run.launch.task, ()):
                self.stop(run, keep_slot=False)

    def forget_stopped(self) -> None:
        for name, run in list(self.round.pods.items()):
            if run.stopping and not run.seen.alive:
                del self.round.pods[name]
                task, index = run.launch.task, run.launch.index
                progress = self.indexes.of(task)
                if not (run.launch.hook or index in progress.failed or index in progress.succeeded):
                    self.indexes.put_back(task, index)

    def has_started(self, gang_scheduled: bool) -> bool:
        """Whether enough members have started for the job to count as running."""
        bound = [run for run in self.active if not run.launch.deferred]
        started = sum(run.seen.fate is not Fate.PENDING for run in bound)
        needed = min(self.minimum(), len(bound)) if gang_scheduled else 1
        return started > 0 and started >= needed and not self.preparing

    def stranded_task(self) -> Task | None:
        """A task whose pods wait for tasks that have lost too many pods ever to be ready."""
        deferred = {run.launch.task for run in self.active if run.launch.deferred}
        waiting = (task for task in self.job.tasks if task.name in deferred)
        return next((task for task in waiting if not _awaited(task, self._can_be_ready)), None)

    def stuck_pod(self) -> tuple[str, PodObservation] | None:
        stuck = (
            (run.launch.pod_name(self.job.name), run.seen)
            for run in self.round.pods.values()
            if run.seen.problem and not (run.stopping or run.seen.fate is Fate.EVICTED)
        )
        return next(stuck, None)

    def _held(self, task: str) -> set[int]:
        return self.round.slots.get(task, set())

    def _hook_host(self) -> Task:
        return next(task for task in self.job.tasks if task.replicas)

    def _hook(self, stage: Literal["pre", "post"], attempt: int) -> list[Launch]:
        """The preExec or postExec pod. It uses a task's slot, so it needs no room of its own."""
        host = next((task.name for task in self.job.tasks if self._held(task.name)), None)
        if self.round.pods or host is None:
            return []
        slot = min(self._held(host))
        return [Launch(task=host, index=0, slot=slot, hook=stage, suffix=pod_suffix(attempt, 0))]

    def _members(self, attempt: int, now: float) -> list[Launch]:
        occupied = {(run.launch.task, run.launch.slot) for run in self.round.pods.values()}
        launches = []
        for task in self.job.tasks:
            free = {slot for slot in self._held(task.name) if (task.name, slot) not in occupied}
            counts = self.indexes.of(task.name).launches
            deferred = bool(free) and not self._may_start(task)
            failed_on = self.failures.latest_nodes(task.name)
            pairs = self.indexes.take(task, free, now)
            if failed_on and self.slots_on:
                pairs = self._off_failed_nodes(task, pairs, failed_on, now)
            for index, slot in pairs:
                suffix = pod_suffix(attempt, counts.get(index, 0))
                counts[index] = counts.get(index, 0) + 1
                launch = Launch(task=task.name, index=index, slot=slot, suffix=suffix)
                launch.deferred, launch.stable_name = deferred, self.job.stable_pod_names
                launch.avoid = failed_on.get(index)
                launches.append(launch)
        return launches

    def _off_failed_nodes(
        self, task: Task, pairs: list[tuple[int, int]], failed_on: dict[int, str], now: float
    ) -> list[tuple[int, int]]:
        """Pair indexes and slots so that no retry runs where it failed, if it has another way."""

        def shunned(index: int) -> set[int]:
            return self.slots_on.get(failed_on.get(index, ""), {}).get(task.name, set())

        pool, slot_of = self.indexes.is_pool(task), dict(pairs)
        passed_over = []
        for index in [index for index in slot_of if index in failed_on]:
            if (slot := slot_of[index]) not in shunned(index):
                continue
            trades = (
                i for i, s in slot_of.items() if s not in shunned(index) and slot not in shunned(i)
            )
            if pool and (other := next(trades, None)) is not None:
                slot_of[index], slot_of[other] = slot_of[other], slot
            elif task.name in self.room_elsewhere:
                self.surrender(task.name, slot_of.pop(index))
                self.round.regroup_by = now + _SECONDS_TO_REGROUP
                passed_over.append(index)
            elif pool and self._held(task.name) - shunned(index):
                # It waits for another of the job's slots only while this one has other work.
                while taken := self.indexes.take(task, {slot}, now):
                    if slot not in shunned(other := taken[0][0]):
                        slot_of[other] = slot_of.pop(index)
                        passed_over.append(index)
                        break
                    passed_over.append(other)
        for index in passed_over:
            self.indexes.put_back(task.name, index)
        return sorted(slot_of.items())

    def _released(self) -> list[Launch]:
        deferred = [run.launch for run in self.active if run.launch.deferred]
        free = {t.name for t in self.job.tasks if deferred and self._may_start(t)}
        return [one.model_copy(update={"deferred": False}) for one in deferred if one.task in free]

    def _may_start(self, task: Task) -> bool:
        if task.depends_on and task.depends_on.completed:
            return _awaited(task, lambda name: self.indexes.completed(self.job.task(name)))
        return _awaited(task, self._is_ready)

    def _is_ready(self, name: str) -> bool:
        ready = sum(run.seen.ready for run in self.active if run.launch.task == name)
        return ready >= self._yet_to_be_ready(name)

    def _can_be_ready(self, name: str) -> bool:
        return self.indexes.unfinished(name) >= self._yet_to_be_ready(name)

    def _yet_to_be_ready(self, name: str) -> int:
        task = self.job.task(name)
        needed = min(self.job.task_minimum(task) or 1, task.replicas)
        return needed - len(self.indexes.of(name).succeeded)


def _awaited(task: Task, test: Callable[[str], bool]) -> bool:
    """Whether `test` holds of the tasks that this one depends on."""
    if not task.depends_on:
        return True
    combine = any if task.depends_on.iteration == "any" else all
    return combine(map(test, task.depends_on.name))


def pod_suffix(attempt: int, earlier_pods: int) -> str:
    """Makes a name unique among the job's pods, so that it never stands for two runs."""
    return (f"-a{attempt}" if attempt > 1 else "") + (f"-r{earlier_pods}" if earlier_pods else "")
