"""Who is calling and what they may do. Kubernetes decides both; its answers are kept briefly."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import orjson
from cachetools import TLRUCache

from muster.errors import Unavailable
from muster.models.wire import Forbidden, Unauthorized
from muster.values.base import Json
from orchestrator.api.rates import RateLimit
from scheduler.concurrency import map_concurrently
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import ACCESS_REVIEW, Kind

_TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
_AUDIENCE = "muster"
"""A token for this audience works here, and is worth nothing at the API server."""
_YES_SECONDS = 15.0
_NO_SECONDS = 2.0
_MAX_ANSWERS = 20_000

T = TypeVar("T")


class Resource(NamedTuple):
    """A Kubernetes resource, as RBAC rules name it."""

    group: str
    plural: str
    subresource: str = ""

    def __str__(self) -> str:
        name = ".".join(filter(None, (self.plural, self.group)))
        return "/".join(filter(None, (name, self.subresource)))


JOBS = Resource("scheduling.volcano.sh", "podgroups")
QUEUES = Resource("scheduling.volcano.sh", "queues")
LOGS = Resource("", "pods", "log")
NODES = Resource("", "nodes")


class _Answers(Generic[T]):
    """A cache in which callers who ask at the same time share one request. Errors are not kept."""

    def __init__(self) -> None:
        self._known: TLRUCache[Hashable, T] = TLRUCache(_MAX_ANSWERS, _expiry)
        self._asking: dict[Hashable, asyncio.Future[T]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        with suppress(KeyError):
            return self._known[key]
        if key not in self._asking:
            self._asking[key] = asyncio.ensure_future(ask())
            self._asking[key].add_done_callback(lambda done: self._keep(key, done))
        return await asyncio.shield(self._asking[key])

    def _keep(self, key: Hashable, done: asyncio.Future[T]) -> None:
        del self._asking[key]
        if not (done.cancelled() or done.exception()):
            self._known[key] = done.result()


def _expiry(key: Hashable, answer: object, now: float) -> float:
    return now + (_YES_SECONDS if answer else _NO_SECONDS)


class Access:
    """Authenticates tokens and checks their users' rights, by asking Kubernetes."""

    def __init__(self, kube: KubeClient, read_rate: float = 0, write_rate: float = 0) -> None:
        self.reads = RateLimit(read_rate, "reads")
        self.writes = RateLimit(write_rate, "changes or jobs")
        self._kube = kube
        # Unknown tokens must not take the connections that scheduling needs.
        self._reviewing = {kind: asyncio.Semaphore(16) for kind in (_TOKEN_REVIEW, ACCESS_REVIEW)}
        self._users = _Answers[Json | None]()
        self._verdicts = _Answers[bool]()

    async def identify(self, token: str) -> "Caller":
        async def ask() -> Json | None:
            # With no audience named, a review is for the API server's own.
            for audiences in ([], [_AUDIENCE]):
                review = await self._review(_TOKEN_REVIEW, {"token": token, "audiences": audiences})
                if review.get("authenticated") and {*audiences} <= {*review.get("audiences", ())}:
                    user: Json = review["user"]
                    return user
            return None

        user = await self._users.get(hashlib.sha256(token.encode()).digest(), ask)
        if user is None:
            raise Unauthorized("Kubernetes does not accept this token; it may have expired")
        return Caller(self, user)

    async def allows(self, user: Json, attributes: Json) -> bool:
        spec = {
            "user": user.get("username"),
            **{key: user.get(key) for key in ("uid", "groups", "extra")},
            "resourceAttributes": attributes,
        }

        async def ask() -> bool:
            return bool((await self._review(ACCESS_REVIEW, spec)).get("allowed"))

        return await self._verdicts.get(orjson.dumps(spec), ask)

    async def _review(self, kind: Kind, spec: Json) -> Json:
        try:
            async with self._reviewing[kind]:
                review = await self._kube.create(kind, {"metadata": {}, "spec": spec})
        except ApiError as error:
            # Even a 401 or 403 here is about Muster's own credentials, not the caller's.
            raise Unavailable(f"cannot check who may do this: {error}") from error
        status: Json = review.get("status") or {}
        return status


@dataclass(frozen=True)
class Caller:
    """The authenticated user of one request."""

    access: Access
    user: Json

    @property
    def name(self) -> str:
        return str(self.user.get("username", ""))

    async def may(self, verb: str, resource: Resource, namespace: str = "") -> bool:
        """With no namespace, asks about the whole cluster."""
        attributes = {
            "verb": verb,
            "group": resource.group,
            "resource": resource.plural,
            "subresource": resource.subresource,
            "namespace": namespace,
        }
        return await self.access.allows(self.user, attributes)

    async def require(self, verb: str, resource: Resource, namespace: str = "") -> None:
        if not await self.may(verb, resource, namespace):
            where = f"in namespace {namespace}" if namespace else "in the cluster"
            raise Forbidden(f"{self.name} may not {verb} {resource} {where}")

    async def permitted(self, verb: str, resource: Resource, namespaces: Iterable[str]) -> set[str]:
        """Those of the namespaces in which the caller may do it."""
        candidates = list(set(namespaces))
        if not candidates or await self.may(verb, resource):
            return set(candidates)
        verdicts = await map_concurrently(lambda each: self.may(verb, resource, each), candidates)
        return {each for each, allowed in zip(candidates, verdicts, strict=True) if allowed}
