"""Jobs that recur: when they run, and the state of their schedule."""

import re
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, Field, field_validator

from muster.values.base import Model, Spec
from muster.values.duration import Duration

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_FIELDS: list[tuple[str, int, int, list[str]]] = [
    ("minute", 0, 59, []),
    ("hour", 0, 23, []),
    ("day of the month", 1, 31, []),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _DAYS),
]
_SHORTHAND = re.compile(
    r"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every (\d{1,6}[smh]){1,3})"
)
_RANGE = re.compile(r"(?:[*?]|([a-z0-9]{1,3})(?:-([a-z0-9]{1,3}))?)(?:/[1-9][0-9]?)?")
_ANY_DAY = ("*", "?", "*/1")


class Recurrence(Spec):
    """When a job runs. Submitting a job with this makes a Temporal Schedule."""

    cron: str = Field(description="Five fields, such as `30 2 * * *`; or `@daily`, `@every 10m`.")
    time_zone: str | None = Field(default=None, description="Such as Europe/Paris. Default UTC.")
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = Field(
        default="Allow", description="For a run that is due while the last has not ended."
    )
    starting_deadline: Duration | None = Field(
        default=None, description="Skip a run that an outage of Temporal has made later than this."
    )
    suspend: bool | None = None

    @field_validator("cron")
    @classmethod
    def _well_formed(cls, text: str) -> str:
        cron = " ".join(text.lower().split())
        if _SHORTHAND.fullmatch(cron):
            return cron
        if "tz=" in cron:
            raise ValueError("give the time zone in timeZone")
        if len(cron.split()) != len(_FIELDS):
            raise ValueError("expected five fields, such as '30 2 * * *', or @daily or @every 10m")
        for field, (unit, low, high, names) in zip(cron.split(), _FIELDS, strict=True):
            if not all(_is_range(part, low, high, names) for part in field.split(",")):
                raise ValueError(f"{field[:40]!r} is not a {unit}, from {low} to {high}")
        return cron

    @property
    def expressions(self) -> list[str]:
        """Cron runs on a day that suits either day field, and Temporal on one that suits both."""
        if self.cron.startswith("@"):
            return [self.cron.replace("@midnight", "@daily")]
        minute, hour, date, month, weekday = self.cron.replace("?", "*").split()
        either = date not in _ANY_DAY and weekday not in _ANY_DAY
        days = [(date, "*"), ("*", weekday)] if either else [(date, weekday)]
        return [f"{minute} {hour} {date} {month} {weekday}" for date, weekday in days]


def _is_range(text: str, low: int, high: int, names: list[str]) -> bool:
    if not (match := _RANGE.fullmatch(text)):
        return False
    ends = [
        low + names.index(end) if end in names else int(end) if end.isdigit() else -1
        for end in filter(None, match.groups())
    ]
    return all(low <= end <= high for end in ends) and ends == sorted(ends)


class ScheduleStatus(Model):
    """A recurring job's schedule."""

    name: str
    namespace: str
    cron: str
    time_zone: str | None = None
    concurrency_policy: str
    paused: bool
    submitter: str | None = None
    last_run: datetime | None = None
    next_run: datetime | None = None


class ScheduleList(Model):
    """The schedules that a caller may see."""

    items: list[ScheduleStatus]


class Backfill(Spec):
    """A past period whose runs are wanted, with both its ends."""

    start: AwareDatetime
    end: AwareDatetime
