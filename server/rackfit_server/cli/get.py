"""`rackfit get`."""

from collections.abc import Callable

import click
from google.protobuf.message import Message
from msgspec.json import decode

from rackfit import ClusterSummary, Snapshot
from rackfit_proto.rackfit.v1.service_pb2 import GetClusterResponse
from rackfit_server.cli.options.nodes import NodeChoice, node_options
from rackfit_server.cli.options.origins import read_snapshot
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.progress import progress
from rackfit_server.cli.terminal import plain, warn
from rackfit_server.cli.views import words
from rackfit_server.cli.views.as_json import json_option, print_json, print_yaml
from rackfit_server.cli.views.cluster import cluster_view
from rackfit_server.cli.views.text import show
from rackfit_server.words import plural


@click.command()
@node_options
@click.option(
    "--output",
    "-o",
    type=click.Choice(["wide", "json", "yaml", "name"]),
    help="More columns, the Cluster as JSON or YAML, or the nodes' names alone.",
)
@json_option
@click.option("--full", is_flag=True, help="Print JSON with details, objects and reservations too.")
@click.option("--by", metavar="LABEL", help="Show each domain of this node label, such as a rack.")
@target_options
def get(
    choice: NodeChoice,
    output: str | None,
    as_json: bool,
    full: bool,
    by: str | None,
    target: Target,
) -> None:
    """Show what a cluster has free, or some of its nodes.

    JSON and YAML give the Akash Cluster as its source gave it, with no reservations taken off.
    """
    if by is not None and full:
        raise click.UsageError("give --by or --full, not both")
    if as_json and output not in (None, "json"):
        raise click.UsageError(f"give --json or -o {output}, not both")
    if (full and output in ("wide", "name")) or (by is not None and output == "name"):
        raise click.UsageError(f"give {'--full' if full else '--by'} or -o {output}, not both")
    as_data = as_json or output in ("json", "yaml")
    write = print_yaml if output == "yaml" else print_json
    if target.origins:
        snapshot = read_snapshot(*next(iter(target.origins.items())))
    else:
        with target.client("Getting the cluster") as client:
            snapshot = client.get_cluster()
    snapshot = choice.applied(snapshot)
    if by is not None:
        _by_domain(snapshot, by.strip(), write if as_data else None)
    elif full:
        write(_as_data(_whole(snapshot)))
    elif as_data:
        _warn_of_what_a_cluster_cannot_say(snapshot)
        write(_as_data(snapshot.cluster))
    elif output != "name":
        with progress("Drawing the table"):
            lines = cluster_view(snapshot, wide=output == "wide")
        show(lines)
    elif snapshot.nodes:
        _warn_of_doubts(snapshot)
        show(map(plain, snapshot.nodes))


def _as_data(message: Message) -> object:
    """As `exact` gives it, but several times faster for a large cluster."""
    from rackfit_server.formats.json_replies import print_reply

    return decode(print_reply(message))


def _by_domain(snapshot: Snapshot, level: str, write: Callable[[object], None] | None) -> None:
    from rackfit_server.cli.views.domains import domains_of, domains_view

    domains = domains_of(snapshot, level)
    _warn_of_doubts(snapshot)
    if write:
        write({"level": level, "domains": [each._asdict() for each in domains]})
    else:
        show(domains_view(snapshot, level, domains))


def _whole(snapshot: Snapshot) -> GetClusterResponse:
    over = [n for n in snapshot.nodes if snapshot.usage(n, reservations=False).over_allocated]
    summary = ClusterSummary(
        header=snapshot.header,
        info=snapshot.info,
        nodes=len(snapshot.nodes),
        nodes_out_of_service=sum(not snapshot.in_service(name) for name in snapshot.nodes),
        nodes_over_allocated=len(over),
        free=snapshot.free(),
        reservations=len(snapshot.reservations),
    )
    return GetClusterResponse(
        header=snapshot.header,
        cluster=snapshot.cluster,
        details=snapshot.details.values(),
        reservations=snapshot.reservations.values(),
        objects=snapshot.objects.values(),
        summary=summary,
        over_allocated_nodes=over,
    )


def _warn_of_doubts(snapshot: Snapshot) -> None:
    if trouble := words.trouble(snapshot.info.source):
        warn(f"{snapshot.header.cluster_name}: {trouble}")
    if snapshot.info.usage_unknown:
        warn("usage is unknown, so less may be free than this shows")


def _warn_of_what_a_cluster_cannot_say(snapshot: Snapshot) -> None:
    _warn_of_doubts(snapshot)
    if out := sum(not snapshot.in_service(name) for name in snapshot.details):
        warn(f"this lists {plural(out, 'node')} out of service; --full marks them")
    for note in snapshot.info.notes:
        warn(note)
