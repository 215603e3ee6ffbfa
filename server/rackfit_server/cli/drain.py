"""`rackfit drain`."""

import click

from rackfit_server.cli.options.faults import naming
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.options.values import budget_option, join_commas, split_commas
from rackfit_server.cli.views.as_json import json_option
from rackfit_server.cli.views.plans import drain_view
from rackfit_server.cli.views.verdicts import exit_by


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@click.option("--selector", "-l", multiple=True, metavar="LABELS", help="Nodes, such as rack=r1.")
@click.option("--each", default="", metavar="node|LABEL", help="Try each node or domain in turn.")
@click.option("--force", is_flag=True, help="Allow pods with no controller to be lost.")
@click.option("--delete-emptydir-data", is_flag=True, help="Allow emptyDir volumes to be lost.")
@click.option("--ignore-daemonsets", is_flag=True, expose_value=False, help="Always so.")
@budget_option
@json_option
@target_options
def drain(
    nodes: tuple[str, ...],
    selector: tuple[str, ...],
    each: str,
    force: bool,
    delete_emptydir_data: bool,
    budget: float | None,
    as_json: bool,
    target: Target,
) -> None:
    """Say whether nodes can be drained, and where their pods would go. It changes nothing.

    Exits with 0 if they can, 1 if not, 2 for bad input or no server, and 3 if undecided.
    """
    if not (nodes or selector or each):
        raise click.UsageError("give some nodes, --selector or --each")
    flags = {"nodes": "NODE", "selector": "--selector", "each": "--each", "budget": "--budget"}
    with target.client() as client, naming(flags):
        plan = client.plan_drain(
            [name.removeprefix("node/") for name in split_commas(nodes)],
            selector=join_commas(selector),
            each=each.strip(),
            force=force,
            delete_emptydir_data=delete_emptydir_data,
            budget=budget,
        )
    plan.commands[:] = target.aimed(plan.commands)
    target.print(plan, drain_view, as_json)
    exit_by([plan.verdict])
