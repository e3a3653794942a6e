"""Reads the jobs of a request, with the cheap refusals first: size, count, then rights."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TypeVar

from fastapi import Request

from muster.manifests import Bundle
from muster.manifests.bundle import read_documents, unpack
from muster.manifests.checks.names import is_name
from muster.manifests.files import named_documents, random_suffix
from muster.manifests.kinds import is_other_object
from muster.manifests.parsing.limits import Budget, OverBudget
from muster.models.wire import TooLarge
from orchestrator.api.access import JOBS, Caller

T = TypeVar("T")

MAX_JOBS = 1000
ADVICE = "send fewer at a time, or use a sweep"
_BUDGET = Budget(documents=4 * MAX_JOBS, values=200_000)
"""Beside each job may stand its PodGroup, its Secret and the like."""
_INLINE_BYTES = 16 << 10
_ANCHOR = re.compile(rb"(?<![&>])&\w")
_FEW = 2
_reading = asyncio.Semaphore(2)
"""Threads gain no speed, and each holds a request's worth of memory."""


class RequestBody:
    """JSON or YAML, whatever its Content-Type says, parsed but not yet checked."""

    def __init__(self, data: bytes, namespace: str) -> None:
        """`namespace` is for jobs that name none."""
        try:
            parsed = named_documents(data, "request", _BUDGET)
            self.documents = _BUDGET.take(item for pair in parsed for item in unpack(*pair))
        except OverBudget as error:
            limits = f"the limit is {MAX_JOBS:,} jobs, with {_BUDGET.values:,} values in all"
            raise TooLarge(f"the request {error}, and {limits}; {ADVICE}") from None
        self._namespace, self._small = namespace, _is_small(data)

    @classmethod
    async def of(cls, request: Request, namespace: str) -> "RequestBody":
        return await cls.parse(await request.body(), namespace)

    @classmethod
    async def parse(cls, data: bytes, namespace: str) -> "RequestBody":
        return await _run(partial(cls, data, namespace), inline=_is_small(data))

    @property
    def jobs(self) -> list[tuple[str, object]]:
        """The documents that are meant as jobs."""
        return [pair for pair in self.documents if not is_other_object(pair[1])]

    async def read(self, caller: Caller, seed: str | None = None) -> Bundle:
        """The caller must have the right to create each job. A `seed` fixes generated names."""
        read = partial(
            read_documents, suffix=partial(random_suffix, Random(seed)), namespace=self._namespace
        )
        if len(self.documents) > _FEW:
            named = {self._namespace_of(pair[1]): pair for pair in self.jobs}
            for namespace in named or [self._namespace]:
                if not is_name(namespace) and named:
                    await _run(partial(read, [named[namespace]]), self._small)  # It says why not.
                await caller.require("create", JOBS, namespace)
        bundle = await _run(partial(read, self.documents), self._small)
        for namespace in sorted(
            {job.namespace for job in bundle.jobs} | {f.namespace for f in bundle.flows}
        ):
            await caller.require("create", JOBS, namespace)
        return bundle

    def _namespace_of(self, document: object) -> str:
        holder = document.get("metadata", document) if isinstance(document, dict) else None
        named = holder.get("namespace") if isinstance(holder, dict) else None
        return str(named)[:64] if named else self._namespace


def _is_small(data: bytes) -> bool:
    """With a YAML alias, little text can stand for much."""
    return len(data) <= _INLINE_BYTES and not _ANCHOR.search(data)


async def _run(work: Callable[[], T], inline: bool) -> T:
    if inline:
        return work()
    async with _reading:
        return await asyncio.to_thread(work)
