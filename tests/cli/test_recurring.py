"""Schedules and flows, through the command line on the real stack."""

import json
from datetime import UTC, datetime

import pytest
from temporalio.client import ScheduleOverlapPolicy

from muster import Client, Forbidden, InvalidJob
from tests.cli.running import muster
from tests.formats.builders import manifest
from tests.support.batch import FOREVER, task
from tests.support.waiting import wait_for

FLOW = "flow.volcano.sh/v1alpha1"


def write(folder, name, *documents):
    (folder / name).write_text(json.dumps(documents))
    return folder / name


def ended_jobs(count):
    def found():
        jobs = muster("jobs", "-o", "json").json()
        assert [job["phase"] for job in jobs] == ["Succeeded"] * count
        return jobs

    return wait_for(found)


def test_a_backfill_of_three_days_runs_three_jobs_with_three_dates(cluster, batch, tmp_path):
    pod = task('printf "$MUSTER_SCHEDULED_TIME" > "$MUSTER_TERMINATION_LOG"')["template"]
    spec = {
        "schedule": "30 2 * * *",
        "timeZone": "Asia/Tokyo",
        "concurrencyPolicy": "Forbid",
        "suspend": True,
        "jobTemplate": {"spec": {"template": pod}},
    }
    file = write(tmp_path, "cron.json", manifest("batch/v1", "CronJob", spec))
    assert "created. It is paused." in muster("submit", file).out
    (listed,) = wait_for(lambda: muster("schedules", "-o", "json").json())
    assert (listed["cron"], listed["timeZone"], listed["paused"]) == (
        "30 2 * * *",
        "Asia/Tokyo",
        True,
    )

    muster("schedules", "backfill", "train", "--from", "2024-02-28", "--to", "2024-03-01")
    statuses = [muster("status", job["name"], "-o", "json").json() for job in ended_jobs(3)]
    dates = [status["results"][0]["message"] for status in statuses]
    assert dates == [f"2024-02-{day}T17:30:00Z" for day in (27, 28, 29)]
    assert {status["submitter"] for status in statuses} == {listed["submitter"]}
    assert not listed["submitter"].startswith("temporal:")

    again = muster("rerun", statuses[1]["name"], "--wait", "-o", "json").json()
    assert again["results"][0]["message"] == statuses[1]["scheduledTime"] == dates[1]
    for period, cause in (("2024-01-01T02:29", "no run"), ("2030-01-01", "split the period")):
        arguments = "schedules", "backfill", "train", "--from", "2024-01-01", "--to", period
        assert cause in muster(*arguments, code=1).err

    due = muster("schedules", "-o", "json", "resume", "train").json()["nextRun"]
    assert datetime.fromisoformat(due).astimezone(UTC).strftime("%H:%M") == "17:30"
    assert muster("schedules", "pause", "train", "-o", "json").json()["paused"]
    del spec["suspend"]
    changed = manifest("batch/v1", "CronJob", spec | {"concurrencyPolicy": "Replace"})
    assert "updated. It is paused." in muster("apply", "-f", write(tmp_path, "2.json", changed)).out
    handle = batch.temporal.client.get_schedule_handle(f"schedule/{batch.namespace}/train")
    policy = batch.temporal.run(handle.describe()).schedule.policy
    assert policy.overlap is ScheduleOverlapPolicy.CANCEL_OTHER
    muster("submit", "--schedule", "@yearly", file)
    updated = muster("schedules", "pause", "train", "-o", "json").json()
    assert (updated["cron"], updated["timeZone"]) == ("@yearly", "Asia/Tokyo")
    muster("schedules", "delete", "train")
    assert "no schedule named 'train'" in muster("schedules", "pause", "train", code=1).err


def test_a_schedule_that_could_not_run_is_refused_at_once(cluster, batch, service, kube, tmp_path):
    assert (
        "nowhere"
        in muster("submit", "--schedule", "@daily", "-q", "nowhere", "--", "true", code=1).err
    )
    assert "no end" in muster("submit", "--schedule", "@daily", "--wait", "--", "true", code=1).err
    job = {"name": "a", "command": "true", "schedule": {"cron": "@daily", "timeZone": "Mars/Base"}}
    assert "Mars/Base" in muster("submit", write(tmp_path, "job.json", job), code=1).err
    assert "schedule:" in batch.error(batch.start(job)).message
    assert muster("schedules", "list", "-o", "json").json() == []
    with Client(service.url, kube.token_for("default", batch.namespace)) as stranger:
        assert stranger.schedules(all_namespaces=True) == stranger.flows(all_namespaces=True) == []
        for action in (stranger.pause_schedule, stranger.delete_schedule, stranger.cancel_flow):
            with pytest.raises(Forbidden):
                action(f"{batch.namespace}/a")


def test_the_published_cron_jobs_run_unedited(cluster, shared):
    muster("submit", shared("inputs/cronjob-nightly.yaml"))
    muster("submit", shared("data/manifests/volcano/example/cronjob/cronjob.yaml"))
    muster("schedules", "delete", "volcano-cronjob-example")
    muster("schedules", "backfill", "rotate", "--from", "2024-01-01", "--to", "2024-01-01")
    muster("schedules", "pause", "rotate")
    wait_for(lambda: "Succeeded" in muster("jobs", "--search", "rotate-").out)
    muster("schedules", "delete", "rotate")


def templates(**scripts):
    specs = {name: {"tasks": [task(script)]} for name, script in scripts.items()}
    return [manifest(FLOW, "JobTemplate", spec, {"name": name}) for name, spec in specs.items()]


def flow(**targets):
    steps = [{"name": name, "dependsOn": {"targets": list(them)}} for name, them in targets.items()]
    return manifest(FLOW, "JobFlow", {"flows": steps})


def test_a_flow_runs_its_jobs_in_order_as_children(cluster, batch, tmp_path):
    order = tmp_path / "order"
    stored = templates(**{name: f"printf {name} >> {order}" for name in "abc"})
    muster("apply", "-f", write(tmp_path, "templates.json", *stored))
    file = write(tmp_path, "flow.json", *templates(x="exit 7"), flow(c="b", b="a", a="", x="a"))
    ended = muster("submit", "--wait", "-o", "json", file, code=7).json()
    phases = {step["name"]: step["phase"] for step in ended["steps"]}
    assert phases == {"a": "Succeeded", "b": "Succeeded", "c": "Succeeded", "x": "Failed"}
    assert order.read_text() == "abc"
    status = batch.status("train-c")
    assert status["submitter"] == ended["submitter"]
    child = batch.temporal.client.get_workflow_handle(status["workflowId"])
    assert batch.temporal.run(child.describe()).parent_id == ended["workflowId"]
    wait_for(lambda: "Failed" in muster("flows").out)

    # The name runs again, and a cancel stops what runs and what is yet to come.
    file = write(tmp_path, "again.json", *templates(x=FOREVER), flow(x="", a="x"))
    muster("submit", file)
    batch.until("train-x", "Running")
    assert "already submitted" in muster("submit", file).out
    assert "different spec" in muster("submit", tmp_path / "flow.json", code=1).err
    muster("flows", "cancel", "train")
    ended = muster("flows", "wait", "train", "-o", "json", code=1).json()
    assert [step["phase"] for step in ended["steps"]] == ["Cancelled", "Cancelled"]
    assert (order.read_text(), batch.pods("train-x")) == ("abc", {})

    muster("submit", file)
    batch.until("train-x", "Running")
    muster("cancel", "train-x")
    assert "Job train-x was cancelled." in muster("flows", "wait", "train", code=1).out

    muster("submit", file)
    batch.until("train-x", "Running")
    batch.temporal.run(batch.temporal.client.get_workflow_handle(ended["workflowId"]).terminate())
    ended = muster("flows", "status", "train", "-o", "json").json()
    assert (ended["reason"], bool(ended["finishedAt"])) == ("Terminated", True)
    assert [step["phase"] for step in ended["steps"]] == ["Cancelled", "Cancelled"]
    batch.until("train-x", "Cancelled")


def test_a_dry_run_leaves_out_no_flow_and_no_schedule(cluster, batch, service, tmp_path):
    daily = {"name": "train-a", "command": "true", "schedule": {"cron": "@every 1h30m"}}
    file = write(tmp_path, "all.json", daily, *templates(a="true", b="true"), flow(a="", b="a"))
    tried = muster("dryrun", file, "-o", "json")
    assert [advice["verdict"] for advice in tried.json()] == ["Fits"] * 3
    assert ("one of its runs" in tried.err, "skipped" in tried.err) == (True, False)
    assert "JobTemplate a" in muster("dryrun", write(tmp_path, "a.json", flow(a="")), code=1).err
    with Client(service.url, service.token, namespace=batch.namespace) as client:
        with pytest.raises(InvalidJob, match="for one job"):
            client.dry_run(flow(a=""))
        with pytest.raises(InvalidJob, match="Mars"):
            client.dry_run(daily | {"schedule": {"cron": "@daily", "timeZone": "Mars/Base"}})
        spec = {"schedule": "@every 1h30m", "failedJobsHistoryLimit": 1}
        spec["jobTemplate"] = {"spec": {"template": task("true")["template"]}}
        (warning,) = client.submit(manifest("batch/v1", "CronJob", spec)).warnings
        assert "failedJobsHistoryLimit" in warning
        client.delete_schedule("train")


def test_the_simulator_says_what_it_leaves_out(tmp_path):
    daily = {"name": "daily", "command": "true", "schedule": {"cron": "@daily"}}
    told = muster("simulate", write(tmp_path, "all.json", daily, *templates(a="true"), flow(a="")))
    assert "JobFlow train is not simulated" in told.err
    assert "schedule is not simulated" in told.err


@pytest.mark.long
def test_volcanos_example_flow_runs_unedited(cluster, shared):
    folder = shared("data/manifests/volcano/example/jobflow")
    ended = muster("submit", "-n", "default", "--wait", "-o", "json", folder).json()
    assert [(step["job"], step["phase"]) for step in ended["steps"]] == [
        (f"test-{name}", "Succeeded") for name in "abcde"
    ]
