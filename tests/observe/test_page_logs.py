"""The web page's log viewer, and a sweep's table."""

import re

import pytest
from playwright.sync_api import expect

from tests.observe.stories import MARKUP
from tests.support.batch import FOREVER, job, task

TOP_LINE = """box => {
    const { x, y } = box.getBoundingClientRect();
    const row = document.elementFromPoint(x + 30, y + 30);
    return [row.textContent, row.getBoundingClientRect().y - y];
}"""


class Printer:
    """A pod's script that prints what the test writes, when the test writes it."""

    def __init__(self, path):
        self._path = path
        path.touch()
        self.script = f"exec tail -s 0.1 -n +1 -f {path}"

    def write(self, text):
        with self._path.open("a", newline="") as file:
            file.write(text)

    def count(self, first, last):
        self.write("".join(f"line {number}\n" for number in range(first, last + 1)))


@pytest.fixture
def printer(tmp_path):
    return Printer(tmp_path / "output")


@pytest.fixture
def lines(page):
    return page.locator("#log-text > :not(.attempt)")


def test_an_open_log_stays_through_a_preemption_and_a_cancel(page, visit, client, lines):
    script = "trap 'echo stopped; exit 1' TERM; echo begun; sleep 3600 & wait"
    client.submit(job("victim", task(script, cpu="4", grace=10), queue="default"))
    visit("victim")
    expect(lines).to_have_text(["begun"])
    client.submit(job("urgent", task(replicas=3, cpu="4"), priority=100))
    expect(page.locator("#job-title .badge")).to_have_text("Queued")
    expect(lines).to_have_text(["begun", "stopped"])
    client.cancel("victim")
    expect(page.locator("#job-title .badge")).to_have_text("Cancelled")
    expect(lines).to_have_text(["begun", "stopped"])
    page.reload()
    expect(lines).to_have_text(["begun", "stopped"])


def test_a_sweep_shows_its_failed_elements_parameters_and_logs(page, visit, client, lines):
    script = (
        'seq -f "$RATE/$SEED %g" 200; case $RATE/$SEED in 1e-3/b | 9/b) exit 3;; esac; '
        "printf $RATE > $MUSTER_TERMINATION_LOG"
    )
    parameters = {"SEED": ["a", "b"], "RATE": ["0.5", "10", "0.25", "1e-3", "9"]}
    client.submit(job("scan", task(script), sweep={"parameters": parameters}, maxRetry=0))
    visit("scan")
    rows = page.locator("#sweep-rows tr")
    expect(page.locator("#job-title .badge")).to_have_text("Failed")
    expect(lines).to_have_count(2000)
    expect(rows.first.locator("td")).to_have_text(
        ["0", "Succeeded", "0.5", "a", "0", re.compile(r"\ds"), re.compile("node-"), "0.5"]
    )
    page.locator("#sweep-head").get_by_text("RATE").click()
    expect(rows.locator("a")).to_have_text(list("6745018923"))
    page.locator("#sweep-tabs").get_by_text("Failed").click()
    expect(rows).to_have_text([re.compile("^7Failed1e-3b3"), re.compile("^9Failed9b3")])
    rows.last.click()
    expect(lines).to_have_text([f"9/b {number}" for number in range(1, 201)])

    page.get_by_role("button", name="Rerun failed").click()
    expect(page.locator("#job-title")).to_contain_text("scan-rerun-")
    expect(rows).to_have_text([re.compile("^7.*1e-3b"), re.compile("^9.*9b")])


def test_attempts_are_named_and_new_lines_come_last(page, visit, client, printer, tmp_path):
    crash_once = f"mkdir {tmp_path}/ran 2>/dev/null && echo crash && exit 1; {printer.script}"
    client.submit(job("flaky", task(crash_once), maxRetry=1))
    visit("flaky")
    everything = page.locator("#log-text > *")
    printer.write("well\n")
    expect(everything).to_have_text(["Attempt 1", "crash", "Attempt 2", "well"])
    page.reload()
    expect(everything).to_have_count(4)
    printer.write("better\n")
    expect(everything).to_have_text(["Attempt 1", "crash", "Attempt 2", "well", "better"])
    page.get_by_label("Attempt", exact=True).select_option("1")
    expect(everything).to_have_text(["Attempt 1", "crash"])


def test_the_rank_that_prints_is_in_view(page, visit, client, printer, lines):
    script = f'echo "hello $MUSTER_RANK"; [ $MUSTER_RANK = 0 ] && {printer.script}; {FOREVER}'
    client.submit(job("gang", task(script, replicas=3)))
    visit("gang")
    expect(lines).to_have_count(3)
    printer.count(1, 300)
    expect(lines.last).to_have_text("main-0 line 300")
    page.locator("#log-text").scroll_into_view_if_needed()
    expect(lines.last).to_be_in_viewport()
    page.get_by_label("Pod", exact=True).select_option("gang-main-2")
    expect(lines).to_have_text(["hello 2"])
    page.get_by_label("Rank").fill("1")
    expect(lines).to_have_text(["hello 1"])


def test_a_live_log_reads_as_in_a_terminal_and_holds_still(page, visit, client, printer, lines):
    client.submit(job("train", task(printer.script)))
    visit("train")
    box = page.locator("#log-text")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    # A progress bar is one line, and no escape shows.
    printer.write(f"\x1b]0;title\x07\x1b[01;31m\x1b[Kred\x1b[m\x1b(B {MARKUP}\r\n")
    printer.write("".join(f"\r\x1b[?25l{step:5} |{'#' * 40}|\x1b[K" for step in range(5001)))
    expect(lines).to_have_text([f"red {MARKUP}", re.compile(r"^ *(4999|5000) \|#+\|$")])
    expect(box.locator("div *")).to_have_text(["red"])
    assert box.bounding_box()["width"] > 0.9 * page.viewport_size["width"]
    printer.write("\rdone\n")
    expect(lines.last).to_have_text("done")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"Attempt 1\nred {MARKUP}\ndone\n"

    # Scrolled up, the text stays where it is, though more comes than the page keeps.
    printer.count(1, 500)
    expect(lines.last).to_have_text("line 500")
    box.scroll_into_view_if_needed()
    box.evaluate("box => box.scrollTop = 2000")
    place = box.evaluate(TOP_LINE)
    printer.count(501, 10_500)
    expect(lines.last).to_have_text("line 10500")
    assert box.evaluate(TOP_LINE) == place

    # A hidden tab lets its connection go, and then loses and repeats nothing.
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    with page.expect_request(lambda request: "/logs" in request.url and "tail" not in request.url):
        printer.count(10_501, 10_501)
    page.evaluate("delete document.hidden")
    page.get_by_role("button", name="Go to the end").click()
    printer.count(10_502, 10_502)
    expect(lines.last).to_have_text("line 10502")
    assert box.inner_text().split("\n") == [f"line {number}" for number in range(503, 10_503)]
    expect(page.locator("#log-note")).to_contain_text("Earlier lines are left out")

    search = page.get_by_label("Search the log")
    search.fill("LINE 600")
    expect(page.locator("#log-found")).to_have_text("1 of 11 lines")
    search.press("Shift+Enter")
    expect(box.get_by_text("line 6009")).to_be_in_viewport()
    search.fill("red <img")
    expect(page.locator("#log-found")).to_have_text("0 lines")
    page.get_by_label("Filter the whole log").check()
    expect(lines).to_have_text([f"red {MARKUP}"])

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "train.log"
    assert download.value.path().read_bytes().count(b"\nline ") == 10_502


@pytest.mark.long
def test_a_flood_waits_for_the_reader_and_outlasts_a_restart(
    page, visit, service, client, printer, lines
):
    client.submit(job("flood", task(printer.script)))
    visit("flood")
    box = page.locator("#log-text")
    printer.count(1, 500)
    expect(lines.last).to_have_text("line 500")
    box.scroll_into_view_if_needed()
    box.evaluate("box => box.scrollTop = 2000")
    place = box.evaluate(TOP_LINE)
    with page.expect_event("requestfailed", lambda request: "/logs" in request.url):
        printer.count(501, 200_000)
    service.kill()
    expect(page.locator("#banner")).to_contain_text("out of date")
    service.start()
    assert box.evaluate(TOP_LINE) == place
    assert box.evaluate("box => box.childElementCount") < 100_000
    page.get_by_role("button", name="Go to the end").click()
    expect(box.locator("> :last-child")).to_have_text("line 200000")
    assert box.inner_text().split("\n") == [f"line {number}" for number in range(190_001, 200_001)]


@pytest.mark.long
def test_a_large_sweep_comes_in_pages(page, visit, client):
    values = [str(number) for number in range(100)]
    client.submit(job("grid", sweep={"parameters": {"A": values, "B": values}}, hold=True))
    visit("grid", sort="-B")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#sweep-pager")).to_contain_text("51 to 100 of 10,000")
    expect(page.locator("#sweep-rows tr").first).to_have_text("5099Waiting5099")
