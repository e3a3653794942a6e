"""Decides whether a job can be accepted, and learns its real shape. Changes nothing."""

import hashlib
from dataclasses import dataclass

import orjson
from cachetools import TTLCache
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_fixed

from activities.context import Context
from activities.devices.checks import check_resource_claims
from activities.payloads import Launch
from activities.pods.companions import check_names_are_free
from activities.pods.members import rendered_pod, template_of
from muster.errors import InvalidJob
from muster.manifests.profiles import apply_profile, read_profile
from muster.models.files import SAVE_AFTER_GRACE
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.compression import pack
from scheduler.concurrency import map_concurrently
from scheduler.core import gang_of, scheduling_view
from scheduler.core.policy.run_limits import RunLimits, run_limit_under
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.live.view import NAMED_KINDS
from scheduler.protocol import Mode

_LARGEST_GANG_BYTES = 48 * 1024
_REMEMBER_SECONDS = 5.0
_MOST_REMEMBERED = 10_000
_NEW_NAMESPACE_TRIES = 25


def spec_hash(job: Job) -> str:
    """Defaults are left out, so that a later release's new fields change no job's hash."""
    unsaid = {"hold"} if job.max_retry else {"hold", "max_retry"}
    document = job.model_dump(mode="json", exclude_defaults=True, exclude=unsaid)
    return hashlib.sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def _may_be_new_namespace(error: BaseException) -> bool:
    """A new namespace refuses pods for a moment. Callers wait out outages themselves."""
    return isinstance(error, ApiError) and not error.transient


@dataclass(frozen=True)
class ValidatedJob:
    """A job that has passed validation, with what validation learnt of it."""

    job: Job
    """With its profile applied."""
    gang: Job
    """What scheduling needs of it, with its queue and priority resolved."""
    warnings: list[str]
    run_limit: float | None
    """Its own, or the operator's. The spec stays as submitted, since its queue may yet change."""
    shapes_are_real: bool
    """False if a full quota refused a dry run, so that admission may yet change a pod."""


class JobValidator:
    """Checks a job against the tenancy policy, the queues and Kubernetes' own admission."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recent: TTLCache[tuple[object, ...], ValidatedJob] = TTLCache(
            _MOST_REMEMBERED, _REMEMBER_SECONDS
        )

    async def validate(self, job: Job, mode: Mode) -> ValidatedJob:
        """Raises InvalidJob. The API and then the workflow both ask, so a yes is kept briefly."""
        self._context.tenancy.check_room(job, self._context.view.jobs.values())
        key = spec_hash(job), bool(job.hold), job.max_retry, mode
        if (validated := self._recent.get(key)) is None:
            validated = self._recent[key] = await self._validate(
                await self._with_profile(job), mode
            )
        return validated

    async def revalidate(self, job: Job, mode: Mode) -> ValidatedJob:
        """For a job whose profile has been applied already."""
        return await self._validate(job, mode)

    async def _validate(self, job: Job, mode: Mode) -> ValidatedJob:
        warnings = [] if mode is Mode.MUSTER else _unhonoured_without_core(job, mode)
        if job.notify and not self._context.notify_url:
            warnings.append("notify: ignored, because the operator has not set MUSTER_NOTIFY_URL")
        self._context.tenancy.check_claims(job)
        self._context.tenancy.check_dependencies(job)
        found = await map_concurrently(lambda task: self._real_task(job, task, mode), job.tasks)
        tasks, dry_runs_passed = [task for task, _ in found], all(passed for _, passed in found)
        gang = scheduling_view(job.model_copy(update={"tasks": tasks}))
        await self._check_policy(gang, SAVE_AFTER_GRACE if job.artifacts else 0)
        await check_names_are_free(self._context.kube, job)
        await check_resource_claims(self._context, gang, mode)
        await self._context.archive.check_files(job)
        limits = self._context.tenancy.run_limits(job.namespace)
        if mode is not Mode.NATIVE:
            gang, its_own = await self._in_its_queue(gang, mode)
            limits += its_own
        run_limit = run_limit_under(limits, job.run_limit, job.active_deadline)
        if job.warning_signal and not run_limit:
            warnings.append("warningSignal: is never sent, because the job has no run limit")
        if run_limit and not job.sweep:  # Backfill may count on it.
            gang.run_limit = min(run_limit, gang.run_limit or run_limit)
        if len(pack(gang)) > _LARGEST_GANG_BYTES:
            raise InvalidJob("tasks: their constraints are too large to store on a PodGroup")
        return ValidatedJob(job, gang, warnings, run_limit, dry_runs_passed)

    async def _check_policy(self, gang: Job, to_save: int) -> None:
        classes = self._context.view.objects[kinds.PRIORITY_CLASS].values()
        try:
            self._context.tenancy.check_job(gang, classes, to_save)
        except InvalidJob:
            await self._catch_up()
            self._context.tenancy.check_job(gang, classes, to_save)

    async def _with_profile(self, job: Job) -> Job:
        if not job.profile:
            return job
        profiles, _ = await self._context.kube.list(kinds.PROFILE, job.namespace)
        by_name = {profile["metadata"]["name"]: profile for profile in profiles}
        if job.profile not in by_name:
            raise InvalidJob(
                f"profile: namespace {job.namespace} has no Profile named {job.profile!r}; "
                f"it has {', '.join(sorted(by_name)) or 'none'}"
            )
        return apply_profile(job, read_profile(by_name[job.profile]))

    async def _real_task(self, job: Job, task: Task, mode: Mode) -> tuple[Task, bool]:
        """LimitRanges, runtime classes and webhooks change pods, so ask the API server."""
        index = next(iter(job.indexes(task)), 0)
        pod = rendered_pod(
            job, Launch(task=task.name, index=index, slot=0), 1, mode, self._context.file_agent
        )
        pod["metadata"]["generateName"] = pod["metadata"].pop("name")
        tenancy, where = self._context.tenancy, f"tasks[{task.name}].template"
        tenancy.check_pod(job.namespace, pod, f"{where}.")
        real = await self._dry_run(pod, task)
        tenancy.check_pod(job.namespace, real, f"{where}, as admission changes it, ")
        return task.model_copy(update={"template": template_of(real)}), real is not pod

    @retry(
        retry=retry_if_exception(_may_be_new_namespace),
        stop=stop_after_attempt(_NEW_NAMESPACE_TRIES),
        wait=wait_fixed(0.2),
        reraise=True,
    )
    async def _dry_run(self, pod: Json, task: Task) -> Json:
        options = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            return await self._context.kube.create(kinds.POD, pod, options)
        except ApiError as error:
            if exceeds_quota(error):
                return pod  # Its shape is corrected at the first bind, if need be.
            if error.object_missing:
                raise InvalidJob(f"namespace: {error}") from error
            if is_permanent(error):
                raise InvalidJob(
                    f"tasks[{task.name}].template: Kubernetes refuses its pod: {error}"
                ) from error
            raise

    async def _in_its_queue(self, view: Job, mode: Mode) -> tuple[Job, list[RunLimits]]:
        # Volcano evaluates constraints itself, so only the names are Muster's to check.
        # It knows no namespaced Queue, and would take the name for a cluster-wide one.
        named = view if mode is Mode.MUSTER else _as_volcano_reads(view)
        gang = gang_of(named)
        try:
            checked = self._context.view.rules.check(gang)
        except InvalidJob:
            await self._catch_up()
            checked = self._context.view.rules.check(gang)
        self._context.tenancy.check_queue(view.namespace, checked)
        # With its scope stored, a Queue that comes or goes later cannot move the job to another.
        return view.model_copy(update=checked._asdict()), self._context.view.rules.run_limits(gang)

    async def _catch_up(self) -> None:
        """A queue made a moment ago may not have reached the view."""
        for kind in NAMED_KINDS:
            try:
                items, _ = await self._context.kube.list(kind)
            except ApiError as error:
                if error.code == 404:
                    continue
                raise
            for item in sorted(items, key=version_of):
                self._context.view.watches[kind].offer(item)


def _as_volcano_reads(job: Job) -> Job:
    template: Json = {"spec": {"containers": [{}]}}
    tasks = [task.model_copy(update={"template": template, "topology": None}) for task in job.tasks]
    return job.model_copy(update={"tasks": tasks, "topology": None, "queue_scope": "Cluster"})


def gang_topology(job: Job) -> Json | None:
    """The job's topology as Volcano's `networkTopology`, if it is one tier and so has that form."""
    levels = job.topology.to_json() if job.topology else {}
    for strength, mode in (("required", "hard"), ("preferred", "soft")):
        if levels.keys() == {strength} and isinstance(levels[strength], int):
            return {"mode": mode, "highestTierAllowed": levels[strength]}
    return None


def _unhonoured_without_core(job: Job, mode: Mode) -> list[str]:
    """Refuse what would put pods in the wrong place. Warn of what only affects the order."""
    cause = "ENABLE_VOLCANO_SCHEDULER is off" if mode is Mode.NATIVE else "Volcano schedules it"
    own = None if mode is Mode.VOLCANO and gang_topology(job) else job.topology
    levels = list(filter(None, [own, *(task.topology for task in job.tasks)]))
    topologies = [*levels, *(level.partition for level in levels if level.partition)]
    shares_gpus = any(
        name in (task.template.get("metadata", {}).get("annotations") or {})
        for task in job.tasks
        for name in ("muster.sh/gpu", "muster.sh/gpu-memory")
    )
    required = {
        "topology.required": any(topology.required is not None for topology in topologies),
        "exclusive": job.exclusive,
        "candidateNodes": job.candidate_nodes,
        "reservation": job.reservation,
        "muster.sh/gpu": shares_gpus,
    }
    for field, used in required.items():
        if used:
            raise InvalidJob(f"{field}: needs Muster's scheduler, and {cause}")
    advisory = {
        "topology.preferred": any(topology.preferred is not None for topology in topologies),
        "priority": job.priority,
        "preemption": job.preemption,
        "slaWaitingTime": job.sla_waiting_time,
        "group": job.group,
        "queue": mode is Mode.NATIVE and job.queue not in (None, "default"),
        "minAvailable": mode is Mode.NATIVE and job.minimum > 1,
    }
    return [f"{field}: not enforced, because {cause}" for field, used in advisory.items() if used]
