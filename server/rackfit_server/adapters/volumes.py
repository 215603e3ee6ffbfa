"""Units' persistent volumes, where nodes say what room they have for them.

A class with no provisioner has static volumes, of which each claim takes a whole one. A shared
space is room that several nodes draw on, such as a zone's.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.cluster_pb2 import VolumeRoom
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.groups import Cluster
from rackfit_server.model.labels import ABOVE, ABSENT, Requirement
from rackfit_server.model.nodes import Allocation
from rackfit_server.model.resources import DISK, STATIC, VOLUMES
from rackfit_server.model.rules import Labelled
from rackfit_server.model.workloads import Doubt, PodSet

Sizes = Mapping[str, Sequence[int]]
"""Of one replica's volumes, by class."""


def read_room(name: str, room: VolumeRoom, labels: dict[str, str], free: dict[str, int]) -> None:
    """Adds what a node has of one class to its labels and its free amounts."""
    labels[traits.VOLUME_ROOM] = ""
    if room.HasField("free_bytes"):
        free[VOLUMES + name] = max(room.free_bytes, 0)
    if room.HasField("largest_bytes"):
        labels[traits.LARGEST_VOLUME + name] = str(room.largest_bytes)
        if traits.STORAGE_CLASS + name in labels:
            labels[traits.STORAGE_CLASS + name] = str(room.largest_bytes)
    if room.HasField("smallest_bytes"):
        labels[traits.STATIC_VOLUMES + name] = ""
        if counted := room.HasField("free_volumes"):
            free[_counted(name)] = room.free_volumes
        if not counted or room.smallest_bytes != room.largest_bytes:
            labels[traits.UNEVEN_VOLUMES + name] = str(room.smallest_bytes if counted else 0)
    if room.shared_space:
        labels[traits.SHARED_BYTES + name] = str(room.shared_bytes)
        labels[traits.SHARED_SPACE + name] = f"{room.shared_bytes} {room.shared_space}"
    if room.on_node_disk:
        labels[traits.ON_NODE_DISK + name] = ""


def with_volumes(
    pod_sets: Sequence[PodSet], sizes: Mapping[int, Sizes], cluster: Cluster, doubts: list[Doubt]
) -> list[PodSet]:
    """`sizes` is by unit."""
    limited = [
        _taking(each, sizes[each.unit], cluster) if each.pools else each for each in pod_sets
    ]
    for name in sorted({name for each in pod_sets for name in each.pools}):
        if cluster.has_label(traits.UNEVEN_VOLUMES + name):
            doubts += _uncounted(limited, sizes, name, cluster)
        spaces, amounts = traits.SHARED_SPACE + name, traits.SHARED_BYTES + name
        if not cluster.has_label(spaces):
            continue
        for index, limit in _limits(pod_sets, cluster, name, spaces).items():
            each = limited[index]
            limited[index] = each._replace(constraints=(*each.constraints, limit))
        # A driver with one backend may report all of it for each zone.
        if len(cluster.values(amounts)) < len(cluster.values(spaces)):
            message = f"it fits only if the equal spaces reported for class {name} are not one"
            doubts += [
                Doubt(code.REASON_CODE_FACT_UNKNOWN, message, (pod_sets[index].unit,), (), (limit,))
                for index, limit in _limits(pod_sets, cluster, name, amounts).items()
            ]
    return limited


def _taking(pod_set: PodSet, sizes: Sizes, cluster: Cluster) -> PodSet:
    requests, large_enough = dict(pod_set.requests), []
    classes = [name for name in pod_set.pools if name in cluster.terms.pools]
    on_disk = [name for name in classes if cluster.has_label(traits.ON_NODE_DISK + name)]
    requests[DISK] = min(requests[DISK] + sum(map(pod_set.pools.__getitem__, on_disk)), MAX_AMOUNT)
    for name in classes:
        requests[VOLUMES + name] = requests[DISK] if name in on_disk else pod_set.pools[name]
        smaller = frozenset([str(max(sizes[name]) - 1)])
        large_enough.append(Requirement(traits.STORAGE_CLASS + name, ABOVE, smaller))
    for name, own in sizes.items():
        if cluster.has_label(traits.STATIC_VOLUMES + name):
            requests[_counted(name)] = len(own)
    rule = Labelled(code.REASON_CODE_VOLUME, "room for so large a volume", (tuple(large_enough),))
    return pod_set._replace(requests=requests, rules=(*pod_set.rules, rule))


def _uncounted(
    pod_sets: Sequence[PodSet], sizes: Mapping[int, Sizes], name: str, cluster: Cluster
) -> Iterator[Doubt]:
    """A count proves a fit only on a node of which any volume will do, or for a lone claim."""
    takers: list[PodSet | Allocation] = [*pod_sets, *(held for _, held in cluster.held())]
    if sum(each.replicas * each.requests.get(_counted(name), 0) for each in takers) < 2:
        return
    key = traits.UNEVEN_VOLUMES + name
    message = f"it turns on which static volumes of class {name} its claims are given"
    for unit, own in sizes.items():
        if name in own:
            smaller = frozenset([str(max(*own[name], 1) - 1)])
            terms = (Requirement(key, ABSENT),), (Requirement(key, ABOVE, smaller),)
            yield Doubt.unless(code.REASON_CODE_RULE_UNKNOWN, message, (unit,), *terms)


def _limits(pod_sets: Sequence[PodSet], cluster: Cluster, name: str, key: str) -> dict[int, AtMost]:
    """By the pod set's index. There are none where any one space would hold all the volumes."""
    held: Counter[str | None] = Counter()
    for place, hold in cluster.held():
        space = cluster.nodes[place].label(key)
        held[space] += hold.replicas * hold.requests.get(VOLUMES + name, 0)
    rooms = tuple(
        (space, max(int(space.partition(" ")[0]) - held[space], 0)) for space in cluster.values(key)
    )
    takes = {index: size for index, each in enumerate(pod_sets) if (size := each.pools.get(name))}
    total = sum(size * pod_sets[index].replicas for index, size in takes.items())
    if all(total <= room for _, room in rooms):
        return {}
    subject = f"the space of class {name} that nodes share"
    return {
        index: AtMost(code.REASON_CODE_VOLUME, subject, key, name, 0, size, rooms)
        for index, size in takes.items()
    }


def _counted(name: str) -> str:
    return f"{VOLUMES}{name}{STATIC}"
