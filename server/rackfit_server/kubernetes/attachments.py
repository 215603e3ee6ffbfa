"""The volumes that count against a CSI driver's limit on a node, for questions and holds alike."""

from collections.abc import Hashable, Iterable, Mapping

from rackfit_server.kubernetes.objects import CSINode, PersistentVolume
from rackfit_server.model import traits
from rackfit_server.model.nodes import Allocation

Mounts = Mapping[str, set[str]]
"""By namespace, the traits of the pods that mount a volume of one driver."""

NO_MOUNTS: Mounts = {}


def limits_of(node: CSINode) -> dict[str, int]:
    return {
        driver.name: driver.allocatable.count
        for driver in node.spec.drivers or ()
        if driver.allocatable and driver.allocatable.count is not None
    }


def mounts_by_driver(volumes: Mapping[str, PersistentVolume]) -> Mapping[str, Mounts]:
    found: dict[str, dict[str, set[str]]] = {}
    for volume in volumes.values():
        if (csi := volume.spec.csi) and (claim := volume.spec.claim_ref):
            of_driver = found.setdefault(csi.driver, {})
            of_driver.setdefault(claim.namespace, set()).add(traits.mounts(claim.name))
    return found


def attached(pods: Iterable[Allocation], mounts: Mounts) -> set[Hashable]:
    return {
        (pod.namespace, trait)
        for pod in pods
        if pod.namespace in mounts
        for trait in mounts[pod.namespace].intersection(pod.labels)
    }


def intention(driver: str, own: int, claims: Iterable[str]) -> dict[str, str]:
    """The trait of a pod that will attach these claims, and `own` new ones that no other has."""
    return {traits.ATTACHES + driver: " ".join([str(own), *sorted(claims)])}


def intended(held: Allocation, driver: str) -> set[Hashable]:
    """What held replicas will attach, whether or not those volumes have been made."""
    own, *claims = held.labels.get(traits.ATTACHES + driver, "0").split(" ")
    named = {(held.namespace, traits.mounts(claim)) for claim in claims}
    return named | {object() for _ in range(int(own) * held.replicas)}
