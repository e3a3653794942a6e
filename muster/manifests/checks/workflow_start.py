"""What a job cannot have when another workflow starts it."""

from muster.manifests.parsing.problems import FieldError
from muster.models.job import Job


def check_workflow_start(job: Job) -> None:
    if job.schedule:
        raise FieldError("schedule", "a workflow is one run; submit it with the CLI or the API")
    if job.secret_env:
        raise FieldError("secretEnv", "a start through Temporal has no values; use secretKeyRef")
