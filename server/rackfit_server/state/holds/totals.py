"""What all of a cluster's reservations hold together."""

from collections import Counter
from collections.abc import Hashable
from operator import add
from typing import Any

from rackfit_common.free.amounts import held_amounts
from rackfit_common.free.cards import cards_held
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold
from rackfit_server.model.terms import LEASED_IPS
from rackfit_server.state.holds.holding import Holding


class Totals:
    def __init__(self) -> None:
        self.on_nodes, self.taken_over = held_amounts(()), held_amounts(())
        """What is still held, and what pods have taken over, in the order of `NodeUsage`."""
        self.in_pools: Counter[str] = Counter()
        self.gpus_by_owner: Counter[str] = Counter()

    def count_hold(self, holding: Holding, index: int, sign: int) -> None:
        hold = holding.current.holds[index]
        _move(self.on_nodes, sign, hold)
        if hold.handed_over:
            each = holding.stored.holds[index].each
            _move(self.taken_over, sign, Hold(each=each, replicas=hold.handed_over))
        for name, size in hold.pool_bytes.items():
            add_to(self.in_pools, name, sign * size * hold.replicas)
        add_to(self.gpus_by_owner, holding.stored.owner, sign * cards_held(hold))

    def add(self, other: "Totals") -> None:
        for own, more in (self.on_nodes, other.on_nodes), (self.taken_over, other.taken_over):
            own[:] = map(add, own, more)
        for name, size in other.in_pools.items():
            add_to(self.in_pools, name, size)
        for owner, gpus in other.gpus_by_owner.items():
            add_to(self.gpus_by_owner, owner, gpus)

    def count_shared(self, holding: Holding, sign: int) -> None:
        """What it holds until its last replica has started."""
        if holding.waiting:
            add_to(self.in_pools, LEASED_IPS, sign * holding.stored.leased_ips)


def _move(totals: list[int], sign: int, hold: Hold) -> None:
    for place, amount in enumerate(held_amounts([hold])):
        totals[place] += sign * amount


def add_to(counter: Counter[Any], key: Hashable, more: int) -> None:
    """It keeps no zeros."""
    if total := counter.get(key, 0) + more:
        counter[key] = total
    elif more:
        del counter[key]
