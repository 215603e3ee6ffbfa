"""Checking a GroupSpec, and reading it into pod sets."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.free.skus import SEGMENTS
from rackfit_common.quantities import MAX_AMOUNT
from rackfit_common.reading.keys import fold, unknown_key
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute
from rackfit_proto.akash.base.resources.v1beta4.resources_pb2 import GPU, Endpoint, Storage
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec, ResourceUnit
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.adapters.conditions import TOO_LONG
from rackfit_server.adapters.nodes import CPU_KEYS, cpu_fact
from rackfit_server.hardware.rdma import fabric_named
from rackfit_server.hardware.skus import Sku, parse_gpu_key
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost, Constraint, Same
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.labels import ABSENT, EXISTS, IN, Requirement
from rackfit_server.model.resources import CPU, DISK, GPUS, MEMORY, PODS, RDMA
from rackfit_server.model.rules import IN_SERVICE, Labelled, Rule, Tolerating, Toleration
from rackfit_server.model.terms import LEASED_IPS, Requirements
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.words import listed

FABRIC_PINS = ("capabilities/rdma/fabric/", "capabilities/gpu-interconnect/fabric/")
LABEL_KEYS = ("rdma_group", "interconnect/group")
RDMA_KEYS = ("rdma", *LABEL_KEYS)
RAM, EPHEMERAL = "ram", ""

Volumes = Sequence[tuple[str, int]]
"""Where each draws from (RAM, EPHEMERAL or a pool's class), and its size."""
Sizes = tuple[int, int, Volumes]
"""A replica's CPU, memory and volumes, as asked."""
CpuFacts = frozenset[tuple[str, str]]
ANY_CPU: CpuFacts = frozenset()
AMD64: CpuFacts = frozenset([("arch", "amd64")])

_CACHED_BYTES = 1024
_NOTHING: frozenset[str] = frozenset()


class _Fault(Exception):
    """A field within a unit, and what is wrong with it."""


def read_spec(
    spec: GroupSpec,
    tolerations: tuple[Toleration, ...],
    names: Mapping[int, Sequence[str]],
    path: str,
    usual_cpu: CpuFacts,
) -> tuple[Workload, list[Sizes]]:
    """Raises InvalidRequestError naming the field, and never widens a bad value to a wildcard.

    `usual_cpu` is for units that name no architecture.
    """
    entries = spec.resources[:]
    if not 0 < len(entries) <= limits.UNITS:
        raise InvalidRequestError.at(f"{path}.resources", f"give 1 to {limits.UNITS} units")
    requirements, fabrics = None, _NOTHING
    if spec.HasField("requirements"):
        requirements, fabrics = _read_requirements(spec, path)
    units: list[PodSet] = []
    sizes: list[Sizes] = []
    addresses: set[int] = set()
    try:
        for entry in entries:
            unit = _read_unit(entry, usual_cpu, fabrics, tolerations, addresses, sizes)
            if units:
                _check_beside(unit, units)
            units.append(unit)
    except _Fault as fault:
        field, cause = fault.args
        raise InvalidRequestError.at(f"{path}.resources[{len(units)}].{field}", cause) from None
    pools = {LEASED_IPS: len(addresses)} if addresses else {}
    return Workload(spec.name, units, names, pools, requirements), sizes


def draws(cpu: int, memory: int, volumes: Volumes) -> tuple[dict[str, int], dict[str, int]]:
    """What one replica takes of its node, and of each pool."""
    disk = 0
    pools: dict[str, int] = {}
    for source, size in volumes:
        if source == EPHEMERAL:
            disk += size
        elif source == RAM:
            memory += size
        else:
            pools[source] = min(pools.get(source, 0) + size, MAX_AMOUNT)
    if memory + disk > MAX_AMOUNT:
        memory, disk = min(memory, MAX_AMOUNT), min(disk, MAX_AMOUNT)
    return {CPU: cpu, MEMORY: memory, DISK: disk, PODS: 1}, pools


def _read_requirements(spec: GroupSpec, path: str) -> tuple[Requirements | None, frozenset[str]]:
    given = spec.requirements
    signed_by = given.signed_by
    lists = given.attributes, signed_by.all_of, signed_by.any_of
    if max(map(len, lists)) > limits.LIST_ITEMS:
        raise InvalidRequestError.at(f"{path}.requirements", f"give at most {limits.LIST_ITEMS}")
    attributes, fabrics = [], []
    for each in lists[0][:]:
        key, value = each.key, each.value
        if len(key) + len(value) > limits.TEXT_LENGTH:
            raise InvalidRequestError.at(f"{path}.requirements.attributes", TOO_LONG)
        if key.startswith(FABRIC_PINS) and _is_true(value) and not key.endswith("/*"):
            fabrics.append(fabric_named(key.split("/", 3)[3]))
        attributes.append((key, value))
    requirements = Requirements(tuple(attributes), tuple(lists[1][:]), tuple(lists[2][:]))
    return requirements if any(requirements) else None, frozenset(fabrics)


def _read_unit(
    entry: ResourceUnit,
    usual_cpu: CpuFacts,
    fabrics: frozenset[str],
    tolerations: tuple[Toleration, ...],
    addresses: set[int],
    sizes: list[Sizes],
) -> PodSet:
    replicas, resource = entry.count, entry.resource
    if not 0 < replicas <= limits.REPLICAS:
        raise _Fault("count", f"give 1 to {limits.REPLICAS:,} replicas, not {replicas}")
    cpu, gpu = resource.cpu, resource.gpu.SerializeToString()
    cards, peers = (_read_gpu if len(gpu) < _CACHED_BYTES else _read_gpu.__wrapped__)(gpu)
    cpu_facts = usual_cpu
    if cpu.attributes:
        if cpu.ByteSize() > limits.TEXT_LENGTH:
            raise _Fault("resource.cpu.attributes", TOO_LONG)
        _check_spelling("resource.cpu.attributes", cpu.attributes, CPU_KEYS)
        cpu_facts = frozenset(cpu_fact(a.key, a.value) for a in cpu.attributes if a.key in CPU_KEYS)
        if "arch" not in dict(cpu_facts):
            cpu_facts |= usual_cpu
    volumes: list[tuple[str, int]] = []
    storage = resource.storage[:]
    if len(storage) > limits.LIST_ITEMS:
        raise _Fault("resource.storage", f"give at most {limits.LIST_ITEMS} volumes")
    for volume in storage:
        encoded = volume.SerializeToString()
        read = _read_volume if len(encoded) < _CACHED_BYTES else _read_volume.__wrapped__
        try:
            volumes.append(read(encoded))
        except _Fault as fault:
            field, cause = fault.args
            raise _Fault(f"resource.storage[{len(volumes)}].{field}", cause) from None
    for endpoint in resource.endpoints[:]:
        if endpoint.kind == Endpoint.LEASED_IP:
            addresses.add(endpoint.sequence_number)
    millicores = _amount(cpu.units.val, "resource.cpu.units")
    memory = _amount(resource.memory.quantity.val, "resource.memory.quantity")
    sizes.append((millicores, memory, volumes))
    requests, pools = draws(millicores, memory, volumes)
    classes = frozenset(pools) if pools else _NOTHING
    rules = _rules(cards is not None, cpu_facts, classes, fabrics if peers else None)
    if tolerations:
        rules = (*rules[:-1], _tolerating(cards is not None, bool(peers), tolerations))
    if cards and peers:
        requests[RDMA] = cards.each
    return PodSet(resource.id, replicas, requests, rules, peers, cards, pools)


@lru_cache(maxsize=1024)
def _read_gpu(encoded: bytes) -> tuple[DeviceRequest | None, tuple[Constraint, ...]]:
    """The cards, and the constraints of RDMA. All requests together use few such parts."""
    gpu = GPU.FromString(encoded)
    gpus = _amount(gpu.units.val, "resource.gpu.units")
    alternatives, rdma, label = _read_gpu_attributes(gpu.attributes[:])
    if rdma and not gpus:
        raise _Fault("resource.gpu.units", "RDMA needs at least one GPU")
    return DeviceRequest(gpus, alternatives) if gpus else None, _peers(label) if rdma else ()


@lru_cache(maxsize=256)
def _rules(
    gpu: bool,
    cpu: CpuFacts,
    classes: frozenset[str],
    fabrics: frozenset[str] | None,
) -> tuple[Rule, ...]:
    """`fabrics` is None for a unit with no RDMA. The last rule is the one on taints."""

    def having(cause: int, subject: str, *keys: str) -> Labelled:
        return Labelled(cause, subject, (tuple(Requirement(key, EXISTS) for key in keys),))

    rules: list[Rule] = []
    if cpu:
        subject = f"a CPU with {listed([f'{key} {value}' for key, value in sorted(cpu)])}"
        rules.append(having(code.REASON_CODE_NO_SUCH_CPU, subject, traits.cpu(cpu)))
    if classes:
        keys = [traits.STORAGE_CLASS + name for name in sorted(classes)]
        subject = f"storage class {listed(sorted(classes))}"
        rules.append(having(code.REASON_CODE_NO_NODE_WITH_CLASS, subject, *keys))
    if fabrics is not None:
        rules.append(having(code.REASON_CODE_NO_RDMA, "RDMA", traits.NETWORK))
    if fabrics:
        subject = listed(sorted(fabrics))
        pinned = tuple(Requirement(traits.FABRIC, IN, frozenset([name])) for name in fabrics)
        unknown = (Requirement(traits.FABRIC, ABSENT),)
        rules.append(Labelled(code.REASON_CODE_WRONG_FABRIC, subject, (pinned, unknown)))
        rules.append(having(code.REASON_CODE_FABRIC_UNKNOWN, subject, traits.FABRIC))
    return (*rules, IN_SERVICE, _tolerating(gpu, fabrics is not None, ()))


def _tolerating(gpu: bool, rdma: bool, given: tuple[Toleration, ...]) -> Tolerating:
    used = [GPUS] * gpu + [RDMA] * rdma
    return Tolerating((*(Toleration("", guards=resource) for resource in used), *given))


def _peers(label: str) -> tuple[Constraint, ...]:
    cause = code.REASON_CODE_TOO_FEW_RDMA_NODES
    network = Same(cause, "the need for one RDMA network", traits.NETWORK, label)
    apart = AtMost(cause, "the need for distinct nodes", traits.NAME, label)
    return (apart, network) if label else (network,)


def _check_beside(unit: PodSet, earlier: Sequence[PodSet]) -> None:
    for other in earlier:
        if other.unit == unit.unit:
            raise _Fault("resource.id", f"two units have the id {unit.unit}")
    if unit.constraints:
        peers = (each for other in (*earlier, unit) for each in other.constraints)
        labels = {each.group for each in peers if isinstance(each, Same)}
        if "" in labels and len(labels) > 1:
            raise _Fault("resource.gpu.attributes", "give every RDMA unit an rdma_group, or none")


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
            elif fold(key.partition("/")[0]) not in SEGMENTS:
                raise InvalidRequestError(unknown_key(key, ("vendor/V/model/M", *RDMA_KEYS)))
            else:
                alternatives += (parse_gpu_key(key),)
                if value != "true" and not _is_true(value):
                    raise InvalidRequestError(f'{key[:140]!r} needs the value "true"')
        except InvalidRequestError as error:
            raise _Fault(f"resource.gpu.attributes[{index}]", str(error)) from None
    if label and not rdma:
        raise _Fault("resource.gpu.attributes", "rdma_group needs rdma=true")
    return alternatives, rdma, label


@lru_cache(maxsize=1024)
def _read_volume(encoded: bytes) -> tuple[str, int]:
    volume = Storage.FromString(encoded)
    return _volume_source(volume.attributes[:]), _amount(volume.quantity.val, "quantity")


def _volume_source(attributes: Sequence[Attribute]) -> str:
    _check_spelling("attributes", attributes, ("class", "persistent"))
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


def _check_spelling(field: str, attributes: Iterable[Attribute], keys: Sequence[str]) -> None:
    """Other keys are passed over, but Akash would not take `Class` for `class`."""
    for each in attributes:
        if each.key not in keys and fold(each.key[:80]) in keys:
            raise _Fault(field, unknown_key(each.key, keys))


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
