"""Durations, written as in Go (`1h30m`) or as a number of seconds."""

import math
import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})(ns|us|µs|ms|s|m|h)")
_LONGEST = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Return the seconds that `value` stands for."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(max(min(value, _LONGEST + 1), -1))
    elif not isinstance(value, str) or len(value) > 64:
        raise ValueError("expected a duration such as 90s, 15m or 1h30m")
    elif re.fullmatch(_NUMBER, value):
        seconds = float(value)
    elif re.fullmatch(f"(?:{_PART.pattern})+", value):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(value))
    else:
        raise ValueError(f"{value!r:.60} is not a duration such as 90s, 15m or 1h30m")
    if math.isnan(seconds) or not 0 <= seconds <= _LONGEST:
        raise ValueError("a duration must be between 0 and 100 years")
    return round(seconds, 6)  # Microseconds, so that writing and reading it again changes nothing.


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 6), 60)
    hours, minutes = divmod(int(minutes), 60)
    text = (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")
    if rest or not text:
        text += f"{rest:.6f}".rstrip("0").rstrip(".") + "s"
    return text


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["1h30m", 90]}),
]
