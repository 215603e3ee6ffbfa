"""Which devices slices give each node, and which of them claims have taken."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from rackfit_proto.rackfit.v1.cluster_pb2 import ClaimableDevice
from rackfit_server.kubernetes.amounts import Exact, amount
from rackfit_server.kubernetes.devices import Description, current, describe, use_of
from rackfit_server.kubernetes.objects.devices import (
    DeviceTaintRule,
    Figure,
    ResourceClaim,
    ResourceSlice,
    Result,
    SliceDevice,
    SliceSpec,
    TaintRuleSpec,
)

_PoolId = tuple[str, str]


DeviceFacts = ResourceSlice | ResourceClaim | DeviceTaintRule
"""As they are pruned."""


class Offered(NamedTuple):
    """A device of one node."""

    listed: ClaimableDevice
    description: Description
    consumes: dict[str, Exact]


class NodeStock(NamedTuple):
    devices: list[Offered]
    counters: dict[str, Exact]
    """What is left of each."""
    doubt: str
    """Why it is not known what claims could have of them, if it is not."""


class Slices:
    def __init__(self) -> None:
        self._slices: dict[_PoolId, dict[str, SliceSpec]] = defaultdict(dict)
        self._results: dict[_PoolId, dict[str, list[Result]]] = defaultdict(dict)
        self._drivers: set[str] = set()
        self._rules: dict[str, TaintRuleSpec] = {}
        self._pools_on: dict[str, Counter[_PoolId]] = defaultdict(Counter)
        self._stocks: dict[str, NodeStock] = {}

    def move(self, key: str, facts: DeviceFacts, present: bool) -> set[str]:
        """Add or remove an object, and name the nodes that it bears on."""
        if isinstance(facts, DeviceTaintRule):
            if present:
                self._rules[key] = facts.spec
            else:
                del self._rules[key]
            nodes = set(self._pools_on)
        elif isinstance(facts, ResourceClaim):
            nodes = self._move_claim(key, facts.taken, present)
        else:
            nodes = self._move_slice(key, facts.spec, present)
        for name in nodes:
            self._stocks.pop(name, None)
        return nodes

    def stock(self, node: str) -> NodeStock | None:
        if node not in self._stocks and node in self._pools_on:
            pools = [self._offer(pool, node) for pool in sorted(self._pools_on[node])]
            self._stocks[node] = NodeStock(
                [device for each in pools for device in each.devices],
                {name: left for each in pools for name, left in each.counters.items()},
                max(each.doubt for each in pools),
            )
        return self._stocks.get(node)

    def claimed_drivers(self, pool: str) -> list[str]:
        """Those that have a pool of this name which claims draw on."""
        return [driver for driver in self._drivers if (driver, pool) in self._results]

    def _move_claim(self, key: str, taken: tuple[Result, ...], present: bool) -> set[str]:
        pools = {(each.driver, each.pool) for each in taken}
        for pool in pools:
            if present:
                self._drivers.add(pool[0])
                self._results[pool][key] = [r for r in taken if (r.driver, r.pool) == pool]
            else:
                _discard(self._results, pool, key)
        # Drivers name a node's own pool after it, which is all there is to go by with no slices.
        return {node for pool in pools for node in (*self._nodes_of(pool), pool[1])}

    def _move_slice(self, key: str, spec: SliceSpec, present: bool) -> set[str]:
        pool = spec.driver, spec.pool.name
        own = {device.node_name for device in spec.devices} - {""}
        if present:
            self._slices[pool][key] = spec
        else:
            _discard(self._slices, pool, key)
        for node in own:
            self._pools_on[node][pool] += 1 if present else -1
            if not self._pools_on[node][pool]:
                _discard(self._pools_on, node, pool)
        return own | self._nodes_of(pool)

    def _nodes_of(self, pool: _PoolId) -> set[str]:
        specs = self._slices.get(pool, {}).values()
        return {device.node_name for spec in specs for device in spec.devices} - {""}

    def _offer(self, pool: _PoolId, node: str) -> NodeStock:
        specs = current([spec for _, spec in sorted(self._slices[pool].items())])
        prefix, listed = "/".join(pool), [device for spec in specs for device in spec.devices]
        users = defaultdict(list)
        for results in self._results.get(pool, {}).values():
            for result in results:
                users[result.device].append(result)
        own = {device.name: device for device in listed if device.node_name == node}
        devices, doubts, rules = [], set(), [rule for _, rule in sorted(self._rules.items())]
        for name, device in own.items():
            about, doubt = describe(specs, device, rules)
            doubts.add(doubt)
            devices.append(_offered(about, device, prefix, users[name]))

        wanted = {name for each in devices for name in each.consumes}
        sets = (each for spec in specs for each in spec.shared_counters)
        left = _counters(prefix, ((each.name, each.counters) for each in sets))
        left = {name: value for name, value in left.items() if name in wanted}
        for device in listed if wanted else ():
            consumed = _consumed(prefix, device)
            if device.node_name != node and not wanted.isdisjoint(consumed):
                doubts.add("its devices share counters with those of other nodes")
            for name in consumed.keys() & left.keys() if users[device.name] else ():
                left[name] -= consumed[name]
        if any(isinstance(n, Fraction) for each in devices for n in each.consumes.values()):
            doubts.add("its devices consume fractions of a counter")
        if len({device.name for device in listed}) < len(listed):
            doubts.add(f"the pool {prefix} lists a device twice")
        return NodeStock(devices, left, max(doubts, default=""))


def _offered(about: Description, device: SliceDevice, pool: str, users: list[Result]) -> Offered:
    kind, consumes, (whole, used) = about.kind(), _consumed(pool, device), use_of(about, users)
    listed = ClaimableDevice(
        id=f"{pool}/{device.name}",
        description=kind.common,
        identity=kind.own,
        taken=whole,
        in_use=bool(users),
        shareable=about.allow_multiple_allocations,
        consumes={name: math.ceil(n) for name, n in consumes.items()},
    )
    for name, capacity in about.capacity.items() if listed.shareable else ():
        left = amount(f"capacity {name}", capacity.value) - used.get(name, 0)
        listed.free[name] = max(math.floor(left), 0)
    return Offered(listed, about, consumes)


def _consumed(pool: str, device: SliceDevice) -> dict[str, Exact]:
    return _counters(pool, ((each.counter_set, each.counters) for each in device.consumes_counters))


def _counters(pool: str, sets: Iterable[tuple[str, dict[str, Figure]]]) -> dict[str, Exact]:
    return {
        f"{pool}/{title}/{name}": amount(f"counter {name}", counter.value)
        for title, counters in sets
        for name, counter in counters.items()
    }


def _discard(index: dict[Any, Any], key: object, item: object) -> None:
    del index[key][item]
    if not index[key]:
        del index[key]
