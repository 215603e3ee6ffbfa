"""A cluster's totals, and a fleet's."""

from collections import Counter
from collections.abc import Iterable
from typing import cast

import numpy as np

from rackfit._amounts import UNLIMITED
from rackfit_proto.rackfit.v1.cluster_pb2 import Amounts, ClusterSummary, GpuTotal
from rackfit_server.fit.kernel import layout as at
from rackfit_server.hardware.skus import Sku
from rackfit_server.state.cluster import ClusterState


class Summary:
    """A view, worked out at most once a revision."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._message = state, ClusterSummary()

    def current(self) -> ClusterSummary:
        if self._message.header.revision != self._state.revision:
            self._message = _summarize(self._state)
        return self._message


def fleet_gpus(summaries: Iterable[ClusterSummary]) -> list[GpuTotal]:
    """Over the clusters whose free GPUs are known."""
    installed, free, clusters = Counter[Sku](), Counter[Sku](), Counter[Sku]()
    for summary in summaries:
        if not (summary.info.source.stale or summary.info.usage_unknown):
            for total in summary.gpus:
                sku = Sku.of(total.sku)
                installed[sku] += total.installed
                free[sku] += total.free
                clusters[sku] += total.free > 0
    return _totals(installed, free, clusters)


def _summarize(state: ClusterState) -> ClusterSummary:
    supply = state.supply
    columns = supply.columns[:, : len(supply.nodes)]
    flags = columns[at.FLAGS]
    serving = columns[:, flags & at.IN_SERVICE > 0]
    installed, free = Counter[Sku](), Counter[Sku]()
    for slot in range(at.FIRST_SLOT, len(serving), at.SLOT_WIDTH):
        fields = serving[[slot + at.SKU, slot + at.INSTALLED, slot + at.FREE]]
        for (number, cards, open_cards), nodes in Counter(
            zip(*fields.tolist(), strict=True)
        ).items():
            if number:
                sku = cast(Sku, supply.traits.values[number])
                installed[sku] += cards * nodes
                free[sku] += open_cards * nodes
    cpu, memory, disk, rdma = (min(sum(row), UNLIMITED) for row in serving[: at.PODS].tolist())
    gpus = min(free.total(), UNLIMITED)
    return ClusterSummary(
        header=state.header(),
        info=state.info,
        nodes=len(flags),
        nodes_out_of_service=len(flags) - serving.shape[1],
        nodes_over_allocated=int(np.count_nonzero(flags & at.OVER_ALLOCATED)),
        free=Amounts(
            cpu_millis=cpu, memory_bytes=memory, ephemeral_bytes=disk, gpus=gpus, rdma_units=rdma
        ),
        gpus=_totals(installed, free, Counter()),
        reservations=len(state.book.current),
    )


def _totals(installed: Counter[Sku], free: Counter[Sku], clusters: Counter[Sku]) -> list[GpuTotal]:
    return [
        GpuTotal(
            sku=sku.message(),
            installed=min(installed[sku], UNLIMITED),
            free=min(free[sku], UNLIMITED),
            clusters=clusters[sku],
        )
        for sku in sorted(installed)
    ]
