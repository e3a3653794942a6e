"""Reruns, search by key, and the queues of a caller with rights in one namespace."""

from tests.support.batch import job, task
from tests.support.rights import may
from tests.support.waiting import wait_for


def test_a_rerun_takes_the_right_to_create_and_starts_once(client, http, user, namespace):
    script = 'test "$RATE" != b && test "$WORD" = hidden'
    sweep = job("scan", task(script), sweep={"parameters": {"RATE": ["a", "b"]}}, hold=True)
    client.submit_all([sweep | {"secretEnv": ["WORD"]}], secret_env={"WORD": "hidden"})
    path = f"/api/v1/jobs/{namespace}/scan/rerun"
    assert "is still Held" in http.post(path).json()["message"]
    client.release("scan")
    assert client.wait("scan").failed_indexes == "1"

    reader = {"Authorization": f"Bearer {user(may('get'))._connection.token}"}
    assert "may not create" in http.post(path, headers=reader).json()["message"]
    assert http.post(path, params={"uid": "another"}).status_code == 404
    first, again = (http.post(path, headers={"Idempotency-Key": "once"}) for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json()["name"] == again.json()["name"]
    assert client.wait(first.json()["name"]).pods.succeeded == 1, "it has the secret value"
    failed = http.post(path, params={"failed": True}).json()
    assert client.spec(failed["name"]).sweep.indexes == "1"


def test_own_queues_take_no_right_to_list_all(client, http, user, queue, tenancy, namespace):
    used, given, _ = queue(), queue(), queue()
    client.submit(job("hello", queue=used, hold=True))
    tenant, stranger = (
        {"Authorization": f"Bearer {each._connection.token}"}
        for each in (user(may("list")), user())
    )

    def own(headers):
        reply = http.get("/api/v1/queues", params={"mine": True}, headers=headers)
        return {each["name"] for each in reply.raise_for_status().json()["items"]}

    wait_for(lambda: own(tenant) == {used})
    tenancy.set(namespace, queues=[given])
    assert own(tenant) == {used, given}
    assert own(stranger) == set()
    assert http.get("/api/v1/queues", headers=tenant).status_code == 403

    found = {
        name: http.get("/api/v1/jobs", params={name: f"{namespace[2:]}/hel"}).json()["total"]
        for name in ("key", "search")
    }
    assert found == {"key": 1, "search": 0}
