"""Fields that change nothing are warned about."""

from muster.manifests import read_job

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "busybox"}]}}


def warnings_of(api_version, kind, spec):
    document = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "j"}, "spec": spec}
    return " ".join(read_job(document, suffix="")[1])


def test_a_jobsets_children_have_no_life_of_their_own():
    own = {"template": TEMPLATE, "suspend": True, "ttlSecondsAfterFinished": 0}
    child = {"name": "a", "groupName": "g", "template": {"spec": own}}
    text = warnings_of("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": [child]})
    assert all(field in text for field in ("groupName", "suspend", "ttlSecondsAfterFinished"))


def test_an_mpi_jobs_main_container():
    spec = {"mainContainer": "main", "mpiReplicaSpecs": {"Launcher": {"template": TEMPLATE}}}
    assert "mainContainer" in warnings_of("kubeflow.org/v2beta1", "MPIJob", spec)


def test_the_mpi_plugins_port_unless_ssh_uses_it():
    def warnings(**plugins):
        spec = {"tasks": [{"name": "master", "replicas": 1, "template": TEMPLATE}]}
        return warnings_of("batch.volcano.sh/v1alpha1", "Job", spec | {"plugins": plugins})

    assert "--port is ignored" in warnings(mpi=["--port=2222"])
    assert "--port" not in warnings(mpi=["--port=2222"], ssh=["--ssh-port=2222"])
