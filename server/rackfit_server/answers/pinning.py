"""Choosing each gated pod's node. The choice is stored, so replicas never give a seat twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1.cluster_pb2 import Claim
from rackfit_server.kubernetes.landing import GatedPod, Pods
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.edits import Edit
from rackfit_server.state.holds.holding import Holding, pin_step, pod_step
from rackfit_server.state.holds.replicas import Replica
from rackfit_server.state.holds.sizes import chief, each_of, offered


async def assign(
    clusters: Clusters, name: str, gated: Sequence[GatedPod], pods: Pods
) -> dict[str, str]:
    """Each pod's node, or "" if nothing is held for it. A pod that is left out must wait."""
    by_reservation = defaultdict(list)
    for pod in sorted(gated):
        by_reservation[pod.reservation_id].append(pod)
    holdings = clusters.get(name).reservations.holdings
    gone = await pods.gone(
        {
            pin.claim.pod: pin.pinned
            for key in by_reservation.keys() & holdings.keys()
            for pin in _unbound_pins(holdings[key])
        }
    )
    nodes: dict[str, str] = {}

    async def plan(state: ClusterState) -> Edit:
        edit = Edit()
        nodes.clear()
        for key, waiting in by_reservation.items():
            if not state.reservations.is_live(key):
                nodes.update((pod.uid, "") for pod in waiting)
            elif not state.stale:
                nodes.update(
                    _seat(state, state.reservations.holdings[key], waiting, set(gone), edit)
                )
        return edit

    await clusters.write(name, plan)
    return nodes


def _unbound_pins(holding: Holding) -> list[Progress]:
    pins = (step for step in holding.steps.values() if step.pinned)
    return [pin for pin in pins if pod_step(pin.claim.unit_id, pin.claim.pod) not in holding.steps]


def _seat(
    state: ClusterState,
    holding: Holding,
    pods: Sequence[GatedPod],
    gone: Collection[str],
    edit: Edit,
) -> Iterator[tuple[str, str]]:
    holds, pinned = holding.current.holds, Counter[int]()
    for pin in _unbound_pins(holding):
        if pin.claim.pod in gone:
            edit.progress[holding.key, pin_step(pin.claim.pod)] = None
        else:
            pinned[pin.hold] += 1
    vacant: defaultdict[tuple[int, Replica], list[int]] = defaultdict(list)
    for index in reversed(range(len(holds))):
        if index not in holding.broken:
            kind = holds[index].unit_id, holding.replica_of[index]
            vacant[kind] += [index] * (holds[index].replicas - pinned[index])
    for pod in pods:
        own = (vacant[pod.unit_id, each] for each in holding.likest(pod.unit_id, pod.labels))
        step, seats = holding.steps.get(pin_step(pod.uid)), next(filter(None, own), None)
        if not step and seats and _is_meant(state, holding, seats[-1], pod):
            step = edit.progress[holding.key, pin_step(pod.uid)] = Progress(
                create_time=holding.stored.create_time,
                hold=seats.pop(),
                claim=Claim(unit_id=pod.unit_id, pod=pod.uid),
                pinned=pod.key,
            )
        yield pod.uid, holds[step.hold].node if step and step.hold not in holding.broken else ""


def _is_meant(state: ClusterState, holding: Holding, index: int, pod: GatedPod) -> bool:
    """Whether it would take over from the hold, as a launcher or another team's pod would not."""
    hold, namespace = holding.stored.holds[index], pod.key.partition("/")[0]
    asks = offered(pod.requests, state.nodes[hold.node].supply, chief(each_of(hold)))
    return holding.is_for(namespace) and any(asks.values())
