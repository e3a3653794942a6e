"""Asks any autoscaler for nodes, with pods that are marked unschedulable and never run."""

from collections.abc import Callable, Sequence

from activities.pods.adopted import patch_status, pod_condition
from muster.values.base import Json
from orchestrator.controllers.autoscaler.pod_templates import pod_template
from orchestrator.controllers.autoscaler.provider import (
    Provider,
    digest,
    metadata_for,
    request_name,
)
from scheduler.core.model.scale_up import AutoscalerAnswer, PodsWanted, ScaleUp, ScaleUpOutcome
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, version_of
from scheduler.kube.watch import Watch
from scheduler.records.record import JobRecord

_NO_SCHEDULER = "muster-placeholder"
"""Nothing binds such a pod, so it takes no room and need not be evicted."""
_VERDICTS = {
    "TriggeredScaleUp": ScaleUpOutcome.ACCEPTED,  # The cluster autoscaler's.
    "NotTriggerScaleUp": ScaleUpOutcome.REFUSED,
    "FailedScaleUp": ScaleUpOutcome.REFUSED,  # GKE's.
    "Nominated": ScaleUpOutcome.ACCEPTED,  # Karpenter's.
    "FailedScheduling": ScaleUpOutcome.REFUSED,
}
"""By the reason of an Event on a placeholder."""


class PlaceholderPods(Provider):
    """They are in Muster's namespace. In the job's they would use up the quota that it needs."""

    kinds = (kinds.POD,)

    def __init__(
        self, kube: KubeClient, on_change: Callable[[str | None], None], namespace: str
    ) -> None:
        self.namespace: str = namespace
        super().__init__(kube, on_change)
        self._events: dict[str, tuple[str, int, AutoscalerAnswer]] = {}
        """By name: the pod's UID, the Event's version, and what it says."""
        of_pods = {"fieldSelector": "involvedObject.kind=Pod"}
        self.watches["Event"] = Watch(
            kube, kinds.EVENT, self._note_event, of_pods, namespace=namespace
        )

    def describe(
        self, record: JobRecord, scale_up: ScaleUp, wanted: Sequence[PodsWanted]
    ) -> list[Json]:
        """Only for the pods that the job still lacks, or the autoscaler would add more nodes.

        Karpenter ignores a pod whose affinity names nodes, so more pods fill the closed ones.
        """
        request, tasks = request_name(record, scale_up), [task.name for task in record.gang.tasks]
        pods = []
        for each in wanted:
            template = pod_template(record, request, each)
            spec, contents = template["spec"] | {"schedulerName": _NO_SCHEDULER}, digest(template)
            for number in range(each.pods + each.padding):
                name = f"{request}-{tasks.index(each.task)}-{number}"
                metadata = metadata_for(record.key, request, self.namespace, name, contents)
                pods.append(
                    {"kind": "Pod", "metadata": metadata | template["metadata"], "spec": spec}
                )
        return pods

    def answer(self, job: str, request: str) -> AutoscalerAnswer:
        """A gang is refused if the last word on any of its pods is a refusal."""
        uids = {pod["metadata"]["uid"] for pod in self.objects_of(job, request)}
        events = sorted(event for event in self._events.values() if event[0] in uids)
        latest = {uid: answer for uid, _, answer in events}.values()
        refusals = (answer for answer in latest if answer.outcome is ScaleUpOutcome.REFUSED)
        return next(refusals, None) or next(iter(latest), AutoscalerAnswer(ScaleUpOutcome.PENDING))

    async def _finish(self, obj: Json) -> None:
        if not (obj.get("status") or {}).get("conditions"):
            # Karpenter and the cluster autoscaler act on exactly this, whoever has set it.
            why = "It stands for a pod of a job that waits for nodes."
            condition = pod_condition("PodScheduled", "False", "Unschedulable", why)
            await patch_status(self._kube, obj, {"status": {"conditions": [condition]}})

    def _note_event(self, event: Json, deleted: bool) -> None:
        name = event["metadata"]["name"]
        if deleted:
            self._events.pop(name, None)
        elif outcome := _VERDICTS.get(event.get("reason", "")):
            answer = AutoscalerAnswer(outcome, event.get("message", ""))
            self._events[name] = event["involvedObject"].get("uid", ""), version_of(event), answer
            self._on_change(None)
