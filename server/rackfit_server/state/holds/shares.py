"""Whether the devices that holds have shares of still have the room, or equal ones do."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from rackfit_common.free.shares import SLOTS, Grant, load_of
from rackfit_server.model.cards import Card, stock_of
from rackfit_server.model.claimable import Described
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.parts import Part

K = TypeVar("K")


def overdrawn(node: Node, oldest_first: Iterable[tuple[K, Allocation]]) -> Iterator[tuple[K, str]]:
    """The holds whose shares older ones and the node's pods leave no room for, with the device.

    Cards with no id are all one device.
    """
    left: dict[str, Counter[str]] = {}
    for part in stock_of(node._replace(nominated=())).parts:
        if part.id or isinstance(part.kind, Card):
            left.setdefault(part.id, Counter()).update(dict(part.left))
    for key, allocation in oldest_first:
        short = []
        for device, load in load_of(allocation.grants).items():
            room = left.setdefault(device, Counter())
            short += [device or "GPUs"] * (
                load[SLOTS] > 0 and any(room[n] < load[n] for n in +load)
            )
            room.subtract(load)
        if short:
            yield key, short[0]


def moved(node: Node, oldest_first: Mapping[K, Allocation]) -> dict[K, tuple[Grant, ...]]:
    """New grants for the holds whose devices are taken, on equal ones as far as there are any.

    A scheduler picks devices for itself, often those that are held for the pod's next replica.
    """
    holds, found = dict(oldest_first), {}
    for key, _ in overdrawn(node, oldest_first.items()):
        left = node.holding([each for other, each in holds.items() if other != key])
        grants: list[Grant] = []
        for _, replica in groupby(holds[key].grants, attrgetter("replica")):
            grants += _fitted(left.holding([Allocation({}, grants=tuple(grants))]), list(replica))
        if tuple(grants) != holds[key].grants:
            found[key] = tuple(grants)
            holds[key] = holds[key]._replace(grants=found[key])
    return found


def _fitted(node: Node, grants: Sequence[Grant]) -> Sequence[Grant]:
    """One replica's grants. Its devices stay distinct."""
    stock = stock_of(node._replace(nominated=()))
    parts, loads = {part.id: part for part in stock.parts if part.id}, load_of(grants)
    closed = {part.id for part in stock.starved()}

    def has_room(part: Part, load: Counter[str]) -> bool:
        return part.id not in closed and load <= Counter(dict(part.left))

    for device, load in loads.items():
        if device not in parts or has_room(parts[device], load):
            continue
        used, model = {grant.device for grant in grants}, _model(parts[device])
        equal = (p for p in parts.values() if p.id not in used and _model(p) == model)
        if part := next((each for each in equal if has_room(each, load)), None):
            card = part.id if isinstance(part.kind, Card) else part.card
            grants = [
                grant._replace(device=part.id, card=card) if grant.device == device else grant
                for grant in grants
            ]
    return grants


def _model(part: Part) -> Hashable:
    return part.kind.common if isinstance(part.kind, Described) else part.kind
