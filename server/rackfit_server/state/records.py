"""Edits as the store's keys and values. This is format 1: see proto/rackfit/store/v1."""

from collections.abc import Iterable, Sequence

from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.store.v1.records_pb2 import ClusterRecord, NodeRecord, Progress
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterObject, NodeDetail
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.kubernetes.cluster_objects import KINDS_BY_NAME, Kept
from rackfit_server.state.cluster import ClusterState, new_epoch
from rackfit_server.state.edits import Edit, Nodes, changed_ahead, entry_of
from rackfit_server.state.encoding import unembed
from rackfit_server.state.objects import differing
from rackfit_server.store.contract import Commit

_CLUSTER, _NODE, _OBJECT, _RESERVATION = "cluster", "node/", "object/", "reservation/"
_PROGRESS = "progress/"

Reservations = dict[str, Reservation | None]


def commit_of(state: ClusterState, edit: Edit) -> Commit:
    """Only a pushed cluster stores more than its reservations."""
    values: dict[str, bytes | None] = {}
    for key, reservation in edit.reservations.items():
        values[_RESERVATION + key] = reservation and reservation.SerializeToString()
    for step, progress in edit.progress.items():
        values[_PROGRESS + " ".join(step)] = progress and progress.SerializeToString()
    if edit and (state.pushed or edit.info is not None):
        values[_CLUSTER] = ClusterRecord(
            epoch=state.epoch,
            revision=state.revision + 1,
            info=state.info if edit.info is None else edit.info,
            shared=state.shared if edit.shared is None else edit.shared,
        ).SerializeToString()
    for name in edit.removed:
        values[_NODE + name] = None
    for entry in edit.nodes:
        record = NodeRecord(
            position=entry.position, node=unembed(entry.framed), detail=entry.detail
        )
        values[_NODE + entry.supply.name] = record.SerializeToString()
    for name, kept in edit.objects.items():
        values[_OBJECT + name] = kept.encoded if kept else None
    return Commit(state.name, values)


def cluster_record(commit: Commit) -> ClusterRecord | None:
    value = commit.values.get(_CLUSTER)
    return ClusterRecord.FromString(value) if value else None


def in_a_new_epoch(whole: Commit) -> Commit:
    """Revisions are about to be used again, so no watcher may resume from one that it holds."""
    if not (record := cluster_record(whole)):
        return whole
    record.epoch = new_epoch()
    return Commit(whole.cluster, {**whole.values, _CLUSTER: record.SerializeToString()}, True)


def counts(clusters: Sequence[Commit]) -> tuple[int, int]:
    """How many of them were pushed, and how many reservations they have."""
    pushed = sum(_CLUSTER in commit.values for commit in clusters)
    return pushed, sum(len(_under(_RESERVATION, commit, ())) for commit in clusters)


def contents_of(current: Nodes, commit: Commit) -> Edit:
    """The nodes that a commit changes, and the objects that it writes. Safe in a thread."""
    edit = Edit()
    for name, value in _under(_OBJECT, commit, ()).items():
        # A later release may store kinds that this one does not know.
        if name.partition("/")[0] in KINDS_BY_NAME:
            edit.objects[name] = Kept.of(ClusterObject.FromString(value)) if value else None
    for name, value in _under(_NODE, commit, current).items():
        old = current.get(name)
        if value is not None:
            stored = NodeRecord.FromString(value)
            detail = NodeDetail.FromString(stored.detail) if stored.detail else None
            node = Node.FromString(data := stored.node)
            entry = entry_of(stored.position, node, data, detail, old)
            if entry is not old:
                edit.nodes.append(entry)
        elif old:
            edit.removed.append(name)
    edit.ahead = changed_ahead(current, edit)
    return edit


def reservations_of(commit: Commit) -> Reservations:
    values = _under(_RESERVATION, commit, ()).items()
    return {key: None if value is None else Reservation.FromString(value) for key, value in values}


def completed(
    edit: Edit,
    state: ClusterState,
    commit: Commit,
    record: ClusterRecord | None,
    read: Reservations,
) -> Edit:
    """The edit of a commit's contents, with its reservations as `read` and all else it changes."""
    stored = state.reservations.stored
    given = dict.fromkeys(stored if commit.whole else ()) | read
    edit.reservations = {key: each for key, each in given.items() if each != stored.get(key)}
    saved = map(" ".join, state.reservations.saved_steps()) if commit.whole else ()
    for name, value in _under(_PROGRESS, commit, saved).items():
        key, _, step = name.partition(" ")
        edit.progress[key, step] = None if value is None else Progress.FromString(value)
    if record:
        gone = dict.fromkeys(state.objects if commit.whole else ())
        edit.objects = differing(state.objects, gone | edit.objects)
        edit.shared = record.shared if record.shared != state.shared else None
        edit.info = record.info if record.info != state.info else None
    return edit


def _under(prefix: str, commit: Commit, known: Iterable[str]) -> dict[str, bytes | None]:
    """One kind of value by name, with None for each known name that a whole commit leaves out."""
    values: dict[str, bytes | None] = dict.fromkeys(known) if commit.whole else {}
    for key, value in commit.values.items():
        if key.startswith(prefix):
            values[key.removeprefix(prefix)] = value
    return values
