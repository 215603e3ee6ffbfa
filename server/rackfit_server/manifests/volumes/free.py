"""The volumes that are free for a file's claims, once reservations have had theirs."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from rackfit_server.kubernetes.annotations import SELECTED_NODE
from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.storage import size_of
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.volumes.claims import Claim, NewClaim, class_for, held_claims
from rackfit_server.manifests.volumes.static import Static, stocks, suiting
from rackfit_server.model import traits
from rackfit_server.model.labels import matches


class FreeVolumes:
    def __init__(self, claims: Sequence[Claim], context: Context) -> None:
        self._context, self._stocks = context, stocks(context)
        self._asked = [claim.key for claim in claims if not claim.each_pod]
        self._named = {claim.given.spec.volume_name for claim in claims}
        self._free: dict[str, list[Static]] = {}
        self._held: set[str] = set()

    @cached_property
    def holders(self) -> dict[str, int]:
        """For each claim that held pods mount, the place of one of their nodes."""
        prefix = traits.mounts("")
        return {
            f"{pod.namespace}/{key.removeprefix(prefix)}": place
            for place, pod in self._context.cluster.held()
            for key in pod.labels
            if key.startswith(prefix)
        }

    def free(self, storage_class: str) -> list[Static]:
        """Smallest first."""
        if storage_class not in self._free:
            found = [each for stock in self._stocks for each in stock.free.get(storage_class, ())]
            if found:
                self._hold(found, storage_class)
            taken = self._named | self._held
            self._free[storage_class] = sorted(each for each in found if each.name not in taken)
        return self._free[storage_class]

    def is_held(self, volume: Static) -> bool:
        self.free(volume.storage_class)
        return volume.name in self._held

    def suiting(self, claim: Claim) -> list[Static]:
        spec, size = claim.given.spec, claim.size
        for stock in () if claim.each_pod else self._stocks:
            if (own := stock.set_aside.get(claim.key)) and own.holds(spec, size):
                return [own]
        return suiting(self.free(claim.storage_class or ""), spec, size)

    def take(self, claim: Claim) -> tuple[list[Static], list[Static]]:
        """The smallest volumes for a claim, and all that it could get in their place."""
        found = self.suiting(claim)
        taken = found[: claim.copies]
        names, storage_class = {each.name for each in taken}, claim.storage_class or ""
        self._free[storage_class] = [v for v in self.free(storage_class) if v.name not in names]
        return taken, [each for each in found if each.size <= taken[-1].size]

    def _hold(self, volumes: list[Static], storage_class: str) -> None:
        """Each held claim gets its smallest volume. Those with the least choice go first."""
        by_domain: dict[tuple[str, str | None] | None, list[Static]] = {}
        for each in sorted(volumes, key=lambda v: (v.size, v.name in self._named, v.name)):
            by_domain.setdefault(each.domain, []).append(each)
        keys = {domain[0] for domain in by_domain if domain}
        wanted: list[tuple[list[Static], int]] = []
        for place, claim in self._unbound():
            if claim.storage_class != storage_class:
                continue
            if claim.spec.volume_name:
                self._held.add(claim.spec.volume_name)
                continue
            node = self._context.cluster.nodes[place]
            near = [v for key in keys for v in by_domain.get((key, node.label(key)), ())]
            near += [
                v for v in by_domain.get(None, ()) if any(matches(t, node.labels) for t in v.terms)
            ]
            wanted.append((suiting(near, claim.spec, claim.size), claim.copies))
        for suitable, copies in sorted(wanted, key=lambda each: len(each[0])):
            left = sorted((v for v in suitable if v.name not in self._held), key=lambda v: v.size)
            self._held.update(each.name for each in left[:copies])

    def _unbound(self) -> Iterator[tuple[int, NewClaim]]:
        """Held pods' claims that have yet to find a volume, less the file's own."""
        context = self._context
        settled = {*self._asked, *(key for stock in self._stocks for key in stock.set_aside)}
        yield from held_claims(context, settled)
        existing = context.existing(PersistentVolumeClaim)
        for key, place in self.holders.items():
            given = None if key in settled else existing.get(key)
            if given and SELECTED_NODE not in given.metadata.annotations:
                about = given.metadata.namespace, class_for(given, context) or "", size_of(given)
                yield place, NewClaim(*about, spec=given.spec)
