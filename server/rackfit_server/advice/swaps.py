"""What a cluster has that could stand in for what a group asks. Each list is best first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter

from rackfit_common.errors import InvalidRequestError
from rackfit_common.quantities import parse_bytes
from rackfit_proto.rackfit.v1 import advice_pb2 as kinds
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.adapters.group_specs import RAM
from rackfit_server.advice.request_changes import RequestChange
from rackfit_server.fit.explain.domains import wider
from rackfit_server.fit.supply.columns import Mask
from rackfit_server.fit.supply.masks import skus_of, taints_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.hardware.gpu_models import gpu_from_product
from rackfit_server.hardware.skus import ANY, UNKNOWN, Sku, parse_gpu_key
from rackfit_server.model import groups, traits
from rackfit_server.model.cards import Share
from rackfit_server.model.constraints import Same, Sliced
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.groups import Group
from rackfit_server.model.labels import IN, Requirement
from rackfit_server.model.nodes import Taint
from rackfit_server.model.rules import IN_SERVICE, Labelled, Tolerating
from rackfit_server.model.topology import level_of
from rackfit_server.model.workloads import PodSet
from rackfit_server.words import listed

_GI = 2**30
# These put swaps on the scale of dials.
_OTHER_FABRIC, _OTHER_CLASS, _MIXED, _TOLERATE = 0.2, 0.2, 0.2, 0.25
_LARGER_GPU, _SMALLER_GPU, _OTHER_VENDOR = 0.3, 0.55, 0.35
_OTHER_LABEL, _NO_LABEL = 0.3, 0.45
_WIDER, _ANYWHERE = 0.15, 0.5
_MOST_VALUES = 16
# Kubernetes sets these itself, on nodes that are broken, leaving or its own.
_SYSTEM_TAINTS = ("node.kubernetes.io/", "node-role.kubernetes.io/", "ToBeDeleted")


def gpus_asked(pod_set: PodSet) -> DeviceRequest | None:
    """The kinds of GPU that it asks for, whole or in part."""
    selector = pod_set.wants and pod_set.wants.each[0].choices[0].selector
    return selector.gpus if isinstance(selector, Share) else pod_set.gpus


def _menu(
    kind: kinds.SuggestionKind.ValueType,
    units: Iterable[int],
    options: Iterable[tuple[float, str, Sequence[groups.Edit]]],
) -> list[RequestChange]:
    """Each option is a size, words and edits. Those of one size keep their order."""
    changed = tuple(units)
    return [RequestChange(kind, changed, *each) for each in sorted(options, key=itemgetter(0))]


class Swaps:
    """`units` has one pod set of each unit."""

    def __init__(self, supply: Supply, group: Group, units: dict[int, PodSet]) -> None:
        self._supply, self._edits, self._units = supply, group.edits, units
        self._labels = supply.table.labels

    def gpus(self, units: Sequence[int]) -> list[RequestChange]:
        """One other GPU for all these units."""
        requests = [each for unit in units if (each := gpus_asked(self._units[unit]))]
        asked = list(dict.fromkeys(sku for each in requests for sku in each.alternatives))
        if not asked or groups.OtherGpu not in self._edits:
            return []
        wanted = min(filter(None, map(self._card_memory, asked)), default=0)
        options = []
        for sku, named in self._named_skus():
            if all(each.accepts(sku) for each in requests):
                continue
            memory = self._card_memory(sku)
            if wanted and memory >= wanted:
                size = _LARGER_GPU + 0.1 * (1 - wanted / memory)
            else:
                size = _SMALLER_GPU + 0.2 * (1 - memory / (wanted or memory + _GI))
            if all(each.vendor not in (ANY, sku.vendor) for each in asked):
                size += _OTHER_VENDOR
            words = f"{named} GPUs instead of {listed(list(map(str, asked)), 'or')}"
            options.append((size, words, [groups.OtherGpu(unit, named) for unit in units]))
        return _menu(kinds.SUGGESTION_KIND_OTHER_GPU, units, options)

    def mixing(self) -> list[RequestChange]:
        requests = {unit: gpus for unit, each in self._units.items() if (gpus := gpus_asked(each))}
        choosy = tuple(u for u, each in requests.items() if sum(map(each.accepts, self._skus)) > 1)
        if not choosy or requests[choosy[0]].mixed or groups.MixGpus not in self._edits:
            return []
        words = "a mix of kinds of GPU (--mix-gpus)"
        return _menu(kinds.SUGGESTION_KIND_MIX_GPUS, choosy, [(_MIXED, words, [groups.MixGpus()])])

    def classes(self, units: Sequence[int], old: str) -> list[RequestChange]:
        """Another class for these units' volumes of class `old`, nearest in name first."""
        names = self._supply.terms.pools if groups.OtherClass in self._edits else ()
        options = []
        for new in sorted(names, key=lambda new: (new[:-1] != old[:-1], new < old, new)):
            if new not in (old, RAM) and self._supply.has_label(traits.STORAGE_CLASS + new):
                edits = [groups.OtherClass(unit, old, new) for unit in units]
                options.append((_OTHER_CLASS, f"storage class {new} instead of {old}", edits))
        return _menu(kinds.SUGGESTION_KIND_OTHER_STORAGE_CLASS, units, options)

    def fabrics(self) -> list[RequestChange]:
        """Another pin, or none, which is the only way onto a fabric that is unknown."""
        pins = {unit: self._asked(unit, code.REASON_CODE_WRONG_FABRIC) for unit in self._units}
        pinned = {value for asked in pins.values() for each in asked for value in each.values}
        if not pinned or groups.OtherFabric not in self._edits:
            return []
        present, old = self._labels.present(traits.FABRIC, self._serving), listed(sorted(pinned))
        options = (
            (_OTHER_FABRIC, f"{new or 'any fabric'} instead of {old}", [groups.OtherFabric(new)])
            for new in [*(name for name in ("infiniband", "roce") if name in present), ""]
            if {new} != pinned
        )
        return _menu(kinds.SUGGESTION_KIND_OTHER_FABRIC, filter(pins.get, pins), options)

    def levels(self, pod_sets: Sequence[PodSet]) -> Iterator[list[RequestChange]]:
        """For each level that some must stay within, the wider ones for them all, nearest first."""
        users: dict[str, dict[int, None]] = {}
        for pod_set in pod_sets:
            for each in pod_set.constraints:
                if isinstance(each, Same | Sliced) and each.code == code.REASON_CODE_TOPOLOGY:
                    users.setdefault(each.key, {})[pod_set.unit] = None
        for key, units in users.items():
            old, options = traits.HOSTNAME if key == traits.NAME else level_of(key), []
            for new in (*map(level_of, wider(self._supply, key)), ""):
                words = f"one {new} instead of one {old}" if new else f"any {old} instead of one"
                edits = [groups.OtherLevel(unit, old, new) for unit in units]
                options.append((_WIDER if new else _ANYWHERE, words, edits))
            yield _menu(kinds.SUGGESTION_KIND_WIDER_DOMAIN, units, options)

    def labels(self, units: Sequence[int]) -> list[RequestChange]:
        """Another value, or any, for one label that all these units select by."""
        selected = [self._asked(unit, code.REASON_CODE_NODE_SELECTOR) for unit in units]
        shared, options = set.intersection(*({each.key for each in own} for own in selected)), []
        for key, asked in {each.key: each for each in selected[0]}.items():
            if traits.is_trait(key) or key not in shared or groups.OtherLabel not in self._edits:
                continue
            values = self._labels.present(key, self._serving) if asked.operator == IN else []
            others = sorted(set(values) - asked.values) if len(values) <= _MOST_VALUES else []
            for value in (*others, None):
                size, words = _OTHER_LABEL, f"nodes with {key}={value} instead of {asked}"
                if value is None:
                    size, words = _NO_LABEL, f"any {key} instead of {asked}"
                edits = [groups.OtherLabel(unit, key, value) for unit in units]
                options.append((size, words, edits))
        return _menu(kinds.SUGGESTION_KIND_OTHER_LABEL, units, options)

    def tolerations(self, units: Sequence[int]) -> list[RequestChange]:
        """The taints of one kind of node."""
        if groups.Tolerate not in self._edits:
            return []
        rules = [r for unit in units for r in self._units[unit].rules if isinstance(r, Tolerating)]
        found: set[tuple[Taint, ...]] = set()
        for taints in self._labels.present(taints_of, self._serving):
            needed = tuple(t for t in taints if not all(rule.covers(t) for rule in rules))
            if needed and not any(taint.key.startswith(_SYSTEM_TAINTS) for taint in needed):
                found.add(needed)
        options = []
        for taints in sorted(found, key=lambda each: (len(each), each))[:_MOST_VALUES]:
            words = f"a toleration of {listed(list(map(str, taints)))}"
            edits = [groups.Tolerate(unit, taints) for unit in units]
            options.append((_TOLERATE * len(taints), words, edits))
        return _menu(kinds.SUGGESTION_KIND_TOLERATE, units, options)

    def _asked(self, unit: int, cause: int) -> list[Requirement]:
        rules = (r for r in self._units[unit].rules if isinstance(r, Labelled) and r.code == cause)
        return [each for rule in rules for term in rule.terms for each in term]

    @cached_property
    def _serving(self) -> Mask | None:
        """None for all, whose values the index has at hand."""
        some_are_out = self._supply.has_label(traits.OUT_OF_SERVICE)
        return self._supply.table.passing([IN_SERVICE]) if some_are_out else None

    @cached_property
    def _skus(self) -> list[Sku]:
        present = self._labels.present(skus_of, self._serving)
        return sorted({sku for skus in present for sku in skus})

    def _named_skus(self) -> Iterator[tuple[Sku, Sku]]:
        """Each SKU that a request can name, with an interface only where that tells two apart."""
        for sku in filter(UNKNOWN.__ne__, self._skus):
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
