"""`rackfit put`."""

import click

from rackfit_server.cli.options.origins import FileOrigin, read_snapshot
from rackfit_server.cli.options.target import Target, put_options
from rackfit_server.cli.options.values import ANY_PATH
from rackfit_server.cli.progress import progress
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views.as_json import exact, json_option, print_json
from rackfit_server.cli.views.text import prose, show
from rackfit_server.words import plural


@click.command()
@click.argument("file", required=False, type=ANY_PATH)
@json_option
@put_options
def put(file: str | None, as_json: bool, target: Target) -> None:
    """Create a cluster from an inventory FILE, or replace it outright.

    FILE is anything that --inventory reads, and - is standard input. In its place, --kubernetes
    puts a Kubernetes cluster as it is now. Reservations stay as they are.
    """
    origins = [origin for _, origin in target.named()]
    origins += [FileOrigin(file, target.assume_empty)] if file else []
    if len(origins) != 1:
        raise click.UsageError("give one inventory: a FILE, --kubernetes or a --context")
    snapshot = read_snapshot(target.connection.cluster, origins[0])
    for note in snapshot.info.notes:
        warn(note)
    with progress("Sending the cluster"), target.connection.client() as client:
        header = client.put_cluster(snapshot)
    if as_json:
        print_json({"header": exact(header)})
    else:
        nodes = plural(len(snapshot.cluster.nodes), "node")
        show(prose(f"{header.cluster_name} has {nodes}, at revision {header.revision}."))
