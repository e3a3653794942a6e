"""Fixtures for looking at the service from outside: its API, Prometheus and a browser."""

import shutil
from urllib.parse import urlencode

import pytest

from muster import Client
from orchestrator.sandbox import SandboxError
from orchestrator.sandbox.programs import Package, installed, on_path

PROMETHEUS = Package("prometheus", "2.34.0", ("prometheus",), (2, 34))
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def prometheus_program():
    try:
        return (on_path(PROMETHEUS) or installed(PROMETHEUS))["prometheus"]
    except SandboxError as error:
        pytest.skip(str(error))


@pytest.fixture
def client(service, batch):
    """For the test's namespace. Its jobs are cancelled afterwards."""
    with Client(service.url, service.token, namespace=batch.namespace) as client:
        yield client
        for job in client.jobs(namespace=batch.namespace):
            client.cancel(job.name)


@pytest.fixture(scope="module")
def browser(shared_replica):
    """For one module, because Playwright keeps an event loop running in this thread."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A tab that fails the test on any script error, or breach of the page's own policy."""
    with browser.new_context(viewport={"width": 1360, "height": 900}, locale="en-US") as context:
        context.set_default_timeout(60_000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults


@pytest.fixture
def visit(page, service, namespace):
    """Opens the page on the test's namespace, or on one of its jobs, and returns the jobs' rows."""

    def go(job=None, token=service.token, **fields):
        fields = {"token": token, "namespace": namespace, **fields}
        page.goto(f"{service.url}/#{urlencode(fields)}{f'&job={namespace}/{job}' if job else ''}")
        return page.locator("#job-rows tr")

    return go
