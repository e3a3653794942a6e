"""Submitting, reading and changing jobs over HTTP, on the real stack."""

import json

import pytest
import yaml

from muster import (
    AsyncClient,
    BadRequest,
    InvalidJob,
    Job,
    JobConflict,
    JobNotFound,
    Phase,
    WaitTimeout,
)
from orchestrator.api.limits import MAX_BODY_BYTES
from tests.api.jobs import job, reach, until_exists
from tests.support.waiting import wait_for

JOBS = "/api/v1/jobs"


def test_the_designs_routes(http, client, namespace):
    document = job("one", "sleep 600", namespace=namespace)
    created = http.post(JOBS, json=document)
    assert created.status_code == 201, created.text
    assert created.json().keys() >= {"name", "namespace", "phase", "attempts", "reason", "message"}
    assert None not in created.json().values()

    again = http.post(JOBS, content=yaml.safe_dump(document))
    assert (again.status_code, again.json()["created"]) == (200, False)
    other = http.post(JOBS, json=job("one", "false", namespace=namespace))
    assert (other.status_code, other.json()["error"]) == (409, "JobConflict")

    reach(client, "one", phase=Phase.RUNNING)
    assert http.delete(f"{JOBS}/{namespace}/one").status_code == 200
    assert client.wait("one").phase is Phase.CANCELLED
    assert http.get(f"{JOBS}/{namespace}/one").json()["phase"] == "Cancelled"

    client.delete("one")
    assert http.get(f"{JOBS}/{namespace}/one").json()["error"] == "JobNotFound"
    assert client.submit(job("one", "true")).created
    assert client.wait("one").phase is Phase.SUCCEEDED


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"", 422, "no job"),
        (b"{[", 422, "line 1"),
        (b"\xff\x00\xfe", 422, "request"),
        (b'{"name": "\\ud800", "tasks": []}', 422, "name"),
        (json.dumps(job("a", minAvailable=2)), 422, "minAvailable"),
        (json.dumps(job("a", priorty=2)), 422, "priority"),
        (json.dumps(job("a", queue="absent")), 422, "absent"),
        (json.dumps(job("a", namespace="absent")), 422, "absent"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "larger than 8 MiB"),
        ([b" " * MAX_BODY_BYTES, b" "], 413, "larger than 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_bad_input_names_its_cause(http, body, code, words):
    reply = http.post(JOBS, content=iter(body) if isinstance(body, list) else body)
    assert reply.status_code == code, reply.text
    assert words in reply.json()["message"]
    assert http.get(f"{JOBS}/default/a").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "code", "words"),
    [
        ("GET", "?limit=0", None, 400, "limit:"),
        ("GET", "?phase=Done", None, 400, "'Succeeded'"),
        ("GET", "?cursor=é", None, 400, "cursor:"),
        ("GET", "/default/A_b", None, 400, "not a Kubernetes name"),
        ("GET", "/default/a/wait?timeout=nan", None, 400, "timeout:"),
        ("GET", "/default/a/logs", None, 404, "no job named"),
        ("POST", "/default/a/hold", None, 404, "no job named"),
        ("PATCH", "/default/a", {"queu": "b"}, 400, "queu:"),
        ("PATCH", "/default/a", {}, 400, "nothing to change"),
        ("PUT", "/default/a", None, 405, "PUT"),
    ],
)
def test_bad_requests(http, method, path, body, code, words):
    reply = http.request(method, JOBS + path, json=body)
    assert reply.status_code == code, reply.text
    assert words in reply.json()["message"]


def test_several_jobs_are_all_checked_first(client, kube, namespace):
    with pytest.raises(InvalidJob, match=r"/second: .*absent.*no job was submitted"):
        client.submit_all([job("first"), job("second", queue="absent")])
    assert kube.list("PodGroup", namespace) == []

    client.submit(job("taken", hold=True))
    with pytest.raises(JobConflict, match="no job was submitted"):
        client.submit_all([job("first"), job("taken", "false")])
    assert len(kube.list("PodGroup", namespace)) == 1

    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    documents = [job("second", dependsOn="done(first)"), config, job("first")]
    reply = client.submit_all(yaml.safe_dump_all(documents))
    assert [item.name for item in reply.items] == ["second", "first"]
    assert reply.warnings == [
        "skipped 1 ConfigMap: `muster apply -f` creates objects that are not jobs"
    ]
    assert kube.get("ConfigMap", "settings", namespace) is None
    assert client.wait("second").phase is Phase.SUCCEEDED


def test_lists_are_filtered_and_paged(http, client, namespace):
    client.submit_all([job("c", hold=True), job("b", hold=True), job("big", cpu="500")])
    wait_for(
        lambda: [
            each.reason for each in client.jobs(phases=[Phase.QUEUED]) if "500" in each.message
        ]
    )
    assert [each.name for each in client.jobs()] == ["c", "b", "big"]
    assert [each.name for each in client.jobs(search="b", phases=[Phase.HELD])] == ["b"]
    assert len(client.jobs(queue="default")) == 3
    assert client.jobs(queue="other") == []

    query = {"namespace": namespace, "limit": 2}
    first = http.get(JOBS, params=query).json()
    assert ([item["name"] for item in first["items"]], first["total"]) == (["c", "b"], 3)
    query_held = {**query, "order": "newest", "limit": 1, "phase": "Held"}
    newest = http.get(JOBS, params=query_held).json()
    older = http.get(JOBS, params={**query_held, "cursor": newest["next"]}).json()
    assert [page["items"][0]["name"] for page in (newest, older)] == ["b", "c"]
    assert (older["total"], older["phases"]) == (2, {"Held": 2, "Queued": 1})
    assert "next" not in older
    client.delete("c")
    rest = http.get(JOBS, params={**query, "cursor": first["next"]}).json()
    assert [item["name"] for item in rest["items"]] == ["big"]
    assert "next" not in rest


def test_hold_modify_release_and_requeue(client, tmp_path):
    client.submit(job("a", until_exists(tmp_path / "end"), cpu="500"))
    client.hold("a")
    reach(client, "a", phase=Phase.HELD)
    with pytest.raises(InvalidJob, match="absent"):
        client.modify("a", queue="absent")
    client.modify("a", priority=7, resources={"w": {"requests": {"cpu": "250m"}}})
    (container,) = client.spec("a").tasks[0].template["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "250m"}}
    with pytest.raises(WaitTimeout) as timeout:
        client.wait("a", 0.1)
    assert timeout.value.status.phase is Phase.HELD

    client.release("a")
    reach(client, "a", phase=Phase.RUNNING, priority=7)
    with pytest.raises(JobConflict):
        client.modify("a", priority=8)
    key = f"{client.namespace}/a"
    wait_for(lambda: [node for node in client.nodes() if key in node.jobs])
    assert next(queue for queue in client.queues() if queue.name == "default").running_jobs >= 1

    client.requeue("a")
    reach(client, "a", phase=Phase.RUNNING, attempts=2)
    (tmp_path / "end").touch()
    assert client.wait("a").phase is Phase.SUCCEEDED


async def test_the_asynchronous_client(service, client, namespace):
    async with AsyncClient(service.url, service.token, namespace=namespace) as other:
        submitted = await other.submit(Job.model_validate(job("a", "echo hello; exit 3")))
        assert submitted.namespace == namespace
        assert "".join([text async for text in other.stream_logs("a")]) == "hello\n"
        assert (await other.wait("a")).failure.exit_code == 3
        with pytest.raises(JobNotFound):
            await other.status("b")
        with pytest.raises(BadRequest, match="no pod absent"):
            await other.logs("a", pod="absent")


def test_probes_metrics_and_the_schema_need_no_token(http):
    del http.headers["Authorization"]
    assert http.get("/healthz").text == "ok"
    assert wait_for(lambda: http.get("/readyz").json() == {"ready": True, "problems": {}})
    assert "python_info" in http.get("/metrics").text
    assert http.get("/docs").status_code == 404

    schema = http.get("/openapi.json").json()
    models = schema["components"]["schemas"]
    assert "minAvailable" in models["Job"]["properties"]
    assert "failedIndexes" in models["JobStatus"]["properties"]
    for reference in json.dumps(schema).split('"#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in models
    for path, methods in schema["paths"].items():
        for method in methods if path.startswith("/api/") else ():
            filled = path.replace("{", "").replace("}", "").replace("_", "-")
            assert http.request(method, filled).status_code == 401, (method, path)


def test_a_client_that_offers_http_2_is_still_heard(http, client, namespace):
    """Java's HttpClient does so by default."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    reply = http.post("/api/v1/jobs", json=job("java", namespace=namespace), headers=offer)
    assert (reply.status_code, reply.json()["name"]) == (201, "java")
