"""What LSF's options and parameters have asked for so far, in the native job's terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from muster.lsf import units
from muster.values.base import Json
from muster.values.pod_templates import first_container
from muster.values.scalars import literal

_VARIABLE = re.compile(
    r"""\s*([A-Za-z_]\w*)\s*(?:=\s*(?:'([^']*)'|"([^"]*)"|([^,]*)))?\s*(?:,|$)""", re.ASCII
)
_LIKELY_MEGABYTES = (100, 2_000_000)
_PRE_EXEC_REQUEUES = 5
"""LSF's default for MAX_PREEXEC_RETRY."""


@dataclass
class LsfRequest:
    """The fields and pod template of a job, filled in as LSF's options are read."""

    fields: Json = field(default_factory=dict)
    """Native job fields."""
    template: Json = field(default_factory=dict)
    sizes: list[int] | None = None
    per_node: int | None = None
    """From `span[ptile=N]`."""
    unit: str = "MB"
    """LSF_UNIT_FOR_LIMITS. Empty if the caller has not set it."""
    scopes: dict[str, str] = field(default_factory=dict)
    """By resource, whether its amount is for each `task`, each `host` or the whole `job`."""
    gpus: dict[str, str] = field(default_factory=dict)
    """The parts of a GPU requirement, such as `num`."""
    warnings: list[str] = field(default_factory=list)

    def size(self, text: str) -> str:
        """A quantity. A bare number is in the site's unit, which is MB unless that is absurd."""
        if not re.fullmatch("|[KMGTP]B?", unit := self.unit.strip().upper()):
            raise ValueError(f"LSF_UNIT_FOR_LIMITS must be KB, MB, GB or TB, not {unit[:20]!r}")
        result = units.memory(text, unit[:1] or "M")
        least, most = _LIKELY_MEGABYTES
        if not unit and re.fullmatch("[0-9.]+", text.strip()) and not least <= float(text) < most:
            likely = "GB" if float(text) < least else "KB"
            raise ValueError(
                f"{text} MB is hardly meant, and the unit is a site's setting: write {text}{likely}"
                f", or set LSF_UNIT_FOR_LIMITS={likely}"
            )
        return result

    def export(self, text: str, environment: Mapping[str, str]) -> None:
        """Read `A=1, B='x,y', C`. A bare name must be in `environment`, and goes in `secretEnv`."""
        position = 0
        while text[position:].strip() and text.strip() != "none":
            match = _VARIABLE.match(text, position)
            if not match:
                raise ValueError(f"expected NAME or NAME=VALUE, not {text[position:][:40]!r}")
            name, single, double, plain = match.groups()
            value = next(
                (v for v in (single, double, plain and plain.strip()) if v is not None), None
            )
            if value is None and name == "all":
                cause = "it would hand the job all your secrets; name the variables instead"
                raise ValueError(f"`all` is not supported: {cause}")
            if value is None and name not in environment:
                raise ValueError(f"{name} is not set")
            container = first_container(self.template)
            variables = [each for each in container.pop("env", ()) if each["name"] != name]
            copied = [each for each in self.fields.pop("secretEnv", ()) if each != name]
            if value is None:
                copied.append(name)
            else:
                variables.append({"name": name, "value": literal(value)})
            container |= {"env": variables} if variables else {}
            self.fields |= {"secretEnv": copied} if copied else {}
            position = match.end()


def shell(command: str) -> list[str]:
    """A container's command that hands `command` to a shell unchanged."""
    return ["/bin/sh", "-c", literal(command)]


def pre_exec(command: str) -> Json:
    return {"command": shell(command), "maxRequeue": _PRE_EXEC_REQUEUES}


def exit_codes(text: str) -> list[int]:
    """Read `1 2`, or `all ~1 ~2`."""
    codes: set[int] = set()
    excluded: set[int] = set()
    for word in text.replace(",", " ").split():
        if word == "all":
            codes.update(range(1, 256))
        elif re.fullmatch("~?[0-9]{1,3}", word) and 0 < int(word.lstrip("~")) < 256:
            (excluded if word[0] == "~" else codes).add(int(word.lstrip("~")))
        else:
            raise ValueError(f"{word[:40]!r} is not supported; use codes 1 to 255, all, and ~code")
    if not codes - excluded:
        raise ValueError("names no exit code")
    return sorted(codes - excluded)
