"""Joins services, profiles and placements into groups, and checks the rules that span them."""

from operator import attrgetter

from msgspec.json import encode

from rackfit_server.sdl import limits
from rackfit_server.sdl.exposes import endpoints_of
from rackfit_server.sdl.findings import show
from rackfit_server.sdl.go_sort import go_sorted
from rackfit_server.sdl.model import (
    Attribute,
    GroupSpec,
    ManifestGroup,
    Requirements,
    Resources,
    Service,
    Unit,
)
from rackfit_server.sdl.rdma import check_placement
from rackfit_server.sdl.reader import Reader
from rackfit_server.sdl.toplevel import Deployed, Sdl
from rackfit_server.sdl.volumes import check_mounts

_MOST_MILLICORES = 19_200_000
_MOST_GPUS = 1200
_MOST_MEMORY = 100 << 40


def build_groups(reader: Reader, sdl: Sdl) -> tuple[list[GroupSpec], list[ManifestGroup]]:
    """A GroupSpec and a manifest group for each placement in use, in the order of their names."""
    members: dict[str, list[Deployed]] = {}
    for deployed in sdl.deployed:
        members.setdefault(deployed.placement, []).append(deployed)
    specs, manifest = [], []
    for name in sorted(members):
        units, services = _units_and_services(reader, sdl, members[name])
        _check_totals(reader, units, members[name])
        specs.append(GroupSpec(name, _requirements(reader, sdl, name, members[name]), units))
        manifest.append(ManifestGroup(name, services))
    if len(sdl.deployed) > 1:
        _check_denoms(reader, sdl)
        _check_size(reader, manifest)
    return specs, manifest


def _units_and_services(
    reader: Reader, sdl: Sdl, members: list[Deployed]
) -> tuple[list[Unit], list[Service]]:
    units: dict[str, Unit] = {}
    services = []
    for member in members:
        container, profile = sdl.containers[member.service], sdl.profiles[member.profile]
        if profile.volumes:
            check_mounts(reader, member.service, container, profile.volumes, sdl.v2_1)
        endpoints = endpoints_of(container.expose)
        parts = profile.cpu, profile.memory, profile.volumes, profile.gpu
        shared_by = member.profile if sdl.v2_1 else member.service
        if unit := units.get(shared_by):
            unit.count += member.count
            joined = unit.resource.endpoints + endpoints
            unit.resource.endpoints = go_sorted(joined, attrgetter("sequence_number"))
        else:
            price = sdl.placements[member.placement].prices[member.profile]
            unit = Unit(Resources(len(units) + 1, *parts, endpoints), member.count, price)
            units[shared_by] = unit
        services.append(
            Service(
                member.service,
                container.image,
                container.command,
                container.args,
                container.env,
                Resources(unit.resource.id, *parts, endpoints),
                member.count,
                container.expose,
                container.credentials,
                container.params,
                profile.rdma.rdma_group if profile.rdma else "",
                profile.rdma.interconnect_group if profile.rdma else "",
            )
        )
    return list(units.values()), services


def _requirements(reader: Reader, sdl: Sdl, name: str, members: list[Deployed]) -> Requirements:
    placement = sdl.placements[name]
    requests = []
    tee = ""
    for member in members:
        container, profile = sdl.containers[member.service], sdl.profiles[member.profile]
        if profile.rdma:
            requests.append(profile.rdma)
        if container.params and container.params.tee:
            wanted, params = container.params.tee.type, container.source["params"]
            tee = tee or wanted
            if wanted == "cpu-gpu" and profile.gpu.units.val == "0":
                cause = f"`cpu-gpu` needs a GPU, and profile {show(member.profile)} has none"
                reader.error(params, "tee", cause)
            if wanted != tee:
                cause = f"placement {show(name)} can have one `tee` type, and already has `{tee}`"
                reader.error(params, "tee", cause)
    if requests:
        check_placement(reader, name, placement.attributes, requests)
    attributes = [Attribute(key, value) for key, value in placement.attributes.items()]
    if tee:
        attributes.append(Attribute("tee/type", tee))
    attributes.sort(key=attrgetter("key"))
    return Requirements(placement.signed_by, attributes or None)


def _check_totals(reader: Reader, units: list[Unit], members: list[Deployed]) -> None:
    replicas = millicores = gpus = memory = 0
    for unit in units:
        replicas += unit.count
        millicores += unit.count * int(unit.resource.cpu.units.val)
        gpus += unit.count * int(unit.resource.gpu.units.val)
        memory += unit.count * int(unit.resource.memory.quantity.val)
    for member in members:
        if member.count:
            continue
        if replicas:
            reader.warn(
                member.source, "count", "with no `count` above 0, this service does not run"
            )
        elif not reader.has_error(member.source, "count"):
            reader.error(member.source, "count", "`count` must be at least 1")
    for total, most, limit in (
        (millicores, _MOST_MILLICORES, "19200 CPUs"),
        (gpus, _MOST_GPUS, "1200 GPUs"),
        (memory, _MOST_MEMORY, "100Ti of memory"),
    ):
        if total > most:
            largest = max(members, key=attrgetter("count"))
            cause = (
                f"placement {show(largest.placement)} is over Akash's limit of {limit} in a group"
            )
            reader.error(largest.source, "count", cause)


def _check_denoms(reader: Reader, sdl: Sdl) -> None:
    first = ""
    for deployed in sdl.deployed:
        placement = sdl.placements[deployed.placement]
        denom = placement.prices[deployed.profile].denom
        first = first or denom
        if denom and denom != first:
            cause = f"all prices need one `denom`, and another is in {show(first)}"
            reader.error(placement.pricing[deployed.profile], "denom", cause)


def _check_size(reader: Reader, manifest: list[ManifestGroup]) -> None:
    """Refuse a file that is small, but huge once services and profiles are copied into groups."""
    if reader.failed:
        return
    size = 0
    for group in manifest:
        for service in group.services:
            size += len(encode(service))
            if size > limits.MANIFEST_BYTES:
                cause = f"the manifest is over the limit of {limits.MANIFEST_BYTES >> 20} MiB"
                raise reader.refusal(reader.document.root, "deployment", cause)
