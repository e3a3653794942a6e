"""Reads a `bsub` command line, with its script or pack file, into native jobs."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from muster.bsub.options import RIVALS, parse_arguments, parse_directives, split_line
from muster.bsub.translation import Translation
from muster.errors import InvalidJob
from muster.lsf.request import shell
from muster.scripts.job import ScriptSubmission
from muster.scripts.options import Arguments, Remarks, Shell
from muster.scripts.text import MAX_SCRIPT_BYTES, BatchScript, read_text

_COMMAND_LINE_ONLY = ("-pack", "--output", "--dry-run")


def read_bsub(words: Sequence[str], caller: Shell) -> ScriptSubmission:
    """With no command, standard input holds a script. With `--help` there are no jobs."""
    remarks = Remarks()
    arguments = parse_arguments(words, remarks)
    result = ScriptSubmission(warnings=remarks.warnings, options=dict(arguments.options))
    if result.options.keys() & {"-h", "--help"}:
        return result
    with remarks.reading(""):
        for place, own in _unpack(arguments, remarks):
            own, program, command = _with_script(own, remarks)
            if job := Translation(program, command, caller, remarks).translate(own, place):
                result.jobs.append(job)
            result.options |= own.options
    remarks.check()
    return result


def _unpack(arguments: Arguments, remarks: Remarks) -> Iterator[tuple[str, Arguments]]:
    """A pack file has one job on each line. The command line's options are their defaults."""
    path = arguments.options.get("-pack")
    if path is None:
        yield "", arguments
        return
    if arguments.command:
        raise ValueError("-pack takes no command; each line of the file has its own")
    found = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        place, words = f"{path}, line {number}", []
        with remarks.reading(place):
            words = split_line(line)
        if words:
            own, found = _nested(parse_arguments(words, remarks, place), remarks), True
            if own.command:
                if "--upload" in own.options:
                    remarks.refuse(place, "--upload belongs on the command line")
                yield place, own.over(arguments, RIVALS)
            else:
                remarks.refuse(place, "has no command")
    if not found:
        remarks.refuse(path, "holds no job")


def _nested(arguments: Arguments, remarks: Remarks) -> Arguments:
    for name in arguments.options.keys() & _COMMAND_LINE_ONLY:
        remarks.refuse(arguments.places[name], f"{name} belongs on the command line")
    return arguments


def _with_script(arguments: Arguments, remarks: Remarks) -> tuple[Arguments, str, list[str]]:
    """The options with the script's added, the program's name, and the pod's command."""
    words = arguments.command
    program = os.path.basename("".join(words[0].split()[:1])) if words else "script"
    script = _local_script(words[0]) if words else BatchScript.read("-")
    if not script:
        return arguments, program, shell(_join(words))
    script.check("BSUB")
    directives = _nested(parse_directives(script, remarks), remarks)
    return arguments.over(directives, RIVALS), program, script.command(program, words[1:])


def _local_script(path: str) -> BatchScript | None:
    """A file here with directives travels with the job. Any other word is the pod's to find."""
    if os.path.isfile(path) and os.path.getsize(path) <= 8 * MAX_SCRIPT_BYTES:
        with suppress(InvalidJob):
            return script if (script := BatchScript.read(path)).directives else None
    return None


def _join(words: list[str]) -> str:
    """As in LSF, a shell reads the words again, but a word with spaces stays one word."""
    if len(words) == 1:
        return words[0]
    return " ".join(word if re.fullmatch(r"\S+", word) else shlex.quote(word) for word in words)
