"""What goes with a request of any kind: tolerations, a device filter and a namespace."""

import re
from collections.abc import Sequence

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import demand_pb2 as pb
from rackfit_server.inventory.checks import TAINT_EFFECTS
from rackfit_server.model.filters import Filter
from rackfit_server.model.rules import Toleration

TOO_LONG = f"give at most {limits.TEXT_LENGTH} characters"
DEFAULT_NAMESPACE = "default"

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def read_namespace(name: str) -> str:
    if name and not _NAMESPACE.fullmatch(name):
        raise InvalidRequestError.at("namespace", "give up to 63 small letters, digits and hyphens")
    return name or DEFAULT_NAMESPACE


def read_tolerations(tolerations: Sequence[pb.Toleration]) -> tuple[Toleration, ...]:
    if len(tolerations) > limits.LIST_ITEMS:
        raise InvalidRequestError.at("tolerations", f"give at most {limits.LIST_ITEMS}")
    found = []
    for index, each in enumerate(tolerations):
        if each.ByteSize() > limits.TEXT_LENGTH:
            raise InvalidRequestError.at(f"tolerations[{index}]", TOO_LONG)
        exists = each.operator == "Exists"
        if each.operator not in ("", "Equal", "Exists"):
            raise InvalidRequestError.at(f"tolerations[{index}].operator", "give Equal or Exists")
        if not (each.key or exists):
            raise InvalidRequestError.at(f"tolerations[{index}].key", "only Exists takes no key")
        if each.effect and each.effect not in TAINT_EFFECTS:
            raise InvalidRequestError.at(
                f"tolerations[{index}].effect", "give NoSchedule, NoExecute or nothing"
            )
        found.append(Toleration(each.key, None if exists else each.value, each.effect))
    return tuple(found)


def read_filter(message: pb.DeviceFilter) -> Filter | None:
    """None when the lists set no limit."""
    for name in Filter._fields:
        most = limits.FILTER_LENGTH if name.endswith("ids") else limits.TEXT_LENGTH
        if len(getattr(message, name)) > most:
            raise InvalidRequestError.at(f"devices.{name}", f"give at most {most:,} characters")
    lists = Filter(*(comma_separated(getattr(message, name)) for name in Filter._fields))
    return lists if any(lists) else None


def comma_separated(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))
