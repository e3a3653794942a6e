"""Everything that the commands print. Text from users never acts as markup or as an escape."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import typer
from rich.cells import cell_len

from muster.models.status import Phase
from muster.values.base import Model

# Control characters but tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PHASE_COLOURS = {
    Phase.HELD: "magenta",
    Phase.QUEUED: "yellow",
    Phase.ADMITTED: "cyan",
    Phase.RUNNING: "cyan",
    Phase.STOPPING: "yellow",
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
}


class Styled(NamedTuple):
    """Text with a colour or weight."""

    text: object
    colour: str | None = None
    bold: bool = False


def printable(text: object) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def printable_log(text: str) -> str:
    """Like `printable`, but drops colours and gives each redraw of a progress bar a line."""
    return printable(_COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def say(*parts: object, err: bool = False) -> None:
    """Print one line. A part is a `Styled`, a `Phase`, or anything else as plain text."""
    write("".join(_render(_styled(part)) for part in parts) + "\n", err=err)


def write(text: str, *, err: bool = False) -> None:
    """Print text as it is, as far as the terminal's encoding allows."""
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def print_error(message: str) -> None:
    say(Styled("error: ", "red", bold=True), message.rstrip(), err=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        say(Styled("warning: ", "yellow"), warning, err=True)


def print_json(value: object) -> None:
    """Print models, or plain data that holds some."""
    write(json.dumps(value, indent=2, default=Model.to_json) + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print aligned columns, one line a row however narrow the terminal, so that grep works."""
    table = [[Styled(title, bold=True) for title in header]] if header else []
    table += ([_styled("-" if cell in (None, "") else cell) for cell in row] for row in rows)
    table = [
        [cell._replace(text=printable(" ".join(str(cell.text).split()))) for cell in row]
        for row in table
    ]
    sizes = [[cell_len(str(cell.text)) for cell in row] for row in table]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    for row, used in zip(table, sizes, strict=True):
        cells = zip(row, used, widths, strict=True)
        line = "  ".join(_render(cell) + " " * (width - size) for cell, size, width in cells)
        write(indent + line.rstrip() + "\n")


def span(start: datetime | None, end: datetime | None = None) -> str:
    """The time from `start` to `end` or now, in its two largest units."""
    if start is None:
        return ""
    seconds = max(0, round(((end or datetime.now(UTC)) - start).total_seconds()))
    for large, small, units in ((86400, 3600, "dh"), (3600, 60, "hm"), (60, 1, "ms")):
        if seconds >= large:
            return f"{seconds // large}{units[0]}{seconds % large // small}{units[1]}"
    return f"{seconds}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _styled(part: object) -> Styled:
    if isinstance(part, Phase):
        return Styled(part.value, _PHASE_COLOURS.get(part))
    return part if isinstance(part, Styled) else Styled(part)


def _render(part: Styled) -> str:
    text = printable(part.text)
    if (part.colour or part.bold) and _wants_colour():
        return typer.style(text, fg=part.colour, bold=part.bold or None)
    return text


@cache
def _wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and sys.stdout.isatty() and sys.stderr.isatty()
