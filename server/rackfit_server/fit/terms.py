"""What a cluster has or declares as a whole, and the rules about it."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from rackfit._amounts import usage
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Storage
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo
from rackfit_server.fit.nodes import remaining
from rackfit_server.inventory.model import pool_class

Attributes = Mapping[tuple[str, str], set[str]]
"""Each key and value, and under "folder/*" and a value, the last parts of the keys that match."""

LEASED_IPS = ""
"""Leased IPs are counted as a pool, under a name that no storage class can have."""


class Levels(NamedTuple):
    cpu: Fraction
    memory: Fraction
    storage: Fraction


class Requirements(NamedTuple):
    attributes: tuple[tuple[str, str], ...]
    all_of: tuple[str, ...]
    any_of: tuple[str, ...]


class Provider(NamedTuple):
    attributes: Attributes
    signed: Mapping[str, Attributes]

    def meets(self, required: Requirements) -> bool:
        if any(self.undeclared(required)):
            return False
        return not (required.all_of or required.any_of) or not any(self.unsigned(required))

    def undeclared(self, required: Requirements) -> Iterator[tuple[str, str]]:
        return _missing(required, self.attributes)

    def unsigned(self, required: Requirements) -> Iterator[tuple[str, ...]]:
        """Each set of auditors of whom one had to sign, and none did."""
        for auditors in [*zip(required.all_of), required.any_of]:
            signed = (self.signed[name] for name in auditors if name in self.signed)
            if auditors and all(any(_missing(required, each)) for each in signed):
                yield auditors


class Terms(NamedTuple):
    pools: Mapping[str, int] = {}
    """What each has free."""
    unreported: frozenset[str] = frozenset()
    levels: Levels | None = None
    provider: Provider | None = None
    usage_unknown: bool = False

    def less(self, held: Mapping[str, int]) -> "Terms":
        pools = {name: remaining(free, held.get(name, 0)) for name, free in self.pools.items()}
        return self._replace(pools=pools)


def read_terms(storage: Iterable[Storage], info: ClusterInfo) -> Terms:
    terms = info.terms
    pairs = {pool_class(pool): pool.quantity for pool in storage if pool_class(pool)}
    if terms.HasField("leased_ip"):
        pairs[LEASED_IPS] = terms.leased_ip
    # Through its shortest decimal, so that 1.1 is eleven tenths.
    levels = Levels(*(Fraction(str(getattr(terms.overcommit, f) or 1)) for f in Levels._fields))
    provider = None
    if terms.HasField("provider"):
        signed: dict[str, list[Attribute]] = {}
        for entry in terms.provider.signed:
            signed.setdefault(entry.auditor, []).extend(entry.attributes)
        by_auditor = {name: _indexed(attributes) for name, attributes in signed.items()}
        provider = Provider(_indexed(terms.provider.attributes), by_auditor)
    return Terms(
        {name: usage(pair).free for name, pair in pairs.items()},
        frozenset(name for name, pair in pairs.items() if not pair.HasField("allocatable")),
        levels if max(levels) > 1 else None,
        provider,
        info.usage_unknown,
    )


def _indexed(attributes: Iterable[Attribute]) -> Attributes:
    index: dict[tuple[str, str], set[str]] = {}
    for attribute in attributes:
        index.setdefault((attribute.key, attribute.value), set())
        folder, slash, last = attribute.key.rpartition("/")
        index.setdefault((f"{folder}{slash}*", attribute.value), set()).add(last)
    return index


def _missing(required: Requirements, given: Attributes) -> Iterator[tuple[str, str]]:
    for pair in required.attributes:
        if pair not in given and not (pair[0].endswith("*") and _starred(*pair, given)):
            yield pair


def _starred(key: str, value: str, given: Attributes) -> bool:
    folder, slash, start = key[:-1].rpartition("/")
    return any(last.startswith(start) for last in given.get((f"{folder}{slash}*", value), ()))
