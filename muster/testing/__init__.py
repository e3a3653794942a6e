"""A stand-in for Muster, with which callers test their own workflows. It runs no command."""

import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.manifests.checks.workflow_start import check_workflow_start
from muster.models.job import Job
from muster.testing.scripted import SCRIPT_FOR, Script, ScriptedJob
from muster.values.base import Json
from muster.workflow.children import PING

__all__ = ["FakeMuster"]


@dataclass
class _Rule:
    name: str
    script: Script
    times: int | None


class FakeMuster:
    """Reads jobs as Muster does, and ends each as it was told. By default a job succeeds.

    A `name` is a job's name, or a pattern such as `train-*`. The latest call that matches counts,
    until it has been used `times` times.
    """

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        """Those that it has accepted, in order."""
        self._rules: list[_Rule] = []
        self._preemptions: dict[str, int] = {}

    def succeed(
        self,
        name: str = "*",
        *,
        results: Sequence[str] = (),
        seconds: float = 0,
        times: int | None = None,
    ) -> None:
        """`results` are the pods' termination messages, in order."""
        self._rules.append(_Rule(name, Script(results=list(results), seconds=seconds), times))

    def fail(
        self,
        name: str = "*",
        *,
        exit_code: int = 1,
        log: str = "",
        seconds: float = 0,
        times: int | None = None,
    ) -> None:
        """The job fails for good, with all its retries used."""
        self._rules.append(
            _Rule(name, Script(exit_code=exit_code, log=log, seconds=seconds), times)
        )

    def preempt(self, name: str = "*", *, count: int = 1) -> None:
        """The job is preempted this often, and runs again each time, before it ends as told."""
        self._preemptions[name] = count

    @asynccontextmanager
    async def serve(
        self, client: Client, *, task_queue: str = "muster", endpoint: str | None = None
    ) -> AsyncIterator[None]:
        """Take jobs on the client's test server: as children, and at a Nexus endpoint if named."""

        @activity.defn(name=SCRIPT_FOR)
        async def script_for(document: Any) -> Json:
            return self._accept(document)

        @activity.defn(name=PING)
        async def ping() -> None:
            pass

        options: dict[str, Any] = {}
        if endpoint:
            from muster.testing.nexus import ScriptedService, create_endpoint

            await create_endpoint(client, endpoint, task_queue)
            options["nexus_service_handlers"] = [ScriptedService()]
        async with Worker(
            client,
            task_queue=task_queue,
            workflows=[ScriptedJob],
            activities=[script_for, ping],
            workflow_runner=UnsandboxedWorkflowRunner(),
            **options,
        ):
            yield

    def _accept(self, document: object) -> Json:
        try:
            job, _ = read_job(document, suffix=uuid.uuid4().hex[:8])
            check_workflow_start(job)
        except InvalidJob as error:
            return {"refusal": str(error)}
        self.jobs.append(job)
        script = Script()
        for rule in reversed(self._rules):
            if fnmatchcase(job.name, rule.name) and rule.times != 0:
                script, rule.times = rule.script, rule.times and rule.times - 1
                break
        counts = [count for name, count in self._preemptions.items() if fnmatchcase(job.name, name)]
        return {
            "job": job.to_json(),
            "script": script.to_json() | {"preemptions": counts[-1] if counts else 0},
        }
