"""What a replica needs its node to be, whatever else is placed."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_OUT_OF_SERVICE, REASON_CODE_TAINTED
from rackfit_server.model import traits
from rackfit_server.model.labels import ABSENT, Requirement, Term
from rackfit_server.model.nodes import Node, Taint


class Labelled(NamedTuple):
    """The node must match one of the terms, so with none no node does."""

    code: int
    """The ReasonCode of a refusal."""
    subject: str
    """What it asks for. It must read well in "no suitable node has ..." and "3 without ...",
    as "the label zone=a" and "access to the volume of claim data" do."""
    terms: tuple[Term, ...]

    def allows(self, node: Node) -> bool:
        return any(all(each.allows(node.label(each.key)) for each in term) for term in self.terms)


class Toleration(NamedTuple):
    key: str
    """Empty tolerates any key."""
    value: str | None = None
    """None tolerates any value."""
    effect: str = ""
    guards: str = ""
    """If set, it tolerates only taints that guard this."""


class Tolerating(NamedTuple):
    """Each of the node's taints must be tolerated."""

    tolerations: tuple[Toleration, ...]

    @property
    def code(self) -> int:
        return REASON_CODE_TAINTED

    def covers(self, taint: Taint) -> bool:
        return self.cover([taint])

    def cover(self, taints: Sequence[Taint]) -> bool:
        given = set(self.tolerations)
        return not any(given.isdisjoint(_covering(taint)) for taint in taints)

    def allows(self, node: Node) -> bool:
        return self.cover(node.taints)


def _covering(taint: Taint) -> Iterator[tuple[str, str | None, str, str]]:
    """Every toleration that covers it."""
    return product((taint.key, ""), (None, taint.value), (taint.effect, ""), (taint.guards, ""))


Rule = Labelled | Tolerating

IN_SERVICE = Labelled(
    REASON_CODE_OUT_OF_SERVICE, "", ((Requirement(traits.OUT_OF_SERVICE, ABSENT),),)
)


def unless_down(rule: Rule) -> Rule:
    """A rule about service that also bars nodes that are not ready. Any other is left as it is."""
    if not isinstance(rule, Labelled) or rule.code != REASON_CODE_OUT_OF_SERVICE:
        return rule
    up = Requirement(traits.DOWN, ABSENT)
    return rule._replace(terms=tuple((*term, up) for term in rule.terms))
