"""Nesting messages that are already encoded, without parsing them again."""

from google.protobuf.wrappers_pb2 import BytesValue


def embed(field: int, message: bytes) -> bytes:
    """The encoding of a message as field number `field`, below 16, of another."""
    framed = BytesValue(value=message).SerializeToString() or b"\x0a\x00"
    return framed if field == 1 else bytes([field << 3 | 2]) + framed[1:]


def unembed(framed: bytes) -> bytes:
    """Undo `embed(1, ...)`."""
    return BytesValue.FromString(framed).value
