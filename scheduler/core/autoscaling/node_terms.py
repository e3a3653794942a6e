"""Says which labels a node that does not exist yet would need, in order to take a job's pod."""

from collections.abc import Iterable, Iterator
from itertools import product

from scheduler.core.model.node_affinity import NodeTerms
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.selectors import Requirement, Selector
from scheduler.core.placement import Cluster, NodeRestrictions

_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
_HOSTNAME = "kubernetes.io/hostname"
_MOST_TERMS = 64
"""Each set of nodes to stay out of multiplies them. Any that are kept still suit the pod."""


def node_terms(
    cluster: Cluster, shape: PodShape, restrictions: NodeRestrictions
) -> tuple[Selector, ...]:
    """A new node must match one of these.

    There are none if only named nodes will do, or if the pod needs devices that an autoscaler
    knows nothing of.
    """
    if shape.constraints.node_name or shape.gpus or shape.devices:
        return ()
    choices: list[list[Selector]] = [[shape.constraints.selector]]
    for affinity in _affinities(cluster, shape):
        usable = (term for term in affinity if term.labels or term.fields)
        choices.append([term.labels for term in usable if not _names_nodes(term.fields)])
    choices += [[] if each.selector is None else [each.selector] for each in restrictions.inside]
    for nodes in restrictions.outside:
        if nodes.selector is not None:
            known = (each for each in nodes.selector if each.operator in _OPPOSITE)
            choices.append([(each._replace(operator=_OPPOSITE[each.operator]),) for each in known])
    terms: list[Selector] = [()]
    for alternatives in choices:
        joined = (tuple(sorted({*a, *b})) for a, b in product(terms, alternatives))
        terms = list(filter(_is_possible, dict.fromkeys(joined)))[:_MOST_TERMS]
    return tuple(terms)


def _affinities(cluster: Cluster, shape: PodShape) -> Iterator[NodeTerms]:
    """The pod's own, and those of its volumes."""
    if shape.constraints.affinity is not None:
        yield shape.constraints.affinity
    if not shape.volumes:
        return
    mounts = cluster.mounts(shape)
    if mounts.fault:
        yield ()
    yield from (volume.affinity for volume in mounts.bound if volume.affinity is not None)
    for each in mounts.unbound:
        storage_class = each.storage_class
        if each.claim.node is not None:
            yield ()
        elif storage_class.provisions and storage_class.topologies:
            yield storage_class.topologies
        elif not storage_class.provisions and all(v.affinity is not None for v in each.volumes):
            yield tuple(term for volume in each.volumes for term in volume.affinity or ())


def _names_nodes(requirements: Iterable[Requirement]) -> bool:
    return any(each.operator == "In" for each in requirements)


def _is_possible(selector: Selector) -> bool:
    for key in {each.key for each in selector}:
        own = [each for each in selector if each.key == key]
        operators = {each.operator for each in own}
        if key == _HOSTNAME and _names_nodes(own):
            return False
        if "DoesNotExist" in operators and operators - {"DoesNotExist", "NotIn"}:
            return False
        listed = next((each.values for each in own if each.operator == "In"), None)
        if listed is not None and not any(
            all(each.matches({key: value}) for each in own) for value in listed
        ):
            return False
    return True
