"""Runs today's workflow code against a history, as a replica does when it takes a job over."""

from temporalio.worker import Replayer

from orchestrator.temporal.converter import DATA_CONVERTER
from orchestrator.worker import WORKFLOWS, workflow_runner


async def replay(*histories):
    async def each():
        for history in histories:
            yield history

    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=DATA_CONVERTER,
        workflow_runner=workflow_runner(),
        build_id="replay",  # The default is a hash of every loaded module, which is slow.
        debug_mode=True,  # Otherwise a busy machine is taken for a deadlock.
    )
    await replayer.replay_workflows(each())
