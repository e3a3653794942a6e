"""Splits `sbatch`'s arguments, or a script's `#SBATCH` lines, into options and a command."""

import re
import shlex
from collections.abc import Mapping, Sequence

from muster.manifests.parsing.problems import nearest
from muster.scripts.options import REPEATABLE, Arguments, Remarks
from muster.scripts.text import BatchScript, is_comment, not_an_option

MEMORY = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
RIVALS = (MEMORY, ("--requeue", "--no-requeue"))
_SHORT = dict(
    pair.split("=")
    for pair in """
    A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency
    e=error F=nodefile G=gpus H=hold h=help i=input J=job-name k=no-kill L=licenses M=clusters
    m=distribution N=nodes n=ntasks O=overcommit o=output p=partition Q=quiet q=qos S=core-spec
    s=oversubscribe t=time v=verbose W=wait w=nodelist x=exclude
    """.split()  # noqa: SIM905
)
_READ = """
    account= array= begin= chdir= comment= constraint= cpus-per-gpu= cpus-per-task= deadline=
    dependency= error= exclude= exclusive? export= gpus= gpus-per-node= gpus-per-task= gres= help
    hold input= job-name= kill-on-invalid-dep= mail-type= mail-user= mem= mem-per-cpu= mem-per-gpu=
    mincpus= no-requeue nodelist= nodes= ntasks= ntasks-per-gpu= ntasks-per-node= open-mode= output=
    parsable partition= priority= quiet requeue reservation= signal= time= tmp= wait wrap= verbose
    wait-all-nodes= ignore-pbs test-only dry-run image= namespace= volume= grace=
    upload= artifact= files-from=
"""
_IGNORED = """
    acctg-freq= cluster-constraint= clusters= contiguous core-spec= cores-per-socket= cpu-bind=
    cpu-freq= delay-boot= distribution= extra= extra-node-info= get-user-env? gpu-bind= gpu-freq=
    gres-flags= hint= mcs-label= mem-bind= network= nice? no-kill? ntasks-per-core=
    ntasks-per-socket= overcommit oversubscribe power= prefer= profile= propagate? qos= reboot share
    sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= tres-bind=
    use-min-nodes wckey=
"""
_ALTERNATIVES = {
    "--licenses": "limit a licence as an extended resource in a queue's capability",
    **dict.fromkeys(("--bb", "--bbf"), "mount a volume with --volume"),
    **dict.fromkeys(("--uid", "--gid"), "a job runs as its image's user"),
    "--container": "name the image with --image",
    "--export-file": "name the variables with --export",
    "--nodefile": "use --nodelist",
    "--gpus-per-socket": "use --gpus-per-node",
    "--tres-per-task": "use --cpus-per-task and --gpus-per-task",
}
_SYNONYMS = {
    "--tasks-per-node": "--ntasks-per-node",
    "--workdir": "--chdir",
    "--container-image": "--image",
}
_KINDS = {
    **dict.fromkeys((*_ALTERNATIVES, *_SYNONYMS), "="),
    **{f"--{word.rstrip('=?')}": word[-1] for word in (_READ + _IGNORED).split()},
}
"""`=` takes a value, and `?` takes one only if it is joined on."""
_HARMLESS = {f"--{word.rstrip('=?')}" for word in _IGNORED.split()}
_FROM_VARIABLES = {
    "SBATCH_ACCOUNT": "--account",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_GRES": "--gres",
    "SBATCH_JOB_NAME": "--job-name",
    "SBATCH_PARTITION": "--partition",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_TIMELIMIT": "--time",
}
_DIRECTIVE = re.compile(r"#SBATCH(\s.*|-.*)")
_NEAR_MISS = re.compile(r"\s*#?(?i:sbatch)\s+-.*")


def parse_arguments(
    words: Sequence[str], remarks: Remarks, place: str = "", onto: Arguments | None = None
) -> Arguments:
    """As `getopt_long` reads them. `place` says where the words were written."""
    result = onto or Arguments()
    remaining = list(reversed(words))
    while remaining and remaining[-1].startswith("-") and remaining[-1] != "-":
        if (word := remaining.pop()) == "--":
            break
        with remarks.reading(place):
            name, value = _option(word, remaining)
            if name in _ALTERNATIVES:
                raise ValueError(f"{name} is not supported: {_ALTERNATIVES[name]}")
            if name in _HARMLESS:
                remarks.warn(place, f"{name} is ignored")
            elif (word, value, place) == ("-o", "json", ""):
                result.add("--json", "", place)
            elif name in REPEATABLE and name in result.options:
                result.options[name] += f"\n{value}"
            else:
                result.add(name, value, place, RIVALS[1] if name in RIVALS[1] else ())
    result.command = remaining[::-1]
    return result


def _option(word: str, remaining: list[str]) -> tuple[str, str]:
    value: str | None
    if word.startswith("--"):
        written, equals, value = word.partition("=")
        value = value if equals else None
    else:
        written, value = f"--{_SHORT.get(word[1], word[:2])}", word[2:] or None
    names = (
        [written] if written in _KINDS else [each for each in _KINDS if each.startswith(written)]
    )
    if len(names) != 1:
        if value is None and remaining and not remaining[-1].startswith("-"):
            remaining.pop()
        close = nearest(written, _KINDS, 0.8)
        hint = (
            f"did you mean {close}?" if close else "see `muster sbatch --help` for those that are"
        )
        cause = f"may be {' or '.join(names)}" if names else f"is not supported; {hint}"
        raise ValueError(f"{word.partition('=')[0][:60]} {cause}")
    [name], kind = names, _KINDS[names[0]]
    if kind == "=" and value is None:
        if not remaining:
            raise ValueError(f"{name} needs a value")
        value = remaining.pop()
    elif kind not in "=?" and value is not None:
        if word.startswith("--"):
            raise ValueError(f"{name} takes no value")
        remaining.append(f"-{value}")  # Several switches in one word.
        value = None
    return _SYNONYMS.get(name, name), value or ""


def parse_variables(environment: Mapping[str, str]) -> Arguments:
    result = Arguments()
    for variable, name in _FROM_VARIABLES.items():
        if value := environment.get(variable):
            result.add(name, value, variable)
    return result


def parse_directives(script: BatchScript, remarks: Remarks) -> Arguments:
    result, in_header = Arguments(), True
    for number, line in enumerate(script.text.split("\n"), 1):
        place = f"{script.source}, line {number}"
        match, in_header = _DIRECTIVE.fullmatch(line), in_header and is_comment(line)
        if match and in_header:
            with remarks.reading(place):
                words = shlex.split(match[1].replace("\xa0", " "), comments=True)
                if words[:1] in (["hetjob"], ["packjob"]):
                    raise ValueError("hetjob is not supported: write the job's tasks in YAML")
                if stray := parse_arguments(words, remarks, place, result).command:
                    raise ValueError(not_an_option(stray[0]))
        elif match:
            remarks.warn(place, "is ignored, as in Slurm: it follows the first command")
        elif _NEAR_MISS.fullmatch(line) and not line.lstrip().startswith("sbatch"):
            remarks.warn(place, "is ignored, as in Slurm: a directive's line begins with #SBATCH")
    result.command = []
    return result
