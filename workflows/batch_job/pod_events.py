"""What a running job does about its pods: succeed, retry, replace, requeue or fail."""

from activities.payloads import Launch, Seen, Setback
from muster.models.policies import Action, Event
from muster.models.status import Failure, Phase, PodResult
from scheduler.protocol import EVICTION_REASONS, Fate
from workflows.batch_job import policies
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import DelayedAction, Outcome, PodRun, Tally

_NODES_TO_AVOID = 16
_DEFAULT_MAX_REQUEUE = 100
_DEFAULT_TASK_RESTARTS = 3


class PodEventHandler:
    """Decides what follows when a job's pods succeed, fail or are lost.

    It updates the round's pods and the tally. The first event that ends the round sets `outcome`.
    """

    def __init__(self, gang: RoundPods, tally: Tally, now: float) -> None:
        self._gang = gang
        self._job = gang.job
        self._indexes = gang.indexes
        self._tally = tally
        self._now = now
        self.outcome: Outcome | None = None

    def to_pods(self, seen: Seen) -> Outcome | None:
        """Successes come first, and losses before failures: a lost member crashes its peers."""
        changed = self._take_in(seen)
        for run in changed[Fate.SUCCEEDED]:
            self._succeeded(run)
        self._judge()
        if seen.stopping:
            reason, message = "Interrupted", "Its attempt was cut short."
            if seen.order:
                reason, message = seen.order.reason, seen.order.message
            self._end(Phase.QUEUED, reason, message)
        self._gang.shrink(seen.draining)
        for fate, react in (
            (Fate.REJECTED, self._rejected),
            (Fate.EVICTED, lambda run: self._evicted(run, seen.dead_nodes)),
            (Fate.FAILED, self._failed),
        ):
            for run in changed[fate]:
                if not (self.outcome or run.stopping):
                    react(run)
        self._fire_delayed()
        self._gang.forget_stopped()
        self._judge()
        if self.outcome and not self.outcome.phase.final and self._nothing_to_run_again():
            self._tally.retries -= self.outcome.used_retry
            self.outcome = policies.judge(self._job, self._indexes)
        return self.outcome

    def to_setback(self, setback: Setback, launches: list[Launch]) -> Outcome | None:
        if setback.permanent:
            self._end(Phase.FAILED, setback.reason, f"Kubernetes refused it: {setback.message}")
        for position in range(len(launches)) if setback.launches is None else setback.launches:
            run = self._gang.round.pods[launches[position].pod_name(self._job.name)]
            self._gang.stop(run, keep_slot=False)
        pause = self._set_back(setback.nodes)
        if setback.reason == "ShapeCorrected" or self._gang.below_minimum():
            self._end(Phase.QUEUED, setback.reason, setback.message, pause=pause)
        return self.outcome

    def _take_in(self, seen: Seen) -> dict[Fate, list[PodRun]]:
        this_round = self._gang.round
        changed: dict[Fate, list[PodRun]] = {fate: [] for fate in Fate}
        for name, observation in seen.changes.items():
            run = this_round.pods[name]
            restarts_before, run.seen = run.seen.restarts, observation
            if run.stopping:
                continue
            changed[observation.fate].append(run)
            if observation.node and this_round.clock_started_at is None:
                this_round.clock_started_at = self._now
            if observation.fate is Fate.RUNNING:
                self._call_off_delayed(run)
            if observation.restarts > restarts_before and observation.alive:
                self._restarted(run, restarts_before)
        if changed[Fate.SUCCEEDED] or changed[Fate.FAILED]:
            this_round.running = True
        return changed

    def _succeeded(self, run: PodRun) -> None:
        launch = run.launch
        self._tally.setbacks = 0
        if launch.hook:
            del self._gang.round.pods[self._name(run)]
            self._gang.round.prepared = True
            if launch.hook == "post":
                self._end(Phase.SUCCEEDED, "Completed", "Its postExec pod succeeded.")
            return
        self._finish(run, succeeded=True)
        if not (self._indexes.unfinished(launch.task) or self._indexes.of(launch.task).failed):
            self._raise(Event.TASK_COMPLETED, run)

    def _failed(self, run: PodRun) -> None:
        job, launch = self._job, run.launch
        if launch.hook == "post":
            return self._end(Phase.FAILED, "PostExecFailed", self._describe(Event.POD_FAILED, run))
        self._blame(run)
        if launch.hook:
            return self._act(Action.RESTART_JOB, Event.POD_FAILED, run)
        if _exit(run)[1] in (job.requeue_exit_codes or ()) and self._may_requeue():
            if policies.retries_per_index(job):
                return self._replace(run, policies.retry_pause(job, 1))
            cause, pause = self._describe(Event.POD_FAILED, run), policies.retry_pause(job, 1)
            return self._end(Phase.QUEUED, "RequeuedOnExitCode", cause, pause=pause)
        if not self._raise(Event.POD_FAILED, run):
            self._act(policies.default_failure_action(job), Event.POD_FAILED, run)
        return None

    def _restarted(self, run: PodRun, before: int) -> None:
        this_round, limit = self._gang.round, self._job.restart_limit
        this_round.restarts += run.seen.restarts - before
        task_limit = self._job.task(run.launch.task).max_retry
        task_limit = _DEFAULT_TASK_RESTARTS if task_limit is None else task_limit
        if limit is not None and this_round.restarts > limit:
            self._blame(run)
            message = f"Its containers restarted {this_round.restarts} times; the limit is {limit}."
            self._end(Phase.FAILED, "RestartLimitExceeded", message)
        elif task_limit >= 0 and before < max(task_limit, 1) <= run.seen.restarts:
            self._raise(Event.TASK_FAILED, run)

    def _rejected(self, run: PodRun) -> None:
        self._gang.stop(run, keep_slot=False)
        pause = self._set_back([run.seen.node] if run.seen.node else [])
        # A hook's pod cannot be made twice in one round, so the round ends.
        if run.launch.hook or self._gang.below_minimum():
            message = f"Node {run.seen.node} rejected pod {self._name(run)}: {run.seen.problem}"
            self._end(Phase.QUEUED, "PodRejected", message, pause=pause)

    def _evicted(self, run: PodRun, dead_nodes: list[str]) -> None:
        self._gang.stop(run, keep_slot=False)
        reason, message = Event.POD_EVICTED.value, self._describe(Event.POD_EVICTED, run)
        if (cause := run.seen.problem.partition(":")[0]) in EVICTION_REASONS:
            reason = cause
        elif dead_nodes:
            reason, message = "NodeLost", f"Node {dead_nodes[0]} was lost. {message}"
        if self._job.rerunnable is False and not (run.launch.hook or reason in EVICTION_REASONS):
            if not self._job.sweep:
                return self._end(Phase.FAILED, reason, f"{message} The job is not rerunnable.")
            self._write_off(run)
            self._judge()
        answered = not run.launch.hook and self._raise(Event.POD_EVICTED, run)
        if run.launch.hook or (not answered and self._gang.below_minimum()):
            if not run.launch.hook:
                self._raise(Event.UNKNOWN, run)
            self._end(Phase.QUEUED, reason, message)
        return None

    def _raise(self, event: Event, run: PodRun) -> bool:
        """Returns whether a policy answers the event."""
        policy = policies.policy_for(self._job, self._job.task(run.launch.task), event, run.seen)
        if policy is None or policy.action is Action.RESUME_JOB:
            return False
        if policy.timeout:
            due = self._now + policy.timeout
            delayed = DelayedAction(action=policy.action, event=event, due=due, run=run)
            self._gang.round.delayed.append(delayed)
        else:
            self._act(policy.action, event, run)
        return True

    def _fire_delayed(self) -> None:
        this_round = self._gang.round
        due = [delayed for delayed in this_round.delayed if delayed.due <= self._now]
        this_round.delayed = [delayed for delayed in this_round.delayed if delayed.due > self._now]
        for delayed in due:
            run = this_round.pods.get(self._name(delayed.run), delayed.run)
            self._act(delayed.action, delayed.event, run)
        for run, action, time in pending_timeouts(self._gang):
            if time <= self._now and not run.stopping:
                self._act(action, Event.POD_PENDING, run)

    def _call_off_delayed(self, run: PodRun) -> None:
        this_round, index = self._gang.round, (run.launch.task, run.launch.index)
        this_round.delayed = [
            delayed
            for delayed in this_round.delayed
            if delayed.event not in (Event.POD_EVICTED, Event.UNKNOWN)
            or (delayed.run.launch.task, delayed.run.launch.index) != index
        ]

    def _act(self, action: Action, event: Event, run: PodRun) -> None:
        if self.outcome:
            return
        cause = self._describe(event, run)
        if event is Event.TASK_FAILED:
            self._blame(run)
        if action is Action.COMPLETE_JOB:
            self._end(Phase.SUCCEEDED, "Completed", cause)
        elif action is Action.TERMINATE_JOB:
            self._end(Phase.FAILED, event.value, cause, blames_pod=event is Event.POD_FAILED)
        elif action is Action.ABORT_JOB:
            self._end(
                Phase.HELD, "Aborted", f"{cause} A policy holds the job until it is released."
            )
        elif action is Action.CONTINUE:
            self._give_up(run)
        elif action is Action.REPLACE_POD:
            self._replace(run, policies.retry_pause(self._job, 1))
        elif action is not Action.RESUME_JOB:
            self._restart(action, event, run, cause)

    def _restart(self, action: Action, event: Event, run: PodRun, cause: str) -> None:
        job, free = self._job, event in (Event.POD_EVICTED, Event.UNKNOWN)
        if action is Action.RESTART_POD and policies.retries_per_index(job) and not free:
            retries = self._indexes.of(run.launch.task).retries
            used = retries[run.launch.index] = retries.get(run.launch.index, 0) + 1
            if used > job.retries:
                lives = run.seen.alive and not run.stopping
                return self._write_off(run) if lives else self._give_up(run)
            return self._replace(run, policies.retry_pause(job, used))
        blames_pod, pause = event is Event.POD_FAILED, 0.0
        reason = "PreExecFailed" if run.launch.hook else event.value
        if not free:
            if self._tally.retries >= job.retries:
                spent = f" No retry is left (maxRetry is {job.retries})." if job.retries else ""
                if blames_pod and not run.launch.hook:
                    self._finish(run, succeeded=False)
                return self._end(Phase.FAILED, reason, cause + spent, blames_pod=blames_pod)
            self._tally.retries += 1
            pause = policies.retry_pause(job, self._tally.retries)
            cause += f" Retry {self._tally.retries} of {job.retries}."
        if action is Action.RESTART_JOB:
            return self._end(Phase.QUEUED, reason, cause, pause, blames_pod, used_retry=not free)
        if action is Action.RESTART_POD:
            return self._replace(run, pause)
        self._indexes.restart(job.task(run.launch.task))
        for member in self._gang.active:
            if member.launch.task == run.launch.task:
                self._replace(member, pause)
        return None

    def _replace(self, run: PodRun, pause: float) -> None:
        if self._name(run) in self._gang.round.pods and not run.stopping:
            self._gang.stop(run, keep_slot=True)
            self._indexes.of(run.launch.task).not_before[run.launch.index] = self._now + pause

    def _give_up(self, run: PodRun) -> None:
        if run.seen.fate is Fate.FAILED and self._name(run) in self._gang.round.pods:
            self._finish(run, succeeded=False)
            if not self._indexes.unfinished(run.launch.task):
                self._raise(Event.TASK_FAILED, run)

    def _write_off(self, run: PodRun) -> None:
        """Fail the index of a pod that has not failed. Its slot is free once the pod has gone."""
        self._blame(run)
        self._gang.stop(run, keep_slot=True)
        self._record(run, succeeded=False)

    def _finish(self, run: PodRun, succeeded: bool) -> None:
        if self._gang.round.pods.pop(self._name(run), None):
            self._record(run, succeeded)

    def _record(self, run: PodRun, succeeded: bool) -> None:
        self._indexes.finish(
            PodResult(
                task=run.launch.task,
                index=run.launch.index,
                pod=self._name(run),
                succeeded=succeeded,
                exit_code=_exit(run)[1],
                message=run.seen.message,
            )
        )

    def _may_requeue(self) -> bool:
        limit = _DEFAULT_MAX_REQUEUE if self._job.max_requeue is None else self._job.max_requeue
        self._tally.requeues += 1
        return self._tally.requeues <= limit

    def _set_back(self, nodes: list[str]) -> float:
        tally = self._tally
        if tally.not_before <= self._now:  # Pods that fail to start together are one setback.
            tally.setbacks += 1
        tally.avoid = list(dict.fromkeys([*nodes, *tally.avoid]))[:_NODES_TO_AVOID]
        tally.not_before = self._now + policies.setback_pause(tally.setbacks)
        return policies.setback_pause(tally.setbacks)

    def _judge(self) -> None:
        if not (self.outcome or self._gang.epilogue or self._gang.round.delayed):
            self.outcome = policies.judge(self._job, self._indexes)
            if (task := self._gang.stranded_task()) and task.depends_on:
                awaited = ", ".join(task.depends_on.name)
                message = f"Task {task.name} can never start: too many pods of {awaited} failed."
                self._end(Phase.FAILED, "DependencyNeverMet", message)

    def _nothing_to_run_again(self) -> bool:
        """Such a job would ask the queue for no pods, and so never be admitted."""
        return not self._gang.epilogue and all(
            self._indexes.lists_work(task) and not self._indexes.unfinished(task.name)
            for task in self._job.tasks
            if task.replicas
        )

    def _blame(self, run: PodRun) -> None:
        container, code = _exit(run)
        self._tally.failure = Failure(
            pod=self._name(run),
            container=container,
            node=run.seen.node,
            exit_code=code,
            reason=run.seen.problem,
            message=run.seen.message or "",
        )

    def _end(
        self,
        phase: Phase,
        reason: str,
        message: str,
        pause: float = 0.0,
        blames_pod: bool = False,
        used_retry: bool = False,
    ) -> None:
        self.outcome = self.outcome or Outcome(
            phase=phase,
            reason=reason,
            message=message,
            pause=pause,
            blames_pod=blames_pod,
            used_retry=used_retry,
        )

    def _describe(self, event: Event, run: PodRun) -> str:
        pod, problem, code = f"Pod {self._name(run)}", run.seen.problem, _exit(run)[1]
        if event is Event.TASK_COMPLETED:
            return f"Task {run.launch.task} completed."
        if event is Event.TASK_FAILED:
            return f"Task {run.launch.task} failed: pod {self._name(run)} exited with code {code}."
        if event is Event.POD_PENDING:
            return f"{pod} stayed pending too long{f' ({problem})' if problem else ''}."
        if event is Event.POD_FAILED:
            exited = "failed" if code is None else f"exited with code {code}"
            return f"{pod} {exited}{f' ({problem})' if problem not in ('', 'Error') else ''}."
        return f"{pod} was lost ({problem})."

    def _name(self, run: PodRun) -> str:
        return run.launch.pod_name(self._job.name)


def pending_timeouts(gang: RoundPods) -> list[tuple[PodRun, Action, float]]:
    """Each pending pod that a PodPending policy covers, with its action and when that is due."""
    if not (gang.job.policies or any(task.policies for task in gang.job.tasks)):
        return []
    timeouts: list[tuple[PodRun, Action, float]] = []
    for run in gang.active:
        if run.seen.fate is Fate.PENDING and not (run.launch.deferred or run.launch.hook):
            task = gang.job.task(run.launch.task)
            policy = policies.policy_for(gang.job, task, Event.POD_PENDING, run.seen)
            if policy and policy.action not in (Action.CONTINUE, Action.RESUME_JOB):
                timeouts.append((run, policy.action, run.since + (policy.timeout or 0)))
    return timeouts


def _exit(run: PodRun) -> tuple[str | None, int | None]:
    for container, code in (run.seen.exit_codes or {}).items():
        return container, code
    return None, None
