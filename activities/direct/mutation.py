"""Tells which pods an operator's webhook or policy could change as they are created."""

from collections.abc import Callable

from muster.values.base import Json
from scheduler.core.model.selectors import matches, read_selector
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import NAMESPACE, Kind

_GROUP = "admissionregistration.k8s.io"
_WEBHOOKS = Kind(f"{_GROUP}/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
_POLICIES = [
    Kind(f"{_GROUP}/{version}", "MutatingAdmissionPolicy", "mutatingadmissionpolicies")
    for version in ("v1", "v1beta1", "v1alpha1")
]


async def may_be_mutated(kube: KubeClient, namespace: str) -> Callable[[Json], bool]:
    """A test of a pod. It ignores what only narrows a match further, such as conditions."""
    if (stored := await kube.get(NAMESPACE, None, namespace)) is None:
        return lambda _: True
    namespace_labels = stored["metadata"].get("labels") or {}
    configurations, _ = await kube.list(_WEBHOOKS)
    matchers = [hook for each in configurations for hook in each.get("webhooks") or ()]
    matchers += [each["spec"]["matchConstraints"] for each in await _policies(kube)]
    selectors = [
        read_selector(matcher.get("objectSelector") or {})
        for matcher in matchers
        if any(map(_covers_new_pods, matcher.get("rules") or matcher.get("resourceRules") or ()))
        and matches(read_selector(matcher.get("namespaceSelector") or {}), namespace_labels)
    ]
    return lambda pod: any(matches(each, pod["metadata"]["labels"]) for each in selectors)


async def _policies(kube: KubeClient) -> list[Json]:
    for kind in _POLICIES:
        try:
            return (await kube.list(kind))[0]
        except ApiError as error:
            if error.code != 404:
                raise
    return []


def _covers_new_pods(rule: Json) -> bool:
    wanted = {
        "apiGroups": {"", "*"},
        "operations": {"CREATE", "*"},
        "resources": {"pods", "pods/*", "*", "*/*"},
    }
    return all(values.intersection(rule.get(field) or ()) for field, values in wanted.items())
