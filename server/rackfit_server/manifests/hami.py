"""What HAMi's webhook and scheduler make of a pod, on a cluster that has its cards."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from rackfit_common.quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.adapters.conditions import comma_separated
from rackfit_server.adapters.shares import beyond_one_share, sliced_on_demand
from rackfit_server.kubernetes import annotations
from rackfit_server.kubernetes.amounts import amounts
from rackfit_server.kubernetes.objects.pods import Container, PodSpec
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.model import traits
from rackfit_server.model.cards import VACANCY, Card
from rackfit_server.model.filters import Filter
from rackfit_server.model.labels import ABSENT, Requirement
from rackfit_server.model.parts import Choice, Pairs, Tie, Want
from rackfit_server.model.rules import Labelled
from rackfit_server.words import listed, plural

GPU, MEMORY, CORES = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"
MIB = 2**20
_PERCENT, PRIORITY = "nvidia.com/gpumem-percentage", "nvidia.com/priority"
_PARTS = (MEMORY, _PERCENT, CORES)
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_NOTHING: frozenset[str] = frozenset()


class Asked(NamedTuple):
    """One container's request, for each of its cards."""

    name: str
    stage: int
    cards: int
    mib: int
    percent: int
    """Of a card's memory, where `mib` is 0."""
    cores: int

    @property
    def whole(self) -> bool:
        return not self.mib and self.percent == self.cores == 100

    def __str__(self) -> str:
        cards = plural(self.cards, "GPU")
        memory = approximate_bytes(self.mib * MIB) if self.mib else f"{self.percent}% of the memory"
        cores = f" and {self.cores}% of the cores" if self.cores else ""
        return cards if self.whole else f"{memory}{cores} of {'each of ' * (self.cards > 1)}{cards}"


@dataclass(frozen=True)
class _Share:
    """A Selector. HAMi matches any part of a card's type, so A10 lets in an A100."""

    memory: int
    percent: int
    cores: int
    allow_types: frozenset[str]
    deny_types: frozenset[str]
    modes: str | None
    alone: bool

    def takes(self, kind: Hashable) -> Pairs | None:
        if not (isinstance(kind, Card) and kind.memory):
            return None
        name = f"NVIDIA-{kind.product}".upper()
        if (
            any(each.upper() in name for each in self.deny_types)
            or not any(each.upper() in name for each in self.allow_types or [""])
            or (self.modes is not None and kind.mode not in self.modes)
        ):
            return None
        takes = kind.share(self.memory, self.percent, self.cores)
        return (*takes, (VACANCY, 1)) if takes and self.alone else takes


def is_installed(context: Context) -> bool:
    return context.cluster.has_label(traits.SHARED_BY_MEMORY)


def with_default_gpus(spec: PodSpec) -> PodSpec:
    """The webhook gives one GPU to a container that limits only its share."""

    def given(container: Container) -> Container:
        limits = container.resources.limits
        if GPU in limits or limits.keys().isdisjoint(_PARTS):
            return container
        return replace(
            container, resources=replace(container.resources, limits=limits | {GPU: "1"})
        )

    return spec.with_containers(given)


def asked_by(spec: PodSpec) -> Iterator[Asked]:
    for stage, each in (*((0, c) for c in spec.containers), *enumerate(spec.init_containers, 1)):
        given = _figures(each)
        if given.get(GPU):
            exclusive = given[_PERCENT] == 100 if _PERCENT in given else MEMORY not in given
            cores = min(given.get(CORES, 100 * exclusive), 100)
            memory = given.get(MEMORY, 0), given.get(_PERCENT) or 100
            yield Asked(each.name, stage, given[GPU], *memory, cores)


def add_cards(draft: Draft, context: Context) -> None:
    """Turns its requests for shares into wants. Those for whole GPUs stay as they are."""
    spec = draft.template.spec
    if not any("gpu" in name or name == PRIORITY for name in draft.requests):
        return
    rules = {key: text for key, text in draft.template.card_rules.items() if _limits(key, text)}
    containers = (*spec.containers, *spec.init_containers)
    for each in containers if context.cluster.has_label(traits.SHARES_CARDS) else ():
        beyond = beyond_one_share(_figures(each), context.cluster)
        draft.rules += [rule for rule in beyond if rule not in draft.rules]
    if not is_installed(context):
        if rules:
            message = f"no node has cards of HAMi's, for the annotation {listed(sorted(rules))}"
            context.unknown_rule(message, (draft.unit,))
        return
    asked, objection = list(asked_by(spec)), _objection(spec)
    for name in (*_PARTS, PRIORITY):
        draft.requests.pop(name, None)
    if not asked:
        return
    if not rules and all(each.whole for each in asked):
        if objection:
            elsewhere = ((Requirement(traits.SHARED_BY_MEMORY, ABSENT),),)
            subject = f"GPUs that HAMi does not manage, since {objection}"
            draft.rules.append(Labelled(code.REASON_CODE_NOT_ADMITTED, subject, elsewhere))
        return
    if GPU in draft.served:
        message = f"both HAMi and a DeviceClass could serve its {GPU}"
        context.unknown_rule(message, (draft.unit,))
        return
    if objection:
        message = f"HAMi rejects the pod, since {objection}"
        context.refuse(code.REASON_CODE_NOT_ADMITTED, message, (draft.unit,))
    draft.requests.pop(GPU, None)
    context.doubts.update(dict.fromkeys(sliced_on_demand(context.cluster, draft.unit)))
    _add_wants(draft, asked, rules)


def _limits(annotation: str, text: str) -> bool:
    """Whether it rules out any card."""
    if annotation == annotations.GPU_POLICY:
        return "mutex" in comma_separated(text)
    return text in _TRUE if annotation == annotations.NUMA_BIND else bool(text.strip(", \t\n"))


def _add_wants(draft: Draft, asked: list[Asked], rules: Mapping[str, str]) -> None:
    def entries(key: str) -> frozenset[str]:
        return comma_separated(rules.get(key, ""))

    types = entries(annotations.USE_TYPES), entries(annotations.NO_TYPES)
    alone = annotations.GPU_POLICY in rules
    ids = Filter(entries(annotations.USE_IDS), entries(annotations.NO_IDS), _NOTHING, _NOTHING)
    draft.allowed, draft.wants_gpus = ids if any(ids) else None, True
    narrowed = " that its annotations allow" if any(types) or annotations.MODE in rules else ""
    for number, each in enumerate(asked, 1):
        figures = each.mib * MIB, each.percent, each.cores
        share = _Share(*figures, *types, rules.get(annotations.MODE), alone)
        name = each.name or f"container {number}"
        draft.wants.append(
            Want(f"{each}{narrowed}", (Choice(name, share, each.cards),), each.stage)
        )
        if each.cards > 1 and annotations.NUMA_BIND in rules:
            draft.ties.append(Tie(frozenset([name]), _numa_node, same=True))


def _numa_node(kind: Hashable) -> int | None:
    return kind.numa_node if isinstance(kind, Card) else None


def _figures(container: Container) -> dict[str, int]:
    given = amounts(container.resources.requests | container.resources.limits)
    return {name: math.ceil(value) for name, value in given.items()}


def _objection(spec: PodSpec) -> str:
    for each in spec.all_containers:
        if each.security_context and each.security_context.privileged:
            return f"its container {each.name} is privileged"
        if _figures(each).get(_PERCENT, 0) > 100:
            return f"its container {each.name} has a {_PERCENT} above 100"
    return "it sets nodeName" if spec.node_name else ""
