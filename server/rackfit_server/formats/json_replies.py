"""Messages as protobuf's JSON, several times faster than `json_format` prints them."""

import base64
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from google.protobuf.message import Message
from msgspec import Raw, json

from rackfit_common.errors import FailedPreconditionError
from rackfit_common.reading.messages import TIMES
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail

_Printer = Callable[[Any], Any]

_LONG_LIST = 100
_KEPT_BYTES, _ENTRY_BYTES = 96 * 2**20, 250
_NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


def print_reply(message: Message) -> bytes:
    """Only what is set, so that absent, empty and zero read back as they were."""
    return json.encode(_message(message))


class _Printed:
    """Nodes' JSON by their bytes, since few change between one reply and the next."""

    def __init__(self) -> None:
        self._known: dict[tuple[_Printer, type, bytes], Raw] = {}
        self._size = 0

    def of(self, printer: _Printer, item: Message) -> Raw:
        key = printer, type(item), item.SerializeToString()
        if (printed := self._known.get(key)) is None:
            printed = Raw(json.encode(printer(item)))
            if self._size > _KEPT_BYTES:
                self._known, self._size = {}, 0
            self._size += _ENTRY_BYTES + len(key[2]) + len(printed)
            self._known[key] = printed
        return printed


_printed = _Printed()


def print_each(printer: _Printer, items: Sequence[Any]) -> list[Any]:
    """A long list is encoded as it goes, which saves memory and lets other threads run."""
    if items and isinstance(items[0], Node | NodeDetail):
        return [_printed.of(printer, item) for item in items]
    if len(items) > _LONG_LIST:
        return [Raw(json.encode(printer(item))) for item in items]
    return list(map(printer, items))


def _message(message: Any) -> dict[str, Any]:
    printed = {}
    for field, value in message.ListFields():
        key, printer = _field(field)
        printed[key] = printer(value) if printer else value
    return printed


@cache
def _field(field: Any) -> tuple[str, _Printer | None]:
    """Its key, and its printer unless the value needs none."""
    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        entry = _single(kind.fields_by_name["value"])
        # protobuf gives the keys in another order in each process.
        return field.json_name, lambda m: {k: entry(m[k]) if entry else m[k] for k in sorted(m)}
    single = _single(field)
    if field.is_repeated:
        return field.json_name, (lambda items: print_each(single, items)) if single else list
    return field.json_name, single


def _single(field: Any) -> _Printer | None:
    if field.message_type:
        return _time if field.message_type.full_name in TIMES else _message
    if field.enum_type:
        names = {member.number: member.name for member in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.type == field.TYPE_BYTES:
        return lambda data: base64.b64encode(data).decode()
    if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64):
        return str
    return _real if field.cpp_type == field.CPPTYPE_DOUBLE else None


def _time(time: Any) -> Any:
    try:
        return time.ToJsonString()
    except ValueError as error:
        raise FailedPreconditionError(
            f"JSON cannot hold the reply, so ask for proto: {error}"
        ) from None


def _real(number: float) -> float | str:
    return number if math.isfinite(number) else _NOT_FINITE[str(number)]
