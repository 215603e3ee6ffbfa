"""`rackfit clusters`."""

import click

from rackfit_server.cli.options.target import Target, fleet_options
from rackfit_server.cli.views.as_json import json_option, print_json, spelt_out
from rackfit_server.cli.views.fleet import fleet_view
from rackfit_server.cli.views.text import show


@click.command()
@json_option
@fleet_options
def clusters(as_json: bool, target: Target) -> None:
    """List each cluster's totals and source, and the fleet's free GPUs by model.

    The GPU totals leave out clusters that are stale or whose usage is unknown.
    """
    target.check_standard_input()
    with target.client("Counting", to_ask=False) as client:
        fleet = client.list_clusters()
    if as_json:
        print_json({key: list(map(spelt_out, items)) for key, items in fleet._asdict().items()})
    else:
        show(fleet_view(fleet))
