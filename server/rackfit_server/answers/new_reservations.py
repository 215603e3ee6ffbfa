"""A request and its placement, as the reservation that is stored."""

from collections import Counter

from rackfit_common.errors import AlreadyExistsError, LimitError
from rackfit_common.free.cards import cards_held
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.reservation_pb2 import RESERVATION_STATE_HELD, Reservation
from rackfit_proto.rackfit.v1.service_pb2 import ReserveRequest
from rackfit_server.access.callers import CALLER
from rackfit_server.adapters.conditions import read_filter
from rackfit_server.adapters.holds import hold_of, node_rules_of, tolerated_by
from rackfit_server.answers.asks import Ask
from rackfit_server.fit.engine import Decision
from rackfit_server.manifests.volumes.claims import hold_pools
from rackfit_server.model.terms import LEASED_IPS
from rackfit_server.state.holds.rehearsal import WIDE_HOLDS
from rackfit_server.state.reservations import ClusterReservations
from rackfit_server.work.turns import in_turns, next_turn

_KEPT_BYTES, _MOST_PLACEMENTS = 2**21, 10_000
_TOO_LARGE = "a reservation takes at most 10,000 placements and 2 MiB: split the group"


def check_placements(decision: Decision) -> None:
    if len({row[:3] for row in decision.rows()}) > _MOST_PLACEMENTS:
        raise LimitError(_TOO_LARGE)


def check_same(existing: Reservation, request: ReserveRequest, ask: Ask) -> None:
    key, group = existing.reservation_id, ask.groups[0]
    if not CALLER.get().may_change(existing.owner):
        raise AlreadyExistsError(f"reservation {key!r} is another caller's: use another id")
    if (
        existing.group_spec != (group.spec or GroupSpec())
        or existing.request_digest != group.digest
        or existing.tolerations != request.tolerations
        or read_filter(existing.devices) != ask.devices
    ):
        raise AlreadyExistsError(
            f"reservation {key!r} is for another demand: release it first or use another id"
        )


async def new_reservation(
    request: ReserveRequest,
    ask: Ask,
    decision: Decision,
    fit: GroupFit,
    reservations: ClusterReservations,
    ttl: int,
) -> Reservation:
    """One that takes the place of a broken one keeps its owner and its times."""
    group, broken = ask.groups[0], reservations.current.get(request.reservation_id)
    new = Reservation(
        reservation_id=request.reservation_id,
        state=RESERVATION_STATE_HELD,
        group_spec=group.spec,
        tolerations=request.tolerations,
        devices=request.devices if request.HasField("devices") else None,
        fit=fit,
        leased_ips=decision.workload.pools.get(LEASED_IPS, 0),
        request_digest=group.digest,
        owner=broken.owner if broken else CALLER.get().name,
        namespaces=_namespaces(request, decision),
        tolerated={each.unit: tolerated_by(each.rules) for each in decision.pod_sets},
    )
    now = reservations.clock.now()
    new.create_time.FromNanoseconds(now)
    new.expire_time.FromNanoseconds(broken.expire_time.ToNanoseconds() if broken else now + ttl)
    placed: Counter[tuple[int, int]] = Counter()
    for which, place, _, replicas in decision.rows():
        placed[which, place] += replicas
    placements = {(each.unit_id, each.node): each for each in fit.placements}
    holds, earlier = [], Counter[tuple[int, str]]()
    nodes = {place: decision.supply.nodes[place] for _, place in placed}
    rules, charged = _keep_node_rules(new, decision), set[tuple[str, str]]()
    async for (which, place), replicas in in_turns(placed.items()):
        pod_set, node = decision.pod_sets[which], nodes[place]
        where = pod_set.unit, node.name
        holds.append(hold_of(pod_set, node, replicas, placements[where], earlier[where]))
        holds[-1].node_rules = rules[which]
        hold_pools(holds[-1], charged)
        earlier[where] += replicas
    new.holds.extend(sorted(holds, key=lambda hold: hold.unit_id))
    await reservations.note_surroundings(new)
    if new.ByteSize() > _KEPT_BYTES:
        raise LimitError(_TOO_LARGE)
    _check_cap(new, broken, reservations)
    if len(holds) >= WIDE_HOLDS:
        await next_turn()
    return new


def _keep_node_rules(new: Reservation, decision: Decision) -> list[int]:
    """Gives each pod set's number among them. Equal ones with no slices are kept once."""
    numbers, given = {(b"", 0): 0}, []
    for place, pod_set in enumerate(decision.pod_sets):
        rules = node_rules_of(pod_set, decision.supply.terms)
        key = rules.SerializeToString(), place * any(tie.slice_size for tie in rules.ties)
        if key not in numbers:
            numbers[key] = len(numbers)
            new.node_rules.append(rules)
        given.append(numbers[key])
    return given


def _namespaces(request: ReserveRequest, decision: Decision) -> list[str]:
    if request.HasField("kubernetes"):
        return sorted({each.namespace for each in decision.pod_sets})
    return [request.namespace] if request.namespace else []


def _check_cap(
    new: Reservation, replaced: Reservation | None, reservations: ClusterReservations
) -> None:
    caller = CALLER.get()
    if caller.max_gpus is None or caller.name != new.owner:
        return
    held = reservations.totals.gpus_by_owner[caller.name] - (_gpus(replaced) if replaced else 0)
    if (more := _gpus(new)) and held + more > caller.max_gpus:
        raise LimitError(
            f"{caller.name} may hold at most {caller.max_gpus:,} GPUs on a cluster; "
            f"it holds {held:,} here, and this is for {more:,}"
        )


def _gpus(reservation: Reservation) -> int:
    return sum(map(cards_held, reservation.holds))
