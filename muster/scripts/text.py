"""A batch script's text: whose it is, and the command that runs it."""

import os
import re
import shlex
import sys
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.manifests.files import read_file
from muster.manifests.parsing.decoding import decode_text
from muster.manifests.parsing.problems import Reading, printable
from muster.values.scalars import literal

MAX_SCRIPT_BYTES = 120_000
"""The script travels as one argument, which Linux limits to 128 KiB."""
_TAKES_A_PROGRAM = re.compile(r"(ba|da|k|z|a)?sh|python[0-9.]*")
_DIRECTIVE = re.compile(r"^[ \t]*#(?: ?(BSUB)|(SBATCH|PBS|\$))[ \t]*-", re.MULTILINE)
_ADVICE = {
    "BSUB": "it is an LSF script; submit it with `muster bsub`",
    "SBATCH": "it is a Slurm script; submit it with `muster sbatch`",
}


class BatchScript(NamedTuple):
    """A script's text, and what messages call it."""

    text: str
    source: str

    @classmethod
    def read(cls, path: str) -> "BatchScript":
        if path == "-" and sys.stdin.isatty():
            raise InvalidJob("name what to run, or give a script on standard input")
        return cls(f"{read_text(path).rstrip()}\n", "standard input" if path == "-" else path)

    @property
    def directives(self) -> set[str]:
        """The kinds that it has, such as BSUB."""
        return {one or other for one, other in _DIRECTIVE.findall(self.text)}

    def check(self, kind: str) -> None:
        cause = None
        if (others := self.directives) and kind not in others:
            other = min(others, key=lambda each: each not in _ADVICE)
            advice = _ADVICE.get(other, f"Muster does not read those; write them as #{kind} lines")
            cause = f"has #{other} lines: {advice}"
        elif all(map(is_comment, self.text.split("\n"))):
            cause = "holds no command"
        elif len(self.text.encode()) > MAX_SCRIPT_BYTES or "\0" in self.text:
            cause = f"a script is text of at most {MAX_SCRIPT_BYTES:,} bytes"
        if cause:
            raise InvalidJob(printable(f"{self.source}: {cause}"))

    def command(self, name: str, parameters: list[str]) -> list[str]:
        """A container's command. `name` is the script's `$0`."""
        interpreter = self._interpreter()
        programs = [os.path.basename(word) for word in interpreter if not word.startswith("-")]
        needs_its_file = re.search("BASH_SOURCE|__file__", self.text)
        if programs and _TAKES_A_PROGRAM.fullmatch(programs[-1]) and not needs_its_file:
            zeroth = [] if programs[-1].startswith("python") else [name]
            words = [*interpreter, "-c", self.text, *zeroth, *parameters]
        else:
            start = f'exec {shlex.join(interpreter)} "$file" "$@"'
            run = f'file=$(mktemp) && printf %s "$0" >"$file" && {start}'
            words = ["/bin/sh", "-c", run, self.text, *parameters]
        return [literal(word) for word in words]

    def _interpreter(self) -> list[str]:
        """People put a title, or the directives, above the `#!` line."""
        for line in map(str.strip, self.text.split("\n")):
            if re.match("#! */", line):
                return line[2:].partition(" #")[0].split()
            if not is_comment(line):
                break
        return ["/bin/sh"]


def is_comment(line: str) -> bool:
    return line.strip()[:1] in ("", "#")


def read_text(path: str) -> str:
    data = read_file(path)
    with Reading("standard input" if path == "-" else path).locate():
        return decode_text(data)


def not_an_option(word: str) -> str:
    if not word[:1].isascii():
        return f"{word[:60]!r} is not an option; type a plain hyphen in place of {word[:1]!r}"
    return f"{word[:60]!r} is not an option; quote a value with spaces"


def with_input(command: list[str], pattern: str, variables: dict[str, str]) -> list[str]:
    """The command, reading a file. `variables` has the one that each `%` code stands for."""
    parts = re.split(f"({'|'.join(variables)})", pattern)
    path = "".join(f'"${variables[p]}"' if p in variables else shlex.quote(p) for p in parts if p)
    return ["/bin/sh", "-c", literal(f'exec "$@" <{path}'), "sh", *command]
