"""The web page, and a job's story in Temporal UI, as a browser shows them."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from muster.models.status import JobStatus
from tests.observe.stories import MARKUP, preempt_once
from tests.support.batch import job, task
from tests.support.rights import grant, may
from tests.support.waiting import wait_for
from workflows.common.visibility import details

PHONE = {"width": 375, "height": 667}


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
    expect(page.locator("#log-text > *")).to_contain_text(
        ["Attempt 1", *[MARKUP] * 3, "Attempt 2", *[MARKUP] * 3]
    )
    expect(page.locator("#log-text :is(img, b)")).to_have_count(0)
    expect(page.get_by_role("link", name="Open in Temporal UI")).to_have_attribute(
        "href", f"{sandbox.temporal_ui_url}/namespaces/default/workflows/{batch.namespace}%2Fvictim"
    )

    page.get_by_role("link", name="Show on the map").click()
    expect(page.locator("#node-map > *")).to_have_count(3)
    page.locator("#node-map").get_by_text("node-1").click()
    expect(page.locator("#node")).to_contain_text("3 / 4")
    expect(page.locator("#node-details a")).to_have_text([f"{batch.namespace}/victim"])
    page.keyboard.press("Escape")
    expect(page.locator("#node")).to_be_hidden()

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
    expect(page.locator("#job-title .badge")).to_have_text("Running")
    assert "token" not in page.url
    assert all(url.startswith(service.url) and service.token not in url for url in requests)


def test_a_token_shows_only_what_it_may_see(page, visit, service, kube, client, namespace):
    client.submit(job("secret", hold=True))
    rows = visit(token="expired")
    expect(page.locator("#refusal")).to_contain_text("does not accept this token")
    page.get_by_label("Token").fill(service.token)
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows).to_have_count(1)

    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("out of date")
    page.context.set_offline(False)
    page.evaluate("text => location.hash += `&job=${encodeURIComponent(text)}`", MARKUP)
    expect(page.locator("#job > .problem")).to_contain_text(f"{MARKUP} is not a job")

    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0
    assert "secret" not in page.content()
    visit(token=kube.token_for("default", namespace))
    expect(page.locator("#jobs .problem")).to_contain_text("may not list")
    expect(page.locator(".queue")).to_have_count(0)
    expect(rows).to_have_count(0)
    assert page.evaluate("try { document.body.innerHTML = 'x' } catch { 'refused' }") == "refused"


def test_back_goes_to_the_wider_list(page, visit, client, queue, namespace):
    name = queue()
    for each, its_queue in (("hello", name), ("other", name), ("elsewhere", None)):
        client.submit(job(each, queue=its_queue, hold=True))
    rows = visit()
    page.locator("#jobs").get_by_label("Queue").select_option(name)
    expect(rows).to_have_count(2)
    for text in ("h", "hel"):
        page.get_by_label("Search jobs").fill(text)
        expect(page).to_have_url(re.compile(f"search={text}$"))
    expect(rows).to_have_count(1)
    page.go_back()
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Search jobs")).to_have_value("")
    page.go_back()
    expect(rows).to_have_count(3)

    # The search also takes a whole key, or a part of a namespace.
    page.locator("#jobs").get_by_label("Namespace").select_option("")
    page.get_by_label("Search jobs").fill(f"{namespace}/hello")
    expect(rows.locator("a")).to_have_text([f"{namespace}/hello"])
    page.get_by_label("Search jobs").fill(namespace[2:-1].upper())
    expect(rows.locator("a")).to_have_text([re.compile(f"^{namespace}/")] * 3)


def test_the_list_keeps_its_scroll_position_and_focus(page, visit, client, namespace):
    client.submit_all([job(f"job-{number}", hold=True) for number in range(6)])
    page.set_viewport_size({"width": 1000, "height": 200})
    rows = visit()
    expect(page.locator("#node-map > *")).to_have_count(3)
    expect(page.locator(".queue").first).to_be_visible()
    expect(rows).to_have_count(6)
    page.locator("#jobs").get_by_label("Namespace").select_option("")  # Closing then leads to `#`.
    expect(page).to_have_url(re.compile("#$"))
    link = page.get_by_role("link", name=f"{namespace}/job-2")
    # Other tests' jobs may expire below it, and a shorter page could not scroll as far.
    page.evaluate("document.body.style.paddingBottom = '500px'")
    link.evaluate("link => link.scrollIntoView()")
    place = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 300

    for close in (page.locator("#job .close").click, page.go_back):
        link.click()
        expect(page.locator("#story")).to_contain_text("Held")
        close()
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(place, abs=2)
    client.submit(job("newcomer", hold=True))
    expect(rows.first).to_contain_text("newcomer")
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


@pytest.mark.long
def test_a_phone_shows_phases_and_the_close_button(page, visit, client):
    name = "x" * 50
    client.submit(job(name, hold=True))
    page.set_viewport_size(PHONE)
    rows = visit()
    rows.scroll_into_view_if_needed()
    expect(rows.locator(".badge")).to_be_in_viewport(ratio=1)
    rows.locator("a").click()
    expect(page.locator("#job-title .badge")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("out of date")
    page.locator("#log-text").scroll_into_view_if_needed()
    on_top = """button => {
        const { x, y, width, height } = button.getBoundingClientRect();
        return document.elementFromPoint(x + width / 2, y + height / 2) === button;
    }"""
    wait_for(lambda: page.locator("#job .close").evaluate(on_top))
    page.locator("#job .close").click()
    page.locator("#node-map > a").first.click()
    wait_for(lambda: page.locator("#node .close").evaluate(on_top))


def test_a_user_of_one_namespace_sees_their_queues_and_what_they_may_do(
    page, visit, kube, client, queue, namespace
):
    mine, _ = queue(), queue()
    client.submit(job("theirs", queue=mine, hold=True))
    grant(kube, "default", namespace, [may("get", "list", "update")], "user", namespace)
    rows = visit(token=kube.token_for("default", namespace), namespace="")
    expect(page.locator(".queue a")).to_have_text([mine])
    expect(page.locator("#nodes")).to_be_hidden()
    expect(page.locator(".problem:visible")).to_have_count(0)
    rows.locator("a").click()
    expect(page.locator("#actions button")).to_have_text(["Release"])
    expect(page.locator("#log-problem")).to_contain_text("may not get pods/log")


def test_a_job_is_released_held_cancelled_run_again_and_deleted(page, visit, client):
    client.submit(job("chore", task("echo begun; exec sleep 3600"), hold=True))
    visit("chore")
    phase, actions = page.locator("#job-title .badge"), page.locator("#actions")

    def act(name, then, confirm=None):
        if confirm:
            page.once("dialog", lambda dialog: getattr(dialog, confirm)())
        expect(actions).not_to_have_attribute("aria-busy", "true")
        actions.get_by_role("button", name=name).click()
        expect(phase).to_have_text(then)

    act("Release", "Running")
    act("Cancel", "Running", confirm="dismiss")
    act("Hold", "Held", confirm="accept")
    act("Cancel", "Cancelled", confirm="accept")
    expect(actions.get_by_role("button")).to_have_text(["Rerun"])
    act("Rerun", "Running")
    expect(page.locator("#job-title")).to_contain_text("chore-rerun-")
    expect(page.locator("#log-text")).to_contain_text("begun")

    (again,) = client.jobs(search="rerun")
    client.delete(again.name)
    expect(phase).to_have_text("Deleted")
    expect(page.locator("#story")).to_contain_text("has been deleted")
    expect(actions.get_by_role("button")).to_have_count(0)
    expect(page.locator("#log-text")).to_contain_text("begun")


def test_history_and_usage_tell_of_each_run_of_a_name(page, visit, client, queue, namespace):
    name = queue()
    for script in ("echo first; exit 3", "echo second"):
        client.submit(job("twice", task(script, cpu="2"), queue=name, maxRetry=0))
        client.wait("twice")
    visit()
    page.locator("#tabs").get_by_text("History").click()
    runs = page.locator("#run-rows tr")
    expect(runs.locator(".badge")).to_have_text(["Succeeded", "Failed"])
    page.locator("#history").get_by_label("Phase").select_option("Failed")
    expect(runs).to_have_count(1)
    expect(runs).to_contain_text("CPU 2")
    runs.click()
    expect(page.locator("#log-text > *")).to_have_text(["Attempt 1", "first"])
    page.get_by_role("button", name="Rerun").click()
    expect(page.locator("#job-title")).to_contain_text("twice-rerun-")
    expect(page.locator("#job-title .badge")).to_have_text("Failed")

    page.locator("#tabs").get_by_text("Usage").click()
    expect(page.locator("#usage-rows td")).to_contain_text([name, "3"])
    plot = page.locator("#plots figure", has_text="Jobs that ended")
    area = plot.locator(".u-over")
    area.hover(position={"x": area.bounding_box()["width"] - 10, "y": 50})
    expect(plot.locator(".u-series").last).to_have_text(re.compile(f"^{name}[1-3]$"))
    page.get_by_label("Sum by").select_option("namespace")
    expect(page.locator("#usage-rows .name")).to_have_text([namespace])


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
        assert http.get("/web/vendor/README.md").status_code == 404
        assert http.get("/web/session").status_code == 401
