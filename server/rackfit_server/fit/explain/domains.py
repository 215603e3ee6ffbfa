"""Domains in an answer: those that a placement spans, and the best that a refusal had."""

import numpy as np

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, Reason
from rackfit_server.fit.domains.levels import (
    cluster_levels,
    levels_of,
    may_have_levels,
    weights_of,
    whole_gpus,
)
from rackfit_server.fit.domains.narrowing import sums
from rackfit_server.fit.engine import Decision, decide
from rackfit_server.fit.explain.wording import names_of
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.binding import open_candidates
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.parts.rooms import Rooms
from rackfit_server.fit.problem import problem_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model import traits
from rackfit_server.model.constraints import Constraint, Same, Sliced
from rackfit_server.model.topology import level_of
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.words import listed, plural

_NAMES, _ROOMIEST = 8, 3
# Each takes a look at every node.
_MOST_TIES = 8
_CODES = (code.REASON_CODE_TOPOLOGY, code.REASON_CODE_TOO_FEW_RDMA_NODES)


def add_spans(fit: GroupFit, decision: Decision) -> None:
    supply, sets = decision.supply, decision.pod_sets
    if not may_have_levels(supply, sets):
        return
    weights, labels = weights_of(sets), supply.table.labels
    nodes = sorted({place for which, place, _, _ in decision.rows() if weights[which]})
    for key in levels_of(supply, sets) if nodes else ():
        ids, values = labels.ids(key)[nodes], labels.column(key).values
        names = sorted(values[number] for number in np.unique(ids[ids >= 0]).tolist())
        if names:
            level, unlabelled = _level(key), int((ids < 0).sum())
            fit.spans.add(
                level=level, domains=len(names), names=names[:_NAMES], unlabelled_nodes=unlabelled
            )


def name_domains(reason: Reason, supply: Supply, workload: Workload) -> None:
    """Add to a reason's headline the domain that comes closest, and a level that would do."""
    if reason.code not in _CODES:
        return
    sets = [each for each in workload.pod_sets if each.unit in reason.unit_ids]
    ties = [
        (pod_set, tie)
        for pod_set in sorted(sets, key=lambda each: -each.replicas)
        for tie in pod_set.constraints
        if isinstance(tie, Same | Sliced) and tie.code == reason.code
    ]
    if not ties:
        return
    if reason.code == code.REASON_CODE_TOPOLOGY and not supply.has_label(ties[0][1].key):
        levels = listed([level_of(key) for key in cluster_levels(supply)])
        reason.message += f" (the cluster's levels: {levels})"
        return
    ties = sorted(ties, key=lambda pair: isinstance(pair[1], Sliced))[:_MOST_TIES]
    if not any(_add_shortage(reason, supply, pod_set, tie) for pod_set, tie in ties):
        pod_set, tie = ties[0]
        _add_roomiest(reason, supply, pod_set, tie.key, names_of(workload, [pod_set.unit]))
    if reason.code == code.REASON_CODE_TOPOLOGY:
        for old in dict.fromkeys(tie.key for _, tie in ties):
            if new := next((k for k in wider(supply, old) if _fits(supply, workload, old, k)), ""):
                reason.message += f"; it fits with {_level(new)} in place of {_level(old)}"
                break


def wider(supply: Supply, key: str) -> list[str]:
    """The cluster's levels that divide the nodes less finely, nearest first."""
    size = len(supply.values(key))
    return [each for each in cluster_levels(supply)[::-1] if len(supply.values(each)) < size]


def _add_shortage(reason: Reason, supply: Supply, pod_set: PodSet, tie: Same | Sliced) -> bool:
    """False where this tie leaves the pod set room enough, were it alone."""
    names, rooms = _rooms(supply, pod_set, tie.key)
    if not rooms.any():
        return False
    if isinstance(tie, Same):
        best = int(rooms.argmax())
        if (lacking := pod_set.replicas - int(rooms[best])) <= 0:
            return False
        gpus = lacking * whole_gpus(pod_set)
        reason.message += f": the best is {names[best]}, which lacks room for "
        reason.message += plural(lacking, "replica") + f" ({plural(gpus, 'GPU')})" * bool(gpus)
    else:
        slices, wanted = rooms // tie.size, pod_set.replicas // tie.size
        if (held := int(np.count_nonzero(slices) if tie.exclusive else slices.sum())) >= wanted:
            return False
        reason.message += f": the domains hold {held:,} of {plural(wanted, 'slice')}"
        unused = np.where(slices > 0, 0, rooms) if tie.exclusive else rooms % tie.size
        if not unused.any():
            return True
        best, lacking = int(unused.argmax()), tie.size - int(unused.max())
        more = plural(lacking, "replica")
        reason.message += f", and {names[best]} lacks room for {more} to hold another"
    _set_best(reason, tie.key, names[best], int(rooms[best]), lacking)
    return True


def _add_roomiest(reason: Reason, supply: Supply, pod_set: PodSet, key: str, unit: str) -> None:
    """Where pod sets fall short only together."""
    names, rooms = _rooms(supply, pod_set, key)
    order = np.argsort(-rooms, kind="stable")[: min(np.count_nonzero(rooms), _ROOMIEST)].tolist()
    if order:
        held = listed([f"{rooms[each]:,} in {names[each]}" for each in order])
        reason.message += f": the roomiest have room for {held}, counted in replicas of {unit}"
        _set_best(reason, key, names[order[0]], int(rooms[order[0]]), 0)


def _set_best(reason: Reason, key: str, name: str, room: int, lacking: int) -> None:
    domain = reason.best_domain
    domain.level, domain.name = _level(key), name
    domain.replicas, domain.lacking = min(room, 2**32 - 1), lacking


def _rooms(supply: Supply, pod_set: PodSet, key: str) -> tuple[list[str], Ints]:
    """Each domain's name, and the replicas that it has room for on its best kind of GPU."""
    table = supply.table
    names = table.labels.column(key).values
    rooms = np.zeros(len(names), np.int64)
    if key == traits.NETWORK and len(names) < 2:
        # A cluster's only network is not worth naming.
        return names, rooms
    kept = tuple(each for each in pod_set.constraints if not isinstance(each, Same | Sliced))
    loose = pod_set._replace(constraints=kept)
    # With one replica, no kind of GPU is left out for having too few.
    found = problem_of(supply, [loose._replace(replicas=1)]).candidates(cut=False)
    found[:, at.REPLICAS] = pod_set.replicas
    on = np.zeros(len(found), np.int64)
    spare = open_candidates(table.arrays, problem_of(supply, [loose]).asked, found, on)
    if pod_set.wants:
        devices = Rooms(supply.parts(), pod_set.wants, supply.allowed).bound(pod_set.replicas)
        spare = np.minimum(spare, devices[found[:, at.NODE]])
    domains = table.labels.ids(key)[found[:, at.NODE]] + 1
    for option in np.unique(found[:, at.OPTION]):
        own = spare * (found[:, at.OPTION] == option)
        rooms = np.maximum(rooms, sums(domains, own, len(names) + 1)[1:])
    return names, rooms


def _fits(supply: Supply, workload: Workload, old: str, new: str) -> bool:
    """By quick proofs, as if it asked for one level wherever it asks for the other."""

    def moved(each: Constraint) -> Constraint:
        return (
            each._replace(key=new) if isinstance(each, Same | Sliced) and each.key == old else each
        )

    sets = [s._replace(constraints=tuple(map(moved, s.constraints))) for s in workload.pod_sets]
    return decide(supply, workload._replace(pod_sets=sets)).verdict == code.VERDICT_FITS


def _level(key: str) -> str:
    return {traits.NETWORK: "RDMA network", traits.NAME: traits.HOSTNAME}.get(key) or level_of(key)
