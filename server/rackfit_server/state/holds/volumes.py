"""The holds whose volumes a node can no longer attach."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rackfit_server.kubernetes import attachments
from rackfit_server.kubernetes.objects import PersistentVolume
from rackfit_server.model import traits
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.terms import Terms

K = TypeVar("K")

_KINDS = _LIMITS, _CLAIMS, _VOLUMES = "CSINode", "PersistentVolumeClaim", "PersistentVolume"


def attaches(held: Allocation) -> bool:
    return any(key.startswith(traits.ATTACHES) for key in held.labels)


def may_differ(old: Terms, new: Terms) -> bool:
    return any(old.objects.get(kind) is not new.objects.get(kind) for kind in _KINDS)


def unattachable(
    node: Node, holds: list[tuple[K, Allocation]], terms: Terms
) -> Iterator[tuple[K, str]]:
    """Each with the driver whose limit it would pass. Earlier ones keep their room."""
    if not (stated := terms.objects.get(_LIMITS, {}).get(node.name)):
        return
    mounts = attachments.mounts_by_driver(_volumes_of(node.pods, terms))
    for driver, limit in attachments.limits_of(stated).items():
        taken = attachments.attached(node.pods, mounts.get(driver, attachments.NO_MOUNTS))
        for key, held in holds:
            more = attachments.intended(held, driver) - taken
            if more and len(taken) + len(more) > limit:
                yield key, driver
            else:
                taken |= more


def _volumes_of(pods: Iterable[Allocation], terms: Terms) -> dict[str, PersistentVolume]:
    """Found through their claims, so that one node costs the same in any cluster."""
    claims, volumes = (terms.objects.get(kind, {}) for kind in (_CLAIMS, _VOLUMES))
    prefix = traits.mounts("")
    mounted = (
        claims.get(f"{pod.namespace}/{key.removeprefix(prefix)}")
        for pod in pods
        for key in pod.labels
        if key.startswith(prefix)
    )
    names = {claim.spec.volume_name for claim in mounted if claim}
    return {name: volumes[name] for name in names if name in volumes}
