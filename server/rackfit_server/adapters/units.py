"""A group of units, from a GroupSpec or from plain units, on a given cluster."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from rackfit_common.copies import clone
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.adapters.akash import as_a_lease
from rackfit_server.adapters.card_amounts import doubts_of_cards
from rackfit_server.adapters.claimed_cards import beside_claims
from rackfit_server.adapters.conditions import DEFAULT_NAMESPACE
from rackfit_server.adapters.domains import Domains, with_domains
from rackfit_server.adapters.group_specs import (
    AMD64,
    ANY_CPU,
    EPHEMERAL,
    RAM,
    RDMA_KEYS,
    Sizes,
    draws,
    read_spec,
)
from rackfit_server.adapters.rdma import in_proportion, odd_fabrics
from rackfit_server.adapters.shares import Portion, beyond_one_share, with_portion
from rackfit_server.adapters.spec_edits import resize, rewrite, set_class, set_fabric
from rackfit_server.adapters.unknowns import with_doubted_pools, with_unseen_pools, with_vague_gpus
from rackfit_server.adapters.unlisted import doubts_of_unlisted
from rackfit_server.adapters.volumes import with_volumes
from rackfit_server.model import groups, traits
from rackfit_server.model.groups import REPLICAS, Amount, Cluster, Edit, Resize
from rackfit_server.model.labels import Term, equals
from rackfit_server.model.records import Record
from rackfit_server.model.resources import (
    CPU,
    DISK,
    GPU_MEMORY,
    GPU_SHARE,
    GPUS,
    MEMORY,
    RDMA,
    Amounts,
)
from rackfit_server.model.rules import IN_SERVICE, Labelled, Tolerating, Toleration
from rackfit_server.model.terms import Levels, Requirements
from rackfit_server.model.workloads import Doubt, PodSet, Workload

_SPEC_EDITS = (Resize, groups.OtherGpu, groups.OtherClass, groups.OtherFabric)
_PLAIN_EDITS = (*_SPEC_EDITS, groups.MixGpus, groups.OtherLabel, groups.OtherLevel)


class Extras(NamedTuple):
    """What plain units say beyond their GroupSpec. The mappings are by unit id."""

    namespace: str
    mixed: bool
    selectors: Mapping[int, Term] = {}
    resources: Mapping[int, Amounts] = {}
    portions: Mapping[int, Portion] = {}
    domains: Mapping[int, Domains] = {}


_NO_EXTRAS = Extras(DEFAULT_NAMESPACE, mixed=False)


class UnitGroup(Record, frozen=True):
    """Implements model.groups.Group."""

    spec: GroupSpec
    asked: Workload
    """As any cluster would take the GroupSpec that has no rules of its own."""
    sizes: Sequence[Sizes]
    tolerations: tuple[Toleration, ...]
    extras: Extras | None
    persistent: bool
    """Whether it has a volume in some pool."""
    rdma: bool

    @property
    def name(self) -> str:
        return self.asked.name

    @property
    def digest(self) -> str:
        if not self.extras or self.extras == _NO_EXTRAS:
            return ""
        selectors = {unit: sorted(map(str, term)) for unit, term in self.extras.selectors.items()}
        plain = self.extras.namespace, self.extras.mixed, selectors, self.extras.resources
        more = "".join(repr(each) for each in (self.extras.portions, self.extras.domains) if each)
        return hashlib.sha256(f"{plain!r}{more}".encode()).hexdigest()

    @property
    def edits(self) -> tuple[type, ...]:
        return _PLAIN_EDITS if self.extras else _SPEC_EDITS

    def workload(self, cluster: Cluster, replicas: Mapping[int, int] = {}) -> Workload:
        workload, terms, extras = self.asked, cluster.terms, self.extras
        kubernetes = terms.kubernetes is not None
        by_node = self.persistent and cluster.has_label(traits.VOLUME_ROOM)
        claimed = kubernetes and any(map(cluster.has_label, traits.OF_CLAIMED_CARDS))
        if terms.levels or by_node or claimed or extras or replicas:
            workload = self._adapted(cluster, replicas, by_node, claimed)
        if self.rdma and (notes := odd_fabrics(cluster)):
            workload = workload._replace(notes=notes)
        if not extras and (kubernetes or terms.provider or workload.requirements):
            workload = as_a_lease(workload, self.spec, cluster)
        if kubernetes and cluster.has_label(traits.UNLISTED_PODS):
            doubts = doubts_of_unlisted(workload.pod_sets, cluster)
            workload = workload._replace(doubts=[*workload.doubts, *doubts])
        if self.persistent and terms.lacks_classes:
            workload = with_unseen_pools(workload, cluster)
        if self.persistent and terms.doubted:
            workload = with_doubted_pools(workload, cluster)
        return with_vague_gpus(workload, cluster) if cluster.vague_gpus else workload

    def needing_notice(self, nanoseconds: int) -> "UnitGroup":
        """With the least reclamation window that will do, which a GroupSpec cannot say."""
        if not nanoseconds:
            return self
        required = (self.asked.requirements or Requirements())._replace(notice=nanoseconds)
        return self._replace(asked=self.asked._replace(requirements=required))

    def _adapted(
        self, cluster: Cluster, replicas: Mapping[int, int], by_node: bool, claimed: bool
    ) -> Workload:
        levels, extras = cluster.terms.levels, self.extras
        pod_sets, doubts, volumes = [], list[Doubt](), {}
        for each, sizes in zip(self.asked.pod_sets, self.sizes, strict=True):
            if levels:
                sizes = _committed(sizes, levels)
                requests, pools = draws(*sizes)
                each = each._replace(requests={**each.requests, **requests}, pools=pools)
            if by_node:
                volumes[each.unit] = {c: [n for of, n in sizes[2] if of == c] for c in each.pools}
            if extras:
                each = _with_extras(each, extras, cluster, doubts)
            if claimed:
                each = beside_claims(each, not extras, cluster, doubts)
            if each.unit in replicas:
                each = each._replace(replicas=replicas[each.unit])
            pod_sets.append(each)
        if by_node:
            pod_sets = with_volumes(pod_sets, volumes, cluster, doubts)
        if extras and extras.resources:
            if any(each.gpus for each in self.asked.pod_sets):
                doubts += _counted_twice(extras, cluster)
            doubts += doubts_of_cards(pod_sets, cluster)
        return self.asked._replace(pod_sets=pod_sets, doubts=doubts)

    def amounts(self) -> list[Amount]:
        found, extras = [], self.extras or _NO_EXTRAS
        for each, (cpu, memory, volumes) in zip(self.asked.pod_sets, self.sizes, strict=True):
            unit, cards = each.unit, each.gpus.each if each.gpus else 0
            asked = {GPUS: cards, CPU: cpu, MEMORY: memory, **extras.resources.get(unit, {})}
            asked |= zip((GPU_MEMORY, GPU_SHARE), extras.portions.get(unit, ()), strict=False)
            step = extras.domains[unit].slice_size if unit in extras.domains else 0
            found.append(Amount(unit, REPLICAS, each.replicas, step=step or 1))
            found += [Amount(unit, resource, amount) for resource, amount in asked.items()]
            for index, (source, size) in enumerate(volumes):
                noun = f"{'ephemeral' if source == EPHEMERAL else source} storage"
                found.append(Amount(unit, DISK, size, noun, index))
        return found

    def changed(self, edits: Iterable[Edit]) -> "UnitGroup":
        spec, extras = clone(self.spec), self.extras or _NO_EXTRAS
        entries = {entry.resource.id: entry for entry in spec.resources}
        for edit in edits:
            match edit:
                case Resize(Amount(unit, name), value) if name in extras.resources.get(unit, ()):
                    amounts = {**extras.resources[unit], name: value}
                    extras = extras._replace(resources={**extras.resources, unit: amounts})
                case Resize(Amount(unit, name), value) if name in (GPU_MEMORY, GPU_SHARE):
                    portion = extras.portions[unit].resized(name, value)
                    extras = extras._replace(portions={**extras.portions, unit: portion})
                case Resize(amount, value):
                    resize(entries[amount.unit], amount, value)
                case groups.OtherGpu(unit, sku):
                    attributes = entries[unit].resource.gpu.attributes
                    kept = [(a.key, a.value) for a in attributes if a.key in RDMA_KEYS]
                    rewrite(attributes, [*kept, (sku.key(), "true")])
                case groups.OtherClass(unit, old, new):
                    volumes = self.sizes[list(entries).index(unit)][2]
                    set_class(entries[unit], volumes, old, new)
                case groups.OtherFabric(fabric):
                    set_fabric(spec, fabric)
                case groups.OtherLevel(unit, old, new):
                    domains = {**extras.domains, unit: extras.domains[unit].widened(old, new)}
                    extras = extras._replace(domains=domains)
                case groups.MixGpus():
                    extras = extras._replace(mixed=True)
                case groups.OtherLabel(unit, key, label):
                    term = tuple(each for each in extras.selectors[unit] if each.key != key)
                    term += () if label is None else (equals(key, label),)
                    extras = extras._replace(selectors={**extras.selectors, unit: term})
        group = read_group(spec, self.tolerations, self.asked.names, extras=self.extras and extras)
        return group.needing_notice((self.asked.requirements or Requirements()).notice)


def read_group(
    spec: GroupSpec,
    tolerations: tuple[Toleration, ...] = (),
    names: Mapping[int, Sequence[str]] = {},
    path: str = "group_spec",
    extras: Extras | None = None,
) -> UnitGroup:
    asked, sizes = read_spec(spec, tolerations, names, path, ANY_CPU if extras else AMD64)
    persistent = rdma = False
    for each in asked.pod_sets:
        persistent, rdma = persistent or bool(each.pools), rdma or RDMA in each.requests
    return UnitGroup(spec, asked, sizes, tolerations, extras, persistent, rdma)


def _committed(sizes: Sizes, levels: Levels) -> Sizes:
    """What a replica takes of a cluster that overcommits."""

    def divided(amount: int, level: Fraction) -> int:
        return -(-amount * level.denominator // level.numerator)

    cpu, memory, volumes = sizes
    volumes = [
        (source, divided(size, levels.memory if source == RAM else levels.storage))
        for source, size in volumes
    ]
    return divided(cpu, levels.cpu), divided(memory, levels.memory), volumes


def _with_extras(pod_set: PodSet, extras: Extras, cluster: Cluster, doubts: list[Doubt]) -> PodSet:
    unit, rules, cards = pod_set.unit, pod_set.rules, pod_set.gpus
    resources = extras.resources.get(unit, {})
    if term := extras.selectors.get(unit):
        if groups.has_labels(cluster):
            place = rules.index(IN_SERVICE)
            selected = [
                Labelled(code.REASON_CODE_NODE_SELECTOR, f"the label {each}", ((each,),))
                for each in term
            ]
            rules = (*rules[:place], *selected, *rules[place:])
        else:
            message = "it selects nodes by label, and the cluster's source gives no labels"
            doubts.append(Doubt(code.REASON_CODE_FACT_UNKNOWN, message, (unit,)))
    if RDMA in pod_set.requests and cluster.has_label(traits.FEW_ADAPTERS):
        pod_set = in_proportion(pod_set, cluster, doubts)
    if resources:
        *others, taints = rules
        assert isinstance(taints, Tolerating)
        used = (Toleration(name) for name, amount in resources.items() if amount)
        taints = Tolerating((*taints.tolerations, *used))
        rules = (*beyond_one_share(resources, cluster), *others, taints)
    pod_set = pod_set._replace(
        requests={**resources, **pod_set.requests},
        rules=rules,
        gpus=cards._replace(mixed=True) if cards and extras.mixed else cards,
        namespace=extras.namespace,
    )
    if unit in extras.portions:
        pod_set = with_portion(pod_set, extras.portions[unit], cluster, doubts)
    if unit in extras.domains:
        pod_set = with_domains(pod_set, extras.domains[unit], cluster, doubts)
    return pod_set


def _counted_twice(extras: Extras, cluster: Cluster) -> list[Doubt]:
    return [
        Doubt(
            code.REASON_CODE_RULE_UNKNOWN,
            f"{name} counts the same devices as `gpu` or `rdma` does; ask for them one way",
            (unit,),
        )
        for unit, names in extras.resources.items()
        for name in names
        if cluster.has_label(traits.COUNTS_DEVICES + name)
    ]
