"""The ways to change a GroupSpec, how large each is, and how to say it."""

from collections.abc import Callable, Iterator, MutableSequence, Sequence
from functools import partial
from typing import NamedTuple

from rackfit._errors import InvalidRequestError
from rackfit._quantities import approximate_bytes, format_bytes, parse_bytes
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.rackfit.v1 import advice_pb2 as kinds
from rackfit_proto.rackfit.v1.advice_pb2 import SuggestionKind
from rackfit_server.fit import wording
from rackfit_server.fit.group import EPHEMERAL, FABRIC_PINS, RAM, RDMA_KEYS, Group, Unit
from rackfit_server.fit.hosts import Host
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.wording import listed, plural
from rackfit_server.hardware.gpu_models import gpu_from_product
from rackfit_server.hardware.skus import ANY, UNKNOWN, Sku, parse_gpu_key

_MI, _GI = 2**20, 2**30
# Round amounts: up to each bound, multiples of its step. Past the last, whole cores or Gi.
_STEPS = {
    kinds.SUGGESTION_KIND_LESS_CPU: ((100, 10), (2000, 100), (8000, 500), (2**63, 1000)),
    kinds.SUGGESTION_KIND_LESS_MEMORY: (
        (256 * _MI, 16 * _MI),
        (2 * _GI, 128 * _MI),
        (8 * _GI, 512 * _MI),
        (2**63, _GI),
    ),
}
_STEPS[kinds.SUGGESTION_KIND_LESS_STORAGE] = _STEPS[kinds.SUGGESTION_KIND_LESS_MEMORY]
_WHOLE = ((2**63, 1),)

# A dial's size is the share that it gives up. These put swaps on the same scale.
_OTHER_FABRIC, _OTHER_CLASS = 0.2, 0.2
_LARGER_GPU, _SMALLER_GPU, _OTHER_VENDOR = 0.3, 0.55, 0.35


class Change(NamedTuple):
    kind: SuggestionKind.ValueType
    units: tuple[int, ...]
    """Indices into the group's units."""
    size: float
    words: str
    edit: Callable[[GroupSpec], None]


class Dial(NamedTuple):
    """Notch 1 is the smallest round amount, and notch `top` is what was asked for."""

    kind: SuggestionKind.ValueType
    unit: int
    asked: int
    volume: int = 0
    noun: str = ""

    @property
    def top(self) -> int:
        notches, floor = 1, 0
        for bound, step in _STEPS.get(self.kind, _WHOLE):
            notches += max(min(bound, self.asked - 1) - floor, 0) // step
            floor = bound
        return notches

    def at(self, notch: int) -> Change:
        """The change to a notch below the top."""
        value = 0
        for bound, step in _STEPS.get(self.kind, _WHOLE):
            taken = min(notch, (bound - value) // step)
            value, notch = value + taken * step, notch - taken
        size = 1 - value / self.asked
        return Change(self.kind, (self.unit,), size, self._words(value), partial(self._set, value))

    def _words(self, value: int) -> str:
        match self.kind:
            case kinds.SUGGESTION_KIND_FEWER_REPLICAS:
                return f"{plural(value, 'replica')} instead of {self.asked:,}"
            case kinds.SUGGESTION_KIND_FEWER_GPUS:
                return f"{plural(value, 'GPU')} a replica instead of {self.asked:,}"
            case kinds.SUGGESTION_KIND_LESS_CPU:
                new, old = (wording.amount(layout.CPU, each) for each in (value, self.asked))
                return f"{new} a replica instead of {old.split()[0]}"
        new = format_bytes(value) if value % (_GI // 2) else approximate_bytes(value)
        return f"{new} of {self.noun} a replica instead of {approximate_bytes(self.asked)}"

    def _set(self, value: int, spec: GroupSpec) -> None:
        entry, digits = spec.resources[self.unit], b"%d" % value
        match self.kind:
            case kinds.SUGGESTION_KIND_FEWER_REPLICAS:
                entry.count = value
            case kinds.SUGGESTION_KIND_FEWER_GPUS:
                entry.resource.gpu.units.val = digits
            case kinds.SUGGESTION_KIND_LESS_CPU:
                entry.resource.cpu.units.val = digits
            case kinds.SUGGESTION_KIND_LESS_MEMORY:
                entry.resource.memory.quantity.val = digits
            case _:
                entry.resource.storage[self.volume].quantity.val = digits


def dials(unit: Unit, index: int) -> list[Dial]:
    """Those of the unit's amounts that can go lower."""
    found = [
        Dial(kinds.SUGGESTION_KIND_FEWER_REPLICAS, index, unit.replicas),
        Dial(kinds.SUGGESTION_KIND_FEWER_GPUS, index, unit.gpus),
        Dial(kinds.SUGGESTION_KIND_LESS_CPU, index, unit.cpu),
        Dial(kinds.SUGGESTION_KIND_LESS_MEMORY, index, unit.memory, noun="memory"),
    ]
    for volume, (source, size) in enumerate(unit.volumes):
        noun = f"{'ephemeral' if source == EPHEMERAL else source} storage"
        found.append(Dial(kinds.SUGGESTION_KIND_LESS_STORAGE, index, size, volume, noun))
    return [dial for dial in found if dial.top > 1]


class Swaps:
    """What a cluster has that could stand in for what a group asks. Each list is best first."""

    def __init__(self, group: Group, hosts: Sequence[Host], pools: Sequence[str]) -> None:
        self._group = group
        self._skus = sorted({sku for host in hosts for sku in host.skus} - {UNKNOWN})
        self._fabrics = {host.network.fabric for host in hosts if host.network} - {""}
        self._classes = sorted(set(pools) & {name for host in hosts for name in host.classes})

    def gpus(self, indices: Sequence[int]) -> list[Change]:
        """One other GPU for all these units."""
        units = [self._group.units[index] for index in indices]
        asked = list(dict.fromkeys(sku for unit in units for sku in unit.selector.alternatives))
        if not asked:
            return []
        wanted = min(filter(None, map(self._card_memory, asked)), default=0)
        changes = []
        for sku, named in self._named_skus():
            if all(unit.selector.accepts(sku) for unit in units):
                continue
            memory = self._card_memory(sku)
            if wanted and memory >= wanted:
                size = _LARGER_GPU + 0.1 * (1 - wanted / memory)
            else:
                size = _SMALLER_GPU + 0.2 * (1 - memory / (wanted or memory + _GI))
            if all(each.vendor not in (ANY, sku.vendor) for each in asked):
                size += _OTHER_VENDOR
            words = f"{named} GPUs instead of {listed(list(map(str, asked)), 'or')}"
            edit = partial(_set_gpu, indices, named)
            changes.append(
                Change(kinds.SUGGESTION_KIND_OTHER_GPU, tuple(indices), size, words, edit)
            )
        return sorted(changes, key=lambda change: change.size)

    def classes(self, indices: Sequence[int], old: str) -> list[Change]:
        """Another class for these units' volumes of class `old`, nearest in name first."""
        return [
            Change(
                kinds.SUGGESTION_KIND_OTHER_STORAGE_CLASS,
                tuple(indices),
                _OTHER_CLASS,
                f"storage class {new} instead of {old}",
                partial(_set_class, self._group, indices, old, new),
            )
            for new in sorted(self._classes, key=lambda new: (new[:-1] != old[:-1], new < old))
            if new not in (old, RAM)
        ]

    def fabrics(self) -> list[Change]:
        """Another pin, or none, which is the only way onto a fabric that is unknown."""
        units = self._group.units
        indices = tuple(index for index, unit in enumerate(units) if unit.selector.rdma)
        pinned = units[0].selector.fabrics
        if not indices or not pinned:
            return []
        others = [name for name in ("infiniband", "roce") if name in self._fabrics]
        return [
            Change(
                kinds.SUGGESTION_KIND_OTHER_FABRIC,
                indices,
                _OTHER_FABRIC,
                f"{new or 'any fabric'} instead of {listed(sorted(pinned))}",
                partial(_set_fabric, new),
            )
            for new in [*others, ""]
            if {new} != pinned
        ]

    def _named_skus(self) -> Iterator[tuple[Sku, Sku]]:
        """Each SKU that a request can name, with an interface only where that tells two apart."""
        for sku in self._skus:
            alike = sum(other[:3] == sku[:3] for other in self._skus)
            named = sku if alike > 1 else sku._replace(interface="")
            try:
                parse_gpu_key(named.key())
            except InvalidRequestError:
                continue
            yield sku, named

    def _card_memory(self, sku: Sku) -> int:
        """The least that a card of this description has, or 0 if that is not known."""
        sizes = [sku.memory] if sku.memory != ANY else []
        sizes = sizes or [live.memory for live in self._skus if sku.accepts(live)]
        try:
            return min(map(parse_bytes, sizes or [gpu_from_product(sku.model).memory_size]))
        except InvalidRequestError:
            return 0


def _set_gpu(indices: Sequence[int], sku: Sku, spec: GroupSpec) -> None:
    for index in indices:
        attributes = spec.resources[index].resource.gpu.attributes
        kept = [(a.key, a.value) for a in attributes if a.key in RDMA_KEYS]
        _rewrite(attributes, [*kept, (sku.key(), "true")])


def _set_class(group: Group, indices: Sequence[int], old: str, new: str, spec: GroupSpec) -> None:
    for index in indices:
        volumes = spec.resources[index].resource.storage
        for volume, (source, _) in zip(volumes, group.units[index].volumes, strict=True):
            for attribute in volume.attributes:
                if source == old and attribute.key == "class":
                    attribute.value = new


def _set_fabric(fabric: str, spec: GroupSpec) -> None:
    pairs = []
    for attribute in spec.requirements.attributes:
        spelling = next(filter(attribute.key.startswith, FABRIC_PINS), None)
        if spelling is None:
            pairs.append((attribute.key, attribute.value))
        elif fabric:
            pairs.append((spelling + fabric, "true"))
    _rewrite(spec.requirements.attributes, pairs)


def _rewrite(attributes: MutableSequence[Attribute], pairs: Sequence[tuple[str, str]]) -> None:
    """Akash wants attributes sorted by key."""
    del attributes[:]
    attributes.extend(Attribute(key=key, value=value) for key, value in sorted(set(pairs)))
