"""The web page, and a job's story in Temporal UI, as a browser shows them."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from muster.models.status import JobStatus
from tests.observe.stories import preempt_once
from tests.support.batch import job, task
from tests.support.waiting import wait_for
from workflows.common.visibility import details

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def visit(page, service, namespace):
    def go(token=service.token):
        page.goto(f"{service.url}/#token={token}&namespace={namespace}")
        return page.locator("#job-rows tr")

    return go


def test_the_page_tells_a_preempted_jobs_story_and_follows_it(
    page, visit, sandbox, service, client, batch, queue
):
    name, requests = queue(), []
    page.on("request", lambda request: requests.append(request.url))
    preempt_once(client, batch, name, f"echo '{MARKUP}'; exec sleep 3600")
    client.submit(job("waiter", task(replicas=2, cpu="3"), queue=name))
    rows = visit()
    expect(rows.locator("a")).to_have_text([re.compile(n) for n in ("waiter", "urgent", "victim")])
    expect(rows.first).to_contain_text("It needs 2 pods")
    expect(page.locator(".queue", has_text=name)).to_contain_text("1 running, 1 waiting")
    expect(page.locator(".queue", has_text=name)).to_contain_text("9 / 12")
    expect(page.locator("#totals")).to_contain_text("75%")

    rows.last.locator(".badge").click()
    expect(page.locator(".timeline")).to_contain_text(f"Made way for {batch.namespace}/urgent")
    expect(page.locator("#log-text")).to_contain_text(MARKUP)
    expect(page.locator("#log-text *")).to_have_count(0)
    expect(page.locator("#node-map .chosen")).to_have_count(3)
    expect(page.get_by_role("link", name="Open in Temporal UI")).to_have_attribute(
        "href", f"{sandbox.temporal_ui_url}/namespaces/default/workflows/{batch.namespace}%2Fvictim"
    )

    page.locator("#node-map").get_by_text("node-1").click()
    expect(page.locator("#story")).to_contain_text("3 / 4")
    expect(page.locator("#story").get_by_role("link")).to_have_text([f"{batch.namespace}/victim"])
    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()

    page.locator("#phases").get_by_text("Succeeded").click()
    expect(rows.locator("a")).to_have_text([f"{batch.namespace}/urgent"])
    page.go_back()
    page.get_by_label("Search jobs").fill("WAIT")
    expect(rows.locator("a")).to_have_text([f"{batch.namespace}/waiter"])
    rows.locator("a").click()
    expect(page.locator("#story")).to_contain_text("Place in line1Estimated start")

    # Temporal has the same story, and finds the job by its attributes.
    history = batch.temporal.client.get_workflow_handle(f"{batch.namespace}/victim")
    events = batch.temporal.run(history.fetch_history()).events
    summaries = {event.user_metadata.summary.data.decode().strip('"') for event in events}
    assert {"Stop the gang: Preempted", "Start 3 pods of attempt 2"} <= summaries
    query = f"MusterQueue = '{name}' AND MusterPhase = 'Running' AND MusterJob = 'victim'"
    wait_for(lambda: batch.temporal.run(batch.temporal.client.count_workflows(query)).count == 1)

    client.cancel("victim")
    expect(rows.locator(".badge")).to_have_text("Running")
    assert "token" not in page.url
    assert all(url.startswith(service.url) and service.token not in url for url in requests)


def test_a_token_shows_only_what_it_may_see(page, visit, service, kube, client, namespace):
    client.submit(job("secret", hold=True))
    rows = visit("expired")
    expect(page.get_by_role("alert")).to_contain_text("does not accept this token")
    page.get_by_label("Token").fill(service.token)
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows).to_have_count(1)

    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("out of date")
    page.context.set_offline(False)
    page.evaluate("text => location.hash += `&job=${encodeURIComponent(text)}`", MARKUP)
    expect(page.locator("#detail > .problem")).to_contain_text(f"{MARKUP} is not a job")

    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0
    assert "secret" not in page.content()
    visit(kube.token_for("default", namespace))
    for panel in ("queues", "nodes", "jobs"):
        expect(page.locator(f"#{panel} .problem")).to_contain_text("may not list")
    expect(rows).to_have_count(0)
    assert page.evaluate("try { document.body.innerHTML = 'x' } catch { 'refused' }") == "refused"


def test_temporal_ui_shows_users_text_as_it_was_written(page, sandbox):
    text = f"{MARKUP} a/b, c; *50%* [x](y) `z` _u_ $1$ ~~s~~ a--b &amp; http://a.invalid \\"
    status = JobStatus(name="a", namespace="b", phase="Failed", reason="Error", message=text)
    page.goto(
        str(httpx.URL(f"{sandbox.temporal_ui_url}/render", params={"content": details(status)}))
    )
    expect(page.locator("p").first).to_have_text(f"Failed (Error): {text}")
    expect(page.locator("p *")).to_have_text(["Failed"])


def test_only_the_pages_own_files_are_served(service):
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        index = http.get("/")
        assert "default-src 'none'" in index.headers["content-security-policy"]
        assert http.get("/", headers={"If-None-Match": index.headers["etag"]}).status_code == 304
        assert http.get("/web/settings.py").status_code == 404
        assert http.get("/web/session").status_code == 401
