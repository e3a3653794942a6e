"""The application's own tests of its workflows, with `muster.testing` and no Muster.

It is a program, so that it can run beside any version of Temporal's SDK.
"""

import asyncio
import os
import sys
import uuid

from calling import Calling
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import CancelledError
from temporalio.worker import Worker

from muster.testing import FakeMuster


async def main(endpoint):
    client, queue = await Client.connect(os.environ["TEMPORAL_HOST"]), uuid.uuid4().hex
    options = {"endpoint": endpoint} if endpoint else {"task_queue": f"{queue}-jobs"}

    def start(name, *steps, **fields):
        job = {"name": name, "command": "train", **fields}
        arguments = [job, options, steps]
        return client.start_workflow(
            Calling.run, args=arguments, id=uuid.uuid4().hex, task_queue=queue
        )

    async def run(*arguments, **fields):
        return await (await start(*arguments, **fields)).result()

    muster = FakeMuster()
    muster.succeed("sweep", results=["0.5", "0.9"])
    muster.fail("flaky-*", exit_code=3, log="no luck", times=1)
    muster.preempt("low", count=2)
    muster.succeed("long", seconds=3600)
    serving = muster.serve(client, task_queue=f"{queue}-jobs", endpoint=endpoint)
    async with serving, Worker(client, task_queue=queue, workflows=[Calling]):
        swept = await run("sweep", sweep={"count": 2})
        assert [result["message"] for result in swept["results"]] == ["0.5", "0.9"]
        failed = await run("flaky-a")
        assert (failed["error"], failed["failure"]["exitCode"]) == ("JobFailed", 3)
        assert (await run("flaky-a"))["phase"] == "Succeeded"
        low = await run("low")
        assert (low["phase"], low["preemptions"], low["attempts"]) == ("Succeeded", 2, 3)
        assert (await run("misspelt", gpus=1))["error"] == "InvalidJob"
        assert (await run("daily", schedule={"cron": "@daily"}))["error"] == "InvalidJob"
        held = await run("held", ["modify", {"priority": 5}], ["release", {}], hold=True)
        assert (held["phase"], held["priority"]) == ("Succeeded", 5)
        assert [job.name for job in muster.jobs] == ["sweep", "flaky-a", "flaky-a", "low", "held"]
        assert (await run("long", ["cancel", {}]))["error"] == "JobCancelled"
        long = await start("long")
        await long.cancel()
        try:
            await long.result()
        except WorkflowFailureError as failure:
            assert isinstance(failure.cause, CancelledError), failure.cause
            print("passed", flush=True)


asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None))
os._exit(0)  # Early SDKs can crash while Python shuts down.
