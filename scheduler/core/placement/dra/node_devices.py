"""The devices that one node reaches, and which of them pass a selector."""

from collections.abc import Iterable

from scheduler.core.model.claims import DeviceNeed
from scheduler.core.placement.dra.matching import DeviceProblem, Option, problem_of
from scheduler.core.placement.dra.slices import Device

_MOST_KEPT = 256


class NodeDevices:
    """Numbers the devices, so that a set of them is the bits of an integer."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self.devices = tuple(devices)
        self.bits: dict[str, dict[str, int]] = {}
        """By pool and name."""
        self.usable = self.local = 0
        for at, device in enumerate(self.devices):
            self.bits.setdefault(device.pool, {})[device.name] = 1 << at
            self.usable |= (device.unusable is None) << at
            self.local |= (device.node is not None) << at
        self._selected: dict[tuple[str, ...], tuple[int, str | None]] = {}
        self._problems: dict[DeviceNeed, DeviceProblem] = {}

    def bit(self, pool: str, name: str) -> int:
        """0 for a device that is out of the node's reach."""
        return self.bits.get(pool, {}).get(name, 0)

    def selected(self, selectors: tuple[str, ...]) -> tuple[int, str | None]:
        """The devices that pass all the selectors, and the error of one that gave no answer."""
        if not selectors or not self.devices:
            return (1 << len(self.devices)) - 1, None
        if selectors not in self._selected:
            from scheduler.core.placement.dra.selectors import SelectorError, selects

            passed, error = self.selected(selectors[:-1])
            for at, device in enumerate(self.devices):
                try:
                    if passed >> at & 1 and not selects(selectors[-1], device):
                        passed ^= 1 << at
                except SelectorError as failure:
                    passed, error = passed ^ 1 << at, error or str(failure)
            if len(self._selected) >= _MOST_KEPT:
                self._selected.clear()
            self._selected[selectors] = passed, error
        return self._selected[selectors]

    def problem(self, need: DeviceNeed) -> DeviceProblem:
        if (known := self._problems.get(need)) is not None:
            return known
        requests, groups = [], list[tuple[int, ...]]()
        for claim, spec in enumerate(need.specs):
            numbered = list(enumerate(spec.constraints, len(groups)))
            groups += [self._groups(each.attribute) for each in spec.constraints]
            requests += [
                tuple(
                    Option(
                        claim,
                        each,
                        self.selected(each.selectors)[0] & self.usable,
                        tuple(at for at, constraint in numbered if constraint.covers(each)),
                    )
                    for each in request
                )
                for request in spec.requests
            ]
        if len(self._problems) >= _MOST_KEPT:
            self._problems.clear()
        shared = frozenset(at for at, ref in enumerate(need.refs) if ref.shared)
        self._problems[need] = problem_of(tuple(requests), tuple(groups), shared)
        return self._problems[need]

    def _groups(self, attribute: str) -> tuple[int, ...]:
        groups: dict[object, int] = {}
        for at, device in enumerate(self.devices):
            if (value := device.attributes.get(attribute)) is not None:
                groups[value] = groups.get(value, 0) | 1 << at
        return tuple(groups.values())
