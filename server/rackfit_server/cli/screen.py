"""`rackfit screen`."""

from typing import Any

import click

from rackfit import RANK_MOST_COPIES, RANK_TIGHTEST, Client, GroupSpec, InvalidRequestError
from rackfit_common import limits
from rackfit_server.cli.options.asking import Asking, asking_options
from rackfit_server.cli.options.target import Target, fleet_options
from rackfit_server.cli.options.values import mapping, repeatable
from rackfit_server.cli.views.as_json import json_option, print_json, spelt_out
from rackfit_server.cli.views.screening import outcomes_of, screen_verdict, screen_view
from rackfit_server.cli.views.text import show
from rackfit_server.cli.views.verdicts import exit_by
from rackfit_server.words import listed

_RANKS = {"most-copies": RANK_MOST_COPIES, "tightest": RANK_TIGHTEST}


@click.command()
@asking_options
@click.option(
    "--explain", multiple=True, metavar="CLUSTER", help="Show its placements or reasons too."
)
@repeatable("--only", metavar="CLUSTER", help="Judge only these. Repeat it, or use commas.")
@repeatable(
    "--declares",
    parse=mapping,
    metavar="KEY=VALUE",
    help="Judge only the clusters that declare this attribute. Repeatable.",
)
@click.option("--rank", type=click.Choice(list(_RANKS)), help="List the best, in this order.")
@click.option(
    "--top",
    type=click.IntRange(1, limits.CANDIDATES),
    metavar="N",
    help="List so many, with their addresses and reasons.  [default: 10 with --rank]",
)
@json_option
@fleet_options
def screen(
    asking: Asking,
    explain: tuple[str, ...],
    only: list[str],
    declares: dict[str, str],
    rank: str | None,
    top: int | None,
    as_json: bool,
    target: Target,
) -> None:
    """Say which clusters a deployment fits on, and what stops the others.

    It takes the file or amounts that `rackfit fit` does. Exits with 0 if every group fits
    somewhere, 1 if not, 2 for bad input or no server, and 3 if only a stale or undecided cluster
    might do.
    """
    target.check_standard_input(asking.file)
    asks, options = asking.read()
    choice: dict[str, Any] = {
        "explain": explain,
        "clusters": only,
        "attributes": declares,
        "rank": _RANKS.get(rank or "", 0),
        "top": top or 0,
        "check_bid": isinstance(asks[0], str | GroupSpec),
    }
    with target.client() as client, asking.as_typed():
        responses = [client.screen(ask, **choice, **options) for ask in asks]
        groups = [group for response in responses for group in response.groups]
        if len(set(only)) > sum(map(len, outcomes_of(groups[0]).values())):
            _check_names(client, only)
    if as_json:
        print_json({"groups": list(map(spelt_out, groups))})
    else:
        show(["\n\n".join("\n".join(screen_view(group)) for group in groups)])
    exit_by(map(screen_verdict, groups))


def _check_names(client: Client, only: list[str]) -> None:
    """The API passes over a name that is not there, but one that was typed is a slip."""
    known = [each.header.cluster_name for each in client.list_clusters().clusters]
    for name in sorted(set(only).difference(known)):
        hint = f"; it can be {listed(known, 'or')}" if known else ""
        raise InvalidRequestError.at("--only", f"there is no cluster {name[:80]!r}{hint}")
