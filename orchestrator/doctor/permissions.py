"""Asks the API server whether the replicas have each right that they need."""

from itertools import product

from muster.values.base import Json
from orchestrator import rbac
from orchestrator.doctor.cluster import namespace_names
from orchestrator.doctor.finding import Finding, some
from orchestrator.settings import Settings
from scheduler.concurrency import map_concurrently
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind
from scheduler.tenancy.policy import Tenancy

_OWN = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_ANYONES = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")


async def permissions(kube: KubeClient, settings: Settings, account: str | None) -> list[Finding]:
    subject = _subject(account) if account else {}

    async def lacking(rights: list[Json], namespace: str) -> list[Json]:
        async def allowed(right: Json) -> bool:
            spec = {**subject, "resourceAttributes": {**right, "namespace": namespace}}
            review = {"metadata": {}, "spec": spec}
            return bool(
                (await kube.create(_ANYONES if account else _OWN, review))["status"]["allowed"]
            )

        verdicts = await map_concurrently(allowed, rights)
        return [right for right, verdict in zip(rights, verdicts, strict=True) if not verdict]

    system = settings.system_namespace
    gaps: list[tuple[rbac.Scope, str, list[Json]]] = [
        ("cluster", "", await lacking(_rights("cluster"), "")),
        ("system", system, await lacking(_rights("system"), system)),
    ]
    if settings.autoscaler == "placeholder-pods":
        gaps.append(("placeholders", system, await lacking(_rights("placeholders"), system)))
    if not_everywhere := await lacking(_rights("managed"), ""):
        for namespace in await _managed(kube, settings):
            gaps.append(("managed", namespace, await lacking(not_everywhere, namespace)))
    who = account or "these credentials"
    findings = [
        Finding.failed(
            "permissions",
            f"{who} may not {some([_words(right) for right in missing], 4)} "
            + (f"in namespace {namespace}" if namespace else "in the cluster"),
            f"Upgrade the Helm release, or grant the rules of orchestrator/rbac/{scope}.yaml.",
        )
        for scope, namespace, missing in gaps
        if missing
    ]
    return findings or [Finding.ok("permissions", f"all that a replica needs, for {who}")]


async def _managed(kube: KubeClient, settings: Settings) -> list[str]:
    tenancy = Tenancy(settings.system_namespace, settings.tenancy_file)
    try:
        return list(filter(tenancy.manages, await namespace_names(kube)))
    except ApiError as error:
        if error.code != 403:
            raise
        return []  # The right to list them is among those reported.


def _rights(scope: rbac.Scope) -> list[Json]:
    return [
        {
            "verb": verb,
            "group": group,
            "resource": resource.partition("/")[0],
            "subresource": resource.partition("/")[2],
            "name": name,
        }
        for rule in rbac.rules(scope)
        for group, resource, verb, name in product(
            rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""])
        )
    ]


def _subject(account: str) -> Json:
    namespace, name = account.split("/")
    accounts = "system:serviceaccounts"
    return {
        "user": f"system:serviceaccount:{namespace}:{name}",
        "groups": ["system:authenticated", accounts, f"{accounts}:{namespace}"],
    }


def _words(right: Json) -> str:
    resource = ".".join(filter(None, (right["resource"], right["group"])))
    return f"{right['verb']} {'/'.join(filter(None, (resource, right['subresource'])))}"
