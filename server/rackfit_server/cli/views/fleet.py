"""Every cluster in figures."""

from rackfit import ClusterSummary, Fleet
from rackfit_server.cli.views import gpus, words
from rackfit_server.cli.views.text import Cell, styled, table, with_remarks
from rackfit_server.words import plural


def fleet_view(fleet: Fleet) -> list[str]:
    if not fleet.clusters:
        return ["There are no clusters. Add one with `rackfit put FILE`."]
    lines = table(
        ["CLUSTER", "NODES", "FREE CPU", "FREE MEMORY", "FREE GPU", "CHANGED", "SOURCE"],
        map(_row, fleet.clusters),
    )
    remarks = ((_remarks(c), "red" if c.info.source.stale else "yellow") for c in fleet.clusters)
    lines = with_remarks(lines, remarks)
    if fleet.gpus:
        rows = [
            [
                words.gpu_kind(each.sku) + gpus.shared_as(each.sharing, each.resource_name),
                words.units(each.free),
                f"{each.installed}",
                f"{each.clusters}",
            ]
            for each in fleet.gpus
        ]
        lines += ["", *table(["GPU", "FREE", "INSTALLED", "CLUSTERS WITH SOME FREE"], rows)]
    return lines


def _row(cluster: ClusterSummary) -> list[Cell]:
    source, free = cluster.info.source, cluster.free
    changed = source.HasField("update_time")
    return [
        styled(cluster.header.cluster_name, "red" if source.stale else None),
        str(cluster.nodes),
        words.cores(free.cpu_millis),
        words.size(free.memory_bytes),
        words.units(free.gpus),
        f"{words.span(words.seconds_since(source.update_time))} ago" if changed else "never",
        words.origin(source),
    ]


def _remarks(cluster: ClusterSummary) -> str:
    out, over = cluster.nodes_out_of_service, cluster.nodes_over_allocated
    remarks = [
        words.trouble(cluster.info.source),
        "usage unknown" if cluster.info.usage_unknown else "",
        f"{plural(out, 'node')} out of service" if out else "",
        f"{plural(over, 'node')} over-allocated" if over else "",
        plural(cluster.reservations, "reservation") if cluster.reservations else "",
        *(gpus.sharing(each) for each in cluster.gpus if each.sharing),
        *(f"{free:,} {name} free" for name, free in sorted(cluster.free_accelerators.items())),
    ]
    return "; ".join(filter(None, remarks))
