"""The model as protobuf messages."""

from typing import Any

from google.protobuf.wrappers_pb2 import UInt32Value
from msgspec.structs import asdict

from rackfit_proto.akash.base.resources.v1beta4.resources_pb2 import Resources
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.akash.manifest.v2beta3.manifest_pb2 import Group, Service
from rackfit_server.sdl import model

_PROXY_BUFFER_SIZE_TAG = bytes([7 << 3])


def group_spec_message(spec: model.GroupSpec) -> GroupSpec:
    message = GroupSpec(name=spec.name, requirements=_fields(spec.requirements))
    for unit in spec.resources:
        added = message.resources.add(count=unit.count)
        added.price.denom = unit.price.denom
        added.price.amount = unit.price.amount.replace(".", "").lstrip("0")
        _fill_resources(added.resource, unit.resource)
    return message


def manifest_message(group: model.ManifestGroup) -> Group:
    message = Group(name=group.name)
    for service in group.services:
        added = message.services.add(
            name=service.name,
            image=service.image,
            command=service.command,
            args=service.args,
            env=service.env,
            count=service.count,
            params=_fields(service.params),
            credentials=_fields(service.credentials),
            rdma_group=service.rdma_group or service.interconnect_group,
        )
        _fill_resources(added.resources, service.resources)
        for expose in service.expose:
            _add_expose(added, expose)
    return message


def _fields(value: object) -> Any:
    """A part as the nested dicts that a message's constructor takes."""
    if isinstance(value, model.Part):
        return {name.rstrip("_"): _fields(field) for name, field in asdict(value).items()}
    return [_fields(item) for item in value] if isinstance(value, list | tuple) else value


def _fill_resources(message: Resources, resources: model.Resources) -> None:
    # Field by field: every Fit with an SDL comes through here, and `_fields` is slower.
    message.id = resources.id
    message.memory.quantity.val = resources.memory.quantity.val.encode()
    for target, processors in ((message.cpu, resources.cpu), (message.gpu, resources.gpu)):
        target.units.val = processors.units.val.encode()
        for attribute in processors.attributes:
            target.attributes.add(key=attribute.key, value=attribute.value)
    for volume in resources.storage:
        added = message.storage.add(name=volume.name)
        added.quantity.val = volume.quantity.val.encode()
        for attribute in volume.attributes:
            added.attributes.add(key=attribute.key, value=attribute.value)
    for endpoint in resources.endpoints:
        message.endpoints.add(kind=endpoint.kind.name, sequence_number=endpoint.sequence_number)


def _add_expose(service: Service, expose: model.Expose) -> None:
    fields = _fields(expose)
    buffer_size = fields["http_options"].pop("proxy_buffer_size")
    added = service.expose.add(**fields)
    if buffer_size:
        # Go keeps this number in the field that `proxy` now has, so it travels as an unknown field.
        varint = UInt32Value(value=buffer_size).SerializeToString()[1:]
        added.http_options.MergeFromString(_PROXY_BUFFER_SIZE_TAG + varint)
