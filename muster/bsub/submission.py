"""Reads a `bsub` command line, with its script or pack file, into native jobs."""

import os
import re
import shlex
import sys
from collections.abc import Iterator

from muster.bsub.options import (
    Arguments,
    has_directives,
    parse_arguments,
    parse_directives,
    refusal,
    split_line,
)
from muster.bsub.translation import BsubCaller, Translation, read_text
from muster.errors import InvalidJob
from muster.lsf.request import shell
from muster.manifests import Bundle
from muster.manifests.bundle import read_documents
from muster.manifests.files import random_suffix
from muster.manifests.parsing.problems import printable
from muster.values.base import Json
from muster.values.scalars import literal

_MAX_SCRIPT_BYTES = 120_000
"""The script travels as one argument, which Linux limits to 128 KiB."""
_TAKES_A_PROGRAM = re.compile(r"(ba|da|k|z|a)?sh|python[0-9.]*")
_COMMAND_LINE_ONLY = ("-pack", "--output", "--dry-run")


def read_submission(arguments: Arguments, caller: BsubCaller) -> tuple[Bundle, bool]:
    """The jobs, and whether -K asks to wait for them. With no command, stdin holds a script."""
    documents: list[tuple[str, Json]] = []
    warnings = []
    waits = False
    for place, own in _unpack(arguments):
        own, name, command = _with_script(own, place)
        translation = Translation(f"{name}-{random_suffix()}", command, caller)
        document, notes = translation.translate(own.options, place)
        documents.append((place, document))
        warnings += [printable(f"{place}: {note}" if place else note) for note in notes]
        waits = waits or "-K" in own.options
    bundle = read_documents(documents, random_suffix, caller.environment.get("MUSTER_NAMESPACE"))
    bundle.warnings[:0] = warnings
    return bundle, waits


def _unpack(arguments: Arguments) -> Iterator[tuple[str, Arguments]]:
    """A pack file has one job on each line. The command line's options are their defaults."""
    path = arguments.options.get("-pack")
    if path is None:
        yield "", arguments
        return
    if arguments.command:
        raise refusal("", "-pack takes no command; each line of the file has its own")
    found = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        place = f"{path}, line {number}"
        if words := split_line(line, place):
            own = _nested(parse_arguments(words, place), place)
            if not own.command:
                raise refusal(place, "has no command")
            found = True
            yield place, own.over(arguments)
    if not found:
        raise refusal(path, "holds no job")


def _nested(arguments: Arguments, place: str) -> Arguments:
    for name in _COMMAND_LINE_ONLY:
        if name in arguments.options:
            raise refusal(place, f"{name} belongs on the command line")
    return arguments


def _with_script(arguments: Arguments, place: str) -> tuple[Arguments, str, list[str]]:
    """The options with the script's added, a word to name the job by, and the pod's command."""
    if not arguments.command:
        if sys.stdin.isatty():
            raise refusal(place, "give a command, or a script on standard input")
        source, name, script = "standard input", "script", read_text("-")
    else:
        source = arguments.command[0]
        program = os.path.basename("".join(source.split()[:1]))
        name = re.sub("[^a-z0-9]+", "-", program.lower()).strip("-0123456789")[:20].rstrip("-")
        script = _local_script(source)
        if not script:
            return arguments, name or "job", shell(_join(arguments.command))
    if not any(line.strip() and not line.lstrip().startswith("#") for line in script.split("\n")):
        raise refusal(source, "holds no command")
    if len(script.encode()) > _MAX_SCRIPT_BYTES:
        raise refusal(source, f"a script may have at most {_MAX_SCRIPT_BYTES:,} bytes")
    options = arguments.over(_nested(parse_directives(script, source), source))
    command = _interpret(script, name, arguments.command[1:])
    return options, name or "job", [literal(word) for word in command]


def _local_script(path: str) -> str:
    """A file here with #BSUB lines travels with the job. Any other word is the pod's to find."""
    if not os.path.isfile(path) or os.path.getsize(path) > 8 * _MAX_SCRIPT_BYTES:
        return ""
    try:
        text = read_text(path)
    except InvalidJob:
        return ""
    return text if has_directives(text) else ""


def _join(words: list[str]) -> str:
    """As in LSF, a shell reads the words again, but a word with spaces stays one word."""
    if len(words) == 1:
        return words[0]
    return " ".join(word if re.fullmatch(r"\S+", word) else shlex.quote(word) for word in words)


def _interpret(script: str, name: str, parameters: list[str]) -> list[str]:
    first = script.partition("\n")[0]
    interpreter = (first[2:].split() if first.startswith("#!") else []) or ["/bin/sh"]
    programs = [os.path.basename(word) for word in interpreter if not word.startswith("-")]
    if programs and _TAKES_A_PROGRAM.fullmatch(programs[-1]):
        zeroth = [] if programs[-1].startswith("python") else [name]
        return [*interpreter, "-c", script, *zeroth, *parameters]
    run = (
        f'file=$(mktemp) && printf %s "$0" >"$file" && exec {shlex.join(interpreter)} "$file" "$@"'
    )
    return ["/bin/sh", "-c", run, script, *parameters]
