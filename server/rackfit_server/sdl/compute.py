"""One entry of `profiles.compute`: what a replica needs."""

from msgspec import Struct

from rackfit_server.sdl.findings import Guess, show
from rackfit_server.sdl.gpu import read_gpu
from rackfit_server.sdl.model import Attribute, Memory, Processors, Value, Volume
from rackfit_server.sdl.rdma import Rdma
from rackfit_server.sdl.reader import Mapping, Reader
from rackfit_server.sdl.scalars import parse_millicores
from rackfit_server.sdl.volumes import read_size, read_volumes

_KEYS = frozenset({"resources"})
_RESOURCES_KEYS = frozenset({"cpu", "memory", "storage", "gpu"})
_CPU_KEYS = frozenset({"units", "attributes"})
_CPU_ATTRIBUTE_KEYS = frozenset({"arch"})
_MEMORY_KEYS = frozenset({"size"})
_ARCHITECTURES = ("amd64", "arm64")


class Profile(Struct, gc=False):
    cpu: Processors
    memory: Memory
    volumes: list[Volume]
    gpu: Processors
    rdma: Rdma | None


def read_profile(reader: Reader, profiles: Mapping, name: str) -> Profile:
    profile = reader.mapping(profiles, name, _KEYS, required=True)
    resources = reader.mapping(profile, "resources", _RESOURCES_KEYS, required=True)
    memory = reader.mapping(resources, "memory", _MEMORY_KEYS, required=True)
    return Profile(
        _cpu(reader, resources),
        Memory(Value(str(read_size(reader, memory, least_mi=1, most_ti=2)))),
        read_volumes(reader, resources),
        *read_gpu(reader, resources),
    )


def _cpu(reader: Reader, resources: Mapping) -> Processors:
    cpu = reader.mapping(resources, "cpu", _CPU_KEYS, required=True)
    millicores = reader.amount(cpu, "units", parse_millicores, "cores such as 4, 0.5 or 500m")
    if millicores is not None and not 10 <= millicores <= 384_000:
        reader.broken_rule(cpu, "units", "CPU `units` must be from 10m to 384")
    units = Value(str(millicores or 0))
    if cpu.get("attributes") is None:
        return Processors(units)
    if type(cpu["attributes"]) is not dict:
        reader.warn(cpu, "attributes", "these are ignored: write them as `{arch: amd64}`")
        return Processors(units)
    attributes = reader.closed_mapping(cpu, "attributes", _CPU_ATTRIBUTE_KEYS)
    if "arch" not in attributes:
        return Processors(units)
    arch = reader.text(attributes, "arch")
    if arch not in _ARCHITECTURES:
        cause = f"{show(arch)} is neither amd64 nor arm64"
        reader.warn(attributes, "arch", cause, Guess(arch, _ARCHITECTURES))
    return Processors(units, (Attribute("arch", arch),))
