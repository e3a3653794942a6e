"""Reads a dry run's body: the short form of Volcano's proposal, or any one job."""

from muster.errors import InvalidJob
from muster.values.base import Json

_ANY_IMAGE = "registry.k8s.io/pause"
_OTHER_FORMS = {"tasks", "kind", "apiVersion", "command", "image"}


def as_job(document: object) -> object:
    """The native job that the short form stands for. Any other document stays as it is."""
    if isinstance(document, dict) and _is_short_form(document):
        return _expanded(document)
    return document


def _is_short_form(document: Json) -> bool:
    keys = document.keys()
    return bool(keys & {"template", "replicas"}) and not keys & _OTHER_FORMS


def _expanded(short: Json) -> Json:
    """Other keys are the native job's, such as `priority`. Malformed parts go on to be refused."""
    job = dict(short)
    template = job.pop("template", None)
    if not isinstance(template, dict):
        raise InvalidJob("template: is required, as a pod template")
    template = dict(template)
    # The proposal's list of fields has these two beside `spec`, and its example has them inside.
    beside = {key: template.pop(key) for key in ("affinity", "containers") if key in template}
    if isinstance(spec := template.get("spec") or {}, dict):
        template["spec"] = spec = beside | spec
        spec.pop("restartPolicy", None)
        for group, stem in (("containers", "container"), ("initContainers", "init")):
            if isinstance(spec.get(group), list):
                spec[group] = [_complete(c, f"{stem}-{n}") for n, c in enumerate(spec[group])]
    if isinstance(metadata := template.get("metadata"), dict) and metadata.get("namespace"):
        job.setdefault("namespace", metadata["namespace"])
    task = {"name": "main", "replicas": job.pop("replicas", 1), "template": template}
    return {"name": "dry-run", **job, "tasks": [task]}


def _complete(container: object, name: str) -> object:
    """Add what Kubernetes demands of a container but scheduling does not read."""
    if not isinstance(container, dict):
        return container
    complete = container | {
        "name": container.get("name") or name,
        "image": container.get("image") or _ANY_IMAGE,
    }
    resources = container.get("resources")
    if isinstance(resources, dict) and isinstance(requests := resources.get("requests"), dict):
        devices = {key: amount for key, amount in requests.items() if "/" in str(key)}
        if devices and isinstance(limits := resources.get("limits") or {}, dict):
            complete["resources"] = resources | {"limits": devices | limits}
    return complete
