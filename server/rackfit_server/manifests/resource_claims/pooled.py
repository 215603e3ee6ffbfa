"""Devices that several nodes reach. They belong to no node, so they are counted and not named."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rackfit_common.free.amounts import UNLIMITED
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_RESOURCE_CLAIM
from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.devices import current, describe, use_of
from rackfit_server.kubernetes.objects import DeviceTaintRule, ResourceClaim, ResourceSlice
from rackfit_server.kubernetes.objects.devices import Result
from rackfit_server.kubernetes.selectors import EVERYWHERE, Terms, terms_of
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.model import traits
from rackfit_server.model.claimable import Described, capacity_name
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.labels import NOT_IN, Requirement
from rackfit_server.model.parts import SLOTS, Pairs
from rackfit_server.model.rules import Labelled

# A held pod carries this trait, so its spelling and its value are part of the store's format.
_TAKES = "takes pooled devices "
"""Followed by a digest of the request. Its value is how many."""
_MOST_REACHES = 64

Match = tuple["Pooled", Pairs]


class Pooled(NamedTuple):
    id: str
    kind: Described
    reach: Terms
    left: Pairs
    binds: bool
    """Whether a claim that gets it is tied to one node."""
    simple: bool
    """Whether nothing but `left` limits it."""

    def room(self, takes: Pairs) -> int:
        """For how many such users."""
        left = dict(self.left)
        return min((left[name] // n for name, n in takes if n), default=UNLIMITED)


class _DevicePool(NamedTuple):
    """The devices of one reach that a request matches."""

    reach: Terms
    matches: frozenset[tuple[str, Pairs]]
    room: int
    places: frozenset[int]


class _Drawn(NamedTuple):
    """What a question's requests take of one of those."""

    subject: str
    traits: set[str]
    takers: Counter[Draft]


def pooled_devices(context: Context) -> list[Pooled]:
    pools = defaultdict(list)
    for _, each in sorted(context.existing(ResourceSlice).items()):
        pools[each.spec.driver, each.spec.pool.name].append(each.spec)
    rules = [each.spec for each in context.existing(DeviceTaintRule).values()]
    users = context.index(ResourceClaim, _users) if pools else {}
    found = []
    for (driver, pool), specs in pools.items():
        specs = current(specs)
        for device in (device for spec in specs for device in spec.devices):
            about, doubt = describe(specs, device, rules)
            whole, used = use_of(about, users.get((driver, pool, device.name), ()))
            shareable = about.allow_multiple_allocations
            left = [(SLOTS, 0 if whole else UNLIMITED if shareable else 1)]
            for name, size in about.capacity.items() if shareable else ():
                free = amount("capacity", size.value) - used.get(name, 0)
                left.append((capacity_name(name), max(int(free), 0)))
            reach = terms_of(device.node_selector) if device.node_selector else EVERYWHERE
            simple = not (doubt or device.consumes_counters)
            name = f"{driver}/{pool}/{device.name}"
            found.append(
                Pooled(name, about.kind(), reach, tuple(left), device.binds_to_node, simple)
            )
    return found


class Ledger:
    """What one question's requests take of such devices."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._drawn: dict[_DevicePool, _Drawn] = {}

    def device_pools(self, matches: Sequence[Match], count: int) -> list[_DevicePool] | None:
        """None where counting would not be exact."""
        by_reach: dict[Terms, list[Match]] = defaultdict(list)
        for device, takes in matches:
            by_reach[device.reach].append((device, takes))
            if not device.simple or (count > 1 and dict(device.left)[SLOTS] > 1):
                return None
        if len(by_reach) > _MOST_REACHES:
            return None
        device_pools = [
            _DevicePool(
                reach,
                frozenset((device.id, takes) for device, takes in some),
                min(sum(device.room(takes) for device, takes in some), UNLIMITED),
                frozenset(self._context.cluster.select([reaching([reach], "")])),
            )
            for reach, some in by_reach.items()
        ]
        reached = [place for each in device_pools for place in each.places]
        return device_pools if len(set(reached)) == len(reached) else None

    def take(
        self, draft: Draft, device_pools: list[_DevicePool], count: int, digest: str, subject: str
    ) -> None:
        trait = _TAKES + digest
        draft.labels[trait] = str(int(draft.labels.get(trait, 0)) + count)
        for device_pool in device_pools:
            drawn = self._drawn.setdefault(device_pool, _Drawn(subject, set(), Counter()))
            drawn.traits.add(trait)
            drawn.takers[draft] += count

    def close(self) -> None:
        """Add the constraints, now that every request is known."""
        held = list(self._context.cluster.held()) if self._drawn else []
        for number, (device_pool, (subject, own, takers)) in enumerate(self._drawn.items()):
            group = f"pooled devices {number}"
            units = tuple(sorted({draft.unit for draft in takers}))
            taken: Counter[bool] = Counter()
            for place, pod in held:
                for key, value in pod.labels.items() if place in device_pool.places else ():
                    if key.startswith(_TAKES):
                        taken[key in own] += int(value) * pod.replicas
            room = max(device_pool.room - taken[True], 0)
            limit = AtMost(REASON_CODE_RESOURCE_CLAIM, subject, traits.CLUSTER, group, room)
            if device_pool.reach != EVERYWHERE:
                names = frozenset(self._context.cluster.nodes[n].name for n in device_pool.places)
                limit = limit._replace(unless=((Requirement(traits.NAME, NOT_IN, names),),))
            need = sum(draft.pods * takes for draft, takes in takers.items())
            for draft, takes in takers.items() if device_pool.room < UNLIMITED else ():
                draft.constraints.append(limit._replace(takes=takes))
            if self._overlaps(device_pool) or (taken[False] and need > room - taken[False]):
                message = f"other requests or reservations may want {subject} too"
                self._context.unknown_rule(message, units)

    def _overlaps(self, device_pool: _DevicePool) -> bool:
        ids = {name for name, _ in device_pool.matches}
        others = (each for each in self._drawn if each != device_pool)
        return any(name in ids for each in others for name, _ in each.matches)


def reaching(reaches: Sequence[Terms], subject: str) -> Labelled:
    terms = dict.fromkeys(term for reach in reaches for term in reach)
    return Labelled(REASON_CODE_RESOURCE_CLAIM, subject, tuple(terms))


def _users(claims: Mapping[str, ResourceClaim]) -> Mapping[tuple[str, str, str], list[Result]]:
    found = defaultdict(list)
    for claim in claims.values():
        for each in claim.taken:
            found[each.driver, each.pool, each.device].append(each)
    return dict(found)
