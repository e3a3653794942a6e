"""Installs what a cluster and a Temporal namespace lack. It updates only its own policies."""

from collections.abc import Callable
from datetime import timedelta
from importlib.resources import files

import yaml
from google.protobuf.duration_pb2 import Duration
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_fixed

from muster.errors import Unavailable
from muster.values.base import Json
from orchestrator.admission import DEADLINES, RECORDS, install_policy
from orchestrator.settings import Settings
from orchestrator.temporal.client import connect
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind
from workflows.common.visibility import SEARCH_ATTRIBUTES

_RETENTION = timedelta(days=7)
_PATIENCE_SECONDS = 60


def crds() -> list[Json]:
    folder = files("orchestrator").joinpath("crds")
    return [yaml.safe_load(file.read_text()) for file in sorted(folder.iterdir(), key=str)]


async def run_setup(settings: Settings, admission_policy: bool = True) -> list[str]:
    """Returns a line for each thing that it made or found."""
    kube = await KubeClient.connect(settings.kubeconfig)
    try:
        lines = await _set_up_cluster(kube, settings)
        if admission_policy:
            lines += [await install_policy(kube, name) for name in (RECORDS, DEADLINES)]
    finally:
        await kube.close()
    try:
        return lines + await set_up_temporal(await connect(settings))
    except RPCError as error:
        raise Unavailable(f"Temporal refused the set-up: {error.message}") from error


async def missing_search_attributes(client: Client) -> list[str]:
    request = ListSearchAttributesRequest(namespace=client.namespace)
    try:
        present = (await client.operator_service.list_search_attributes(request)).custom_attributes
    except RPCError as error:
        if error.status not in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED):
            raise
        # Temporal Cloud does not serve the OperatorService.
        return [key.name for key in SEARCH_ATTRIBUTES if not await _can_query(client, key.name)]
    keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
    return [key.name for key in SEARCH_ATTRIBUTES if dict(present).get(key.name) != keyword]


async def _can_query(client: Client, attribute: str) -> bool:
    try:
        await client.count_workflows(f"{attribute} = '-'")
    except RPCError as error:
        if error.status is not RPCStatusCode.INVALID_ARGUMENT:
            raise
        return False
    return True


async def _set_up_cluster(kube: KubeClient, settings: Settings) -> list[str]:
    lines = [await ensure(kube, kinds.CRD, crd) for crd in crds()]
    for crd in crds():
        spec = crd["spec"]
        version = f"{spec['group']}/{spec['versions'][0]['name']}"
        await _wait_until_served(
            kube, Kind(version, spec["names"]["kind"], spec["names"]["plural"])
        )
    namespace = {"metadata": {"name": settings.system_namespace}}
    queue = {"metadata": {"name": "default"}, "spec": {"weight": 1}}
    return [
        *lines,
        await ensure(kube, kinds.NAMESPACE, namespace),
        await ensure(kube, kinds.QUEUE, queue),
    ]


async def ensure(kube: KubeClient, kind: Kind, obj: Json) -> str:
    name = obj["metadata"]["name"]
    try:
        if not await kube.get(kind, None, name):
            await kube.create(kind, obj)
            return f"{kind.name} {name}: created"
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise
    return f"{kind.name} {name}: there already"


async def _wait_until_served(kube: KubeClient, kind: Kind) -> None:
    def too_early(error: BaseException) -> bool:
        return isinstance(error, ApiError) and (error.code == 404 or error.transient)

    try:
        await _patiently(too_early, 0.1)(kube.request, "GET", kind.path(), params={"limit": 1})
    except ApiError as error:
        if not too_early(error):
            raise
        message = f"the cluster's CRD for {kind.plural} does not serve {kind.api_version}"
        raise Unavailable(message) from error


async def set_up_temporal(client: Client) -> list[str]:
    service, name = client.workflow_service, client.namespace
    try:
        await service.describe_namespace(DescribeNamespaceRequest(namespace=name))
        lines = [f"Temporal namespace {name}: there already"]
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        retention = Duration(seconds=int(_RETENTION.total_seconds()))
        await service.register_namespace(
            RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=retention)
        )
        lines = [f"Temporal namespace {name}: created"]
    return [*lines, f"Search attributes: {await add_search_attributes(client)}"]


async def add_search_attributes(client: Client) -> str:
    async def add() -> str:
        if not (missing := await missing_search_attributes(client)):
            return "there already"
        keywords = dict.fromkeys(missing, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
        await client.operator_service.add_search_attributes(
            AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
        )
        return f"created {', '.join(missing)}"

    def too_early(error: BaseException) -> bool:
        """A new namespace takes a moment to be known."""
        return isinstance(error, RPCError) and "not found" in error.message

    try:
        return await _patiently(too_early, 1)(add)
    except RPCError as error:
        return f"not created, and Muster works without them ({error.message})"


def _patiently(too_early: Callable[[BaseException], bool], pause: float) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(too_early),
        stop=stop_after_delay(_PATIENCE_SECONDS),
        wait=wait_fixed(pause),
        reraise=True,
    )
