"""The workflow behind a Nexus `run_job` that is refused before it is a job."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError


@workflow.defn(name="RefusedCall")
class RefusedCall:
    """Fails at once with the given error."""

    @workflow.run
    async def run(self, kind: str, message: str) -> None:
        raise ApplicationError(message, type=kind, non_retryable=True)
