"""Finds the claims that another scheduler may have chosen devices for, but has not yet stored."""

import time
from collections.abc import Collection, Iterator
from datetime import datetime

from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import key_of
from scheduler.live.view import ClusterView

_UNTRIED_SECONDS = 60.0
"""A pod that no scheduler has looked at for this long may have none, and holds nobody up."""


def undecided_claims(view: ClusterView, nodes: Collection[str]) -> set[str]:
    """Those of pods on their first try, and of pods that are nominated to one of `nodes`."""
    stored = view.objects[kinds.RESOURCE_CLAIM]
    free = {key for key, claim in stored.items() if "allocation" not in (claim.get("status") or {})}
    found: set[str] = set()
    for pod in view.unbound_foreign_pods.values() if free else ():
        spec, status = pod["spec"], pod.get("status") or {}
        if "resourceClaims" not in spec or spec.get("schedulingGates"):
            continue
        own = free.intersection(_claims_of(pod))
        if nominated := status.get("nominatedNodeName"):
            found |= own if nominated in nodes else set()
        elif not any(
            each.get("reason") == "Unschedulable" for each in status.get("conditions", ())
        ):
            found |= {key for key in own if _age(stored[key]) < _UNTRIED_SECONDS}
    return found


def _claims_of(pod: Json) -> Iterator[str]:
    namespace = key_of(pod).partition("/")[0]
    made = (pod.get("status") or {}).get("resourceClaimStatuses") or ()
    for entry in (*pod["spec"]["resourceClaims"], *made):
        if name := entry.get("resourceClaimName"):
            yield f"{namespace}/{name}"


def _age(claim: Json) -> float:
    return time.time() - datetime.fromisoformat(claim["metadata"]["creationTimestamp"]).timestamp()
