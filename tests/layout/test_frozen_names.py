"""Names that users' programs and stored histories rely on. Add to these lists; never take away."""

import inspect
import pkgutil
from unittest.mock import MagicMock

import pytest
from temporalio import workflow

from activities import payloads
from muster.workflow import JobError
from orchestrator import worker
from orchestrator.integrations.hub.launcher import Launcher
from scheduler import plugins
from tests.support.service import ROOT
from workflows.batch_job.steps.intake import WARNINGS_MEMO
from workflows.common.visibility import SEARCH_ATTRIBUTES

ERRORS = """MusterError BadRequest Unauthorized Forbidden JobNotFound JobConflict TooLarge
    InvalidJob TooManyRequests Unavailable WaitTimeout"""
CLIENT = """submit submit_all jobs status spec wait logs stream_logs cancel delete hold release
    requeue modify queues nodes dry_run why snapshot close"""
PLUGIN_TYPES = "Action Candidates Cycle Entry Node NodeFilter NodeScore Order Pod Turn"
MEMBERS = {
    "muster": f"Client AsyncClient Job Task JobStatus Phase {ERRORS}",
    "muster:Client": CLIENT,
    "muster:AsyncClient": CLIENT,
    "muster.errors": "InvalidJob",
    "muster.local_sandbox": "running_sandbox",
    "muster.manifests": "read_paths read_bytes read_job",
    "muster.manifests:Bundle": "jobs objects warnings",
    "muster.schema": "json_schema",
    "muster.workflow": "run_job start_job JobError JobFailed JobCancelled InvalidJob JobConflict",
    "muster.workflow:JobHandle": "result hold release requeue modify cancel",
    "orchestrator.sandbox": "Sandbox NodeSpec SandboxError",
    "orchestrator.sandbox:NodeSpec": "name cpu labels resources",
    "orchestrator.sandbox:Sandbox": """env token api_url ca_file programs temporal_ui_url
        stop_component start_component spawn component check wait port publish""",
    "orchestrator.sandbox.children:Child": "pid running log log_tail",
    "scheduler.core:Config": """actions orders reserve_after max_reservations exit_timeout
        usage_half_life default_order""",
    "scheduler.plugins": PLUGIN_TYPES,
    "scheduler.plugins:Action": "attempt",
    "scheduler.plugins:Candidates": "pod nodes free allocatable",
    "scheduler.plugins:Cycle": "now present request find grant hold wake",
    "scheduler.plugins:Entry": "key minimum limit length gang standing filing want",
    "scheduler.plugins:Node": "name labels taints allocatable gpus",
    "scheduler.plugins:NodeFilter": "objection labels kind",
    "scheduler.plugins:NodeScore": "score labels weight",
    "scheduler.plugins:Order": "tier rank kind",
    "scheduler.plugins:Pod": "requests label",
    "scheduler.plugins:Turn": "job",
    "scheduler.core.jobs:Filing": "queue priority",
    "scheduler.core.jobs:Want": "members",
    "tests.support.stack": "sandbox kube namespace",
}
PARAMETERS = {
    "muster:Client": "server token namespace",
    "muster:Client.wait": "name timeout",
    "muster.workflow:run_job": "job id task_queue",
    "muster.workflow:start_job": "job id task_queue parent_close_policy",
    "muster.workflow:JobHandle.modify": "queue priority resources",
    "orchestrator.sandbox:Sandbox": "nodes flags without",
    "orchestrator.sandbox:Sandbox.spawn": "name command env ready grace",
    "orchestrator.sandbox:Sandbox.stop_component": "name kill",
    "scheduler.plugins:Action.attempt": "cycle turn",
    "scheduler.plugins:Candidates.free": "resource",
    "scheduler.plugins:Candidates.allocatable": "resource",
    "scheduler.plugins:Cycle.request": "job",
    "scheduler.plugins:Cycle.find": "job request worlds",
    "scheduler.plugins:Cycle.grant": "job members",
    "scheduler.plugins:Cycle.hold": "job members evictions",
    "scheduler.plugins:Cycle.wake": "at",
    "scheduler.plugins:NodeFilter.objection": "pod node",
    "scheduler.plugins:NodeScore.score": "candidates",
    "scheduler.plugins:Order.rank": "job now",
    "scheduler.plugins:Pod.label": "key",
}
PATHS = """muster/schemas orchestrator/crds orchestrator/rbac scheduler/core/actions
    scheduler/core/orders scheduler/core/cycle.py packaging/client benchmarks infra examples
    tests/core/test_promises.py tests/support/stack.py tests/upgrade/fixtures/0.1.0"""
ACTIVITIES = """queue admit_gang bind monitor preempt requeue finish modify follow report notify
    read_log_tail read_dependencies monitor_adopted admit_adopted bind_adopted preempt_adopted
    store_results job_results launch-volcano-session-job"""
HANDLERS = {
    "BatchJob": {
        "signals": "wake hold release requeue cancel modify",
        "updates": "hold release requeue modify",
        "queries": "status spec",
    },
    "PodGang": {"signals": "wake", "queries": "status"},
}


def has(owner, name):
    """Counts a class's fields, and what its methods assign to `self`."""
    return hasattr(owner, name) or any(
        name in inspect.get_annotations(base) or f"self.{name}" in inspect.getsource(base)
        for base in getattr(owner, "__mro__", ())
        if base.__module__ not in ("builtins", "typing")
    )


@pytest.mark.parametrize("path", MEMBERS)
def test_members(path):
    owner = pkgutil.resolve_name(path)
    assert [name for name in MEMBERS[path].split() if not has(owner, name)] == []


@pytest.mark.parametrize("path", PARAMETERS)
def test_parameters_keep_their_names_and_order(path):
    frozen = PARAMETERS[path].split()
    found = inspect.signature(pkgutil.resolve_name(path)).parameters
    assert [name for name in found if name in frozen] == frozen


def test_errors_and_plugin_types_go_by_their_own_names():
    """An error's class name is what the API sends."""
    for name in ERRORS.split():
        assert pkgutil.resolve_name(f"muster:{name}").__name__ == name
    for name in PLUGIN_TYPES.split():
        assert getattr(plugins, name).__name__ == name


def test_paths():
    assert [path for path in PATHS.split() if not (ROOT / path).exists()] == []


async def test_the_workers_activities(monkeypatch):
    monkeypatch.setattr(worker, "Worker", lambda client, activities, **_: activities)
    activities = worker.build_worker(*[MagicMock()] * 4, Launcher.launch)
    names = {getattr(each, "__temporal_activity_definition").name for each in activities}
    assert names >= set(ACTIVITIES.split())


def test_the_workflows_and_their_handlers():
    definitions = {
        each.name: each for each in map(workflow._Definition.from_class, worker.WORKFLOWS)
    }
    for name, handlers in HANDLERS.items():
        for kind, frozen in handlers.items():
            assert getattr(definitions[name], kind).keys() >= set(frozen.split()), (name, kind)


def test_what_temporal_stores():
    attributes = {key.name for key in SEARCH_ATTRIBUTES}
    assert attributes >= {"MusterPhase", "MusterQueue", "MusterNamespace", "MusterJob"}
    assert WARNINGS_MEMO == "musterWarnings"
    assert (payloads.JOB_ENDED, payloads.SUPERSEDED) == ("JobEnded", "Superseded")
    types = {error("").type for error in JobError.__subclasses__()}
    assert types >= {"JobFailed", "JobCancelled", "InvalidJob", "JobConflict"}
