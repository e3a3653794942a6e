"""Calls Muster as the agent hub does. With `muster dev` running: python session.py [COMMAND]"""

import asyncio
import sys
import uuid
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker


@workflow.defn
class Session:
    @workflow.run
    async def run(self, command: str | None) -> dict:
        return await workflow.execute_activity(
            "launch-volcano-session-job",
            {"session_id": workflow.info().workflow_id, "command": command},
            task_queue="muster",
            start_to_close_timeout=timedelta(seconds=330),
            heartbeat_timeout=timedelta(seconds=10),
        )


async def main(command: str | None = None) -> None:
    options = {"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    client = await Client.connect(**options)
    async with Worker(client, task_queue="hub-example", workflows=[Session]):
        result = await client.execute_workflow(
            Session.run, command, id=str(uuid.uuid4()), task_queue="hub-example"
        )
    print(f"{result['job_name']}:\n{result['logs']}", end="")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
