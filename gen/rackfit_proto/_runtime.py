"""The private descriptor pool that rackfit's stubs live in.

PyPI's `akash` SDK puts the same message names in protobuf's default pool, so sharing that pool
would break whichever of the two is imported second.
"""

from typing import Any

from google.protobuf import descriptor_pool, duration_pb2, empty_pb2, message_factory, timestamp_pb2
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

POOL = descriptor_pool.DescriptorPool()


def publish(file: Any, module: str, names: dict[str, Any]) -> None:
    """Define a stub module's classes. protobuf's own builder would touch the default pool."""
    for name, enum in file.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update({value.name: value.number for value in enum.values})
    for name, message in file.message_types_by_name.items():
        names[name] = message_factory.GetMessageClass(message)
        names[name].__module__ = module


def _adopt(standard: Any) -> Any:
    """Copy a well-known type into the pool, and let its fields be given the standard class."""
    POOL.AddSerializedFile(standard.DESCRIPTOR.file.serialized_pb)
    ours: Any = message_factory.GetMessageClass(
        POOL.FindMessageTypeByName(standard.DESCRIPTOR.full_name)
    )

    def accepting(method: Any, instead: Any) -> Any:
        def call(self: Any, value: Any) -> Any:
            if isinstance(value, standard):
                return instead(self, ours.FromString(value.SerializeToString()))
            return method(self, value)

        return call

    if hasattr(ours, "_internal_assign"):
        ours._internal_assign = accepting(ours._internal_assign, ours.CopyFrom)
    ours.CopyFrom = accepting(ours.CopyFrom, ours.CopyFrom)
    ours.MergeFrom = accepting(ours.MergeFrom, ours.MergeFrom)
    return ours


_WELL_KNOWN = [
    _adopt(standard)
    for standard in (duration_pb2.Duration, empty_pb2.Empty, timestamp_pb2.Timestamp)
]
