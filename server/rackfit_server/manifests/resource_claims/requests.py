"""A claim that is yet to be allocated, as wants of the pods that allocate it."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import msgspec

from rackfit_proto.rackfit.v1.fit_pb2 import (
    REASON_CODE_RESOURCE_CLAIM,
)
from rackfit_server.kubernetes.cel.selectors import Failure, Unknown
from rackfit_server.kubernetes.objects import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from rackfit_server.kubernetes.objects.devices import DeviceClaim, Wish
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.resource_claims.hazards import (
    MOST_DEVICES,
    Attempts,
    failure_on,
    hazards,
    misread_on,
)
from rackfit_server.manifests.resource_claims.matching import AttributeOf, Matcher, tests_of
from rackfit_server.manifests.resource_claims.pooled import Ledger, reaching
from rackfit_server.manifests.resource_claims.survey import Findings, Survey
from rackfit_server.model import traits
from rackfit_server.model.groups import having
from rackfit_server.model.parts import ALL, SLOTS, Choice, Tie, Want
from rackfit_server.model.rules import Rule
from rackfit_server.words import plural

POOLED = "it may get devices that several nodes reach"
_GREEDY = (
    "the scheduler gives each pod the first alternative that is available, "
    "which may leave too little for later pods"
)


class Confinement(NamedTuple):
    """Where the other pods that share the claim can be."""

    rules: tuple[Rule, ...] = ()
    same_node: bool | None = False
    """None where it is not known which of several sets of nodes they are kept to."""


class _Option(NamedTuple):
    """One way to meet a request, with what it finds."""

    name: str
    wish: Wish
    found: Findings
    ties: list[Tie]
    """Those that bind it."""


class Allocator:
    def __init__(self, context: Context, sole: bool) -> None:
        """`sole` says that the workload's pods are all alike."""
        self.context, self.survey, self.ledger = context, Survey(context), Ledger(context)
        self.attempts, self._sole = Attempts(context, sole), sole

    def add(self, draft: Draft, name: str, claim: DeviceClaim) -> Confinement:
        """Each of the draft's pods allocates one such claim, which its spec calls `name`."""
        context, units = self.context, (draft.unit,)
        if draft.template.spec.node_name:
            message = f"it names its node, so no scheduler will allocate its claim {name}"
            context.refuse(REASON_CODE_RESOURCE_CLAIM, message, units)
        least = sum(min(map(_count, each.wishes.values())) for each in claim.requests)
        if least > MOST_DEVICES:
            message = f"its claim {name} asks for {least:,} devices, over Kubernetes' 32"
            context.refuse(REASON_CODE_RESOURCE_CLAIM, message, units)
            return Confinement()
        matchers = [[self._matcher(w, units) for w in r.wishes.values()] for r in claim.requests]
        if not claim.requests or not self.sees_devices(draft, f"its claim {name}"):
            return Confinement()
        ties, found, most = _ties(name, claim), Confinement(), 0
        for request, own in zip(claim.requests, matchers, strict=True):
            what, options = f"request {request.name} of its claim {name}", []
            for (key, wish), matcher in zip(request.wishes.items(), own, strict=True):
                binding = [tie for tie in ties if f"{name}/{key}" in tie.choices]
                options.append(
                    _Option(f"{name}/{key}", wish, self.survey.findings(matcher), binding)
                )
            allocate = self._from_pools if any(o.found.pooled for o in options) else self._from_node
            rules, same = allocate(draft, what, options)
            either = found.same_node or same or (None if None in (same, found.same_node) else False)
            found = Confinement((*found.rules, *rules), either)
            most += max((n for n in map(_most, options) if n <= MOST_DEVICES), default=0)
        draft.ties += ties
        if most > MOST_DEVICES:
            self.doubt(draft, f"its claim {name}", "it may come to over Kubernetes' 32 devices")
        return found

    def sees_devices(self, draft: Draft, what: str) -> bool:
        """Otherwise the pods are taken to get theirs, with a doubt."""
        context, survey, units = self.context, self.survey, (draft.unit,)
        given = context.is_listed(ResourceSlice) or survey.models or survey.pooled
        if context.is_forbidden(ResourceSlice) or not given:
            context.unseen(ResourceSlice, f"the devices for {what}", units)
            return False
        if context.is_forbidden(DeviceTaintRule):
            context.unseen(DeviceTaintRule, f"the taints of the devices for {what}", units)
        nodes, unsure = context.cluster.nodes, having(context.cluster, traits.CLAIMS_UNKNOWN)
        unsure = sorted(self.attempts.candidates(draft).intersection(unsure)) if unsure else []
        blind = [place for place in unsure if not nodes[place].stock.parts]
        if unsure:
            node = nodes[(blind or unsure)[0]]
            message = f"it turns on node {node.name}, and {node.labels[traits.CLAIMS_UNKNOWN]}"
            rules = [] if blind else [context.avoiding(unsure)]
            context.unknown_fact(message, units, *rules)
        return not blind

    def _matcher(self, wish: Wish, units: tuple[int, ...]) -> Matcher:
        name = wish.device_class_name
        if found := self.context.get(DeviceClass, name):
            return Matcher.of(wish, tests_of(found.spec.selectors))
        self.context.missing(DeviceClass, name, REASON_CODE_RESOURCE_CLAIM, units)
        return Matcher.of(wish, (Unknown(""),))

    def _from_node(self, draft: Draft, what: str, options: list[_Option]) -> Confinement:
        choices: list[Choice] = []
        for name, wish, found, ties in options:
            matcher, count = found.matcher, _count(wish)
            draft.wants_gpus |= found.has_cards or "gpu" in wish.device_class_name
            risks = list(hazards(found, count, ties, self.survey))
            self.attempts.warn(draft, what, risks, first=not (choices or draft.wants))
            if found.failed and not (found.matched or found.unknown) and len(options) == 1:
                self.attempts.give_up(draft, what, failure_on(*found.failed[0]))
            if cause := _unknown(found):
                self.doubt(draft, what, cause)
            if matcher.wants_all and (found.unknown or cause):
                matcher = replace(matcher, wants_all=False)
            if count <= MOST_DEVICES:
                choices.append(Choice(name, matcher, ALL if matcher.wants_all else count))
        self._doubt_late_all(draft, what, *options)
        asked = " or ".join(_amount_of(each.wish) for each in options)
        draft.wants.append(Want(f"{asked} ({what})", tuple(choices)))
        if len(choices) > 1 and (draft.pods > 1 or not self._sole):
            self.context.notes[_GREEDY] = None
        return Confinement(same_node=True)

    def _doubt_late_all(self, draft: Draft, what: str, first: _Option, *later: _Option) -> None:
        count, one_pod = _count(first.wish), self._sole and draft.pods == 1
        late = (each.found for each in later if each.found.matcher.wants_all)
        if places := {n for each in late for n in misread_on(first.found, count, each, one_pod)}:
            message = f"schedulers before 1.36 misread All in a later alternative, as in {what}"
            self.context.unknown_fact(message, (draft.unit,), self.context.avoiding(places))

    def _from_pools(self, draft: Draft, what: str, options: list[_Option]) -> Confinement:
        (_, wish, found, ties), *others = options
        count, context = _count(wish), self.context
        odd = [j.cause for _, j in found.pooled if isinstance(j, Failure | Unknown)]
        matches = [(d, j) for d, j in found.pooled if not isinstance(j, Failure | Unknown)]
        mixed = others or ties or odd or found.matched or found.unknown or found.matcher.wants_all
        device_pools = None if mixed else self.ledger.device_pools(matches, count)
        if device_pools is None:
            self.doubt(draft, what, max(odd, default=POOLED))
            return Confinement()
        self.attempts.warn(draft, what, list(hazards(found, count, [], self.survey)), first=False)
        if context.is_forbidden(ResourceClaim):
            context.unseen(ResourceClaim, f"who else has the devices for {what}", (draft.unit,))
        asked = msgspec.json.encode([wish.device_class_name, wish.selectors, wish.capacity])
        digest, subject = hashlib.sha256(asked).hexdigest()[:16], f"the pool for {what}"
        if not wish.admin_access:
            self.ledger.take(draft, device_pools, count, digest, subject)
        enough = [each.reach for each in device_pools if len(each.matches) >= count]
        rule = reaching(enough, f"access to the devices for {what}")
        draft.rules.append(rule)
        binds = any(device.binds for device, _ in matches)
        return Confinement((rule,), binds or (None if len(device_pools) > 1 else False))

    def doubt(self, draft: Draft, what: str, cause: str, *sure: Rule) -> None:
        self.context.unknown_rule(f"rackfit cannot evaluate {what}: {cause}", (draft.unit,), *sure)


def _unknown(found: Findings) -> str:
    matcher = found.matcher
    every = matcher.wants_all or matcher.admin
    causes = [unknown.cause for each, unknown in found.unknown if every or each.is_free]
    shareable = (each for each in found.matched if dict(each.part.left)[SLOTS] > 1)
    if matcher.wants_all and next(shareable, None):
        causes.append("it asks for all of devices that claims share")
    if matcher.admin and any(each.part.consumes for each in found.matched):
        causes.append("it asks for admin access to devices that consume counters")
    return max(causes, default="")


def _most(option: _Option) -> int:
    found = option.found
    return found.most_on_a_node if found.matcher.wants_all else _count(option.wish)


def _count(wish: Wish) -> int:
    """The fewest that would do."""
    return wish.count or 1


def _amount_of(wish: Wish) -> str:
    number = "all devices" if wish.allocation_mode == "All" else plural(_count(wish), "device")
    return f"{number} of class {wish.device_class_name}"


def _ties(name: str, claim: DeviceClaim) -> list[Tie]:
    ties = []
    for each in claim.constraints:
        choices = frozenset(
            f"{name}/{key}"
            for request in claim.requests
            for key in request.wishes
            if not each.requests or key in each.requests or request.name in each.requests
        )
        key = each.match_attribute or each.distinct_attribute
        ties.append(Tie(choices, AttributeOf(key), bool(each.match_attribute)))
    return ties
