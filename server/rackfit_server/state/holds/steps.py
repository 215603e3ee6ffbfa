"""Taking the steps that a source shows, and those that the store hands back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from rackfit_common import limits
from rackfit_common.copies import clone
from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1.cluster_pb2 import Claim
from rackfit_server.state.edits import NodeEntry, PodClaim
from rackfit_server.state.holds import handover, rises
from rackfit_server.state.holds.holding import Holding, pod_step, rise_step
from rackfit_server.state.holds.index import HoldIndex
from rackfit_server.state.holds.ledger import Ledger
from rackfit_server.state.holds.node_holds import HoldId
from rackfit_server.state.holds.sizes import each_of, granted, is_unstated, stated_claims

Seen = tuple[PodClaim, str]
"""A pod, and its node."""
_HOLDS_AT_ONCE, _STEPS_AT_ONCE = 200, 40


class Steps:
    def __init__(self, hold_index: HoldIndex) -> None:
        self.ledger = Ledger()
        self.others_may_lag = False
        """Whether other servers have this store, and a view of the source that may be older."""
        self.claims: dict[str, dict[str, Seen]] = {}
        """By reservation and step, whether or not there is such a reservation."""
        self.confirming: dict[str, Iterator[HoldId]] = {}
        """By reservation, the holds whose nodes have not been read since it was confirmed."""
        self._hold_index = hold_index

    def note_claims(
        self, before: Mapping[str, NodeEntry | None], after: Iterable[NodeEntry]
    ) -> list[Seen]:
        """Take in some nodes' changes, and give their pods."""
        olds = before.values() if self.claims else ()
        gone = [claim for old in olds if old for claim in old.claims]
        seen = [(claim, entry.supply.name) for entry in after for claim in entry.claims]
        for claim in gone:
            self.claims.get(claim.reservation_id, {}).pop(_step_of(claim), None)
        for claim, name in seen:
            self.claims.setdefault(claim.reservation_id, {})[_step_of(claim)] = claim, name
        for claim in gone:
            key, name = claim.reservation_id, _step_of(claim)
            if not self.claims.get(key):
                self.claims.pop(key, None)
            holding = self._hold_index.holdings.get(key)
            if holding and name not in self.claims.get(key, ()) and self._end(holding, name):
                self.ledger.owe((key, name), 0)
        return seen

    def hand_over(self, seen: Iterable[Seen]) -> None:
        """Pods on their holds' own nodes go first, and then it is known which holds are broken."""
        strays = [each for each in sorted(seen) if not self._take(*each, own_node=True)]
        if strays:
            self._hold_index.judge()
        for each in strays:
            self._take(*each, own_node=False)

    def meet(self, holding: Holding) -> None:
        """Another replica made it, from its own view. Nothing in this one's is its workload yet."""
        seen = self.claims.get(holding.key, {}).values()
        holding.earlier_pods |= {claim.pod for claim, _ in seen if claim.bind_time <= holding.made}
        for hold_id in self._hold_index.unrehearsed(holding):
            if step := self.on_meeting(holding, hold_id.index):
                self._put_rise(holding, step)

    def on_meeting(self, holding: Holding, index: int) -> Progress | None:
        """The step that discounts the use which this server sees, and the hold's maker did not."""
        hold = holding.stored.holds[index]
        entry = self._hold_index.nodes.get(hold.node)
        if holding.confirmed or not (self.others_may_lag and entry):
            return None
        gauge = rises.Gauge(holding, index, entry, self._claimed(entry))
        gauge.discount(dict.fromkeys(each_of(hold), MAX_AMOUNT))
        return gauge.step if gauge.moved else None

    def take_confirmations(self) -> None:
        """As many holds as take one short pass. The others keep holding until a later revision.

        The measure is work and not time, so that replicas of a pushed cluster agree.
        """
        parts = self._hold_index.effects.parts
        most, read = len(parts) + _STEPS_AT_ONCE, 0
        while self.confirming and read < _HOLDS_AT_ONCE and len(parts) < most:
            key, hold_ids = next(iter(self.confirming.items()))
            if hold_id := next(hold_ids, None):
                name = self._hold_index.note_confirmed(hold_id)
                self.gauge(name, None)
                read += len(self._hold_index.by_node[name].holds)
            else:
                del self.confirming[key]

    def gauge(self, name: str, old: NodeEntry | None) -> None:
        """Read a node's use for its holds."""
        on_node, entry = self._hold_index.by_node.get(name), self._hold_index.nodes.get(name)
        if not (on_node and on_node.gauged and entry):
            return
        own = sorted(hold_id for hold_id, hold in on_node.holds.items() if hold.node == name)
        gauges = self._gauges(own, entry)
        earlier = self._gauges(own, old or entry) if self.others_may_lag else [None] * len(own)
        for gauge, before in zip(gauges, earlier, strict=True):
            gauge.fall(before)
        for gauge in rises.settle(gauges):
            self._put_rise(gauge.holding, gauge.step)
            self._owe(gauge.holding, rise_step(gauge.step.hold))
        for hold_id, gauge in zip(own, gauges, strict=True):
            if (
                self.ledger.defers(step := (hold_id.key, rise_step(hold_id.index)))
                and gauge.is_over
            ):
                self.ledger.owe(step, 0)

    def acknowledge(self, key: str, name: str, stored: Progress | None) -> bool:
        """Note what the store now has. True if it may be news to this server."""
        self.ledger.note_saved((key, name), stored is not None)
        holding = self._hold_index.holdings.get(key)
        known = holding.steps.get(name) if holding else None
        if stored is not None and stored == known:
            self.ledger.settle((key, name))
        return stored != known

    def take_stored(self, holding: Holding, name: str, stored: Progress | None) -> None:
        step, known = (holding.key, name), holding.steps.get(name)
        if stored is None:
            if known and known.pinned:
                del holding.steps[name]
            elif known and not self.ledger.owes(step):
                self._owe(holding, name)
        elif stored.create_time != holding.stored.create_time:
            pass  # It outlived an earlier reservation of this id.
        elif stored.pinned:
            holding.steps[name] = stored
        elif stored.HasField("claim"):
            if not known and (taken := handover.retaking(holding, stored)):
                self._put_pod(holding, name, taken)
            in_view = self._hold_index.nodes and not self.others_may_lag
            if stored.ended or (in_view and name not in self.claims.get(holding.key, ())):
                self._end(holding, name)
            if stored.ended or not holding.steps.get(name, stored).ended:
                self.ledger.settle(step)
        elif stored.hold < len(holding.stored.holds):
            merged = clone(known if known and self.ledger.owes(step) else stored)
            merged.risen[:] = sorted({*stored.risen, *(known.risen if known else ())})
            self._put_rise(holding, merged)

    def _take(self, claim: PodClaim, node: str, own_node: bool) -> bool:
        """False if the pod could still take over from a hold elsewhere."""
        holding, name = self._hold_index.holdings.get(claim.reservation_id), _step_of(claim)
        if not holding or name in holding.steps or not handover.may_take(holding, claim):
            return True
        unit, entry = claim.unit_id, self._hold_index.nodes[node]
        among = holding.on_node(unit, node) if own_node else holding.elsewhere(unit)
        among = [index for index in among if holding.current.holds[index].replicas]
        among = handover.likest_first(holding, among, claim, entry.supply)

        @cache
        def others() -> Counter[str]:
            earlier = holding.stored.holds[among[0]].used_before.resources if own_node else {}
            return self._claimed(entry) + Counter(
                {k: n for k, n in earlier.items() if is_unstated(k)}
            )

        offer = handover.offer_of(claim, entry.supply, others)
        pod = Claim(reservation_id=holding.key, unit_id=unit, pod=claim.pod, node=node)
        if taken := handover.taking(holding, among, pod, offer):
            self._put_pod(holding, name, taken)
            self._owe(holding, name)
        return bool(taken)

    def _end(self, holding: Holding, name: str) -> bool:
        step = holding.steps.get(name)
        if step is None or step.ended:
            return False
        holding.steps[name] = ended = clone(step)
        ended.ended = True
        holding.note_ended(ended.claim)
        self._hold_index.effects.parts.add((holding.key, name))
        return True

    def _put_pod(self, holding: Holding, name: str, step: Progress) -> None:
        with self._hold_index.changing(holding, step.hold):
            holding.steps[name] = step
            holding.take(step.hold, step.amounts)

    def _put_rise(self, holding: Holding, step: Progress) -> None:
        with self._hold_index.changing(holding, step.hold):
            holding.steps[rise_step(step.hold)] = step

    def _owe(self, holding: Holding, name: str) -> None:
        """A replica that got the step before its own source shows the use would sell it again."""
        self.ledger.owe((holding.key, name), limits.LAG_SECONDS if self.others_may_lag else 0)

    def _gauges(self, hold_ids: Iterable[HoldId], entry: NodeEntry) -> list[rises.Gauge]:
        holdings, claimed = self._hold_index.holdings, self._claimed(entry)
        return [
            rises.Gauge(holdings[hold_id.key], hold_id.index, entry, claimed)
            for hold_id in hold_ids
        ]

    def _claimed(self, entry: NodeEntry) -> Counter[str]:
        """The use of a node's pods that claim a reservation."""
        claimed = stated_claims(entry)
        for claim in entry.claims:
            holding = self._hold_index.holdings.get(claim.reservation_id)
            if holding and (step := holding.steps.get(_step_of(claim))):
                believed = set(step.amounts)
                if claim.requests:
                    believed = (
                        set(filter(is_unstated, believed)) - granted(claim, entry.supply).keys()
                    )
                claimed.update({name: step.amounts[name] for name in believed})
        return claimed


def _step_of(claim: PodClaim) -> str:
    return pod_step(claim.unit_id, claim.pod)
