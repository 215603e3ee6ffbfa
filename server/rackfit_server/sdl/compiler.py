"""The compiler's entry point and its result."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import json

from rackfit_common.errors import InvalidRequestError, Violation
from rackfit_common.reading.yaml_tree import read_documents
from rackfit_server.sdl import limits, model
from rackfit_server.sdl.canonical import canonical_json
from rackfit_server.sdl.findings import Findings
from rackfit_server.sdl.groups import build_groups
from rackfit_server.sdl.reader import Reader
from rackfit_server.sdl.toplevel import read_sdl

if TYPE_CHECKING:
    from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
    from rackfit_proto.akash.manifest.v2beta3.manifest_pb2 import Group


@dataclass(eq=False, repr=False)
class Compiled:
    """A valid SDL. Each form is made when it is asked for, and only the messages load protobuf."""

    _specs: list[model.GroupSpec]
    _groups: list[model.ManifestGroup]
    _findings: Findings
    reclamation_window: int
    """The least that the tenant takes, in nanoseconds, or 0."""

    @cached_property
    def group_specs(self) -> "list[GroupSpec]":
        """One for each placement in use, in the order of their names."""
        from rackfit_server.sdl.messages import group_spec_message

        return [group_spec_message(spec) for spec in self._specs]

    @cached_property
    def manifest(self) -> "list[Group]":
        """It holds the file's credentials and env values."""
        from rackfit_server.sdl.messages import manifest_message

        return [manifest_message(group) for group in self._groups]

    @property
    def manifest_json(self) -> str:
        """The manifest as the canonical JSON that is hashed."""
        return canonical_json(self._groups).decode()

    @property
    def hash(self) -> str:
        """The version hash, in hex."""
        return sha256(canonical_json(self._groups)).hexdigest()

    @property
    def groups_json(self) -> str:
        """The GroupSpecs as Akash's Go tools print them."""
        return json.format(json.encode(self._specs)).decode()

    @cached_property
    def services(self) -> list[dict[int, tuple[str, ...]]]:
        """For each group, the names of the services in each unit, by the unit's id."""
        named = []
        for group in self._groups:
            units: dict[int, tuple[str, ...]] = {}
            for service in group.services:
                units[service.resources.id] = (*units.get(service.resources.id, ()), service.name)
            named.append(units)
        return named

    @cached_property
    def warnings(self) -> list[str]:
        """Each as `file:line:column: text`, in file order."""
        return self._findings.warnings()

    def refuse_slips(self) -> None:
        """Akash ignores a mistyped resource, but an answer about what is left would mislead."""
        if slips := self._findings.slips():
            raise InvalidRequestError.of(slips)


def compile_sdl(text: str, filename: str = "sdl") -> Compiled:
    """Compile an SDL, or raise one InvalidRequestError with every fault at `file:line:column`."""
    documents = read_documents(text, filename, limits.YAML, allow_repeats=True)
    document = next(documents, None)
    if document is None:
        raise InvalidRequestError.at(f"{filename}:1:1", "the SDL is empty")
    reader = Reader(document)
    sdl = read_sdl(reader)
    specs, groups = build_groups(reader, sdl)
    if reader.failed:
        raise reader.failure()
    try:
        following = next(documents, None)
        place = following and following.place(following.root)
    except InvalidRequestError as error:
        place = error.violations[0].field
    if place:
        reader.placed_warnings.append(Violation(place, "only the first YAML document is compiled"))
    return Compiled(specs, groups, reader, sdl.reclamation_window)
