"""LSF's times, sizes and counts. Each function raises ValueError with the cause."""

import math
import re
from datetime import datetime, timedelta
from fractions import Fraction

_MEMORY = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) *(?:([KMGTP])I?B?)?", re.IGNORECASE)


def whole(text: str, least: int = 0) -> int:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or int(text) < least:
        raise ValueError(f"expected a whole number from {least} up, not {text[:60]!r}")
    return int(text)


def minutes(text: str) -> int:
    """The seconds in `[hour:]minute`."""
    match = re.fullmatch("(?:([0-9]{1,6}):)?([0-9]{1,7})", text.strip())
    if not match:
        raise ValueError(f"expected [hour:]minute, such as 90 or 1:30, not {text[:60]!r}")
    return (int(match[1] or 0) * 60 + int(match[2])) * 60


def memory(text: str, bare_unit: str = "M") -> str:
    """A quantity for `4000`, `4G` or `4GB`. LSF's units are powers of 1024."""
    match = _MEMORY.fullmatch(text.strip())
    if not match or not Fraction(match[1]):
        raise ValueError(f"expected a size such as 4000 (MB) or 4GB, not {text[:60]!r}")
    unit = (match[2] or bare_unit).upper()
    if "." not in match[1]:
        return f"{int(match[1])}{unit}i"
    return f"{math.ceil(Fraction(match[1]) * 1024 ** 'KMGTP'.index(unit))}Ki"


def quantity(size: float) -> str:
    """Bytes, rounded up to whole kibibytes, in the largest unit that divides them."""
    count, unit = math.ceil(size / 1024), 0
    while count % 1024 == 0 and unit < 3:
        count, unit = count // 1024, unit + 1
    return f"{count}{'KMGT'[unit]}i"


def moment(text: str, now: datetime) -> datetime:
    """The first `[[[year:]month:]day:]hour:minute` after `now`. A naive `now` is local time."""
    if not re.fullmatch("[0-9]{1,4}(:[0-9]{1,2}){1,4}", text.strip()):
        raise ValueError(f"expected [[[year:]month:]day:]hour:minute, not {text[:60]!r}")
    *date, hour, minute = map(int, text.split(":"))
    start = now.replace(hour=hour, minute=minute, second=0, microsecond=0)
    if len(date) == 3:
        if not 1970 < date[0] < 9000:
            raise ValueError(f"the year {date[0]} is out of range")
        found = start.replace(year=date[0], month=date[1], day=date[2])
    else:
        days = (start + timedelta(days=ahead) for ahead in range(8 * 366))  # To a leap day.
        matches = (day for day in days if [day.month, day.day][2 - len(date) :] == date)
        found = next((day for day in matches if day > now), now)
        if found is now:
            raise ValueError(f"{text} is not a date")
    return found if found.tzinfo else found.astimezone()
