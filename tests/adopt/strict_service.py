"""`muster serve`, with strict field validation on every write, and a journal of those writes."""

import json
import os

from orchestrator.cli import main
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError

send = KubeClient.request


async def strictly(self, method, path, body=None, params=None, media="application/json"):
    if method not in ("POST", "PUT", "PATCH"):
        return await send(self, method, path, body, params, media)
    entry = {"method": method, "path": path, "code": 200}
    try:
        strict = {**(params or {}), "fieldValidation": "Strict"}
        return await send(self, method, path, body, strict, media)
    except ApiError as error:
        entry |= {"code": error.code, "error": str(error)}
        raise
    finally:
        with open(os.environ["WRITE_JOURNAL"], "a") as journal:
            print(json.dumps(entry), file=journal)


if __name__ == "__main__":
    KubeClient.request = strictly
    main()
