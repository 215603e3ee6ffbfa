"""`rackfit top`."""

import click

from rackfit import VERDICT_UNDECIDED
from rackfit_server.cli.options.faults import naming
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views.as_json import json_option
from rackfit_server.cli.views.plans import usage_view
from rackfit_server.cli.views.verdicts import exit_by


@click.command()
@click.option(
    "--by", default="", metavar="WHAT", help="namespace (the default), workload, node or label:KEY."
)
@click.option("--cpu", default="", metavar="CORES", help="What a GPU needs.  [default: 1]")
@click.option("--memory", default="", metavar="SIZE", help="What a GPU needs.  [default: 1Gi]")
@json_option
@target_options
def top(by: str, cpu: str, memory: str, as_json: bool, target: Target) -> None:
    """Show who holds the GPUs, and how much of what is free can be used.

    Exits with 0, with 2 for bad input or no server, and with 3 if what is in use is not known.
    """
    by = by.strip().replace("label=", "label:", 1)
    with target.client() as client, naming({"by": "--by", "cpu": "--cpu", "memory": "--memory"}):
        usage = client.get_usage(by, cpu=cpu, memory=memory)
    target.print(usage, usage_view, as_json)
    if usage.doubt:
        warn(usage.doubt)
        exit_by([VERDICT_UNDECIDED])
