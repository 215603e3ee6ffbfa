"""RDMA, in its two spellings: `rdma` with `rdma_group`, and `interconnect`."""

from typing import NamedTuple

from rackfit_server.sdl.findings import show
from rackfit_server.sdl.model import Attribute
from rackfit_server.sdl.reader import Mapping, Reader

RDMA_KEYS = frozenset({"rdma", "rdma_group", "interconnect"})

_INTERCONNECT_KEYS = frozenset({"group"})
_IMPLICIT = "auto"
_CAPABILITY = {"rdma": "capabilities/rdma", "interconnect": "capabilities/gpu-interconnect"}


class Rdma(NamedTuple):
    """A compute profile's request for RDMA."""

    source: Mapping
    """The profile's `gpu.attributes`."""
    spelling: str
    """The key that asks for it: `rdma` or `interconnect`."""
    group: str
    """Empty when no group is named."""

    @property
    def rdma_group(self) -> str:
        return self.group if self.spelling == "rdma" else ""

    @property
    def interconnect_group(self) -> str:
        return self.group or _IMPLICIT if self.spelling == "interconnect" else ""

    def attributes(self) -> list[Attribute]:
        if self.interconnect_group:
            return [Attribute("interconnect/group", self.interconnect_group)]
        group = [Attribute("rdma_group", self.group)] if self.group else []
        return [Attribute("rdma", "true"), *group]


def read_rdma(reader: Reader, source: Mapping) -> Rdma | None:
    enabled, group = reader.flag(source, "rdma"), reader.text(source, "rdma_group")
    if group and not enabled:
        reader.error(source, "rdma_group", "`rdma_group` needs `rdma: true` beside it", of_key=True)
    if "interconnect" not in source:
        return Rdma(source, "rdma", group) if enabled else None
    if enabled:
        reader.error(source, "interconnect", "use `rdma` or `interconnect`, not both", of_key=True)
    if source["interconnect"] == []:
        return Rdma(source, "interconnect", "")
    if type(source["interconnect"]) is not dict:
        reader.error(source, "interconnect", "`interconnect` must be `[]` or `{group: NAME}`")
        return None
    named = reader.mapping(source, "interconnect", _INTERCONNECT_KEYS)
    group = reader.text(named, "group", required=True)
    if group == _IMPLICIT:
        reader.error(
            named, "group", "the group `auto` is reserved; write `interconnect: []` for it"
        )
    return Rdma(source, "interconnect", group) if group else None


def check_placement(
    reader: Reader, placement: str, attributes: dict[str, str], requests: list[Rdma]
) -> None:
    """Check the requests in one placement against it and one another.

    A capability that is required as `True` becomes the `true` that providers declare.
    """
    first = requests[0]
    named = next((request for request in requests if request.group), None)
    for request in requests:
        source, spelling, _ = request
        capability = _CAPABILITY[spelling]
        if attributes.get(capability, "").strip().lower() == "true":
            attributes[capability] = "true"
        else:
            cause = f'placement {show(placement)} needs the attribute `{capability}: "true"`'
            reader.error(source, spelling, f"{cause} for `{spelling}`", of_key=True)
        if spelling != first.spelling:
            cause = f"placement {show(placement)} mixes `rdma` and `interconnect`; use one of them"
            reader.error(source, spelling, cause, of_key=True)
        elif named and not request.group:
            key = "`rdma_group`" if spelling == "rdma" else "`interconnect: {group: NAME}`"
            cause = (
                f"this profile needs {key} too: another in placement {show(placement)} "
                f"names the group {show(named.group)}, and named and unnamed do not mix"
            )
            reader.error(source, spelling, cause, of_key=True)
