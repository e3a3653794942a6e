"""Somebody else's application: a Temporal worker with default settings."""

import asyncio
import logging
import os

from temporalio.client import Client
from temporalio.worker import Worker

from activities import shout
from workflows import Parent, Session, Steering, Tuner


async def main():
    logging.basicConfig()
    client = await Client.connect(os.environ["TEMPORAL_HOST"])
    workflows = [Parent, Session, Steering, Tuner]
    await Worker(client, task_queue="app", workflows=workflows, activities=[shout]).run()


asyncio.run(main())
