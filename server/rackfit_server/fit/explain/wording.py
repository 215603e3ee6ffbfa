"""The sentences of a refusal."""

from collections.abc import Iterable
from functools import lru_cache

from rackfit_common.free.amounts import UNLIMITED
from rackfit_common.quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.explain.findings import Cards, Findings, RuledOut, Shortfall
from rackfit_server.fit.supply.table import Allocatable, Table
from rackfit_server.hardware.accelerators import is_only_by_name
from rackfit_server.hardware.skus import Sku
from rackfit_server.model import traits
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import CPU, DISK, GPUS, MEMORY, PODS, RDMA, RDMA_AT, is_bytes
from rackfit_server.model.rules import Labelled, Rule, Tolerating
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.words import listed, plural

_NOUNS = {CPU: "CPU", DISK: "ephemeral storage", PODS: "pod slots"}

# Why nodes are ruled out: of several, after their number, and of one machine. A code with no words
# here is told by its rule's subject.
_RULED_OUT: dict[int, tuple[str, str]] = {
    code.REASON_CODE_GPUS_FILTERED: (
        "with every such GPU filtered out",
        "the device filter rules out its GPUs",
    ),
    code.REASON_CODE_NO_SUCH_CPU: ("with another CPU", "it has another CPU"),
    code.REASON_CODE_NO_NODE_WITH_CLASS: (
        "without the storage class",
        "it does not list the storage class",
    ),
    code.REASON_CODE_NO_RDMA: ("", "it has no RDMA"),
    code.REASON_CODE_WRONG_FABRIC: ("on another fabric", "it is on another fabric"),
    code.REASON_CODE_FABRIC_UNKNOWN: ("whose fabric is unknown", "its fabric is unknown"),
    code.REASON_CODE_OUT_OF_SERVICE: ("out of service", ""),
    code.REASON_CODE_TAINTED: ("tainted", ""),
    code.REASON_CODE_NOT_REPORTED: ("with a needed amount not reported", ""),
}
# Causes that an operator may want to fix, node by node.
_NAMING_NODES = {
    code.REASON_CODE_FABRIC_UNKNOWN,
    code.REASON_CODE_OUT_OF_SERVICE,
    code.REASON_CODE_TAINTED,
    code.REASON_CODE_NOT_REPORTED,
}


def names_of(workload: Workload, units: Iterable[int]) -> str:
    """What the user calls the units, or their ids where the request names none."""
    ids = sorted(set(units))
    return listed([name for each in ids for name in workload.names.get(each) or [f"unit {each}"]])


def noun(resource: str) -> str:
    return RDMA if resource.startswith(RDMA_AT) else _NOUNS.get(resource, resource)


def amount(resource: str, value: int) -> str:
    if resource == CPU:
        cores = f"{value // 1000}.{value % 1000:03}".rstrip("0").rstrip(".")
        return f"{cores} CPU" if cores == "1" else f"{cores} CPUs"
    if is_bytes(resource):
        return f"{approximate_bytes(value)} of {noun(resource)}"
    if resource in (GPUS, PODS) or resource.startswith(RDMA):
        return plural(value, noun(resource).removesuffix("s"))
    return f"{value:,} {resource}"


def ruled_out(table: Table, pod_set: PodSet, found: RuledOut) -> str:
    usual = f"{'ruled out by' if found.by_pods else 'without'} {found.subject}"
    several, _ = _RULED_OUT.get(found.code, ("", ""))
    words = f"{found.nodes:,} {several or usual}"
    if not (found.by_pods or found.code in _NAMING_NODES):
        return words
    examples = [table.nodes[place] for place in found.examples]
    names = listed([node.name for node in examples], total=found.nodes)
    if found.code == code.REASON_CODE_TAINTED:
        names += f": {listed(_untolerated(pod_set, examples))}"
    return f"{words} ({names})"


def machine_ruled_out(machine: Node, pod_set: PodSet, found: RuledOut) -> str:
    skus = machine.gpus.skus
    match found.code:
        case code.REASON_CODE_NO_SUCH_GPU if not skus:
            return "it has no GPUs"
        case code.REASON_CODE_NO_SUCH_GPU if not any(sku.model for sku in skus):
            return "its GPU model is unknown"
        case code.REASON_CODE_NO_SUCH_GPU:
            return f"its GPUs are {listed(list(map(str, skus)))}"
        case code.REASON_CODE_TAINTED:
            return f"it is tainted with {listed(_untolerated(pod_set, [machine]))}"
    _, one = _RULED_OUT.get(found.code, ("", ""))
    return one or f"it does not have {found.subject}"


def nodes_barred_by(rule: Rule) -> str:
    if rule.code in (code.REASON_CODE_OUT_OF_SERVICE, code.REASON_CODE_TAINTED):
        return f"nodes that are {_RULED_OUT[rule.code][0]}"
    return f"nodes without {rule.subject if isinstance(rule, Labelled) else ''}"


def _untolerated(pod_set: PodSet, nodes: Iterable[Node]) -> list[str]:
    rules = [rule for rule in pod_set.rules if isinstance(rule, Tolerating)]
    taints = {taint for node in nodes for taint in node.taints}
    return sorted({t.key for t in taints if not all(rule.covers(t) for rule in rules)})


def short(table: Table, shortfall: Shortfall) -> str:
    resource, found = shortfall.resource, shortfall.found
    nearest, lack = table.nodes[found.nearest].name, amount(resource, found.lacking)
    return f"{found.nodes:,} short of {noun(resource)} (nearest: {nearest} lacks {lack})"


def too_little_room(subjects: list[str], room: int | None, replicas: int) -> str:
    leave = f"{listed(subjects)} {'leaves' if len(subjects) == 1 else 'leave'}"
    if room is None:
        return f"{leave} too little room for {plural(replicas, 'replica')}"
    return f"{leave} room for {room:,} of {plural(replicas, 'replica')}"


def headline(table: Table, findings: Findings, cause: int, lacked: Shortfall | None) -> str:
    if not findings.sums.suitable:
        return _no_suitable_node(table, findings, cause)
    replicas = findings.pod_set.replicas
    if cause == code.REASON_CODE_NOT_REPORTED:
        nouns = [noun(each.resource) for each in findings.shortfalls if not each.found.reported]
        return f"needs {listed(nouns)}, not reported by any suitable node, so none is on offer"
    room = f"there is room for {findings.sums.room} of {plural(replicas, 'replica')}"
    if lacked:
        resource, requested, found = lacked.resource, lacked.requested, lacked.found
        if resource.startswith(RDMA_AT):
            return f"needs a share of its nodes' RDMA units, and too few are free; {room}"
        total, free = amount(resource, requested * replicas), amount(resource, found.free)
        if found.free >= UNLIMITED:
            return f"needs {total}, which is not free beside the rest that it needs; {room}"
        apart = ", but not beside the free GPUs" * (found.free >= requested * replicas)
        return f"needs {total}, and suitable nodes have {free} free{apart}; {room}"
    if findings.cards:
        return _about_gpus(table, findings.pod_set, findings.cards, cause, room)
    shape = [amount(s.resource, s.requested) for s in findings.shortfalls if s.resource != PODS]
    return (
        f"needs {listed(shape)} a replica; enough is free in total, but split across nodes: {room}"
    )


def _about_gpus(table: Table, pod_set: PodSet, cards: Cards, cause: int, room: str) -> str:
    resource, found = cards.shortfall.resource, cards.shortfall.found
    wanted = f"needs {amount(resource, cards.shortfall.requested)}"
    if pod_set.gpus and pod_set.gpus.alternatives:
        wanted += f" ({_asked_gpus(pod_set)})"
    if pod_set.replicas > 1:
        wanted += f" for each of {pod_set.replicas:,} replicas"
    free, installed = found.free, cards.installed
    if installed and found.largest < cards.shortfall.requested:
        # Otherwise it would read as if waiting, or moving pods, could help.
        most = max(table.labels.present(_gpus_of if resource == GPUS else Allocatable(resource)))
        wanted += f", and no node has more than {most:,}" * (most < cards.shortfall.requested)
    filtered = " that the device filter allows" if table.view.allowed else ""
    match cause:
        case code.REASON_CODE_TOO_FEW_GPUS:
            return f"{wanted}; suitable nodes have only {installed:,}{filtered}, {free:,} free"
        case code.REASON_CODE_GPUS_BUSY if free:
            return f"{wanted}; only {free:,} of the {installed:,} in service{filtered} are free"
        case code.REASON_CODE_GPUS_BUSY:
            return f"{wanted}; none is free: those in service{filtered} are all busy or unhealthy"
        case code.REASON_CODE_GPUS_MIXED:
            most = cards.kind_free
            return f"{wanted}, all of one kind; {free:,} are free, but at most {most:,} of a kind"
        case code.REASON_CODE_FRAGMENTED:
            return (
                f"{wanted}; {free:,} are free, but split across nodes or shared cards, "
                f"with at most {found.largest:,} for one replica: {room}"
            )
        case code.REASON_CODE_GPUS_STRANDED:
            others = [r for r, asked in pod_set.requests.items() if asked and r != resource]
            lacks = listed([noun(each) for each in others if each in (CPU, MEMORY, DISK)], "or")
            return f"{wanted}; {free:,} are free, but stranded without the {lacks}: {room}"
        case code.REASON_CODE_OUT_OF_SERVICE | code.REASON_CODE_TAINTED:
            return (
                f"{wanted}; {free:,} are free, and {cards.closed:,} are out of service or tainted"
            )
    return f"{wanted}; {free:,} are free, and {cards.closed:,} are on nodes that it cannot use"


def _gpus_of(node: Node) -> int:
    return max(node.gpus.counted.allocatable or 0, len(node.gpus.cards))


def _no_suitable_node(table: Table, findings: Findings, cause: int) -> str:
    pod_set, labels = findings.pod_set, table.labels
    if cause == code.REASON_CODE_NO_NODES:
        return "the cluster has no nodes"
    nearest = findings.ruled_out[-1]
    subject = nearest.subject
    match cause:
        case code.REASON_CODE_NO_SUCH_GPU:
            asked = _asked_gpus(pod_set) or "a GPU"
            return f"no node has {asked} {devices_of(table)}"
        case code.REASON_CODE_NO_SUCH_RESOURCE:
            present = sorted({name for names in labels.present(_extended_of) for name in names})
            return f"no node offers {subject} (the cluster's other resources: {listed(present)})"
        case code.REASON_CODE_GPUS_FILTERED:
            return "the device filter rules out every suitable GPU"
        case code.REASON_CODE_NO_NODE_WITH_CLASS:
            present = sorted({name for names in labels.present(classes_of) for name in names})
            return f"no suitable node has {subject} (the nodes' classes: {listed(present)})"
        case code.REASON_CODE_NO_RDMA:
            return "no suitable node is on an RDMA network"
        case code.REASON_CODE_WRONG_FABRIC:
            present = sorted(labels.present(traits.FABRIC))
            return f"no suitable node is on {subject} (the cluster's fabrics: {listed(present)})"
        case code.REASON_CODE_FABRIC_UNKNOWN:
            return f"pinned to {subject}, but the nodes' fabric is unknown"
        case code.REASON_CODE_OUT_OF_SERVICE:
            return "every suitable node is out of service"
        case code.REASON_CODE_TAINTED:
            return "every suitable node in service has a taint that is not tolerated"
    if nearest.by_pods:
        return f"every suitable node is ruled out by {subject}"
    return f"no suitable node has {subject}"


def devices_of(table: Table) -> str:
    """What the cluster has instead. Those that no request for a GPU gets go by their resources."""
    gpus = _listed_skus(table.skus())
    others = filter(is_only_by_name, frozenset().union(*table.labels.present(_extended_of)))
    if not (named := sorted(others)):
        return f"(the cluster's GPUs: {gpus or 'none'})"
    whole = f"the cluster's GPUs: {gpus}; " if gpus else ""
    return f"({whole}ask by resource name for the cluster's {listed(named)})"


@lru_cache(maxsize=64)
def _listed_skus(skus: frozenset[Sku]) -> str:
    return listed(sorted(set(map(str, skus)))) if skus else ""


def _asked_gpus(pod_set: PodSet) -> str:
    alternatives = pod_set.gpus.alternatives if pod_set.gpus else ()
    return listed(list(map(str, alternatives)), "or") if alternatives else ""


def classes_of(node: Node) -> tuple[str, ...]:
    prefix = traits.STORAGE_CLASS
    return tuple([key.removeprefix(prefix) for key in node.labels if key.startswith(prefix)])


def _extended_of(node: Node) -> tuple[str, ...]:
    return tuple([name for name, total in node.allocatable.items() if total and "/" in name])
