"""Every replica's watch-fed picture of the cluster, with a core that mirrors it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from cachetools import TTLCache

from muster.models.status import Phase
from muster.values.base import Json
from scheduler.core import Scheduler
from scheduler.core.placement import WorkloadMixState
from scheduler.core.policy.exclusions import NodeExclusions
from scheduler.core.whatif.shadow import ShadowScheduler
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.kinds import Kind
from scheduler.kube.watch import Watch
from scheduler.live.core_thread import CoreThread, ask_either
from scheduler.live.drafts import Drafts
from scheduler.live.foreign_pods import has_ended, may_be_musters, reduce_pod, same_to_the_core
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.live.quarantine import Operation, Quarantine
from scheduler.protocol import Fate, StopOrder
from scheduler.records.pods import NO_NEWS, JobPod, read_adopted_pod, read_job_pod
from scheduler.records.reading import read_record
from scheduler.records.record import JobRecord, is_job

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONG_SECONDS = 1.0
STANDBY_DELAY_SECONDS = 5.0
"""Loading the standby core must not compete with a new leader's first passes."""

NAMED_KINDS = (kinds.QUEUE, kinds.NAMESPACE_QUEUE, kinds.PRIORITY_CLASS, kinds.RESERVATION)
"""What a job may name."""
CORE_KINDS = (
    kinds.NODE,
    *NAMED_KINDS,
    kinds.RESOURCE_QUOTA,
    kinds.DISRUPTION_BUDGET,
    kinds.NAMESPACE,
    kinds.VOLUME,
    kinds.VOLUME_CLAIM,
    kinds.STORAGE_CLASS,
    kinds.CSI_DRIVER,
    kinds.CSI_NODE,
    kinds.STORAGE_CAPACITY,
    kinds.DEVICE_CLASS,
    kinds.RESOURCE_SLICE,
    kinds.RESOURCE_CLAIM,
    kinds.CLAIM_TEMPLATE,
    kinds.HYPER_NODE,
)
_MOST_VANISHED = 2048


class Observer:
    """Is told of changes in the view. Calls come on the event loop and must not block."""

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        """A PodGroup was created, changed or deleted."""

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        """One of the job's pods changed, in a way its workflow cares about or not."""

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        """The same, with the pod before and after. `new` is None if it was deleted."""

    def group_changed(self, key: str) -> None:
        """A PodGroup that is no job's record was created, changed or deleted."""

    def object_changed(self, obj: Json, deleted: bool) -> None:
        """Anything else that the core reads changed, such as a pod's size or health."""

    def quarantine_changed(self) -> None:
        """Some jobs were set aside, or taken up again."""

    def draft_changed(self) -> None:
        """A job that is not stored yet was put before the core, or taken from it."""

    def pass_began(self) -> None:
        """The leader is about to ask the core for a plan."""

    def pass_ended(self) -> None:
        """The leader has stored that plan."""


class ClusterView:
    """This replica's cache of the cluster's objects, job records and pods."""

    def __init__(self, kube: KubeClient, core: Scheduler) -> None:
        self.jobs: dict[str, JobRecord] = {}
        self.other_groups: dict[str, Json] = {}
        """PodGroups that are no job's record."""
        self.scheduler_names: Collection[str] = ()
        """Pods that others create with these names are adopted. Set it before `run`."""
        self.objects: dict[Kind, dict[str, Json]] = {kind: {} for kind in CORE_KINDS}
        """By kind and `namespace/name`; cluster-wide objects have an empty namespace."""
        self.observers: list[Observer] = []
        self.mirror = Mirror(core)
        self._main = CoreThread("core", self.mirror)
        self._standby_core = ShadowScheduler(core.config)
        self._standby = CoreThread("standby", Mirror(self._standby_core, quiet=True))
        """Is told the same, and makes no passes. It answers while the main core is busy."""
        self._learnt: tuple[Json, WorkloadMixState] | None = None
        self.quarantine = Quarantine(self._on_quarantine)
        self.drafts = Drafts(self._on_draft)
        self.rules = Scheduler(core.config)
        """A core with only what `check` reads, for the event loop: no pass delays a submission."""
        self.watches = {
            kinds.POD_GROUP: Watch(kube, kinds.POD_GROUP, self._on_group),
            kinds.POD: Watch(kube, kinds.POD, self._on_pod, transform=self._transform_pod),
            **{kind: Watch(kube, kind, self._object_handler(kind)) for kind in CORE_KINDS},
        }
        self.exclusions = NodeExclusions()
        """The bad nodes. Change it through `set_exclusions`."""
        for watch in self.watches.values():
            watch.by_page = True
        # An API server that is still starting knows no CRD. The other lists wait for this one.
        self.watches[kinds.POD_GROUP].required = True
        self.ready = asyncio.Event()
        self.fenced = False
        """True while a job's change is kept from the core, until the watch of pods catches up."""
        self._pods: dict[str, dict[str, JobPod]] = {}
        self._live_pods: dict[str, dict[str, JobPod]] = {}
        self.vanished: TTLCache[tuple[str, str], JobPod] = TTLCache(_MOST_VANISHED, 600)
        """By job's UID and name, the last state of pods that were deleted from a running job."""
        self._landed_and_gone: TTLCache[str, None] = TTLCache(_MOST_VANISHED, 600)
        """The UIDs of jobs that have lost a pod which was created with its node."""
        self._job_of_pod: dict[str, str] = {}
        self._foreign_pods: dict[str, Json] = {}
        """Those that have not ended, as the cores have them."""
        self.unbound_foreign_pods: dict[str, Json] = {}
        self._changed_jobs: set[str] = set()
        self._changed_namespaces: set[str] = set()
        self._last_fences: dict[str, int] = {}
        self._job_events: dict[str, set[asyncio.Event]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # List PodGroups before pods, so that the list of pods has every pod whose slot a
            # PodGroup has released.
            tasks.create_task(self.watches[kinds.POD_GROUP].run())
            await self.watches[kinds.POD_GROUP].listed.wait()
            for kind, watch in self.watches.items():
                if kind is not kinds.POD_GROUP:
                    tasks.create_task(watch.run())
            for watch in self.watches.values():
                await watch.listed.wait()
            self.ready.set()
            tasks.create_task(self._keep_standby_current())
            while True:  # A replica that nobody asks must not pile up changes.
                self._learnt = await self.ask(lambda core: core.export_learnt(time.time()))
                await asyncio.sleep(1)

    async def _keep_standby_current(self) -> None:
        await asyncio.sleep(STANDBY_DELAY_SECONDS)
        while True:
            self._hand_over_jobs()
            await self._standby.ask(lambda core: None)
            await asyncio.sleep(1)

    @property
    def healthy(self) -> bool:
        return self.ready.is_set() and all(watch.connected for watch in self.watches.values())

    async def ask(self, question: Callable[[Scheduler], T]) -> T:
        """Bring the main core up to date, and run `question` on its thread, after any pass."""
        await self.ready.wait()
        self._hand_over_jobs()
        return await self._main.ask(question)

    async def query(self, question: Callable[[Scheduler], T]) -> T:
        """The same without waiting for a pass, for a question that changes nothing.

        Either core may get it, so it must not read `mirror`.
        """
        await self.ready.wait()
        self._hand_over_jobs()
        return await ask_either(self._main, self._standby, partial(self._informed, question))

    def _informed(self, question: Callable[[Scheduler], T], core: Scheduler) -> T:
        """Only the main core sees past use build up."""
        if core is self._standby_core and self._learnt:
            self._standby_core.load_learnt(*self._learnt)
        return question(core)

    async def ask_unless_busy(self, question: Callable[[Scheduler], T]) -> T | None:
        """None if the core is in the middle of something else that is long."""
        answer, begun = None, False

        def in_its_turn(core: Scheduler) -> T:
            nonlocal begun
            begun = True
            return question(core)

        try:
            while begun or self._main.busy_for < _LONG_SECONDS:
                answer = answer or asyncio.ensure_future(self.ask(in_its_turn))
                if (await asyncio.wait([answer], timeout=_LONG_SECONDS / 4))[0]:
                    return answer.result()
            return None
        finally:
            if answer:
                answer.cancel()

    async def settle(self) -> None:
        """Wait until the core has every job as the view has it now."""
        fence = max((record.allocation.fence for record in self.jobs.values()), default=0)
        await self.watches[kinds.POD].reach(fence, timeout=30)
        await self.ask(lambda core: None)

    def pods_of(self, job: str) -> dict[str, JobPod]:
        """By name. Pods of an earlier job with this name have another `group_uid`."""
        return self._pods.get(job, {})

    def all_pods(self) -> list[JobPod]:
        return [pod for key in self.jobs for pod in self.pods_of(key).values()]

    def live_pods_of(self, job: str) -> dict[str, JobPod]:
        return self._live_pods.get(job, {})

    def jobs_with_live_pods(self) -> list[str]:
        return list(self._live_pods)

    def job_of_pod(self, pod: str) -> str | None:
        return self._job_of_pod.get(pod)

    def one_request_landed(self, record: JobRecord) -> bool:
        """Whether its fence is open for one request only, whose pod has been seen."""
        if not record.direct_start.is_for_one_request:
            return False
        return record.uid in self._landed_and_gone or any(
            pod.created_with_node and record.owns(pod) for pod in self.pods_of(record.key).values()
        )

    def obstacle(self, record: JobRecord) -> StopOrder | None:
        """Why a job is stuck, where neither its record nor the core can say."""
        if record.finished or record.fault:
            return None
        if record.stranded:
            return StopOrder(reason="Stranded", message=record.stranded)
        operations = {Phase.QUEUED: [Operation.START], Phase.STOPPING: [Operation.STOP]}
        due = operations.get(record.status.phase, [])
        return self.quarantine.reason(record.key, Operation.RECORD, *due)

    def set_exclusions(self, exclusions: NodeExclusions) -> None:
        if exclusions != self.exclusions:
            self.exclusions, obj = exclusions, exclusions.as_object()
            self._on_object(Kind(obj["apiVersion"], obj["kind"], ""), obj, False)

    def resync(self, *jobs: str) -> None:
        """Have the core's next answer start from what is stored of these jobs."""
        self._changed_jobs.update(jobs)

    async def until(self, job: str, condition: Callable[[JobRecord | None], T]) -> T:
        """Wait until `condition` returns something true of the job's record."""
        event = asyncio.Event()
        self._job_events.setdefault(job, set()).add(event)
        try:
            while not (result := condition(self.jobs.get(job))):
                await event.wait()
                event.clear()
            return result
        finally:
            self._job_events[job].discard(event)
            if not self._job_events[job]:
                del self._job_events[job]

    def _tell(self, call: Callable[[Observer], None]) -> None:
        for observer in self.observers:
            try:
                call(observer)
            except Exception:  # The others must still hear of it.
                log.exception("%s missed a change", type(observer).__name__)

    def _on_draft(self, job: str) -> None:
        self._changed_jobs.add(job)
        self._tell(lambda observer: observer.draft_changed())

    def _on_quarantine(self, namespace: str) -> None:
        self._changed_namespaces.add(namespace)
        self._tell(lambda observer: observer.quarantine_changed())

    def _hand_over_jobs(self) -> None:
        pods_version = self.watches[kinds.POD].version
        if namespaces := self._changed_namespaces:
            self._changed_jobs.update(k for k, r in self.jobs.items() if r.namespace in namespaces)
            namespaces.clear()
        for key in sorted(self._changed_jobs):
            record = self.jobs.get(key) or self.drafts.record(key)
            fence = max(record.allocation.fence if record else 0, self._last_fences.get(key, 0))
            if fence > pods_version and key in self.mirror.records:
                continue  # It has released slots whose pods this replica has not seen yet.
            self._last_fences.pop(key, None)
            self._changed_jobs.remove(key)
            restrictions = self.quarantine.restrictions(key, bool(record and record.fault))
            pods = list(self.live_pods_of(key).values())
            snapshot = JobSnapshot(key, record, pods, restrictions)
            self._main.changed_jobs[key] = self._standby.changed_jobs[key] = snapshot
        self.fenced = bool(self._changed_jobs)

    def _on_group(self, pod_group: Json, deleted: bool) -> None:
        key = key_of(pod_group)
        old, new = self.jobs.get(key), None
        self._note_other_group(key, None if deleted or is_job(pod_group) else pod_group)
        if not deleted and is_job(pod_group):
            new = self.jobs[key] = read_record(pod_group, old or self.drafts.record(key))
            self.drafts.supersede(new)
            if old and old.fault == new.fault and _substance(old.raw) == _substance(new.raw):
                return  # Only its status changed, which is for people.
            if new.fault:
                log.error("job %s is set aside, as its PodGroup is damaged: %s", key, new.fault)
        elif self.jobs.pop(key, None) is None:
            return
        if old and old.adopted and new is None:  # Its pods outlive it.
            self._last_fences[key] = old.adoption.seen_pods
        if new is None or new.finished or (old and _moved_on(old, new)):
            self._drop_remembered_pods(key)
        self._changed_jobs.add(key)
        for event in self._job_events.get(key, ()):
            event.set()
        self._tell(lambda observer: observer.job_changed(old, new))

    def _note_other_group(self, key: str, pod_group: Json | None) -> None:
        if pod_group:
            self.other_groups[key] = pod_group
        elif self.other_groups.pop(key, None) is None:
            return
        self._tell(lambda observer: observer.group_changed(key))

    def _transform_pod(self, obj: Json) -> Json | None:
        if may_be_musters(obj, self.scheduler_names):
            return obj
        pod, old = reduce_pod(obj), self._foreign_pods.get(key_of(obj))
        return None if old and same_to_the_core(old, pod) else pod

    def _on_pod(self, obj: Json, deleted: bool) -> None:
        key, pod = key_of(obj), None
        if not deleted:
            pod = read_job_pod(obj) or read_adopted_pod(obj, self.scheduler_names)
        elif last := read_job_pod(obj):
            if last.created_with_node:
                self._landed_and_gone[last.group_uid] = None
            record = self.jobs.get(last.job)
            if record and not (record.finished or record.allocation.stopping):
                self.vanished[last.group_uid, last.unique_name] = last
        before = self._job_of_pod.pop(key, None)
        if deleted or has_ended(obj):
            self._drop_foreign_pod(key)
        elif pod is None or not pod.charged_to_job:
            whole = may_be_musters(obj, self.scheduler_names)
            self._put_foreign_pod(key, reduce_pod(obj) if whole else obj)
        elif pod.adopted and pod.place and before is None:
            self._drop_foreign_pod(key)  # It may have been another scheduler's so far.
        if before and not (pod and pod.job == before):
            self._on_job_pod(before, obj, None)
        if pod:
            self._job_of_pod[key] = pod.job
            self._on_job_pod(pod.job, obj, pod)

    def _put_foreign_pod(self, key: str, pod: Json) -> None:
        if (old := self._foreign_pods.get(key)) is None or not same_to_the_core(old, pod):
            self._foreign_pods[key] = pod
            if pod["spec"].get("nodeName"):
                self.unbound_foreign_pods.pop(key, None)
            else:
                self.unbound_foreign_pods[key] = pod
            self._on_object(kinds.POD, pod, False)

    def _drop_foreign_pod(self, key: str) -> None:
        self.unbound_foreign_pods.pop(key, None)
        if old := self._foreign_pods.pop(key, None):
            self._on_object(kinds.POD, old, True)

    def _on_job_pod(self, job: str, obj: Json, pod: JobPod | None) -> None:
        name = obj["metadata"]["name"]
        old, new = self.pods_of(job).get(name), pod
        _put(self._live_pods, job, name, pod if pod and pod.alive else None)
        # How a pod ended still counts if it is deleted before its workflow has looked.
        # Adopted pods are of no round, so they are not remembered.
        record = self.jobs.get(job)
        ended = (
            old and old.fate in (Fate.SUCCEEDED, Fate.FAILED) and old.uid == obj["metadata"]["uid"]
        )
        current = old and record and not record.finished and old.round == record.request.round
        # After a restore of etcd it may be alive again, and its next end must be news.
        if ended and current and not (pod and pod.alive):
            pod = old
        else:
            _put(self._pods, job, name, pod)
        # Unbound pods matter to the core only where the record cannot speak for them.
        if self.quarantine.refused(job) or any(p and (p.place or p.adopted) for p in (old, pod)):
            self._changed_jobs.add(job)
        newsworthy = pod is None or pod.news != (old.news if old else NO_NEWS)
        self._tell(lambda observer: observer.pod_changed(job, newsworthy))
        self._tell(lambda observer: observer.pod_replaced(old, new))
        if old and pod and old.place and (old.health, old.size) != (pod.health, pod.size):
            self._tell(lambda observer: observer.object_changed(obj, False))

    def _drop_remembered_pods(self, job: str) -> None:
        namespace = job.split("/")[0]
        for name in list(self.pods_of(job)):
            if f"{namespace}/{name}" not in self._job_of_pod:
                _put(self._pods, job, name, None)

    def _object_handler(self, kind: Kind) -> Callable[[Json, bool], None]:
        def handle(obj: Json, deleted: bool) -> None:
            if deleted:
                self.objects[kind].pop(key_of(obj), None)
            else:
                obj.get("status", {}).pop("images", None)  # Most of a Node's size.
                self.objects[kind][key_of(obj)] = obj
            if kind in NAMED_KINDS:
                (self.rules.delete if deleted else self.rules.apply)(obj)
            self._on_object(kind, obj, deleted)

        return handle

    def _on_object(self, kind: Kind, obj: Json, deleted: bool) -> None:
        key, change = (kind, key_of(obj)), (obj, deleted)
        self._main.changed_objects[key] = self._standby.changed_objects[key] = change
        self._tell(lambda observer: observer.object_changed(obj, deleted))


def _moved_on(old: JobRecord, new: JobRecord) -> bool:
    return old.request.round != new.request.round and not (old.fault or new.fault)


def _substance(pod_group: Json) -> Json:
    metadata = pod_group["metadata"] | {"resourceVersion": None, "generation": None}
    return {**pod_group, "metadata": metadata, "status": None}


def _put(index: dict[str, dict[str, JobPod]], job: str, name: str, pod: JobPod | None) -> None:
    if pod:
        index.setdefault(job, {})[name] = pod
    elif job in index:
        index[job].pop(name, None)
        if not index[job]:
            del index[job]
