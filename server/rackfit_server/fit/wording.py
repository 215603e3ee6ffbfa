"""The sentences of a refusal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackfit._quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.group import Group, Unit
from rackfit_server.fit.hosts import Host
from rackfit_server.fit.kernel import diagnosis, layout
from rackfit_server.fit.supply import Supply

_NOUNS = ("CPU", "memory", "ephemeral storage", "RDMA units", "pod slots", "GPUs")
_MOST_LISTED = 8

_RULED_OUT: dict[int, str] = {
    code.REASON_CODE_NO_SUCH_GPU: "without such a GPU",
    code.REASON_CODE_GPUS_FILTERED: "with every such GPU filtered out",
    code.REASON_CODE_NO_SUCH_CPU: "with another CPU",
    code.REASON_CODE_NO_NODE_WITH_CLASS: "without the storage class",
    code.REASON_CODE_NO_RDMA: "without RDMA",
    code.REASON_CODE_WRONG_FABRIC: "on another fabric",
    code.REASON_CODE_FABRIC_UNKNOWN: "whose fabric is unknown",
    code.REASON_CODE_OUT_OF_SERVICE: "out of service",
    code.REASON_CODE_TAINTED: "tainted",
    code.REASON_CODE_NOT_REPORTED: "with a needed amount not reported",
}


class Census(NamedTuple):
    """The kernel's census, as laid out in kernel/diagnosis.py."""

    rows: list[list[int]]

    def free(self, index: int) -> int:
        return self.rows[diagnosis.FREE_ROW][index]

    def sum(self, field: int) -> int:
        return self.rows[diagnosis.SUMS_ROW][field]


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], last: str = "and", total: int = 0) -> str:
    shown = list(names[:_MOST_LISTED])
    if (more := (total or len(names)) - len(shown)) > 0:
        shown.append(f"{more:,} more")
    if len(shown) < 2:
        return "".join(shown) or "none"
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}"


def names_of(group: Group, units: Sequence[Unit]) -> str:
    """The units' services, or their ids where the request names none."""
    ids = sorted(unit.id for unit in units)
    return listed([name for each in ids for name in group.services.get(each) or [f"unit {each}"]])


def amount(index: int, value: int) -> str:
    """An amount of one of the resources in kernel/layout.py."""
    if index == layout.CPU:
        cores = f"{value // 1000}.{value % 1000:03}".rstrip("0").rstrip(".")
        return f"{cores} CPU" if cores == "1" else f"{cores} CPUs"
    if index in (layout.MEMORY, layout.DISK):
        return f"{approximate_bytes(value)} of {_NOUNS[index]}"
    return plural(value, _NOUNS[index].removesuffix("s"))


def exclusion(supply: Supply, cause: int, row: list[int]) -> str:
    nodes = row[diagnosis.NODES]
    if cause not in _RULED_OUT:
        index, nearest = cause - diagnosis.LACKS, supply.nodes[row[diagnosis.EXAMPLES]].name
        lack = amount(index, row[diagnosis.LACKING])
        return f"{nodes:,} short of {_NOUNS[index]} (nearest: {nearest} lacks {lack})"
    if cause < code.REASON_CODE_FABRIC_UNKNOWN:
        return f"{nodes:,} {_RULED_OUT[cause]}"
    examples = [supply.nodes[index] for index in row[diagnosis.EXAMPLES :][:nodes]]
    names = listed([node.name for node in examples], total=nodes)
    if cause == code.REASON_CODE_TAINTED:
        names += f": {listed(sorted({t.key for node in examples for t in node.host.taints}))}"
    return f"{nodes:,} {_RULED_OUT[cause]} ({names})"


def headline(supply: Supply, unit: Unit, cause: int, census: Census) -> str:
    if not census.sum(diagnosis.SUITABLE):
        return _no_suitable_node(supply, unit, cause)
    need, replicas = unit.on_node(), unit.replicas
    if cause == code.REASON_CODE_NOT_REPORTED:
        bits = census.sum(diagnosis.NEVER_REPORTED)
        nouns = [noun for index, noun in enumerate(_NOUNS) if bits >> index & 1]
        return f"needs {listed(nouns)}, not reported by any suitable node, so none is on offer"
    room = f"there is room for {census.sum(diagnosis.ROOM)} of {plural(replicas, 'replica')}"
    if diagnosis.LACKS <= cause < code.REASON_CODE_GPUS_BUSY:
        index = cause - diagnosis.LACKS
        total, free = amount(index, need[index] * replicas), amount(index, census.free(index))
        apart = ", but not beside the free GPUs" * (census.free(index) >= need[index] * replicas)
        return f"needs {total}, and suitable nodes have {free} free{apart}; {room}"
    if not unit.gpus:
        shape = listed([amount(index, value) for index, value in enumerate(need[:3]) if value])
        return f"needs {shape} a replica; enough is free in total, but split across nodes: {room}"

    kinds = f" ({_asked_gpus(unit)})" if unit.selector.alternatives else ""
    wanted = f"needs {plural(unit.gpus, 'GPU')}{kinds}"
    if replicas > 1:
        wanted += f" for each of {replicas:,} replicas"
    free_gpus, installed = census.free(layout.GPUS), census.sum(diagnosis.INSTALLED)
    filtered = " that the device filter allows" if supply.devices else ""
    match cause:
        case code.REASON_CODE_TOO_FEW_GPUS:
            return f"{wanted}; suitable nodes have only {installed:,}{filtered}, {free_gpus:,} free"
        case code.REASON_CODE_OUT_OF_SERVICE | code.REASON_CODE_TAINTED:
            closed = census.sum(diagnosis.CLOSED_GPUS)
            return f"{wanted}; {free_gpus:,} are free, and {closed:,} are out of service or tainted"
        case code.REASON_CODE_GPUS_BUSY if free_gpus:
            return (
                f"{wanted}; only {free_gpus:,} of the {installed:,} in service{filtered} are free"
            )
        case code.REASON_CODE_GPUS_BUSY:
            return f"{wanted}; none is free: those in service{filtered} are all busy or unhealthy"
        case code.REASON_CODE_GPUS_MIXED:
            most = census.sum(diagnosis.SKU_FREE)
            return (
                f"{wanted}, all of one kind; {free_gpus:,} are free, but at most {most:,} of a kind"
            )
        case code.REASON_CODE_FRAGMENTED:
            most = census.sum(diagnosis.LARGEST)
            return (
                f"{wanted}; {free_gpus:,} are free, but split across nodes or shared cards, "
                f"with at most {most:,} for one replica: {room}"
            )
        case code.REASON_CODE_TOO_FEW_RDMA_NODES:
            where = "distinct nodes of one RDMA network" if unit.label else "one RDMA network"
            most = census.sum(diagnosis.NETWORK_ROOM)
            return f"{wanted} on {where}; the best network has the GPUs for {most:,}"
    lacks = "the CPU, memory, disk or pod slots"
    return f"{wanted}; {free_gpus:,} are free, but stranded without {lacks}: {room}"


def _no_suitable_node(supply: Supply, unit: Unit, cause: int) -> str:
    selector = unit.selector
    match cause:
        case code.REASON_CODE_NO_NODES:
            return "the cluster has no nodes"
        case code.REASON_CODE_NO_SUCH_GPU:
            present = sorted(map(str, {sku for host in hosts_of(supply) for sku in host.skus}))
            asked = (
                f"no node has {_asked_gpus(unit)}" if selector.alternatives else "no node has a GPU"
            )
            return f"{asked} (the cluster's GPUs: {listed(present)})"
        case code.REASON_CODE_GPUS_FILTERED:
            return "the device filter rules out every suitable GPU"
        case code.REASON_CODE_NO_SUCH_CPU:
            asked = listed([f"{key} {value}" for key, value in sorted(selector.cpu)])
            return f"no suitable node has a CPU with {asked}"
        case code.REASON_CODE_NO_NODE_WITH_CLASS:
            present = sorted({name for host in hosts_of(supply) for name in host.classes})
            asked = listed(sorted(selector.classes))
            others = f"the nodes' classes: {listed(present)}"
            return f"no suitable node has storage class {asked} ({others})"
        case code.REASON_CODE_NO_RDMA:
            return "no suitable node is on an RDMA network"
        case code.REASON_CODE_WRONG_FABRIC:
            present = sorted({h.network.fabric for h in hosts_of(supply) if h.network} - {""})
            asked = listed(sorted(selector.fabrics))
            return f"no suitable node is on {asked} (the cluster's fabrics: {listed(present)})"
        case code.REASON_CODE_FABRIC_UNKNOWN:
            return f"pinned to {listed(sorted(selector.fabrics))}, but the nodes' fabric is unknown"
        case code.REASON_CODE_OUT_OF_SERVICE:
            return "every suitable node is out of service"
    return "every suitable node in service has a taint that is not tolerated"


def _asked_gpus(unit: Unit) -> str:
    return listed([str(sku) for sku in unit.selector.alternatives], "or")


def hosts_of(supply: Supply) -> Iterator[Host]:
    counts = np.bincount(supply.columns[layout.HOST, : len(supply.nodes)])
    values = supply.traits.values
    return (
        host for number in counts.nonzero()[0].tolist() if isinstance(host := values[number], Host)
    )
