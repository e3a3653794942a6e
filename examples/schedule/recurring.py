"""Creates a Temporal Schedule that runs a job again and again. Nothing else has to stay running."""

import argparse
import asyncio

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
)
from temporalio.envconfig import ClientConfig

CONTAINER = {"name": "main", "image": "busybox", "command": ["date"]}
JOB = {
    # With a fixed name, each run would replace the last one and its logs.
    "generateName": "report-",
    "ttlSecondsAfterFinished": 3600,
    "tasks": [{"name": "main", "template": {"spec": {"containers": [CONTAINER]}}}],
}


async def main(schedule_id: str, cron: str, namespace: str) -> None:
    options = {"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    client = await Client.connect(**options)
    job = JOB | {"namespace": namespace}
    schedule = Schedule(
        action=ScheduleActionStartWorkflow("BatchJob", job, id=schedule_id, task_queue="muster"),
        spec=ScheduleSpec(cron_expressions=[cron]),
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.SKIP),
    )
    await client.create_schedule(schedule_id, schedule)
    print(f"Created. To remove it: temporal schedule delete --schedule-id {schedule_id}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedule-id", default="report")
    parser.add_argument("--cron", default="0 2 * * *", help="or such as '@every 30s'")
    parser.add_argument("--namespace", default="default", help="the jobs' Kubernetes namespace")
    asyncio.run(main(**vars(parser.parse_args())))
