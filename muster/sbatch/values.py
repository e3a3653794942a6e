"""Slurm's times, sizes, host lists and dependencies. Each raises ValueError with the cause."""

import math
import re
from datetime import datetime, time, timedelta

from muster.models.controls import signal_name
from muster.values.base import Json

_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7}(?::[0-9]{1,7}){0,2})")
_TIMES_OF_DAY = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_TESTS = {"after": "started", "afterany": "ended", "afterok": "done", "afternotok": "exit"}
_MOST_NAMES = 10_000


def time_limit(text: str) -> int | None:
    """Seconds, in whole minutes. None for no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"expected minutes, H:M:S or D-H:M:S, not {text[:60]!r}")
    parts = [int(part) for part in match[2].split(":")]
    weights = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(a * b for a, b in zip(parts, weights, strict=False))
    return math.ceil(seconds / 60) * 60 or None


def size(text: str) -> int:
    """Bytes. A bare number is megabytes."""
    if not (match := re.fullmatch("([0-9]{1,12})(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise ValueError(f"expected a size such as 4000 (MB) or 4G, not {text[:60]!r}")
    return int(match[1]) << 10 * ("KMGT".index(match[2] or "M") + 1)


def moment(text: str, now: datetime) -> datetime:
    """A naive `now` is local time."""
    word = text.lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    clock = re.fullmatch("([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([ap]m)?", word)
    if later := re.fullmatch(rf"now(?:\+([0-9]{{1,6}}) ?(?:({'|'.join(_SECONDS)})s?)?)?", word):
        found = now + timedelta(seconds=min(int(later[1] or 0) * _SECONDS.get(later[2], 1), 10**10))
    elif word in ("today", "tomorrow"):
        found = midnight + timedelta(days=word == "tomorrow")
    elif clock or word in _TIMES_OF_DAY:
        hour, minute, second, half = clock.groups("") if clock else (_TIMES_OF_DAY[word], 0, 0, "")
        hour = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        found = datetime.combine(now, time(hour, int(minute), int(second or 0)), now.tzinfo)
        found += timedelta(days=found <= now)
    elif re.fullmatch("[2-8][0-9]{3}-[0-9]{2}-[0-9]{2}(t[0-9:]{2,8})?", word):
        found = datetime.fromisoformat(word.upper()).replace(tzinfo=now.tzinfo)
    else:
        raise ValueError(f"expected 16:00, now+1hour or 2030-01-20T12:34, not {text[:60]!r}")
    return found if found.tzinfo else found.astimezone()


def host_list(text: str) -> list[str]:
    """`n[01-03,7],m` is n01, n02, n03, n7 and m."""
    names: list[str] = []
    for item in re.split(r"[,\s]+(?![^\[]*\])", text.strip().lower()):
        match = re.fullmatch(r"([^\[\]]+)(?:\[((?:[0-9]{1,9}(?:-[0-9]{1,9})?,?)+)\](.*))?", item)
        if not match or len(item) > 1000:
            raise ValueError(f"expected names such as node[01-04],gpu7, not {item[:60]!r}")
        for part in match[2].strip(",").split(",") if match[2] else ():
            first, _, last = part.partition("-")
            numbers = range(int(first), int(last or first) + 1)
            if len(names) + len(numbers) > _MOST_NAMES:
                raise ValueError(f"names more than {_MOST_NAMES:,} nodes")
            names += [f"{match[1]}{number:0{len(first)}}{match[3]}" for number in numbers]
        names += [] if match[2] else [item]
    return names


def gpu_count(text: str) -> tuple[str | None, int]:
    """The model and the count in `[type:]number`."""
    match = re.fullmatch(r"(?:([\w.-]+):)?([0-9]{1,5})|([\w.-]*)", text)
    if not match:
        raise ValueError(f"expected [type:]number, not {text[:60]!r}")
    return match[1] or match[3] or None, int(match[2] or 1)


def warning_signal(text: str) -> Json:
    if not (match := re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text)):
        raise ValueError(f"expected [B:]signal[@seconds], not {text[:60]!r}")
    shell = "B" in (match[1] or "") or None
    return {"signal": signal_name(match[2]), "before": int(match[3] or 60), "shellFirst": shell}


def condition(text: str, warnings: list[str]) -> tuple[str, bool]:
    """The dependency in Muster's spelling, and whether it includes `singleton`."""
    if "," in text and "?" in text:
        raise ValueError("takes either , or ? between its parts")
    parts = re.split("[,?]", text)
    tests = []
    for part in (part for part in parts if part != "singleton" or "?" in text):
        kind, *jobs = ("afterany", part) if part.isdigit() else part.split(":")
        if kind == "aftercorr" or any(re.fullmatch("[0-9]+_[0-9*]+", job) for job in jobs):
            warnings.append("--dependency: the job waits for the whole array, not an element")
            kind, jobs = kind.replace("corr", "ok"), [job.partition("_")[0] for job in jobs]
        if not (kind in _TESTS and jobs and all(re.fullmatch("[-a-z0-9]+", job) for job in jobs)):
            raise ValueError(
                f"expected {':JOB, '.join(_TESTS)}:JOB or singleton, not {part[:60]!r}"
            )
        for job in jobs:  # `after` is met by a job that is cancelled before it starts, too.
            test = f"{_TESTS[kind]}({job})"
            tests.append(f"({test} || ended({job}))" if kind == "after" else test)
    return (" || " if "?" in text else " && ").join(tests), "singleton" in parts
