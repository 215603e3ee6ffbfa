"""What a cluster has or declares as a whole, and the rules about it."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from rackfit._amounts import usage
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Storage
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo
from rackfit_server.fit.nodes import remaining
from rackfit_server.inventory.model import pool_class

Attributes = frozenset[tuple[str, str]]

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

    def undeclared(self, required: Requirements) -> list[tuple[str, str]]:
        return _missing(required, self.attributes)

    def unsigned(self, required: Requirements) -> list[tuple[str, ...]]:
        """Each set of auditors of whom one had to sign, and none did."""
        choices = [(auditor,) for auditor in required.all_of] + [required.any_of]
        return [
            auditors
            for auditors in choices
            if auditors
            and not any(
                a in self.signed and not _missing(required, self.signed[a]) for a in auditors
            )
        ]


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
        signed: dict[str, Attributes] = {}
        for entry in terms.provider.signed:
            signed[entry.auditor] = _pairs(entry.attributes).union(signed.get(entry.auditor, ()))
        provider = Provider(_pairs(terms.provider.attributes), signed)
    return Terms(
        {name: usage(pair).free for name, pair in pairs.items()},
        frozenset(name for name, pair in pairs.items() if not pair.HasField("allocatable")),
        levels if max(levels) > 1 else None,
        provider,
        info.usage_unknown,
    )


def _pairs(attributes: Iterable[Attribute]) -> Attributes:
    return frozenset((attribute.key, attribute.value) for attribute in attributes)


def _missing(required: Requirements, given: Attributes) -> list[tuple[str, str]]:
    return [
        (key, value)
        for key, value in required.attributes
        if (key, value) not in given
        and not (key.endswith("*") and _starred(key[:-1], value, given))
    ]


def _starred(prefix: str, value: str, given: Attributes) -> bool:
    return any(
        v == value and k.startswith(prefix) and "/" not in k[len(prefix) :] for k, v in given
    )
