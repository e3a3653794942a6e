"""The service's settings that decide schedules, in the form that a snapshot carries."""

from pydantic import Field

from muster.values.base import Spec
from muster.values.duration import Duration
from scheduler.core import Config, PlacementConfig
from scheduler.plugins import configured


class CoreSettings(Spec):
    """The service fills each field from its own setting of the same name, if it has one."""

    score: str | None = None
    order: str | None = None
    topology_levels: list[str] = Field(default_factory=list)
    plugins: list[str] = Field(default_factory=list)
    reserve_after: Duration = Config().reserve_after
    autoscaler: str | None = None
    gates_lift: bool = False
    """Whether pods' scheduling gates are taken to be lifted once the pods exist."""

    def config(self) -> Config:
        """Raises `MusterError` for a choice that cannot be had."""
        placement = PlacementConfig(gates_lift=self.gates_lift)
        return configured(
            Config(
                reserve_after=self.reserve_after,
                placement=placement,
                autoscaling=bool(self.autoscaler),
            ),
            plugins=self.plugins,
            score=self.score,
            order=self.order,
            levels=self.topology_levels,
        )
