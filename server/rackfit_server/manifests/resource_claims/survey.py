"""The devices that a cluster offers to claims, and what each request finds among them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from rackfit_common import limits
from rackfit_server.kubernetes.cel.selectors import Failure, Selector, Unknown
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.resource_claims.matching import Matcher
from rackfit_server.manifests.resource_claims.pooled import Pooled, pooled_devices
from rackfit_server.model import traits
from rackfit_server.model.claimable import Described
from rackfit_server.model.groups import having
from rackfit_server.model.parts import SLOTS, Pairs, Part

# Calling the library at all is worth about this much.
_COST_OF_A_RUN = 200


class Sighting(NamedTuple):
    place: int
    """Of its node."""
    part: Part

    @property
    def is_free(self) -> bool:
        return dict(self.part.left)[SLOTS] > 0


@dataclass
class Findings:
    """What one request makes of a cluster's devices."""

    matcher: Matcher
    matched: list[Sighting] = field(default_factory=list)
    failed: list[tuple[Sighting, Failure]] = field(default_factory=list)
    unknown: list[tuple[Sighting, Unknown]] = field(default_factory=list)
    pooled: list[tuple[Pooled, Pairs | Failure | Unknown]] = field(default_factory=list)

    @property
    def most_on_a_node(self) -> int:
        return max(Counter(each.place for each in self.matched).values(), default=0)

    @property
    def has_cards(self) -> bool:
        return any(each.part.card for each in self.matched)


class Survey:
    """For one question. It looks at nothing until it is asked."""

    def __init__(self, context: Context) -> None:
        self._context, self._cost = context, 0
        self._findings: dict[Matcher, Findings] = {}
        self._charged: set[Selector] = set()

    @cached_property
    def models(self) -> dict[tuple[str, frozenset[str]], list[Sighting]]:
        """The nodes' own devices, by their descriptions and what their nodes advertise."""
        nodes, found = self._context.cluster.nodes, defaultdict(list)
        for place in having(self._context.cluster, traits.CLAIMABLE):
            for part in nodes[place].stock.parts:
                if isinstance(kind := part.kind, Described):
                    found[kind.common, kind.advertised].append(Sighting(place, part))
        return found

    @cached_property
    def pooled(self) -> list[Pooled]:
        return pooled_devices(self._context)

    def findings(self, matcher: Matcher) -> Findings:
        if matcher not in self._findings:
            self._findings[matcher] = self._find(self._affordable(matcher))
        return self._findings[matcher]

    def _affordable(self, matcher: Matcher) -> Matcher:
        new = {each for each in matcher.tests if isinstance(each, Selector)} - self._charged
        devices = sum(map(len, self.models.values()))
        self._cost += sum(
            (each.cost + _COST_OF_A_RUN)
            * ((devices if each.reads_identity else len(self.models)) + len(self.pooled))
            for each in new
        )
        if new and self._cost > limits.SELECTORS_COST:
            cause = f"the file's selectors cost over the limit of {limits.SELECTORS_COST:,}"
            return replace(matcher, tests=(Unknown(cause),))
        self._charged |= new
        return matcher

    def _find(self, matcher: Matcher) -> Findings:
        found = Findings(matcher)
        for kind, alike in self._kinds(matcher.reads_identity):
            judged = matcher.judge(kind)
            if isinstance(judged, Failure):
                found.failed += [(each, judged) for each in alike]
            elif isinstance(judged, Unknown):
                found.unknown += [(each, judged) for each in alike]
            elif judged is not None:
                found.matched += alike
        for device in self.pooled:
            if (judged := matcher.judge(device.kind)) is not None:
                found.pooled.append((device, judged))
        return found

    def _kinds(self, by_identity: bool) -> Iterator[tuple[Described, list[Sighting]]]:
        for (common, advertised), alike in self.models.items():
            if by_identity:
                yield from ((e.part.kind, [e]) for e in alike if isinstance(e.part.kind, Described))
            else:
                yield Described(common, "", advertised), alike
