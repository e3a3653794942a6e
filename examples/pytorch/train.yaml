# Data-parallel training on three pods, over gloo, that resumes from its checkpoint.
#
#   pip install torch                              # The sandbox's `python` is the one that runs Muster.
#   muster apply -f examples/pytorch/train.yaml
#   muster logs -f train
#   muster submit examples/pytorch/urgent.yaml     # From another terminal: preempts it.
apiVersion: v1
kind: ConfigMap
metadata: {name: train-code}
data:
  train.py: |
    import json, os, socket, time
    from pathlib import Path

    import torch
    import torch.distributed as dist

    env = os.environ
    rank, world, port = int(env["RANK"]), int(env["WORLD_SIZE"]), int(env["MASTER_PORT"])
    checkpoint = Path(env["CHECKPOINTS"], f"{env['MUSTER_NAMESPACE']}-{env['MUSTER_JOB']}.pt")
    checkpoint.parent.mkdir(exist_ok=True)

    # Sandbox pods share the host's network, so listen on this pod's address and not on all.
    if env["POD_IP"].startswith("127."):
        env["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    listener = socket.create_server((env["POD_IP"], port)).detach() if rank == 0 else None
    store = dist.TCPStore(env["MASTER_ADDR"], port, world, rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.5)
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["step"]
    print(f"attempt {env['MUSTER_ATTEMPT']} starts at step {first}", flush=True)

    steps, truth = int(env["STEPS"]), torch.tensor([[1.0], [-2.0], [3.0], [-4.0]])
    for step in range(first + 1, steps + 1):
        inputs = torch.randn(32, 4, generator=torch.Generator().manual_seed(step * world + rank))
        loss = torch.nn.functional.mse_loss(model(inputs), inputs @ truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.05)  # Stands in for a real model's work.
        if rank == 0 and step % 20 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, partial := checkpoint.with_suffix(".partial"))
            partial.replace(checkpoint)  # A preemption never leaves half a checkpoint.
            print(f"step {step}: loss {loss.item():.5f}, saved", flush=True)

    dist.barrier()
    if rank == 0:
        result = {"resumedAt": first, "weights": model.module.weight[0].tolist()}
        Path(env["MUSTER_TERMINATION_LOG"]).write_text(json.dumps(result))
        checkpoint.unlink(missing_ok=True)
    dist.destroy_process_group()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: train}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch
              command: [python, /code/train.py]
              env:
                - {name: STEPS, value: "600"}
                # Sandbox pods share the host's disk. On a cluster, mount a ReadWriteMany claim here.
                - {name: CHECKPOINTS, value: /tmp/muster-checkpoints}
                - {name: OMP_NUM_THREADS, value: "1"}
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              resources:
                requests: {cpu: 3, memory: 1Gi}
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: train-code}}
    Worker:
      replicas: 2
      restartPolicy: Never
      template: *pod
