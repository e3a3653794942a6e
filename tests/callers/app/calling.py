"""A workflow of the application's that takes its steps from its arguments."""

from datetime import timedelta

from temporalio import workflow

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
                await getattr(handle, name)(**arguments)
            return (await handle.result()).to_json()
        except JobError as error:
            status = error.status.to_json() if error.status else {}
            return status | {"error": type(error).__name__, "message": error.message}
