"""The variables through which each training framework's processes find each other."""

import json
from typing import Any

from activities.rendering import peers
from activities.rendering.draft import PodDraft
from muster.manifests.checks.plugins import Options

_HOSTFILE = "/etc/mpi/hostfile"
_SSH_RETRIES = "-o ConnectionAttempts=10"
"""A launcher may start before its workers' names resolve."""


def _members(pod: PodDraft, options: Options) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The masters' and the workers' hosts."""
    masters, workers = options.get("master", ""), options["worker"]
    return peers.hosts_of_role(pod.job, masters), peers.hosts_of_role(pod.job, workers)


def _rank(pod: PodDraft, options: Options) -> int | None:
    """Masters first, then workers. None for a pod in neither role."""
    if pod.task.name == options.get("master"):
        return pod.index
    if pod.task.name == options["worker"]:
        return len(_members(pod, options)[0]) + pod.index
    return None


def pytorch(pod: PodDraft, options: Options) -> None:
    masters, workers = _members(pod, options)
    leader, port = (masters or workers)[0], options["port"]
    nodes, per_node = len(masters) + len(workers), options["nproc-per-node"]
    pod.export(PET_NNODES=options["nnodes"] or nodes)
    if per_node:
        pod.export(PET_NPROC_PER_NODE=per_node)
    if options["nnodes"]:
        pod.export(PET_RDZV_ENDPOINT=f"{options['rdzv-host'] or (workers or masters)[0]}:{port}")
        for name in ("rdzv-backend", "rdzv-id", "rdzv-conf", "max-restarts"):
            if options[name]:
                pod.export(**{f"PET_{name.upper().replace('-', '_')}": options[name]})
        if options["standalone"] == "true":
            pod.export(PET_STANDALONE=1)
        if not masters:  # An elastic rendezvous hands out the ranks itself.
            return
    pod.export(
        MASTER_ADDR=leader,
        MASTER_PORT=port,
        PET_MASTER_ADDR=leader,
        PET_MASTER_PORT=port,
        WORLD_SIZE=nodes * (int(per_node) if per_node.isdigit() else 1),
    )
    if (rank := _rank(pod, options)) is not None:
        pod.export(RANK=rank, PET_NODE_RANK=rank)


def tensorflow(pod: PodDraft, options: Options) -> None:
    if peers.world_size(pod.job) == 1:  # With no TF_CONFIG, TensorFlow trains locally.
        return
    roles = {options[role]: role for role in ("master", "chief", "ps", "worker", "evaluator")}
    cluster: dict[str, Any] = {
        role: [f"{host}:{options['port']}" for host in hosts]
        for task, role in roles.items()
        if (hosts := peers.hosts_of_role(pod.job, task))
    }
    role = roles.get(pod.task.name, pod.task.name)
    config: dict[str, Any] = {"cluster": cluster, "task": {"type": role, "index": pod.index}}
    if options["sparse"] == "true":  # Kubeflow's dynamic workers know only the parameter servers.
        own = cluster.get(role, [])[pod.index : pod.index + 1]
        sparse = {
            "worker": {str(pod.index): each for each in own if role == "worker"},
            "ps": {"ps": own, "worker": cluster.get("ps", [])}.get(role, []),
        }
        config = {"sparseCluster": sparse, "task": config["task"]}
    elif options["environment"]:
        config["environment"] = options["environment"]
    pod.export(TF_CONFIG=json.dumps(config, separators=(",", ":")))


def mpi(pod: PodDraft, options: Options) -> None:
    launches, implementation = pod.task.name == options["master"], options["implementation"]
    if implementation:
        pod.export(K_MPI_JOB_ROLE="launcher" if launches else "worker")
    if not launches:
        return
    pod.export(MPI_HOST=",".join(_members(pod, options)[1]))
    if implementation:
        files = {"name": f"{pod.job.name}-mpi", "defaultMode": 0o555}
        pod.mount("muster-mpi", {"configMap": files}, "/etc/mpi")
    if implementation == "OpenMPI":
        pod.export(
            OMPI_MCA_orte_keep_fqdn_hostnames="true",
            OMPI_MCA_orte_default_hostfile=_HOSTFILE,
            OMPI_MCA_plm_rsh_args=_SSH_RETRIES,
            OMPI_MCA_orte_set_default_slots=options["slots"],
        )
    elif implementation == "Intel":
        pod.export(
            I_MPI_HYDRA_HOST_FILE=_HOSTFILE,
            I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=_SSH_RETRIES,
            I_MPI_PERHOST=options["slots"],
        )
    elif implementation == "MPICH":
        pod.export(HYDRA_HOST_FILE=_HOSTFILE, HYDRA_LAUNCH_EXTRA_ARGS=_SSH_RETRIES)


def ray(pod: PodDraft, options: Options) -> None:
    head = peers.hosts_of_role(pod.job, options["head"])[0]
    arguments = {
        "head": [
            "--head",
            "--dashboard-host=0.0.0.0",
            f"--port={options['port']}",
            f"--dashboard-port={options['dashboardPort']}",
            f"--ray-client-server-port={options['clientPort']}",
        ],
        "worker": [f"--address={head}:{options['port']}"],
    }
    for role, flags in arguments.items():
        for container in pod.spec["containers"] if pod.task.name == options[role] else ():
            if container["name"] == options[f"{role}Container"]:
                container["command"] = ["ray", "start", "--block", *flags]
                container.pop("args", None)


def xgboost(pod: PodDraft, options: Options) -> None:
    masters, workers = _members(pod, options)
    pod.export(
        MASTER_ADDR=masters[0], MASTER_PORT=options["port"], WORLD_SIZE=len(masters) + len(workers)
    )
    if (rank := _rank(pod, options)) is not None:
        pod.export(RANK=rank)
    if workers:  # For LightGBM.
        pod.export(WORKER_ADDRS=",".join(workers), WORKER_PORT=options["worker-port"])


def paddle(pod: PodDraft, options: Options) -> None:
    masters, workers = _members(pod, options)
    pod.export(PADDLE_JOB_ID=pod.job.name, PADDLE_NNODES=len(masters) + len(workers))
    if _rank(pod, options) == 0:  # Paddle serves the rendezvous only on an address of its own.
        pod.export_raw("POD_IP_DUMMY", valueFrom={"fieldRef": {"fieldPath": "status.podIP"}})
        pod.export_raw("PADDLE_MASTER", value=f"$(POD_IP_DUMMY):{options['port']}")
    else:
        pod.export(PADDLE_MASTER=f"{(masters or workers)[0]}:{options['port']}")
    if masters:
        serves = pod.task.name == options["master"]
        pod.export(**{"PADDLE_SERVER_NUM" if serves else "PADDLE_TRAINER_NUM": 1})


def jax(pod: PodDraft, options: Options) -> None:
    workers = _members(pod, options)[1]
    pod.export(
        COORDINATOR_ADDRESS=workers[0],
        COORDINATOR_PORT=options["port"],
        NUM_PROCESSES=len(workers),
    )
    if (rank := _rank(pod, options)) is not None:
        pod.export(PROCESS_ID=rank)
