"""A demand in plain units: the GroupSpec that it stands for, and what that cannot say."""

import re
from collections.abc import Callable
from typing import TypeVar

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.quantities import parse_bytes, parse_cpu, parse_share, parse_size
from rackfit_proto.akash.base.resources.v1beta4.resources_pb2 import Endpoint, Resources
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.rackfit.v1.demand_pb2 import Demand, DemandUnit
from rackfit_server.adapters.conditions import TOO_LONG
from rackfit_server.adapters.domains import read_domains
from rackfit_server.adapters.group_specs import FABRIC_PINS, RAM
from rackfit_server.adapters.selectors import parse_selector
from rackfit_server.adapters.shares import Portion
from rackfit_server.adapters.units import Extras, UnitGroup, read_group
from rackfit_server.hardware.rdma import FABRICS, fabric_named
from rackfit_server.hardware.skus import parse_gpu_model
from rackfit_server.model.resources import GPU_RESOURCE
from rackfit_server.model.rules import Toleration

T = TypeVar("T")

_RESOURCE = re.compile(r"hugepages-[0-9]+[KMG]i?|[a-z0-9.-]{1,253}/[\w.-]{1,63}", re.ASCII)
_MOST_RESOURCES = 32


def read_demand(demand: Demand, tolerations: tuple[Toleration, ...], namespace: str) -> UnitGroup:
    if not 0 < len(demand.units) <= limits.UNITS:
        raise InvalidRequestError.at("demand.units", f"give 1 to {limits.UNITS} units")
    spec = GroupSpec(name=demand.name)
    names, selectors, resources, portions = {}, {}, {}, {}
    for unit_id, unit in enumerate(demand.units, 1):
        try:
            _add_unit(spec, unit, unit_id)
            if unit.name:
                names[unit_id] = (unit.name,)
            if unit.selector and (term := _read(parse_selector, unit.selector, "selector")):
                selectors[unit_id] = term
            if unit.gpu_memory or unit.gpu_share:
                portions[unit_id] = _read_portion(unit)
            if unit.resources:
                resources[unit_id] = _read_resources(demand, unit)
        except InvalidRequestError as error:
            field, cause = error.violations[0]
            raise InvalidRequestError.at(f"demand.units[{unit_id - 1}].{field}", cause) from None
    _add_requirements(spec, demand)
    if len({name for each in resources.values() for name in each}) > _MOST_RESOURCES:
        raise InvalidRequestError.at("demand.units", f"name at most {_MOST_RESOURCES} resources")
    domains = read_domains(demand.units)
    extras = Extras(namespace, demand.mix_gpus, selectors, resources, portions, domains)
    return read_group(spec, tolerations, names, "demand", extras)


def _gpus(unit: DemandUnit) -> int:
    return unit.gpu or int(bool(unit.gpu_memory or unit.gpu_share))


def _read_portion(unit: DemandUnit) -> Portion:
    memory = _read(parse_size, unit.gpu_memory, "gpu_memory") if unit.gpu_memory else 0
    if unit.gpu_memory and memory < 2**20:
        raise InvalidRequestError.at("gpu_memory", "give 1Mi or more, such as 20Gi")
    percent = _read(parse_share, unit.gpu_share, "gpu_share") if unit.gpu_share else 0
    return Portion(memory, percent)


def _read_resources(demand: Demand, unit: DemandUnit) -> dict[str, int]:
    amounts = {}
    for name in sorted(unit.resources):
        field = f"resources[{name[:80]!r}]"
        if not _RESOURCE.fullmatch(name):
            cause = "give a name such as example.com/widget or hugepages-2Mi"
            raise InvalidRequestError.at(field, cause)
        # The two would be counted apart, though they are the same devices.
        if GPU_RESOURCE.fullmatch(name) and any(map(_gpus, demand.units)):
            cause = "ask for GPUs by `gpu` or by their resource's name, not both"
            raise InvalidRequestError.at(field, cause)
        parse = parse_size if name.startswith("hugepages-") else parse_bytes
        amounts[name] = _read(parse, unit.resources[name], field)
    return amounts


def _add_unit(spec: GroupSpec, unit: DemandUnit, unit_id: int) -> None:
    replicas = unit.replicas if unit.HasField("replicas") else 1
    if not 0 < replicas <= limits.REPLICAS:
        raise InvalidRequestError.at("replicas", f"give 1 to {limits.REPLICAS:,}")
    for field in ("volumes", "gpu_models"):
        if len(getattr(unit, field)) > limits.LIST_ITEMS:
            raise InvalidRequestError.at(field, f"give at most {limits.LIST_ITEMS}")
    if len(unit.name) > limits.TEXT_LENGTH:
        raise InvalidRequestError.at("name", TOO_LONG)
    resource = spec.resources.add(count=replicas).resource
    resource.id = unit_id
    _fill_amounts(resource, unit)
    _fill_gpu(resource, unit)


def _add_requirements(spec: GroupSpec, demand: Demand) -> None:
    for key in sorted(demand.requirements):
        spec.requirements.attributes.add(key=key, value=demand.requirements[key])
    if fabric := fabric_named(demand.rdma_fabric):
        if fabric not in FABRICS:
            raise InvalidRequestError.at("demand.rdma_fabric", "give infiniband or roce")
        if not any(unit.rdma for unit in demand.units):
            raise InvalidRequestError.at("demand.rdma_fabric", "no unit sets `rdma`")
        spec.requirements.attributes.add(key=FABRIC_PINS[0] + fabric, value="true")
    if demand.leased_ips > limits.LIST_ITEMS:
        raise InvalidRequestError.at("demand.leased_ips", f"give at most {limits.LIST_ITEMS}")
    for number in range(demand.leased_ips):
        spec.resources[0].resource.endpoints.add(
            kind=Endpoint.LEASED_IP, sequence_number=number + 1
        )


def _fill_amounts(resource: Resources, unit: DemandUnit) -> None:
    resource.cpu.units.val = b"%d" % _read(parse_cpu, unit.cpu or "0", "cpu")
    resource.memory.quantity.val = b"%d" % _read(parse_size, unit.memory or "0", "memory")
    if unit.cpu_arch:
        resource.cpu.attributes.add(key="arch", value=unit.cpu_arch)
    if unit.storage:
        size = _read(parse_size, unit.storage, "storage")
        resource.storage.add(name="default").quantity.val = b"%d" % size
    for index, volume in enumerate(unit.volumes):
        name = volume.storage_class.strip()
        if not name:
            raise InvalidRequestError.at(
                f"volumes[{index}].storage_class", 'give the class of a pool, or "ram"'
            )
        storage = resource.storage.add(name=f"volume-{index + 1}")
        storage.quantity.val = b"%d" % _read(parse_size, volume.size, f"volumes[{index}].size")
        storage.attributes.add(key="class", value=name)
        storage.attributes.add(key="persistent", value="false" if name == RAM else "true")


def _fill_gpu(resource: Resources, unit: DemandUnit) -> None:
    gpu = resource.gpu
    gpu.units.val = b"%d" % _gpus(unit)
    if not _gpus(unit) and (unit.gpu_models or unit.rdma):
        raise InvalidRequestError.at("gpu", "a GPU model or RDMA needs at least one GPU")
    if unit.rdma:
        gpu.attributes.add(key="rdma", value="true")
    if unit.rdma_group:
        if not unit.rdma:
            raise InvalidRequestError.at("rdma_group", "it needs `rdma` too")
        gpu.attributes.add(key="rdma_group", value=unit.rdma_group)
    for index, model in enumerate(unit.gpu_models):
        key = _read(parse_gpu_model, model, f"gpu_models[{index}]").key()
        gpu.attributes.add(key=key, value="true")


def _read(parse: Callable[[str], T], text: str, field: str) -> T:
    try:
        return parse(text)
    except InvalidRequestError as error:
        raise InvalidRequestError.at(field, str(error)) from None
