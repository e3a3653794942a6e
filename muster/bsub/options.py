"""Splits `bsub`'s arguments, or a script's `#BSUB` lines, into options and a command."""

import re
import shlex
from collections.abc import Sequence

from muster.scripts.options import REPEATABLE, Arguments, Remarks
from muster.scripts.text import BatchScript, not_an_option

RIVALS = (("-r", "-rn"), ("-o", "-oo"), ("-e", "-eo"), ("-i", "-is"))
_VALUED = """
    -q -sp -G -P -g -J -Jd -sla -n -nnodes -M -R -gpu -m -hostfile -W -We -b -t -ptl -eptl -w -Q
    -pack -env -app -U -E -Ep -u -o -oo -e -eo -i -is -cwd -L -wa -wt --image --namespace --output
    --volume --grace --upload --artifact --files-from
""".split()  # noqa: SIM905
_SWITCHES = "-x -H -K -r -rn -B -N -Ne -ti -hl -Zs --dry-run -h --help".split()  # noqa: SIM905
_IGNORED = {
    "-c": "Muster limits run time (-W), not CPU time",
    **dict.fromkeys(("-C", "-D", "-F", "-S", "-v", "-p", "-T", "-ul"), "set limits with `ulimit`"),
    **dict.fromkeys(("-k", "-mig"), "the program saves its own checkpoints, on SIGTERM or -wa"),
    **dict.fromkeys(
        ("-alloc_flags", "-core_isolation", "-smt", "-freq", "-step_cgroup", "-cn_cu", "-csm"),
        "the operator sets nodes up",
    ),
    **dict.fromkeys(("-ar", "-rnc", "-s", "-tty", "-clusters", "-network", "-outdir"), ""),
    "-notify": "use -B and -N",
}
_DAEMONS = "it needs LSF's own daemons"
_ALTERNATIVES = {
    "-Lp": f"{_DAEMONS}; limit a licence as an extended resource in a queue's capability",
    "-a": f"{_DAEMONS}; use a profile (-app) or an admission webhook in place of an esub",
    "-ext": f"{_DAEMONS}; use -R, or a scheduler plugin",
    "-f": f"{_DAEMONS}; use --upload and --artifact",
    **dict.fromkeys(("-stage", "-data"), f"{_DAEMONS}; stage data with -E and -Ep"),
    "-jsdl": f"{_DAEMONS}; write the job in YAML for `muster submit`",
    **dict.fromkeys(("-I", "-Is", "-Ip", "-IS", "-IX", "-XF"), "use -K, or `muster logs -f`"),
}
_NO_VALUE = (*_SWITCHES, "-ul", "-ar", "-tty", "-I", "-Is", "-Ip", "-IS", "-IX", "-XF")
_REPEATABLE = ("-R", *REPEATABLE)
_DIRECTIVE = re.compile(r"[ \t]*#[ ]?BSUB[ \t\xa0]*([-\u2010-\u2015\u2212].*)")
_NEAR_MISS = re.compile(r"\s*#?(?i:bsub)\s+-\w+(\s+\S+)?\s*")


def parse_arguments(
    words: Sequence[str], remarks: Remarks, place: str = "", onto: Arguments | None = None
) -> Arguments:
    """Options end at the first word that is none. `place` says where the words were written."""
    result = onto or Arguments()
    remaining = list(reversed(words))
    while remaining and remaining[-1].startswith("-"):
        name = remaining.pop()
        if name == "--":
            break
        joined = re.fullmatch(r"(-[nMW])([0-9].*)|(-[RqJP])(.{2,})|(--[-a-z]+)=(.*)", name)
        if joined:
            name, value = (part for part in joined.groups() if part is not None)
            remaining.append(value)
        if name == "-o" and remaining[-1:] == ["json"] and not place:
            name = "--output"
        known = name in (*_VALUED, *_SWITCHES, *_IGNORED)
        takes_value = name not in _NO_VALUE and (known or "".join(remaining[-1:])[:1] != "-")
        value = remaining.pop() if takes_value and remaining else None
        if not known:
            alternative = _ALTERNATIVES.get(name, "see `muster bsub --help` for those that are")
            remarks.refuse(place, f"{name[:60]} is not supported: {alternative}")
        elif takes_value and value is None:
            remarks.refuse(place, f"{name} needs a value")
        elif name in _IGNORED:
            remarks.warn(
                place, f"{name} is ignored: {_IGNORED[name] or 'Muster has no such thing'}"
            )
        elif name in _REPEATABLE and name in result.options:
            result.options[name] += f"\n{value}"
        else:
            result.add(name, value or "", place, next((g for g in RIVALS if name in g), ()))
    result.command = remaining[::-1]
    return result


def split_line(line: str) -> list[str]:
    """Split as a shell does, where a comment starts only at the start of a word."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\xa0"
    words = []
    while not line[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
        if (word := lexer.get_token()) is None:
            break
        words.append(word)
    return words


def parse_directives(script: BatchScript, remarks: Remarks) -> Arguments:
    result = Arguments()
    for number, line in enumerate(script.text.split("\n"), 1):
        place = f"{script.source}, line {number}"
        if match := _DIRECTIVE.fullmatch(line):
            with remarks.reading(place):
                if stray := parse_arguments(split_line(match[1]), remarks, place, result).command:
                    raise ValueError(not_an_option(stray[0]))
        elif _NEAR_MISS.fullmatch(line) and not line.lstrip().startswith("bsub"):
            remarks.warn(place, "is ignored, as in LSF: a directive begins with #BSUB")
    result.command = []
    return result
