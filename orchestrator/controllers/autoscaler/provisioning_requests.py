"""Asks the cluster autoscaler for a whole gang at once, with a ProvisioningRequest."""

from collections.abc import Sequence

from muster.errors import InvalidJob
from muster.values.base import Json
from orchestrator.controllers.autoscaler.pod_templates import kept_off, pod_template
from orchestrator.controllers.autoscaler.provider import (
    Provider,
    digest,
    metadata_for,
    request_name,
)
from scheduler.core.model.scale_up import (
    AutoscalerAnswer,
    PodsWanted,
    ScaleUp,
    ScaleUpOutcome,
    ScaleUpPhase,
)
from scheduler.kube.kinds import Kind
from scheduler.records.record import JobRecord

POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
PROVISIONING_REQUEST = Kind(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests", custom=True
)
_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_MOST_POD_SETS = 32
_VERDICTS = {
    "Failed": ScaleUpOutcome.REFUSED,
    "CapacityRevoked": ScaleUpOutcome.REFUSED,
    "BookingExpired": ScaleUpOutcome.EXPIRED,
    "Provisioned": ScaleUpOutcome.ACCEPTED,
}
"""By condition, the strongest first. `Provisioned` comes before the nodes have booted."""
_NO_CAPACITY = ("CapacityIsNotFound", "FailedToCheckCapacity")
"""With these the autoscaler would go on trying for a week, and the job's caps would stay booked."""


class ProvisioningRequests(Provider):
    """They are in the job's namespace, and its PodGroup owns them.

    Pods need no `consume-provisioning-request` annotation. It keeps pending pods from causing a
    second scale-up, and ends the booking; Muster's pods never pend, and it deletes the request.
    """

    # The autoscaler cannot read a request whose templates are missing.
    kinds = (POD_TEMPLATE, PROVISIONING_REQUEST)

    def describe(
        self, record: JobRecord, scale_up: ScaleUp, wanted: Sequence[PodsWanted]
    ) -> list[Json]:
        request = request_name(record, scale_up)
        existing = self.objects_of(record.key, request)
        if scale_up.phase is ScaleUpPhase.PROVISIONING and _request_among(existing):
            return existing  # It is acted on only once, so asking for less would save nothing.
        if len(wanted) > _MOST_POD_SETS:
            raise InvalidJob(f"a ProvisioningRequest takes {_MOST_POD_SETS} tasks at most")
        templates = {
            f"{request}-{at}": pod_template(record, request, w) for at, w in enumerate(wanted)
        }
        pod_sets = [
            {"podTemplateRef": {"name": name}, "count": each.pods}
            for name, each in zip(templates, wanted, strict=True)
        ]
        # Closed nodes come and go, which is no cause to ask again.
        contents = digest([templates, pod_sets])

        def obj(kind: Kind, name: str, **fields: Json) -> Json:
            metadata = metadata_for(record.key, request, record.namespace, name, contents)
            metadata["ownerReferences"] = [record.owner_reference()]
            return {"kind": kind.name, "metadata": metadata, **fields}

        spec = {"provisioningClassName": _CLASS, "podSets": pod_sets}
        objects = [
            obj(POD_TEMPLATE, name, template=kept_off(template, each.closed_nodes))
            for (name, template), each in zip(templates.items(), wanted, strict=True)
        ]
        return [*objects, obj(PROVISIONING_REQUEST, request, spec=spec)]

    def answer(self, job: str, request: str) -> AutoscalerAnswer:
        status = (_request_among(self.objects_of(job, request)) or {}).get("status") or {}
        conditions = {each["type"]: each for each in status.get("conditions") or ()}
        for name, outcome in _VERDICTS.items():
            if conditions.get(name, {}).get("status") == "True":
                return AutoscalerAnswer(outcome, _words(conditions[name]))
        if not (provisioned := conditions.get("Provisioned")):
            return AutoscalerAnswer(ScaleUpOutcome.PENDING)
        refused = provisioned.get("reason") in _NO_CAPACITY
        return AutoscalerAnswer(
            ScaleUpOutcome.REFUSED if refused else ScaleUpOutcome.PENDING, _words(provisioned)
        )


def _request_among(objects: Sequence[Json]) -> Json | None:
    return next((obj for obj in objects if obj["kind"] == PROVISIONING_REQUEST.name), None)


def _words(condition: Json) -> str:
    return str(condition.get("message") or condition.get("reason") or "")
