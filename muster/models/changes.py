"""What can be changed of a job while it waits."""

from pydantic import Field

from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.quantity import check_unit


class JobChange(Spec):
    """A new queue, priority or resources for a job that waits."""

    queue: str | None = None
    priority: int | None = None
    resources: dict[str, Json] | None = Field(
        default=None,
        description="By task: `requests` and `limits` to merge into its first container's.",
    )

    def check_units(self) -> None:
        """Refuse an amount such as memory `4096`, which Kubernetes would take for bytes."""
        for task, changed in (self.resources or {}).items():
            for part, amounts in changed.items():
                for name, amount in amounts.items() if isinstance(amounts, dict) else ():
                    try:
                        check_unit(name, str(amount))
                    except ValueError as error:
                        raise InvalidJob(f"resources.{task}.{part}.{name}: {error}") from None

    def applied_to(self, job: Job) -> Json:
        """Return the changed job's document, to be read and checked like any other."""
        document = job.to_json() | self.model_dump(include={"queue", "priority"}, exclude_none=True)
        tasks = {task["name"]: task for task in document["tasks"]}
        for name, changed in (self.resources or {}).items():
            if name not in tasks:
                raise InvalidJob(f"resources.{name}: the job's tasks are {', '.join(tasks)}")
            resources = tasks[name]["template"]["spec"]["containers"][0].setdefault("resources", {})
            for part, amounts in changed.items():
                if part not in ("requests", "limits") or not isinstance(amounts, dict):
                    raise InvalidJob(
                        f"resources.{name}.{part}: expected requests or limits, such as "
                        '{"requests": {"cpu": "2"}}'
                    )
                resources[part] = resources.get(part, {}) | amounts
        return document
