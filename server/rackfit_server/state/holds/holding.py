"""One reservation, and what each of its holds still holds."""

import math
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter

from rackfit_common.copies import clone
from rackfit_common.free.shares import Grant
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1 import reservation_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import Claim
from rackfit_proto.rackfit.v1.reservation_pb2 import BrokenCause, Hold, NodeRules, Reservation
from rackfit_server.adapters.holds import read_pod, read_tolerated
from rackfit_server.model import traits
from rackfit_server.model.labels import Labels
from rackfit_server.model.nodes import CORDON, Node
from rackfit_server.model.resources import PODS
from rackfit_server.model.rules import Tolerating
from rackfit_server.model.terms import Terms
from rackfit_server.state.holds.replicas import Kin, Kinds, Replica
from rackfit_server.state.holds.sizes import (
    Sizes,
    capacities_of,
    chief,
    each_of,
    is_of_shares,
    write_sizes,
)
from rackfit_server.words import listed

Breakage = tuple[BrokenCause.ValueType, str]
"""A cause, and the same in words."""

_NO_RULES = NodeRules()
# A confirmed hold may lack room because of its own workload, which no rule now keeps out.
_EVEN_ONCE_STARTED = pb.BROKEN_CAUSE_NODE_GONE, pb.BROKEN_CAUSE_OUT_OF_SERVICE
_POD_ORDER = attrgetter("unit_id", "pod")


def _put_on_devices(hold: Hold, made: Hold, moved: Sequence[Grant]) -> None:
    replicas, grants = {each.replica for each in moved}, iter(moved)
    for share, placed in zip(hold.shares, made.shares, strict=True):
        grant = next(grants) if share.replica in replicas else Grant.of(placed)
        share.device_id, share.card_id = grant.device, grant.card
    # Beside whole GPUs, it lists only those.
    if made.device_ids and not made.each.gpus:
        hold.device_ids[:] = [each.device_id for each in hold.shares] if moved else made.device_ids


def short_of(what: object, node: str) -> Breakage:
    return pb.BROKEN_CAUSE_NO_ROOM, f"node {node} is now short of {what}"


def pod_step(unit_id: int, pod: str) -> str:
    return f"pod {unit_id} {pod}"


def rise_step(index: int) -> str:
    return f"hold {index}"


def pin_step(pod: str) -> str:
    return f"pin {pod}"


class Holding:
    """`current` changes in place, a hold at a time, so no step costs more in a large one."""

    def __init__(self, stored: Reservation) -> None:
        self.stored = self.current = stored
        self.key = stored.reservation_id
        self.made = stored.create_time.ToNanoseconds()
        self.deadline = 0
        """When it expires, on the monotonic clock."""
        self.version = 0
        """How many steps have changed its holds."""
        self.steps: dict[str, Progress] = {}
        self.earlier_pods = frozenset(stored.earlier_pods)
        self.waiting = len(stored.holds)
        """The holds that have replicas left."""
        self.broken: dict[int, Breakage] = {}
        self.first_seen_use: dict[int, pb.Use] = {}
        """Stands in for `used_before`, which the first release did not store."""
        self._taken: dict[int, Counter[str]] = {}
        self._replicas: dict[tuple[int, bytes], Replica] = {}
        self.replicas, self._kin = self._replicas.values(), Kin(self.key)
        self._sizes = defaultdict[int, Counter[Replica]](Counter)
        self.replica_of: list[Replica] = []
        self.by_card: dict[str, list[int]] = {}
        """The holds that have each id, unless other nodes had it too."""

    @property
    def confirmed(self) -> bool:
        return self.stored.state == pb.RESERVATION_STATE_CONFIRMED

    @property
    def started(self) -> bool:
        return self.confirmed or bool(self._taken)

    def is_for(self, namespace: str) -> bool:
        """Whether a pod of this namespace may take over. Empty matches any."""
        return not (namespace and self.stored.namespaces) or namespace in self.stored.namespaces

    def is_restated_by(self, other: Reservation) -> bool:
        """Whether that is this one renewed or confirmed, and not another of the same id."""
        return self.stored.create_time == other.create_time and self.stored.holds == other.holds

    def restate(self, stored: Reservation) -> None:
        if self.current is self.stored:
            self.current = stored
        else:
            for name in ("expire_time", "confirm_time"):
                self.current.ClearField(name)
                if stored.HasField(name):
                    getattr(self.current, name).CopyFrom(getattr(stored, name))
        self.stored = stored
        for index, breakage in list(self.broken.items()) if self.confirmed else ():
            self.set_broken(index, breakage)

    def left(self, index: int) -> dict[str, int]:
        """What pods have yet to take over from a hold, in all."""
        made, taken = self.stored.holds[index], self._taken.get(index) or Counter[str]()
        each = each_of(made)
        left = {name: max(n * made.replicas - taken[name], 0) for name, n in each.items()}
        replicas = max(-(-left[name] // each[name]) for name in chief(each))
        return {name: min(left[name], replicas * n) for name, n in each.items()} | {PODS: replicas}

    def barred(self, index: int, node: Node, terms: Terms) -> Breakage | None:
        """What keeps a hold's replicas off the node. The first release stored no rules."""
        labels = node.labels
        closed = traits.NOT_READY if traits.DOWN in labels else labels.get(traits.OUT_OF_SERVICE)
        if closed and not (closed == traits.CORDONED and self._passes_cordon(index, terms)):
            return pb.BROKEN_CAUSE_OUT_OF_SERVICE, f"node {node.name} is {closed}"
        for rule in self.replica_of[index].labelled:
            if not rule.allows(node):
                keys = listed(sorted({each.key for term in rule.terms for each in term}))
                cause = f"node {node.name} no longer meets its rule on {keys}"
                return pb.BROKEN_CAUSE_RELABELLED, cause
        tolerating = self._tolerating.get(self.stored.holds[index].unit_id) if node.taints else None
        if tolerating is None or tolerating.allows(node):
            return None
        taint = next(filterfalse(tolerating.covers, node.taints))
        return pb.BROKEN_CAUSE_TAINTED, f"node {node.name} now has the taint {taint}"

    def read_hold(self, index: int) -> None:
        """Once for each, in order, to fill `replicas`, `replica_of` and `by_card`."""
        hold = self.stored.holds[index]
        pod = hold.pod.SerializeToString(deterministic=True) if hold.HasField("pod") else b""
        if (key := (hold.node_rules, pod)) not in self._replicas:
            number = hold.node_rules
            rules = clone(self.stored.node_rules[number - 1]) if number else _NO_RULES
            self._replicas[key] = Replica(self._kin, self.made, read_pod(hold), rules)
        self.replica_of.append(replica := self._replicas[key])
        replica.holds.append(index)
        if replica not in self._sizes[hold.unit_id]:
            self._kin.labels[str(hold.unit_id)].update(replica.pod.labels.items())
        self._sizes[hold.unit_id][replica] += hold.replicas
        for card in () if hold.shared_ids else hold.device_ids:
            self.by_card.setdefault(card, []).append(index)

    def likest(self, unit_id: int, labels: Labels) -> Sequence[Replica]:
        return self._kinds[unit_id].likest(labels) if unit_id in self._kinds else ()

    def on_node(self, unit_id: int, node: str) -> list[int]:
        return self._places.get((unit_id, node), [])

    def elsewhere(self, unit_id: int) -> list[int]:
        """The hold for a pod on some other node, if any: one that is broken, else the last."""
        whole = self._whole.get(unit_id, {})
        if broken := [index for index in self.broken if index in whole]:
            return [max(broken)]
        return [next(reversed(whole))] if whole else []

    def take(self, index: int, sizes: Sizes) -> None:
        self._taken.setdefault(index, Counter()).update(sizes)

    def note_ended(self, claim: Claim) -> None:
        ended = self._own().ended_claims
        place = bisect_left(ended, _POD_ORDER(claim), key=_POD_ORDER)
        if place == len(ended) or _POD_ORDER(ended[place]) != _POD_ORDER(claim):
            ended.insert(place, claim)

    def show(self, index: int) -> Hold:
        """Bring one hold of `current` up to date."""
        self.version += 1
        made, hold, left = self.stored.holds[index], self._own().holds[index], self.left(index)
        rise = self.steps.get(rise_step(index))
        risen = rise.risen if rise else ()
        replicas = 0 if PODS in risen else left[PODS]
        self.waiting += bool(replicas) - bool(hold.replicas)
        hold.replicas, hold.handed_over = replicas, made.replicas - replicas
        each = each_of(made)
        if not (replicas and all(left[name] for name in chief(each))):
            self._whole[made.unit_id].pop(index, None)
        if replicas:
            for share, whole in zip(hold.shares, made.shares, strict=True):
                for capacity, name in capacities_of(whole).items():
                    part = Fraction(left[name], each[name] * replicas) if name in each else 1
                    share.takes[capacity] = math.ceil(whole.takes[capacity] * part)
            each = {name: 0 if name in risen else -(-n // replicas) for name, n in left.items()}
        else:
            self.set_broken(index, None)
        each = {name: size for name, size in each.items() if not is_of_shares(name)}
        write_sizes(each, hold.each, hold.resources)
        return hold

    def as_placed(self, index: int) -> Hold:
        """A hold as it stands, but on the devices that it was given."""
        made, hold = self.stored.holds[index], self.current.holds[index]
        if made.shares and self.current is not self.stored:
            _put_on_devices(hold := clone(hold), made, ())
        return hold

    def show_devices(self, index: int, moved: Sequence[Grant]) -> None:
        """`moved` is the grants of the replicas that it holds, if any is not as it was placed."""
        self.version += 1
        _put_on_devices(self._own().holds[index], self.stored.holds[index], moved)

    def set_broken(self, index: int, breakage: Breakage | None) -> bool:
        """Says whether that is news."""
        if breakage and self.confirmed and breakage[0] not in _EVEN_ONCE_STARTED:
            breakage = None
        if self.broken.get(index) == breakage:
            return False
        if breakage:
            self.broken[index] = breakage
        else:
            del self.broken[index]
        self._own().holds[index].broken = breakage[0] if breakage else pb.BROKEN_CAUSE_UNSPECIFIED
        return True

    def sum_up(self) -> None:
        """Bring the state of `current` up to date."""
        state, cause = self.stored.state, ""
        if not self.waiting and self.stored.holds:
            state = pb.RESERVATION_STATE_HANDED_OVER
        elif self.broken:
            state, (_, cause) = pb.RESERVATION_STATE_BROKEN, self.broken[min(self.broken)]
            cause += f" (1 of {len(self.broken):,} broken holds)" * (len(self.broken) > 1)
        if (state, cause) != (self.current.state, self.current.broken_cause):
            own = self._own()
            own.state, own.broken_cause = state, cause

    def _passes_cordon(self, index: int, terms: Terms) -> bool:
        """Only a manifest's pods can, on Kubernetes, as a DaemonSet's do."""
        if terms.kubernetes is None or self.stored.HasField("group_spec"):
            return False
        tolerating = self._tolerating.get(self.stored.holds[index].unit_id)
        return tolerating is not None and tolerating.covers(CORDON)

    def _own(self) -> Reservation:
        if self.current is self.stored:
            self.current = clone(self.stored)
            self.current.ended_claims.sort(key=_POD_ORDER)
        return self.current

    @cached_property
    def _tolerating(self) -> dict[int, Tolerating]:
        return {unit: read_tolerated(each) for unit, each in self.stored.tolerated.items()}

    @cached_property
    def _kinds(self) -> dict[int, Kinds]:
        return {unit: Kinds(sizes) for unit, sizes in self._sizes.items()}

    @cached_property
    def _places(self) -> dict[tuple[int, str], list[int]]:
        places = defaultdict(list)
        for index, hold in enumerate(self.stored.holds):
            places[hold.unit_id, hold.node].append(index)
        return places

    @cached_property
    def _whole(self) -> dict[int, dict[int, None]]:
        """For each unit, the holds that still have some of each chief resource."""
        # A plain dict would walk past every key that was deleted to find its last.
        whole: dict[int, dict[int, None]] = defaultdict(OrderedDict)
        for index, hold in enumerate(self.stored.holds):
            whole[hold.unit_id][index] = None
        return whole
