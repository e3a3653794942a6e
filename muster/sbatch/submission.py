"""Reads an `sbatch` command line, with its script, into a native job."""

import os
from collections.abc import Sequence

from muster.sbatch.options import RIVALS, parse_arguments, parse_directives, parse_variables
from muster.sbatch.translation import SbatchTranslation
from muster.scripts.job import ScriptSubmission
from muster.scripts.options import Remarks, Shell
from muster.scripts.text import BatchScript


def read_sbatch(words: Sequence[str], caller: Shell) -> ScriptSubmission:
    """With no script and no `--wrap`, standard input holds one. With `--help` there is no job."""
    remarks = Remarks()
    arguments = parse_arguments(words, remarks)
    result = ScriptSubmission(warnings=remarks.warnings, options=arguments.options)
    if "--help" in arguments.options:
        return result
    path, *parameters = arguments.command or ["-"]
    with remarks.reading(""):
        if "--wrap" not in arguments.options:
            script = BatchScript.read(path)
            name = "sbatch" if path == "-" else os.path.basename(path)
        elif arguments.command:
            raise ValueError("--wrap takes the place of a script; give one or the other")
        else:
            script, name = (
                BatchScript(f"#!/bin/sh\n{arguments.options['--wrap']}\n", "--wrap"),
                "wrap",
            )
        script.check("SBATCH")
        for defaults in (parse_variables(caller.environment), parse_directives(script, remarks)):
            arguments = arguments.over(defaults, RIVALS)
        translation = SbatchTranslation(name, script.command(name, parameters), caller, remarks)
        if job := translation.translate(arguments):
            result.jobs, result.options = [job], arguments.options
    remarks.check()
    return result
