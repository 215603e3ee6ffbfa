"""Why a pod set's wants are not met, even with the cluster to itself."""

from typing import NamedTuple

import numpy as np

from rackfit_common.free.shares import CORES, MEMORY
from rackfit_common.quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.explain import wording
from rackfit_server.fit.explain.blame import is_refused, quick_verdict
from rackfit_server.fit.parts.rooms import Rooms
from rackfit_server.fit.supply.columns import Mask
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.cards import Card
from rackfit_server.model.parts import SLOTS, Wants
from rackfit_server.model.resources import PODS
from rackfit_server.model.workloads import PodSet
from rackfit_server.words import listed, plural


class Unmet(NamedTuple):
    code: int
    message: str
    nodes: int = 0
    """The suitable ones that have such devices, but no room for one replica."""
    nearest: str = ""


def unmet_wants(supply: Supply, pod_set: PodSet, fits_without: bool) -> Unmet | None:
    """`fits_without` says whether it fits alone but for its wants."""
    wants, replicas, index = pod_set.wants, pod_set.replicas, supply.parts()
    assert wants
    rooms = Rooms(index, wants, supply.allowed)
    accepted = np.zeros(len(index.node), np.bool_)
    for want in wants.each:
        mine = np.logical_or.reduce([rooms.reading(each).numbers > 0 for each in want.choices])
        if not mine.any() and all(each.count for each in want.choices):
            return _no_such_device(supply, wants._replace(each=(want,)))
        accepted |= mine
    needs = f"needs {listed(list(dict.fromkeys(want.subject for want in wants.each)))}"
    needs += f" for each of {replicas:,} replicas" * (replicas > 1)
    busy = code.REASON_CODE_GPUS_BUSY if wants.gpus else code.REASON_CODE_INSUFFICIENT_RESOURCE
    bound, suitable = rooms.bound(replicas), supply.table.passing(pod_set.rules)
    if not suitable.any():
        return None
    alone = pod_set._replace(constraints=())
    if (room := int(bound[suitable].sum())) < replicas:
        fewer = alone._replace(replicas=room)
        exact = not room or quick_verdict(supply, fewer) == code.VERDICT_FITS
        at_most = "" if exact else "at most "
        message = f"{needs}; there is room for {at_most}{room:,} of {plural(replicas, 'replica')}"
        for end, rule in enumerate(pod_set.rules if bound.sum() >= replicas else (), 1):
            if bound[supply.table.passing(pod_set.rules[:end])].sum() < replicas:
                barred = wording.nodes_barred_by(rule)
                return Unmet(rule.code, f"{message}, and more only on {barred}")
        there = accepted & suitable.take(index.node)
        full = ((index.by_node(there) > 0) & (bound == 0)).nonzero()[0]
        nearest, left = _emptiest(supply, there & (bound == 0).take(index.node))
        if left and (most := int(index.by_node(there & rooms.usable())[full].max(initial=0))):
            left = f". Where there is none, at most {most:,} of a node's devices can take a share"
        return Unmet(busy, message + left, len(full), nearest)
    if not fits_without or not is_refused(supply, alone):
        return None
    if wants.alike and not is_refused(supply, alone._replace(wants=wants._replace(alike=None))):
        return Unmet(code.REASON_CODE_GPUS_MIXED, f"{needs}, all of one kind; no kind has the room")
    if is_refused(supply, alone._replace(requests={PODS: 1})):
        return Unmet(busy, f"{needs}; the devices that are free do not go together so")
    lacks = listed([wording.noun(name) for name, n in pod_set.requests.items() if n], "or")
    stranded = code.REASON_CODE_GPUS_STRANDED if wants.gpus else code.REASON_CODE_FRAGMENTED
    return Unmet(stranded, f"{needs}; devices have the room, but on nodes without the {lacks}")


def _no_such_device(supply: Supply, wants: Wants) -> Unmet:
    (want,) = wants.each
    unfiltered = Rooms(supply.parts(), wants._replace(allowed=None), None)
    if any(unfiltered.reading(each).numbers.any() for each in want.choices):
        message = f"needs {want.subject}; the device filter rules out every suitable GPU"
        return Unmet(code.REASON_CODE_GPUS_FILTERED, message)
    message = f"needs {want.subject}, and no node has such a device"
    if wants.gpus:
        return Unmet(code.REASON_CODE_NO_SUCH_GPU, f"{message} {wording.devices_of(supply.table)}")
    return Unmet(code.REASON_CODE_NO_SUCH_RESOURCE, message)


def _emptiest(supply: Supply, among: Mask) -> tuple[str, str]:
    """The node of the device that has most left, and a sentence on that if it is a shared card."""
    index = supply.parts()
    if not among.any():
        return "", ""
    room = np.where(index.left[SLOTS] > 0, index.left.get(MEMORY, 0), -1)
    best = among.nonzero()[0][room[among].argmax()]
    node = supply.nodes[index.node[best]].name
    part = index.stocks[index.node[best]].parts[index.position[best]]
    if not (isinstance(part.kind, Card) and part.kind.memory and room[best] >= 0):
        return node, ""
    left = f"{approximate_bytes(int(room[best]))} and {dict(part.left)[CORES]}% of its cores"
    emptiest = f"the emptiest card is {part.id} on {node}"
    return node, f". Where there is none, {emptiest}, with {left} left"
