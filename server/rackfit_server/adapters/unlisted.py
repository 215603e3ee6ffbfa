"""Pod sets near nodes that have pods of which only the requests are known."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN
from rackfit_server.model import traits
from rackfit_server.model.groups import Cluster, having
from rackfit_server.model.labels import NOT_IN, Requirement
from rackfit_server.model.workloads import Doubt, PodSet
from rackfit_server.words import listed


def doubts_of_unlisted(pod_sets: Iterable[PodSet], cluster: Cluster) -> Iterator[Doubt]:
    """A pod set is safe outside every domain in which it could clash with such a pod."""
    nodes = [cluster.nodes[place] for place in having(cluster, traits.UNLISTED_PODS)]
    message = f"it turns on pods of {listed([n.name for n in nodes])} that are too large to list"
    for pod_set in pod_sets:
        own, domains = {term.key for term in pod_set.repels}, defaultdict[str, set[str]](set)
        for node in nodes:
            theirs = filter(None, node.labels[traits.UNLISTED_PODS].split("\n"))
            for key in own.union(theirs):
                if (value := node.label(key)) is not None:
                    domains[key].add(value)
        if domains:
            outside = tuple(
                Requirement(k, NOT_IN, frozenset(v)) for k, v in sorted(domains.items())
            )
            yield Doubt.unless(REASON_CODE_FACT_UNKNOWN, message, (pod_set.unit,), outside)
