"""Nodes as the kernel's arrays, kept current node by node."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from rackfit_common import limits
from rackfit_server.fit.kernel.layout import GPU_FIELDS, LARGEST, Bytes, Ints, NodeArrays
from rackfit_server.fit.supply.columns import Columns, Mask, differing, grown
from rackfit_server.fit.supply.masks import Demands, passes, read_key, skus_of
from rackfit_server.hardware.skus import Sku
from rackfit_server.model.devices import DeviceRequest, Kind, Offer, View
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import CPU, DISK, MEMORY, NOT_REPORTED, PODS, RDMA
from rackfit_server.model.rules import Rule
from rackfit_server.work.turns import in_runs

Figure = str | Callable[[Node], int]
"""A resource, for what is free of it, or any other number that a node has."""

USUAL = {name: row for row, name in enumerate((CPU, MEMORY, DISK, PODS, RDMA), LARGEST + 1)}
"""The rows of `free` that every table starts with."""
_NO_NODES: Ints = np.zeros(0, np.int64)
_KEPT_MASKS, _KEPT_MASK_BYTES = 512, 2**24
# Between questions, masks are kept current for about as long as making them anew would take.
_MOST_PATCHING = 4000
_COPIED_MASKS, _ADOPTED_MASKS = 64, 8
_BYTES_A_NODE = 64 + _COPIED_MASKS


@dataclass(frozen=True)
class Allocatable:
    """A Figure."""

    resource: str

    def __call__(self, node: Node) -> int:
        return node.allocatable.get(self.resource, 0)


class MaskRow(NamedTuple):
    row: int
    closed: int


class Table:
    """Rows of `free` and of `barred` are made on demand, and last until the next `trim`."""

    def __init__(self, nodes: list[Node], view: View) -> None:
        self.nodes, self.view = nodes, view
        self.labels = Columns(nodes, read_key)
        self.kinds: list[Kind] = [()]
        self.rows: dict[Figure, int] = dict(USUAL.items())
        self.free: Ints = np.zeros((1 + len(USUAL), len(nodes)), np.int64)
        self.gpus: Ints = np.zeros((GPU_FIELDS, 1, len(nodes)), np.int64)
        self.tier: Ints = np.zeros((2, len(nodes)), np.int64)
        self.card_worth: Sequence[float] | None = None
        """With it, a share goes on the card that loses least. See `packing`."""
        self._usual_tier: Ints | None = None
        self.barred: Bytes = np.zeros((4, len(nodes)), np.uint8)
        self._accepts: Bytes = np.zeros((4, 1), np.uint8)
        self._kind_numbers: dict[Kind, int] = {(): 0}
        self._masks: dict[Hashable, MaskRow] = {}
        self._conditions = self._patching = 0
        """Those of all the masks, and those tested on changed nodes since the last question."""
        self._absent = self._absent_pods = _NO_NODES
        self._gather()
        self._write(0, nodes)

    @property
    def wasteful(self) -> bool:
        """Kinds of GPU keep their numbers, so a new table pays once most may be unused."""
        return len(self.kinds) > len(self.gpus[0]) * len(self.nodes) + 64

    @property
    def size(self) -> int:
        """About how many bytes a copy takes, with its lists and an index of names."""
        return self.free.nbytes + self.gpus.nbytes + len(self.nodes) * _BYTES_A_NODE

    def put(self, place: int, node: Node) -> None:
        """Replace a node, or add one at the end."""
        old = self.nodes[place] if place < len(self.nodes) else None
        self.nodes[place : place + 1] = [node]
        self._write(place, [node])
        if old is None or _traits(old) != _traits(node):
            self._refresh([place])

    def splice(self, start: int, nodes: Sequence[Node], last: bool = False) -> None:
        """Replace or add a run of nodes. With `last`, none comes after them."""
        self.nodes[start : None if last else start + len(nodes)] = nodes
        self._write(start, nodes)
        self._refresh(range(start, start + len(nodes)))

    def row(self, figure: Figure) -> int:
        if figure not in self.rows:
            runs = (_figures(figure, run) for run in in_runs(self.nodes))
            self._add_row(figure, list(chain.from_iterable(runs)))
        return self.rows[figure]

    def figures(self, figure: Figure) -> Ints:
        row = self.row(figure)
        figures: Ints = self.free[row, : len(self.nodes)]
        return figures

    def skus(self) -> frozenset[Sku]:
        return frozenset().union(*self.labels.present(skus_of))

    def passing(self, rules: Sequence[Rule]) -> Mask:
        mask = np.ones(len(self.nodes), np.bool_)
        mask[self._absent] = False
        for rule in rules:
            mask &= passes(self.labels, rule)
        return mask

    def set_absent(self, places: Ints) -> None:
        """Make just these nodes count for nothing, far more cheaply than removing them."""
        pods = self.figures(PODS)
        pods[self._absent] = self._absent_pods
        self._absent, self._absent_pods = places, pods[places]
        pods[places] = 0

    def mask(
        self, rules: tuple[Rule, ...], gpus: DeviceRequest | None, extended: tuple[str, ...]
    ) -> MaskRow:
        key = rules, gpus and gpus.alternatives, extended
        return self._masks.get(key) or self._make_mask(Demands(*key))

    def narrower(self, mask: MaskRow, first_cause: int, bars: Sequence[Mask]) -> MaskRow:
        """A mask for one question, which also rules out the nodes of each bar."""
        found = self._masks[object()] = self._next_mask(mask.closed)
        causes = self.barred[found.row, : len(self.nodes)]
        causes[:] = self.barred[mask.row, : len(self.nodes)]
        for cause, bar in enumerate(bars, first_cause):
            np.copyto(causes, min(cause, 255), where=bar & (causes == 0))
        self._accepts[found.row] = self._accepts[mask.row]
        return found

    def trim(self) -> None:
        """Bound the rows. Call it between questions, since it may take back any of them."""
        self._patching = 0
        if len(self._masks) > self._kept_masks:
            self._forget_masks()
        if len(self.rows) > limits.RESOURCES:
            self.rows = dict(USUAL.items())

    def lean(self) -> Ints:
        """Gives the usual tiers. Until `straighten`, a question may change the table's own."""
        usual = self._usual_tier = self.tier.copy()
        return usual

    def straighten(self) -> None:
        if self._usual_tier is not None:
            self.tier[:], self.card_worth = self._usual_tier, None
            self._usual_tier = None

    def recover(self) -> None:
        """After a question was stopped, which may have left it leaning, or half grown."""
        self.straighten()
        self._gather()

    def adopt(self, other: "Table") -> None:
        """Take the rows, columns and masks that a copy has made. It must not have been charged."""
        self.labels.adopt(other.labels)
        new = [figure for figure in other.rows if figure not in self.rows]
        if new and (places := differing(self.nodes, other.nodes)) is not None:
            self.trim()
            for figure in new[: limits.RESOURCES]:
                figures = grown(other.figures(figure).copy(), len(self.nodes))
                figures[places] = _figures(figure, [self.nodes[place] for place in places])
                self._add_row(figure, figures[: len(self.nodes)])
        made = [key for key in other._masks if isinstance(key, Demands) and key not in self._masks]
        room = min(_COPIED_MASKS - len(self._masks), _ADOPTED_MASKS)
        for demands in made[: max(room, 0)]:
            self._make_mask(demands)

    def copy(self) -> "Table":
        twin = copy.copy(self)
        twin.nodes, twin.kinds, twin.rows = self.nodes.copy(), self.kinds.copy(), self.rows.copy()
        twin.labels, twin._kind_numbers = self.labels.copy(twin.nodes), self._kind_numbers.copy()
        twin.free, twin.gpus, twin.tier = self.free.copy(), self.gpus.copy(), self.tier.copy()
        twin._masks, twin._usual_tier = dict(islice(self._masks.items(), _COPIED_MASKS)), None
        rows = len(twin._masks) + 1
        twin.barred, twin._accepts = self.barred[:rows].copy(), self._accepts[:rows].copy()
        twin._gather()
        return twin

    def _refresh(self, places: Sequence[int]) -> None:
        """After a change to what these nodes are."""
        self.labels.refresh(places)
        for place in places if self._masks else ():
            node = self.nodes[place]
            self._patching += self._conditions * (1 + len(node.taints) + len(node.gpus.skus))
            if self._patching > _MOST_PATCHING:
                self._forget_masks()
                return
            for demands, found in self._masks.items():
                if isinstance(demands, Demands):
                    self.barred[found.row, place] = demands.cause(node)

    def _forget_masks(self) -> None:
        self._masks, self._conditions = {}, 0

    def _add_row(self, figure: Figure, figures: Ints | list[int]) -> None:
        row = len(self.rows) + 1
        self.free = grown(self.free, row + 1, 0)
        self.free[row, : len(self.nodes)] = figures
        self._gather()
        self.rows[figure] = row

    def _make_mask(self, demands: Demands) -> MaskRow:
        offered = [self.figures(Allocatable(resource)) > 0 for resource in demands.extended]
        found = self._next_mask(demands.closed)
        demands.write(self.barred[found.row, : len(self.nodes)], self.labels, offered)
        self._accepts[found.row] = 0
        if gpus := demands.gpus:
            accepted = [all(map(gpus.accepts, kind)) for kind in self.kinds[1:]]
            self._accepts[found.row, 1 : len(self.kinds)] = accepted
        self._conditions += demands.conditions
        self._masks[demands] = found
        return found

    def _next_mask(self, closed: int) -> MaskRow:
        row = len(self._masks)
        if row == len(self.barred):
            self._accepts = grown(self._accepts, 2 * row, 0)
            self.barred = grown(self.barred, 2 * row, 0)
            self._gather()
        return MaskRow(row, closed)

    def _write(self, start: int, nodes: Sequence[Node]) -> None:
        # Nodes with the same equipment share one Gpus, so one of each sort is looked at.
        sorts = [(id(node.gpus), node.in_use) for node in nodes]
        samples = dict(zip(sorts, nodes, strict=True))
        offers = [node.gpus.offers(self.view) for node in samples.values()]
        slots = [
            (sample, slot, self._slot(offer))
            for sample, offered in enumerate(offers)
            for slot, offer in enumerate(offered)
        ]
        fields = max([len(self.gpus), *(len(numbers) for _, _, numbers in slots)])
        self._make_room(fields, max(map(len, offers), default=0))
        if not nodes:
            return
        gpus = np.zeros((len(samples), self.gpus.shape[1], fields), np.int64)
        for sample, slot, numbers in slots:
            gpus[sample, slot, : len(numbers)] = numbers
        part, sample_of = slice(start, start + len(nodes)), dict(zip(samples, count()))
        which = np.array([sample_of[sort] for sort in sorts])
        self.gpus[:, :, part] = gpus[which].T
        self.tier[:, part] = np.array(list(map(_tiers, samples.values(), offers)))[which].T
        self.free[0, part] = np.array(list(map(_largest, samples.values(), offers)))[which]
        self.free[1 : 1 + len(self.rows), part] = [_figures(each, nodes) for each in self.rows]

    def _make_room(self, fields: int, slots: int) -> None:
        depth, width, room = self.gpus.shape
        size, kinds = len(self.nodes), len(self.kinds)
        if fields > depth or slots > width or size > room or kinds > self._accepts.shape[1]:
            self.gpus = grown(self.gpus, fields, slots, size)
            spare = [(0, 0), (0, self.gpus.shape[2] - room)]
            self.free, self.tier = np.pad(self.free, spare), np.pad(self.tier, spare)
            self.barred, self._accepts = np.pad(self.barred, spare), grown(self._accepts, 0, kinds)
            self._gather()

    def _slot(self, offer: Offer) -> list[int]:
        """In the order of the GPUs' arrays in Nodes."""
        kind, free, per_replica, installed, beyond = offer
        if kind not in self._kind_numbers:
            self._kind_numbers[kind] = len(self.kinds)
            self.kinds.append(kind)
            self._forget_masks()
        return [self._kind_numbers[kind], free, per_replica, installed, *(n + 1 for n in beyond)]

    def _gather(self) -> None:
        self._kept_masks = min(_KEPT_MASKS, _KEPT_MASK_BYTES // (self.barred.shape[1] + 1))
        self.arrays: NodeArrays = (self.free, self.tier, self.barred, self._accepts, self.gpus)


def _traits(node: Node) -> tuple[object, ...]:
    """All that `labels` and masks may read."""
    origin = node.name, node.pool, node.instance_type
    return origin, node.labels, node.taints, node.gpus.skus, node.allocatable


def _figures(figure: Figure, nodes: Sequence[Node]) -> list[int]:
    if isinstance(figure, str) and figure in USUAL:
        return [node.free.get(figure, NOT_REPORTED) for node in nodes]
    if isinstance(figure, str):
        return [node.free_of(figure) for node in nodes]
    return list(map(figure, nodes))


def _largest(node: Node, offers: Sequence[Offer]) -> int:
    if node.gpus.counted.allocatable is None:
        return NOT_REPORTED
    return max([min(offer.free, offer.per_replica) for offer in offers]) if offers else 0


def _tiers(node: Node, offers: Sequence[Offer]) -> tuple[int, int]:
    """How keen we are to put plain work and GPU work here; 0 is keenest.

    Plain work stays off GPU nodes, where it would strand cards. Both kinds fill partly used
    nodes first, which keeps whole nodes for large requests.
    """
    idle = not node.in_use
    if not offers:
        return idle, 0
    free = sum([offer.free for offer in offers])
    if free < sum([offer.installed for offer in offers]):
        return 3 if free else 2, min(max(free - 1, 0), 7)
    return 4 + idle, 8 + idle
