"""From each cluster's settings to its running source. A new kind of source is added here."""

import asyncio
import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rackfit._errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import cluster_pb2 as pb
from rackfit_server.app.settings import DEFAULT_CLUSTER, ClusterSettings, Settings
from rackfit_server.app.supervision import Supervisor
from rackfit_server.inventory.feed import Source
from rackfit_server.sources.agents import AgentHub
from rackfit_server.sources.files import FileSource
from rackfit_server.sources.host import HostSource
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.source import KubernetesSource
from rackfit_server.sources.peers import PeerSource
from rackfit_server.state.clusters import Clusters

log = logging.getLogger(__name__)

_AGENTS = "rackfit agent"


class Inlet(NamedTuple):
    kind: pb.SourceKind.ValueType
    origin: str
    source: Source | None
    """None for agents, which call the server."""
    terms: pb.ClusterTerms | None


def prepare_inlets(settings: Settings) -> dict[str, Inlet]:
    """Read files and check credentials now, so that a bad one stops the start."""
    inlets = {}
    for name, cluster in settings.clusters.items():
        try:
            inlets[name] = _inlet(cluster, settings)
        except InvalidRequestError as error:
            if len(settings.clusters) == 1:
                raise
            raise InvalidRequestError.at(f"cluster {name}", str(error)) from None
    return inlets


def _inlet(cluster: ClusterSettings, settings: Settings) -> Inlet:
    if cluster.inventory:
        dump = cluster.dump or KubernetesSettings()
        dump = replace(dump, assume_empty=dump.assume_empty or settings.assume_empty)
        file = FileSource(cluster.inventory, dump)
        file.load()
        return Inlet(pb.SOURCE_KIND_FILE, file.origin, file, cluster.terms)
    if cluster.kubernetes:
        write_labels = cluster.kubernetes.write_labels or settings.akash_operator
        watch = KubernetesSource(replace(cluster.kubernetes, write_labels=write_labels))
        return Inlet(pb.SOURCE_KIND_KUBERNETES, watch.origin, watch, cluster.terms)
    if cluster.follow:
        peer = PeerSource(cluster.follow)
        return Inlet(pb.SOURCE_KIND_PEER, peer.origin, peer, cluster.terms)
    if cluster.host:
        host = HostSource()
        return Inlet(pb.SOURCE_KIND_HOST, host.origin, host, cluster.terms)
    return Inlet(pb.SOURCE_KIND_AGENTS, _AGENTS, None, cluster.terms)


def fallback_inlets(settings: Settings, clusters: Clusters) -> dict[str, Inlet]:
    """This host, unless it would hide a stored cluster or differ from one replica to the next."""
    stored = {summary.header.cluster_name for summary in clusters.summaries()}
    if settings.no_host or settings.store or DEFAULT_CLUSTER in stored:
        return {}
    return {DEFAULT_CLUSTER: _inlet(ClusterSettings(host=True), settings)}


def start_sources(
    inlets: dict[str, Inlet], clusters: Clusters, supervisor: Supervisor, stale_after: float
) -> AgentHub:
    """Start each source, and return what takes the agents' reports."""
    feeds, enrichers = {}, {}
    for name, (kind, origin, source, terms) in inlets.items():
        feed = clusters.feed(name, kind, origin, terms)
        log.debug("source added", extra={"cluster": name, "origin": origin})
        if source is None:
            feeds[name] = feed
            continue
        supervisor.start(f"source of {name}", partial(source.run, feed), feed.lost)
        if isinstance(source, KubernetesSource):
            enrichers[name] = source.enrich
    hub = AgentHub(
        lambda name: feeds.get(name) or clusters.feed(name, pb.SOURCE_KIND_AGENTS, _AGENTS),
        enrichers,
        stale_after,
    )
    supervisor.start("agents", hub.run)
    return hub


async def first_answers(clusters: Clusters, kinds: Collection[int]) -> None:
    """Wait until every source of these kinds has given its cluster, or an error."""
    while any(  # noqa: ASYNC110
        source.kind in kinds and source.stale and not source.last_error
        for source in (summary.info.source for summary in clusters.summaries())
    ):
        await asyncio.sleep(0.02)
