"""`rackfit why`."""

import click

from rackfit_server.cli.options.faults import naming
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.options.values import budget_option
from rackfit_server.cli.views.as_json import json_option
from rackfit_server.cli.views.plans import why_view
from rackfit_server.cli.views.verdicts import exit_by


@click.command()
@click.argument("pod", default="", metavar="[NAMESPACE/POD]")
@click.option("--namespace", "-n", metavar="NAME", help="For a bare name.  [default: default]")
# With no pod it looks in all namespaces anyway, but kubectl's users ask.
@click.option("--all-namespaces", "-A", is_flag=True, expose_value=False, hidden=True)
@budget_option
@json_option
@target_options
def why(
    pod: str, namespace: str | None, budget: float | None, as_json: bool, target: Target
) -> None:
    """Say why a pod is pending, who is in its way and what would fit. With none, group them all.

    Exits with 0 if it would fit now, 1 if not, 2 for bad input or no server, and 3 if undecided.
    """
    if namespace and not pod:
        raise click.UsageError("--namespace goes with a pod's name")
    # As `kubectl get -o name` prints it. A namespace of that name needs --namespace.
    pod = pod.strip().removeprefix("pod/")
    if pod and "/" not in pod:
        pod = f"{namespace or (target.origin and target.origin.namespace) or 'default'}/{pod}"
    with target.client() as client, naming({"pod": "POD", "budget": "--budget"}):
        found = client.explain_pod(pod, budget=budget)
    target.print(found, why_view, as_json)
    exit_by([each.verdict for each in found.causes] + [each.fit.verdict for each in found.groups])
