"""Parsing a request's bytes."""

from collections.abc import Callable
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from rackfit._errors import InvalidRequestError
from rackfit_server.inventory.wire import decode

_ALWAYS_HOLD_NODES = {"PutClusterRequest", "UpdateNodesRequest", "ReportNodeRequest"}
_MAY_HOLD_NODES: dict[str, Callable[[Any], bool]] = {
    "FitRequest": lambda request: request.HasField("cluster"),
    "FitBatchRequest": lambda batch: any(each.HasField("cluster") for each in batch.requests),
    "AdviseRequest": lambda request: request.fit.HasField("cluster"),
}


def parser(descriptor: Descriptor) -> Callable[[bytes], Any]:
    """A parser of one request type. Only requests with nodes pay for `decode`."""
    kind = message_factory.GetMessageClass(descriptor)
    always = descriptor.name in _ALWAYS_HOLD_NODES
    holds_nodes = _MAY_HOLD_NODES.get(descriptor.name)

    def parse(data: bytes) -> Any:
        try:
            if always:
                return decode(kind, data)
            request = kind.FromString(data)
            return decode(kind, data) if holds_nodes and holds_nodes(request) else request
        except DecodeError:
            raise InvalidRequestError.at(
                "request", f"these bytes are not a {descriptor.full_name}"
            ) from None

    return parse
