"""The activity that creates a gang's pods unbound, and only then lets them start."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TypeVar

from temporalio import activity

from activities.context import Context, heartbeating, in_step, superseded
from activities.direct.fence import bar_fence, settle
from activities.direct.lone import start_lone_pod
from activities.direct.start import FEWEST_PODS, DirectStart
from activities.payloads import BindInput, Bound, Launch, RehearsalInput, Setback
from activities.podgroups.offers import require_thawed
from activities.podgroups.sizes import GrantedSizes, correct_outgrown
from activities.podgroups.volcano import prepare_group
from activities.pods.bad_nodes import steer_away
from activities.pods.bind import bind_to_node
from activities.pods.companions import create_companions
from activities.pods.gpus import mask_gpus
from activities.pods.members import add_lineage, member_pod, scale_down_protection, slot_of
from activities.pods.pre_bind import PreBind, needs_pre_bind
from activities.pods.quota import delete_ended_pods
from activities.pods.rehearsal import start_obstacle
from activities.pods.replace import create_member
from activities.pods.secret_env import await_secret
from activities.pods.setbacks import Setbacks, refused
from activities.pods.stop import list_pods
from activities.validation.validator import spec_hash
from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json
from scheduler.concurrency import Bulkhead, map_concurrently
from scheduler.core.model.plan import Place, Slot
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.kube.errors import ApiError, exceeds_pod_count, exceeds_quota
from scheduler.protocol import Mode
from scheduler.records.pods import GATE, NO_NEWS, read_job_pod
from scheduler.records.record import JobRecord

T = TypeVar("T")

_RECOUNT_TRIES, _RECOUNT_SECONDS = 40, 0.1
"""How long a quota is given to notice that pods were deleted."""
_WRITES_IN_FLIGHT = 32
"""Over all binds. It leaves connections free for the Lease, the leader's decisions and the API."""
_SECONDS_PER_POD = 0.1
"""A bind is due this long after it began for each pod, and the one that is due first writes first.

So gangs start one after another, not all at the end, and a small one passes a large one.
"""


class Binding:
    """Creates the pods of an admitted job, and binds them to their nodes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._writes = Bulkhead(_WRITES_IN_FLIGHT)

    @activity.defn(name="bind")
    async def bind(self, wanted: BindInput) -> Bound:
        """Run again, it resumes. After a setback, the workflow rolls back what did not start."""
        async with heartbeating():
            run = _Bind(self._context, wanted, self._writes)
            setback = await run.start_pods()
        return Bound(pods_version=run.pods_version, setback=setback, resumed=run.resumed)

    @activity.defn(name="rehearse_start")
    async def rehearse_start(self, wanted: RehearsalInput) -> bool:
        """Whether a dry run of the job's start gets through."""
        job, record = Job.model_validate(wanted.job), await self._context.read(wanted.ticket)
        if spec_hash(job) not in record.vetted or job.key != record.key:
            return True  # Its bind will say so.
        return (
            await start_obstacle(self._context.kube, job, record.mode, self._context.file_agent)
            is None
        )


class _Bind:
    def __init__(self, context: Context, wanted: BindInput, writes: Bulkhead) -> None:
        self._context = context
        self._kube = context.kube
        self._wanted = wanted
        self._launches = wanted.launches
        self._job = Job.model_validate(wanted.job)
        self._writes = writes
        self._began = time.monotonic()
        self._due = self._began + _SECONDS_PER_POD * len(wanted.launches)
        self._setbacks = Setbacks(context, wanted.ticket, self._job)
        self.pods_version = 0
        self.resumed = False

    async def start_pods(self) -> Setback | None:
        record = await self._record()
        may_start_directly = self._may_start_directly(record)
        first_try = may_start_directly and activity.info().attempt == 1
        direct = self._direct_start(record) if first_try else None
        try:
            setback = await self._start_pods(record, direct)
        except InvalidJob as error:
            setback = refused(error)
        if setback and record.direct_start.is_for_one_request:
            await settle(self._context, record)  # Only this replica can tell that it sent nothing.
        if may_start_directly and (direct is None or direct.unanswered):
            # The workflow must not hear that this step is over while one of its requests can land.
            await bar_fence(self._context, record, self._wanted.revision or 0)
            await settle(self._context, await self._context.read(self._wanted.ticket))
        if may_start_directly and setback and not setback.permanent:
            setback.launches = await self._not_started(record)
        return setback

    async def _start_pods(self, record: JobRecord, direct: DirectStart | None) -> Setback | None:
        if setback := self._withdrawn(record) or await self._unsuitable(record):
            return setback
        await self._require_validated(record)
        require_thawed(self._context.view, record.key)
        if self._wanted.first:
            await await_secret(self._kube, self._job, record)
        try:
            if self._wanted.first:
                await create_companions(self._kube, self._job, record)
        except ApiError as error:
            return await self._setbacks.of_creation(error)
        if record.direct_start.is_for_one_request and await self._start_lone_pod(record):
            return None
        if direct:
            started = await direct.start(record, self._launches)
            self.pods_version = max(started.values(), default=0)
            self._launches = [each for at, each in enumerate(self._launches) if at not in started]
            if not self._launches:
                return None
            if setback := self._withdrawn(self._context.view.jobs.get(record.key, record)):
                return setback
        return await self._create_and_bind(record)

    def _may_start_directly(self, record: JobRecord) -> bool:
        """A local activity cannot tell whether an earlier run of it may still be going."""
        return (
            record.mode is Mode.MUSTER
            and self._job.starts_in_parts
            and len(self._launches) >= FEWEST_PODS
            and not any(launch.hook or launch.deferred for launch in self._launches)
            and self._wanted.revision is not None
            and not activity.info().is_local
        )

    def _direct_start(self, record: JobRecord) -> DirectStart:
        is_as_granted = partial(self._is_as_granted, GrantedSizes(record))
        return DirectStart(
            self._context, self._wanted, self._turn, self._placed, is_as_granted, self._is_wanted
        )

    async def _start_lone_pod(self, record: JobRecord) -> bool:
        launch, *others = self._launches
        if others or launch.hook or launch.deferred:
            await settle(self._context, record)
            return False
        is_as_granted = partial(self._is_as_granted, GrantedSizes(record), launch)
        pod = await self._placed(launch, record)
        version = await start_lone_pod(self._context, record, pod, self._turn, is_as_granted)
        self.pods_version = version or 0
        return version is not None

    async def _not_started(self, record: JobRecord) -> set[int]:
        """Pods that this or an earlier run has started go on, whatever became of the others."""
        pods = await list_pods(self._kube, record)
        self.pods_version = max([self.pods_version, *(version_of(pod.raw) for pod in pods)])
        self.resumed = True
        bound = {pod.unique_name for pod in pods if pod.place and pod.round == self._wanted.round}
        launches = enumerate(self._wanted.launches)
        return {at for at, launch in launches if launch.unique_name(self._job.name) not in bound}

    def _is_wanted(self, record: JobRecord) -> bool:
        frozen = self._context.view.quarantine.restrictions(record.key).frozen
        return not (frozen or self._withdrawn(record))

    def _is_as_granted(self, sizes: GrantedSizes, launch: Launch, pod: Json) -> bool:
        try:
            self._context.tenancy.check_pod(self._job.namespace, pod, "")
        except InvalidJob:
            return False
        return sizes.fits(launch.task, pod)

    async def _create_and_bind(self, record: JobRecord) -> Setback | None:
        try:
            pods, over_quota = await self._create_within_quota(record)
        except ApiError as error:
            return await self._setbacks.of_creation(error)
        if over_quota is None:
            return await self._start_all(record, [pods[at] for at in sorted(pods)])
        if not (pods and self._job.starts_in_parts):
            return await self._setbacks.of_creation(over_quota)
        # Those that the quota has room for need not wait.
        left_out = set(range(len(self._launches))) - pods.keys()
        self._launches = [self._launches[at] for at in sorted(pods)]
        if setback := await self._start_all(record, [pods[at] for at in sorted(pods)]):
            return setback.model_copy(update={"launches": None})
        return Setback(reason="QuotaExceeded", message=str(over_quota), launches=left_out)

    async def _create_within_quota(
        self, record: JobRecord
    ) -> tuple[dict[int, Json], ApiError | None]:
        """Returns the pods by position, and the quota's refusal if some are missing."""
        pods: dict[int, Json] = {}

        async def create_missing() -> ApiError | None:
            refusals: list[ApiError] = []

            async def create(position: int) -> None:
                try:
                    if not (refusals or position in pods):
                        pods[position] = await self._create(position, record)
                except ApiError as error:
                    if not exceeds_quota(error):
                        raise
                    refusals.append(error)  # Raised, it would cancel creates that were counted.

            await self._for_each_pod(create)
            return next(iter(refusals), None)

        refusal = await create_missing()
        if refusal and exceeds_pod_count(refusal):
            missing = len(self._launches) - len(pods)
            goal = len(pods) + await delete_ended_pods(self._context, record, self._wanted, missing)
            for _ in range(_RECOUNT_TRIES):
                if len(pods) >= goal:
                    break
                await asyncio.sleep(_RECOUNT_SECONDS)
                refusal = await create_missing()
        return pods, refusal

    async def _start_all(self, record: JobRecord, pods: list[Json]) -> Setback | None:
        # The preempt step marks the record as stopping, and then lists the pods. So either it finds
        # the pods created above, or this read finds its mark and none of them is started.
        record = await self._context.read(self._wanted.ticket)
        if setback := self._withdrawn(record) or await self._outgrown(record, pods):
            return setback
        require_thawed(self._context.view, record.key)
        if record.mode is Mode.VOLCANO:
            await prepare_group(self._context, self._wanted.ticket, record, self._launches)
        if setback := await self._pre_bind(record, pods):
            return setback
        self._due = self._began  # Once one pod has started, its peers must not be overtaken.
        errors = await self._for_each_pod(lambda at: self._start(at, pods[at], record))
        failed = {at: error for at, error in enumerate(errors) if error}
        return await self._setbacks.of_binding(failed, self._launches, record) if failed else None

    def _turn(self) -> AbstractAsyncContextManager[None]:
        return self._writes.place(self._job.namespace, self._due)

    async def _for_each_pod(self, write: Callable[[int], Awaitable[T]]) -> list[T]:
        async def in_turn(position: int) -> T:
            async with self._turn():
                return await write(position)

        return await map_concurrently(in_turn, range(len(self._launches)))

    async def _record(self) -> JobRecord:
        ticket = self._wanted.ticket
        cached = self._context.view.jobs.get(ticket.key)
        known = cached and cached.uid == ticket.uid and in_step(ticket, cached)
        if cached and known and not self._withdrawn(cached):
            return cached
        return await self._context.read(ticket)

    async def _require_validated(self, record: JobRecord) -> None:
        """Any Temporal client can schedule this activity, with any argument."""
        wanted = spec_hash(self._job)
        if wanted not in record.vetted:
            record = await self._context.read(self._wanted.ticket)
        if wanted not in record.vetted or self._job.key != record.key:
            raise InvalidJob(f"this is not the spec that was accepted for job {record.key}")
        self._context.tenancy.check_claims(self._job)
        self._job.run_limit = self._job.run_limit or record.status.run_limit

    def _withdrawn(self, record: JobRecord) -> Setback | None:
        allocation = record.allocation
        open_round = record.request.round == self._wanted.round and allocation.claimed
        granted = record.mode is not Mode.MUSTER or all(
            slot_of(launch) in allocation.active for launch in self._launches
        )
        if open_round and granted and not allocation.stopping:
            # A bind that was delayed until after its pod was replaced must not start the old pod
            # again.
            if record.request.revision > (self._wanted.revision or record.request.revision):
                raise superseded(self._wanted.ticket)
            return None
        if allocation.order:
            return Setback(reason=allocation.order.reason, message=allocation.order.message)
        return Setback(
            reason="GrantWithdrawn", message="Its room was taken back before it started."
        )

    async def _unsuitable(self, record: JobRecord) -> Setback | None:
        if self._wanted.first or record.mode is not Mode.MUSTER:
            return None
        by_node: dict[str, dict[Slot, Place]] = {}
        for slot in map(slot_of, self._launches):
            place = record.allocation.active[slot]
            by_node.setdefault(place.node, {})[slot] = place
        problems = await self._context.view.query(
            lambda core: [core.confirm(record.key, members) for members in by_node.values()]
        )
        problem = next(filter(None, problems), None)
        return Setback(reason="NodeUnsuitable", message=problem) if problem else None

    async def _render(self, launch: Launch, record: JobRecord) -> Json:
        wanted = member_pod(
            self._job,
            launch,
            self._wanted.attempt,
            record,
            self._context.file_agent,
            self._wanted.run_limit_at,
        )
        steer_away(wanted, launch, record, self._context.view)
        wanted["metadata"]["annotations"] |= scale_down_protection(self._context.view, wanted)
        add_lineage(wanted, self._wanted.variables or {})
        place = record.allocation.active[slot_of(launch)] if record.mode is Mode.MUSTER else None
        await mask_gpus(self._context, wanted, place)
        # The policy may have changed while the job waited, and a webhook may single out one pod.
        where = f"pod {wanted['metadata']['name']}, "
        self._context.tenancy.check_pod(record.namespace, wanted, where)
        return wanted

    async def _placed(self, launch: Launch, record: JobRecord) -> Json:
        pod = await self._render(launch, record)
        pod["spec"]["nodeName"] = record.allocation.active[slot_of(launch)].node
        return pod

    async def _create(self, position: int, record: JobRecord) -> Json:
        wanted, tenancy = (
            await self._render(self._launches[position], record),
            self._context.tenancy,
        )
        admitted = f"pod {wanted['metadata']['name']}, as admission changed it, "
        if wanted["spec"].get("nodeName"):  # It starts as it is created, so afterwards is too late.
            tenancy.check_pod(record.namespace, await self._dry_run(wanted), admitted)
        pod = await create_member(self._context, self._wanted.ticket, record, wanted)
        tenancy.check_pod(record.namespace, pod, admitted)
        self.pods_version = max(self.pods_version, version_of(pod))
        self.resumed |= bool((known := read_job_pod(pod)) and known.news != NO_NEWS)
        return pod

    async def _dry_run(self, pod: Json) -> Json:
        try:
            return await self._kube.dry_run("POST", kinds.POD.path(self._job.namespace), pod)
        except ApiError as error:
            if error.reason == "AlreadyExists" or exceeds_quota(error):
                return pod  # This bind may have made it before.
            raise

    async def _outgrown(self, record: JobRecord, pods: list[Json]) -> Setback | None:
        if record.mode is not Mode.MUSTER:
            return None
        launched = zip(self._launches, pods, strict=True)
        return await correct_outgrown(self._context, self._wanted.ticket, record, launched)

    async def _pre_bind(self, record: JobRecord, pods: list[Json]) -> Setback | None:
        """Wait for gates, volumes and devices, so that the whole gang still starts together."""
        waiting = [
            (pod, record.allocation.active[slot_of(launch)])
            for launch, pod in zip(self._launches, pods, strict=True)
            if record.mode is Mode.MUSTER and not launch.deferred and needs_pre_bind(pod)
        ]
        if not waiting:
            return None

        def withdrawn() -> bool:
            return bool(self._withdrawn(self._context.view.jobs.get(record.key, record)))

        setback = await PreBind(self._context, record, withdrawn).obtain(waiting)
        return self._withdrawn(await self._context.read(self._wanted.ticket)) or setback

    async def _start(self, position: int, pod: Json, record: JobRecord) -> ApiError | None:
        launch, metadata = self._launches[position], pod["metadata"]
        if launch.deferred or pod["spec"].get("nodeName"):
            return None
        try:
            if record.mode is Mode.MUSTER:
                await self._bind_to(record.allocation.active[slot_of(launch)].node, metadata)
            else:
                gates = [g for g in pod["spec"].get("schedulingGates", ()) if g["name"] != GATE]
                change = {"metadata": {"uid": metadata["uid"]}, "spec": {"schedulingGates": gates}}
                await self._kube.patch(kinds.POD, record.namespace, metadata["name"], change)
        except ApiError as error:
            return error
        return None

    async def _bind_to(self, node: str, metadata: Json) -> None:
        namespace, name, uid = metadata["namespace"], metadata["name"], metadata["uid"]
        try:
            await bind_to_node(self._kube, namespace, {"name": name, "uid": uid}, node)
        except ApiError as error:
            # Binding twice is a conflict, even to the same node.
            pod = await self._kube.get(kinds.POD, namespace, name) if error.code == 409 else None
            if not (pod and (pod["metadata"]["uid"], pod["spec"].get("nodeName")) == (uid, node)):
                raise
