"""A slice's device as selectors, constraints and tolerations see it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec.structs import asdict, replace

from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading.values import quantity
from rackfit_server.kubernetes.amounts import Exact, amount
from rackfit_server.kubernetes.objects.devices import (
    Attribute,
    Capacity,
    Figure,
    Reach,
    RequestPolicy,
    Result,
    SliceDevice,
    SliceSpec,
    TaintRuleSpec,
)
from rackfit_server.kubernetes.objects.meta import Part
from rackfit_server.kubernetes.objects.nodes import Taint
from rackfit_server.model.claimable import Described

IDENTITY = frozenset(
    ["uuid", "parentUUID", "pciBusID", "pciAddr", "pciAddress", "minor", "index", "mac"]
)
"""Attributes that differ between devices of one model. Any other may, at a cost in speed."""
_EFFECTS = ("NoSchedule", "NoExecute")
"""Those that keep claims off a device."""


class Description(Part, frozen=True):
    driver: str = ""
    attributes: dict[str, Attribute] = msgspec.field(default_factory=dict)
    capacity: dict[str, Capacity] = msgspec.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    pool_incomplete: bool = False

    def qualified(self, key: str) -> tuple[str, str]:
        """A name with no domain is in the driver's."""
        domain, _, name = key.rpartition("/")
        return domain or self.driver, name

    def attribute(self, key: str) -> Attribute | None:
        domain, name = self.qualified(key)
        found = self.attributes.get(f"{domain}/{name}")
        return found or (self.attributes.get(name) if domain == self.driver else None)

    def text(self, *keys: str) -> str:
        """The first of these attributes that is a string."""
        return next((a.string for a in map(self.attribute, keys) if a and a.string), "")

    def kind(self) -> Described:
        own = {k: v for k, v in self.attributes.items() if self.qualified(k)[1] in IDENTITY}
        rest = {key: value for key, value in self.attributes.items() if key not in own}
        return Described(_json(replace(self, attributes=rest)), _json(own) if own else "")


def describe(
    pool: Sequence[SliceSpec], device: SliceDevice, rules: Iterable[TaintRuleSpec]
) -> tuple[Description, str]:
    """`pool` is its current slices. Also gives what is not known of the device, if anything."""
    driver, taints, doubt = pool[0].driver, list(device.taints), ""
    names = driver, pool[0].pool.name, device.name
    for rule in rules:
        picks = rule.device_selector
        wanted = (picks.driver, picks.pool, picks.device) if picks else ()
        if picks and all(a in ("", b) for a, b in zip(wanted, names, strict=True)):
            if picks.device_class_name or picks.selectors:
                doubt = "a DeviceTaintRule picks devices by class or by selector"
            else:
                taints.append(rule.taint)
    return Description(
        driver,
        device.attributes,
        device.capacity,
        tuple(each for each in taints if each.effect in _EFFECTS),
        device.allow_multiple_allocations,
        len(pool) != pool[0].pool.resource_slice_count,
    ), doubt


def described(kind: Described) -> Description:
    """Raises msgspec.MsgspecError for text that `Description.kind` did not write."""
    common = _common(kind.common)
    if not kind.own:
        return common
    own = msgspec.json.decode(kind.own, type=dict[str, Attribute])
    return replace(common, attributes=common.attributes | own)


def is_incomplete(common: str) -> bool:
    """Whether slices are missing from the pool of a device of this description."""
    with suppress(msgspec.MsgspecError):
        return _common(common).pool_incomplete
    return False


def use_of(device: Description, users: Sequence[Result]) -> tuple[bool, dict[str, Exact]]:
    """Whether one of the claims has all of it, and what they take of each capacity."""
    shares = all(each.share_id or each.consumed_capacity for each in users)
    return bool(users) and not (shares and device.allow_multiple_allocations), consumed_by(users)


def consumed_by(users: Sequence[Result]) -> dict[str, Exact]:
    used: dict[str, Exact] = {}
    for result in users:
        for name, text in result.consumed_capacity.items():
            used[name] = used.get(name, 0) + amount(f"capacity {name}", text)
    return used


def flattened(spec: SliceSpec) -> SliceSpec:
    """As v1 has it, with each device's reach in the device, and quantities as Kubernetes has them.

    Raises InvalidRequestError.
    """
    devices = []
    for index, device in enumerate(spec.devices):
        if device.basic:
            device = SliceDevice(name=device.name, **asdict(device.basic))
        reach = spec if spec.node_name or spec.node_selector or spec.all_nodes else device
        if not (device.name and (reach.node_name or reach.node_selector or reach.all_nodes)):
            cause = "a device needs a name, and it or its slice nodeName, nodeSelector or allNodes"
            raise InvalidRequestError.at(f"spec.devices[{index}]", cause)
        capacity = {name: _tidied(name, each) for name, each in device.capacity.items()}
        devices.append(replace(device, capacity=capacity, **asdict(_simplest(reach))))
        for each in device.consumes_counters:
            _check_counters(each.counters)
    for counter_set in spec.shared_counters:
        _check_counters(counter_set.counters)
    if not (spec.driver and spec.pool.name):
        raise InvalidRequestError.at("spec", "a slice needs a driver and pool.name")
    return replace(spec, devices=tuple(devices), **asdict(Reach()))


def current(specs: Sequence[SliceSpec]) -> list[SliceSpec]:
    """Of one pool's slices, those of its latest generation."""
    latest = max((each.pool.generation for each in specs), default=0)
    return [each for each in specs if each.pool.generation == latest]


def _simplest(reach: Reach) -> Reach:
    """A selector of one node's name is that name."""
    terms = reach.node_selector.node_selector_terms if reach.node_selector else ()
    if len(terms) == 1 and not terms[0].match_expressions and len(terms[0].match_fields) == 1:
        (field,) = terms[0].match_fields
        if field.operator == "In" and len(field.values) == 1:
            return Reach(field.values[0])
    return Reach(reach.node_name, reach.node_selector, reach.all_nodes)


def _check_counters(counters: dict[str, Figure]) -> None:
    for name, each in counters.items():
        amount(f"counter {name}", each.value)


def _tidied(name: str, capacity: Capacity) -> Capacity:
    def tidy(text: str) -> str:
        amount(f"capacity {name}", text)
        return quantity(text)

    if policy := capacity.request_policy:
        if span := policy.valid_range:
            span = replace(span, **{key: tidy(text) for key, text in asdict(span).items() if text})
        default = policy.default and tidy(policy.default)
        policy = RequestPolicy(default, tuple(map(tidy, policy.valid_values)), span)
    return Capacity(tidy(capacity.value), policy)


@lru_cache(maxsize=1024)
def _common(json: str) -> Description:
    return msgspec.json.decode(json, type=Description)


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()
