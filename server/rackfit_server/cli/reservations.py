"""`rackfit reservations`."""

import click

from rackfit_server.cli.options.connection import Connection, connection_options
from rackfit_server.cli.views.as_json import exact, json_option, print_json
from rackfit_server.cli.views.holds import print_reservation, reservation_table
from rackfit_server.cli.views.text import show


@click.command()
@click.argument("reservation_id", metavar="[ID]", required=False)
@json_option
@connection_options
def reservations(reservation_id: str | None, as_json: bool, connection: Connection) -> None:
    """List a cluster's reservations, or show one. HELD counts replicas still waiting for pods."""
    with connection.client() as client:
        if reservation_id is not None:
            print_reservation(client.get_reservation(reservation_id), as_json)
            return
        found = client.list_reservations()
    if as_json:
        print_json({"reservations": list(map(exact, found))})
    else:
        show(reservation_table(found) or ["There are no reservations."])
