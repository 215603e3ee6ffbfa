"""A GroupSpec, checked and read into what the engine needs."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from rackfit._errors import InvalidRequestError
from rackfit._quantities import MAX_AMOUNT
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute
from rackfit_proto.akash.base.resources.v1beta4.resources_pb2 import Endpoint
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec, ResourceUnit
from rackfit_server import limits
from rackfit_server.fit.hosts import CPU_KEYS, TOO_LONG, Selector, Tolerance, cpu_fact
from rackfit_server.fit.terms import LEASED_IPS, Levels, Requirements
from rackfit_server.hardware.skus import Sku, parse_gpu_key

FABRIC_PINS = ("capabilities/rdma/fabric/", "capabilities/gpu-interconnect/fabric/")
LABEL_KEYS = ("rdma_group", "interconnect/group")
RDMA_KEYS = ("rdma", *LABEL_KEYS)
RAM, EPHEMERAL = "ram", ""

_NOTHING: frozenset[str] = frozenset()
_ANY_CPU: frozenset[tuple[str, str]] = frozenset()


class Unit(NamedTuple):
    id: int
    replicas: int
    cpu: int
    memory: int
    gpus: int
    volumes: Sequence[tuple[str, int]]
    """Where each draws from (RAM, EPHEMERAL or a pool's class), and its size."""
    selector: Selector
    label: str
    copy: int = 0
    """Which copy of its group it is in. Copies share no label or network."""

    def committed(self, levels: Levels) -> "Unit":
        """What it takes of a cluster that overcommits."""
        volumes = [
            (source, _divided(size, levels.memory if source == RAM else levels.storage))
            for source, size in self.volumes
        ]
        cpu, memory = _divided(self.cpu, levels.cpu), _divided(self.memory, levels.memory)
        return self._replace(cpu=cpu, memory=memory, volumes=volumes)

    def on_node(self) -> tuple[int, int, int, int, int, int]:
        """One replica's CPU, memory, disk, RDMA units, pods and GPUs."""
        memory, disk = self.memory, 0
        for source, size in self.volumes:
            if source == EPHEMERAL:
                disk += size
            elif source == RAM:
                memory += size
        if memory + disk > MAX_AMOUNT:
            memory, disk = min(memory, MAX_AMOUNT), min(disk, MAX_AMOUNT)
        return self.cpu, memory, disk, self.gpus if self.selector.rdma else 0, 1, self.gpus

    def in_pools(self) -> dict[str, int]:
        """One replica's bytes of each class of persistent storage."""
        sizes = dict.fromkeys(self.selector.classes, 0)
        for source, size in self.volumes:
            if source in sizes:
                sizes[source] = min(sizes[source] + size, MAX_AMOUNT)
        return sizes


class Group(NamedTuple):
    spec: GroupSpec
    units: Sequence[Unit]
    leased_ips: int
    requirements: Requirements | None
    services: Mapping[int, Sequence[str]]
    """The names behind each unit id, where the request has any."""
    overcommitted: bool = False
    """Whether the units' amounts are already divided by a cluster's levels."""

    def committed(self, levels: Levels | None) -> "Group":
        if levels is None or self.overcommitted:
            return self
        units = [unit.committed(levels) for unit in self.units]
        return self._replace(units=units, overcommitted=True)

    def in_pools(self) -> dict[str, int]:
        """What all replicas take of each pool, leased IPs included."""
        totals = {LEASED_IPS: self.leased_ips} if self.leased_ips else {}
        for unit in self.units:
            if unit.selector.classes:
                for name, size in unit.in_pools().items():
                    totals[name] = min(totals.get(name, 0) + size * unit.replicas, MAX_AMOUNT)
        return totals


class _Fault(Exception):
    """A field within a unit, and what is wrong with it."""


def read_group(
    spec: GroupSpec,
    tolerances: tuple[Tolerance, ...] = (),
    services: Mapping[int, Sequence[str]] = {},
    path: str = "group_spec",
) -> Group:
    """Raises InvalidRequestError naming the field, and never widens a bad value to a wildcard."""
    entries = spec.resources[:]
    if not 0 < len(entries) <= limits.UNITS:
        raise InvalidRequestError.at(f"{path}.resources", f"give 1 to {limits.UNITS} units")
    requirements, fabrics = None, _NOTHING
    if spec.HasField("requirements"):
        requirements, fabrics = _read_requirements(spec, path)
    units: list[Unit] = []
    addresses: set[int] = set()
    try:
        for entry in entries:
            unit = _read_unit(entry, fabrics, tolerances, addresses)
            if units:
                _check_beside(unit, units)
            units.append(unit)
    except _Fault as fault:
        field, cause = fault.args
        raise InvalidRequestError.at(f"{path}.resources[{len(units)}].{field}", cause) from None
    return Group(spec, units, len(addresses), requirements, services)


def _read_requirements(spec: GroupSpec, path: str) -> tuple[Requirements | None, frozenset[str]]:
    signed_by = spec.requirements.signed_by
    lists = spec.requirements.attributes, signed_by.all_of, signed_by.any_of
    if max(map(len, lists)) > limits.LIST_ITEMS:
        raise InvalidRequestError.at(f"{path}.requirements", f"give at most {limits.LIST_ITEMS}")
    attributes = tuple([(each.key, each.value) for each in lists[0][:]])
    if any(len(key) + len(value) > limits.TEXT_LENGTH for key, value in attributes):
        raise InvalidRequestError.at(f"{path}.requirements.attributes", TOO_LONG)
    requirements = Requirements(attributes, tuple(lists[1]), tuple(lists[2]))
    fabrics = frozenset(
        key.split("/", 3)[3].lower()
        for key, value in attributes
        if key.startswith(FABRIC_PINS) and _is_true(value) and not key.endswith("/*")
    )
    return requirements if any(requirements) else None, fabrics


def _read_unit(
    entry: ResourceUnit,
    fabrics: frozenset[str],
    tolerances: tuple[Tolerance, ...],
    addresses: set[int],
) -> Unit:
    replicas, resource = entry.count, entry.resource
    if not 0 < replicas <= limits.REPLICAS:
        raise _Fault("count", f"give 1 to {limits.REPLICAS:,} replicas, not {replicas}")
    cpu, gpu = resource.cpu, resource.gpu
    gpus = _amount(gpu.units.val, "resource.gpu.units")
    alternatives, rdma, label = _read_gpu_attributes(gpu.attributes[:])
    if rdma and not gpus:
        raise _Fault("resource.gpu.units", "RDMA needs at least one GPU")
    cpu_facts = _ANY_CPU
    if cpu.attributes:
        if cpu.ByteSize() > limits.TEXT_LENGTH:
            raise _Fault("resource.cpu.attributes", TOO_LONG)
        cpu_facts = frozenset(cpu_fact(a.key, a.value) for a in cpu.attributes if a.key in CPU_KEYS)
    volumes: list[tuple[str, int]] = []
    classes = _NOTHING
    for volume in resource.storage[:]:
        try:
            attributes = volume.attributes
            source = _volume_source(attributes[:]) if attributes else EPHEMERAL
            volumes.append((source, _amount(volume.quantity.val, "quantity")))
        except _Fault as fault:
            field, cause = fault.args
            raise _Fault(f"resource.storage[{len(volumes)}].{field}", cause) from None
        if len(volumes) > limits.LIST_ITEMS:
            raise _Fault("resource.storage", f"give at most {limits.LIST_ITEMS} volumes")
        if source != EPHEMERAL and source != RAM:
            classes |= {source}
    for endpoint in resource.endpoints[:]:
        if endpoint.kind == Endpoint.LEASED_IP:
            addresses.add(endpoint.sequence_number)
    return Unit(
        resource.id,
        replicas,
        _amount(cpu.units.val, "resource.cpu.units"),
        _amount(resource.memory.quantity.val, "resource.memory.quantity"),
        gpus,
        volumes,
        Selector(gpus > 0, alternatives, cpu_facts, classes, rdma, fabrics, tolerances),
        label,
    )


def _check_beside(unit: Unit, earlier: Sequence[Unit]) -> None:
    for other in earlier:
        if other.id == unit.id:
            raise _Fault("resource.id", f"two units have the id {unit.id}")
    if unit.selector.rdma:
        labels = {other.label for other in earlier if other.selector.rdma} | {unit.label}
        if "" in labels and len(labels) > 1:
            raise _Fault("resource.gpu.attributes", "give every RDMA unit an rdma_group, or none")
        if len(labels) > limits.RDMA_GROUPS:
            raise _Fault(
                "resource.gpu.attributes", f"give at most {limits.RDMA_GROUPS} RDMA groups"
            )


def _read_gpu_attributes(attributes: Sequence[Attribute]) -> tuple[tuple[Sku, ...], bool, str]:
    if len(attributes) > limits.LIST_ITEMS:
        raise _Fault("resource.gpu.attributes", f"give at most {limits.LIST_ITEMS}")
    alternatives: tuple[Sku, ...] = ()
    rdma, label = False, ""
    for index, attribute in enumerate(attributes):
        key, value = attribute.key, attribute.value
        try:
            if key == "rdma":
                if value.strip().lower() not in ("true", "false"):
                    raise InvalidRequestError('"rdma" is "true" or "false"')
                rdma = rdma or _is_true(value)
            elif key in LABEL_KEYS:
                if not value or label not in ("", value):
                    raise InvalidRequestError(f"{key!r} needs one name, and not an empty one")
                rdma, label = rdma or key == "interconnect/group", value
            else:
                alternatives += (parse_gpu_key(key),)
                if value != "true" and not _is_true(value):
                    raise InvalidRequestError(f'{key[:140]!r} needs the value "true"')
        except InvalidRequestError as error:
            raise _Fault(f"resource.gpu.attributes[{index}]", str(error)) from None
    if label and not rdma:
        raise _Fault("resource.gpu.attributes", "rdma_group needs rdma=true")
    return alternatives, rdma, label


def _volume_source(attributes: Sequence[Attribute]) -> str:
    given = {attribute.key: attribute.value for attribute in attributes}
    name = given.get("class", "").strip()
    if not _is_true(given.get("persistent", "")):
        return RAM if name == RAM else EPHEMERAL
    if name == RAM:
        raise _Fault("attributes", 'a volume of class "ram" cannot be persistent')
    if not name:
        raise _Fault("attributes", "a persistent volume needs a class")
    if len(name) > limits.TEXT_LENGTH:
        raise _Fault("attributes", TOO_LONG)
    return name


def _amount(digits: bytes, field: str) -> int:
    if digits.isdigit() and len(digits) < 64 and (amount := int(digits)) <= MAX_AMOUNT:
        return amount
    if not digits:
        return 0
    raise _Fault(
        f"{field}.val",
        f"{repr(digits[:40])[1:]} is not a whole number from 0 to 2^63 - 1 "
        "(in JSON, `val` is its digits in base64; `demand` takes plain units)",
    )


def _is_true(value: str) -> bool:
    return value.strip().lower() == "true"


def _divided(amount: int, level: Fraction) -> int:
    return -(-amount * level.denominator // level.numerator)
