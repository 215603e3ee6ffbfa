"""`rackfit reserve`."""

import click

from rackfit_server.cli.options.asking import Asking, asking_options
from rackfit_server.cli.options.connection import Connection, connection_options
from rackfit_server.cli.options.values import ttl_option
from rackfit_server.cli.progress import progress
from rackfit_server.cli.views.answers import fit_view
from rackfit_server.cli.views.as_json import exact, json_option, print_json, spelt_out
from rackfit_server.cli.views.holds import reservation_table
from rackfit_server.cli.views.verdicts import exit_by


@click.command()
@click.argument("reservation_id", metavar="ID")
@asking_options
@ttl_option
@click.option(
    "--print",
    "printed",
    type=click.Choice(["manifest"]),
    help="Print the manifest, or a patch, that sends pods to the held nodes.",
)
@json_option
@connection_options
def reserve(
    reservation_id: str,
    asking: Asking,
    ttl: float | None,
    printed: str | None,
    as_json: bool,
    connection: Connection,
) -> None:
    """Hold capacity for one group, under an ID that you choose.

    It takes the file or amounts that `rackfit fit` does, and exits as that does. Running it again
    holds nothing more, and moves a reservation that is broken.
    """
    ask, options = asking.read_one()
    with progress("Searching"), connection.client() as client, asking.as_typed():
        response = client.reserve(
            reservation_id, ask, ttl=ttl, print_manifest=bool(printed), **options
        )
    if as_json:
        print_json(exact(response) | {"fit": spelt_out(response.fit)})
    else:
        outcome = ["Nothing was reserved."]
        if response.HasField("reservation"):
            outcome = ["", *reservation_table([response.reservation])]
        click.echo("\n".join([*fit_view(response.fit), *outcome]), err=bool(printed))
        click.echo(response.manifest, nl=False)
    exit_by([response.fit.verdict])
