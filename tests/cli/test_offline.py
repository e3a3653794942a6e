"""What the command does with no server."""

import subprocess
import sys

import pytest

from muster.models.status import Failure, JobStatus, Phase
from orchestrator.cli.jobs.wait import exit_code
from orchestrator.cli.options import resource_requirements
from orchestrator.cli.submit.command_job import name_prefix, pod_template, sweep_of
from orchestrator.cli.terminal import print_table, printable, printable_log
from tests.cli.running import EXAMPLES, ROOT, muster

HEAVY = {"aiohttp", "fastapi", "kubernetes", "numpy", "starlette", "temporalio", "uvicorn"}


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [
        (["--help"], "typer"),
        (["jobs"], "httpx"),
        (["submit", "--wait", "--", "true"], "httpx"),
        (["validate", EXAMPLES / "gang.yaml"], "yaml"),
    ],
)
@pytest.mark.stack
def test_client_commands_stay_light(arguments, needed):
    modules = imported_by("-m", "orchestrator", *arguments)
    assert needed in modules
    assert not modules & HEAVY


@pytest.mark.stack
def test_the_package_loads_only_what_is_named():
    modules = imported_by("-c", "from muster import Job, JobStatus, InvalidJob")
    assert "pydantic" in modules
    assert not modules & {*HEAVY, "httpx", "orchestrator"}


def test_validate_lists_jobs_with_defaults_filled_in():
    files = [EXAMPLES / "gang.yaml", EXAMPLES / "pipeline.yaml"]
    jobs = muster("validate", *files, "-n", "team", "-o", "json").json()
    assert [(job["namespace"], job["name"], job["minAvailable"]) for job in jobs] == [
        ("team", "gang", 4),
        ("team", "extract", 1),
        ("team", "summarise", 1),
    ]
    assert [task["replicas"] for task in jobs[0]["tasks"]] == [1, 3]
    assert muster("validate", *files).out.endswith("Valid: 3 jobs and 1 other object.\n")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["jobs"], 1, "start one with `muster dev`"),
        (["validate", "absent.yaml"], 1, "absent.yaml: No such file"),
        (["submit"], 2, "either files, or a command"),
        (["submit", EXAMPLES / "hello.yaml", "--", "true"], 2, "either files, or a command"),
        (["submit", EXAMPLES / "hello.yaml", "--cpu", "2"], 2, "--cpu goes with a command"),
        (["submit", EXAMPLES / "pipeline.yaml", "--name", "a"], 1, "--name is for one job"),
        (["submit", "--memory", "2GB", "--", "true"], 2, "write Gi"),
        (["submit", "-r", "2", "--min", "3", "--", "true"], 1, "minAvailable"),
        (["submit", "--name", "A_b", "--", "true"], 1, "such as 'a-b'"),
        (["submit", "--array", "5-1", "--", "true"], 1, "rising range"),
        (["submit", "--sweep", "lr", "--", "true"], 1, "NAME=VALUE"),
        (["submit", "--max-parallel", "2", "--", "true"], 1, "needs --array or --sweep"),
        (["submit", "-e", "NOT_SET_ANYWHERE", "--", "true"], 1, "is not set here"),
        (["wait", "a", "--timeout", "soon"], 2, "not a duration"),
        (["modify", "a"], 2, "nothing to change"),
    ],
)
def test_bad_input_is_named(arguments, code, words):
    outcome = muster(*arguments, code=code)
    assert words in outcome.err.splitlines()[-1]
    assert outcome.out == ""


def test_a_command_is_passed_as_typed_but_for_the_jobs_own_variables():
    template = pod_template(
        ["echo", "$$ $(date)", "$(LR) $(MUSTER_INDEX) $(A)"],
        image="img",
        amounts={"nvidia.com/gpu": "2"},
        env=["A=$$=1"],
        workdir=None,
        parameters=["LR"],
    )
    assert template["spec"]["containers"] == [
        {
            "name": "main",
            "image": "img",
            "command": ["echo", "$$$$ $$(date)", "$(LR) $(MUSTER_INDEX) $(A)"],
            "env": [{"name": "A", "value": "$$$$=1"}],
            "resources": {
                "requests": {"cpu": "1", "nvidia.com/gpu": "2"},
                "limits": {"nvidia.com/gpu": "2"},
            },
        }
    ]


def test_sweep_options():
    assert sweep_of("1-100%10", [], None) == {"indexes": "1-100", "maxParallel": 10}
    grid = {"parameters": {"A": ["1", "2"], "B": ["x=y"]}, "maxParallel": 3}
    assert sweep_of(None, ["A=1,2", "B=x=y"], 3) == grid


@pytest.mark.parametrize(
    ("program", "prefix"), [("/opt/Train_2.sh", "train-2-"), ("7z", "z-"), ("日本", "job-")]
)
def test_names_come_from_the_program(program, prefix):
    assert name_prefix(program) == prefix


def test_a_limit_is_raised_only_where_it_would_be_below_the_request():
    current = {"limits": {"cpu": "1", "memory": "8Gi"}}
    amounts = {"cpu": "2", "memory": "1Gi"}
    assert resource_requirements(amounts, current) == {"requests": amounts, "limits": {"cpu": "2"}}


@pytest.mark.parametrize(
    ("phase", "pod_code", "expected"),
    [
        (Phase.SUCCEEDED, 3, 0),
        (Phase.FAILED, 3, 3),
        (Phase.FAILED, None, 1),
        (Phase.FAILED, 0, 1),
        (Phase.FAILED, 256, 1),
        (Phase.CANCELLED, 3, 1),
        (Phase.RUNNING, 3, 124),
    ],
)
def test_exit_codes(phase, pod_code, expected):
    failure = Failure(pod="p", exit_code=pod_code)
    assert exit_code(JobStatus(name="a", namespace="b", phase=phase, failure=failure)) == expected


def test_text_stays_text(capsys):
    assert printable("[red]\x1b]0;t\x07\x9b\u202e日本\n") == "[red]\\x1b]0;t\\x07\\x9b\\u202e日本\n"
    assert printable_log("\x1b[32mok\x1b[0m\r\n1%\r\x1b[2J") == "ok\n1%\n\\x1b[2J"
    print_table(("A", "B"), [("日本", "x\ny"), ("[/]", None), (0, "\x1b")])
    assert capsys.readouterr().out == "A     B\n日本  x y\n[/]   -\n0     \\x1b\n"
