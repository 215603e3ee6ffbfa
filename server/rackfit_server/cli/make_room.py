"""`rackfit make-room`."""

import shlex

import click

from rackfit_server.cli.options.asking import Asking, asking_options
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.views.as_json import json_option
from rackfit_server.cli.views.plans import room_view
from rackfit_server.cli.views.verdicts import exit_by


@click.command("make-room")
@asking_options
@click.option("--preempt", is_flag=True, help="Let pods of lower priority go without a place.")
@click.option(
    "--priority",
    type=click.IntRange(-(2**31), 2**31 - 1),
    metavar="N",
    help="With --preempt.  [default: that of the file's pods, else 0]",
)
@json_option
@target_options
def make_room(
    asking: Asking, preempt: bool, priority: int | None, as_json: bool, target: Target
) -> None:
    """Find the fewest pods to move so that a workload fits. It changes nothing.

    FILE and the amounts are as for `rackfit fit`.

    Exits with 0 if there is a plan, 1 if not, 2 for bad input or no server, and 3 if undecided.
    """
    if priority is not None and not preempt:
        raise click.UsageError("--priority goes with --preempt")
    target.check_standard_input(asking.file)
    ask, options = asking.read_one()
    with target.client() as client, asking.as_typed():
        plan = client.make_room(ask, preempt=preempt, priority=priority, **options)
    if plan.commands and options.get("kubernetes") and asking.file != "-":
        namespace = [f"--namespace={asking.namespace}"] * bool(asking.namespace)
        apply = ["kubectl", "apply", f"--filename={asking.file}", *namespace]
        plan.commands.append(shlex.join(apply))
    plan.commands[:] = target.aimed(plan.commands)
    target.print(plan, room_view, as_json)
    exit_by([plan.verdict])
