"""What becomes of the reports that `rackfit agent` sends."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import NamedTuple

from rackfit_common.copies import clone
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node
from rackfit_proto.rackfit.v1.cluster_pb2 import OUT_OF_SERVICE_CAUSE_STALE, NodeDetail
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.feed import Feed
from rackfit_server.inventory.model import DEFAULT_CLUSTER, Inventory, NodeUpdate

Enricher = Callable[[Node, NodeDetail | None], bool]

FORGET_AFTER_SECONDS = 86400.0


class AgentHub:
    """Passes each report to the Kubernetes source of its cluster, or to a cluster of agents."""

    def __init__(
        self,
        open_feed: Callable[[str], Feed],
        enrichers: Mapping[str, Enricher],
        stale_after: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._open_feed = open_feed
        self._enrichers = enrichers
        self._stale_after = stale_after
        self._clock = clock
        self._clusters: dict[str, _AgentCluster] = {}

    async def report(self, cluster_name: str, node: Node, detail: NodeDetail | None) -> float:
        """Take one report, and return for how many seconds it is trusted."""
        name = cluster_name or DEFAULT_CLUSTER
        report = _checked(node, detail, self._clock())
        if name in self._enrichers:
            self._enrichers[name](report.node, report.detail)
            return self._stale_after
        if name not in self._clusters:
            self._clusters[name] = _AgentCluster(self._open_feed(name), self._stale_after)
        await self._clusters[name].take(report)
        return self._stale_after

    def forget(self, name: str) -> None:
        """A cluster's feed has been replaced. The next report opens it again."""
        self._clusters.pop(name, None)

    async def run(self) -> None:
        """Notice agents that go quiet, until cancelled."""
        while True:
            await asyncio.sleep(min(self._stale_after / 10, 1.0))
            await self.sweep()

    async def sweep(self) -> None:
        for cluster in list(self._clusters.values()):
            await cluster.sweep(self._clock())


class _Report(NamedTuple):
    node: Node
    detail: NodeDetail | None
    time: float


def _checked(node: Node, detail: NodeDetail | None, now: float) -> _Report:
    if detail is not None and detail.node not in ("", node.name):
        raise InvalidRequestError.at("detail.node", "must be empty or the same as node.name")
    cluster = Cluster(nodes=[node])
    detail = _copy_for(node, detail) if detail and detail.ByteSize() else None
    check_inventory(Inventory(cluster, [detail] if detail else []))
    return _Report(cluster.nodes[0], detail, now)


def _copy_for(node: Node, detail: NodeDetail | None) -> NodeDetail:
    copy = clone(detail or NodeDetail())
    copy.node = node.name
    return copy


class _AgentCluster:
    def __init__(self, feed: Feed, stale_after: float) -> None:
        self._feed = feed
        self._stale_after = stale_after
        self._one_at_a_time = asyncio.Lock()
        # Both are in order of the last report, so that only their heads need looking at.
        self._heard: OrderedDict[str, _Report] = OrderedDict()
        self._quiet: OrderedDict[str, float] = OrderedDict()

    async def take(self, report: _Report) -> None:
        async with self._one_at_a_time:
            if self._heard:
                await self._update(report.time, report)
            else:
                details = [report.detail] if report.detail else []
                await self._feed.replace(Inventory(Cluster(nodes=[report.node]), details))
            self._quiet.pop(report.node.name, None)
            self._heard[report.node.name] = report
            self._heard.move_to_end(report.node.name)

    async def sweep(self, now: float) -> None:
        async with self._one_at_a_time:
            if not self._heard:
                return
            # When every agent misses its turn, the fault is likelier here than in each machine.
            # Taking the nodes out one by one would then end in a fresh and empty cluster.
            if now - next(reversed(self._heard.values())).time > self._stale_after / 2:
                self._feed.lost("no agent is reporting")
            else:
                await self._update(now, None)

    async def _update(self, now: float, report: _Report | None) -> None:
        """Apply a report, if any, along with whatever has become overdue."""
        reports = [report] if report else []
        sender = report.node.name if report else None
        overdue = takewhile(lambda old: now - old.time > self._stale_after, self._heard.values())
        quiet = [old for old in overdue if old.node.name != sender]
        expired = takewhile(
            lambda name: now - self._quiet[name] > FORGET_AFTER_SECONDS, self._quiet
        )
        gone = [name for name in expired if name != sender]
        if not (reports or quiet or gone):
            return
        nodes = [each.node for each in reports + quiet]
        details = [each.detail for each in reports if each.detail] + list(map(_marked, quiet))
        await self._feed.update(NodeUpdate(nodes, details, remove=gone))
        for name in gone:
            del self._quiet[name]
        for old in quiet:
            self._quiet[old.node.name] = self._heard.pop(old.node.name).time


def _marked(report: _Report) -> NodeDetail:
    detail = _copy_for(report.node, report.detail)
    detail.out_of_service.cause = OUT_OF_SERVICE_CAUSE_STALE
    detail.out_of_service.message = "its agent has stopped reporting"
    return detail
