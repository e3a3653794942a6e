"""Splits `bsub`'s arguments, or a script's `#BSUB` lines, into options and a command."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from muster.errors import InvalidJob
from muster.manifests.parsing.problems import printable

_VALUED = frozenset(
    """
    -q -sp -G -P -g -J -Jd -sla -n -M -R -gpu -m -hostfile -W -We -b -t -ptl -eptl -w -Q -pack
    -env -app -U -E -Ep -u --image --namespace --output
    """.split()  # noqa: SIM905
)
_SWITCHES = frozenset({"-x", "-H", "-K", "-r", "-rn", "-B", "-N", "--dry-run", "-h", "--help"})
_DAEMONS = "it needs LSF's own daemons"
_ALTERNATIVES = {
    "-Lp": f"{_DAEMONS}; limit a licence as an extended resource in a queue's capability",
    "-a": f"{_DAEMONS}; use a profile (-app) or an admission webhook in place of an esub",
    "-ext": f"{_DAEMONS}; use -R, or a scheduler plugin",
    "-f": f"{_DAEMONS}; mount a volume through a profile (-app), or copy the file with -E",
    "-stage": f"{_DAEMONS}; stage data with -E and -Ep",
    "-jsdl": f"{_DAEMONS}; write the job in YAML for `muster submit`",
    **dict.fromkeys(
        ("-o", "-oo", "-e", "-eo"),
        "read the output with `muster logs`, or redirect it in the command",
    ),
    **dict.fromkeys(("-I", "-Is", "-Ip"), "use -K, or `muster logs -f`"),
    **dict.fromkeys(("-i", "-is"), "redirect the input in the command"),
    "-cwd": "begin the command with `cd`",
    "-L": "name the shell on the script's first line",
}
_DIRECTIVE = re.compile(r"[ \t]*#[ ]?BSUB[ \t]+(-.*)")


@dataclass
class Arguments:
    """The options and the command of one `bsub` command line, or of one script's `#BSUB` lines."""

    options: dict[str, str] = field(default_factory=dict)
    """A switch has the empty value."""
    command: list[str] = field(default_factory=list)

    def over(self, defaults: "Arguments") -> "Arguments":
        options = defaults.options | self.options
        if "-r" in self.options or "-rn" in self.options:
            options.pop("-rn" if "-r" in self.options else "-r", None)
        return Arguments(options, self.command or defaults.command)


def parse_arguments(words: Sequence[str], place: str = "") -> Arguments:
    """Options end at the first word that is none. `place` says where the words were written."""
    result = Arguments()
    remaining = list(reversed(words))
    while remaining and remaining[-1].startswith("-"):
        name = remaining.pop()
        if name == "--":
            break
        if joined := re.fullmatch(r"(-[nMW])([0-9].*)|(--[a-z]+)=(.*)", name):
            name = joined[1] or joined[3]
            remaining.append(joined[2] or joined[4])
        if name == "-o" and remaining[-1:] == ["json"] and not place:
            name = "--output"
        if name in _SWITCHES:
            result.options[name] = ""
        elif name not in _VALUED:
            alternative = _ALTERNATIVES.get(name, "see `muster bsub --help` for those that are")
            raise refusal(place, f"{name[:60]} is not supported: {alternative}")
        elif not remaining:
            raise refusal(place, f"{name} needs a value")
        elif name == "-R" and name in result.options:
            result.options[name] += f"\n{remaining.pop()}"
        else:
            result.options[name] = remaining.pop()
    result.command = remaining[::-1]
    return result


def split_line(line: str, place: str) -> list[str]:
    """Split as a shell does, where a comment starts only at the start of a word."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = []
    try:
        while not line[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
            if (word := lexer.get_token()) is None:
                break
            words.append(word)
    except ValueError as error:
        raise refusal(place, str(error).lower()) from None
    return words


def has_directives(script: str) -> bool:
    return any(map(_DIRECTIVE.fullmatch, script.split("\n")))


def parse_directives(script: str, source: str) -> Arguments:
    words = []
    for number, line in enumerate(script.split("\n"), 1):
        if match := _DIRECTIVE.fullmatch(line):
            place = f"{source}, line {number}"
            own = split_line(match[1], place)
            if stray := parse_arguments(own, place).command:
                raise refusal(
                    place, f"{stray[0][:60]!r} is not an option; quote a value with spaces"
                )
            words += own
    return parse_arguments(words, source)


def refusal(place: str, cause: str) -> InvalidJob:
    return InvalidJob(printable(f"{place}: {cause}" if place else cause))
