"""The domains that plain units ask for, and the parts of that which manifests share."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.demand_pb2 import DemandUnit
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, REASON_CODE_TOPOLOGY
from rackfit_server.adapters.conditions import TOO_LONG
from rackfit_server.model import traits
from rackfit_server.model.constraints import Same, Sliced
from rackfit_server.model.groups import Cluster, has_labels
from rackfit_server.model.labels import EXISTS, Requirement
from rackfit_server.model.rules import IN_SERVICE, Labelled
from rackfit_server.model.topology import key_of, level_of, parts_of
from rackfit_server.model.workloads import Doubt, PodSet
from rackfit_server.words import listed

LEVEL = re.compile(r"([a-z0-9][a-z0-9.-]{0,252}/)?[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
NOT_A_LEVEL = "give a node label's key, such as nvidia.com/gpu.clique"


class Domains(NamedTuple):
    """One unit's. The levels are labels, and empty for none."""

    within: str
    prefer: str
    group: str
    slice_size: int
    slice_within: str

    def widened(self, old: str, new: str) -> "Domains":
        return self._replace(
            within=new if self.within == old else self.within,
            slice_within=new if self.slice_within == old else self.slice_within,
        )


def read_domains(units: Sequence[DemandUnit]) -> dict[int, Domains]:
    """By unit id, for those that ask for any."""
    found, of_group = {}, dict[str, tuple[str, str]]()
    for index, unit in enumerate(units):
        if not (
            unit.within or unit.prefer or unit.domain_group or unit.slice_size or unit.slice_within
        ):
            continue
        within, prefer, sliced = map(str.strip, (unit.within, unit.prefer, unit.slice_within))
        name, size = unit.domain_group, unit.slice_size
        for field, cause in {
            "within": unit.within and not LEVEL.fullmatch(within) and NOT_A_LEVEL,
            "prefer": unit.prefer and not LEVEL.fullmatch(prefer) and NOT_A_LEVEL,
            "slice_within": (unit.slice_within and not LEVEL.fullmatch(sliced) and NOT_A_LEVEL)
            or (size and not sliced and "slices need a label to stay within"),
            "slice_size": (sliced and not size and "say how many replicas a slice has")
            or (size and (unit.replicas or 1) % size and "it must divide the number of replicas"),
            "domain_group": name and _group_fault(name, (within, prefer), of_group),
        }.items():
            if cause:
                raise InvalidRequestError.at(f"demand.units[{index}].{field}", cause)
        group = f"group {name}" if name else f"unit {index}"
        found[index + 1] = Domains(within, prefer, group, size, sliced)
    return found


def with_domains(pod_set: PodSet, asked: Domains, cluster: Cluster, doubts: list[Doubt]) -> PodSet:
    def key(level: str) -> str:
        if has_labels(cluster):
            return level and key_of(level, cluster.terms)
        return traits.NAME if level == traits.HOSTNAME else ""

    ties: list[Same | Sliced] = []
    if within := key(asked.within):
        ties.append(together(within, asked.group))
    if sliced := key(asked.slice_within):
        size = asked.slice_size
        ties.append(in_slices(sliced, f"unit {pod_set.unit}", size, size))
    if len(ties) < bool(asked.within) + bool(asked.slice_within):
        message = "it must stay within a domain, and the cluster's source gives no labels"
        doubts.append(Doubt(REASON_CODE_FACT_UNKNOWN, message, (pod_set.unit,)))
    rules, place, prefer = pod_set.rules, pod_set.rules.index(IN_SERVICE), key(asked.prefer)
    return pod_set._replace(
        rules=(*rules[:place], *(carrying(each.key) for each in ties), *rules[place:]),
        constraints=(*pod_set.constraints, *ties),
        prefers=(together(prefer, asked.group),) if prefer else (),
    )


def together(key: str, group: str) -> Same:
    return Same(REASON_CODE_TOPOLOGY, f"the need for one {noun(key)}", key, group)


def in_slices(key: str, group: str, size: int, whole: int, exclusive: str = "") -> Sliced:
    """`size` of the `whole` slice are of this pod set."""
    place = f"a {noun(key)} of its own" if exclusive else f"one {noun(key)}"
    subject = f"the need for each {whole:,} in {place}"
    return Sliced(REASON_CODE_TOPOLOGY, subject, key, group, size, exclusive)


def carrying(key: str) -> Labelled:
    """Nodes that are in some domain."""
    names = [level_of(part) for part in parts_of(key)]
    subject = f"the label{'s' * (len(names) > 1)} {listed(names)}"
    if " " in names[0]:
        subject = f"a place in {names[0]}"
    return Labelled(REASON_CODE_TOPOLOGY, subject, ((Requirement(key, EXISTS),),))


def noun(key: str) -> str:
    return "node" if key == traits.NAME else level_of(key)


def _group_fault(name: str, levels: tuple[str, str], of_group: dict[str, tuple[str, str]]) -> str:
    if len(name) > limits.TEXT_LENGTH:
        return TOO_LONG
    if not any(levels):
        return "it needs `within` or `prefer`"
    if of_group.setdefault(name, levels) != levels:
        return "the units of a group need the same `within` and `prefer`"
    return ""
