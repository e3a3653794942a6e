"""A real node for a sandbox: containerd, runc and a kubelet, with images made from busybox."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from orchestrator.sandbox.programs import Package, installed, on_path

KUBELET = Package("kubernetes-node", "1.34.3", ("kubelet",), (1, 34))
NODE, NODE_ADDRESS = "localhost", "10.87.0.1"
IMAGE, PAUSE_IMAGE = "muster.test/busybox:1", "muster.test/pause:1"
PYTHON_IMAGE = "muster.test/python:1"
SOCKET = "/run/containerd/containerd.sock"
# The kubelet signs its own certificate, so the API server cannot check it.
API_SERVER_FLAGS = ["--kubelet-certificate-authority="]

_CONTAINERD_CONFIG = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{networks}"
"""
_BRIDGE = {
    "type": "bridge",
    "bridge": "pods0",
    "isGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"},
}


def kubelet():
    return (on_path(KUBELET) or installed(KUBELET))["kubelet"]


def cni_plugins():
    places = (Path("/usr/lib/cni"), Path("/opt/cni/bin"))
    return next((place for place in places if (place / "bridge").exists()), None)


def start_node(sandbox):
    home = sandbox.directory / "node"
    networks = home / "networks"
    networks.mkdir(parents=True)
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}
    (networks / "pods.conflist").write_text(json.dumps(network))
    config = home / "containerd.toml"
    config.write_text(
        _CONTAINERD_CONFIG.format(pause=PAUSE_IMAGE, plugins=cni_plugins(), networks=networks)
    )
    command = ["containerd", f"--config={config}"]
    sandbox.spawn("containerd", command, ready=lambda: os.path.exists(SOCKET), grace=1)
    images = [(IMAGE, ["sh"]), (PAUSE_IMAGE, ["sleep", "inf"]), (PYTHON_IMAGE, ["sh"], _python())]
    for image in images:
        subprocess.run(
            ["ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", "-"],
            input=_image(*image),
            check=True,
        )
    config = home / "kubelet.json"
    config.write_text(json.dumps(_kubelet_config(sandbox.ca_file)))
    flags = [f"--hostname-override={NODE}", f"--node-ip={NODE_ADDRESS}", f"--config={config}"]
    sandbox.spawn(
        "kubelet", [str(kubelet()), f"--kubeconfig={sandbox.kubeconfig}", *flags], grace=1
    )


def _kubelet_config(ca_file):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "evictionHard": {"memory.available": "1Mi"},
        "authentication": {"x509": {"clientCAFile": str(ca_file)}},
        "authorization": {"mode": "AlwaysAllow"},
    }


def _python():
    """The files of this machine's Python, less what Muster's own containers have no use for."""
    library, program = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    unused = re.compile("site-packages|__pycache__|/(test|idlelib|tkinter|ensurepip|config-.*)/")
    files = [path for path in library.rglob("*.*") if not unused.search(str(path))]
    needed = [path for path in files if re.match(r"(_ssl|_hashlib|zlib|_bz2|_lzma)\.", path.name)]
    linked = subprocess.check_output(["ldd", program, *needed], text=True)
    files += [program, *map(Path, re.findall(r"(/\S+) \(0x", linked))]
    contents = {str(path)[1:]: path.read_bytes() for path in files if path.is_file()}
    return contents | {"bin/python3": f'#!/bin/sh\nexec {program} "$@"\n'.encode()}


def _image(name, entry, files=()):
    """In the form of `docker save`, so that no registry is needed."""
    busybox = shutil.which("busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = [f"bin/{applet}" for applet in applets if applet != "busybox"]
    layer = _tar({"bin/busybox": Path(busybox).read_bytes(), **dict(files)}, links)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": entry},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer} | {n: json.dumps(d).encode() for n, d in documents.items()})


def _tar(files, links_to_busybox=()):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for path in links_to_busybox:
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(entry)
    return archive.getvalue()
