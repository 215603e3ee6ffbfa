"""Pod sets in the making. A template gives several where a rule can tell its pods apart."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from rackfit_common import limits
from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.pods import PodSpec, PodTerm, Spread
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.templates import Template
from rackfit_server.manifests.volumes.static import stocks
from rackfit_server.model.constraints import Constraint, Same, Sliced
from rackfit_server.model.filters import Filter
from rackfit_server.model.parts import Tie, Want
from rackfit_server.model.rules import Rule

_Named = dict[str, set[str] | None]
"""The values of each pod label that some rule names. None is all of them."""
_Pod = tuple[int, int]
_Taken = Sequence[Mapping[str, object]]
"""Where to look for a claim that already exists, or that has a volume set aside for it."""

# Splitting looks at each label and claim of each pod, and then works through the spec for each set.
_LOOKS = 1_000_000
_COPIED_BYTES = 8 * 2**20


@dataclass(slots=True, eq=False)
class Draft:
    unit: int
    template: Template
    """With its pod as admitted."""
    pods: int
    labels: dict[str, str]
    named_claims: dict[str, PersistentVolumeClaim | None]
    """Each with what its controller would create, if there is none of that name."""
    own_claims: dict[str, PersistentVolumeClaim]
    """Each pod gets a new one of each."""
    blurred: bool = False
    """Whether it lumps together pods that a rule could tell apart."""
    requests: dict[str, int] = field(default_factory=dict)
    disk_classes: tuple[str, ...] = ()
    """Classes whose volumes already take some of the disk that it needs."""
    rules: list[Rule] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    prefers: list[Same | Sliced] = field(default_factory=list)
    members: list[_Pod] | None = None
    """Which of the template's pods it has, if not all."""

    wants: list[Want] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    allowed: Filter | None = None
    wants_gpus: bool = False
    served: set[str] = field(default_factory=set)
    """The resources that `wants` stand for."""
    charges: Counter[str] = field(default_factory=Counter)
    """What the claims that each pod creates count for in a quota."""

    def each_pod(self) -> Iterable[_Pod]:
        return _pods(self.template) if self.members is None else self.members

    def take_one(self) -> "Draft":
        """Move one of its pods to a draft of its own, before anything is added to either."""
        self.pods -= 1
        first, *self.members = self.each_pod()
        claims = self.named_claims, self.own_claims
        labels, blurred = dict(self.labels), self.blurred
        return Draft(self.unit, self.template, 1, labels, *claims, blurred, members=[first])


def named_labels(templates: Mapping[int, Template]) -> _Named:
    """By the file's own hard rules that select pods."""
    every: list[str] = []
    values: dict[str, set[str]] = {}
    for rule in (rule for each in templates.values() for rule in _pod_rules(each.spec)):
        for each in rule.label_selector.expressions() if rule.label_selector else ():
            values.setdefault(each.key, set()).update(each.values)
        every += rule.match_label_keys
        every += rule.mismatch_label_keys if isinstance(rule, PodTerm) else ()
    return {**values, **dict.fromkeys(every)}


def drafts_of(templates: Mapping[int, Template], context: Context) -> list[Draft]:
    named: _Named = {}
    if any(each.varying for each in templates.values()):
        named = named_labels(templates) | dict.fromkeys(context.cluster.repelled_keys())
    # Each template may need a set, and one more for the pod that stands for a shared claim.
    spare = limits.POD_SETS - 2 * len(templates)
    drafts, looks = [], _LOOKS
    for unit, template in templates.items():
        keys = [key for key in template.varying if key in named]
        taken = _taken_claims(context) if template.claim_templates else ()
        classes: list[list[_Pod]] | None = []
        if keys or taken:
            looks -= template.pods * (len(keys) + len(template.claim_templates))
            most = min(spare + 1, _COPIED_BYTES // len(msgspec.json.encode(template.spec)))
            classes = _classes(template, keys, named, taken, most) if looks >= 0 else None
        if classes is None:
            message = "its rules or its claims tell apart more of its pods than rackfit can follow"
            context.unknown_rule(message, (unit,))
            draft = _draft(unit, template, template.pods, dict.fromkeys(keys, "new"), {})
            drafts.append(replace(draft, blurred=True, own_claims={}))
        elif not classes:
            drafts.append(_draft(unit, template, template.pods, {}, {}))
        for members in classes or ():
            pod, count = members[0], len(members)
            labels = {key: template.varying[key](*pod) for key in keys}
            drafts.append(_draft(unit, template, count, labels, _claims(template, pod, taken)))
            drafts[-1].members = members
        spare -= len(classes or [0]) - 1
    return drafts


def _draft(
    unit: int, template: Template, pods: int, labels: dict[str, str], found: Mapping[str, str]
) -> Draft:
    """`found` gives the names of its pod's claims that are not simply new."""
    made = {each.metadata.name: each for each in template.made_claims}
    own = {each.metadata.name: each for each in template.claim_templates}
    named = {}
    for volume in template.spec.volumes:
        if volume.name in own:
            continue
        if source := volume.persistent_volume_claim:
            named[source.claim_name] = made.get(source.claim_name)
        elif volume.ephemeral and volume.ephemeral.volume_claim_template:
            own[volume.name] = volume.ephemeral.volume_claim_template
    for name, claim in found.items():
        named[claim] = own.pop(name)
    return Draft(unit, template, pods, {**template.labels, **labels}, named, own)


def _pod_rules(spec: PodSpec) -> list[PodTerm | Spread]:
    together, apart = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    return [*together.required, *apart.required, *spec.hard_spread]


def _taken_claims(context: Context) -> _Taken:
    kind, set_aside = PersistentVolumeClaim, (stock.set_aside for stock in stocks(context))
    return [each for each in (context.existing(kind), context.applied(kind), *set_aside) if each]


def _claims(template: Template, pod: _Pod, taken: _Taken) -> dict[str, str]:
    if not (taken and template.pod_name):
        return {}
    pod_name = template.pod_name(*pod)
    names = {c.metadata.name: f"{c.metadata.name}-{pod_name}" for c in template.claim_templates}
    return {
        name: claim
        for name, claim in names.items()
        if any(f"{template.namespace}/{claim}" in place for place in taken)
    }


def _pods(template: Template) -> Iterator[_Pod]:
    return ((group, index) for group in range(template.groups) for index in range(template.size))


def _classes(
    template: Template, keys: list[str], named: _Named, taken: _Taken, most: int
) -> list[list[_Pod]] | None:
    """The pods of each class that rules treat alike. None if there are too many."""
    seen = [(template.varying[key], named[key]) for key in keys]
    found: dict[object, list[_Pod]] = {}
    for pod in _pods(template):
        values = [(label(*pod), wanted) for label, wanted in seen]
        alike = (
            *(value if wanted is None or value in wanted else None for value, wanted in values),
            *_claims(template, pod, taken).values(),
        )
        found.setdefault(alike, []).append(pod)
        if len(found) > most:
            return None
    return list(found.values())
