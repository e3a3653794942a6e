"""What a running job does about its pods: succeed, retry, replace, requeue or fail."""

from math import inf

from activities.payloads import Launch, PodObservation, Seen, Setback
from muster.models.policies import Action, Event
from muster.models.status import Phase, PodResult
from scheduler.protocol import EVICTION_REASONS, Fate
from workflows.batch_job import policies
from workflows.batch_job.bad_nodes.excuses import Excuses
from workflows.batch_job.retries import Restarts, Retries
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import DelayedAction, Outcome, PodRun, Tally


class PodEventHandler:
    """Decides what follows when a job's pods succeed, fail or are lost.

    It updates the round's pods and the tally. The first event that ends the round sets `outcome`.
    """

    def __init__(self, gang: RoundPods, tally: Tally, now: float) -> None:
        self._gang = gang
        self._job = gang.job
        self._indexes = gang.indexes
        self._tally = tally
        self._retries = Retries(gang, tally, now)
        self._now = now
        self._excuses = Excuses(gang.job, tally, gang.indexes, gang.legacy)
        self.outcome: Outcome | None = None

    def to_pods(self, seen: Seen) -> Outcome | None:
        """Successes come first, and losses before failures: a lost member crashes its peers."""
        changed = self._take_in(seen)
        self._gang.take_in_nodes(seen)
        self._excuses.take_in(seen, changed[Fate.FAILED])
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
        self._retries.share_backoffs()
        self._gang.forget_stopped()
        self._judge()
        if self._gang.failed_to_regroup(self._now):
            message = "Another job took the room to which a failed pod was to move."
            self._end(Phase.QUEUED, "GrantWithdrawn", message)
        if self._job.independent_pods and changed[Fate.EVICTED] and not self._gang.has_room:
            cause = self._loss(changed[Fate.EVICTED][-1], seen.dead_nodes)
            self._end(Phase.QUEUED, *cause, pause=self._retries.first_due())
        if self.outcome and not self.outcome.phase.final and self._nothing_to_run_again():
            self._tally.retries -= self.outcome.used_retry
            self.outcome = policies.judge(self._gang)
        return self.outcome

    def to_cancelled_elements(self, asked: set[int]) -> Outcome | None:
        """They count as failed, and use no retry. Empties `asked`."""
        task = self._job.tasks[0].name
        progress = self._indexes.of(task)
        indexes = set() if self._gang.epilogue else asked - progress.succeeded - progress.failed
        asked.clear()
        pods = {}
        for run in self._gang.active:
            if run.launch.index in indexes and not run.launch.hook:
                self._gang.stop(run, keep_slot=True)
                pods[run.launch.index] = self._name(run)
        self._indexes.abandon(
            *(
                PodResult(
                    task=task, index=i, pod=pods.get(i, ""), succeeded=False, message="Cancelled"
                )
                for i in sorted(indexes)
            )
        )
        self._judge()
        return self.outcome

    def to_setback(self, setback: Setback, launches: list[Launch]) -> Outcome | None:
        if setback.permanent:
            self._end(Phase.FAILED, setback.reason, f"Kubernetes refused it: {setback.message}")
        for position in range(len(launches)) if setback.launches is None else setback.launches:
            run = self._gang.round.pods[launches[position].unique_name(self._job.name)]
            self._gang.stop(run, keep_slot=False)
        pause = self._retries.set_back(setback.nodes)
        if setback.reason == "ShapeCorrected" or self._gang.below_minimum():
            self._end(Phase.QUEUED, setback.reason, setback.message, pause=pause)
        return self.outcome

    def to_run_limit(self, ending: Outcome) -> Outcome:
        """A JobSet's Job fails at its deadline as it would otherwise, and may restart the set."""
        answers = (
            policies.policy_for(self._job, task, Event.TASK_FAILED, PodObservation())
            for task in self._job.tasks
            if self._indexes.unfinished(task.name)
        )
        restarts = all(policy and policy.action is Action.RESTART_JOB for policy in answers)
        restarts = restarts and bool(self._job.independent_pods) and not self._gang.epilogue
        if restarts and (pause := self._retries.use_retry()) is not None:
            self._restart_job(ending.reason, ending.message + self._retry_note(), pause)
        return self.outcome or ending

    def _take_in(self, seen: Seen) -> dict[Fate, list[PodRun]]:
        this_round = self._gang.round
        changed: dict[Fate, list[PodRun]] = {fate: [] for fate in Fate}
        restarted = []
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
                if self._gang.legacy:
                    self._restarted(run, self._retries.legacy_restarts(run, restarts_before))
                else:
                    restarted.append(run)
        if restarted:
            self._restarted(restarted[-1], self._retries.restarts(restarted))
        if (changed[Fate.SUCCEEDED] or changed[Fate.FAILED]) and not self._gang.preparing:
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
        self._retries.succeeded(run)
        self._check_task(run)

    def _failed(self, run: PodRun) -> None:
        job, launch, cause = self._job, run.launch, run.describe(self._job, Event.POD_FAILED)
        if launch.hook == "post":
            return self._end(Phase.FAILED, "PostExecFailed", cause)
        self._blame(run)
        self._excuses.note_failure(run)
        if launch.hook and (pause := self._retries.use_pre_exec_requeue(run)) is not None:
            return self._end(Phase.QUEUED, "PreExecFailed", cause, pause=pause)
        if launch.hook:
            return self._act(Action.RESTART_JOB, Event.POD_FAILED, run)
        if run.exit_code in (job.requeue_exit_codes or ()) and self._retries.use_requeue(run):
            if policies.retries_per_index(job):
                return self._replace(run)
            pause = policies.retry_pause(job, self._retries.streak(run, whole_job=True))
            return self._end(Phase.QUEUED, "RequeuedOnExitCode", cause, pause=pause)
        if not self._raise(Event.POD_FAILED, run):
            self._act(policies.default_failure_action(job), Event.POD_FAILED, run)
        return None

    def _restarted(self, last: PodRun, restarts: Restarts) -> None:
        if (limit := self._job.restart_limit) is not None and restarts.total > limit:
            self._blame(last)
            message = f"Its containers restarted {restarts.total} times; the limit is {limit}."
            self._end(Phase.FAILED, "RestartLimitExceeded", message)
            return
        for run in restarts.failing:
            if not run.stopping:
                self._raise(Event.TASK_FAILED, run)

    def _rejected(self, run: PodRun) -> None:
        self._gang.stop(run, keep_slot=False)
        pause = self._retries.set_back([run.seen.node] if run.seen.node else [])
        # A hook's pod cannot be made twice in one round, so the round ends.
        if run.launch.hook or self._gang.below_minimum():
            pod = run.launch.pod_name(self._job.name)
            message = f"Node {run.seen.node} rejected pod {pod}: {run.seen.problem}"
            self._end(Phase.QUEUED, "PodRejected", message, pause=pause)

    def _evicted(self, run: PodRun, dead_nodes: list[str]) -> None:
        reason, message = self._loss(run, dead_nodes)
        member_lost = not (run.launch.hook or reason in EVICTION_REASONS)
        if member_lost and self._job.independent_pods and self._job.rerunnable is not False:
            if not run.seen.alive:  # Only then is its exit code known, which a policy may match.
                self._gang.surrender(run.launch.task, run.launch.slot)
                self._failed(run)
            return
        self._gang.stop(run, keep_slot=False)
        if member_lost and self._job.rerunnable is False:
            if not self._job.sweep:
                self._end(Phase.FAILED, reason, f"{message} The job is not rerunnable.")
                return
            self._write_off(run)
            self._judge()
        answered = not run.launch.hook and self._raise(Event.POD_EVICTED, run)
        if run.launch.hook or (not answered and self._gang.below_minimum()):
            if not run.launch.hook:
                self._raise(Event.UNKNOWN, run)
            self._end(Phase.QUEUED, reason, message)
        if reason not in EVICTION_REASONS:
            pause = policies.loss_pause(self._retries.streak(run, whole_job=bool(self.outcome)))
            if self.outcome:
                self.outcome.pause += pause
            elif pause:
                self._retries.delay(run, pause)

    def _loss(self, run: PodRun, dead_nodes: list[str]) -> tuple[str, str]:
        """The reason and message."""
        message = run.describe(self._job, Event.POD_EVICTED)
        if cause := run.preempted_for:
            return cause, message
        if dead_nodes:
            return "NodeLost", f"Node {dead_nodes[0]} was lost. {message}"
        return Event.POD_EVICTED.value, message

    def _check_task(self, last: PodRun) -> None:
        """Raise the event for a task that has ended with this pod."""
        task = self._job.task(last.launch.task)
        progress = self._indexes.of(task.name)
        if self._indexes.unfinished(task.name):
            return
        spared = not self._job.lists_work(task) and len(progress.succeeded) >= (
            task.min_available or inf
        )
        if self._indexes.completed(task):
            self._raise(Event.TASK_COMPLETED, last)
        elif self._gang.legacy:
            if last.seen.fate is Fate.FAILED:
                self._raise(Event.TASK_FAILED, last)
        elif not (spared or policies.succeeds_early(self._gang)):
            self._raise(Event.TASK_FAILED, progress.last_failed or last)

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
        for run, action, time in policies.pending_timeouts(self._gang):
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
        cause = run.describe(self._job, event)
        if event is Event.TASK_FAILED:
            self._blame(run)
        counted = event is Event.POD_FAILED and action in (Action.RESTART_POD, Action.CONTINUE)
        if (
            action is Action.RESTART_POD
            and self._job.task(run.launch.task).backoff_limit is not None
        ):
            counted = counted and not self._excuses.covers(event, run, "backoffLimit")
        if counted and self._retries.passes_backoff_limit(run):
            self._finish(run, succeeded=False)
            if not self._raise(Event.TASK_FAILED, run):
                self._act(Action.TERMINATE_JOB, Event.TASK_FAILED, run)
        elif action is Action.COMPLETE_JOB:
            self._end(Phase.SUCCEEDED, "Completed", cause)
        elif action is Action.TERMINATE_JOB:
            self._end(Phase.FAILED, event.value, cause, blames_pod=run.crashed(self._job, event))
        elif action is Action.ABORT_JOB:
            self._end(
                Phase.HELD, "Aborted", f"{cause} A policy holds the job until it is released."
            )
        elif action is Action.CONTINUE:
            self._give_up(run)
        elif action is Action.REPLACE_POD:
            self._replace(run)
        elif action is not Action.RESUME_JOB:
            self._restart(action, event, run, cause)

    def _restart(self, action: Action, event: Event, run: PodRun, cause: str) -> None:
        job, lost = self._job, event in (Event.POD_EVICTED, Event.UNKNOWN)
        free = lost and not (job.lost_pods_use_retries and not run.preempted_for)
        task = job.task(run.launch.task)
        if action is Action.RESTART_POD and policies.retries_per_index(job) and not free:
            if self._excuses.covers(event, run, "index"):
                return self._replace(run)
            if (pause := self._retries.use_index_retry(run)) is not None:
                return self._replace(run, pause)
            lives = run.seen.alive and not run.stopping
            return self._write_off(run) if lives else self._give_up(run)
        if action is Action.RESTART_POD and task.backoff_limit is not None:
            return self._replace(run)
        if self._excuses.covers(event, run, "job"):
            free = True
            cause += f" Node {run.seen.node} is failing pods, so no retry is used."
        reason = "PreExecFailed" if run.launch.hook else event.value
        if (pause := 0.0 if free else self._retries.use_retry()) is None:
            spent = " No retry is left." if job.retries else ""
            self._end(Phase.FAILED, reason, cause + spent, blames_pod=run.crashed(self._job, event))
            if self.outcome and event is Event.POD_FAILED and not run.launch.hook:
                self._finish(run, succeeded=False)
                self.outcome.failed_pod = run.launch
            return None
        if action is Action.RESTART_JOB:
            message = cause if free else cause + self._retry_note()
            return self._restart_job(
                reason, message, pause, run.crashed(self._job, event), not free
            )
        if action is Action.RESTART_POD:
            return self._replace(run, pause)
        self._indexes.restart(task)
        for member in self._gang.active:
            if member.launch.task == task.name:
                self._replace(member, pause)
        return None

    def _restart_job(
        self, reason: str, message: str, pause: float, blames_pod: bool = False, paid: bool = True
    ) -> None:
        self._end(Phase.QUEUED, reason, message, pause, blames_pod, used_retry=paid)
        if self._job.independent_pods:  # A JobSet makes its Jobs anew, the finished ones too.
            for task in self._job.tasks:
                self._indexes.start_over(task)

    def _retry_note(self) -> str:
        return f" Retry {self._tally.retries} of {self._job.retries}."

    def _replace(self, run: PodRun, pause: float | None = None) -> None:
        """With no `pause`, the replacement uses no retry of the job's."""
        if self._name(run) not in self._gang.round.pods or run.stopping:
            return
        if not run.seen.alive and self._indexes.is_drained(run.launch.task, run.launch.index):
            self._give_up(run)
            return
        self._gang.stop(run, keep_slot=True)
        if self._job.independent_pods:
            self._retries.back_off(run, run.result(self._job, succeeded=False))
            return
        if pause is None:
            pause = policies.retry_pause(self._job, self._retries.streak(run, whole_job=False))
        self._retries.delay(run, pause)

    def _give_up(self, run: PodRun) -> None:
        lost = run.seen.fate is Fate.EVICTED and not (run.seen.alive or run.stopping)
        failed = run.seen.fate is Fate.FAILED or (lost and self._job.independent_pods)
        if failed and self._name(run) in self._gang.round.pods:
            self._finish(run, succeeded=False)
            self._check_task(run)

    def _write_off(self, run: PodRun) -> None:
        """Fail the index of a pod that has not failed. Its slot is free once the pod has gone."""
        self._blame(run)
        self._gang.stop(run, keep_slot=True)
        self._record(run, succeeded=False)

    def _finish(self, run: PodRun, succeeded: bool) -> None:
        if self._gang.round.pods.pop(self._name(run), None):
            self._record(run, succeeded)

    def _record(self, run: PodRun, succeeded: bool) -> None:
        self._indexes.finish(run.result(self._job, succeeded))
        self._excuses.note_end(run)
        if not (succeeded or self._gang.legacy):
            self._indexes.of(run.launch.task).last_failed = run.model_copy()

    def _judge(self) -> None:
        if self.outcome or self._gang.epilogue or self._gang.round.delayed:
            return
        self.outcome = policies.judge(self._gang)
        if self.outcome and (culprit := policies.culprit(self._gang)):
            self._blame(culprit)  # The pod that failed last may have been retried with success.
        if (task := self._gang.stranded_task()) and task.depends_on:
            awaited = ", ".join(task.depends_on.name)
            message = f"Task {task.name} can never start: too many pods of {awaited} failed."
            self._end(Phase.FAILED, "DependencyNeverMet", message)

    def _nothing_to_run_again(self) -> bool:
        """Such a job would ask the queue for no pods, and so never be admitted."""
        return not self._gang.epilogue and all(
            self._job.lists_work(task) and not self._indexes.unfinished(task.name)
            for task in self._job.tasks
            if task.replicas
        )

    def _blame(self, run: PodRun) -> None:
        self._tally.failure = run.failure(self._job)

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

    def _name(self, run: PodRun) -> str:
        return run.launch.unique_name(self._job.name)
