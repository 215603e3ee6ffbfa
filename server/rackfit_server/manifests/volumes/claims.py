"""The claims that a file's pods mount, and those that reservations will make."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.json import decode, encode
from msgspec.structs import replace

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_VOLUME
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold
from rackfit_server.kubernetes import annotations
from rackfit_server.kubernetes.objects import PersistentVolumeClaim, StorageClass
from rackfit_server.kubernetes.objects.storage import ClaimSpec
from rackfit_server.kubernetes.selectors import EVERYWHERE, Terms
from rackfit_server.kubernetes.storage import class_of, size_of
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.drafts import Draft
from rackfit_server.model.rules import Labelled

# Held pods carry these traits, so their spelling and values are part of the store's format.
_NEW, _OWN, _SPEC_OF = "new claim ", "own claim ", "spec of "
_ANY_SPEC = ClaimSpec()


class NewClaim(NamedTuple):
    """As a quota counts it, and as it picks a volume."""

    namespace: str
    storage_class: str
    size: int
    copies: int = 1
    spec: ClaimSpec = _ANY_SPEC
    units: Units = ()


@dataclass(slots=True, eq=False)
class Claim:
    name: str
    namespace: str
    given: PersistentVolumeClaim
    drafts: list[Draft]
    storage_class: str | None
    """None where it takes the default, and that is not known."""
    exists: bool = False
    each_pod: bool = False
    """Whether it stands for a new claim for each of the pods."""
    driver: str = ""
    """The CSI driver that will attach it."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def size(self) -> int:
        return size_of(self.given)

    @property
    def pods(self) -> int:
        return sum(draft.pods for draft in self.drafts)

    @property
    def copies(self) -> int:
        return self.pods if self.each_pod else 1

    @property
    def is_shared(self) -> bool:
        return not self.each_pod and self.pods > 1

    @property
    def spans_nodes(self) -> bool:
        """Whether its access modes let several nodes mount it."""
        return any(mode.endswith("Many") for mode in self.given.spec.access_modes)

    @property
    def units(self) -> Units:
        return tuple(dict.fromkeys(draft.unit for draft in self.drafts))

    @property
    def takers(self) -> list[Draft]:
        """The drafts whose pods each stand for one volume."""
        return self.drafts if self.each_pod else [min(self.drafts, key=lambda each: each.pods)]

    def rule(self, terms: Terms, what: str = "access to the volume of") -> Labelled:
        return Labelled(REASON_CODE_VOLUME, f"{what} claim {self.name}", terms)

    def confine(self, terms: Terms, what: str = "access to the volume of") -> None:
        for draft in self.drafts if terms != EVERYWHERE else ():
            draft.rules.append(self.rule(terms, what))

    def refuse(self, cause: str, context: Context) -> None:
        context.refuse(REASON_CODE_VOLUME, f"its claim {self.name} {cause}", self.units)

    def created(self) -> NewClaim:
        """Marks its pods too, so that a reservation of them counts it."""
        storage_class, spec = self.storage_class or "", self.given.spec
        trait = f"{_OWN if self.each_pod else _NEW}{self.name}"
        rest = replace(spec, storage_class_name=None, resources=_ANY_SPEC.resources)
        for draft in self.drafts:
            draft.labels[trait] = f"{self.size} {storage_class}"
            draft.labels[_SPEC_OF + trait] = encode(rest).decode()
        return NewClaim(self.namespace, storage_class, self.size, self.copies, spec, self.units)


def class_for(claim: PersistentVolumeClaim, context: Context) -> str | None:
    """Its own, or else the newest default. None if that is not known."""
    if (own := class_of(claim)) is not None:
        return own
    # One that the file makes is newer than any that exists.
    defaults = [
        (stored.metadata.creation_timestamp if stored else "new", each.metadata.name)
        for each in context.all(StorageClass)
        for stored in [context.existing(StorageClass).get(each.metadata.name)]
        if "true" in map(each.metadata.annotations.get, annotations.DEFAULT_CLASS)
    ]
    if not defaults:
        return "" if context.is_listed(StorageClass) else None
    newest = max(defaults)[0]
    return min(name for created, name in defaults if created == newest)


def claims_of(drafts: Sequence[Draft], context: Context) -> list[Claim]:
    """Less those that nobody gives, which are reported."""
    found: dict[object, Claim] = {}
    existing = context.existing(PersistentVolumeClaim)
    for draft in drafts:
        namespace = draft.template.namespace
        may_exist = draft.named_claims or draft.template.claim_templates
        if may_exist and context.is_forbidden(PersistentVolumeClaim):
            context.unseen(PersistentVolumeClaim, "the claims of its namespace", (draft.unit,))
            continue
        for name, made in draft.named_claims.items():
            key = f"{namespace}/{name}"
            given = existing.get(key) or context.applied(PersistentVolumeClaim).get(key) or made
            if given is None:
                context.missing(PersistentVolumeClaim, key, REASON_CODE_VOLUME, (draft.unit,))
            elif key in found:
                found[key].drafts.append(draft)
            else:
                storage_class = class_for(given, context)
                found[key] = Claim(name, namespace, given, [draft], storage_class, key in existing)
        for name, given in draft.own_claims.items():
            if (draft.unit, name) not in found:
                storage_class = class_for(given, context)
                claim = Claim(name, namespace, given, [], storage_class, each_pod=True)
                found[draft.unit, name] = claim
            found[draft.unit, name].drafts.append(draft)
    return list(found.values())


def hold_pools(hold: Hold, seen: set[tuple[str, str]]) -> None:
    """Charge a hold's new claims to their pools. A shared one goes to its first hold."""
    for trait, value in sorted(hold.pod.labels.items()):
        if trait.startswith((_NEW, _OWN)) and (hold.pod.namespace, trait) not in seen:
            text, name = value.split(" ", 1)
            size = int(text)
            if trait.startswith(_NEW):
                seen.add((hold.pod.namespace, trait))
                size = -(-size // hold.replicas)
            if name:
                hold.pool_bytes[name] = min(hold.pool_bytes[name] + size, MAX_AMOUNT)


def held_claims(context: Context, asked: Iterable[str] = ()) -> Iterator[tuple[int, NewClaim]]:
    """Each with the place of its node. One that exists by now, or is `asked`, is not new."""
    seen, existing = set(asked), context.existing(PersistentVolumeClaim)
    for place, pod in context.cluster.held():
        for trait, value in pod.labels.items():
            if trait.startswith((_NEW, _OWN)):
                size, storage_class = value.split(" ", 1)
                spec = decode(pod.labels.get(_SPEC_OF + trait, "{}"), type=ClaimSpec)
                claim = NewClaim(pod.namespace, storage_class, int(size), spec=spec)
                key = f"{pod.namespace}/{trait.removeprefix(_NEW)}"
                if trait.startswith(_OWN):
                    yield place, claim._replace(copies=pod.replicas)
                elif key not in seen and key not in existing:
                    seen.add(key)
                    yield place, claim
