"""gRPC statuses as rackfit's exceptions."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError

from rackfit_common.errors import InvalidRequestError, RackfitError, UnavailableError, Violation

_BY_CODE = {
    kind.code: kind
    for kind in RackfitError.__subclasses__()
    if kind.__module__ == RackfitError.__module__
}
# A call that we did not cancel ourselves was cut off by a server that is stopping.
_BY_CODE["CANCELLED"] = UnavailableError
_NAMES = {status.value[0]: status.name for status in grpc.StatusCode}


def from_code(code: int, message: str) -> RackfitError:
    """The exception for a numeric status code."""
    name = _NAMES.get(code, "UNKNOWN")
    if name in _BY_CODE:
        return _BY_CODE[name](message)
    error = RackfitError(f"{name}: {message}")
    vars(error)["code"] = name
    return error


def translate(failure: Any, address: str) -> RackfitError:
    """The exception for a failed call, sync or async, with that failure as its cause."""
    status, message = failure.code(), failure.details() or ""
    if status in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        cause = message.removeprefix("failed to connect to all addresses; last error: ")
        message = f"{address} is unavailable: {cause}"
    elif status is grpc.StatusCode.DEADLINE_EXCEEDED:
        message = f"{address} did not answer in time"
    error = from_code(status.value[0], message)
    if isinstance(error, InvalidRequestError):
        error.violations = _violations(dict(tuple(failure.trailing_metadata() or ())))
    error.__cause__ = failure
    return error


def _violations(trailers: dict[str, Any]) -> tuple[Violation, ...]:
    # Imported here because few calls fail, and every program pays for an import.
    from google.rpc import error_details_pb2, status_pb2

    found: list[Violation] = []
    try:
        for detail in status_pb2.Status.FromString(
            trailers.get("grpc-status-details-bin", b"")
        ).details:
            faults = error_details_pb2.BadRequest()
            if detail.Unpack(faults):
                found += [Violation(v.field, v.description) for v in faults.field_violations]
    except DecodeError:
        return ()
    return tuple(found)
