"""A pod under construction, and the few ways in which plugins change it."""

import orjson

from muster.models.job import Job, Task
from muster.values.base import Json
from muster.values.scalars import literal


class PodDraft:
    """A pod that job plugins add variables and mounts to before it is created."""

    def __init__(self, job: Job, task: Task, index: int) -> None:
        self.job, self.task, self.index = job, task, index
        template = orjson.loads(orjson.dumps(task.template))
        metadata = template.get("metadata", {})
        self.labels: dict[str, str] = metadata.get("labels", {})
        self.annotations: dict[str, str] = metadata.get("annotations", {})
        self.spec: Json = template["spec"]
        self._variables: dict[str, Json] = {}

    @property
    def containers(self) -> list[Json]:
        return [*self.spec.get("initContainers", ()), *self.spec["containers"]]

    def export(self, /, **values: object) -> None:
        """Set variables in every container, to exactly these values."""
        for name, value in values.items():
            self.export_raw(name, value=literal(str(value)))

    def export_raw(self, name: str, **source: object) -> None:
        self._variables[name] = {"name": name, **source}

    def mount(self, name: str, source: Json, path: str, **options: str) -> None:
        """Mount a volume in each container that has nothing of its own at `path`."""
        self.spec.setdefault("volumes", []).append({"name": name, **source})
        for container in self.containers:
            mounts = container.setdefault("volumeMounts", [])
            if all(mount.get("mountPath") != path for mount in mounts):
                mounts.append({"name": name, "mountPath": path, **options})

    def finish(self, name: str) -> Json:
        # Ours go first, so that the template's own variables can refer to them as $(NAME).
        for container in self.containers:
            log = container.get("terminationMessagePath", "/dev/termination-log")
            self.export(MUSTER_TERMINATION_LOG=log)
            own = [each for each in container.get("env", ()) if each["name"] not in self._variables]
            container["env"] = [*map(dict, self._variables.values()), *own]
        metadata = {
            "name": name,
            "namespace": self.job.namespace,
            "labels": self.labels,
            "annotations": self.annotations,
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec}
