"""Calls one of Muster's activities for a job, as any Temporal client can."""

import uuid
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@workflow.defn
class OneStep:
    """A caller's own workflow, which uses one of Muster's activities."""

    @workflow.run
    async def run(self, name: str, argument: dict, tries: int):
        timeout = timedelta(seconds=30)
        return await workflow.execute_activity(
            name,
            argument,
            task_queue="muster",
            schedule_to_close_timeout=timeout,
            retry_policy=RetryPolicy(maximum_attempts=tries),
        )


def step(batch, name, job_name, tries=0, **argument):
    async def run(client, queue):
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue=queue, workflows=[OneStep], workflow_runner=runner):
            return await client.execute_workflow(
                OneStep.run,
                args=[name, {"ticket": ticket, **argument}, tries],
                id=queue,
                task_queue=queue,
            )

    uid = batch.kube.get("PodGroup", job_name, batch.namespace)["metadata"]["uid"]
    ticket = {"key": f"{batch.namespace}/{job_name}", "uid": uid, "mode": "muster"}
    return batch.temporal.run(run(batch.temporal.client, uuid.uuid4().hex))
