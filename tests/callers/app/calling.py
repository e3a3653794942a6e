"""Workflows of the application that take their steps from their arguments."""

import asyncio
import os
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.exceptions import FailureError
from temporalio.worker import Worker

from muster.workflow import JobError, start_job


@workflow.defn
class Calling:
    """Starts a job with the given options, takes the steps in turn, and reports how it ended."""

    @workflow.run
    async def run(self, job: dict, options: dict, steps: list) -> dict:
        if seconds := options.get("start_timeout"):
            options["start_timeout"] = timedelta(seconds=seconds)
        try:
            handle = await start_job(job, **options)
            for name, arguments in steps:
                if name == "return":
                    return {}
                await getattr(handle, name)(**arguments)
            return (await handle.result()).to_json()
        except JobError as error:
            status = error.status.to_json() if error.status else {}
            return status | {"error": type(error).__name__, "message": error.message}


@workflow.defn
class Operation:
    """Calls one Nexus operation with none of Muster's code."""

    @workflow.run
    async def run(self, endpoint: str, name: str, argument: Any, headers: Any) -> dict:
        muster = workflow.create_nexus_client(service="muster", endpoint=endpoint)
        try:
            return await muster.execute_operation(name, argument, headers=headers)
        except FailureError as error:
            cause = error.cause.cause
            return {"error": cause.type, "message": cause.message}


async def main():
    namespace = os.environ["TEMPORAL_NAMESPACE"]
    client = await Client.connect(os.environ["TEMPORAL_HOST"], namespace=namespace)
    await Worker(client, task_queue=namespace, workflows=[Calling, Operation]).run()


if __name__ == "__main__":
    asyncio.run(main())
