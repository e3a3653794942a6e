"""A submission's options as they were written, and what there is to say about them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from muster.errors import InvalidJob
from muster.manifests.parsing.problems import printable

REPEATABLE = ("--volume", "--artifact", "--files-from")
"""Of the options that Muster adds to both commands."""
_MOST_REFUSALS = 30


@dataclass(frozen=True)
class Shell:
    """Where `bsub` or `sbatch` was run."""

    environment: Mapping[str, str] = field(default_factory=dict)
    now: datetime = field(default_factory=datetime.now)


@dataclass
class Arguments:
    """The options and the command of one command line, or of one script's directives."""

    options: dict[str, str] = field(default_factory=dict)
    """A switch has the empty value."""
    command: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)
    """Where each option was written. Empty for the command line."""

    def add(self, name: str, value: str, place: str, replaces: tuple[str, ...] = ()) -> None:
        for other in replaces:
            self.options.pop(other, None)
        self.options[name], self.places[name] = value, place

    def over(self, defaults: "Arguments", rivals: tuple[tuple[str, ...], ...]) -> "Arguments":
        """Any option of a group of `rivals` takes the place of all that group's defaults."""
        beaten = {name for group in rivals if self.options.keys() & group for name in group}
        kept = {name: value for name, value in defaults.options.items() if name not in beaten}
        command = self.command or defaults.command
        return Arguments(kept | self.options, command, defaults.places | self.places)


@dataclass
class Remarks:
    """Gathers a submission's warnings and refusals, so that one message can hold them all."""

    warnings: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def warn(self, place: str, text: str) -> None:
        self.warnings.append(_located(place, text))

    def refuse(self, place: str, cause: str) -> None:
        self.refusals.append(_located(place, cause))

    @contextmanager
    def reading(self, place: str, option: str = "") -> Iterator[None]:
        """A ValueError in the block becomes a refusal, and reading goes on after the block."""
        try:
            yield
        except (ValueError, InvalidJob) as error:
            self.refuse(place, f"{option}: {error}" if option else str(error))

    def check(self) -> None:
        refusals = list(dict.fromkeys(self.refusals))
        if len(refusals) > 1:
            lines = [f"{len(refusals)} things are refused:", *refusals[:_MOST_REFUSALS]]
            raise InvalidJob("\n  ".join(lines))
        if refusals:
            raise InvalidJob(refusals[0])


def _located(place: str, text: str) -> str:
    return printable(f"{place}: {text}" if place else text)
