"""How Kueue, KAI and Volcano describe a cluster's network."""

from typing import Annotated

from rackfit_server.kubernetes.objects.meta import Count, Object, Part, Selector, one_of
from rackfit_server.kubernetes.objects.pods import Named


class Level(Part, frozen=True):
    node_label: str = ""


class TopologySpec(Part, frozen=True):
    levels: tuple[Level, ...] = ()


class Topology(Object, frozen=True):
    path = "apis/kueue.x-k8s.io/v1beta2/topologies"
    spec: TopologySpec = TopologySpec()

    @property
    def levels(self) -> tuple[str, ...]:
        """Widest first."""
        labels = (each.node_label.strip() for each in self.spec.levels[:16])
        return tuple(label for label in labels if label and " " not in label)


class KaiTopology(Topology, frozen=True):
    """Its `kind` is Topology too, so only its API group tells it apart."""

    path = "apis/kai.scheduler/v1alpha1/topologies"


class RegexMatch(Part, frozen=True):
    pattern: str = ""


class MemberSelector(Part, frozen=True):
    exact_match: Named = Named()
    regex_match: RegexMatch = RegexMatch()
    label_match: Selector | None = None


class Member(Part, frozen=True):
    type: Annotated[str, one_of("Node", "HyperNode")] = "Node"
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Part, frozen=True):
    tier: Count = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNode(Object, frozen=True):
    path = "apis/topology.volcano.sh/v1alpha1/hypernodes"
    spec: HyperNodeSpec = HyperNodeSpec()
