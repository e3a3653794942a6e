"""Metrics, traces and logs of real jobs, with two replicas, a Prometheus and an OTLP receiver."""

import json
import math
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest, ResetStickyTaskQueueRequest
from temporalio.client import Client

from tests.observe.stories import preempt_once
from tests.support.alerts import MONITORING, rules
from tests.support.batch import Temporal, job, task
from tests.support.service import ROOT, Replica
from tests.support.waiting import wait_for

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def receiver():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for source in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in source.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.spans = spans
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def temporal(sandbox):
    """A namespace that `muster setup` has not seen, and so has no search attributes."""
    bare = Temporal(sandbox)
    request = RegisterNamespaceRequest(
        namespace="bare", workflow_execution_retention_period={"seconds": 86400}
    )
    bare.run(bare.client.workflow_service.register_namespace(request))
    bare.client = bare.run(Client.connect(sandbox.temporal_host, namespace="bare"))
    return bare


@pytest.fixture(scope="module")
def replicas(sandbox, shared_replica, temporal, receiver):
    env = {
        "TEMPORAL_NAMESPACE": temporal.client.namespace,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "MUSTER_LOG_FORMAT": "json",
        # A new leader would miss some counts, and a busy machine must not cause one.
        "MUSTER_LEASE_SECONDS": "60",
    }
    with shared_replica.reconfigured(**env):
        second = Replica(sandbox, "muster-traced", **env).start()
        try:
            wait_for(lambda: total([shared_replica, second], "muster_leader") == 1)
            yield [shared_replica, second]
        finally:
            second.stop()


@pytest.fixture
def prometheus(sandbox, replicas, prometheus_program, tmp_path):
    """Runs the shipped configuration, with only its targets and pace changed."""
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    targets = [replica.url.removeprefix("http://") for replica in replicas]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{sandbox.port('prometheus')}"

    def query(expression):
        try:
            url = f"http://{address}/api/v1/query"
            answer = httpx.get(url, params={"query": expression}, trust_env=False)
        except httpx.TransportError:
            return []
        assert answer.is_success, answer.text
        values = [float(series["value"][1]) for series in answer.json()["data"]["result"]]
        return [value for value in values if not math.isnan(value)]

    command = [
        str(prometheus_program),
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]
    sandbox.spawn("prometheus", command)
    yield query
    sandbox.stop_component("prometheus", kill=True)


def samples(replicas):
    texts = (
        httpx.get(f"{each.url}/metrics", trust_env=False, timeout=60).text for each in replicas
    )
    families = (family for text in texts for family in text_string_to_metric_families(text))
    return [sample for family in families for sample in family.samples]


def total(replicas, name, **labels):
    matching = (s for s in samples(replicas) if labels.items() <= s.labels.items())
    return sum(sample.value for sample in matching if sample.name == name)


def force_replay(batch, name):
    """The workflow's next task comes with its whole history, and may go to any replica."""
    client, execution = batch.temporal.client, {"workflow_id": f"{batch.namespace}/{name}"}
    request = ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
    batch.temporal.run(client.workflow_service.reset_sticky_task_queue(request))


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def test_two_replicas_count_everything_once_and_fill_the_dashboard(
    replicas, prometheus, client, batch, queue
):
    name = queue()
    wait_for(lambda: len(prometheus(f'volcano_pod_preemptions_total{{queue="{name}"}}')) == 2)
    preempt_once(client, batch, name)
    client.submit(job("waiter", task(replicas=2, cpu="3"), queue=name))
    client.submit(job("parked", task(replicas=5), queue=name, hold=True))
    client.submit(job("parked", task(replicas=5), queue=name, hold=True))
    expected = {
        "volcano_queue_pending_pods": 2,
        "volcano_queue_running_pods": 3,
        "volcano_pod_preemptions_total": 3,
        "volcano_podgroup_wait_duration_seconds_count": 3,
        "volcano_job_scheduling_duration_seconds_count": 3,
        "muster_jobs_submitted_total": 4,
        "muster_jobs_finished_total": 1,
        "muster_jobs": 3,
    }

    def agrees():
        scraped = {metric: prometheus(f'sum({metric}{{queue="{name}"}})') for metric in expected}
        assert scraped == {metric: [value] for metric, value in expected.items()}
        return True

    wait_for(agrees, 30)
    assert total(replicas, "muster_queue_allocated", queue=name, resource="cpu") == 9
    waited, scheduled = (
        total(replicas, f"volcano_{kind}_duration_seconds_sum", queue=name)
        for kind in ("podgroup_wait", "job_scheduling")
    )
    assert 0 < waited < scheduled

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    variables = {"$__rate_interval": "5m", "$queue": name, "$resource": "cpu"}
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        expression = re.sub(r"\$\w+", lambda variable: variables[variable[0]], target["expr"])
        wait_for(lambda asked=expression: prometheus(asked), 30, expression)
    assert not prometheus(rules()[-1]["expr"]), "a working scheduler is not stalled"

    # Cancelling stops pods too, but is no preemption.
    for each in ("waiter", "parked", "victim"):
        client.cancel(each)
    wait_for(lambda: total(replicas, "muster_jobs_finished_total", queue=name) == 4)
    assert total(replicas, "volcano_pod_preemptions_total", queue=name) == 3
    assert total(replicas, "volcano_queue_running_pods", queue=name) == 0

    httpx.request("PURGE", f"{replicas[0].url}/victim", trust_env=False)
    exported = samples(replicas)
    assert not [s for s in exported if re.search("victim|PURGE", " ".join(s.labels.values()))]
    assert any(s.labels.get("route") == "/api/v1/jobs/{namespace}/{name}" for s in exported)
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    ours = {s.name for s in exported if s.name.startswith(("muster_", "volcano_"))}
    assert not [n for n in ours if f"`{re.sub('_(bucket|count|sum)$', '', n)}`" not in manual]


def test_one_trace_runs_from_the_request_to_the_activities_through_a_replay(
    sandbox, replicas, receiver, client, batch
):
    key = f"{batch.namespace}/traced"
    httpx.post(
        f"{replicas[1].url}/api/v1/jobs",
        json=job("traced", task("true"), namespace=batch.namespace, hold=True),
        headers={
            "Authorization": f"Bearer {sandbox.token}",
            "traceparent": f"00-{TRACE}-{CALLER}-01",
        },
        trust_env=False,
        timeout=60,
    ).raise_for_status()
    batch.start(job("bare", task("exit 3"), hold=True, maxRetry=0))  # A caller without a trace.
    batch.until("bare", "Held")
    for name in ("traced", "bare"):
        force_replay(batch, name)
        client.release(name)
    client.wait("traced")
    client.wait("bare")
    client.spec("traced")  # A query replays the closed workflow.

    def trace_of(name):
        mine = [
            s
            for s in receiver.spans
            if attributes(s).get("muster.job") == f"{batch.namespace}/{name}"
        ]
        [run] = [span for span in mine if span.name == "BatchJob"] or [None]
        steps = [span for span in mine if "muster.try" in attributes(span)]
        assert run and {"queue", "admit_gang", "bind", "finish"} <= {span.name for span in steps}
        return run, steps

    for name in ("bare", "traced"):
        run, steps = wait_for(lambda name=name: trace_of(name))
        assert {(s.trace_id, s.parent_span_id) for s in steps} == {(run.trace_id, run.span_id)}
        names = Counter(span.name for span in steps)
        assert names["queue"] == names["bind"] == names["finish"] == 1
        assert run.start_time_unix_nano <= min(span.start_time_unix_nano for span in steps)
        assert (run.status.message, bool(run.parent_span_id)) == (
            ("JobFailed", False) if name == "bare" else ("", True)
        )
    [request] = [span for span in receiver.spans if span.span_id == run.parent_span_id]
    assert (request.name, request.parent_span_id.hex()) == ("POST /api/v1/jobs", CALLER)
    assert run.trace_id.hex() == request.trace_id.hex() == TRACE
    (pod,) = batch.pods("traced").values()
    (bind,) = [span for span in steps if span.name == "bind"]
    traceparent = {"name": "TRACEPARENT", "value": f"00-{TRACE}-{bind.span_id.hex()}-01"}
    assert traceparent in pod["spec"]["containers"][0]["env"]
    assert [event.name for event in run.events][:3] == ["Held", "Queued", "Admitted"]
    assert not [span for span in receiver.spans if span.name.startswith("GET")]

    logs = (sandbox.component(replica.name).log.read_text() for replica in replicas)
    lines = [json.loads(line) for log in logs for line in log.splitlines() if key in line]
    assert {(line["job"], line["trace_id"]) for line in lines} == {(key, TRACE)}
    assert "finish done: Succeeded" in " ".join(line["message"] for line in lines)


def test_a_job_runs_in_a_namespace_without_search_attributes(replicas, batch):
    batch.start(job("plain", task("true")))
    assert batch.result("plain")["phase"] == "Succeeded"
    described = batch.call("plain", "describe")
    assert described.namespace == "bare"
    assert not [each for each in described.typed_search_attributes if "Muster" in each.key.name]
