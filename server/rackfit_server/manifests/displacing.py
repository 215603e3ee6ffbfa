"""A group beside the replacements of the pods that would be evicted for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count, islice

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.manifest import Manifest
from rackfit_server.manifests.templates import Template
from rackfit_server.manifests.workloads import workload_of
from rackfit_server.model import traits
from rackfit_server.model.groups import Cluster, Wrapper, having
from rackfit_server.model.labels import NOT_IN, Requirement
from rackfit_server.model.resources import GPUS, RDMA
from rackfit_server.model.rules import Labelled, Rule
from rackfit_server.model.workloads import Doubt, PodSet, Workload

_WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


class Displacing(Wrapper, frozen=True):
    """Implements model.groups.Group: one that fits only if some evicted pods do too."""

    templates: Sequence[Template]
    names: Sequence[Sequence[str]]
    """Those of each template's pods. With none, nothing that is said tells anything of them."""
    notes: Sequence[str] = ()

    def workload(self, cluster: Cluster, replicas: Mapping[int, int] = {}) -> Workload:
        """Its `displaced` units are in the order of the templates."""
        group, templates = self.group, self.templates
        if isinstance(group, Manifest):
            # Read together, since they may compete for volumes.
            whole = group._replace(templates=[*group.templates, *templates])
            units = list(range(len(group.templates) + 1, len(whole.templates) + 1))
            both = whole.workload(cluster, replicas)
        else:
            own = group.workload(cluster, replicas)
            taken = {each.unit for each in own.pod_sets}
            units = list(islice((n for n in count(1) if n not in taken), len(templates)))
            by_unit = dict(zip(units, templates, strict=True))
            more = workload_of("", by_unit, True, Context(cluster, {})) if units else own
            both = _joined(own, counted_as(own, more, cluster)) if units else own
        names = self.names or [["an evicted pod"]] * len(units)
        both = both._replace(
            names={**both.names, **dict(zip(units, names, strict=True))}, displaced=tuple(units)
        )
        if cluster.has_label(traits.DOWN):
            both = both.on_ready_nodes(frozenset(units))
        if units and not self.names:
            both = _discreet(both)._replace(notes=group.workload(cluster, replicas).notes)
        return both._replace(notes=[*both.notes, *self.notes])


def counted_as(own: Workload, pods: Workload, cluster: Cluster) -> Workload:
    """Pods ask for GPUs and RDMA by a resource's name. `own` may ask for the same ones by none."""
    cards = any(each.gpus for each in own.pod_sets)
    rdma = any(RDMA in each.requests for each in own.pod_sets)

    def counted(pod_set: PodSet) -> PodSet:
        more: Counter[str] = Counter()
        for name, amount in pod_set.requests.items():
            if (kind := _counts(name, cluster)) and (cards if kind == GPUS else rdma):
                more[kind] += amount
        return pod_set._replace(requests={**pod_set.requests, **more})

    if not (cards or rdma):
        return pods
    pod_sets, doubts = list(map(counted, pods.pod_sets)), list(pods.doubts)
    takers = tuple(each.unit for each in pod_sets if GPUS in each.requests)
    if mixed := takers and frozenset(n.name for n in cluster.nodes if len(n.gpus.skus) > 1):
        elsewhere = (Requirement(traits.NAME, NOT_IN, mixed),)
        message = "it needs nodes with several kinds of GPU, and could be given any of them"
        doubts.append(Doubt.unless(REASON_CODE_FACT_UNKNOWN, message, takers, elsewhere))
    return pods._replace(pod_sets=pod_sets, doubts=doubts)


def _counts(resource: str, cluster: Cluster) -> str:
    """GPUS, RDMA or nothing."""
    if resource in _WHOLE_GPUS or "/" not in resource:
        return GPUS * (resource in _WHOLE_GPUS)
    for place in having(cluster, traits.COUNTS_DEVICES + resource):
        return GPUS if resource in cluster.nodes[place].gpu_resources else RDMA
    return ""


def _joined(own: Workload, more: Workload) -> Workload:
    # Cards of a kind are counted apart from a node's total, which is all that the others see.
    shared = any(GPUS in each.requests for each in more.pod_sets)
    asked = [
        each._replace(requests={**each.requests, GPUS: each.gpus.each})
        if shared and each.gpus
        else each
        for each in own.pod_sets
    ]
    return own._replace(
        pod_sets=[*asked, *more.pod_sets],
        obstacles=[*own.obstacles, *more.obstacles],
        doubts=[*own.doubts, *more.doubts],
        notes=[*own.notes, *more.notes],
    )


def _discreet(workload: Workload) -> Workload:
    """With nothing in its words that came from a displaced pod."""
    theirs = set(workload.displaced)

    def rule(each: Rule) -> Rule:
        named = isinstance(each, Labelled) and each.subject
        return each._replace(subject="what it needs") if named else each  # type: ignore[call-arg]

    def pod_set(each: PodSet) -> PodSet:
        constraints = tuple(c._replace(subject="a rule of its own") for c in each.constraints)
        wants = each.wants and each.wants._replace(
            each=tuple(want._replace(subject="devices") for want in each.wants.each)
        )
        rules = tuple(map(rule, each.rules))
        return each._replace(rules=rules, constraints=constraints, wants=wants)

    return workload._replace(
        pod_sets=[pod_set(each) if each.unit in theirs else each for each in workload.pod_sets],
        obstacles=[
            each if theirs.isdisjoint(each.units) else each._replace(message="it cannot start")
            for each in workload.obstacles
        ],
        doubts=[
            each if theirs.isdisjoint(each.units) else each._replace(message="it cannot be judged")
            for each in workload.doubts
        ],
    )
