"""PersistentVolumes that exist: the nodes that each can be used on, and the claims it suits."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rackfit_server.kubernetes.objects import PersistentVolume
from rackfit_server.kubernetes.objects.storage import ClaimSpec
from rackfit_server.kubernetes.selectors import EVERYWHERE, Terms, term_of
from rackfit_server.kubernetes.storage import capacity_of, class_of, is_available
from rackfit_server.manifests.context import Context
from rackfit_server.model import traits
from rackfit_server.model.labels import ABSENT, IN, Requirement, Term, matches

_ZONES = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology", "failure-domain.beta")
    for level in ("zone", "region")
}
_NO_ZONE = tuple(Requirement(key, ABSENT) for key in _ZONES)


class Static(NamedTuple):
    size: int
    name: str
    storage_class: str
    terms: Terms
    domain: tuple[str, str] | None
    """The one label that its nodes have, if that is all that it asks."""
    volume: PersistentVolume

    @classmethod
    def of(cls, volume: PersistentVolume) -> "Static":
        spec, terms = volume.spec, EVERYWHERE
        if spec.node_affinity and spec.node_affinity.required:
            # The scheduler matches these against a node's labels alone, and skips their fields.
            terms = tuple(
                term_of(each.match_expressions)
                for each in spec.node_affinity.required.node_selector_terms
                if each.match_expressions or each.match_fields
            )
        size, storage_class = capacity_of(volume), class_of(volume) or ""
        return cls(size, volume.metadata.name, storage_class, terms, _domain(terms), volume)

    def once_bound(self) -> tuple[Terms, ...]:
        """All that a node must match: its affinity, and the zones that its labels give."""
        found = [] if self.terms == EVERYWHERE else [self.terms]
        for key, text in self.volume.metadata.labels.items():
            if key in _ZONES and all(zones := frozenset(map(str.strip, text.split("__")))):
                newer = Requirement(key, ABSENT), Requirement(_ZONES[key], IN, zones)
                found.append((_NO_ZONE, (Requirement(key, IN, zones),), newer))
        return tuple(found)

    def holds(self, claim: ClaimSpec, size: int) -> bool:
        """What even a volume that is set aside for the claim must do."""
        spec = self.volume.spec
        return (
            self.size >= size
            and (spec.volume_mode == "Block") == (claim.volume_mode == "Block")
            and spec.volume_attributes_class_name == claim.volume_attributes_class_name
        )


def suiting(volumes: Iterable[Static], claim: ClaimSpec, size: int) -> list[Static]:
    wanted = term_of(claim.selector.expressions()) if claim.selector else ()
    modes = frozenset(claim.access_modes)
    return [
        each
        for each in volumes
        if each.holds(claim, size)
        and modes.issubset(each.volume.spec.access_modes)
        and (not wanted or matches(wanted, each.volume.metadata.labels))
    ]


def _domain(terms: Terms) -> tuple[str, str] | None:
    match terms:
        case ((),):
            return traits.CLUSTER, ""
        case ((Requirement(key, "In", values),),) if len(values) == 1:
            return key, min(values)
    return None


class Stock(NamedTuple):
    free: Mapping[str, list[Static]]
    """By class, smallest first."""
    set_aside: Mapping[str, Static]
    """By the key of a claim that is not bound yet."""


def _stock_of(volumes: Mapping[str, PersistentVolume]) -> Stock:
    free: dict[str, list[Static]] = {}
    set_aside = {}
    for volume in volumes.values():
        if is_available(volume):
            static = Static.of(volume)
            if claim := volume.spec.claim_ref:
                set_aside[f"{claim.namespace}/{claim.name}"] = static
            else:
                free.setdefault(static.storage_class, []).append(static)
    return Stock({name: sorted(some) for name, some in free.items()}, set_aside)


def stocks(context: Context) -> tuple[Stock, Stock]:
    """The cluster's, and what the file adds. Applying a volume again does not free it."""
    existing = context.existing(PersistentVolume)
    new = {k: v for k, v in context.applied(PersistentVolume).items() if k not in existing}
    return context.index(PersistentVolume, _stock_of), _stock_of(new)


def union(alternatives: Iterable[Terms]) -> Terms:
    """There may be a term for each node, so those that give values of one label become one."""
    values: dict[str, set[str]] = {}
    others: dict[Term, None] = {}
    for terms in alternatives:
        for term in terms:
            if len(term) == 1 and term[0].operator == IN:
                values.setdefault(term[0].key, set()).update(term[0].values)
            else:
                others[term] = None
    if () in others:
        return EVERYWHERE
    return (*((Requirement(key, IN, frozenset(some)),) for key, some in values.items()), *others)
