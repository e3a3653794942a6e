"""A pipeline of jobs, each of which starts when those before it have succeeded."""

from pydantic import Field

from muster.models.status import JobStatus, Phase
from muster.values.base import Json, Model, Spec


class FlowStep(Spec):
    """One job of a flow, and the steps that must succeed first."""

    name: str
    job: Json
    depends_on: list[str] = Field(default_factory=list)
    voucher: Json | None = Field(default=None, description="Proves who submitted it.")


class Flow(Spec):
    """The argument of the `JobFlow` workflow."""

    name: str
    namespace: str = "default"
    steps: list[FlowStep] = Field(min_length=1)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class StepStatus(Model):
    """A step is Held until its job is submitted, and then Running until that ends."""

    name: str
    job: str
    phase: Phase = Phase.HELD
    message: str = ""


class FlowStatus(JobStatus):
    """A flow reads like a job. `failure` is that of its first job to fail."""

    steps: list[StepStatus] = Field(default_factory=list)


class FlowList(Model):
    """Flows, newest first and without their steps."""

    items: list[FlowStatus]
