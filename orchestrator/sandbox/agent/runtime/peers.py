"""Rewrites a job's peer names and ports, so that its members meet on one host's loopback.

Every member has its own address. Every port in the job's environment moves to a free one, shared
by the job, unless several members are named with that port: then each has its own.
"""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from orchestrator.sandbox.agent.objects import Json, all_containers, hostname

_NAME = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
# A dotted name and maybe a port, but not a part of a longer word or of a file's path.
_ENDPOINT = re.compile(
    rf"(?:(?<![\w./-])|(?<=://))({_NAME}(?:\.{_NAME})*)(?::(\d{{2,5}}))?(?![\w-]|\.\w)"
)
_PORT_OPTION = re.compile(r"(--(?:[\w-]*[_-])?port[= ])(\d+)\b")
_HOST_VARIABLE = re.compile(
    r"(^|_)(ADDR|ADDRESS|ADDRESSES|COORDINATOR|ENDPOINT|HOST|HOSTNAME|IP|MASTER|PEER|SERVER"
    r"|SERVICE)S?(_LIST)?$"
)
_NETWORK_SCHEMES = ("http://", "https://", "tcp://", "grpc://")
_HOST_SUFFIXES = ("ADDR", "ADDRESS", "HOST", "HOSTS", "HOSTNAME", "IP")


def member_address(namespace: str, job: str, member: str) -> str:
    if sys.platform != "linux":
        # Only Linux answers on all of 127.0.0.0/8.
        return "127.0.0.1"
    digest = hashlib.sha256(f"{namespace}/{job}/{member}".encode()).digest()
    return "127." + ".".join(str(1 + byte % 254) for byte in digest[:3])


class Peers:
    """The names and ports of one job. `allocate` returns a free port that no other job has."""

    def __init__(self, namespace: str, job: str, allocate: Callable[[set[int]], int]) -> None:
        self._namespace = namespace
        self._job = job
        self._allocate = allocate
        self._search_domain = re.compile(rf"\.{namespace}(\.svc(\.cluster\.local)?)?$")
        self._subdomains: set[str] = set()
        self._members: set[str] = set()
        self._services: dict[str, str] = {}
        # Every port in the job's environment, with the members that are named with it.
        self._named_with: defaultdict[int, set[str]] = defaultdict(set)
        self._is_per_member: dict[int, bool] = {}
        self.moved: dict[tuple[int, str | None], int] = {}

    def survey(self, pods: list[Json], services: list[Json]) -> None:
        """Learns from the whole job, so that all members come to the same answers."""
        self._members |= set(map(hostname, pods))
        self._subdomains |= {pod["spec"]["subdomain"] for pod in pods if "subdomain" in pod["spec"]}
        for service in services:
            name, selector = service["metadata"]["name"], service["spec"].get("selector", {})
            selected = [
                hostname(pod)
                for pod in pods
                if selector and selector.items() <= pod["metadata"].get("labels", {}).items()
            ]
            if selected or self._job in selector.values():
                self._services.setdefault(name, min(selected, default=name))
        for pod in pods:
            for container in all_containers(pod):
                literal = {
                    entry["name"]: entry.get("value", "") for entry in container.get("env", [])
                }
                self._observe(literal, container)

    def rewrite_environment(
        self, variables: Mapping[str, str], container: Json, member: str
    ) -> dict[str, str]:
        self._observe(variables, container)
        rewritten = {
            name: self.rewrite_text(value, bool(_HOST_VARIABLE.search(name)))
            for name, value in variables.items()
        }
        for name, port, listener in self._port_variables(variables, container):
            rewritten[name] = str(self._port(port, listener or member))
        return rewritten

    def rewrite_command(self, words: list[str], member: str) -> list[str]:
        """Only ports that the environment also holds move: code may have others built in."""
        rewritten: list[str] = []
        for word in words:
            # An option and its value may be one argument or two.
            option = f"{rewritten[-1]} " if rewritten and word.isdigit() else ""
            text = _PORT_OPTION.sub(
                lambda match: f"{match[1]}{self._port(int(match[2]), member)}", option + word
            )
            rewritten.append(text.rpartition(" ")[2] if option else self.rewrite_text(text))
        return rewritten

    def rewrite_text(self, text: str, holds_hosts: bool = False) -> str:
        def replace(match: re.Match[str]) -> str:
            peer = self._resolve(match, holds_hosts)
            if peer is None:
                return match[0]
            address = member_address(self._namespace, self._job, peer)
            return f"{address}:{self._port(int(match[2]), peer)}" if match[2] else address

        return _ENDPOINT.sub(replace, text)

    def _observe(self, variables: Mapping[str, str], container: Json) -> None:
        for value in variables.values():
            for match in _ENDPOINT.finditer(value):
                if match[2] and (peer := self._resolve(match, holds_hosts=True)):
                    self._named_with[int(match[2])].add(peer)
        for _, port, _ in self._port_variables(variables, container):
            self._named_with.setdefault(port, set())

    def _resolve(self, endpoint: re.Match[str], holds_hosts: bool) -> str | None:
        """The member that a name stands for, if it is one of this job's names."""
        name = self._search_domain.sub("", endpoint[1])
        for candidate in (endpoint[1], name):
            first, _, rest = candidate.partition(".")
            if rest in self._subdomains and (
                first in self._members or first.startswith(f"{self._job}-")
            ):
                return first
        # A Service's bare name is often the job's, and so an ordinary word as well.
        in_url = endpoint.string.endswith(_NETWORK_SCHEMES, 0, endpoint.start())
        if holds_hosts or in_url or endpoint[2] or name != endpoint[1]:
            return self._services.get(name)
        return None

    def _port_variables(
        self, variables: Mapping[str, str], container: Json
    ) -> Iterator[tuple[str, int, str | None]]:
        """The name, the port, and the member that a variable beside it names as the listener."""
        declared = {port["containerPort"] for port in container.get("ports", [])}
        for name, value in variables.items():
            if not re.fullmatch(r"[1-9][0-9]{0,4}", value) or int(value) > 65535:
                continue
            stem = name.removesuffix("PORT")
            is_port = stem != name and stem[-1:] in ("", "_")
            hosts = [variables[key] for end in _HOST_SUFFIXES if (key := stem + end) in variables]
            peers = {
                peer
                for host in hosts
                for match in _ENDPOINT.finditer(host)
                if (peer := self._resolve(match, holds_hosts=True))
            }
            # DB_PORT beside a DB_HOST that is no peer belongs to a server outside the job.
            is_outside = bool(stem and hosts and not peers) and not stem.endswith("MASTER_")
            if int(value) in declared or (is_port and not is_outside):
                yield name, int(value), peers.pop() if len(peers) == 1 else None

    def _port(self, port: int, listener: str) -> int:
        if port not in self._named_with:
            return port
        # Decided once: a member that starts later must agree with those that have started.
        per_member = self._is_per_member.setdefault(port, len(self._named_with[port]) > 1)
        key = (port, listener if per_member else None)
        if key not in self.moved:
            self.moved[key] = self._allocate(set(self._named_with))
        return self.moved[key]
