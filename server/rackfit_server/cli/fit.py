"""`rackfit fit`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click

from rackfit import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    AdviseResponse,
    GroupAdvice,
    GroupFit,
    InvalidRequestError,
    RackfitError,
    fit_request,
)
from rackfit_server.cli.options.asking import Asking, asking_options
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.options.values import FILE
from rackfit_server.cli.options.what_if import WhatIfChoice, planning_options
from rackfit_server.cli.progress import progress
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views.answers import fit_view
from rackfit_server.cli.views.as_json import exact, json_option, print_json, spelt_out
from rackfit_server.cli.views.text import show
from rackfit_server.cli.views.verdicts import exit_by


@click.command()
@asking_options
@planning_options
@click.option(
    "--advice/--no-advice",
    default=None,
    help="Always or never give headroom and advice.  [default: after a refusal]",
)
@click.option(
    "--provider-config",
    type=FILE,
    help="With no server, take the cluster's attributes from an Akash provider.yaml.",
)
@click.option(
    "--operator-config",
    type=FILE,
    help="With no server, leave out what the config.yaml of Akash's operator does.",
)
@json_option
@target_options
def fit(
    asking: Asking,
    planning: WhatIfChoice,
    advice: bool | None,
    provider_config: Path | None,
    operator_config: Path | None,
    as_json: bool,
    target: Target,
) -> None:
    """Say whether a deployment fits, where, and if not, why and what would.

    FILE is a Kubernetes manifest, an Akash SDL, a GroupSpec or a Demand, and - is standard input.
    Or give amounts:

    \b
      rackfit fit --gpu 8 --gpu-model h100 --replicas 2 --rdma

    Exits with 0 if it fits now, 1 if not, 2 for bad input or no server, and 3 if undecided.
    """
    if provider_config or operator_config:
        target.as_a_provider(provider_config, operator_config)
    target.check_standard_input(asking.file, planning.pools, planning.catalogue)
    asks, options = asking.read()
    pools, add = planning.read()
    requests = [fit_request(ask, drain=planning.drain, add=add, **options) for ask in asks]
    for request in requests:
        request.check_bid = request.WhichOneof("ask") in ("sdl", "group_spec")
    answers: list[tuple[GroupFit, GroupAdvice | None]] = []
    with target.client() as client, asking.as_typed():
        for request in requests:
            response, advise = client.fit(request), partial(client.advise, request, pools=pools)
            answers += _advised(response.groups, advise, advice)
    if as_json:
        document: dict[str, Any] = {"groups": [_json(*answer) for answer in answers]}
        if target.origin is None:
            document["header"] = exact(response.header)
        print_json(document)
    else:
        show(["\n\n".join("\n".join(fit_view(*answer)) for answer in answers)])
    exit_by(group.verdict for group, _ in answers)


def _advised(
    fits: Sequence[GroupFit], advise: Callable[[], AdviseResponse], always: bool | None
) -> Iterator[tuple[GroupFit, GroupAdvice | None]]:
    wanted = [fit.verdict == VERDICT_NO_FIT if always is None else always for fit in fits]
    found: Sequence[GroupAdvice] = ()
    try:
        with progress("Looking for advice"):
            found = advise().groups if any(wanted) else ()
    except InvalidRequestError:
        raise
    except RackfitError as error:
        warn(f"no advice: {error}")
    for fit, want, advice in zip_longest(fits, wanted, found):
        # The cluster may have changed between the two calls.
        agrees = advice and (advice.fit.verdict == VERDICT_FITS) == (fit.verdict == VERDICT_FITS)
        yield fit, advice if want and agrees else None


def _json(group: GroupFit, advice: GroupAdvice | None) -> dict[str, Any]:
    document = spelt_out(group)
    if advice:
        document["advice"] = {key: v for key, v in spelt_out(advice).items() if key != "fit"}
    return document
