"""Turning a RackfitError into a gRPC status that any client will accept."""

from collections.abc import Sequence

import grpc
from google.rpc.error_details_pb2 import BadRequest
from google.rpc.status_pb2 import Status

from rackfit_common.errors import InvalidRequestError, RackfitError, Violation

# Clients drop trailers over 8 KiB. The message travels twice, once percent-encoded and once in
# base64 beside the violations.
_MESSAGE_BYTES = 1200
_VIOLATIONS_BYTES = 3400
_FIELD_BYTES = 300
_DESCRIPTION_BYTES = 800


def refusal(error: RackfitError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes], ...]]:
    """The arguments of `context.abort`."""
    code = grpc.StatusCode[error.code]
    message = short_message(error)
    if not isinstance(error, InvalidRequestError) or not error.violations:
        return code, message, ()
    status = Status(code=code.value[0], message=message)
    status.details.add().Pack(bad_request(error.violations))
    return code, message, (("grpc-status-details-bin", status.SerializeToString()),)


def short_message(error: RackfitError) -> str:
    return _clip(str(error), _MESSAGE_BYTES)


def bad_request(violations: Sequence[Violation]) -> BadRequest:
    details = BadRequest()
    for listed, (field, description) in enumerate(violations):
        last = details.field_violations.add(
            field=_clip(field, _FIELD_BYTES), description=_clip(description, _DESCRIPTION_BYTES)
        )
        if details.ByteSize() > _VIOLATIONS_BYTES:
            last.description = f"{len(violations) - listed} more faults, from here on"
            break
    return details


def _clip(text: str, room: int) -> str:
    """As much of the text as takes `room` bytes once gRPC has percent-encoded it."""
    text = text[: room + 1].encode(errors="backslashreplace").decode()
    for index, character in enumerate(text):
        plain = " " <= character <= "~" and character != "%"
        room -= 1 if plain else 3 * len(character.encode())
        if room < 0:
            return text[:index] + "..."
    return text
