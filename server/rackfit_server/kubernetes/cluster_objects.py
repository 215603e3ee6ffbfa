"""Objects other than nodes and pods, to and from the messages that carry them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError, faults_at
from rackfit_common.reading.documents import parse_documents
from rackfit_common.snapshot import object_name
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterObject
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.documents import kind_of
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects import CONTEXT_KINDS, Kind, Object
from rackfit_server.kubernetes.objects.evictions import OWN_KINDS
from rackfit_server.kubernetes.objects.meta import Part
from rackfit_server.kubernetes.pruning import prune

T = TypeVar("T", bound=Object)

KINDS_BY_NAME = {kind.__name__: kind for kind in (*CONTEXT_KINDS, *OWN_KINDS)}
_NAME = re.compile(rf"[!-.0-~]{{1,{limits.NAME_LENGTH}}}")
_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")


class Kept(NamedTuple):
    encoded: bytes
    """A ClusterObject."""
    item: Object

    @classmethod
    def of(cls, message: ClusterObject) -> "Kept":
        """From one that has been checked."""
        item = msgspec.json.decode(message.json, type=KINDS_BY_NAME[message.kind])
        return cls(message.SerializeToString(), item)


ByKind = Mapping[str, Mapping[str, Object]]


def kept_json(item: Object) -> str:
    """All that is kept of an object. Raises InvalidRequestError if it could not be used."""
    if not _NAME.fullmatch(item.metadata.name):
        cause = f"give 1 to {limits.NAME_LENGTH} printable ASCII characters, with no space or `/`"
        raise InvalidRequestError.at("metadata.name", cause)
    for name, text in _quantities(item):
        amount(name, text)
    encoded = msgspec.json.encode(_less_defaults(prune(item)), order="deterministic")
    if len(encoded) > limits.PART_BYTES:
        raise InvalidRequestError(f"what is read of it is over {limits.PART_BYTES // 1024} KiB")
    return encoded.decode()


def in_its_namespace(item: T) -> T:
    """Where kubectl would put an object that was typed by hand."""
    namespace = (item.metadata.namespace.lower() or "default") if item.namespaced else ""
    if namespace and not _NAMESPACE.fullmatch(namespace):
        raise InvalidRequestError.at("metadata.namespace", "give up to 63 letters, digits and `-`")
    if namespace == item.metadata.namespace:
        return item
    return replace(item, metadata=replace(item.metadata, namespace=namespace))


def kind_named(name: str, path: str) -> Kind:
    if name not in KINDS_BY_NAME:
        cause = f"{name[:80]!r} is not one of {', '.join(KINDS_BY_NAME)}"
        raise InvalidRequestError.at(f"{path}.kind", cause)
    return KINDS_BY_NAME[name]


def read_objects(
    given: Sequence[ClusterObject], known: Mapping[str, Kept] | None = None
) -> dict[str, Kept]:
    """Pruned, by KIND/KEY. Raises InvalidRequestError naming the first that is at fault.

    Those that are as `known` has them are not read again.
    """
    if len(given) > limits.OBJECTS:
        raise InvalidRequestError.at("objects", f"a cluster has at most {limits.OBJECTS:,}")
    found: dict[str, Kept] = {}
    for index, message in enumerate(given):
        name, path = object_name(message), f"objects[{index}]"
        kept = known.get(name) if known else None
        if kept is None or kept.encoded != message.SerializeToString():
            key, json = _read(kind_named(message.kind, path), message.json, f"{path}.json")
            if message.key and message.key != key:
                cause = f"the JSON is of {key!r}, not {message.key[:80]!r}"
                raise InvalidRequestError.at(f"{path}.key", cause)
            pruned = ClusterObject(kind=message.kind, key=key, json=json)
            name, kept = object_name(pruned), Kept.of(pruned)
        if name in found:
            raise InvalidRequestError.at(path, f"{name} is given twice")
        found[name] = kept
    return found


def with_changes(objects: ByKind, changes: Iterable[tuple[str, Kept | None]]) -> ByKind:
    """A copy with these put in or, for None, taken out. Kinds that stay the same are shared."""
    copies: dict[str, dict[str, Object]] = {}
    for name, kept in changes:
        kind, _, key = name.partition("/")
        if kind not in copies:
            copies[kind] = dict(objects.get(kind, {}))
        if kept:
            copies[kind][key] = kept.item
        else:
            copies[kind].pop(key, None)
    return {**objects, **copies}


def _read(kind: Kind, json: str, path: str) -> tuple[str, str]:
    if len(json) > limits.OBJECT_BYTES:
        raise InvalidRequestError.at(path, f"this may take {limits.OBJECT_BYTES // 2**20} MiB")
    # What rackfit itself wrote needs no search for slips.
    with suppress(msgspec.MsgspecError, RecursionError, InvalidRequestError):
        if (kept := _kept(msgspec.json.decode(json, type=kind)))[1] == json:
            return kept
    documents = parse_documents(json, path)
    with faults_at(path):
        if len(documents) != 1:
            raise InvalidRequestError("give one object")
        if kind_of(documents[0]).lower() not in ("", kind.__name__.lower()):
            raise InvalidRequestError(f"its kind is not {kind.__name__}")
        return _kept(read_loosely(documents[0], kind))


def _kept(item: Object) -> tuple[str, str]:
    item = in_its_namespace(item)
    if isinstance(item, objects.ResourceSlice) and any(
        each.node_name for each in prune(item).spec.devices
    ):
        raise InvalidRequestError(
            "one node's devices go in its NodeDetail.claimable, which `rackfit put` fills in "
            "from a dump; only a slice that several nodes reach is given as an object"
        )
    return item.key, kept_json(item)


def _less_defaults(value: object) -> object:
    """Equal objects must give equal JSON. msgspec omits only a default that is the same object."""
    if isinstance(value, tuple):
        return list(map(_less_defaults, value))
    if not isinstance(value, Part):
        return value
    parts = zip(value.__struct_encode_fields__, astuple(value), _defaults(type(value)), strict=True)
    return {name: _less_defaults(part) for name, part, default in parts if part != default}


@cache
def _defaults(kind: type[Part]) -> tuple[object, ...]:
    return astuple(kind())


def _quantities(item: Object) -> Iterator[tuple[str, str]]:
    lists: list[dict[str, str]] = []
    match item:
        case objects.ResourceQuota():
            lists = [item.spec.hard, item.status.hard, item.status.used]
        case objects.LimitRange():
            for each in item.spec.limits:
                lists += [each.min, each.max, each.default, each.default_request]
                lists.append(each.max_limit_request_ratio)
        case objects.RuntimeClass():
            lists = [item.overhead.pod_fixed]
        case objects.PersistentVolume():
            lists = [item.spec.capacity]
        case objects.PersistentVolumeClaim():
            lists = [item.spec.resources.requests]
        case objects.CSIStorageCapacity():
            largest = item.maximum_volume_size or "0"
            lists = [{"capacity": item.capacity, "maximumVolumeSize": largest}]
        case objects.CephBlockPool():
            lists = [{"maxSize": item.spec.quotas.max_size or "0"}]
        case objects.CephFilesystem():
            lists = [{"maxSize": each.quotas.max_size or "0"} for each in item.spec.data_pools]
        case objects.ResourceClaim() | objects.ResourceClaimTemplate():
            claim = item if isinstance(item, objects.ResourceClaim) else item.spec
            wishes = (wish for each in claim.spec.devices.requests for wish in each.wishes.values())
            lists = [wish.capacity.requests for wish in wishes]
            if isinstance(item, objects.ResourceClaim) and (given := item.status.allocation):
                lists += [each.consumed_capacity for each in given.devices.results]
    for quantities in lists:
        yield from quantities.items()
