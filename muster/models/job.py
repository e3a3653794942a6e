"""The native job: the one form that every manifest is read into."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from muster.models.controls import (
    Hook,
    Notify,
    OutputFiles,
    Preemption,
    Sweep,
    Topology,
    Volume,
    WarningSignal,
)
from muster.models.policies import Action, Policy, SuccessRule
from muster.models.schedules import Recurrence
from muster.values.base import Json, Spec
from muster.values.duration import Duration
from muster.values.scalars import Count, Integer, Positive, Text

SecretName = Annotated[str, Field(pattern=r"^[A-Za-z_][-.A-Za-z0-9_]{0,252}$")]
JobReference = Annotated[Text, Field(pattern=r"^[a-z0-9][-a-z0-9]{0,62}$")]
QueueScope = Literal["Cluster", "Namespaced"]
_LOCAL_PLUGINS = frozenset({"env", "batch", "jobset", "kubeflow", "lsf", "slurm"})


class TaskDependency(Spec):
    """The tasks whose pods must be ready before this task's pods start."""

    name: list[str] = Field(min_length=1)
    iteration: Literal["all", "any"] = Field(
        default="all", description="`all` or `any` of the named tasks."
    )
    completed: bool | None = Field(default=None, description="Wait for their success instead.")


class Task(Spec):
    """A role of the gang: identical pods made from one template."""

    name: Text = Field(default="", description="Default: `default<position>`.")
    template: Json = Field(
        default_factory=dict, description="A pod template. A profile may supply all or part of it."
    )
    replicas: Count = Field(default=1, description="How many of its pods run at once.")
    min_available: Count | None = Field(
        default=None, description="The fewest that the gang starts with."
    )
    completions: Positive | None = Field(
        default=None, description="How many pods must succeed in all. Default: replicas."
    )
    policies: list[Policy] | None = None
    max_retry: Integer | None = Field(
        default=None,
        description="Restarts of its live pods that raise TaskFailed. Default 3; -1: never.",
    )
    backoff_limit: Count | None = Field(
        default=None,
        description="With independentPods: more failed pods than this raise TaskFailed.",
    )
    work_queue: bool | None = Field(
        default=None,
        description="With independentPods: once a pod succeeds, failed ones are not needed again.",
    )
    success_rules: list[SuccessRule] | None = Field(
        default=None, description="The job succeeds as soon as one of these is met."
    )
    depends_on: TaskDependency | None = Field(
        default=None, description="Start once these tasks' pods are ready or have succeeded."
    )
    topology: Topology | None = None

    @property
    def total(self) -> int:
        """How many pods it runs in all, outside a sweep."""
        return self.replicas if self.completions is None else self.completions


class Job(Spec):
    """A batch job. Only `name` and `tasks` are required."""

    name: Text
    namespace: Text = "default"
    queue: Text | None = Field(
        default=None, description="Default: the namespace's only queue, else `default`."
    )
    queue_scope: QueueScope | None = Field(
        default=None, description="Which Queue of that name. Default: the namespace's, if any."
    )
    priority: Integer | None = Field(
        default=None, description="Default: the priority class's value."
    )
    priority_class_name: str | None = None
    min_available: Count | None = Field(
        default=None, description="The fewest pods to start with. Default: the tasks' minima."
    )
    tasks: list[Task]

    min_success: Positive | None = Field(
        default=None, description="The job succeeds as soon as this many pods have."
    )
    max_retry: Count | None = Field(
        default=0, description="Retries for the job, or for each element."
    )
    independent_pods: bool | None = Field(
        default=None,
        description="Run pods as a Kubernetes Job does: a lost one has failed, and no other stops.",
    )
    lost_pods_use_retries: bool | None = Field(
        default=None, description="A policy's restart on PodEvicted uses a retry, as in Volcano."
    )
    retry_per_index: bool | None = Field(
        default=None, description="Count retries for each index. Always so in a sweep."
    )
    max_failed_indexes: Count | None = Field(
        default=None, description="Fail at once when more indexes than this have failed for good."
    )
    retry_backoff: Duration | None = Field(
        default=None, description="The first pause before a retry, doubled each time. Default 1s."
    )
    restart_limit: Count | None = Field(
        default=None, description="Fail when its live pods have restarted more often than this."
    )
    on_pod_failure: Action | None = Field(
        default=None,
        description="When no policy matches. Default: RestartJob, and RestartPod in a sweep.",
    )
    policies: list[Policy] | None = None
    requeue_exit_codes: list[Positive] | None = Field(
        default=None, description="Exit codes that requeue the job without using a retry."
    )
    max_requeue: Count | None = Field(
        default=None, description="Cap on those requeues. Default 100."
    )
    rerunnable: bool | None = Field(
        default=None, description="Run again after losing a node. Default true."
    )

    schedule: Recurrence | None = None
    hold: bool | None = None
    depends_on: str | None = Field(
        default=None, description="Such as `done(prepare) && !exit(check)`."
    )
    begin_time: AwareDatetime | None = None
    deadline: AwareDatetime | None = None
    active_deadline: Duration | None = Field(
        default=None, description="Limit on all attempts together, from the first start."
    )
    run_limit: Duration | None = Field(
        default=None, description="Limit on each attempt, or on each element of a sweep."
    )
    silence_limit: Duration | None = Field(
        default=None, description="Pods that print nothing for this long are hung, and fail."
    )
    warning_signal: WarningSignal | None = None
    relay_signals: bool | None = Field(
        default=None, description="SIGTERM goes to all of the command's processes. Needs /bin/sh."
    )
    running_estimate: Duration | None = None
    pending_limit: Duration | None = None
    eligible_pending_limit: Duration | None = Field(
        default=None, description="Like pendingLimit, without time held or behind a dependency."
    )
    ttl_seconds_after_finished: Count | None = None

    sweep: Sweep | None = None
    resumes: str | None = Field(
        default=None, description="The sweep whose dependents go on if this one succeeds."
    )
    pre_exec: Hook | None = None
    post_exec: Hook | None = None
    output_files: OutputFiles | None = None
    upload: str | None = Field(
        default=None,
        pattern="^[0-9a-f]{64}$",
        description="The pods' working directory, as `--upload` or `Client.upload` names it.",
    )
    artifacts: list[Text] | None = Field(
        default=None,
        max_length=100,
        description="Paths or patterns that are kept when a pod ends, and given to the next.",
    )
    files_from: list[JobReference] | None = Field(
        default=None,
        max_length=100,
        description="Jobs of the namespace whose artifacts the pods start with.",
    )
    notify: Notify | None = None
    profile: str | None = None
    plugins: dict[str, list[str]] | None = None
    volumes: list[Volume] | None = None
    secret_env: list[SecretName] | None = Field(
        default=None, description="Variables whose values come beside the job, into its Secret."
    )
    stable_pod_names: bool | None = Field(
        default=None, description="A pod that runs again has its old name, without -a2 or -r1."
    )
    peers: bool | None = Field(
        default=None, description="Give pods names to reach each other. Default: in a gang."
    )

    preemption: Preemption | None = None
    sla_waiting_time: Duration | None = Field(
        default=None, description="After waiting this long the job moves to the front."
    )
    reservation: str | None = Field(default=None, description="An advance reservation to run in.")
    topology: Topology | None = None
    exclusive: bool | None = Field(default=None, description="Share no node with another job.")
    candidate_nodes: list[str] | None = None

    group: str | None = Field(default=None, description="The fair-share group.")
    number: Positive | None = Field(default=None, description="Given by `bsub` and `sbatch`.")
    title: str | None = Field(
        default=None, max_length=256, description="Its name in a script, which jobs may share."
    )
    description: str | None = None
    labels: dict[str, Text] | None = None
    annotations: dict[str, Text] | None = None

    @model_validator(mode="after")
    def _leave_retries_to_profile(self) -> Self:
        """Unset the default, which would otherwise override the profile's maxRetry."""
        if self.profile and "max_retry" not in self.model_fields_set:
            self.max_retry = None
        return self

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def size(self) -> int:
        """The most pods that run at once."""
        return sum(task.replicas for task in self.tasks)

    @property
    def minimum(self) -> int:
        return self._task_minima if self.min_available is None else self.min_available

    @property
    def starts_in_parts(self) -> bool:
        """Whether any one of its pods is a whole gang."""
        return self.minimum <= 1 and len(self.tasks) == 1

    @property
    def retries(self) -> int:
        return self.max_retry or 0

    @property
    def has_files(self) -> bool:
        return bool(self.upload or self.artifacts or self.files_from)

    @property
    def has_peers(self) -> bool:
        """Whether pods get names to reach each other by."""
        if self.peers is not None:
            return self.peers
        return bool(self.plugins_needing_peers) or (self.size > 1 and self.sweep is None)

    @property
    def plugins_needing_peers(self) -> list[str]:
        return sorted(name for name in self.plugins or () if name not in _LOCAL_PLUGINS)

    @property
    def _task_minima(self) -> int:
        return sum(
            task.replicas if task.min_available is None else task.min_available
            for task in self.tasks
        )

    def task(self, name: str) -> Task:
        return next(task for task in self.tasks if task.name == name)

    def task_minimum(self, task: Task) -> int:
        """How many of this task's pods the gang cannot start without."""
        if task.min_available is not None:
            return task.min_available
        if self.minimum >= self._task_minima:
            return task.replicas
        # Without one of its pods, the tasks that wait for it could hold room and never start.
        awaited = any(
            task.name in other.depends_on.name for other in self.tasks if other.depends_on
        )
        return min(int(awaited), task.replicas)

    def lists_work(self, task: Task) -> bool:
        """Whether its indexes are pieces of work that stay done, and not members of a gang."""
        return bool(self.sweep or self.independent_pods) or task.completions is not None

    def required_successes(self, task: Task) -> int:
        """How many of this task's pods must succeed in a job that continues past failures."""
        if task.min_available is not None:
            return task.min_available
        return task.total if self.minimum >= self._task_minima else 0

    def indexes(self, task: Task) -> Sequence[int]:
        """Every index that this task runs, `replicas` of them at a time."""
        if self.sweep:
            return self.sweep.elements()
        return range(task.total)
