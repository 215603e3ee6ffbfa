"""Allocation messages, to and from the model."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from sys import intern
from typing import TypeVar

from rackfit_proto.rackfit.v1 import cluster_pb2 as pb
from rackfit_server.model import traits
from rackfit_server.model.labels import Pods, PodTerm, Requirement, Term
from rackfit_server.model.nodes import Allocation
from rackfit_server.model.parts import Grant
from rackfit_server.model.resources import NOTHING, PODS
from rackfit_server.model.workloads import PodSet

T = TypeVar("T")

# Larger mappings are rare, and a cache must not keep them.
_SHARED_BYTES = 2048
_READINESS = {pb.READINESS_STARTING: traits.STARTING, pb.READINESS_UNREADY: traits.UNREADY}


def read_allocation(message: pb.Allocation) -> Allocation:
    labels, namespace = dict(message.labels), intern(message.namespace)
    for port in message.host_ports:
        labels |= traits.port_labels(port.port, port.protocol, port.ip)
    for claim in message.volume_claims:
        labels[traits.mounts(claim)] = ""
    if message.rules:
        labels[traits.RULES] = message.rules
    if message.gang:
        labels[traits.GANG] = message.gang
    if message.readiness in _READINESS:
        labels[traits.READINESS] = _READINESS[message.readiness]
    requests = {**message.requests, PODS: 1}
    small = message.ByteSize() <= _SHARED_BYTES
    return Allocation(
        _shared(frozenset(requests.items())) if small else requests,
        namespace,
        _shared(frozenset(labels.items())) if small else labels,
        tuple(read_terms(message.anti_affinity, namespace)) if message.anti_affinity else (),
        message.priority,
        message.terminating,
        message.name,
        intern(message.owner),
        grants=tuple(map(Grant.of, message.shares)) if message.shares else (),
        claimed=tuple(message.claimed_devices),
        consumed=dict(message.claimed_capacity) if message.claimed_capacity else NOTHING,
    )


def pod_of(pod_set: PodSet) -> pb.Allocation:
    """A replica as other pods' rules see it."""
    return pb.Allocation(
        namespace=pod_set.namespace,
        labels=pod_set.labels,
        priority=pod_set.priority,
        anti_affinity=map(term_of, pod_set.repels),
    )


def term_of(term: PodTerm) -> pb.PodTerm:
    labels, namespaces, namespace_labels = term.pods
    return pb.PodTerm(
        topology_key=term.key,
        selector=selector_of(labels),
        namespaces=sorted(namespaces),
        namespace_selector=None if namespace_labels is None else selector_of(namespace_labels),
    )


@lru_cache(maxsize=8192)
def _shared(pairs: frozenset[tuple[str, T]]) -> Mapping[str, T]:
    """Most of a cluster's pods have the labels and the requests of some other."""
    return {intern(key): value for key, value in pairs}


def read_terms(messages: Iterable[pb.PodTerm], own: str = "") -> Iterable[PodTerm]:
    for term in messages:
        if term.HasField("selector"):
            others = (
                read_selector(term.namespace_selector)
                if term.HasField("namespace_selector")
                else None
            )
            namespaces = frozenset(term.namespaces or ([own] if others is None else ()))
            yield PodTerm(term.topology_key, Pods(read_selector(term.selector), namespaces, others))


def read_selector(selector: pb.LabelSelector) -> Term:
    return tuple(
        Requirement(each.key, each.operator, frozenset(each.values))
        for each in selector.requirements
    )


def selector_of(term: Term) -> pb.LabelSelector:
    selector = pb.LabelSelector()
    for key, operator, values in term:
        selector.requirements.add(key=key, operator=operator, values=sorted(values))
    return selector
