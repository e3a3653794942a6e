"""A workflow that runs two jobs as children, and feeds the first one's results to the second."""

import asyncio
import sys
import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from muster.workflow import JobFailed, run_job


def shell_job(prefix: str, namespace: str, script: str, replicas: int = 1) -> dict:
    """What the script prints becomes its pod's message in the job's result."""
    command = ["sh", "-c", f'{script} > "$MUSTER_TERMINATION_LOG"']
    template = {"spec": {"containers": [{"name": "main", "image": "busybox", "command": command}]}}
    tasks = [{"name": "main", "replicas": replicas, "template": template}]
    return {"generateName": prefix, "namespace": namespace, "tasks": tasks}


@workflow.defn
class SumOfSquares:
    @workflow.run
    async def run(self, namespace: str) -> str:
        try:
            square = "echo $((MUSTER_INDEX * MUSTER_INDEX))"
            squares = await run_job(shell_job("square-", namespace, square, replicas=4))
            terms = "+".join(str(int(pod.message)) for pod in squares.results)
            total = await run_job(shell_job("add-", namespace, f"echo $(({terms}))"))
        except JobFailed as failed:
            return f"{failed.status.name} failed: {failed.status.message}"
        return f"{terms} = {total.results[0].message.strip()}"


async def main(namespace: str = "default") -> None:
    options = {"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    client = await Client.connect(**options)
    async with Worker(client, task_queue="squares", workflows=[SumOfSquares]):
        result = await client.execute_workflow(
            SumOfSquares.run, namespace, id=f"squares-{uuid.uuid4()}", task_queue="squares"
        )
    print(result)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
