"""A request past a limit, or without rights, is refused before the dear work is done."""

import json

import httpx
import pytest

from muster.manifests.parsing import decoding
from muster.models.wire import Forbidden, TooLarge
from orchestrator.api import bodies
from tests.support.batch import job

JOBS = [json.dumps(job(f"j{number}"), separators=(",", ":")) for number in range(32_000)]
FORMS = {
    "array": lambda jobs: f"[{','.join(jobs)}]",
    "lines": "\n".join,
    "documents": lambda jobs: "".join(f"---\n{each}\n" for each in jobs),
    "items": lambda jobs: "kind: List\nitems:\n" + "".join(f"- {each}\n" for each in jobs),
    "aliases": lambda jobs: f"- &a {jobs[0]}\n" + "- *a\n" * (len(jobs) - 1),
}


class Nobody:
    async def require(self, verb, resource, namespace):
        raise Forbidden(namespace)


@pytest.mark.parametrize("form", FORMS)
def test_parsing_stops_soon_after_the_limit(form, monkeypatch):
    mappings = []
    monkeypatch.setattr(decoding, "_unique_keys", mappings.append)
    real = decoding._Yaml._mapping
    monkeypatch.setattr(decoding._Yaml, "_mapping", lambda *a: mappings.append(0) or real(*a))
    with pytest.raises(TooLarge, match="the limit is 1,000 jobs"):
        bodies.RequestBody(FORMS[form](JOBS).encode(), "default")
    assert len(mappings) <= 4002 * JOBS[0].count("{")


@pytest.mark.parametrize("form", FORMS)
async def test_rights_are_checked_before_any_job_is_read(form, monkeypatch):
    monkeypatch.setattr(bodies, "read_documents", lambda *_, **__: pytest.fail("it was read"))
    body = bodies.RequestBody(FORMS[form](JOBS[:1000]).encode(), "team")
    assert len(body.jobs) == 1000
    with pytest.raises(Forbidden, match="team"):
        await body.read(Nobody())


def test_commas_in_text_are_not_values():
    assert bodies.RequestBody(json.dumps({"a": '\\",[{' * 100_000}).encode(), "default").jobs


def test_a_token_without_rights_is_refused(service, kube, namespace):
    headers = {"Authorization": f"Bearer {kube.token_for('default', namespace)}"}
    with httpx.Client(base_url=f"{service.url}/api/v1", headers=headers, trust_env=False) as http:
        for path, count, code, text in (
            ("/jobs", 32_000, 413, "the limit is 1,000 jobs"),
            ("/jobs", 1001, 413, "holds 1,001 jobs"),
            ("/jobs", 1000, 403, "may not create"),
            ("/scheduling/dryrun", 32_000, 413, "the limit is 1,000 jobs"),
            ("/scheduling/dryrun", 1000, 422, "for one job"),
        ):
            reply = http.post(path, content=FORMS["lines"](JOBS[:count]), timeout=90)
            assert (reply.status_code, text in reply.text) == (code, True), reply.text
        assert http.patch("/jobs/a/b", content=FORMS["array"](JOBS[:2000])).status_code == 413
