"""`rackfit put`."""

import click

from rackfit_server.cli.connection import Connection, connection_options
from rackfit_server.cli.options.files import as_snapshot, assume_empty_option, read_file
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views import words
from rackfit_server.cli.views.as_json import exact, json_option, print_json
from rackfit_server.cli.views.text import prose, show


@click.command()
@click.argument("file")
@assume_empty_option
@json_option
@connection_options
def put(file: str, assume_empty: bool, as_json: bool, connection: Connection) -> None:
    """Create a cluster from an inventory FILE, or replace it outright.

    FILE is anything that --inventory reads, and - is standard input. Reservations stay as they are.
    """
    snapshot = as_snapshot(read_file(file, assume_empty), connection.cluster, file)
    for note in snapshot.info.notes:
        warn(note)
    with connection.client() as client:
        header = client.put_cluster(snapshot)
    if as_json:
        print_json({"header": exact(header)})
    else:
        nodes = words.count(len(snapshot.cluster.nodes), "node")
        show(prose(f"{header.cluster_name} has {nodes}, at revision {header.revision}."))
